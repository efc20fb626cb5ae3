"""Scan artefacts: random pose, noise, holes, outliers and occlusion."""

import numpy as np

from phytomer.geometry.transforms import build_frame_along_axis, compute_norms
from phytomer.simulate.surfaces import LabelledPoints, spherical_to_cartesian


def sample_rotation(rng: np.random.Generator) -> np.ndarray:
    """Sample a uniformly distributed rotation matrix (3, 3)."""
    q, r = np.linalg.qr(rng.normal(size=(3, 3)))
    q *= np.sign(np.diag(r))
    return q * np.linalg.det(q)


def add_noise(
    cloud: LabelledPoints, standard_deviation: float, rng: np.random.Generator
) -> LabelledPoints:
    """Return `cloud` with Gaussian noise of `standard_deviation` added to each coordinate."""
    return cloud._replace(
        points=cloud.points + rng.normal(0, standard_deviation, cloud.points.shape)
    )


def cut_holes(
    cloud: LabelledPoints, hole_count: int, radius: float, rng: np.random.Generator
) -> LabelledPoints:
    """Return `cloud` without the points in `hole_count` random spheres of about `radius`."""
    keep_mask = np.ones(len(cloud.points), np.bool_)
    order = np.argsort(cloud.points[:, 2])
    heights = cloud.points[order, 2]
    for center in rng.choice(cloud.points, hole_count):
        hole_radius = radius * rng.uniform(0.5, 1.5)
        slab_indices = order[
            slice(*heights.searchsorted([center[2] - hole_radius, center[2] + hole_radius]))
        ]
        keep_mask[
            slab_indices[
                compute_norms(cloud.points.take(slab_indices, axis=0) - center) <= hole_radius
            ]
        ] = False
    return cloud.select_points(keep_mask)


def add_outliers(
    cloud: LabelledPoints, outlier_count: int, rng: np.random.Generator
) -> LabelledPoints:
    """Return `cloud` with `outlier_count` non-plant points, uniform in its padded bounding box."""
    box_min, box_max = cloud.points.min(axis=0), cloud.points.max(axis=0)
    points = box_min + (box_max - box_min) * rng.uniform(-0.1, 1.1, (outlier_count, 3))
    return cloud.concatenate(
        LabelledPoints(points, np.zeros(outlier_count, np.uint8), np.zeros(outlier_count, np.int32))
    )


def keep_visible_points(
    cloud: LabelledPoints,
    view_count: int,
    spacing: float,
    rng: np.random.Generator,
    depth_tolerance: float = 0.6,
) -> LabelledPoints:
    """Return the points of `cloud` that pass a z-buffer test in any of `view_count` views.

    The views are orthographic and evenly spaced in azimuth. `spacing` is the cloud's point spacing.
    A point is visible within `depth_tolerance` pixel widths of the nearest one in its pixel.
    """
    pixel_size = 1.7 * spacing  # Wide enough that a surface leaves few pixels empty.
    is_visible = np.zeros(len(cloud.points), np.bool_)
    for azimuth in rng.uniform(0, 2 * np.pi) + np.linspace(
        0, 2 * np.pi, view_count, endpoint=False
    ):
        camera_direction = spherical_to_cartesian(rng.uniform(0.7, 1.7), azimuth)
        view_points = build_frame_along_axis(
            cloud.points[::50], np.zeros(3), camera_direction, pixel_size
        ).to_local(cloud.points)
        x, y, negative_depth = view_points.T
        column, row = (x - x.min()).astype(np.int64), (y - y.min()).astype(np.int64)
        pixel_index = row * (column.max() + 1) + column
        z_buffer = np.full(pixel_index.max() + 1, -np.inf, np.float32)
        np.maximum.at(z_buffer, pixel_index, negative_depth)
        is_visible |= negative_depth > z_buffer[pixel_index] - depth_tolerance
    return cloud.select_points(is_visible)
