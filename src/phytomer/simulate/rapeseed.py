"""Procedural crucifer, from rapeseed to Arabidopsis: racemes of siliques on pedicels."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phytomer.cloud import FIRST_ORGAN, STEM, Organ
from phytomer.geometry.curves import build_tube_grid, evaluate_curve
from phytomer.geometry.transforms import compute_cross_product, normalize_vectors
from phytomer.simulate.collision import CollisionSpheres
from phytomer.simulate.foliage import build_broad_leaf, build_withered_leaf
from phytomer.simulate.morphology import Morphology, sample_morphology
from phytomer.simulate.surfaces import (
    UP,
    Surface,
    integrate_tangents,
    spherical_to_cartesian,
)

GOLDEN_ANGLE = np.radians(137.5)
SILIQUE_VERTEX_COUNT, PEDICEL_VERTEX_COUNT, STALK_VERTEX_COUNT = 25, 6, 40
MAX_BRANCHES = 12


class Tube(NamedTuple):
    """A stalk, pedicel, flower or silique, with `axis` (V, 3) and `radii` (V,) in cm."""

    axis: np.ndarray
    radii: np.ndarray
    organ: Organ
    instance: int
    axis_ratio: float = 1.0
    """The ratio of the cross-section's second radius to `radii`."""
    is_pedicel: bool = False

    def build_surface(self, thickening: float = 0) -> Surface:
        """Return the surface, offset outward by `thickening` (cm) and capped at both ends."""
        axis, radii = self.axis, self.radii + thickening
        cap_offsets = normalize_vectors(axis[[0, -1]] - axis[[1, -2]]) * (
            thickening + 0.1 * self.radii[[0, -1], None]
        )
        axis = np.vstack([axis[0] + cap_offsets[0], axis, axis[-1] + cap_offsets[1]])
        reference_direction = np.eye(3)[np.abs(axis[-1] - axis[0]).argmin()]
        grid = build_tube_grid(
            axis, np.concatenate([[0], radii, [0]]), reference_direction, self.axis_ratio
        )
        return Surface(grid, self.organ, self.instance)


class Stalk(NamedTuple):
    """The main stem or a branch, without its pedicels."""

    tube: Tube
    tangents: np.ndarray
    """The exact unit tangents (V, 3) of `tube.axis`."""
    bare_fraction: float
    """The fraction of its length that lies below the raceme."""
    parent: int
    """The parent's index in `Rapeseed.stalks`, or -1 for the main stem."""
    junction_parameter: float
    """The position of the junction, as a fraction of the parent's length."""


class SiliqueNode(NamedTuple):
    """A pedicel's origin: an index in `Rapeseed.stalks`, and a fraction of that stalk's length."""

    stalk: int
    arc_parameter: float


@dataclass
class Rapeseed:
    """A plant in cm, with its base at the origin and z up. Siliques are numbered before leaves."""

    morphology: Morphology
    tubes: list[Tube] = field(default_factory=list)
    leaves: list[Surface] = field(default_factory=list)
    branch_directions: dict[int, np.ndarray] = field(default_factory=dict)
    """By silique instance: the branch's direction (3,) at the pedicel."""
    stalks: list[Stalk] = field(default_factory=list)
    silique_nodes: dict[int, SiliqueNode] = field(default_factory=dict)
    """By silique instance."""
    collision_spheres: CollisionSpheres = field(default_factory=CollisionSpheres)

    @cached_property
    def surfaces(self) -> list[Surface]:
        """The surfaces of all tubes and leaves."""
        return [tube.build_surface() for tube in self.tubes] + self.leaves


def generate_rapeseed(
    rng: np.random.Generator,
    silique_count: int,
    morphology: Morphology | None = None,
    branch_count: int | None = None,
    leaf_count: int = 0,
    height: float | None = None,
    secondary_count: int = 0,
) -> Rapeseed:
    """Sample a plant with a main raceme and `branch_count` side racemes.

    `morphology` and `branch_count` are sampled if None. The stem below the main raceme is
    lengthened so that the plant is about `height` cm tall. `secondary_count` second-order racemes
    are distributed over the side racemes, if there are any.
    """
    plant = Rapeseed(morphology or sample_morphology(rng))
    morphology = plant.morphology
    if branch_count is None:
        branch_count = int(np.clip(silique_count / rng.uniform(20, 60) - 0.5, 0, MAX_BRANCHES))
    raceme_weights = np.append(rng.uniform(1, 1.7), rng.uniform(0.5, 1.1, branch_count))
    secondary_count *= branch_count > 0
    raceme_weights = np.append(raceme_weights, rng.uniform(0.25, 0.55, secondary_count))
    silique_counts = rng.multinomial(silique_count, raceme_weights / raceme_weights.sum())
    raceme_length = morphology.internode_length * (silique_counts[0] + 2)
    bare_length = max(
        (height or 0) - raceme_length, morphology.length * (rng.uniform(1, 6) + 0.7 * branch_count)
    )
    base_width = morphology.stalk_width * (1 + rng.uniform(0, 0.7) * np.sqrt(branch_count))
    stem_direction = spherical_to_cartesian(rng.uniform(0, 0.1), rng.uniform(0, 7))
    main_axis = _add_raceme(
        plant, rng, np.zeros(3), stem_direction, bare_length, silique_counts[0], base_width
    )
    azimuth, branch_angle = rng.uniform(0, 7), rng.uniform(0.3, 1)
    for branch_silique_count, stem_fraction in zip(
        silique_counts[1 : 1 + branch_count],
        np.sort(rng.uniform(0.2, 0.95, branch_count)),
        strict=True,
    ):
        azimuth += GOLDEN_ANGLE + rng.normal(0, 0.3)
        junction_parameter = stem_fraction * bare_length / (bare_length + raceme_length)
        start = evaluate_curve(main_axis, np.array([junction_parameter]))[0]
        direction = spherical_to_cartesian(branch_angle * rng.uniform(0.7, 1.3), azimuth)
        branch_bare_length = morphology.length * rng.uniform(1, 4) + (
            1 - stem_fraction
        ) * bare_length * rng.uniform(0.3, 0.9)
        _add_raceme(
            plant,
            rng,
            start,
            direction,
            branch_bare_length,
            branch_silique_count,
            min(base_width, 1.2 * morphology.stalk_width),
            (0, junction_parameter),
        )
    if secondary_count:
        _add_secondary_racemes(plant, rng, silique_counts[1 + branch_count :])
    has_rosette = rng.random() < 0.5
    for instance_id in range(FIRST_ORGAN + silique_count, FIRST_ORGAN + silique_count + leaf_count):
        stem_fraction = 0.02 if has_rosette and rng.random() < 0.65 else rng.uniform(0.05, 0.95)
        start = evaluate_curve(
            main_axis, np.array([stem_fraction * bare_length / (bare_length + raceme_length)])
        )[0]
        leaf_length = morphology.length * rng.uniform(0.8, 3) * (1 - 0.6 * stem_fraction)
        if stem_fraction > 0.02 and rng.random() < 0.45:
            plant.leaves += build_withered_leaf(
                rng, start, morphology.length, morphology.width, instance_id
            )
        else:
            plant.leaves += build_broad_leaf(rng, start, leaf_length, instance_id)
    return plant


def _add_secondary_racemes(
    plant: Rapeseed, rng: np.random.Generator, silique_counts: np.ndarray
) -> None:
    """Add a raceme for each of `silique_counts` to the first-order branches, lowest first."""
    branch_count, morphology = len(plant.stalks) - 1, plant.morphology
    azimuths = rng.uniform(0, 7, branch_count)
    tier_count = -(-len(silique_counts) // branch_count)
    for index, silique_count in enumerate(silique_counts):
        tier, branch = divmod(index, branch_count)
        parent = plant.stalks[1 + branch]
        bare_fraction = 0.3 + 0.65 * (tier + rng.uniform(0.1, 0.9)) / tier_count
        junction = np.array([bare_fraction * parent.bare_fraction])
        tangent = normalize_vectors(evaluate_curve(parent.tangents, junction)[0])
        radial_direction = _compute_radial_direction(
            tangent, azimuths[branch] + tier * GOLDEN_ANGLE
        )
        angle = rng.uniform(0.45, 0.95)
        _add_raceme(
            plant,
            rng,
            evaluate_curve(parent.tube.axis, junction)[0],
            np.cos(angle) * tangent + np.sin(angle) * radial_direction,
            morphology.length * rng.uniform(1, 3),
            silique_count,
            morphology.stalk_width,
            (1 + branch, float(junction[0])),
        )


def _add_raceme(
    plant: Rapeseed,
    rng: np.random.Generator,
    start: np.ndarray,
    direction: np.ndarray,
    bare_length: float,
    silique_count: int,
    base_width: float,
    junction: tuple[int, float] = (-1, 0.0),
) -> np.ndarray:
    """Add a raceme from `start` along `direction`, and return its axis (V, 3).

    It has no siliques over the first `bare_length` cm, and `silique_count` above that.
    `junction` is its `Stalk.parent` and `Stalk.junction_parameter`.
    """
    morphology = plant.morphology
    length = bare_length + morphology.internode_length * (silique_count + 2)
    arc_parameters = np.linspace(0, 1, STALK_VERTEX_COUNT)[:, None]
    undulation = (
        rng.normal(0, 0.1, 3)
        * np.sin(rng.uniform(2, 12) * arc_parameters + rng.uniform(0, 7))
        * np.sqrt(arc_parameters)
    )
    tangents = normalize_vectors(
        direction
        + rng.uniform(0, 1.3) * arc_parameters * UP
        + undulation
        + rng.normal(0, 0.25, 3) * arc_parameters**3
    )
    axis = integrate_tangents(start, tangents, length)
    widths = [base_width, morphology.stalk_width, morphology.stalk_width * rng.uniform(0.35, 0.8)]
    radii = np.interp(arc_parameters[:, 0], [0, bare_length / length, 1], widths) / 2
    plant.tubes.append(Tube(axis, radii, Organ.STEM, STEM))
    plant.stalks.append(Stalk(plant.tubes[-1], tangents, bare_length / length, *junction))
    sphere_parameters = np.linspace(0, 1, int(2 * length / morphology.width))
    plant.collision_spheres.add(
        evaluate_curve(axis, sphere_parameters),
        np.interp(sphere_parameters, arc_parameters[:, 0], radii),
    )

    aborted_count = rng.binomial(silique_count + 2, 0.06) * (rng.random() < 0.4)
    positions = rng.gamma(0.3 / morphology.irregularity, 1, silique_count + aborted_count).cumsum()
    top_parameter = 1 - morphology.internode_length / length * min(
        float(rng.choice([0.1, 1, 3, 6])), silique_count / 3
    )
    raceme_fractions = positions / positions.max(initial=1e-9)
    node_parameters = (
        bare_length / length + (top_parameter - bare_length / length) * raceme_fractions
    )
    origins, branch_directions = (
        evaluate_curve(axis, node_parameters),
        normalize_vectors(evaluate_curve(tangents, node_parameters)),
    )
    azimuth, top_size = rng.uniform(0, 7), rng.uniform(0.4, 1)
    fruit_mask = rng.permutation(silique_count + aborted_count) < silique_count
    for origin, branch_direction, raceme_fraction, node_parameter, has_fruit in zip(
        origins, branch_directions, raceme_fractions, node_parameters, fruit_mask, strict=True
    ):
        is_paired = rng.random() < morphology.paired_fraction
        azimuth += (
            rng.normal(0, 0.12)
            if is_paired
            else GOLDEN_ANGLE + rng.normal(0, 2 * morphology.irregularity)
        )
        relative_size = (1 - (1 - top_size) * raceme_fraction**4) * rng.lognormal(0, 0.1)
        radial_direction = _compute_radial_direction(branch_direction, azimuth)
        pedicel_angle = np.clip(
            morphology.pedicel_angle + rng.normal(0, morphology.irregularity), 0.2, 2
        )
        upturn = min(
            morphology.upturn_angle + rng.normal(0, morphology.irregularity), pedicel_angle - 0.05
        )
        pedicel_end = _add_pedicel(
            plant,
            rng,
            origin,
            branch_direction,
            radial_direction,
            pedicel_angle,
            upturn,
            np.sqrt(relative_size),
        )
        if has_fruit:
            direction = (
                np.cos(pedicel_angle - upturn) * branch_direction
                + np.sin(pedicel_angle - upturn) * radial_direction
            )
            relative_size *= (
                rng.uniform(0.25, 0.6) if rng.random() < morphology.stunted_fraction else 1
            )
            _add_silique(plant, rng, pedicel_end, direction, branch_direction, relative_size)
            node = SiliqueNode(len(plant.stalks) - 1, node_parameter)
            plant.silique_nodes[plant.tubes[-1].instance] = node
    if rng.random() < morphology.flowering_probability:
        _add_flowers(plant, rng, axis[-1], tangents[-1])
    return axis


def _add_pedicel(
    plant: Rapeseed,
    rng: np.random.Generator,
    origin: np.ndarray,
    branch_direction: np.ndarray,
    radial_direction: np.ndarray,
    pedicel_angle: float,
    upturn: float,
    relative_size: float,
) -> np.ndarray:
    """Add a pedicel at `origin`, `pedicel_angle` radians from its branch; return its end (3,)."""
    arc_parameters = np.linspace(0, 1, PEDICEL_VERTEX_COUNT)
    angle = (pedicel_angle - upturn * rng.random() * arc_parameters)[:, None]
    length = plant.morphology.pedicel_length * relative_size * rng.lognormal(0, 0.12)
    axis = integrate_tangents(
        origin, np.cos(angle) * branch_direction + np.sin(angle) * radial_direction, length
    )
    radii = plant.morphology.pedicel_width / 2 * (1 + rng.uniform(-0.1, 0.35) * arc_parameters**4)
    plant.tubes.append(Tube(axis, radii, Organ.STEM, STEM, is_pedicel=True))
    return axis[-1]


def _add_silique(
    plant: Rapeseed,
    rng: np.random.Generator,
    start: np.ndarray,
    direction: np.ndarray,
    branch_direction: np.ndarray,
    relative_size: float,
) -> None:
    """Add a silique from `start` along `direction`, `relative_size` times the typical length."""
    morphology, arc_parameters = plant.morphology, np.linspace(0, 1, SILIQUE_VERTEX_COUNT)
    direction = normalize_vectors(direction + rng.normal(0, morphology.irregularity / 2, 3))
    bend_direction = normalize_vectors(
        compute_cross_product(
            compute_cross_product(direction, branch_direction + rng.normal(0, 0.8, 3)), direction
        )
    )
    bend_angles = (
        min(morphology.bend_angle * rng.gamma(2, 0.5), 1.8) * arc_parameters ** rng.uniform(0.8, 2)
    )[:, None]
    axis = integrate_tangents(
        start,
        np.cos(bend_angles) * direction + np.sin(bend_angles) * bend_direction,
        morphology.length * relative_size,
    )
    taper, beak = morphology.taper_fraction, morphology.beak_fraction * rng.uniform(0.8, 1.2)
    shoulder = 1 - beak - taper / 2
    width_profile = np.interp(
        arc_parameters,
        [0, taper / 3, taper, shoulder, 1 - 0.8 * beak, 1],
        [rng.uniform(0.2, 0.9), 0.8, 1, rng.uniform(0.9, 1), morphology.beak_width_fraction, 0.12],
    )
    seed_ripple = 1 + rng.uniform(0, 0.1) * np.sin(rng.uniform(20, 50) * arc_parameters)
    radii = (
        morphology.width
        / 2
        * relative_size ** rng.uniform(0.3, 0.7)
        * rng.lognormal(0, 0.07)
        * width_profile
        * seed_ripple
    )
    if morphology.resolve_collisions:
        axis = plant.collision_spheres.resolve_collisions(axis, radii)
    plant.collision_spheres.add(axis, radii)
    instance_id = FIRST_ORGAN + len(plant.branch_directions)
    axis_ratio = rng.uniform(0.75, 1)
    plant.tubes.append(
        Tube(axis, radii * 2 / (1 + axis_ratio), Organ.SILIQUE, instance_id, axis_ratio)
    )
    plant.branch_directions[instance_id] = branch_direction


def _add_flowers(
    plant: Rapeseed, rng: np.random.Generator, tip: np.ndarray, branch_direction: np.ndarray
) -> None:
    """Add buds and, around them, open flowers at `tip`.

    They are not counted, so are labelled stem.
    """
    morphology, flower_count = plant.morphology, rng.integers(4, 16)
    arc_parameters = np.linspace(0, 1, 7)
    for age in np.linspace(0.15, 1, flower_count):
        angle = age * rng.uniform(0.5, 1.1)
        direction = np.cos(angle) * branch_direction + np.sin(angle) * _compute_radial_direction(
            branch_direction, rng.uniform(0, 7)
        )
        start = tip - branch_direction * age**2 * morphology.pedicel_length * rng.uniform(0, 0.5)
        pedicel_axis = start + np.outer(arc_parameters, direction) * morphology.pedicel_length * (
            0.15 + 0.55 * age
        )
        plant.tubes.append(
            Tube(pedicel_axis, np.full(7, morphology.pedicel_width / 2.3), Organ.STEM, STEM)
        )
        width = morphology.width * (0.5 + age) * rng.uniform(0.7, 1.2)
        flower_axis = pedicel_axis[-1] + np.outer(arc_parameters, direction) * width * rng.uniform(
            1.3, 2.6
        )
        radii = width / 2 * np.sin(0.3 + arc_parameters * rng.uniform(1.5, 2.6)) ** 0.6
        plant.tubes.append(Tube(flower_axis, radii, Organ.STEM, STEM))


def _compute_radial_direction(branch_direction: np.ndarray, azimuth: float) -> np.ndarray:
    """Return the unit vector (3,) perpendicular to `branch_direction` at `azimuth` radians."""
    reference_direction = normalize_vectors(
        compute_cross_product(branch_direction, np.array([1.0, 0.0, 0.0]))
    )
    return np.cos(azimuth) * reference_direction + np.sin(azimuth) * compute_cross_product(
        branch_direction, reference_direction
    )
