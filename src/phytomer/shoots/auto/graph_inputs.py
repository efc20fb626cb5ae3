"""The input graphs of the two passes, built identically in training and inference."""

import numpy as np

from phytomer.geometry.transforms import (
    Frame,
    build_frame_along_axis,
    compute_principal_axes,
    compute_rms_radius,
)
from phytomer.shoots.auto.downsampling import WorkingCloud
from phytomer.shoots.auto.graph import ShootGraph, build_shoot_graph

COARSE_NODE_COUNT = 640
# The fine graph has one node per this many points, within a range. Dense scans are mostly of large
# plants, whose leaves a small graph cannot separate.
POINTS_PER_NODE, FINE_NODE_RANGE = 6.5, (2400, 3400)
# Organs meet near the axis, so node density is higher within this many RMS radii of it.
AXIS_ZONE_RADIUS, AXIS_DENSITY = 0.2, 1.8
# A pot needs few nodes; enough remain for the second pass to correct the first.
NOT_PLANT_DENSITY = 0.45
# The frame is quantized to this step, well below the first pass's error. Otherwise the last bit of
# a coordinate, which a change of units alters, would move every node.
FRAME_STEP = 1 / 64


def build_coarse_graph(cloud: WorkingCloud, crop: str, node_factor: float = 1) -> ShootGraph:
    """Build the localization graph of `cloud`, in a frame along its first principal axis.

    `node_factor` scales the node count.
    """
    points = cloud.points
    center = points.mean(axis=0, dtype=np.float64)
    axis = compute_principal_axes(points)[0]
    projections = (points - center) @ axis
    axis = axis if np.dot(projections * projections, projections) >= 0 else -axis
    frame = build_frame_along_axis(points[::16], center, axis, compute_rms_radius(points))
    return build_shoot_graph(cloud, frame, int(node_factor * COARSE_NODE_COUNT), crop)


def build_fine_graph(
    cloud: WorkingCloud,
    crop: str,
    base: np.ndarray,
    up_axis: np.ndarray,
    is_plant: np.ndarray,
    node_factor: float = 1,
) -> tuple[ShootGraph, Frame]:
    """Build the labelling graph of `cloud`; return it with the plant's frame.

    The frame has its origin at `base` (3,) and z along `up_axis` (3,). `is_plant` (N,) is the first
    pass's mask over `cloud.points`, and `node_factor` scales the node count.
    """
    plant_points = cloud.points[is_plant]
    radius = float(np.exp(_quantize_values(np.log(np.array(compute_rms_radius(plant_points))))))
    frame = build_frame_along_axis(
        np.eye(3), _quantize_values(base / radius) * radius, _quantize_values(up_axis), radius
    )
    x, y, _ = frame.to_local(cloud.points).T
    density = 1 + (AXIS_DENSITY - 1) * np.exp(-(x * x + y * y) / AXIS_ZONE_RADIUS**2)
    density[~is_plant] = NOT_PLANT_DENSITY
    node_count = int(node_factor * np.clip(len(cloud.points) / POINTS_PER_NODE, *FINE_NODE_RANGE))
    return build_shoot_graph(cloud, frame, node_count, crop, density), frame


def _quantize_values(values: np.ndarray) -> np.ndarray:
    return np.round(values.astype(np.float64) / FRAME_STEP) * FRAME_STEP
