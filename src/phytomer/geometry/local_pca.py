"""Local principal component analysis (PCA) and normal estimation."""

import math
from typing import NamedTuple

import numpy as np

from phytomer.geometry.jit import compile_kernel


class LocalPCA(NamedTuple):
    """Per group: centroid (G, 3), covariance (G, 3, 3), descending eigenvalues, unit normal."""

    centroid: np.ndarray
    covariance: np.ndarray
    eigenvalues: np.ndarray
    normal: np.ndarray


def compute_local_pca(points: np.ndarray, groups: np.ndarray) -> LocalPCA:
    """Compute the PCA of each row of `groups` (G, K), which indexes `points` (N, 3)."""
    return LocalPCA(*decompose_covariances(points, np.ascontiguousarray(groups, np.int32)))


@compile_kernel
def decompose_covariances(
    points: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `LocalPCA`, by closed-form eigendecomposition."""
    group_count, group_size = groups.shape
    centroid, covariance = (
        np.empty((group_count, 3), np.float32),
        np.empty((group_count, 3, 3), np.float32),
    )
    eigenvalues, normal = (
        np.empty((group_count, 3), np.float32),
        np.empty((group_count, 3), np.float32),
    )
    for g in range(group_count):
        mx = my = mz = xx = yy = zz = xy = xz = yz = 0.0
        for slot in range(group_size):
            j = groups[g, slot]
            mx, my, mz = mx + points[j, 0], my + points[j, 1], mz + points[j, 2]
        mx, my, mz = mx / group_size, my / group_size, mz / group_size
        for slot in range(group_size):
            j = groups[g, slot]
            x, y, z = points[j, 0] - mx, points[j, 1] - my, points[j, 2] - mz
            xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
            xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
        xx, yy, zz, xy, xz, yz = (
            xx / group_size,
            yy / group_size,
            zz / group_size,
            xy / group_size,
            xz / group_size,
            yz / group_size,
        )
        centroid[g, 0], centroid[g, 1], centroid[g, 2] = mx, my, mz
        covariance[g, 0, 0], covariance[g, 0, 1], covariance[g, 0, 2] = xx, xy, xz
        covariance[g, 1, 0], covariance[g, 1, 1], covariance[g, 1, 2] = xy, yy, yz
        covariance[g, 2, 0], covariance[g, 2, 1], covariance[g, 2, 2] = xz, yz, zz

        # The eigenvalues of a symmetric 3 x 3 matrix are the roots of a cubic, in closed form.
        mean = (xx + yy + zz) / 3
        a, b, c = xx - mean, yy - mean, zz - mean
        deviation = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
        determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
        angle = math.acos(max(-1.0, min(1.0, determinant / (2 * deviation**3 + 1e-300)))) / 3
        largest = mean + 2 * deviation * math.cos(angle)
        smallest = max(mean + 2 * deviation * math.cos(angle + 2 * math.pi / 3), 0.0)
        eigenvalues[g, 0], eigenvalues[g, 2] = largest, smallest
        eigenvalues[g, 1] = max(3 * mean - largest - smallest, smallest)

        # Every column of the adjugate of (covariance - smallest * I) is parallel to the normal.
        a, b, c = xx - smallest, yy - smallest, zz - smallest
        aa, bb, cc = b * c - yz * yz, a * c - xz * xz, a * b - xy * xy
        ab, ac, bc = xz * yz - xy * c, xy * yz - xz * b, xy * xz - a * yz
        if aa >= bb and aa >= cc:
            x, y, z = aa, ab, ac
        elif bb >= cc:
            x, y, z = ab, bb, bc
        else:
            x, y, z = ac, bc, cc
        length = math.sqrt(x * x + y * y + z * z) + 1e-300
        normal[g, 0], normal[g, 1], normal[g, 2] = x / length, y / length, z / length
    return centroid, covariance, eigenvalues, normal
