"""Leaf traits from fitted ribbons. The simulator uses the same definitions for ground truth."""

import numpy as np

from phytomer.geometry.curves import (
    compute_arc_lengths,
    compute_tangents,
    evaluate_curve,
    resample_by_arc_length,
)
from phytomer.geometry.transforms import compute_cross_product, normalize_vectors
from phytomer.traits.blade import Ribbon
from phytomer.traits.sections import STRIP_COUNT
from phytomer.traits.stem import StemModel
from phytomer.traits.table import Missing, Row

# Angles are measured on the chord of this basal fraction of the midrib.
BASAL_FRACTION = 0.25
# The stem's direction at a collar is its chord over this fraction of its length to either side,
# because the sheaths thicken and displace the axis locally.
STEM_CHORD_FRACTION = 0.3
# A leaf closer than this to the vertical has no defined azimuth.
MIN_TILT_DEGREES = 5.0
# A blade that starts further than this fraction of its length from the stem lacks its base.
MAX_DETACHMENT = 0.3
# A leaf that starts within this many stem radii of the stem's top, or above, is in the whorl.
WHORL_RADII = 1.0
# A midrib is extended to the stem by at most this fraction of its length and this many stem radii.
# `GRAZING_SLOPE` damps the extension of a midrib that is nearly parallel to the stem.
MAX_EXTENSION_FRACTION, MAX_EXTENSION_RADII, GRAZING_SLOPE = 0.15, 3.0, 0.25
INSERTION_COLUMNS = ("angle", "inclination", "insertion_height", "internode_length")


def compute_leaf_traits(
    ribbons: dict[int, Ribbon], stem: StemModel, up_axis: np.ndarray
) -> dict[int, Row]:
    """Return a row of traits for each of `ribbons`, by instance, which are oldest first.

    `up_axis` is a unit vector (3,). Lengths are in the ribbons' unit and angles in degrees.
    """
    arc_lengths = compute_arc_lengths(stem.axis)
    vertex_parameters = np.linspace(0, 1, len(arc_lengths))
    chord_centers = vertex_parameters.clip(STEM_CHORD_FRACTION, 1 - STEM_CHORD_FRACTION)
    stem_directions = normalize_vectors(
        evaluate_curve(stem.axis, chord_centers + STEM_CHORD_FRACTION)
        - evaluate_curve(stem.axis, chord_centers - STEM_CHORD_FRACTION)
    )
    rows: dict[int, Row] = {}
    previous_position: float | Missing = Missing("no leaf is below this one")
    reference_normal = None
    for rank, (instance, ribbon) in enumerate(ribbons.items(), 1):
        collar, basal_point = evaluate_curve(
            resample_by_arc_length(ribbon.midrib), np.array([0, BASAL_FRACTION])
        )
        vertex_index = np.square(stem.axis - collar).sum(axis=1).argmin()
        offset = collar - stem.axis[vertex_index]
        arc_position = arc_lengths[vertex_index] + offset @ stem_directions[vertex_index]
        row = rows[instance] = {
            "rank": rank,
            "length": ribbon.length,
            "width": ribbon.widths.max(),
            "width_mid": ribbon.widths[len(ribbon.widths) // 2],
            "area": ribbon.area,
            "angle": _compute_angle_degrees(basal_point - collar, stem_directions[vertex_index]),
            "inclination": 90 - _compute_angle_degrees(basal_point - collar, up_axis),
            "insertion_height": (collar - stem.axis[0]) @ up_axis,
            "internode_length": previous_position
            if isinstance(previous_position, Missing)
            else arc_position - previous_position,
            "azimuth": Missing("the leaf is erect"),
        }
        if not isinstance(previous_position, Missing) and arc_position <= previous_position:
            row["internode_length"] = Missing("the leaf is level with the one below")
        if row["insertion_height"] <= 0:
            row["insertion_height"] = Missing("the collar is below the scanned stem")
        previous_position = arc_position
        stem_gap = (
            np.linalg.norm(compute_cross_product(offset, stem_directions[vertex_index]))
            - 2 * stem.radii[vertex_index]
        )
        if arc_position > arc_lengths[-1] - WHORL_RADII * stem.radii[-1]:
            row["internode_length"] = previous_position = Missing(
                "the collar is hidden in the whorl"
            )
        elif stem_gap > MAX_DETACHMENT * ribbon.length:
            row |= dict.fromkeys(
                INSERTION_COLUMNS, Missing("the blade does not reach the stem's axis")
            )
            previous_position = Missing("the leaf below has no collar")
        leaf_direction = ribbon.midrib.mean(axis=0) - stem.axis[vertex_index]
        if (
            MIN_TILT_DEGREES
            < _compute_angle_degrees(leaf_direction, up_axis)
            < 180 - MIN_TILT_DEGREES
        ):
            leaf_plane_normal = normalize_vectors(compute_cross_product(up_axis, leaf_direction))
            reference_normal = leaf_plane_normal if reference_normal is None else reference_normal
            azimuth = np.arctan2(
                compute_cross_product(reference_normal, leaf_plane_normal) @ up_axis,
                reference_normal @ leaf_plane_normal,
            )
            row["azimuth"] = np.degrees(azimuth) % 360
    return rows


def extend_ribbon_to_stem(ribbon: Ribbon, stem: StemModel) -> Ribbon:
    """Extend or trim the base of `ribbon` to the surface of `stem`, if that is close.

    This makes the collar independent of exactly where the labels change from stem to leaf.
    """
    length = ribbon.length
    collar, basal_point = evaluate_curve(ribbon.midrib, np.array([0, MAX_EXTENSION_FRACTION]))
    midrib_direction, vertex_index = (
        normalize_vectors(basal_point - collar),
        np.square(stem.axis - collar).sum(axis=1).argmin(),
    )
    stem_direction = compute_tangents(stem.axis)[vertex_index]
    offset = collar - stem.axis[vertex_index]
    radial_offset = offset - (offset @ stem_direction) * stem_direction
    gap, slope = (
        np.linalg.norm(radial_offset) - stem.radii[vertex_index],
        midrib_direction @ normalize_vectors(radial_offset),
    )
    if (
        gap > MAX_EXTENSION_RADII * stem.radii[vertex_index]
        or slope <= 0
        or vertex_index == len(stem.axis) - 1
    ):
        return ribbon
    # The intersection is ill-conditioned for a midrib nearly parallel to the stem, so damp it.
    extension = np.clip(
        gap * slope / (slope**2 + GRAZING_SLOPE**2),
        -MAX_EXTENSION_FRACTION * length,
        MAX_EXTENSION_FRACTION * length,
    )
    arc_parameters = np.linspace(-extension / length, 1, len(ribbon.midrib))
    grid: np.ndarray = evaluate_curve(
        ribbon.grid.reshape(len(arc_parameters), -1), arc_parameters.clip(0)
    ).reshape(ribbon.grid.shape)
    grid += (arc_parameters.clip(None, 0) * length)[:, None, None] * midrib_direction
    widths = np.interp(arc_parameters, np.linspace(0, 1, len(arc_parameters)), ribbon.widths)
    return Ribbon(grid[:, STRIP_COUNT // 2 + 1], widths, grid)


def _compute_angle_degrees(first: np.ndarray, second: np.ndarray) -> float:
    return float(
        np.degrees(np.arccos(np.clip(normalize_vectors(first) @ normalize_vectors(second), -1, 1)))
    )
