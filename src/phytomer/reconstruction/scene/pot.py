"""Pot detection from horizontal slices: the width of the rim, and the centre of the soil."""

from typing import NamedTuple

import cv2
import numpy as np

from phytomer.geometry.clusters import group_indices
from phytomer.geometry.transforms import compute_norms

SLICE_COUNT = 150  # Over the cloud's height. The rim is within the lowest `MAX_RIM_HEIGHT`.
MAX_RIM_HEIGHT = 0.65
# A pot's contour has points in this fraction of its sectors, a width of at least this fraction of
# the cloud's height, and a bounded aspect ratio.
SECTOR_COUNT, MIN_COVERAGE, MIN_WIDTH, MAX_ASPECT_RATIO = 36, 0.75, 0.05, 1.35
# A wall ends at the rim, unlike a canopy: the band above has less than this fraction of the points
# of the band below. The depth, and the gap that allows for a tilted rim, are in widths.
BAND_DEPTH, BAND_GAP, MAX_ABOVE_RATIO = 0.2, 0.08, 0.3
# The wall lies between these radii, in widths. A pot's interior has only soil, while a canopy's has
# more than `MAX_INTERIOR_RATIO` times the points of its edge.
WALL_RADII, MAX_INTERIOR_RATIO = (0.4, 0.7), 3.0
# Quantiles of the radii in a sector: one encloses a slice, and one leaves out a wall's depth noise.
OUTLINE_QUANTILE, EDGE_QUANTILE = 0.9, 0.7
RIM_QUANTILE = 0.75  # Of the widths of the slices near the rim. The widest hold stereo's fringe.
SOIL_RADIUS, SOIL_DEPTH = 0.35, 0.25  # From the centre of the rim, in rim widths.


class Pot(NamedTuple):
    """A round or square pot."""

    center: np.ndarray
    """(3,) centre of the soil surface, where the stem emerges."""
    width: float
    """The rim's outer diameter, or the side of a square one."""


class Contour(NamedTuple):
    """The round or square outline of a horizontal slice."""

    center: np.ndarray
    width: float
    """The diameter, or the side of a square."""
    max_radius: float
    """Half of the diameter, or of a square's diagonal."""


def find_pot(points: np.ndarray, is_foliage: np.ndarray) -> Pot | None:
    """Detect the pot in the z-up cloud `points` (N, 3); None if there is none."""
    # Basal leaves can resemble a rim, so `is_foliage` (N,) is tried only without another pot.
    for is_candidate in (~is_foliage, np.ones_like(is_foliage)):
        if rim := find_rim(points, is_candidate):
            return Pot(estimate_soil_center(points[is_candidate], rim), rim.width)
    return None


def find_rim(points: np.ndarray, is_candidate: np.ndarray) -> Contour | None:
    """Return the lowest rim among the `is_candidate` (N,) of the z-up `points` (N, 3), if any."""
    min_height, height, candidates = points[:, 2].min(), np.ptp(points[:, 2]), points[is_candidate]
    slice_index = ((candidates[:, 2] - min_height) / height * SLICE_COUNT).astype(int)
    slices = group_indices(slice_index)[: int(MAX_RIM_HEIGHT * SLICE_COUNT)]
    contours = [fit_contour(candidates[rows], OUTLINE_QUANTILE) for rows in slices]
    for rim in filter(None, contours):
        if rim.width > MIN_WIDTH * height and _is_rim(candidates, rim):
            widths = [
                (fit_contour(candidates[rows], EDGE_QUANTILE) or other).width
                for rows, other in zip(slices, contours, strict=True)
                if other and abs(other.center[2] - rim.center[2]) < BAND_DEPTH * rim.width
            ]
            return rim._replace(width=float(np.quantile(widths, RIM_QUANTILE)))
    return None


def _is_rim(points: np.ndarray, contour: Contour) -> bool:
    """Test whether a hollow wall lies below `contour` and ends there."""
    offsets = (points - contour.center) / contour.width
    bands, rings = (-BAND_DEPTH, 0, BAND_GAP, BAND_GAP + BAND_DEPTH), (0, *WALL_RADII)
    counts = np.histogram2d(offsets[:, 2], compute_norms(offsets[:, :2]), (bands, rings))[0]
    (inside, below), _, (_, above) = counts
    return bool(above < MAX_ABOVE_RATIO * below and inside < MAX_INTERIOR_RATIO * below)


def estimate_soil_center(points: np.ndarray, rim: Contour) -> np.ndarray:
    """Return the centre of the soil within `rim`, or that of `rim` if no soil is visible."""
    offsets = (points - rim.center) / rim.width
    inside = (compute_norms(offsets[:, :2]) < SOIL_RADIUS) & (np.abs(offsets[:, 2]) < SOIL_DEPTH)
    if inside.sum() <= 2 * SECTOR_COUNT:
        return rim.center
    return np.append(rim.center[:2], np.median(points[inside, 2]))


def fit_contour(points: np.ndarray, quantile: float) -> Contour | None:
    """Fit the outer contour of the slice `points` (N, 3); None unless a closed circle or square."""
    if len(points) < 2 * SECTOR_COUNT:
        return None
    center = np.median(points[:, :2], axis=0)
    for _ in range(3):
        offsets = points[:, :2] - center
        sector = ((np.arctan2(*offsets.T) / np.pi + 1) / 2 * SECTOR_COUNT).astype(
            int
        ) % SECTOR_COUNT
        outer = [
            rows[compute_norms(offsets[rows]).argsort()[int(quantile * len(rows))]]
            for rows in group_indices(sector)
            if len(rows)
        ]
        edge = offsets[outer]
        # The corners of a square are 1.41 times as far out as its sides.
        edge = edge[
            np.abs(np.log(compute_norms(edge) / np.median(compute_norms(edge)) + 1e-9))
            < np.log(1.35)
        ]
        if len(edge) < 3:
            return None
        box_center, sides, _ = cv2.minAreaRect(edge.astype(np.float32))
        center = center + box_center
    if len(edge) < MIN_COVERAGE * SECTOR_COUNT or max(sides) > MAX_ASPECT_RATIO * min(sides):
        return None
    center = np.append(center, np.quantile(points[outer, 2], 0.75))
    return Contour(center, float(np.mean(sides)), float(compute_norms(edge).max()))
