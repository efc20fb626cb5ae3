"""Crop row detection from the positions of the stem bases."""

import numpy as np

from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms

NEIGHBOR_COUNT = 6
# The lateral scatter of plants about their row, as a fraction of the plant spacing.
LATERAL_SCATTER = 0.2
# Neighbouring plants give a coarse direction, which whole rows refine within 8 degrees.
COARSE_ANGLES, FINE_ANGLES = np.radians(np.arange(180)), np.radians(np.linspace(-8, 8, 161))
# A gap between rows exceeds these fractions of the plant spacing and of the weighted median gap.
GAP_SPACING_RATIO, GAP_MEDIAN_RATIO = 0.45, 0.3


def estimate_row_direction(bases: np.ndarray) -> np.ndarray:
    """Estimate the unit direction (2,) of the rows from the stem `bases` (P, 2)."""
    spacing = compute_plant_spacing(bases)
    neighbors = KDTree(bases).query(NEIGHBOR_COUNT + 1).index[:, 1:]
    displacements = (bases[neighbors] - bases[:, None]).reshape(-1, 2)
    lateral = displacements @ _compute_row_normals(COARSE_ANGLES) / (LATERAL_SCATTER * spacing)
    weights = 1 / np.maximum(compute_norms(displacements), spacing)
    angles = COARSE_ANGLES[(weights @ np.exp(-(lateral**2) / 4)).argmax()] + FINE_ANGLES
    # At the best angle the offsets cluster into rows, which minimizes the sum of capped gaps.
    offsets = np.sort(bases @ _compute_row_normals(angles), axis=0)
    gaps = np.diff(offsets, axis=0)
    angle = angles[np.minimum(gaps, GAP_SPACING_RATIO * spacing).sum(axis=0).argmin()]
    return np.array([np.cos(angle), np.sin(angle)])


def assign_rows(bases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row (along y) and the position in it (along x) of `bases` (P, 2), from 1."""
    order = np.argsort(bases[:, 1])
    gaps = np.diff(bases[order, 1])
    median_gap = np.quantile(gaps, 0.5, weights=gaps + np.finfo(float).tiny, method="inverted_cdf")
    is_boundary = gaps > max(
        GAP_SPACING_RATIO * compute_plant_spacing(bases), GAP_MEDIAN_RATIO * median_gap
    )
    rows, positions = np.empty((2, len(bases)), np.int64)
    rows[order] = np.concatenate([[1], 1 + is_boundary.cumsum()])
    order = np.lexsort((bases[:, 0], rows))
    positions[order] = np.arange(len(bases)) - np.searchsorted(rows[order], rows[order]) + 1
    return rows, positions


def compute_plant_spacing(bases: np.ndarray) -> float:
    """Compute the median nearest-neighbour distance of `bases` (P, 2)."""
    return float(np.median(KDTree(bases).query(2).distance[:, 1]))


def _compute_row_normals(angles: np.ndarray) -> np.ndarray:
    """Return the unit normals (2, A) of the directions `angles` (A,), in radians."""
    return np.array([-np.sin(angles), np.cos(angles)])
