"""Extension of stereo surfaces to their silhouettes, in voxel coordinates.

A depth counts only where several views agree, so a leaf loses about a pixel along its outline.
"""

import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms
from phytomer.reconstruction.masking.visual_hull import VisualHull, get_score
from phytomer.reconstruction.mvs.fusion import POINT_SPACING

NEIGHBOR_COUNT = 32
# A point is on an outline if its neighbours' centroid is this far from it, relative to their
# radius. At a straight edge the ratio is 0.42.
MIN_CENTROID_OFFSET = 0.25
# The neighbours form a sheet if their second eigenvalue is this much of the first, and the third
# is at most this much of the second. Round a tube's axis they do not.
MIN_BREADTH_RATIO, MAX_THICKNESS_RATIO = 0.15, 0.35
# The hull's score on the true outline, where a pixel is half covered.
MIN_OUTLINE_SCORE = 128
# An outline moves by at most this many point spacings, since the hull is wider than a folded leaf.
STEP_COUNT = 2


def extend_outlines(points: np.ndarray, hull: VisualHull) -> tuple[np.ndarray, np.ndarray]:
    """Return new points (M, 3) beyond the outlines of `points` (N, 3), and each one's source (M,).

    They continue the surface for as long as they are inside `hull`.
    """
    tree, sources, directions = KDTree(points), [], []
    for chunk in tree.iterate_neighbors(NEIGHBOR_COUNT):
        centroid, _, eigenvalues, normal = compute_local_pca(points, chunk.index)
        offsets = points[chunk.index[:, 0]] - centroid
        offsets -= (offsets * normal).sum(axis=1, keepdims=True) * normal
        lengths = compute_norms(offsets)
        is_outline = (
            (lengths > MIN_CENTROID_OFFSET * chunk.distance[:, -1])
            & (eigenvalues[:, 1] > MIN_BREADTH_RATIO * eigenvalues[:, 0])
            & (eigenvalues[:, 2] < MAX_THICKNESS_RATIO * eigenvalues[:, 1])
        )
        sources.append(chunk.index[is_outline, 0])
        directions.append(offsets[is_outline] / lengths[is_outline, None])
    rows = np.concatenate(sources)
    steps = POINT_SPACING * np.arange(1, STEP_COUNT + 1)[:, None, None]
    candidates = points[rows] + steps * np.concatenate(directions)
    scores = _sample_scores(candidates.reshape(-1, 3), hull.grid, hull.scores)
    is_inside = np.minimum.accumulate(scores.reshape(STEP_COUNT, -1)) >= MIN_OUTLINE_SCORE
    return candidates[is_inside], rows[np.nonzero(is_inside)[1]]


@compile_kernel
def _sample_scores(points: np.ndarray, grid: np.ndarray, scores: np.ndarray) -> np.ndarray:
    values = np.empty(len(points))
    for i in range(len(points)):
        values[i] = get_score(grid, scores, points[i, 0], points[i, 1], points[i, 2])
    return values
