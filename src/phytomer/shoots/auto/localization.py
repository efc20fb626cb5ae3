"""The first pass: segment plant from background, and estimate the stem base and up axis."""

from typing import NamedTuple

import numpy as np

from phytomer.errors import CloudError
from phytomer.geometry.clusters import label_connected_components
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.shortest_paths import build_knn_edges
from phytomer.geometry.transforms import compute_rms_radius, fit_plane, normalize_vectors
from phytomer.preprocessing import MIN_POINTS
from phytomer.shoots.auto import graph_inputs
from phytomer.shoots.auto.downsampling import NEIGHBOR_COUNT, WorkingCloud, build_working_cloud
from phytomer.shoots.auto.network import ShootNetwork

# Below this fraction of plant points the background wastes the working resolution, so the pass is
# repeated on the points within a margin (in RMS radii) of the plant.
MIN_PLANT_FRACTION, CROP_MARGIN, MAX_CROP_PASSES = 0.4, 0.35, 2
# The median distance of ground points from their plane, in RMS radii; no plant is so planar.
MAX_GROUND_RESIDUAL, MIN_OFF_GROUND_POINTS = 0.01, 20
# A connected component belongs to the plant if it is within this many RMS radii of the largest one
# and has this fraction of its points.
MAX_COMPONENT_GAP, MIN_COMPONENT_FRACTION = 1.0, 0.01
# Votes within this many RMS radii of the best node count for the same base.
BASE_VOTE_RADIUS = 0.2
# The logit penalty for a base above the stem's centre when the user has set the up axis.
UPSIDE_DOWN_PENALTY = 30.0
NO_PLANT_MESSAGE = "no plant was found in the cloud"


class PlantPose(NamedTuple):
    """The stem `base` (3,) and `up_axis` (3,) in the scan's frame, and the plant mask (N,).

    `confidence` is the fraction of the network's votes that the base received.
    """

    base: np.ndarray
    up_axis: np.ndarray
    is_plant: np.ndarray
    confidence: float


def locate_plant(
    network: ShootNetwork, points: np.ndarray, crop: str, up_axis: np.ndarray | None
) -> tuple[WorkingCloud, PlantPose]:
    """Return the working cloud around the plant in `points` (N, 3), and its pose in that."""
    cloud = build_working_cloud(points)
    if (off_ground_points := _find_points_off_ground(cloud.points)) is not None:
        points = _crop_to_plant(off_ground_points, points)
        cloud = build_working_cloud(points)
    pose = _estimate_pose(network, cloud, crop, up_axis)
    for _ in range(MAX_CROP_PASSES):
        if pose.is_plant.mean() >= MIN_PLANT_FRACTION:
            break
        points = _crop_to_plant(_select_main_components(cloud.points[pose.is_plant]), points)
        cloud = build_working_cloud(points)
        pose = _estimate_pose(network, cloud, crop, up_axis)
    return cloud, pose


def _find_points_off_ground(points: np.ndarray) -> np.ndarray | None:
    """Return the points off a dominant ground plane in `points` (N, 3), or None without one.

    The network is trained only on small ground patches, so a wide one is removed geometrically.
    """
    sample = points[:: len(points) // 2000 + 1]
    inliers = sample
    for _ in range(4):
        center, normal = fit_plane(inliers)
        residuals = np.abs((sample - center) @ normal)
        median_residual = float(np.median(residuals))
        inliers = sample[residuals <= 2 * median_residual]
    if median_residual > MAX_GROUND_RESIDUAL:
        return None
    off_ground_points = points[
        np.abs((points - center) @ normal) > 6 * median_residual + MAX_GROUND_RESIDUAL
    ]
    if len(off_ground_points) < MIN_OFF_GROUND_POINTS:
        return None
    plant_points = _select_main_components(off_ground_points)
    return (
        plant_points if 2 * compute_rms_radius(plant_points) < compute_rms_radius(inliers) else None
    )


def _select_main_components(points: np.ndarray) -> np.ndarray:
    """Return a subsample of the largest component of `points` (N, 3) and of those near it."""
    sample = points[:: len(points) // 1500 + 1]
    neighbors = KDTree(sample).query(NEIGHBOR_COUNT)
    is_short_edge = neighbors.distance.ravel() <= 2 * np.median(neighbors.distance[:, -1])
    component = label_connected_components(
        len(sample), build_knn_edges(neighbors.index)[is_short_edge]
    )
    largest_component = sample[component == np.bincount(component).argmax()]
    is_close = KDTree(largest_component).query(1, sample).distance[
        :, 0
    ] <= MAX_COMPONENT_GAP * compute_rms_radius(largest_component)
    is_large = np.bincount(component) >= MIN_COMPONENT_FRACTION * len(largest_component)
    return sample[((np.bincount(component, is_close) > 0) & is_large)[component]]


def _crop_to_plant(plant_points: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the `points` within `CROP_MARGIN` of `plant_points`, or all if too few remain."""
    distance = KDTree(plant_points).query_dense(points).distance[:, 0]
    is_near = distance <= CROP_MARGIN * compute_rms_radius(plant_points)
    return points[is_near] if is_near.sum() >= MIN_POINTS else points


def _estimate_pose(
    network: ShootNetwork, cloud: WorkingCloud, crop: str, up_axis: np.ndarray | None
) -> PlantPose:
    """Run `network` on the coarse graph of `cloud`; a known `up_axis` excludes inverted poses."""
    graph = graph_inputs.build_coarse_graph(cloud, crop)
    output = network(graph.points, graph.levels)
    not_plant, stem, _, _, tassel = network.ops.apply_softmax(output.class_logits).T
    is_plant = (not_plant < 0.5)[graph.levels[0].parent_index]
    if is_plant.sum() < MIN_POINTS / 2:
        raise CloudError(NO_PLANT_MESSAGE)
    nodes = cloud.points[graph.nodes].astype(np.float64)
    center = np.average(nodes, axis=0, weights=np.square(stem + tassel) + 1e-12)
    logits = output.base_logits
    if up_axis is not None:
        logits = logits - UPSIDE_DOWN_PENALTY * (normalize_vectors(center - nodes) @ up_axis < 0.5)
    votes = network.ops.apply_softmax(logits)
    votes *= np.linalg.norm(graph.points - graph.points[votes.argmax()], axis=1) < BASE_VOTE_RADIUS
    base = np.average(nodes, axis=0, weights=np.square(votes))
    return PlantPose(base, normalize_vectors(center - base + 1e-9), is_plant, float(votes.sum()))
