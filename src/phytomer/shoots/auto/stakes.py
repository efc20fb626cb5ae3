"""The fit of a support stake: a straight tube, of which the network has recognized a part.

The network misses a stake where it touches the stem or a leaf. Lengths are in the plant's frame.
"""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import Frame, compute_norms

# Seeds are points with this probability of not being plant, this high above the soil, and within
# this distance of the plant's axis.
MIN_SEED_PROBABILITY, MIN_SEED_HEIGHT, MAX_AXIS_DISTANCE, MIN_SEED_COUNT = 0.25, 0.06, 1.0, 10
# A line hypothesis joins the local centroids of two seeds, and drifts at most this much per height.
CENTROID_COUNT, CENTROID_NEIGHBORS, MIN_RISE, MAX_SLOPE = 24, 8, 0.06, 0.45
TYPICAL_RADIUS, MAX_RADIUS, LAYER_THICKNESS = 0.025, 0.11, 0.08
# The fitted interval grows by this factor. Other points than seeds have a lower weight in the fit.
GROWTH_FACTOR, NON_SEED_WEIGHT = 1.4, 0.3
# A layer contains the tube if its shell has this fraction of the points of a typical seed layer.
MIN_LAYER_FILL = 0.4
# A stake is this tall, and fills this fraction of its layers.
MIN_HEIGHT, MIN_OCCUPIED_FRACTION = 0.7, 0.75
# If less of the lower stem than this is outside the tube, the tube is the stem, or its foot was
# taken for the stem's base. The limit rises to the second fraction for a tube with few seeds.
MIN_RETAINED_STEM_FRACTION, UNSEEDED_STEM_FRACTION = 0.4, 0.62
# It is the latter if, without it, the plant has a base of its own: below this height, this far
# from the tube and the first base, and under an axis within this cosine of the tube's.
MAX_BASE_HEIGHT, MIN_BASE_DISTANCE, MIN_AXIS_COSINE = 0.15, 0.15, 0.9


class Stake(NamedTuple):
    """A tube in `frame`, of `radius` around `line` (2, 2): slope, then intercept; up to `top`."""

    frame: Frame
    line: np.ndarray
    radius: float
    top: float
    contains_stem: bool = False

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        """Return the mask (N,) of the `points` (N, 3), in the scan's frame, inside the stake."""
        points = self.frame.to_local(points)
        offsets = points[:, :2] - np.vander(points[:, 2], 2) @ self.line
        return (compute_norms(offsets) < self.radius) & (points[:, 2] < self.top)

    def stands_beside(self, plant_frame: Frame) -> bool:
        """Return whether the tube is no part of the plant that has `plant_frame` without it."""
        base = self.frame.to_local(plant_frame.origin[None])[0]
        return not self.contains_stem or bool(
            base[2] < MAX_BASE_HEIGHT
            and compute_norms(base[:2] - [self.line[1], (0, 0)]).min() > MIN_BASE_DISTANCE
            and plant_frame.axes[2] @ self.frame.axes[2] > MIN_AXIS_COSINE
        )


def fit_stake(
    points: np.ndarray, frame: Frame, background_probability: np.ndarray, is_stem: np.ndarray
) -> Stake | None:
    """Return the stake among `points` (N, 3), or None; the other arrays are (N,) predictions."""
    is_seed = background_probability > MIN_SEED_PROBABILITY
    if is_seed.sum() < MIN_SEED_COUNT:
        return None
    local = frame.to_local(points, np.float64)
    heights = local[:, 2]
    is_seed &= (heights > MIN_SEED_HEIGHT) & (compute_norms(local[:, :2]) < MAX_AXIS_DISTANCE)
    if is_seed.sum() < MIN_SEED_COUNT or (line := _select_line(local[is_seed])) is None:
        return None
    line, radius, tolerance, distances = _fit_shell(local, is_seed, line)
    is_on_shell = (np.abs(distances - radius) < 2 * tolerance) & (heights > 0)
    layers = (heights / LAYER_THICKNESS).astype(np.int64)
    if not (seed_layers := layers[is_on_shell & is_seed]).size:
        return None
    counts = np.bincount(layers[is_on_shell], minlength=layers.max() + 3)
    is_occupied = counts > MIN_LAYER_FILL * np.median(counts[np.unique(seed_layers)])
    # The tube ends below the first two empty layers above most of its seeds.
    start = int(np.median(seed_layers))
    layer_count = start + np.argmin(is_occupied[start:-1] | is_occupied[start + 1 :])
    stake = Stake(frame, line, radius + 2.5 * tolerance, (layer_count + 1) * LAYER_THICKNESS)
    if stake.radius > MAX_RADIUS or stake.top < MIN_HEIGHT or not is_stem.any():
        return None
    if is_occupied[:layer_count].mean() <= MIN_OCCUPIED_FRACTION:
        return None
    is_lower_stem = is_stem & (heights <= np.median(heights[is_stem]))
    retained_fraction = float(np.mean(distances[is_lower_stem] > stake.radius))
    seed_fraction = float(is_seed[is_on_shell & (heights < stake.top)].mean())
    min_fraction = max(MIN_RETAINED_STEM_FRACTION, UNSEEDED_STEM_FRACTION - seed_fraction)
    return stake._replace(contains_stem=retained_fraction <= min_fraction)


def _select_line(seeds: np.ndarray) -> np.ndarray | None:
    """Return the steep line (2, 2) that passes nearest to most `seeds` (S, 3), if there is one."""
    seeds = seeds[:: len(seeds) // 300 + 1]
    queries = seeds[np.argsort(seeds[:, 2])][:: len(seeds) // CENTROID_COUNT + 1]
    centroids = seeds[KDTree(seeds).query(CENTROID_NEIGHBORS, queries).index].mean(axis=1)
    steps = centroids[:, None] - centroids
    is_steep = compute_norms(steps[..., :2]) < MAX_SLOPE * steps[..., 2]
    upper, lower = np.nonzero(is_steep & (steps[..., 2] > MIN_RISE))
    if not len(upper):
        return None
    slopes = steps[upper, lower, :2] / steps[upper, lower, 2:]
    lines = np.stack([slopes, centroids[lower, :2] - centroids[lower, 2:] * slopes], axis=1)
    distances = compute_norms(seeds[:, :2] - np.vander(seeds[:, 2], 2) @ lines)
    return lines[(1 / (1 + (distances / TYPICAL_RADIUS) ** 4)).sum(axis=1).argmax()]


def _fit_shell(
    points: np.ndarray, is_seed: np.ndarray, line: np.ndarray
) -> tuple[np.ndarray, float, float, np.ndarray]:
    """Refine `line` by robust Gauss-Newton on a cylinder, extending it from the seeds near it.

    Returns the line, the radius, the deviation of the seeds from that, and the distances (N,).
    """
    design, heights = np.vander(points[:, 2], 2), points[:, 2]
    distances = compute_norms(points[:, :2] - design @ line)
    is_seed = is_seed & (distances < max(1.4 * TYPICAL_RADIUS, distances[is_seed].min() * 2))
    for _ in range(3):
        line = np.linalg.lstsq(design[is_seed], points[is_seed, :2])[0]
        distances = compute_norms(points[:, :2] - design @ line)
        is_seed &= distances <= 2 * np.median(distances[is_seed])
    radius = float(np.median(distances[is_seed]))
    center, half_length = np.median(heights[is_seed]), 2 * heights[is_seed].std() + MIN_RISE
    while True:
        tolerance = 1.5 * float(np.median(np.abs(distances[is_seed] - radius))) + 0.08 * radius
        is_near = (distances < radius + 4 * tolerance) & (np.abs(heights - center) < half_length)
        rows = np.flatnonzero(is_seed | (is_near & (heights > 0)))
        for _ in range(3):
            offsets = points[rows, :2] - design[rows] @ line
            norms = compute_norms(offsets) + 1e-9
            jacobian = (design[rows, :, None] * (offsets / norms[:, None])[:, None]).reshape(-1, 4)
            weights = np.where(is_seed[rows], 1, NON_SEED_WEIGHT)
            weights /= (1 + ((norms - radius) / (2 * tolerance + 1e-9)) ** 2) ** 2
            weighted = np.column_stack([jacobian, np.ones(len(rows))]) * np.sqrt(weights)[:, None]
            step = np.linalg.lstsq(weighted, (norms - radius) * np.sqrt(weights), 0.01)[0]
            line, radius = line + step[:4].reshape(2, 2), radius + step[4]
        distances = compute_norms(points[:, :2] - design @ line)
        if half_length > np.ptp(heights):
            return line, radius, tolerance, distances
        half_length *= GROWTH_FACTOR
