"""Checks of the finished cloud against its silhouettes, and for gaps between its parts."""

from collections.abc import Iterator

import cv2
import numpy as np

from phytomer.geometry.transforms import compute_norms
from phytomer.reconstruction.masking.masked_views import SILHOUETTE_PIXEL_SIZE, Silhouettes
from phytomer.reconstruction.mvs.components import ADJACENCY_DISTANCE, label_components
from phytomer.reconstruction.sfm.undistortion import apply_projection

# Lengths are in scene units. A silhouette pixel this near the cloud's projection is explained.
EXPLAINED_DISTANCE = 0.008
LINK_KERNEL = np.ones((7, 7), np.uint8)  # A silhouette continues across gaps of this size.
# A missing part is sought within this margin round the cloud. Unlike a neighbour or noise in the
# masks, it is in the first fraction of the silhouettes, and is unexplained in the second.
SEARCH_MARGIN, MIN_HIT_FRACTION, MIN_UNEXPLAINED_HIT_FRACTION = 0.12, 0.8, 0.5
# The cloud is incomplete if such parts are this fraction of most of its silhouettes.
MAX_MISSING_FRACTION, VIEW_QUANTILE = 0.08, 0.3
MAX_STEM_GAP = 0.05  # Between the soil and the stem, or within it, as a fraction of the height.
# A part with the second fraction of the points has lost its stalk, if it is farther than the first
# fraction of the plant's size from the rest and is above the soil.
MAX_PART_GAP, MIN_PART_FRACTION = 0.06, 0.04


def check_completeness(
    points: np.ndarray, base: np.ndarray, silhouettes: Silhouettes, rim: np.ndarray | None = None
) -> Iterator[str]:
    """Yield a warning unless a plant's `points` explain its `silhouettes` and reach its `base`.

    The points of the pot's `rim` (M, 3) explain their part of the silhouettes too.
    """
    fractions = measure_missing_fractions(points, points[:0] if rim is None else rim, silhouettes)
    if np.quantile(fractions, VIEW_QUANTILE) > MAX_MISSING_FRACTION:
        yield "part of the plant is missing: film it in still air, farther from its background"
    elif _measure_stem_gap(points, base) > MAX_STEM_GAP * np.ptp(points[:, 2]):
        yield "the stem does not reach the soil: keep its base in view"
    elif _has_floating_part(points, base):
        yield "a leaf or branch is not joined to the plant: film nearer, and from lower down"


def measure_missing_fractions(
    points: np.ndarray, rim: np.ndarray, silhouettes: Silhouettes
) -> list[float]:
    """Return the fraction of the plant in each of `silhouettes` that `points` and `rim` lack."""
    masks, projections = silhouettes[:2]
    low, high = points.min(axis=0) - SEARCH_MARGIN, points.max(axis=0) + SEARCH_MARGIN
    axes = (np.arange(*bounds, EXPLAINED_DISTANCE) for bounds in zip(low, high, strict=True))
    cells = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    miss_counts, unexplained_counts = np.zeros((2, len(cells)), np.int16)
    explained_areas, unexplained_masks = [], []
    for mask, projection in zip(masks, projections, strict=True):
        linked = cv2.dilate(mask.view(np.uint8), LINK_KERNEL)
        labels = cv2.connectedComponents(linked)[1]
        is_covered = _draw_points(points, projection, mask.shape)
        is_attached = mask & np.isin(labels, labels[is_covered])
        is_near = _dilate_mask(is_covered | _draw_points(rim, projection, mask.shape))
        explained_areas.append(np.count_nonzero(is_attached & is_near))
        unexplained_masks.append(is_attached & ~is_near)
        pixels, is_inside = _find_pixels(cells, projection, mask.shape)
        miss_counts[is_inside] += linked[pixels] == 0
        unexplained_counts[is_inside] += cv2.dilate(
            unexplained_masks[-1].view(np.uint8), LINK_KERNEL
        )[pixels]
        is_candidate = miss_counts <= round((1 - MIN_HIT_FRACTION) * len(masks))
        cells, miss_counts, unexplained_counts = (
            values[is_candidate] for values in (cells, miss_counts, unexplained_counts)
        )
    cells = cells[unexplained_counts >= MIN_UNEXPLAINED_HIT_FRACTION * len(masks)]
    missing_areas = [
        np.count_nonzero(mask & _dilate_mask(_draw_points(cells, projection, mask.shape)))
        for mask, projection in zip(unexplained_masks, projections, strict=True)
    ]
    return [
        missing / (missing + explained) if explained else 1.0
        for missing, explained in zip(missing_areas, explained_areas, strict=True)
    ]


def _find_pixels(
    points: np.ndarray, projection: np.ndarray, shape: tuple[int, ...]
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """Return the rows and columns of the `points` (N, 3) in an image of `shape`, and their mask."""
    columns, rows = np.rint(apply_projection(projection, points)).astype(int)
    is_inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
    return (rows[is_inside], columns[is_inside]), is_inside


def _draw_points(points: np.ndarray, projection: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the boolean image of `shape` that marks the pixels of `points` (N, 3)."""
    mask = np.zeros(shape, np.bool_)
    mask[_find_pixels(points, projection, shape)[0]] = True
    return mask


def _dilate_mask(mask: np.ndarray) -> np.ndarray:
    """Return the pixels within `EXPLAINED_DISTANCE` of the boolean `mask` (H, W)."""
    side = 2 * round(EXPLAINED_DISTANCE / SILHOUETTE_PIXEL_SIZE) + 1
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    return cv2.dilate(mask.view(np.uint8), disk) > 0


def _measure_stem_gap(points: np.ndarray, base: np.ndarray) -> float:
    """Return the distance of `points` (N, 3) from `base`, or their tallest empty layer's height."""
    return float(np.diff(np.sort(points[:, 2])).max(initial=compute_norms(points - base).min()))


def _has_floating_part(points: np.ndarray, base: np.ndarray) -> bool:
    """Test whether a large part of `points` (N, 3) is apart from those at the height of `base`."""
    max_gap = MAX_PART_GAP * np.ptp(points, axis=0).max()
    component = label_components(points, max_gap / ADJACENCY_DISTANCE)
    is_rooted = np.bincount(component, np.abs(points[:, 2] - base[2]) < max_gap) > 0
    return bool((np.bincount(component)[~is_rooted] > MIN_PART_FRACTION * len(points)).any())
