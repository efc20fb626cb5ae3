"""Selection of the plant, its base and its pot among neighbours."""

from types import SimpleNamespace

import numpy as np
import pytest

from phytomer.reconstruction.mvs.postprocessing import DenseCloud
from phytomer.reconstruction.scene.foreground_filter import select_foreground
from phytomer.reconstruction.scene.neighbor_detection import find_neighbor_bases
from phytomer.reconstruction.scene.stem_tracing import find_best_path
from phytomer.reconstruction.sfm.ground_plane import GroundPlane
from tests.reconstruction.helpers import GREEN

SOIL_HEIGHT = -0.3
SCENE = SimpleNamespace(ground=GroundPlane(np.eye(3)[2], -0.5, 0.01), radius=0.7)


def make_stem(x, top):
    return np.linspace((x, 0, SOIL_HEIGHT), (x, 0, top), 1500)


def make_soil(x):
    grid = np.mgrid[-0.08:0.08:0.003, -0.08:0.08:0.003].reshape(2, -1).T
    return np.column_stack([grid + np.array([x, 0]), np.full(len(grid), SOIL_HEIGHT)])


def build_dense_cloud(points, is_support):
    colors = np.where(is_support[:, None], (70, 50, 38), GREEN).astype(np.uint8)
    normals = np.tile([0.0, 0, 1], (len(points), 1))
    return DenseCloud(points, colors, normals, is_support, ~is_support, np.array(0.001))


def test_shoots_in_one_pot_are_kept_and_a_taller_neighbor_is_not():
    stems = np.vstack([make_stem(0.02, 0.3), make_stem(-0.06, 0.1), make_stem(0.3, 0.5)])
    points = np.vstack([stems, make_soil(0), make_soil(0.3)])
    dense = build_dense_cloud(points, np.arange(len(points)) >= len(stems))

    plant, support, base = select_foreground(dense, SCENE)

    assert plant.tolist() == list(range(3000))
    assert len(support) == len(make_soil(0)) and points[support, 0].max() < 0.1
    assert base[2] == pytest.approx(SOIL_HEIGHT) and abs(base[0]) < 0.07


@pytest.mark.parametrize(
    ("x", "soil_positions", "expected_count"),
    [(0.25, (0, 0.25), 1), (0.25, (0,), 0), (0.06, (0,), 0)],
    ids=["neighbour", "hanging leaf", "second shoot"],
)
def test_only_a_joined_stem_on_other_soil_is_a_neighbor(x, soil_positions, expected_count):
    link = np.linspace((0, 0, 0.1), (x, 0, 0.1), 500)
    stems = np.vstack([make_stem(0, 0.3), link, make_stem(x, 0.1)])
    points = np.vstack([stems, *map(make_soil, soil_positions)])
    dense = build_dense_cloud(points, np.arange(len(points)) >= len(stems))
    foreground = select_foreground(dense, SCENE)
    assert len(foreground.plant) == len(stems)
    bases = find_neighbor_bases(dense, foreground)
    assert bases[:, 0].tolist() == pytest.approx([x] * expected_count)


def test_best_path_follows_a_leaning_stem_through_noise_and_a_gap():
    scores, levels = np.random.default_rng(0).normal(size=(50, 50, 25)), np.arange(25)
    scores[10 + levels, 25, levels] += 5 * ((levels < 10) | (levels > 12))
    is_end = np.zeros((50, 50), np.bool_)
    is_end[34, 25] = True
    x, y, _ = find_best_path(scores, is_end)
    assert np.median(np.hypot(x - 10 - levels, y - 25)) == 0
    assert np.hypot(x - 10 - levels, y - 25).max() < 4


def select_parts(parts, colors):
    """Select the foreground of the tubes `parts` in `colors`, on soil. Return each point's part."""
    parts = *parts, make_soil(0)
    part = np.repeat(np.arange(len(parts)), [*map(len, parts)])
    colors, is_soil = np.array([*colors, (40, 38, 36)], np.uint8)[part], part == part[-1]
    normals = np.tile([0.0, 0, 1], (len(part), 1))
    dense = DenseCloud(np.vstack(parts), colors, normals, is_soil, ~is_soil, np.array(0.001))
    return *select_foreground(dense, SCENE)[:2], part


def test_white_rim_that_a_stem_touches_is_support():
    angles = np.linspace(0, 2 * np.pi, 2000)
    rim = np.column_stack([0.08 * np.cos(angles), 0.08 * np.sin(angles), 0 * angles - 0.28])
    plant, support, part = select_parts([make_stem(0.078, 0.3), rim], [GREEN, (210, 210, 215)])
    assert plant.tolist() == list(range(1500)) and (part[support] == 1).sum() > 1500


def test_pale_petiole_that_lies_across_the_soil_is_plant():
    petiole = np.linspace((0, 0, SOIL_HEIGHT + 0.005), (0.025, 0, SOIL_HEIGHT + 0.006), 300)
    plant, _, _ = select_parts([make_stem(0, 0.3), petiole], [GREEN, (200, 180, 150)])
    assert plant.tolist() == list(range(1800))


def test_detached_siliques_go_to_the_nearer_of_plant_and_neighbor():
    siliques = [np.linspace((x, 0, 0.1), (x + 0.03, 0, 0.13), 200) for x in (0.03, 0.09)]
    parts = [make_stem(0, 0.3), *siliques, make_stem(0.15, 0.25)]
    plant, _, _ = select_parts(parts, [GREEN] * 4)
    assert plant.tolist() == list(range(1700))


def test_a_detached_speck_is_plant_only_in_the_plants_color():
    speck = np.linspace((0.02, 0, 0), (0.02, 0, 0.015), 40)
    parts = make_stem(0, 0.3), speck, speck + np.array([0, 0, 0.1])
    plant, _, part = select_parts(parts, [GREEN, GREEN, (228, 226, 231)])
    assert set(part[plant].tolist()) == {0, 1}


def test_a_detached_speck_below_the_soil_is_not_plant():
    speck = np.linspace((0.01, 0, SOIL_HEIGHT - 0.022), (0.025, 0, SOIL_HEIGHT - 0.022), 40)
    plant, _, part = select_parts([make_stem(0, 0.3), speck], [GREEN, GREEN])
    assert set(part[plant].tolist()) == {0}


def test_a_detached_leaf_that_hangs_onto_stray_support_points_is_no_neighbor():
    stem = np.linspace((0.07, 0, SOIL_HEIGHT), (0.07, 0, 0.3), 1500)
    leaf = np.linspace((0.12, 0, SOIL_HEIGHT + 0.04), (0.14, 0, SOIL_HEIGHT - 0.08), 300)
    points = np.vstack([stem, leaf, make_soil(0), np.linspace(leaf[-1], leaf[-1] - 0.005, 5)])
    is_support = np.arange(len(points)) >= 1800
    colors = np.where(is_support[:, None], (70, 50, 38), GREEN).astype(np.uint8)
    normals = np.tile([0.0, 0, 1], (len(points), 1))
    dense = DenseCloud(points, colors, normals, is_support, ~is_support, np.array(0.001))
    assert select_foreground(dense, SCENE).plant.tolist() == list(range(1800))
