"""Simulated scans of plants that bear siliques, and their ground-truth traits."""

from dataclasses import dataclass

import numpy as np

from phytomer.cloud import Organ
from phytomer.geometry.curves import compute_arc_lengths, evaluate_curve
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import Frame, compute_cross_product, normalize_vectors
from phytomer.settings.siliques import RapeseedSettings
from phytomer.simulate import pot_and_ground, scan_artifacts
from phytomer.simulate.foliage import COLUMN_COUNT
from phytomer.simulate.morphology import Morphology, sample_morphology
from phytomer.simulate.rapeseed import (
    Rapeseed,
    Tube,
    generate_rapeseed,
)
from phytomer.simulate.surfaces import LabelledPoints, Surface, sample_surfaces
from phytomer.traits.branching.architecture import Architecture, select_axes, sort_axes
from phytomer.traits.branching.attachment import Attachments
from phytomer.traits.branching.axes import Axis
from phytomer.traits.branching.diameters import DIAMETER_INTERVAL
from phytomer.traits.branching.rows import (
    build_branch_rows,
    compute_phyllotaxis,
    summarize_branches,
)
from phytomer.traits.canopy import compute_silique_traits, summarize_siliques
from phytomer.traits.schema import BRANCH_VARIABLES, CANOPY_VARIABLES, SILIQUE_VARIABLES
from phytomer.traits.shoot import measure_extent
from phytomer.traits.silique import WIDTH_INTERVAL, SiliqueModel
from phytomer.traits.table import Row, Table, build_row

# A hole's radius, in silique widths.
HOLE_RADIUS_RANGE = (0.6, 2.2)
# The tubes' axes are sampled this many times in a silique width.
AXIS_SAMPLES_PER_WIDTH = 5
# The limit on pot and ground points per plant point; they would otherwise dominate the scan.
MAX_BACKGROUND_RATIO = 1.5


@dataclass(frozen=True)
class TubeAxes:
    """Dense samples of all tube axes: `points` (M, 3), `radii` (M,) and `tube` indices (M,)."""

    points: np.ndarray
    radii: np.ndarray
    tube_index: np.ndarray


@dataclass(frozen=True)
class RapeseedScan:
    """A labelled scan. `tube` (N,) is each point's index in `Rapeseed.tubes`, or -1 for none."""

    cloud: LabelledPoints
    tube_index: np.ndarray
    axes: TubeAxes


def build_rapeseed_from_settings(
    settings: RapeseedSettings, rng: np.random.Generator, morphology: Morphology | None = None
) -> Rapeseed:
    """Sample the plant that `settings` describe, and its `morphology` if that is None."""
    morphology = morphology or sample_morphology(rng, settings.arabidopsis)
    default_count = rng.integers(20, 60) if settings.arabidopsis else rng.integers(100, 401)
    silique_count = int(default_count if settings.siliques is None else settings.siliques)
    return generate_rapeseed(
        rng,
        silique_count,
        morphology,
        settings.branches,
        settings.leaves,
        secondary_count=settings.secondary_branches,
    )


def scan_plant(
    plant: Rapeseed, settings: RapeseedSettings, rng: np.random.Generator, hollow: bool = True
) -> RapeseedScan:
    """Sample points on `plant`, with the scan artefacts in `settings`.

    With `hollow`, points that lie inside another tube are removed.
    """
    width = plant.morphology.width
    spacing, thickening = settings.spacing * width, settings.thickening * width
    surfaces = [
        _truncate_pedicel(part, settings, rng).build_surface(thickening) for part in plant.tubes
    ]
    surfaces += [_thicken_leaf(leaf, thickening) for leaf in plant.leaves]
    scan = _sample_with_surface_indices(surfaces, spacing, rng)
    axes = _sample_tube_axes(plant.tubes, width / AXIS_SAMPLES_PER_WIDTH, thickening)
    if hollow:
        neighbors = KDTree(axes.points).query(1, scan.points)
        axis_index, distance = neighbors.index[:, 0], neighbors.distance[:, 0]
        is_interior = (distance < 0.85 * axes.radii[axis_index]) & (
            axes.tube_index[axis_index] != scan.instance
        )
        scan = scan.select_points(~is_interior)
    hole_count = rng.poisson(settings.holes * len(plant.branch_directions))
    scan = scan_artifacts.cut_holes(scan, hole_count, width * rng.uniform(*HOLE_RADIUS_RANGE), rng)
    if settings.pot:
        radius = plant.morphology.length * rng.uniform(0.8, 2)
        background = pot_and_ground.sample_pot(rng, radius)
        if rng.random() < 0.3:
            background.append(
                pot_and_ground.sample_ground(rng, 2 * radius, background[0].grid[..., 2].min())
            )
        max_count = int(MAX_BACKGROUND_RATIO * len(scan.points))
        scan = scan.concatenate(
            _sample_with_surface_indices(background, spacing, rng, len(surfaces), max_count)
        )
        surfaces += background
    if settings.views:
        scan = scan_artifacts.keep_visible_points(scan, settings.views, spacing, rng)
    scan = scan_artifacts.add_noise(scan, settings.noise * width, rng)
    surface_index = scan.instance
    scan = scan._replace(
        instance=np.array([part.instance for part in surfaces], np.int32)[surface_index]
    )
    outlier_count = int(settings.strays * len(surface_index))
    tube_index = np.append(
        np.where(surface_index < len(plant.tubes), surface_index, -1), np.full(outlier_count, -1)
    )
    return RapeseedScan(scan_artifacts.add_outliers(scan, outlier_count, rng), tube_index, axes)


def _truncate_pedicel(tube: Tube, settings: RapeseedSettings, rng: np.random.Generator) -> Tube:
    """Shorten a pedicel `tube` to a stub, with probability `settings.lost_pedicels`."""
    if tube.is_pedicel and rng.random() < settings.lost_pedicels:
        stub_parameters = np.linspace(0, rng.uniform(0.02, 0.6) ** 2, len(tube.axis))
        return tube._replace(axis=evaluate_curve(tube.axis, stub_parameters))
    return tube


def _thicken_leaf(leaf: Surface, thickening: float) -> Surface:
    """Return a closed shell at distance `thickening` around `leaf`; a petiole is unchanged."""
    if not thickening or len(leaf.grid[0]) > COLUMN_COUNT:
        return leaf
    lateral = np.gradient(leaf.grid, axis=1)
    normal = (
        normalize_vectors(compute_cross_product(np.gradient(leaf.grid, axis=0), lateral))
        * thickening
    )
    edge_points = leaf.grid[:, [-1, 0]] + normalize_vectors(lateral[:, [-1, 0]]) * [
        [thickening],
        [-thickening],
    ]
    upper, lower = leaf.grid + normal, (leaf.grid - normal)[:, ::-1]
    shell = np.hstack([edge_points[:, 1:], upper, edge_points[:, :1], lower, edge_points[:, 1:]])
    return Surface(shell, leaf.organ, leaf.instance)


def _sample_with_surface_indices(
    surfaces: list[Surface],
    spacing: float,
    rng: np.random.Generator,
    first_index: int = 0,
    max_count: float = np.inf,
) -> LabelledPoints:
    """Sample up to about `max_count` points on `surfaces`, `spacing` apart.

    Each point's `instance` is its surface's index, counted from `first_index`.
    """
    indexed_surfaces = [
        Surface(surface.grid, surface.organ, index)
        for index, surface in enumerate(surfaces, first_index)
    ]
    area = sum(surface.compute_patch_areas().sum() for surface in indexed_surfaces)
    return sample_surfaces(indexed_surfaces, int(min(area / spacing**2, max_count)) + 1, rng)


def _sample_tube_axes(tubes: list[Tube], spacing: float, thickening: float) -> TubeAxes:
    """Resample the axes of `tubes` at about `spacing`, with `thickening` added to their radii."""
    rows = []
    for tube_index, tube in enumerate(tubes):
        arc_parameters = np.linspace(0, 1, int(compute_arc_lengths(tube.axis)[-1] / spacing) + 2)
        values = np.column_stack(
            [tube.axis, tube.radii * tube.axis_ratio, np.full(len(tube.axis), tube_index)]
        )
        rows.append(evaluate_curve(values, arc_parameters))
    samples = np.concatenate(rows)
    return TubeAxes(
        samples[:, :3].copy(), samples[:, 3] + thickening, np.rint(samples[:, 4]).astype(np.int32)
    )


def build_ground_truth_architecture(plant: Rapeseed) -> tuple[Architecture, np.ndarray]:
    """Return the exact architecture of `plant`, and the branch number of each of its tubes."""
    axes, siliques = [], []
    for tube, tangents, _, parent, junction_parameter in plant.stalks:
        above = evaluate_curve(plant.stalks[parent].tangents, np.array([junction_parameter]))[0]
        angle = np.degrees(np.arccos(np.clip(normalize_vectors(above) @ tangents[0], -1, 1)))
        axes.append(Axis(tube.axis, tube.radii, parent, float(angle)))
    for tube in plant.tubes:
        if tube.organ == Organ.SILIQUE:
            interval_radii = evaluate_curve(tube.radii[:, None], np.linspace(*WIDTH_INTERVAL, 10))
            width = float(interval_radii.mean()) * (1 + tube.axis_ratio)
            areas = np.pi * tube.axis_ratio * np.square(tube.radii)
            volume = float(np.trapezoid(areas, compute_arc_lengths(tube.axis)))
            siliques.append(SiliqueModel(tube.axis, width, volume))
    order, nodes = sort_axes(axes), plant.silique_nodes.values()
    ranks = np.argsort(order)
    origins = [evaluate_curve(axes[stalk].curve, np.array([at])) for stalk, at in nodes]
    attachments = Attachments(
        ranks[[node.stalk for node in nodes]],
        np.array([axes[node.stalk].length * node.arc_parameter for node in nodes]),
        np.reshape(origins, (-1, 3)),
        np.reshape(list(plant.branch_directions.values()), (-1, 3)),
    )
    # Each stalk's tube is followed by those of its pedicels, siliques and flowers.
    stalk_tubes = {id(stalk.tube) for stalk in plant.stalks}
    tube_stalks = np.cumsum([id(tube) in stalk_tubes for tube in plant.tubes]) - 1
    return Architecture(select_axes(axes, order), siliques, attachments), ranks[tube_stalks] + 1


def compute_canopy_ground_truth(
    plant: Rapeseed, architecture: Architecture
) -> tuple[Row, Table, Table]:
    """Return the true plant row, silique table and branch table of `plant` and `architecture`."""
    frame = Frame(np.zeros(3), np.eye(3))
    rows = [
        compute_silique_traits(silique, direction, frame, frame)
        | phyllotaxis
        | {"instance": instance_id, "organ": "silique", "unit": "cm"}
        for (instance_id, direction), silique, phyllotaxis in zip(
            plant.branch_directions.items(),
            architecture.siliques,
            compute_phyllotaxis(architecture),
            strict=True,
        )
    ]
    diameters = [
        2 * evaluate_curve(axis.radii[:, None], np.linspace(*DIAMETER_INTERVAL, 10)).mean()
        for axis in architecture.axes
    ]
    branch_rows = build_branch_rows(architecture, diameters, frame)
    extent_points = [tube.axis for tube in plant.tubes] + [
        leaf.grid.reshape(-1, 3) for leaf in plant.leaves
    ]
    traits = measure_extent(np.concatenate(extent_points)) | summarize_siliques(rows)
    traits |= summarize_branches(branch_rows)
    traits |= dict.fromkeys(("base_x", "base_y", "base_z"), 0)
    traits |= {"unit": "cm", "vertical": "given", "silique_count": len(rows)}
    organs = Table(build_row(SILIQUE_VARIABLES, row) for row in rows)
    branches = Table(build_row(BRANCH_VARIABLES, row | {"unit": "cm"}) for row in branch_rows)
    return build_row(CANOPY_VARIABLES, traits), organs, branches
