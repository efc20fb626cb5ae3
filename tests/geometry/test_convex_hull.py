import numpy as np
import pytest
from scipy.spatial import ConvexHull

from phytomer.geometry.convex_hull import compute_convex_hull, drop_interior_blocks
from phytomer.geometry.sampling import compute_morton_order
from phytomer.geometry.transforms import normalize_vectors


@pytest.mark.parametrize("dimension_count", [2, 3])
@pytest.mark.parametrize("shape", ["normal", "lattice", "sphere", "needle"])
def test_hull_matches_scipy(dimension_count, shape):
    rng = np.random.default_rng(0)
    for point_count in (*range(12, 60, 3), 500, 8000):
        points = rng.normal(size=(point_count, dimension_count))
        points = {
            "normal": points + 1e5,
            "lattice": points.round().clip(-1, 1),
            "sphere": normalize_vectors(points),
            "needle": points * np.logspace(0, -3, dimension_count),
        }[shape]
        vertices, volume = compute_convex_hull(points)
        assert volume == pytest.approx(ConvexHull(points).volume, rel=1e-5)
        assert ConvexHull(vertices).volume == pytest.approx(volume, rel=1e-5)


@pytest.mark.parametrize("scales", [(1, 1, 0), (1, 0, 0), (0, 0, 0), (1, 0), (0, 0)])
def test_degenerate_points_have_no_volume(scales):
    points = np.random.default_rng(0).normal(size=(50, len(scales))) * scales
    vertices, volume = compute_convex_hull(points)
    assert volume is None and np.array_equal(vertices, points)


def test_dropping_interior_blocks_keeps_the_hull():
    points = np.random.default_rng(0).normal(size=(200_001, 3)).astype(np.float32)
    points = points[compute_morton_order(points)]
    outer = drop_interior_blocks(points)
    assert len(outer) < len(points) / 2
    assert np.array_equal(compute_convex_hull(outer)[0], compute_convex_hull(points)[0])
