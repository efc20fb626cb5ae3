"""The comparisons of Wang et al. 2023, on the laser-scanned seedlings."""

from collections import defaultdict

import numpy as np
from sklearn.cluster import DBSCAN

import phytomer
from benchmarks.common import (
    DATA_DIRECTORY,
    LabelledScan,
    format_count_accuracy,
    format_mean_f1,
    load_scans,
    print_table,
)
from phytomer.geometry.clusters import label_connected_components
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.quickshift import assign_to_cores, find_cores
from phytomer.geometry.shortest_paths import build_knn_edges

SMALL_BUDGET = {"max_points": 4096, "k_feature": 16, "k_ends": 8, "k_leaves": 8}
# The paper gives no radius for the clustering methods, so each is reported at the best of these, in
# point spacings. Clusters below `MIN_CLUSTER_SIZE` are noise.
RADII, MIN_CLUSTER_SIZE = (1.25, 1.5, 2, 2.5, 3, 4), 10
DENSITY_BETAS = (0.1, 0.3, 0.6, 0.85, 0.95)


def main() -> None:
    plants = list(load_scans(["maize/laser"]))
    predicted = phytomer.segment(
        phytomer.read(DATA_DIRECTORY / "published/sample1.ply"), "published"
    ).instance
    reference = (
        phytomer.read(DATA_DIRECTORY / "published/seg_sample1.ply").fields["intensity"].astype(int)
    )
    print_table("Agreement with the authors' output", ["Cloud", "Points with the same organ"], [
        ["sample1.ply", f"{compute_agreement(predicted, reference):.1%}"]
    ])  # fmt: skip

    results = defaultdict(list)
    for scan in plants:
        for name, instance in run_leaf_clusterings(scan).items():
            results[name].append(scan.score(instance))
    best = {}
    for (method, setting), scores in sorted(
        results.items(), key=lambda item: format_mean_f1(item[1])
    ):
        best[method] = [method, setting, format_mean_f1(scores), format_count_accuracy(scores)]
    print_table(
        "The leaf step, after the same stem",
        ["Method", "Best setting", "F1", "Exact count"],
        best.values(),
    )

    by_count = defaultdict(list)
    for scan in plants:
        scores = (
            scan.score_published(),
            scan.score_published(**SMALL_BUDGET),
            scan.score(scan.segment()),
        )
        by_count[scores[0].true_leaves].append(scores)
    rows = [
        *sorted(by_count.items()),
        ("all", [scores for group in by_count.values() for scores in group]),
    ]
    print_table(
        "F1 by leaf count",
        ["Leaves", "Plants", "Published", "Published, 4,096 points", "Auto"],
        (
            [leaves, len(group), *map(format_mean_f1, zip(*group, strict=True))]
            for leaves, group in rows
        ),
    )


def compute_agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Compute the fraction of points on which two labellings agree, under optimal matching."""
    from scipy.optimize import linear_sum_assignment

    overlap = np.zeros((first.max() + 1, second.max() + 1))
    np.add.at(overlap, (first, second), 1)
    return overlap[linear_sum_assignment(overlap, maximize=True)].sum() / len(first)


def run_leaf_clusterings(scan: LabelledScan) -> dict[tuple[str, str], np.ndarray]:
    """Cluster the published method's leaf points of `scan`. Return labels by (method, setting)."""
    published = phytomer.segment(scan.points, "published").instance
    on_leaf = published > 1
    points = scan.points[on_leaf]
    neighbors, mask = KDTree(points).query(32), np.ones(len(points), bool)
    spacing = np.median(neighbors.distance[:, 1])
    clusters = {}
    for radius in RADII:
        edges = build_knn_edges(neighbors.index)[neighbors.distance.ravel() <= radius * spacing]
        clusters["Euclidean clustering", f"{radius} spacings"] = label_connected_components(
            len(points), edges
        )
        clusters["DBSCAN", f"{radius} spacings"] = DBSCAN(radius * spacing).fit_predict(points)
    for beta in DENSITY_BETAS:  # Density goes as the inverse cube of the k-th neighbour's distance.
        field = 1 / neighbors.distance[:, -1]
        cores = find_cores(field, neighbors, (1 - beta) ** (1 / 3), mask)
        clusters["Quickshift++ on density", f"β = {beta}"] = assign_to_cores(
            points, field, neighbors, cores, mask
        )
    instances = {("DFSP", "the paper's"): published}
    for name, labels in clusters.items():
        is_cluster = (labels >= 0) & (np.bincount(labels + 1)[labels + 1] >= MIN_CLUSTER_SIZE)
        instances[name] = published.copy()
        instances[name][on_leaf] = np.where(is_cluster, labels + 2, 0)
    return instances
