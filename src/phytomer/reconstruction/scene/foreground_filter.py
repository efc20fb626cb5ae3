"""Selection of one plant, its base and its own pot or soil, from the dense cloud of the scene."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import cKDTree

from phytomer.errors import CloudError
from phytomer.geometry.clusters import compute_majority_mask
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms
from phytomer.reconstruction.masking.color_masks import is_green
from phytomer.reconstruction.mvs.components import compute_bounds, label_components
from phytomer.reconstruction.mvs.postprocessing import MIN_POINTS, DenseCloud
from phytomer.reconstruction.scene.stem_base import MIN_SOIL_POINTS, estimate_stem_base, select_soil
from phytomer.reconstruction.sfm.normalization import EMPTY_SCENE_MESSAGE, NormalizedScene

VOXEL_SPACINGS = 3.0  # The voxel size of the components, in point spacings.
MIN_FRAGMENT_POINTS = 10
# Other lengths are in scene units. A component joins the plant across a gap of its own size,
# clipped to this range: a silique whose pedicel was lost does, and a speck does not.
GAP_RANGE = (0.012, 0.08)
TUBE_GAP_FACTOR = 2.5  # A tube is no speck, and a pedicel may be longer than its silique.
# Unless green or on a tube, a point this near the support is part of it, and so is a component
# within the second distance. They reflect the support's coarse resolution.
CONTACT_DISTANCE, FRINGE_DISTANCE, SUPPORT_VOXEL_SIZE = 0.008, 0.025, 0.01
MIN_CHROMATICITY_DISTANCE = 0.06  # Of a rim from the plant's median, in RGB that sums to 1.
# A detached part below this size is a speck or a clod if it is below the soil, or if its
# chromaticity is this far off.
MAX_SPECK_SIZE, MIN_SPECK_CHROMATICITY_DISTANCE = 0.04, 0.09
# A component of this height that touches the support is a shoot: of this plant if in the same pot.
MIN_SHOOT_HEIGHT = 0.08
MIN_PATCH_FRACTION = 0.01  # A smaller connected part of the support is a stereo mismatch.
BASE_RADIUS = 0.05  # Soil is heaped round a stem, and in contact with it, up to this far.
AIM_RADIUS = 0.15  # The camera points at the plant to about this distance.
SOIL_RADIUS_FRACTION = 0.25  # Without a pot, the ground is kept to this fraction of the height.


class Foreground(NamedTuple):
    """Indices into a `DenseCloud`, and the (3,) point at which the stem leaves the soil."""

    plant: np.ndarray
    support: np.ndarray
    base: np.ndarray


def select_foreground(dense: DenseCloud, scene: NormalizedScene) -> Foreground:
    """Select the central plant of `dense`, and the pot or the soil in which it stands."""
    points, support = dense.points, np.flatnonzero(dense.is_support)
    candidates = np.flatnonzero(~dense.is_support & (points[:, 2] > scene.ground.height))
    clearance, is_remnant = np.full(len(points), np.inf), np.zeros(len(points), np.bool_)
    voxel_size = VOXEL_SPACINGS * float(dense.spacing)
    if len(support) and len(candidates):
        tree = cKDTree(points[support])
        clearance[candidates] = tree.query(
            points[candidates], distance_upper_bound=FRINGE_DISTANCE
        )[0]
        is_remnant = _find_pot_remnants(dense, tree, voxel_size)
    is_ambiguous = ~is_green(dense.colors) & ~dense.is_tube
    is_contact = (clearance < CONTACT_DISTANCE) & is_ambiguous
    candidates = candidates[~(is_contact | is_remnant)[candidates]]
    if len(candidates) < MIN_POINTS:
        raise CloudError(EMPTY_SCENE_MESSAGE)

    fragment = label_components(points[candidates], voxel_size)
    sizes, is_fringe = (
        np.bincount(fragment),
        (clearance < FRINGE_DISTANCE) & is_ambiguous,
    )
    is_retained = (sizes >= MIN_FRAGMENT_POINTS) & (
        np.bincount(fragment, is_fringe[candidates]) < sizes / 2
    )
    candidates = candidates[(is_retained | (sizes == sizes.max()))[fragment]]
    component = label_components(points[candidates], max(voxel_size, GAP_RANGE[0] / 2))
    sizes, low, high = np.bincount(component), *compute_bounds(points[candidates], component)
    radii = compute_norms(points[candidates, :2])
    centrality = np.exp(-np.bincount(component, radii) / sizes / AIM_RADIUS)
    is_seed = np.arange(len(sizes)) == (sizes * (high - low)[:, 2] * centrality).argmax()
    # A neighbour's leaves enter the plant region from outside.
    is_eligible = np.bincount(component, radii > scene.radius - FRINGE_DISTANCE) == 0

    is_tube = compute_majority_mask(component, dense.is_tube[candidates])
    extents = (high - low).max(axis=1)
    max_gaps = np.clip(extents * np.where(is_tube, TUBE_GAP_FACTOR, 1), *GAP_RANGE)
    seed = candidates[is_seed[component]]
    soil_height = estimate_stem_base(points[seed], points[support], dense.normals[support])[2]
    is_stray = _has_foreign_color(dense.colors[candidates], component) | (high[:, 2] < soil_height)
    max_gaps[(extents < MAX_SPECK_SIZE) & is_stray] = 0

    def grow(is_selected: np.ndarray, is_allowed: np.ndarray) -> np.ndarray:
        return candidates[
            _grow_region(points[candidates], component, is_selected, is_allowed, max_gaps)
        ]

    is_rooted = np.zeros(len(sizes), np.bool_)
    # A neighbour's pot may not be in the cloud, but its stem ends at the same height.
    is_root = dense.is_tube[candidates] & (np.abs(low[component, 2] - soil_height) < BASE_RADIUS)
    is_lowest = points[candidates, 2] == low[component, 2]
    touching = np.flatnonzero(is_lowest & (clearance[candidates] < FRINGE_DISTANCE))
    is_root[touching[is_on_soil(points[candidates[touching]], dense)]] = True
    is_root &= is_lowest
    is_rooted[component[is_root]] = True
    is_shoot = is_rooted & is_eligible & ((high - low)[:, 2] > MIN_SHOOT_HEIGHT)
    plant = grow(is_seed, is_eligible & ~is_shoot)
    base = estimate_stem_base(points[plant], points[support], dense.normals[support])
    footprint = _find_footprint(points[support], base, np.ptp(points[plant, 2]), scene)
    roots = candidates[is_root & is_shoot[component]]
    is_seed[component[np.searchsorted(candidates, roots[_is_inside(points[roots], footprint)])]] = (
        True
    )
    is_eligible &= ~_find_foreign_parts(points[candidates], component, is_seed, is_shoot & ~is_seed)
    plant = grow(is_seed, is_eligible & ~is_shoot)
    base = estimate_stem_base(points[plant], points[support], dense.normals[support])

    # The lowest part of a brown stem is in contact with the soil, but is plant.
    contacts = np.flatnonzero(is_contact & (points[:, 2] > base[2]))
    stem = points[plant][compute_norms(points[plant] - base) < BASE_RADIUS]
    if len(stem) and len(contacts):
        contacts = contacts[compute_norms(points[contacts] - base) < BASE_RADIUS]
        offsets = KDTree(stem * (1, 1, 0)).query(1, points[contacts] * (1, 1, 0)).distance[:, 0]
        plant = np.union1d(plant, contacts[offsets < voxel_size / 2])
    # Mismatches fall inside the pot, where no view can contradict them.
    is_buried = (points[plant, 2] < base[2] - FRINGE_DISTANCE) & ~is_green(dense.colors[plant])
    plant = plant[~(is_buried & _is_inside(points[plant], footprint))]
    ground_top = scene.ground.height + scene.ground.thickness
    support = support[(points[support, 2] > ground_top) | (base[2] < ground_top + CONTACT_DISTANCE)]
    support = np.union1d(support, np.setdiff1d(np.flatnonzero(is_remnant), plant))
    support = support[_is_inside(points[support], footprint)]
    return Foreground(plant, support[find_large_patches(points[support])], base)


def is_on_soil(points: np.ndarray, dense: DenseCloud) -> np.ndarray:
    """Test which `points` (N, 3) have `MIN_SOIL_POINTS` of the soil in `dense` in `BASE_RADIUS`.

    A stem's end does. A hanging leaf that touches a pot's wall or stray support points does not.
    """
    soil = select_soil(dense.points[dense.is_support], dense.normals[dense.is_support])
    return cKDTree(soil).query(points, [MIN_SOIL_POINTS])[0][:, 0] < BASE_RADIUS


def find_large_patches(support: np.ndarray) -> np.ndarray:
    """Return the mask of the `support` points (N, 3) in components of `MIN_PATCH_FRACTION`."""
    if len(support) <= MIN_FRAGMENT_POINTS:
        return np.ones(len(support), np.bool_)
    patch = label_components(support, SUPPORT_VOXEL_SIZE / 2)
    return np.bincount(patch)[patch] > MIN_PATCH_FRACTION * len(support)


def _find_pot_remnants(dense: DenseCloud, support_tree: cKDTree, voxel_size: float) -> np.ndarray:
    """Return the mask of the pot's rim and of clods, which the masks hold as well as a stem.

    They are no higher than the support, and have its hue and not the plant's. Unlike the base of a
    stem or a petiole, they lie level along the support's edge, or do not touch the plant.
    """
    is_remnant, points = np.zeros_like(dense.is_support), dense.points
    is_low = points[:, 2] < np.quantile(points[dense.is_support, 2], 0.999) + FRINGE_DISTANCE
    is_shoot = ~dense.is_support & (~is_low | is_green(dense.colors))
    rows = np.flatnonzero(~dense.is_support & ~is_shoot)
    if len(rows) <= MIN_FRAGMENT_POINTS or not is_shoot.any():
        return is_remnant
    chromaticities = _compute_chromaticities(dense.colors)
    nearest = support_tree.query(points[rows], eps=1)[1]
    to_plant = compute_norms(chromaticities[rows] - np.median(chromaticities[is_shoot], axis=0))
    to_support = compute_norms(chromaticities[rows] - chromaticities[dense.is_support][nearest])
    rows = rows[to_plant > np.maximum(to_support, MIN_CHROMATICITY_DISTANCE)]
    if len(rows) > MIN_FRAGMENT_POINTS:
        is_shoot = ~dense.is_support
        is_shoot[rows] = False
        component = label_components(points[rows], voxel_size)
        low, high = compute_bounds(points[rows], component)
        is_level = compute_norms((high - low)[:, :2]) > np.maximum(
            2 * (high - low)[:, 2], CONTACT_DISTANCE
        )
        support = points[dense.is_support]
        top = support[support[:, 2] > np.quantile(points[rows, 2], 0.5) - FRINGE_DISTANCE]
        is_level &= compute_majority_mask(component, _is_on_edge(points[rows], top))
        distances = KDTree(points[is_shoot]).query(1, points[rows]).distance[:, 0]
        is_detached = np.bincount(component, distances < 2 * voxel_size) == 0
        is_remnant[rows] = (is_level | is_detached & ((high - low)[:, 2] < MIN_SHOOT_HEIGHT))[
            component
        ]
    return is_remnant


def _compute_chromaticities(colors: np.ndarray) -> np.ndarray:
    return (colors + 1.0) / (colors.sum(axis=1, keepdims=True) + 3.0)


def _has_foreign_color(colors: np.ndarray, component: np.ndarray) -> np.ndarray:
    """Return the mask of the components whose `colors` (N, 3) are mostly unlike a plant's."""
    chromaticities = _compute_chromaticities(colors)
    distances = compute_norms(chromaticities - np.median(chromaticities, axis=0))
    is_foreign = (distances > MIN_SPECK_CHROMATICITY_DISTANCE) & ~is_green(colors)
    return compute_majority_mask(component, is_foreign)


def _is_on_edge(points: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Test which `points` (N, 3) are, seen from above, near the edge of `support` (M, 3)."""
    if not len(support):
        return np.ones(len(points), np.bool_)
    tree, is_on_edge = cKDTree(support[::3, :2]), np.zeros(len(points), np.bool_)
    for offset in BASE_RADIUS * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]):
        distances = tree.query(points[:, :2] + offset, distance_upper_bound=BASE_RADIUS / 4)[0]
        is_on_edge |= np.isinf(distances)
    return is_on_edge


def _find_foreign_parts(
    points: np.ndarray, component: np.ndarray, is_seed: np.ndarray, is_neighbor: np.ndarray
) -> np.ndarray:
    """Return the mask of the components of `points` (N, 3) nearer to a neighbour than to a seed."""
    if not is_neighbor.any():
        return is_neighbor
    distances = np.full((2, len(is_seed)), np.inf)
    for row, is_target in zip(distances, (is_seed, is_neighbor), strict=True):
        tree = KDTree(points[is_target[component]][::4])
        np.minimum.at(row, component, tree.query(1, points).distance[:, 0])
    return distances[1] < distances[0]


def _grow_region(
    points: np.ndarray,
    component: np.ndarray,
    is_seed: np.ndarray,
    is_allowed: np.ndarray,
    max_gaps: np.ndarray,
) -> np.ndarray:
    """Return the mask of `points` in seed components, or within `max_gaps` of selected ones."""
    is_selected, frontier = is_seed.copy(), is_seed.copy()
    while frontier.any():
        pending = np.flatnonzero((is_allowed & ~is_selected)[component])[::2]
        distance = KDTree(points[frontier[component]][::4]).query(1, points[pending]).distance
        frontier[:] = False
        frontier[component[pending[distance[:, 0] < max_gaps[component[pending]]]]] = True
        is_selected |= frontier
    return is_selected[component]


def _find_footprint(
    support: np.ndarray, base: np.ndarray, plant_height: float, scene: NormalizedScene
) -> np.ndarray:
    """Return the (K, 2) convex outline of the pot round `base`, or else of a disc of soil."""
    raised = support[
        support[:, 2] > scene.ground.height + scene.ground.thickness + CONTACT_DISTANCE
    ]
    if len(raised) > MIN_FRAGMENT_POINTS:
        component = label_components(raised, SUPPORT_VOXEL_SIZE)
        sizes = np.bincount(component)
        for label in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > MIN_POINTS / 5)]:
            outline = cv2.convexHull(raised[component == label, :2].astype(np.float32))[:, 0]
            if _is_inside(base[None], outline)[0]:
                return outline
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    return base[:2] + SOIL_RADIUS_FRACTION * plant_height * np.column_stack(
        [np.cos(angles), np.sin(angles)]
    )


def _is_inside(points: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Test which `points` (N, 3) are over the anticlockwise convex polygon `outline` (K, 2)."""
    is_inside = np.ones(len(points), np.bool_)
    for corner, (dx, dy) in zip(outline, np.roll(outline, -1, axis=0) - outline, strict=True):
        is_inside &= (points[:, :2] - corner) @ (-dy, dx) > -1e-7
    return is_inside
