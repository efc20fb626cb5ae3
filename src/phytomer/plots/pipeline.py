"""The plot pipeline: ground filtering, stem detection, region growing and row assignment."""

from dataclasses import dataclass

import numpy as np

from phytomer.cloud import find_finite_points
from phytomer.errors import CloudError
from phytomer.geometry.sampling import compute_morton_order, voxelize
from phytomer.geometry.transforms import (
    MAX_COORDINATE,
    Frame,
    build_frame_along_axis,
    compute_canonical_frame,
    compute_cross_product,
)
from phytomer.plots.canopy import CanopyGraph, build_canopy_graph
from phytomer.plots.knn_graph import build_knn_graph
from phytomer.plots.label_propagation import propagate_labels
from phytomer.plots.posts import find_post_nodes
from phytomer.plots.region_growing import grow_regions, regrow_regions
from phytomer.plots.rows import assign_rows, estimate_row_direction
from phytomer.plots.scene_frame import (
    MIN_PLANT_NODES,
    SceneGeometry,
    estimate_scene_geometry,
    is_foliage_ground,
)
from phytomer.plots.stem_filter import (
    MAX_START_HEIGHT,
    StemFeatures,
    collect_warnings,
    compute_stem_features,
)
from phytomer.plots.stems import Stems, compute_stem_bases, find_stems, fit_stem_axes
from phytomer.settings.plots import SplitSettings

MIN_POINTS = 200
# The voxel size in crop heights. It is increased if there would be more than `MAX_NODES`.
NODE_SPACING, MAX_NODES = 0.008, 2_000_000
# A voxel of twice the size contains 4 nodes of a surface, and 8 of a volume. Above this count,
# noise has thickened the leaves and corrupts the normals, so the spacing grows in steps to a limit.
MAX_NODES_PER_VOXEL, COARSENING_FACTOR, MAX_NODE_SPACING = 4.2, 1.5, 0.015


@dataclass(frozen=True)
class PlotSegmentation:
    """The P plants of a plot, numbered from 1 by row and then by position in the row."""

    plant: np.ndarray
    """The int32 plant number of each input point; 0 for ground, outliers and non-finite points."""
    bases: np.ndarray
    """(P, 3): where each stem meets the ground, in input coordinates."""
    rows: np.ndarray
    row_positions: np.ndarray
    frame: Frame
    """The origin is on the ground, z is the vertical and x runs along the rows."""
    vertical_source: str
    """`given`, `ground` or `stem`."""
    warnings: tuple[tuple[str, ...], ...]
    """Each plant's quality warnings."""


def split_points(points: np.ndarray, settings: SplitSettings) -> PlotSegmentation:
    """Segment the plot `points` (N, 3), in any pose and unit, into ground and plants.

    Raise `CloudError` if they contain fewer than two plants.
    """
    indices, canonical, local = _normalize_points(points)
    up = None if settings.vertical is None else canonical.axes @ settings.vertical
    scene = estimate_scene_geometry(local, up)
    above_ground = scene.ground.compute_heights(local) > scene.ground.thickness
    canopy, node_index = _build_canopy(local.compress(above_ground, axis=0), scene)
    stems, labels, features = _segment_plants(canopy)
    if (stems.start_heights > MAX_START_HEIGHT).all() and is_foliage_ground(scene, local):
        raise CloudError("found no stem that reaches the ground; for a single plant, use segment")

    bases = canonical.to_world(scene.crop_frame.to_world(compute_stem_bases(canopy, stems, labels)))
    frame = _build_row_frame(bases, scene.vertical @ canonical.axes)
    rows, positions = assign_rows(frame.to_local(bases, np.float64)[:, :2])
    order = np.lexsort((positions, rows))
    plant_numbers = np.append(np.argsort(order) + 1, 0)  # The label -1 indexes the final 0.
    plant = np.zeros(len(points), np.int32)
    plant[indices[above_ground]] = plant_numbers[np.append(labels, -1)].astype(np.int32)[node_index]
    warnings_by_stem = collect_warnings(stems, features, rows)
    warnings = tuple(warnings_by_stem[i] for i in order)
    return PlotSegmentation(
        plant, bases[order], rows[order], positions[order], frame, scene.vertical_source, warnings
    )


def _normalize_points(points: np.ndarray) -> tuple[np.ndarray, Frame, np.ndarray]:
    """Return the finite inliers' indices, their canonical frame and their local coordinates."""
    indices = np.flatnonzero(find_finite_points(points))
    if len(indices) < MIN_POINTS:
        raise CloudError(
            f"a plot needs at least {MIN_POINTS} points; this cloud has {len(indices)}"
        )
    finite = np.ascontiguousarray(points if len(indices) == len(points) else points[indices], float)
    if (largest := max(finite.max(), -finite.min())) > MAX_COORDINATE:
        raise CloudError(f"a coordinate has the magnitude {largest:.3g}; remove invalid points")
    canonical, inliers = compute_canonical_frame(finite)
    if not 0 < canonical.scale < np.inf:
        raise CloudError("all points have the same coordinates")
    local = canonical.to_local(finite)
    return indices.compress(inliers), canonical, local.compress(inliers, axis=0)


def _build_canopy(points: np.ndarray, scene: SceneGeometry) -> tuple[CanopyGraph, np.ndarray]:
    """Build the graph of the above-ground `points` (N, 3).

    Also return each point's node index, which is -1 on a post.
    """
    frame = scene.crop_frame
    nodes, _, node_index = voxelize(frame.to_local(points), size := NODE_SPACING)
    while len(nodes) > MAX_NODES or (size < MAX_NODE_SPACING and _is_thick(nodes, size)):
        size *= (
            1.1 * np.sqrt(len(nodes) / MAX_NODES) if len(nodes) > MAX_NODES else COARSENING_FACTOR
        )
        nodes, _, merged = voxelize(nodes, size)
        node_index = merged[node_index]
    heights = scene.ground.compute_heights(frame.to_world(nodes)) / np.float32(frame.scale)
    order = compute_morton_order(nodes)
    order = order[~find_post_nodes(nodes, heights, size)[order]]
    if len(order) < MIN_PLANT_NODES:
        raise CloudError("found no plants above the ground")
    ranks = np.full(len(nodes), -1, np.int32)
    ranks[order] = np.arange(len(order))
    canopy = build_canopy_graph(build_knn_graph(nodes.take(order, axis=0)), heights[order])
    return canopy, ranks[node_index]


def _is_thick(nodes: np.ndarray, size: float) -> bool:
    """Return whether `nodes`, voxelized at `size`, fill a volume rather than a surface."""
    return len(nodes) > MAX_NODES_PER_VOXEL * len(voxelize(nodes, 2 * size).counts)


def _segment_plants(canopy: CanopyGraph) -> tuple[Stems, np.ndarray, StemFeatures]:
    """Alternate region growing with the rejection of false stems, until all stems pass.

    Return the stems, the stem label (N,) of each node or -1, and the stems' features.
    """
    stems = find_stems(canopy)
    candidates = grow_regions(canopy, stems)
    while len(stems.origins) >= 2:
        stems = fit_stem_axes(
            canopy, stems.start_heights, stems.base_labels, candidates.plants[:, 0]
        )
        features = compute_stem_features(canopy, stems, candidates)
        if (accepted := features.accepted).all():
            labels = propagate_labels(canopy, candidates)
            # Propagation can give every node of a duplicate stem to its neighbour.
            accepted = np.bincount(labels + 1, minlength=len(accepted) + 1)[1:] > 0
            if accepted.all():
                return stems, labels, features
        stems = stems.select_stems(accepted)
        candidates = regrow_regions(canopy, stems, candidates, accepted)
    raise CloudError("found fewer than two plants; for a single plant, use segment")


def _build_row_frame(bases: np.ndarray, vertical: np.ndarray) -> Frame:
    """Build the frame with z along `vertical` and x along the rows of `bases` (P, 3)."""
    horizontal = build_frame_along_axis(bases, bases.mean(axis=0), vertical)
    x = estimate_row_direction(horizontal.to_local(bases, np.float64)[:, :2]) @ horizontal.axes[:2]
    # The row direction's sign is arbitrary. Taking it from the input axes numbers all scans of one
    # field consistently.
    x *= np.sign(x[np.abs(x).argmax()])
    return Frame(
        horizontal.origin,
        np.array([x, compute_cross_product(horizontal.axes[2], x), horizontal.axes[2]]),
    )
