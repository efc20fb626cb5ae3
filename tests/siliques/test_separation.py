"""The published method's separation of silique points into instances."""

import numpy as np

from phytomer.settings.siliques import CountSettings
from phytomer.siliques.published.separation import separate_siliques

WIDTH, LENGTH, POINT_COUNT = 0.02, 0.3, 2000


def test_touching_parallel_siliques_and_a_stunted_one_are_separated():
    rng = np.random.default_rng(0)
    bundle = [(0, 0, 1), (1, 0, 1), (0.5, 0.87, 1)]
    tubes = [*bundle, *((6 * i, 10, 1) for i in range(6)), (0, 20, 0.45)]
    clouds = []
    for x, y, scale in tubes:
        angles, heights = rng.random((2, round(POINT_COUNT * scale**2)))
        circle = scale / 2 * np.exp(2j * np.pi * angles) + complex(x, y)
        clouds.append(np.c_[WIDTH * circle.real, WIDTH * circle.imag, scale * LENGTH * heights])
    points = rng.normal(np.vstack(clouds), 0.03 * WIDTH).astype(np.float32)
    labels = separate_siliques(
        points, np.ones(len(points)), points[:0], WIDTH / 2, CountSettings(), (0.9, 0.16)
    )
    by_tube = np.split(labels, np.cumsum([len(cloud) for cloud in clouds])[:-1])
    assert sorted(np.median(part) for part in by_tube) == list(range(labels.max() + 1))
    assert min(np.mean(part == np.median(part)) for part in by_tube) > 0.7


def test_a_piece_of_stem_is_rejected_where_a_free_piece_of_its_size_counts():
    rng = np.random.default_rng(0)
    angles, heights = rng.random((2, 8 * POINT_COUNT))
    tube_indices = rng.integers(8, size=len(angles))
    circle = np.exp(2j * np.pi * angles) / 2 + 10 * tube_indices
    points = np.c_[WIDTH * circle.real, WIDTH * circle.imag, LENGTH * heights].astype(np.float32)
    is_silique = (tube_indices > 1) | (np.abs(heights - 0.5) < 0.12)
    stem_points = points[~is_silique & (tube_indices == 0)]
    labels = separate_siliques(
        points[is_silique],
        np.ones(is_silique.sum()),
        stem_points,
        WIDTH / 2,
        CountSettings(),
        (0.9, 0.16),
    )
    medians = [np.median(labels[tube_indices[is_silique] == index]) for index in (0, 1)]
    assert medians[0] == -1 and medians[1] >= 0
