from types import SimpleNamespace

import numpy as np

from phytomer.reconstruction.masking.visual_hull import BRICK_SIZE
from phytomer.reconstruction.mvs.fusion import POINT_SPACING
from phytomer.reconstruction.mvs.leaf_edges import extend_outlines


def build_uniform_hull(score):
    """Return a hull of 8 x 8 x 8 bricks that all have `score`."""
    scores = np.full((2, *[BRICK_SIZE] * 3), score, np.uint8)
    return SimpleNamespace(grid=np.ones((8, 8, 8), np.int32), scores=scores)


def test_only_the_outline_of_a_sheet_grows_and_only_inside_the_hull():
    steps = 15 + POINT_SPACING * np.arange(20)
    sheet = np.array([(x, y, 30) for x in steps for y in steps], np.float32)
    added, sources = extend_outlines(sheet, build_uniform_hull(255))
    overhang = np.maximum(steps[0] - added[:, :2], added[:, :2] - steps[-1]).max(axis=1)
    assert len(added) > 4 * len(steps) and np.allclose(added[:, 2], 30, atol=0.01)
    assert overhang.min() > -POINT_SPACING and overhang.max() < 2.01 * POINT_SPACING
    assert np.linalg.norm(added - sheet[sources], axis=1).max() < 2.01 * POINT_SPACING
    assert not len(extend_outlines(sheet, build_uniform_hull(0))[0])


def test_the_axis_of_a_tube_does_not_grow():
    axis = np.array([(x, 30, 30) for x in np.arange(5, 58, 1.0)], np.float32)
    assert not len(extend_outlines(axis, build_uniform_hull(255))[0])
