"""A plant's architecture: its axes, numbered from the main stem, with their siliques."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import Frame
from phytomer.traits.branching.attachment import Attachments, attach_siliques
from phytomer.traits.branching.axes import Axis, project_onto_curve, trace_axes
from phytomer.traits.branching.crossings import extend_across_parents
from phytomer.traits.branching.skeleton import StemGraph
from phytomer.traits.silique import SiliqueModel

# A shorter side shoot, as a fraction of the stem's extent, is a node's stub or a bud.
MIN_BRANCH_FRACTION = 0.04
# Fewer siliques than this may be mislabelled twigs, and say nothing about the plant's proportions.
MIN_SILIQUE_COUNT = 6
# In silique lengths: the longest typical pedicel, and a pedicel with a silique labelled as stem.
PEDICEL_LENGTH, MISSED_SILIQUE_LENGTH = 0.7, 2.2
# A side shoot no longer than a missed silique is an axis only if it bears this many siliques.
MIN_RACEME_SILIQUES = 3
# In minimum branch lengths. A shoot that stays nearer to its parent is noise on its surface, and a
# short one that points backward by more than this many degrees is a root or a broken petiole.
MIN_CLEARANCE, STUB_LENGTH, MAX_STUB_ANGLE = 0.7, 3, 110
PEDICEL_SAMPLE_COUNT = 8


class Architecture(NamedTuple):
    """The `axes` in the order of their numbers, and the `siliques`, from pedicel to tip."""

    axes: list[Axis]
    siliques: list[SiliqueModel]
    attachments: Attachments


def build_architecture(
    stem_points: np.ndarray, graph: StemGraph, base: np.ndarray, siliques: list[SiliqueModel]
) -> Architecture:
    """Trace the axes of `stem_points` (N, 3) from `base` (3,), and attach `siliques` to them."""
    is_in_pod = len(siliques) >= MIN_SILIQUE_COUNT
    silique_length = float(np.median([s.length for s in siliques])) if is_in_pod else 0
    pedicel_length = PEDICEL_LENGTH * silique_length
    min_length = max(MIN_BRANCH_FRACTION * graph.extent, pedicel_length)
    stem_tree = KDTree(stem_points)

    def attach_and_test(axes: list[Axis]) -> tuple[Architecture, list[int]]:
        architecture = _attach_to_sorted_axes(axes, siliques, stem_tree)
        axes = architecture.axes
        parents = {axis.parent for axis in axes}
        return architecture, [
            index
            for index, axis in enumerate(axes)
            if index in {0, *parents}
            or _is_raceme(architecture, index)
            or _is_bare_branch(axis, axes[axis.parent], min_length, silique_length)
        ]

    architecture, retained = attach_and_test(trace_axes(graph, base, min_length, pedicel_length))
    counts = np.bincount(architecture.attachments.axis_index + 1)[1:]
    candidates = sorted({*retained, *np.flatnonzero(counts >= MIN_RACEME_SILIQUES).tolist()} - {0})
    axes = extend_across_parents(architecture.axes, retained, candidates, graph)
    if any(new is not old for new, old in zip(axes, architecture.axes, strict=True)):
        architecture, retained = attach_and_test(axes)
    while len(retained) < len(architecture.axes):
        architecture, retained = attach_and_test(select_axes(architecture.axes, retained))
    return architecture


def _is_raceme(architecture: Architecture, index: int) -> bool:
    """Return whether axis `index` bears siliques and, as branches do, arises below its parent's."""
    axes, _, (axis_index, arc_lengths, *_) = architecture
    axis, parent = axes[index], axes[axes[index].parent]
    junction = project_onto_curve(parent.curve, axis.curve[:1])[0] * parent.length
    below_count = np.count_nonzero(arc_lengths[axis_index == axis.parent] < junction)
    return bool(below_count < MIN_RACEME_SILIQUES <= np.count_nonzero(axis_index == index))


def _is_bare_branch(axis: Axis, parent: Axis, min_length: float, silique_length: float) -> bool:
    """Return whether `axis` is a branch by its shape: not a missed silique, a stub or a root."""
    clearance = KDTree(parent.curve).query(1, axis.curve).distance.max()
    return bool(
        axis.length > max(MISSED_SILIQUE_LENGTH * silique_length, min_length)
        and clearance > MIN_CLEARANCE * min_length
        and (axis.angle < MAX_STUB_ANGLE or axis.length > STUB_LENGTH * min_length)
    )


def _attach_to_sorted_axes(
    axes: list[Axis], siliques: list[SiliqueModel], stem_tree: KDTree
) -> Architecture:
    axes = select_axes(axes, sort_axes(axes))
    if siliques:
        return Architecture(axes, *attach_siliques(siliques, axes, stem_tree))
    no_vectors = np.empty((0, 3))
    return Architecture(
        axes, [], Attachments(np.empty(0, int), np.empty(0), no_vectors, no_vectors)
    )


def sort_axes(axes: list[Axis]) -> list[int]:
    """Return the indices of `axes` by order, then by parent, then from the parent's base up."""
    indices = [0]
    for parent in indices:
        children = [index for index, axis in enumerate(axes) if axis.parent == parent]
        if children:
            junctions = np.array([axes[index].curve[0] for index in children])
            positions = project_onto_curve(axes[parent].curve, junctions)
            indices += [children[rank] for rank in np.argsort(positions, kind="stable")]
    return indices


def select_axes(axes: list[Axis], indices: list[int]) -> list[Axis]:
    """Return the `axes` at `indices`, which must include their parents, with `parent` updated."""
    new_index = {-1: -1} | {index: rank for rank, index in enumerate(indices)}
    return [axes[index]._replace(parent=new_index[axes[index].parent]) for index in indices]


class BranchLocator:
    """Finds the branch of a stem point, from labelled samples of the axes and the pedicels."""

    def __init__(self, architecture: Architecture, frame: Frame) -> None:
        self._frame = frame
        axes, siliques, attachments = architecture
        is_attached = attachments.axis_index >= 0
        bases = np.array([silique.axis[0] for silique in siliques]).reshape(-1, 3)
        pedicels = np.linspace(attachments.origins, bases, PEDICEL_SAMPLE_COUNT, axis=1)
        self._points = np.vstack([*(axis.curve for axis in axes), *pedicels[is_attached]])
        self._branches = 1 + np.append(
            np.repeat(np.arange(len(axes)), [len(axis.curve) for axis in axes]),
            np.repeat(attachments.axis_index[is_attached], PEDICEL_SAMPLE_COUNT),
        )

    def locate_points(self, points: np.ndarray) -> np.ndarray:
        """Return the branch number (N,), from 1, of `points` (N, 3) in the input's frame."""
        local_points = self._frame.to_local(points, np.float64)
        return self._branches[KDTree(self._points).query_nearest_index(local_points)]
