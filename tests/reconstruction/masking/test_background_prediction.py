"""Foreground evidence from parallax alone, on a stem that has the texture of its background."""

from types import SimpleNamespace

import cv2
import numpy as np

from phytomer.reconstruction.masking.background_prediction import ZERO_LOG_ODDS, compute_evidence
from phytomer.reconstruction.masking.coarse_depth import compute_depth_maps
from phytomer.reconstruction.masking.scene_layers import separate_layers
from phytomer.reconstruction.parallel import ignore_progress
from phytomer.reconstruction.sfm.ground_plane import GroundPlane
from phytomer.reconstruction.sfm.undistortion import UndistortedViews
from tests.reconstruction.helpers import make_texture

VIEW_COUNT, SIDE, FOCAL_LENGTH, WALL_DISTANCE = 9, 200, 200.0, 1.0
STEM = np.s_[:, 99:102]


def test_stem_with_the_background_colors_is_foreground():
    azimuths = np.radians(5 * (np.arange(VIEW_COUNT) - VIEW_COUNT // 2))
    centers = np.column_stack([np.cos(azimuths), np.sin(azimuths), 0 * azimuths])
    down = np.tile([0.0, 0, -1], (VIEW_COUNT, 1))
    rotations = np.stack([np.cross(down, -centers), down, -centers], axis=1)
    poses = np.dstack([rotations, np.tile([0.0, 0, 1], (VIEW_COUNT, 1))])
    ground = GroundPlane(np.eye(3)[2], -1, 0.01, is_observed=False)
    intrinsics = [[FOCAL_LENGTH, 0, SIDE / 2], [0, FOCAL_LENGTH, SIDE / 2], [0, 0, 1]]
    views = UndistortedViews(
        SimpleNamespace(poses=poses, centers=centers, ground=ground, radius=0.5),
        np.arange(VIEW_COUNT),
        np.tile(intrinsics, (VIEW_COUNT, 1, 1)),
        np.full((VIEW_COUNT, 2), SIDE),
        warp_fields=None,
    )
    wall = np.dstack([make_texture(seed, (500, 500)) for seed in range(3)])
    wall_to_scene = [[0, 0, -WALL_DISTANCE], [0.01, 0, -2.5], [0, 0.01, -2.5], [0, 0, 1]]
    images = np.array(
        [
            cv2.warpPerspective(wall, projection @ wall_to_scene, (SIDE, SIDE))
            for projection in views.projections
        ]
    )
    images[:, *STEM] = wall[:SIDE, :3]

    depth = compute_depth_maps(views, images, ignore_progress, np.tile([0, 2.0], (VIEW_COUNT, 1)))
    evidence = compute_evidence(
        views, images, separate_layers(depth), None, VIEW_COUNT // 2, np.array([0, 0, SIDE, SIDE])
    )

    confirmed = depth.inverse_depths[VIEW_COUNT // 2][depth.is_consistent[VIEW_COUNT // 2]]
    assert abs(1 / np.median(confirmed) - 1 - WALL_DISTANCE) < 0.05
    is_plant = evidence.log_odds > ZERO_LOG_ODDS
    assert is_plant[STEM].mean() > 0.7  # The visual hull needs 0.59.
    is_plant[STEM] = False
    assert is_plant[20:-20, 20:-20].mean() < 0.02
