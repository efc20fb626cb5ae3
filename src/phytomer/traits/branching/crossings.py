"""Correction of branches that were joined to an axis which they only cross."""

import numpy as np

from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.traits.branching.axes import (
    TUBE_RADII,
    Axis,
    fit_direction,
    join_parent,
    resample_axis,
)
from phytomer.traits.branching.linking import DIRECTION_WINDOWS
from phytomer.traits.branching.skeleton import StemGraph

# An extension starts this many windows along the fitted part of a branch, clear of the junction.
START_WINDOWS = 0.3
# It ends within this many windows, and this many radians of the branch's backward direction.
MAX_EXTENSION_WINDOWS, MAX_EXTENSION_ANGLE = 5.0, 0.35
# It ends this many windows from the old parent, whose rough surface would otherwise support it.
MIN_CLEARANCE_WINDOWS = 0.4
# An extension is a chord, or a parabola that starts along the branch, or between the two.
BEND_WEIGHTS = (0, 0.5, 1)
SAMPLE_COUNT = 60
# An extension's support is the length along which it has points of no other axis, minus this
# fraction of the length along which it has none.
GAP_WEIGHT = 0.5
# The support that it needs, in windows. Third-order branches are rare, so one that can become a
# second-order branch needs only the absence of gaps. Of several parents, the lower order is better.
MIN_SUPPORT, MIN_THIRD_ORDER_SUPPORT, ORDER_COST = 0.4, -0.1, 0.2


def extend_across_parents(
    axes: list[Axis], retained: list[int], candidates: list[int], graph: StemGraph
) -> list[Axis]:
    """Return `axes`, with those at `candidates` rejoined if their tubes continue past the parent.

    A tube continues if points of `graph` that are on none of the axes at `retained` line up behind
    the junction, as far as another of those axes, which becomes the parent.
    """
    vertices = np.concatenate([axes[index].curve for index in retained])
    radii = np.concatenate([axes[index].radii for index in retained])
    owners = np.repeat(retained, [len(axes[index].radii) for index in retained])
    vertex_tree = KDTree(vertices)

    def is_on_axis(points: np.ndarray, margin: float) -> np.ndarray:
        nearest, distances = (values[:, 0] for values in vertex_tree.query(1, points))
        return distances < TUBE_RADII * radii[nearest] + margin

    free_points = graph.points[~is_on_axis(graph.points, graph.voxel_size / 2)]
    if not len(free_points):
        return axes
    axes, free_tree = list(axes), KDTree(free_points)
    fractions = np.linspace(0, 1, SAMPLE_COUNT)[:, None]
    for index in candidates:
        axis = axes[index]
        start_length = axis.extrapolated_length + START_WINDOWS * graph.window
        first = round(start_length / graph.voxel_size)
        last = first + round(DIRECTION_WINDOWS * graph.window / graph.voxel_size)
        if axis.length < start_length + graph.window / 2:
            continue
        start, backward = axis.curve[first], -fit_direction(axis.curve[first:last])
        chords = vertices - start
        lengths = compute_norms(chords)
        is_target = (
            (lengths < MAX_EXTENSION_WINDOWS * graph.window)
            & (normalize_vectors(chords) @ backward > np.cos(MAX_EXTENSION_ANGLE))
            & ~np.isin(owners, _list_subtree(axes, index))
        )
        clearances = KDTree(axes[axis.parent].curve).query(1, vertices[is_target]).distance[:, 0]
        orders = np.array([_count_ancestors(axes, other) for other in range(len(axes))])[owners]
        is_lower = orders < _count_ancestors(axes, axis.parent)
        is_target[is_target] = is_lower[is_target] | (
            clearances > MIN_CLEARANCE_WINDOWS * graph.window
        )
        if not is_target.any():
            continue
        chords, lengths = chords[is_target, None], lengths[is_target]
        bends = (backward * lengths[:, None, None] - chords) * fractions * (1 - fractions)
        curves = start + chords * fractions + np.multiply.outer(BEND_WEIGHTS, bends)
        samples = curves.reshape(-1, 3)
        radius = float(np.median(axis.radii[first:last]))
        has_points = free_tree.query(1, samples).distance[:, 0] < radius + graph.voxel_size / 2
        votes = np.where(has_points, 1, -GAP_WEIGHT) * ~is_on_axis(samples, 0)
        support = votes.reshape(curves.shape[:3]).mean(axis=2) * lengths / graph.window
        min_support = np.where(is_lower & (orders > 0), MIN_THIRD_ORDER_SUPPORT, MIN_SUPPORT)
        is_supported = support > min_support[is_target]
        if is_supported.any():
            scores = np.where(is_supported, support - ORDER_COST * orders[is_target], -np.inf)
            bend, target = np.unravel_index(scores.argmax(), scores.shape)
            parent = int(owners[is_target][target])
            extended = Axis(
                np.vstack([curves[bend, target, :0:-1], axis.curve[first:]]),
                np.append(np.full(SAMPLE_COUNT - 1, radius), axis.radii[first:]),
                parent,
            )
            axes[index] = join_parent(
                resample_axis(extended, graph.voxel_size), axes[parent], graph
            )
    return axes


def _count_ancestors(axes: list[Axis], index: int) -> int:
    """Return the branch order of axis `index`."""
    return 1 + _count_ancestors(axes, axes[index].parent) if index else 0


def _list_subtree(axes: list[Axis], root: int) -> list[int]:
    """Return the indices of axis `root` and of its descendants."""
    indices = [root]
    for parent in indices:
        indices += [index for index, axis in enumerate(axes) if axis.parent == parent]
    return indices
