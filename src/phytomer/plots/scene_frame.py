"""Estimation of a plot's ground, vertical and crop height."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from phytomer.errors import CloudError
from phytomer.geometry.sampling import voxelize_to_count
from phytomer.geometry.transforms import Frame, build_frame_along_axis
from phytomer.plots.ground import (
    GroundModel,
    compute_ground_normal,
    estimate_ground_from_stems,
    find_ground,
)
from phytomer.plots.knn_graph import KNNGraph, build_knn_graph
from phytomer.plots.up_axis import MIN_TILT_COSINE, estimate_stem_direction

# At most this many points are sampled, then voxelized to about one node per `POINTS_PER_NODE`.
MAX_SAMPLE_POINTS, POINTS_PER_NODE, MIN_NODES = 2_000_000, 6, 30_000
# A large cloud is first tried with this many. That suffices if the crop is this many spacings tall.
COARSE_SAMPLE_POINTS, MIN_HEIGHT_SPACINGS = 400_000, 14
# The crop height is this quantile of the node heights, which is robust to a few tall plants.
CROP_HEIGHT_QUANTILE = 0.9
# Vegetation is above this multiple of the ground's thickness, and has at least this many nodes.
CLEARANCE_RATIO, MIN_PLANT_NODES = 2.0, 50
# A layer with less coverage may be flat leaves; it is ground only if the stems are normal to it.
CERTAIN_COVERAGE = 0.95
# Soil occupies most of its bounding rectangle; the leaves of one plant occupy less than this.
MIN_SOIL_OCCUPANCY = 0.5


@dataclass(frozen=True)
class SceneGeometry:
    """The geometry of a plot, in the coordinates passed to `estimate_scene_geometry`."""

    ground: GroundModel
    vertical: np.ndarray
    vertical_source: str
    crop_frame: Frame
    """z runs along the stems, which on a slope differs from the normal; the unit is crop height."""


def estimate_scene_geometry(points: np.ndarray, up: np.ndarray | None) -> SceneGeometry:
    """Estimate the ground and the growth direction of `points` (N, 3).

    `up` is the unit vertical, if known. Raise `CloudError` if there are no plants.
    """
    if len(points) > 2 * COARSE_SAMPLE_POINTS:
        with suppress(CloudError):
            scene, spacing = _estimate_from_sample(points, COARSE_SAMPLE_POINTS, up)
            if scene.crop_frame.scale > MIN_HEIGHT_SPACINGS * spacing:
                return scene
    return _estimate_from_sample(points, MAX_SAMPLE_POINTS, up)[0]


def _estimate_from_sample(
    points: np.ndarray, max_count: int, up: np.ndarray | None
) -> tuple[SceneGeometry, float]:
    """Estimate the geometry from at most `max_count` of `points`; also return the node spacing."""
    if len(points) > max_count:
        indices = np.random.default_rng(0).integers(len(points), size=max_count)
        points = points.take(np.sort(indices), axis=0)
    count = max(len(points) // POINTS_PER_NODE, min(MIN_NODES, len(points) // 2))
    voxels = voxelize_to_count(points, count)
    graph = build_knn_graph(voxels.centroids)
    inliers, spacing = ~graph.outliers, graph.spacing
    nodes = graph.points[inliers]
    ground = find_ground(nodes, spacing, points[inliers[voxels.voxel_index]], up)
    vegetation = _build_vegetation_graph(ground, nodes)
    if (
        ground
        and up is None
        and ground.compute_coverage(nodes) < CERTAIN_COVERAGE
        and not _has_upright_stems(ground, vegetation)
    ):
        ground, vegetation = None, _build_vegetation_graph(None, nodes)
    vertical, source = (up, "given") if up is not None else (None, "stem")
    if ground and up is None:
        vertical, source = compute_ground_normal(ground, nodes), "ground"
    stem_direction = estimate_stem_direction(vegetation, vertical)
    if stem_direction is None:
        raise CloudError("found neither ground nor upright stems; is this a scan of a plot?")
    nodes = vegetation.points[~vegetation.find_isolated_nodes()]
    ground_model = ground or estimate_ground_from_stems(nodes, spacing, stem_direction)
    height = float(np.quantile(ground_model.compute_heights(nodes), CROP_HEIGHT_QUANTILE))
    if height < spacing:
        raise CloudError("the cloud is flat: found no plants in it")
    crop_frame = build_frame_along_axis(nodes, nodes.mean(axis=0), stem_direction, height)
    vertical = stem_direction if vertical is None else vertical
    return SceneGeometry(ground_model, vertical, source, crop_frame), spacing


def is_foliage_ground(scene: SceneGeometry, points: np.ndarray) -> bool:
    """Return whether the ground of `scene` was fitted to leaves among `points` (N, 3), not soil.

    A single plant is nearly planar, so its leaves can pass as a ground layer. Unlike soil, that
    layer is mostly holes, and its relief exceeds the height of what remains above it.
    """
    ground = scene.ground
    ground_points = points[np.abs(ground.compute_heights(points)) <= ground.thickness]
    occupancy = len(np.unique(ground.compute_cell_indices(ground_points))) / ground.height_map.size
    is_uneven = bool(np.ptp(ground.height_map) > scene.crop_frame.scale)
    return is_uneven and 0 < occupancy < MIN_SOIL_OCCUPANCY


def _build_vegetation_graph(ground: GroundModel | None, nodes: np.ndarray) -> KNNGraph:
    """Build the k-NN graph of the `nodes` that are clear of `ground`, or of all without one."""
    if ground:
        nodes = nodes[ground.compute_heights(nodes) > CLEARANCE_RATIO * ground.thickness]
    if len(nodes) < MIN_PLANT_NODES:
        raise CloudError("found no plants above the ground")
    return build_knn_graph(nodes)


def _has_upright_stems(ground: GroundModel, vegetation: KNNGraph) -> bool:
    """Return whether the stems of `vegetation`, if any, are near the normal of `ground`."""
    stem_direction = estimate_stem_direction(vegetation, None)
    return stem_direction is None or stem_direction @ ground.frame.axes[2] > MIN_TILT_COSINE
