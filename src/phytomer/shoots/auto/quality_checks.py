"""Quality warnings that give a segmented shoot the status `check`."""

import numpy as np

from phytomer.cloud import STEM, Organ
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import normalize_vectors
from phytomer.settings.shoots import GRASS_CROPS
from phytomer.shoots.auto.confidence import Confidence
from phytomer.shoots.auto.downsampling import WorkingCloud
from phytomer.shoots.auto.graph import ShootGraph, find_node_components
from phytomer.shoots.auto.localization import PlantPose
from phytomer.shoots.auto.occlusion import compute_occlusion_ratio
from phytomer.shoots.auto.organs import NodeLabels
from phytomer.shoots.auto.shape_checks import (
    count_top_edge_points,
    has_several_stems,
    is_leafless,
    is_truncated,
)

# Out of fold, a higher threshold flags more plants but hardly improves the rest.
MIN_CONFIDENCE = 0.8
MIN_BASE_CONFIDENCE = 0.8
# In degrees, between the first pass's up axis and the second pass's stem.
MAX_STEM_ANGLE = 25
MIN_STEM_NODES = 5
# Out of fold, at most 3% of whole scans exceed the first logit, and a third exceed the second.
CERTAIN_CUT_LOGIT, POSSIBLE_CUT_LOGIT = -1.5, -3.6
# Above this one-sided logit, this many times the log of the occlusion ratio is subtracted from it.
# Out of fold, 2% of whole scans exceed the limit on the result.
MIN_ONE_SIDED_LOGIT, OCCLUSION_WEIGHT, MAX_ONE_SIDED_SCORE = -5.0, 1.5, -0.9
# Above this cut logit, it is added to this many times the log of the top edge's point count. Out of
# fold, 1% of whole scans exceed the limit on that sum.
MIN_TOP_CUT_LOGIT, TOP_EDGE_WEIGHT, MAX_TOP_CUT_SCORE = -4.6, 2.7, 3.2
# Real maize has at most about 25 leaves; far more are fragments of something else. Tomato has no
# limit, because each leaflet counts.
MAX_LEAF_COUNT = 30
# A leaf is detached if its horizontal distance from the stem's largest component exceeds this many
# RMS radii.
DETACHED_DISTANCE, MAX_DETACHED_FRACTION = 0.3, 0.3
DETACHED_LEAVES_MESSAGE = "many leaves are far from the stem; is this one plant?"
SEVERAL_STEMS_MESSAGE = "there are several stems, but the stem's traits assume one"
TOO_MANY_LEAVES_MESSAGE = "there are too many leaves for one plant"


def check_structure(
    pose: PlantPose, graph: ShootGraph, node_labels: NodeLabels, crop: str
) -> tuple[str, ...]:
    """Return a message for each sign that the scan is not one plant of `crop`."""
    leaves, organs = node_labels.leaves.nodes, node_labels.instance_organs[node_labels.instance]
    stem_points = graph.points[
        max(find_node_components(graph, node_labels.instance == STEM), key=len, default=[])
    ]
    is_off_axis = normalize_vectors(stem_points.sum(axis=0))[2] < np.cos(np.radians(MAX_STEM_ANGLE))
    detached_fraction = _compute_detached_fraction(graph, stem_points, leaves)
    checks = {
        "the stem's base is uncertain": pose.confidence < MIN_BASE_CONFIDENCE or is_off_axis,
        "no stem was found": len(stem_points) < MIN_STEM_NODES,
        "fewer than two leaves were found; does the plant have leaves?": len(leaves) < 2,
        DETACHED_LEAVES_MESSAGE: detached_fraction > MAX_DETACHED_FRACTION,
        SEVERAL_STEMS_MESSAGE: crop in GRASS_CROPS and has_several_stems(graph, organs == STEM),
        TOO_MANY_LEAVES_MESSAGE: len(leaves) > MAX_LEAF_COUNT and crop != "tomato",
        "the leaves are as thin as branches; does the plant have leaves?": len(leaves) >= 2
        and is_leafless(graph, organs != Organ.NOT_PLANT, organs == Organ.LEAF),
    }
    return tuple(message for message, has_failed in checks.items() if has_failed)


def check_completeness(
    cloud: WorkingCloud, is_plant: np.ndarray, up: np.ndarray, defect_logits: np.ndarray
) -> tuple[str, ...]:
    """Return a message for each of `DEFECTS` that the `is_plant` points (N,) of `cloud` have."""
    if not is_plant.any():
        return ()
    cut_logit, one_sided_logit = defect_logits
    is_one_sided = one_sided_logit > MIN_ONE_SIDED_LOGIT and (
        one_sided_logit - OCCLUSION_WEIGHT * np.log(compute_occlusion_ratio(cloud, is_plant))
        > MAX_ONE_SIDED_SCORE
    )
    # The shadows in a one-sided scan resemble cuts, so only a cutting plane counts there.
    is_cut = (cut_logit > CERTAIN_CUT_LOGIT and not is_one_sided) or (
        cut_logit > POSSIBLE_CUT_LOGIT and is_truncated(cloud, is_plant)
    )
    if not is_cut and cut_logit > MIN_TOP_CUT_LOGIT:
        edge_score = TOP_EDGE_WEIGHT * np.log1p(count_top_edge_points(cloud, is_plant, up))
        is_cut = cut_logit + edge_score > MAX_TOP_CUT_SCORE
    checks = {
        "a part of the plant seems to be cut off": is_cut,
        "the plant seems to be scanned from one side, so leaf area may be missing": is_one_sided,
    }
    return tuple(message for message, has_failed in checks.items() if has_failed)


def check_confidence(confidence: Confidence, instance_organs: np.ndarray) -> tuple[str, ...]:
    """Return a message that names the least certain organ, if the plant's `confidence` is low."""
    if confidence.plant >= MIN_CONFIDENCE:
        return ()
    instance = STEM + int(confidence.organs.argmin())
    organ_name = Organ(instance_organs[instance]).name.lower()
    return (f"the leaf count or an organ may be wrong; see instance {instance} ({organ_name})",)


def _compute_detached_fraction(
    graph: ShootGraph, stem_points: np.ndarray, leaves: list[np.ndarray]
) -> float:
    """Return the fraction of `leaves` farther than `DETACHED_DISTANCE` from `stem_points`."""
    if not len(stem_points) or not leaves:
        return 0.0
    distance = KDTree(stem_points[:, :2]).query(1, graph.points[:, :2]).distance
    return float(np.mean([distance[leaf].min() > DETACHED_DISTANCE for leaf in leaves]))
