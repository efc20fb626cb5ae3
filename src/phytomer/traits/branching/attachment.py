"""Attachment of each silique to an axis, along its pedicel or, without one, its own direction."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.curves import compute_arc_lengths, compute_tangents
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.traits.branching.axes import Axis, resample_axis
from phytomer.traits.silique import SiliqueModel

# Candidate origins are this fraction of a silique's length apart. Of the nearest ones, only the
# most plausible are compared with the points.
CANDIDATE_SPACING, CANDIDATE_COUNT, SHORTLIST_COUNT = 0.04, 96, 12
# The fractions of a candidate pedicel's length, from the axis, at which it should have points.
SAMPLE_FRACTIONS = np.array([0.15, 0.3, 0.45, 0.6, 0.8])
# The cost, in units of a squared standard deviation, of a pedicel without any points.
UNSUPPORTED_COST = 14.0
# Standard deviations about the plant's typical pedicel: of the log of its length, and in radians
# of its angles to the axis and to the silique.
LOG_LENGTH_SD, AXIS_ANGLE_SD, SILIQUE_ANGLE_SD = 0.35, 0.45, 0.35
# The first pass assumes this pedicel, with a length in silique lengths, and wider deviations.
INITIAL_LENGTH, INITIAL_AXIS_ANGLE, INITIAL_SD_FACTOR = 0.35, 0.9, 1.7
# A silique more silique lengths than this from every axis is on none of them.
MAX_PEDICEL_LENGTH = 2.5


class Attachments(NamedTuple):
    """Where each of S siliques joins the tree of axes."""

    axis_index: np.ndarray
    """(S,) the index in the list of axes, or -1 if none is near."""
    arc_lengths: np.ndarray
    """(S,) the distance along that axis to the pedicel's origin."""
    origins: np.ndarray
    tangents: np.ndarray
    """(S, 3) the unit direction of the axis at `origins`."""


def attach_siliques(
    siliques: list[SiliqueModel], axes: list[Axis], stem_tree: KDTree
) -> tuple[list[SiliqueModel], Attachments]:
    """Return `siliques` oriented from pedicel to tip, and their attachments to `axes`.

    Each end of a silique is compared with the nearby points of all axes. A straight pedicel between
    the two is scored by its shape, and by the points of `stem_tree` along it.
    """
    median_length = float(np.median([silique.length for silique in siliques]))
    tolerance = max(np.median([silique.width for silique in siliques]) / 2, median_length / 60)
    candidates = _sample_axes(axes, CANDIDATE_SPACING * median_length)
    curves = np.array([silique.axis for silique in siliques])
    ends = curves[:, [0, -1]]
    inward = normalize_vectors(curves[:, [4, -5]] - ends)
    index = KDTree(candidates.origins).query(CANDIDATE_COUNT, ends.reshape(-1, 3)).index
    index = index.reshape(len(curves), -1)
    is_reversed = np.arange(index.shape[1]) >= index.shape[1] // 2
    side = is_reversed.astype(np.intp)
    pedicels = ends[:, side] - candidates.origins[index]
    lengths = compute_norms(pedicels) + 1e-12

    def compute_angles(directions: np.ndarray) -> np.ndarray:
        return np.arccos((np.einsum("sck,sck->sc", pedicels, directions) / lengths).clip(-1, 1))

    shapes = np.stack(
        [
            np.log(lengths / median_length + CANDIDATE_SPACING),
            compute_angles(candidates.tangents[index]),
            compute_angles(inward[:, side]),
        ],
        axis=2,
    )
    deviations = np.array([LOG_LENGTH_SD, AXIS_ANGLE_SD, SILIQUE_ANGLE_SD])
    typical_shape = np.array([np.log(INITIAL_LENGTH), INITIAL_AXIS_ANGLE, 0])
    rows = np.arange(len(curves))
    for factor in (INITIAL_SD_FACTOR, 1):
        costs = np.square((shapes - typical_shape) / (factor * deviations)).sum(axis=2)
        shortlist = rows[:, None], np.argsort(costs, axis=1)[:, :SHORTLIST_COUNT]
        samples = (
            candidates.origins[index[shortlist]][:, :, None]
            + pedicels[shortlist][:, :, None] * SAMPLE_FRACTIONS[:, None]
        )
        distances = stem_tree.query(1, samples.reshape(-1, 3)).distance.reshape(samples.shape[:3])
        misses = (distances**2 / (distances**2 + tolerance**2)).mean(axis=2)
        best = rows, shortlist[1][rows, (costs[shortlist] + UNSUPPORTED_COST * misses).argmin(1)]
        typical_shape = np.median(shapes[best], axis=0)
    attachments = Attachments(*(values[index[best]] for values in candidates))
    attachments.axis_index[lengths[best] > MAX_PEDICEL_LENGTH * median_length] = -1
    oriented = [
        silique.reverse() if is_reversed[column] else silique
        for silique, column in zip(siliques, best[1], strict=True)
    ]
    return oriented, attachments


def _sample_axes(axes: list[Axis], spacing: float) -> Attachments:
    """Return every possible attachment to `axes`, about `spacing` apart."""
    curves = [resample_axis(axis, spacing).curve for axis in axes]
    return Attachments(
        np.repeat(np.arange(len(curves)), [len(curve) for curve in curves]),
        np.concatenate([compute_arc_lengths(curve) for curve in curves]),
        np.concatenate(curves),
        np.concatenate([compute_tangents(curve) for curve in curves]),
    )
