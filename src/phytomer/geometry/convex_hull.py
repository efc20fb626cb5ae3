"""Convex hulls by Quickhull. Importing SciPy's takes longer than segmenting a plant."""

import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.transforms import compute_cross_product, compute_norms, normalize_vectors

# Coordinates are perturbed by this fraction of the extent, so that no four points are coplanar.
PERTURBATION = 1e-8
# The corners of a tetrahedron's facets, and the facet across each edge.
TETRAHEDRON_CORNERS = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [2, 0, 3]])
TETRAHEDRON_ADJACENCY = np.array([[3, 2, 1], [0, 2, 3], [0, 3, 1], [0, 1, 2]])
INITIAL_CAPACITY, SIMPLEX_SAMPLE_COUNT, NONE = 1 << 13, 2000, -1
# With fewer blocks than the minimum, the hull takes less time than dropping them.
BLOCK_SIZE, MIN_BLOCK_COUNT = 128, 1000


def compute_convex_hull(points: np.ndarray) -> tuple[np.ndarray, float | None]:
    """Return the vertices and the volume (or area) of the convex hull of `points` (N, 3 or 2).

    For degenerate (coplanar) input, return all of `points` and None.
    """
    offsets, height = np.subtract(points, points[0], dtype=np.float64, order="C"), 3.0
    if points.shape[1] == 2:  # The base of a pyramid has 3 times its volume over its height.
        offsets = np.pad(offsets, (0, 1))
        offsets[-1, 2] = height = np.abs(offsets).max()
    if (facets := find_hull_facets(offsets)) is None:
        return points, None
    volume = np.linalg.det(offsets[facets]).sum() / 6
    return points[np.unique(facets[facets < len(points)])], float(volume * 3 / height)


def drop_interior_blocks(points: np.ndarray) -> np.ndarray:
    """Return a subset of `points` (N, 3) with the same convex hull.

    Runs of `BLOCK_SIZE` points are dropped if their bounding sphere is inside the hull of a sample,
    which is most of them if nearby points are adjacent in the array.
    """
    if (block_count := len(points) // BLOCK_SIZE) < MIN_BLOCK_COUNT:
        return points
    blocks = points[: block_count * BLOCK_SIZE].reshape(block_count, BLOCK_SIZE, 3)
    centers = (blocks[:, BLOCK_SIZE // 2] - points[0]).astype(np.float64)
    if (facets := find_hull_facets(centers)) is None:
        return points
    a, b, c = centers[facets.T]
    normals = normalize_vectors(compute_cross_product(b - a, c - a))
    is_outer = _find_outer_blocks(blocks, centers, normals, (normals * a).sum(axis=1))
    return np.vstack([blocks[is_outer].reshape(-1, 3), points[block_count * BLOCK_SIZE :]])


@compile_kernel
def _find_outer_blocks(
    blocks: np.ndarray, centers: np.ndarray, normals: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Return the mask of `blocks` (B, K, 3) whose sphere about `centers` (B, 3) reaches a plane."""
    is_outer = np.zeros(len(blocks), np.bool_)
    for i in range(len(blocks)):
        max_squared, max_height = 0.0, -np.inf
        for j in range(BLOCK_SIZE):
            squared = 0.0
            for axis in range(3):
                squared += (blocks[i, j, axis] - blocks[i, BLOCK_SIZE // 2, axis]) ** 2
            max_squared = max(max_squared, squared)
        for j in range(len(normals)):
            height = -offsets[j]
            for axis in range(3):
                height += normals[j, axis] * centers[i, axis]
            max_height = max(max_height, height)
        is_outer[i] = max_height + np.sqrt(max_squared) >= 0
    return is_outer


def find_hull_facets(points: np.ndarray) -> np.ndarray | None:
    """Return the hull's triangles (F, 3), counterclockwise from outside; None if it is flat.

    `points` (N, 3) are float64, and near the origin.
    """
    step = PERTURBATION * np.abs(points).max()
    if (simplex := _find_simplex(points, 100 * step)) is None:
        return None
    perturbed = points + step * np.random.default_rng(0).random(points.shape)
    capacity = INITIAL_CAPACITY
    while True:
        corners, adjacency = np.full((2, capacity, 3), NONE)
        corners[:4], adjacency[:4] = simplex[TETRAHEDRON_CORNERS], TETRAHEDRON_ADJACENCY
        if _expand_hull(perturbed, corners, adjacency):
            return corners[corners[:, 0] != NONE]
        capacity *= 4


def _find_simplex(points: np.ndarray, tolerance: float) -> np.ndarray | None:
    """Return four distant rows of `points` with a positive orientation, or None if coplanar."""
    stride = len(points) // SIMPLEX_SAMPLE_COUNT
    if stride > 1 and (simplex := _find_simplex(points[::stride], tolerance)) is not None:
        return stride * simplex
    first = compute_norms(points).argmax()
    offsets = points - points[first]
    second = compute_norms(offsets).argmax()
    normals = offsets @ compute_cross_product(normalize_vectors(offsets[second]), np.eye(3))
    third = compute_norms(normals).argmax()
    heights = offsets @ normalize_vectors(normals[third])
    apex = np.abs(heights).argmax()
    if min(abs(heights[apex]), compute_norms(normals[third])) <= tolerance:
        return None
    return np.array([*((first, second) if heights[apex] > 0 else (second, first)), third, apex])


@compile_kernel
def _fill_plane(points: np.ndarray, corners: np.ndarray, planes: np.ndarray, facet: int) -> None:
    """Write the outward normal of `facet`, not normalized, and its offset to `planes` (F, 4)."""
    a, b, c = corners[facet, 0], corners[facet, 1], corners[facet, 2]
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        planes[facet, i] = (points[b, j] - points[a, j]) * (points[c, k] - points[a, k])
        planes[facet, i] -= (points[b, k] - points[a, k]) * (points[c, j] - points[a, j])
        planes[facet, 3] += planes[facet, i] * points[a, i]


@compile_kernel
def _compute_height(points: np.ndarray, planes: np.ndarray, facet: int, point: int) -> float:
    """Return the height of `point` above `facet`, times twice the facet's area."""
    x, y, z = points[point, 0], points[point, 1], points[point, 2]
    return planes[facet, 0] * x + planes[facet, 1] * y + planes[facet, 2] * z - planes[facet, 3]


@compile_kernel
def _expand_hull(points: np.ndarray, corners: np.ndarray, adjacency: np.ndarray) -> bool:
    """Grow the tetrahedron in the first rows of `corners` and `adjacency` (F, 3) to the hull.

    Corners are counterclockwise from outside, and a removed facet's first corner is `NONE`.
    Returns False if F is too small.
    """
    # Each facet has a linked list of the points above it, with the highest first.
    head, next_point = np.full(len(corners), NONE), np.full(len(points), NONE)
    max_heights, visible = np.zeros(len(corners)), np.full(len(corners), NONE)
    facet_by_corner, unassigned = np.full(len(points), NONE), np.arange(len(points))
    first_new, facet_count, unassigned_count, current = 0, 4, len(points), 0
    planes = np.zeros((len(corners), 4))
    for facet in range(4):
        facet_by_corner[corners[facet, 1]] = facet_by_corner[corners[facet, 2]] = facet
    while True:
        for facet in range(first_new, facet_count):
            _fill_plane(points, corners, planes, facet)
        for point in unassigned[:unassigned_count]:
            if facet_by_corner[point] != NONE:
                continue
            for facet in range(first_new, facet_count):
                height = _compute_height(points, planes, facet, point)
                if height > max_heights[facet]:
                    next_point[point], head[facet], max_heights[facet] = head[facet], point, height
                    break
                if height > 0:
                    next_point[point], next_point[head[facet]] = next_point[head[facet]], point
                    break
        while current < facet_count and (head[current] == NONE or corners[current, 0] == NONE):
            current += 1
        if current == facet_count:
            return True
        apex, first_new, unassigned_count = head[current], facet_count, 0
        # Remove the connected facets that the apex sees, and join it to their boundary.
        visible[0], visible_count, rank = current, 1, 0
        max_heights[current], facet_by_corner[apex] = NONE, current
        while rank < visible_count:
            facet, rank = visible[rank], rank + 1
            for edge in range(3):
                other = adjacency[facet, edge]
                if max_heights[other] == NONE:
                    continue
                if _compute_height(points, planes, other, apex) > 0:
                    visible[visible_count], max_heights[other] = other, NONE
                    visible_count += 1
                    continue
                if facet_count == len(corners):
                    return False
                start, end = corners[facet, edge], corners[facet, (edge + 1) % 3]
                corners[facet_count, 0], corners[facet_count, 1] = start, end
                corners[facet_count, 2], adjacency[facet_count, 0] = apex, other
                for other_edge in range(3):
                    if corners[other, other_edge] == end:
                        adjacency[other, other_edge] = facet_count
                facet_by_corner[start], facet_count = facet_count, facet_count + 1
            corners[facet, 0], point = NONE, head[facet]
            while point != NONE:
                unassigned[unassigned_count], point = point, next_point[point]
                unassigned_count += 1
        for facet in range(first_new, facet_count):
            adjacency[facet, 1] = facet_by_corner[corners[facet, 1]]
            adjacency[adjacency[facet, 1], 2] = facet
