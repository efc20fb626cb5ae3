"""Plant, stem and leaf traits of one labelled shoot."""

from dataclasses import dataclass, field

import numpy as np

from phytomer.cloud import NOT_PLANT, STEM, Organ, map_instances_to_organs
from phytomer.geometry.areas import compute_projected_area
from phytomer.geometry.clusters import group_indices
from phytomer.geometry.convex_hull import compute_convex_hull
from phytomer.geometry.curves import compute_arc_lengths
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import compute_morton_order, find_unique_points, voxelize_to_count
from phytomer.geometry.transforms import (
    Frame,
    build_frame_along_axis,
    compute_canonical_frame,
    compute_principal_axes,
    normalize_vectors,
)
from phytomer.traits.blade import Ribbon, fit_ribbons
from phytomer.traits.diameter import Diameters
from phytomer.traits.leaf import compute_leaf_traits, extend_ribbon_to_stem
from phytomer.traits.leaf_order import order_leaves
from phytomer.traits.stem import StemModel, estimate_up_axis, fit_stem
from phytomer.traits.table import Missing, Row

# Larger organs are downsampled to about this many evenly spread points: enough for 1% accuracy.
ORGAN_POINT_COUNT = 4000
MIN_ORGAN_POINTS = 15
# Among this many nearest voxels on a surface, one is almost always full.
FILL_NEIGHBOR_COUNT = 12
# Totals are left empty if leaves too sparse to measure have over this fraction of the leaf points.
MAX_UNMEASURED_FRACTION = 0.02
WIDTH_AZIMUTHS = np.linspace(0, np.pi, 91)  # The width is the greatest extent along these.
WIDTH_DIRECTIONS = np.array([np.cos(WIDTH_AZIMUTHS), np.sin(WIDTH_AZIMUTHS), 0 * WIDTH_AZIMUTHS])
TOO_FEW_POINTS = Missing(f"the organ has fewer than {MIN_ORGAN_POINTS} distinct points")
PLANT_COLUMNS = ("height", "width", "leaf_area", "projected_area", "hull_volume", "stem_length")
DIAMETER_COLUMNS = ("stem_diameter", "stem_diameter_major", "stem_diameter_minor")
LEAF_COLUMNS = ("length", "width", "width_mid", "area", "angle", "inclination", "azimuth")


@dataclass
class Traits:
    """A plant's measured traits, and its organs' by instance.

    Lengths are in units of `frame.scale`. `frame` has its origin at the stem base and z up.
    """

    plant: Row
    organs: dict[int, Row]
    frame: Frame
    centerlines: dict[int, np.ndarray] = field(default_factory=dict)
    """The stem's axis and the midribs, by instance, in the input's frame."""
    ribbons: dict[int, Ribbon] = field(default_factory=dict)
    """The fitted blades, by instance, in the input's frame and units."""

    def to_upright(self, points: np.ndarray) -> np.ndarray:
        """Move `points` (..., 3) from the input's frame to `frame`, keeping the input's units."""
        return (points - self.frame.origin) @ self.frame.axes.T


def measure_shoot(
    points: np.ndarray,
    organ: np.ndarray,
    instance: np.ndarray,
    vertical: np.ndarray | None = None,
    base: np.ndarray | None = None,
) -> Traits:
    """Measure a shoot from `points` (N, 3) and their `organ` and `instance` labels (N,).

    `vertical` is the unit up vector (3,); if it is None, the stem's direction is used. An
    approximate `base` (3,) determines which end of the stem is the lower. Both are in the input's
    frame.
    """
    frame, organ_points = extract_organ_points(points, instance)
    organ_types, organ_rows = (
        map_instances_to_organs(organ, instance),
        build_organ_rows(organ, instance),
    )
    point_counts = np.bincount(instance)
    plant_row: Row = {
        f"{organ_type.name.lower()}_count": np.count_nonzero(organ_types == organ_type)
        for organ_type in (Organ.LEAF, Organ.EAR, Organ.TASSEL)
    }
    if STEM not in organ_points:
        reason = Missing("no stem was found")
        for row in organ_rows.values():
            row["length"] = reason
        return Traits(
            plant_row | dict.fromkeys(PLANT_COLUMNS + DIAMETER_COLUMNS, reason), organ_rows, frame
        )

    leaves = {
        instance_id: instance_points
        for instance_id, instance_points in organ_points.items()
        if organ_types[instance_id] == Organ.LEAF
    }
    up_axis = None if vertical is None else frame.axes @ vertical
    if up_axis is not None:
        initial_up = up_axis
    elif base is not None:
        initial_up = normalize_vectors(
            organ_points[STEM].mean(axis=0) - frame.to_local(base[None])[0]
        )
    else:
        initial_up = estimate_up_axis(organ_points[STEM], list(leaves.values()))
    stem = fit_stem(organ_points[STEM].astype(np.float64), initial_up)
    up_axis = stem.up_axis if up_axis is None else up_axis
    blades = fit_ribbons([*leaves.values()], KDTree(organ_points[STEM]))
    ribbons = {
        n: extend_ribbon_to_stem(blade, stem) for n, blade in zip(leaves, blades, strict=True)
    }

    plant_points = np.concatenate(list(organ_points.values()))
    upright_frame = build_frame_along_axis(plant_points, stem.axis[0], up_axis)
    plant_row |= build_diameter_row(stem.diameters) | {
        "stem_length": compute_arc_lengths(stem.axis)[-1]
    }
    plant_row |= _measure_plant_size(plant_points, stem, list(ribbons.values()), upright_frame)
    plant_row |= dict(
        zip(("base_x", "base_y", "base_z"), frame.to_world(stem.axis[0]), strict=True)
    )
    plant_row["vertical"] = "stem" if vertical is None else "given"
    if (
        sum(point_counts[n] for n in ribbons)
        < (1 - MAX_UNMEASURED_FRACTION) * point_counts[organ_types == Organ.LEAF].sum()
    ):
        plant_row["leaf_area"] = plant_row["projected_area"] = Missing(
            "some leaves have too few points"
        )
    organ_rows[STEM] |= {"length": plant_row["stem_length"], "width": plant_row["stem_diameter"]}
    ordered_ribbons = {n: ribbons[n] for n in order_leaves(ribbons, stem.axis, up_axis)}
    for instance_id, row in compute_leaf_traits(ordered_ribbons, stem, up_axis).items():
        organ_rows[instance_id] |= row
    for instance_id, row in organ_rows.items():
        if instance_id not in organ_points:
            row |= dict.fromkeys(
                LEAF_COLUMNS if organ_types[instance_id] == Organ.LEAF else ("length",),
                TOO_FEW_POINTS,
            )
        elif organ_types[instance_id] > Organ.LEAF:
            row["length"] = np.ptp(
                organ_points[instance_id] @ compute_principal_axes(organ_points[instance_id])[0]
            )
            row["insertion_height"] = upright_frame.to_local(organ_points[instance_id])[:, 2].min()
    centerlines = {STEM: stem.axis} | {
        instance_id: ribbon.midrib for instance_id, ribbon in ribbons.items()
    }
    world_frame = Frame(frame.to_world(stem.axis[0]), upright_frame.axes @ frame.axes, frame.scale)
    return Traits(
        plant_row,
        organ_rows,
        world_frame,
        {n: frame.to_world(line) for n, line in centerlines.items()},
        {
            n: Ribbon(frame.to_world(midrib), widths * frame.scale, frame.to_world(grid))
            for n, (midrib, widths, grid) in ribbons.items()
        },
    )


def build_organ_rows(organ: np.ndarray, instance: np.ndarray) -> dict[int, Row]:
    """Return a row for each instance, with its organ type and point count."""
    organ_types, point_counts = map_instances_to_organs(organ, instance), np.bincount(instance)
    return {
        int(instance_id): {
            "organ": Organ(organ_types[instance_id]).name.lower(),
            "points": point_counts[instance_id],
        }
        for instance_id in np.flatnonzero(point_counts[1:]) + 1
    }


def extract_organ_points(
    points: np.ndarray, instance: np.ndarray, stem_point_count: int = ORGAN_POINT_COUNT
) -> tuple[Frame, dict[int, np.ndarray]]:
    """Return the plant's canonical frame, and each instance's downsampled points (M, 3) in it.

    Instances with fewer than `MIN_ORGAN_POINTS` distinct points are omitted.
    """
    plant_indices = np.flatnonzero(instance != NOT_PLANT)
    plant_indices = plant_indices[find_unique_points(points.take(plant_indices, axis=0))]
    points, instance = points.take(plant_indices, axis=0), instance[plant_indices]
    frame, is_inlier = compute_canonical_frame(points)
    local_points, organ_points = frame.to_local(points), {}
    for instance_id, indices in enumerate(group_indices(np.where(is_inlier, instance, -1))):
        instance_points, target_count = (
            local_points.take(indices, axis=0),
            stem_point_count if instance_id == STEM else ORGAN_POINT_COUNT,
        )
        if len(instance_points) > 2 * target_count:
            instance_points = (
                voxelize_to_count(instance_points, target_count).centroids
                if instance_id == STEM
                else _sample_surface_evenly(instance_points, target_count)
            )
        if len(instance_points) >= MIN_ORGAN_POINTS:
            organ_points[instance_id] = instance_points.take(
                compute_morton_order(instance_points), axis=0
            )
    return frame, organ_points


def _sample_surface_evenly(points: np.ndarray, count: int) -> np.ndarray:
    """Downsample the surface `points` (N, 3) to about `count` voxel centroids, uniform by area.

    A voxel on an edge is partly empty, so keeping every centroid would widen the surface. Each is
    selected in proportion to its point count, relative to the fullest voxel near it.
    """
    centroids, counts, _ = voxelize_to_count(points, 2 * count).sort_by_morton_code()
    weights = counts / counts[KDTree(centroids).query(FILL_NEIGHBOR_COUNT).index].max(axis=1)
    return centroids[np.diff(np.floor(weights.cumsum()), prepend=0) > 0]


def build_diameter_row(diameters: Diameters | None) -> Row:
    """Return the `DIAMETER_COLUMNS` for `diameters`, with a `Missing` for each unknown value."""
    values = diameters or [Missing("the stem's lower part is not one well-scanned tube")] * 3
    one_sided = Missing("the stem was scanned from one side only")
    return {
        column: value or one_sided for column, value in zip(DIAMETER_COLUMNS, values, strict=True)
    }


def measure_extent(upright_points: np.ndarray) -> Row:
    """Return the height, width and convex hull volume of `upright_points` (N, 3).

    The stem base must be at the origin, with z up.
    """
    hull_vertices, volume = compute_convex_hull(upright_points)
    return {
        "height": hull_vertices[:, 2].max(),
        "width": np.ptp(hull_vertices @ WIDTH_DIRECTIONS, axis=0).max(),
        "hull_volume": volume or Missing("the plant is flat"),
    }


def _measure_plant_size(
    plant_points: np.ndarray, stem: StemModel, ribbons: list[Ribbon], upright_frame: Frame
) -> Row:
    """Return the plant's extent, total leaf area and projected area."""
    # Include the fitted tips: unlike the extreme points, they do not depend on the scan's density.
    extent_points = np.concatenate([plant_points, *(ribbon.midrib[-1:] for ribbon in ribbons)])
    stem_section = (
        np.vstack([WIDTH_DIRECTIONS.T[::15], -WIDTH_DIRECTIONS.T[::15]]) * stem.radii.mean()
    )
    base_section = np.zeros((1, len(stem_section), 3))
    grids = [
        np.vstack(
            [base_section, upright_frame.to_local(stem.axis, np.float64)[:, None] + stem_section]
        )
    ]
    grids += [
        upright_frame.to_local(ribbon.grid.reshape(-1, 3), np.float64).reshape(ribbon.grid.shape)
        for ribbon in ribbons
    ]
    return measure_extent(upright_frame.to_local(extent_points, np.float64)) | {
        "leaf_area": sum(ribbon.area for ribbon in ribbons) or Missing("no leaf was found"),
        "projected_area": compute_projected_area(grids),
    }
