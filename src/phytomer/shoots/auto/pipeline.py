"""The default shoot segmentation pipeline."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from phytomer.cloud import NOT_PLANT, STEM
from phytomer.errors import CloudError
from phytomer.geometry.jit import limit_blas_threads, retain_freed_memory, run_concurrently
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import find_equal_points
from phytomer.geometry.transforms import Frame
from phytomer.preprocessing import MIN_POINTS, NormalizedCloud, Segmentation
from phytomer.settings.shoots import SegmentSettings
from phytomer.shoots.auto import graph_inputs
from phytomer.shoots.auto.confidence import (
    Evidence,
    add_agreement,
    estimate_confidence,
    extract_evidence,
    load_calibration,
)
from phytomer.shoots.auto.downsampling import WorkingCloud
from phytomer.shoots.auto.graph import ShootGraph
from phytomer.shoots.auto.localization import NO_PLANT_MESSAGE, PlantPose, locate_plant
from phytomer.shoots.auto.model import load_shoot_model
from phytomer.shoots.auto.network import ShootModel
from phytomer.shoots.auto.organs import NodeLabels, label_nodes, label_points
from phytomer.shoots.auto.quality_checks import (
    MIN_CONFIDENCE,
    check_completeness,
    check_confidence,
    check_structure,
)
from phytomer.shoots.auto.shape_checks import is_volume
from phytomer.shoots.auto.soil import find_subsoil_stem
from phytomer.shoots.auto.stakes import Stake, fit_stake

# The node count factor of each sampling, and the shift of its origin in RMS radii of the scan,
# which is about the first pass's error and makes it select other nodes.
SAMPLINGS = ((1.0, (0, 0, 0)), (1.0, (0.015, 0, -0.01)), (0.9, (-0.01, 0.015, 0)))
# If less of the plant than this remains without a tube, the tube was its stem and not a stake.
MIN_RETAINED_FRACTION = 0.8
# Up to this many input points per working point, the scan was not downsampled.
MAX_LOOKUP_RATIO = 1.1


class Sampling(NamedTuple):
    """The `node_labels` of one `graph`, and the `instance` (N,) of the working cloud.

    `defect_logits` are over `DEFECTS`.
    """

    graph: ShootGraph
    frame: Frame
    node_labels: NodeLabels
    instance: np.ndarray
    evidence: Evidence
    defect_logits: np.ndarray


@dataclass(frozen=True)
class ShootLabeller:
    """Runs the second pass of `model` on the working `cloud` of a plant of `crop` in `pose`."""

    model: ShootModel
    cloud: WorkingCloud
    pose: PlantPose
    crop: str

    def label_sampling(self, index: int) -> Sampling:
        """Build and label the graph of entry `index` of `SAMPLINGS`."""
        (node_factor, shift), pose, network = SAMPLINGS[index], self.pose, self.model.label
        graph, frame = graph_inputs.build_fine_graph(
            self.cloud, self.crop, pose.base + shift, pose.up_axis, pose.is_plant, node_factor
        )
        output = network(graph.points, graph.levels)
        node_labels = label_nodes(self.model, graph, output, self.crop)
        local_points = frame.to_local(self.cloud.points)
        instance = label_points(local_points, graph, node_labels)
        instance[find_subsoil_stem(local_points, instance)] = NOT_PLANT
        evidence = extract_evidence(network, graph, output, node_labels, self.crop)
        node_weights = np.full((len(graph.points), 1), 1 / len(graph.points), np.float32)
        defect_logits = network.score_defects(output.hidden, node_weights)[0]
        return Sampling(graph, frame, node_labels, instance, evidence, defect_logits)

    def compare_samplings(self, first: Sampling) -> Sampling:
        """Label the other samplings; return the best, with their agreement in its evidence.

        The best is the most confident of those with the leaf count that is least likely to be wrong
        in all the samplings that have it.
        """
        jobs = [partial(self.label_sampling, index) for index in range(1, len(SAMPLINGS))]
        samplings = [first, *run_concurrently(jobs)]
        counts = np.array([len(sampling.node_labels.leaves.nodes) for sampling in samplings])
        errors = np.array(
            [1 - estimate_confidence(item.evidence, load_calibration()).plant for item in samplings]
        )
        count_errors = [errors[counts == count].prod() for count in counts]
        samplings = [samplings[index] for index in np.lexsort((errors, count_errors))]
        evidence = add_agreement(
            [sampling.instance for sampling in samplings],
            [sampling.node_labels.instance_organs for sampling in samplings],
            [sampling.evidence for sampling in samplings],
        )
        return samplings[0]._replace(evidence=evidence)

    def find_stake(self, sampling: Sampling) -> Stake | None:
        """Return the stake that the background of `sampling` is a part of, if any."""
        point_nodes = sampling.graph.levels[0].parent_index
        background_probability = sampling.node_labels.background_probability[point_nodes]
        is_stem = sampling.instance == STEM
        return fit_stake(self.cloud.points, sampling.frame, background_probability, is_stem)

    def check_sampling(self, sampling: Sampling) -> tuple[str, ...]:
        """Return the warnings about the completeness and the structure of `sampling`."""
        is_plant, up = sampling.instance != NOT_PLANT, sampling.frame.axes[2]
        return (
            *check_completeness(self.cloud, is_plant, up, sampling.defect_logits),
            *check_structure(self.pose, sampling.graph, sampling.node_labels, self.crop),
        )


def label_first_sampling(
    model: ShootModel, points: np.ndarray, crop: str, up_axis: np.ndarray | None
) -> tuple[ShootLabeller, Sampling]:
    """Locate the plant of `crop` in `points` (N, 3), and label its first sampling."""
    labeller = ShootLabeller(model, *locate_plant(model.locate, points, crop, up_axis), crop)
    return labeller, labeller.label_sampling(0)


def label_without_stake(
    model: ShootModel, scan: NormalizedCloud, crop: str
) -> tuple[ShootLabeller, Sampling, Stake | None]:
    """Return `label_first_sampling` for `scan` without its stake, if it has one, and the stake."""
    points = scan.unique_points
    labeller, result = label_first_sampling(model, points, crop, scan.up)
    if stake := labeller.find_stake(result):
        plant_fraction = np.mean(result.instance != NOT_PLANT)
        with suppress(CloudError):
            retry = label_first_sampling(
                model, points[~stake.contains_points(points)], crop, scan.up
            )
            retained_fraction = np.mean(retry[1].instance != NOT_PLANT) / plant_fraction
            if retained_fraction > MIN_RETAINED_FRACTION and stake.stands_beside(retry[1].frame):
                return *retry, stake
    return labeller, result, None


def segment_auto(scan: NormalizedCloud, settings: SegmentSettings) -> Segmentation:
    """Locate the plant in `scan`, label its organs in its own frame, and rate the result."""
    model, calibration = load_shoot_model(settings.model), load_calibration()
    retain_freed_memory()
    with limit_blas_threads():
        labeller, result, stake = label_without_stake(model, scan, settings.crop)
        if estimate_confidence(result.evidence, calibration).plant < MIN_CONFIDENCE:
            result = labeller.compare_samplings(result)
    is_too_small = np.count_nonzero(result.instance) < MIN_POINTS / 2
    if is_too_small or is_volume(result.graph, result.node_labels.instance != NOT_PLANT):
        raise CloudError(NO_PLANT_MESSAGE)
    confidence = estimate_confidence(result.evidence, calibration)
    organs = result.node_labels.instance_organs
    warnings = labeller.check_sampling(result) + check_confidence(confidence, organs)
    instance = _transfer_labels(result.instance, labeller.cloud, scan.points)
    if stake:
        instance[stake.contains_points(scan.points)] = NOT_PLANT
    return Segmentation(
        organs[instance],
        instance,
        labeller.pose.base,
        warnings,
        confidence.plant,
        dict(enumerate(confidence.organs.tolist(), 1)),
    )


def _transfer_labels(instance: np.ndarray, cloud: WorkingCloud, points: np.ndarray) -> np.ndarray:
    """Give each of `points` (N, 3) the `instance` of the nearest `cloud` point, except outliers."""

    def find_nearest_labels(queries: np.ndarray) -> np.ndarray:
        index, distance = KDTree(cloud.points).query_dense(queries)
        return np.where(distance[:, 0] <= cloud.outlier_distance, instance[index[:, 0]], NOT_PLANT)

    if len(points) > MAX_LOOKUP_RATIO * len(cloud.points):
        return find_nearest_labels(points)
    index = find_equal_points(cloud.points, points)
    labels = instance[index]
    if (is_new := index < 0).any():
        labels[is_new] = find_nearest_labels(points[is_new])
    return labels
