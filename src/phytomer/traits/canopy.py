"""Plant and silique traits of one plant that bears siliques."""

from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from phytomer.cloud import STEM, Organ, map_instances_to_organs
from phytomer.geometry.convex_hull import drop_interior_blocks
from phytomer.geometry.transforms import Frame, build_frame_along_axis, normalize_vectors
from phytomer.traits.branching.architecture import (
    MIN_BRANCH_FRACTION,
    MIN_SILIQUE_COUNT,
    BranchLocator,
    build_architecture,
)
from phytomer.traits.branching.diameters import measure_axis_diameters
from phytomer.traits.branching.rows import (
    NO_BRANCH,
    build_branch_rows,
    compute_phyllotaxis,
    summarize_branches,
)
from phytomer.traits.branching.skeleton import StemGraph, find_base
from phytomer.traits.diameter import Diameters
from phytomer.traits.raceme import estimate_main_axis, estimate_raceme_direction
from phytomer.traits.shoot import (
    TOO_FEW_POINTS,
    Traits,
    build_diameter_row,
    build_organ_rows,
    extract_organ_points,
    measure_extent,
)
from phytomer.traits.silique import SiliqueModel, find_occluded_siliques, fit_silique
from phytomer.traits.stem import estimate_stem_pose, fit_stem
from phytomer.traits.table import Missing, Row

# The stem is downsampled to about this many points: enough to resolve a thousand pedicels.
STEM_POINT_COUNT = 60_000
# A dense cloud is subsampled, as long as this many points remain on all siliques and on the median
# one, which is more than its fit uses.
MIN_TOTAL_POINTS, MIN_SILIQUE_POINTS = 1_000_000, 800
# The plant's horizontal axes are fitted to at most this many points.
FRAME_POINT_COUNT = 200_000
# The stem's diameter is measured within this fraction of the plant's height from the base.
LOWER_STEM_FRACTION = 0.2
# A stem base whose diameter exceeds the stem's above it by this factor is a fork or includes soil.
MAX_TAPER = 1.7
SILIQUE_COLUMNS = ("length", "width", "angle", "height", "x", "y", "z", "volume")
NO_SILIQUE, NO_STEM = Missing("no silique was measured"), Missing("no stem was found")
OCCLUDED = Missing("the silique is mostly hidden in a one-sided scan")


@dataclass
class CanopyTraits(Traits):
    """`Traits` with a row for each axis, in the order of their branch numbers, which start at 1."""

    branches: list[Row] = field(default_factory=list)
    branch_centerlines: dict[int, np.ndarray] = field(default_factory=dict)
    """Each axis from its junction to its tip, by branch number, in the input's frame."""
    locator: BranchLocator | None = None

    def label_branches(self, points: np.ndarray, instance: np.ndarray) -> np.ndarray:
        """Return the branch number (N,) of `points` (N, 3): 0 unless on the stem or a silique."""
        instance_branches = np.zeros(instance.max() + 1, np.int32)
        for instance_id, row in self.organs.items():
            if isinstance(row.get("branch"), int):
                instance_branches[instance_id] = row["branch"]
        branch = instance_branches[instance]
        if self.locator:
            branch[instance == STEM] = self.locator.locate_points(points[instance == STEM])
        return branch


def measure_canopy(
    points: np.ndarray, organ: np.ndarray, instance: np.ndarray, vertical: np.ndarray | None = None
) -> CanopyTraits:
    """Measure the siliques, the branches and the plant, from `points` (N, 3) and their labels.

    `organ` and `instance` are (N,). `vertical` is the unit up vector (3,) in the input's frame; if
    it is None, the main stem's direction is used.
    """
    organ_types, organ_rows = (
        map_instances_to_organs(organ, instance),
        build_organ_rows(organ, instance),
    )
    stride = _choose_stride(organ_rows)
    frame, organ_points = extract_organ_points(
        np.ascontiguousarray(points[::stride]), instance[::stride], STEM_POINT_COUNT
    )
    siliques = {
        n: fit_silique(instance_points)
        for n, instance_points in organ_points.items()
        if organ_types[n] == Organ.SILIQUE
    }
    plant_row: Row = {"silique_count": np.count_nonzero(organ_types == Organ.SILIQUE)}
    for instance_id in np.flatnonzero(organ_types == Organ.SILIQUE).tolist():
        organ_rows[instance_id] |= dict.fromkeys(
            SILIQUE_COLUMNS, NO_STEM if instance_id in siliques else TOO_FEW_POINTS
        )
    if not organ_points:
        return CanopyTraits(
            plant_row | dict.fromkeys(("height", "width"), NO_STEM), organ_rows, frame
        )

    plant_points = np.concatenate(list(organ_points.values()))
    stem_points = organ_points.get(STEM, plant_points)
    graph, models = StemGraph(stem_points), list(siliques.values())
    known_up = None if vertical is None else frame.axes @ vertical
    base = _estimate_base(stem_points, graph, models, known_up)
    up_axis = estimate_main_axis(stem_points, base)
    outer_points = drop_interior_blocks(plant_points)
    upright_frame = build_frame_along_axis(
        plant_points[:: len(plant_points) // FRAME_POINT_COUNT + 1],
        base,
        up_axis if known_up is None else known_up,
    )
    heights = upright_frame.to_local(stem_points)[:, 2]
    upright_frame = Frame(base + heights.min() * upright_frame.axes[2], upright_frame.axes)
    plant_row |= measure_extent(upright_frame.to_local(outer_points, np.float64))
    diameters = _measure_lower_stem(
        stem_points, (heights - heights.min()) / (plant_row["height"] or 1), up_axis
    )
    plant_row["stem_diameter"] = (
        build_diameter_row(diameters)["stem_diameter"] if STEM in organ_points else NO_STEM
    )
    plant_row |= dict(
        zip(("base_x", "base_y", "base_z"), frame.to_world(upright_frame.origin), strict=True)
    )
    plant_row["vertical"] = "stem" if vertical is None else "given"
    if STEM in organ_points:
        organ_rows[STEM]["width"] = plant_row["stem_diameter"]

    world_frame = Frame(
        frame.to_world(upright_frame.origin), upright_frame.axes @ frame.axes, frame.scale
    )
    traits = CanopyTraits(plant_row, organ_rows, world_frame)
    architecture = build_architecture(stem_points, graph, base, models)
    axes, _, attachments = architecture
    is_attached = (attachments.axis_index >= 0) & (STEM in organ_points)
    for instance_id, silique, direction in zip(
        siliques, architecture.siliques, attachments.tangents * is_attached[:, None], strict=True
    ):
        traits.centerlines[instance_id] = frame.to_world(silique.axis)
        organ_rows[instance_id] |= compute_silique_traits(silique, direction, upright_frame, frame)
    for instance_id in compress(siliques, find_occluded_siliques(models)):
        organ_rows[instance_id] |= dict.fromkeys(("width", "volume"), OCCLUDED)
    plant_row |= summarize_siliques([organ_rows[instance_id] for instance_id in siliques])
    if STEM not in organ_points:
        plant_row["branch_count"] = NO_STEM
        return traits
    for instance_id, row in zip(siliques, compute_phyllotaxis(architecture), strict=True):
        organ_rows[instance_id] |= row
    axis_diameters = measure_axis_diameters(axes, stem_points)
    traits.branches = build_branch_rows(architecture, axis_diameters, upright_frame)
    traits.branch_centerlines = {n: frame.to_world(axis.curve) for n, axis in enumerate(axes, 1)}
    traits.locator = BranchLocator(architecture, frame)
    plant_row |= summarize_branches(traits.branches)
    return traits


def _choose_stride(organ_rows: dict[int, Row]) -> int:
    """Return the subsampling stride that leaves enough points to the plant and to each silique."""
    counts = [row["points"] for row in organ_rows.values() if row["organ"] == "silique"] or [0]
    return max(int(min(sum(counts) / MIN_TOTAL_POINTS, np.median(counts) / MIN_SILIQUE_POINTS)), 1)


def _estimate_base(
    stem_points: np.ndarray, graph: StemGraph, siliques: list[SiliqueModel], up: np.ndarray | None
) -> np.ndarray:
    """Return the base (3,) of the stem, from `up` (3,) or else `siliques` or else its shape."""
    if up is None and len(siliques) < MIN_SILIQUE_COUNT:
        return find_base(graph, MIN_BRANCH_FRACTION * graph.extent)
    up = estimate_raceme_direction(graph.points, siliques) if up is None else up
    return estimate_stem_pose(stem_points, up)[0]


def _measure_lower_stem(
    stem_points: np.ndarray, relative_heights: np.ndarray, up_axis: np.ndarray
) -> Diameters | None:
    """Measure the diameters of the lowest `LOWER_STEM_FRACTION` of the plant's stem.

    `relative_heights` (N,) are those of `stem_points` (N, 3), as fractions of the plant's height.
    Returns None if the stem is not a single tube there.
    """

    def measure_from_height(min_height: float) -> Diameters | None:
        segment_points = stem_points[
            (relative_heights >= min_height)
            & (relative_heights <= min_height + LOWER_STEM_FRACTION)
        ]
        return (
            fit_stem(segment_points.astype(np.float64), up_axis).diameters
            if len(segment_points) > 20
            else None
        )

    diameters, upper_diameters = (
        measure_from_height(0),
        measure_from_height(LOWER_STEM_FRACTION / 2),
    )
    return (
        None
        if diameters and upper_diameters and diameters.mean > MAX_TAPER * upper_diameters.mean
        else diameters
    )


def compute_silique_traits(
    silique: SiliqueModel, branch_direction: np.ndarray, upright_frame: Frame, frame: Frame
) -> Row:
    """Return the traits of `silique`, whose axis runs from the pedicel to the tip.

    `branch_direction` (3,) is a unit vector, or zero if unknown. `upright_frame` has its origin at
    the plant's base and z up. `frame` converts positions to the input's coordinates.
    """
    cosine = normalize_vectors(silique.axis[-1] - silique.axis[0]) @ branch_direction
    cosine, midpoint = min(max(cosine, -1), 1), frame.to_world(silique.midpoint)
    return {
        "length": silique.length,
        "width": silique.width,
        "volume": silique.volume,
        "angle": np.degrees(np.arccos(cosine)) if branch_direction.any() else NO_BRANCH,
        "height": (silique.axis[0] - upright_frame.origin) @ upright_frame.axes[2],
        **dict(zip("xyz", midpoint, strict=True)),
    }


def summarize_siliques(rows: list[Row]) -> Row:
    """Aggregate the siliques' `rows` into plant traits: means, length statistics, height range."""

    def get_values(column: str) -> list[float]:
        return [row[column] for row in rows if not isinstance(row[column], Missing)]

    summary: Row = {
        f"silique_{column}": np.mean(get_values(column)) if get_values(column) else NO_SILIQUE
        for column in ("length", "width", "angle")
    }
    return summary | {
        "silique_length_sd": np.std(get_values("length"), ddof=1) if len(rows) > 1 else NO_SILIQUE,
        "silique_length_total": sum(get_values("length")) or NO_SILIQUE,
        "lowest_silique": min(get_values("height"), default=NO_SILIQUE),
        "highest_silique": max(get_values("height"), default=NO_SILIQUE),
    }
