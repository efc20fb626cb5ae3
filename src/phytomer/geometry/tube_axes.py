"""Projection of points on the surfaces of tubes onto the tubes' axes."""

import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.neighbors import KDTree

# The neighbourhood sizes for a normal, and for the intersection of normals. At about 12 points
# around a tube, they span less than half of its circumference.
NORMAL_NEIGHBOR_COUNT, AXIS_NEIGHBOR_COUNT = 14, 24
# In maximum radii: the scale of the Cauchy loss, which ignores the normals of a touching tube.
OUTLIER_DISTANCE = 0.17
REWEIGHTING_COUNT = 3


def project_onto_tube_axes(points: np.ndarray, max_radius: float) -> np.ndarray:
    """Move each of `points` (N, 3) along its normal to where its neighbours' normals cross it."""
    neighbors = KDTree(points).query(AXIS_NEIGHBOR_COUNT).index
    normals = compute_local_pca(points, neighbors[:, :NORMAL_NEIGHBOR_COUNT]).normal
    return points + _intersect_normals(points, normals, neighbors, max_radius)[:, None] * normals


@compile_kernel
def _intersect_normals(
    points: np.ndarray, normals: np.ndarray, neighbors: np.ndarray, max_radius: float
) -> np.ndarray:
    """Return the signed distance (N,) along each normal that is nearest to those of `neighbors`."""
    radii = np.zeros(len(points), np.float32)
    products, squared_sines = np.empty(neighbors.shape[1]), np.empty(neighbors.shape[1])
    for i in range(len(points)):
        for slot, j in enumerate(neighbors[i]):
            cosine = along_own = along_other = 0.0
            for k in range(3):
                offset = points[j, k] - points[i, k]
                cosine += normals[i, k] * normals[j, k]
                along_own += offset * normals[i, k]
                along_other += offset * normals[j, k]
            products[slot], squared_sines[slot] = along_own - cosine * along_other, 1 - cosine**2
        for step in range(REWEIGHTING_COUNT):
            numerator, denominator = 0.0, 1e-6
            for product, squared_sine in zip(products, squared_sines):  # noqa: B905
                error = (product - radii[i] * squared_sine) ** 2 / (squared_sine + 1e-3)
                weight = 1 / (1 + error / (OUTLIER_DISTANCE * max_radius) ** 2) if step else 1.0
                numerator += weight * product
                denominator += weight * squared_sine
            radii[i] = min(max(numerator / denominator, -max_radius), max_radius)
    return radii
