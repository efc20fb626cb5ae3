"""Input filtering and normalisation to the canonical frame, shared by all segmentation methods."""

from dataclasses import dataclass, field

import numpy as np

from phytomer.cloud import find_finite_points
from phytomer.errors import CloudError
from phytomer.geometry.filters import find_statistical_inliers, is_inside_box
from phytomer.geometry.sampling import find_unique_points, hash_points
from phytomer.geometry.transforms import MAX_COORDINATE, Frame, compute_canonical_frame
from phytomer.settings.base import MethodSettings

# Fewer points cannot resolve a stem and a leaf.
MIN_POINTS = 100
# Standard deviation along the last principal axis, over the RMS radius.
# The flattest real seedlings of the benchmark are above 0.04.
MIN_THICKNESS = 0.005


@dataclass(frozen=True)
class NormalizedCloud:
    """The valid points in the canonical frame, which is invariant to pose, units and offset."""

    frame: Frame
    valid_mask: np.ndarray
    """(N,) mask of the input points that passed the filters."""
    points: np.ndarray
    """(M, 3) valid points in the canonical frame, in input order."""
    unique_points: np.ndarray
    """`points` without duplicates."""
    up: np.ndarray | None
    """The `up` setting as a unit vector in the canonical frame."""

    def expand_to_input(self, segmentation: Segmentation) -> tuple[np.ndarray, np.ndarray]:
        """Return (N,) organ and instance labels from `segmentation`; invalid points get 0."""
        organ, instance = (
            np.zeros(len(self.valid_mask), np.uint8),
            np.zeros(len(self.valid_mask), np.int32),
        )
        organ[self.valid_mask], instance[self.valid_mask] = (
            segmentation.organ,
            segmentation.instance,
        )
        return organ, instance


@dataclass(frozen=True)
class Segmentation:
    """A method's labels for `NormalizedCloud.points`, and the stem base in the same frame."""

    organ: np.ndarray
    instance: np.ndarray
    base: np.ndarray | None
    warnings: tuple[str, ...] = ()
    confidence: float | None = None
    """The probability that the plant is right, if the method estimates it."""
    organ_confidence: dict[int, float] = field(default_factory=dict)
    """The probability that each instance is right."""


def preprocess_cloud(
    points: np.ndarray, settings: MethodSettings, support: np.ndarray | None = None
) -> NormalizedCloud:
    """Filter (N, 3) `points` by `settings`, and transform them to the canonical frame.

    Points at which `support` (N,) is nonzero are a known pot or soil, and are excluded.
    Raises `CloudError` if too few points remain, or if they are coplanar.
    """
    valid_mask = find_finite_points(points)
    if support is not None:
        valid_mask &= support == 0
    if settings.bounds:
        valid_mask &= is_inside_box(points, *map(np.array, settings.bounds))
    points = _select_rows(points, valid_mask)
    unique_mask = find_unique_points(points)
    _check_point_count(unique_mask, " inside the box" if settings.bounds else "")
    if max(points.max(), -points.min()) > MAX_COORDINATE:
        raise CloudError("some coordinates are impossibly large; the file may be damaged")
    frame, inlier_mask = compute_canonical_frame(_select_rows(points, unique_mask))
    _check_point_count(inlier_mask, " near each other")
    local_points = frame.to_local(points)
    unique_points = _select_rows(local_points, unique_mask)
    if settings.outlier_sd is not None:
        inlier_mask[inlier_mask] = find_statistical_inliers(
            unique_points[inlier_mask], settings.outlier_k, settings.outlier_sd
        )
        _check_point_count(inlier_mask, " after the outlier filter")
    if not inlier_mask.all():
        # Duplicates of an outlier are removed with it.
        is_retained = ~np.isin(hash_points(local_points), hash_points(unique_points[~inlier_mask]))
        valid_mask[valid_mask] = is_retained
        local_points, unique_points = local_points[is_retained], unique_points[inlier_mask]
    if unique_points[:, 2].std() < MIN_THICKNESS:
        raise CloudError("the cloud is flat, so it cannot be a plant; check that it has x, y and z")
    up = None if settings.vertical is None else frame.axes @ settings.vertical
    return NormalizedCloud(frame, valid_mask, local_points, unique_points, up)


def _select_rows(points: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return points if mask.all() else np.compress(mask, points, axis=0)


def _check_point_count(mask: np.ndarray, context: str) -> None:
    """Raise `CloudError` if `mask` selects fewer than `MIN_POINTS`; `context` names the filter."""
    if (point_count := np.count_nonzero(mask)) < MIN_POINTS:
        raise CloudError(
            f"too few points to be a plant: {point_count} distinct{context}, "
            f"and {MIN_POINTS} are needed"
        )
