"""The MVS stage on poses and masks from elsewhere, with no images on disk and no colour model."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from phytomer.reconstruction.masking.masked_views import MaskedViews, SupportSamples
from phytomer.reconstruction.masking.visual_hull import Occluders, carve_hull, get_score
from phytomer.reconstruction.mvs.pipeline import compute_dense_cloud
from phytomer.reconstruction.mvs.tomography import estimate_densities
from phytomer.reconstruction.parallel import ignore_progress
from phytomer.reconstruction.sfm.ground_plane import GroundPlane
from phytomer.reconstruction.sfm.undistortion import UndistortedViews

VIEW_COUNT, SIDE, FOCAL_LENGTH, RADIUS = 60, 128, 300.0, 0.012


def make_views():
    """Return level views on a circle of radius 1, and their occluders: none."""
    azimuths = np.linspace(0, 2 * np.pi, VIEW_COUNT, endpoint=False)
    centers = np.column_stack([np.cos(azimuths), np.sin(azimuths), 0 * azimuths])
    down = np.tile([0.0, 0, -1], (VIEW_COUNT, 1))
    rotations = np.stack([np.cross(down, -centers), down, -centers], axis=1)
    poses = np.dstack([rotations, np.tile([0.0, 0, 1], (VIEW_COUNT, 1))])
    ground = GroundPlane(np.eye(3)[2], -0.5, 0.01)
    scene = SimpleNamespace(poses=poses, centers=centers, ground=ground, radius=0.5)
    intrinsics = [[FOCAL_LENGTH, 0, (SIDE - 1) / 2], [0, FOCAL_LENGTH, (SIDE - 1) / 2], [0, 0, 1]]
    views = UndistortedViews(
        scene,
        np.arange(VIEW_COUNT),
        np.tile(intrinsics, (VIEW_COUNT, 1, 1)),
        np.full((VIEW_COUNT, 2), SIDE),
        warp_fields=np.zeros(VIEW_COUNT),
    )
    return views, Occluders(views.projections, np.zeros((VIEW_COUNT, 1, 1), np.float32))


def test_supplied_masks_of_a_cylinder_give_its_surface():
    views, occluders = make_views()
    alpha_masks, offsets = views.allocate_images(np.uint8), np.abs(np.arange(SIDE) - (SIDE - 1) / 2)
    alpha_masks[:, 14:-14] = 255 * np.clip(RADIUS * FOCAL_LENGTH + 0.5 - offsets, 0, 1)
    colors = [
        np.full((np.count_nonzero(mask), 3), (90, 160, 200), np.uint8) for mask in alpha_masks
    ]
    masked = MaskedViews(
        views, alpha_masks, colors, occluders, SupportSamples(*np.empty((3, 0, 3)), 1.0)
    )

    dense = compute_dense_cloud(masked, ignore_progress)

    radii = np.hypot(*dense.points[:, :2].T)
    assert np.median(np.abs(radii - RADIUS)) < 1 / FOCAL_LENGTH
    assert np.ptp(dense.points[:, 2]) > 0.3 and (dense.colors == (90, 160, 200)).all()


def reconstruct_trough(half_angle, contrast):
    """Return the tube points of an upright, thin-walled cylinder that spans +-`half_angle` about x.

    Its texture has a standard deviation of `contrast` grey levels.
    """
    views, occluders = make_views()
    angles, heights = np.mgrid[-half_angle:half_angle:0.04, -0.12:0.12:0.0015]
    texture = gaussian_filter(np.random.default_rng(0).normal(size=angles.shape), 3)
    levels = (128 + contrast * texture / texture.std()).ravel()
    points = np.dstack([0.03 * np.cos(angles), 0.03 * np.sin(angles), heights]).reshape(-1, 3)
    alpha_masks, colors = views.allocate_images(np.uint8), []
    for view, mask in enumerate(alpha_masks):
        far_to_near = np.argsort(points @ views.centers[view])
        columns, rows = views.project_points(view, points[far_to_near])[0].round().astype(int).T
        rgb = np.zeros((SIDE, SIDE, 3), np.uint8)
        rgb[rows, columns], mask[rows, columns] = levels[far_to_near, None], 255
        colors.append(rgb[mask > 0])
    support = SupportSamples(*np.empty((3, 0, 3)), 1.0)
    masked = MaskedViews(views, alpha_masks, colors, occluders, support, has_thin_organs=False)
    dense = compute_dense_cloud(masked, ignore_progress)
    return dense.points[dense.is_tube & (np.abs(dense.points[:, 2]) < 0.08)]


def count_sectors(points):
    """Return the number of `points` within 30 degrees of the negative and the positive x axis."""
    angles = np.degrees(np.abs(np.arctan2(points[:, 1], points[:, 0])))
    return np.count_nonzero(angles > 150), np.count_nonzero(angles < 30)


def test_a_rolled_leaf_stays_open():
    opening_count, blade_count = count_sectors(reconstruct_trough(2.1, contrast=5))
    assert blade_count > 200 and opening_count < 0.1 * blade_count


@pytest.mark.parametrize("contrast", [0, 5])
def test_a_thick_stem_stays_closed_with_or_without_texture(contrast):
    assert min(count_sectors(reconstruct_trough(np.pi, contrast))) > 350


def test_tomography_empties_the_space_within_a_ring_of_stems():
    views, occluders = make_views()
    angles = np.linspace(0, 2 * np.pi, 7, endpoint=False)
    stems = 0.04 * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    alpha_masks = views.allocate_images(np.uint8)
    for view, mask in enumerate(alpha_masks):
        offsets = np.abs(np.arange(SIDE) - views.project_points(view, stems)[0][:, :1]).min(axis=0)
        mask[44:-44] = 255 * np.clip(0.8 * RADIUS * FOCAL_LENGTH + 0.5 - offsets, 0, 1)
    hull = carve_hull(views, alpha_masks, views.pixel_size, occluders)
    center, *axes = (np.vstack([np.zeros(3), stems]) - hull.origin) / hull.voxel_size
    stereo_points = np.vstack([np.add(axes, (0, 0, z)) for z in range(-20, 20)])

    densities = estimate_densities(views, alpha_masks, hull, stereo_points)

    assert get_score(hull.grid, hull.scores, *center) > 200
    assert get_score(hull.grid, densities, *center) < 20
    assert min(get_score(hull.grid, densities, *axis) for axis in axes) > 200
