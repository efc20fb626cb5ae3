"""Detection of stakes and labels, which the networks take for stems and leaves."""

from itertools import cycle
from typing import NamedTuple

import numpy as np

from phytomer.cloud import FIRST_ORGAN, NOT_PLANT, Organ, map_instances_to_organs
from phytomer.geometry.clusters import compute_majority_mask, group_indices
from phytomer.geometry.convex_hull import compute_convex_hull
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import voxelize
from phytomer.geometry.transforms import compute_norms, compute_principal_axes, normalize_vectors
from phytomer.geometry.tubes import trace_straight_tube

# Fractions of the plant's extent: the voxel size of the search, a stake's minimum length, and the
# longest gap in its scan.
VOXEL_FRACTION, MIN_STAKE_FRACTION, MAX_GAP_FRACTION = 0.004, 0.3, 0.05
# Larger clouds are subsampled for the search, which leaves many points in each voxel.
MAX_SEARCH_POINTS = 1_000_000
SEED_COUNT, SECTION_COUNT = 50, 8
# The principal axis of a seed patch deviates from its tube by less than this slope.
MAX_SEED_SLOPE = 0.25
# Seeds alternate between these patch sizes, which are elongated on a thin and on a thick stake.
PATCH_SIZES, MIN_PATCH_ELONGATION = (40, 150, 300, 550, 1200), 2.0
# Points within this many radii of a cylinder's axis, plus half a voxel, are on it.
CYLINDER_RADII = 1.3
# A stem tapers or bends, so the radii of its sections about a straight line vary by more than this.
MAX_RADIUS_VARIATION = 0.12
# Beyond a stake's end there are fewer stem points than this fraction of those on an equal length.
MAX_END_DENSITY = 0.3
# The plant's stem comes within this fraction of a stake's length of the stake's lower end.
MAX_BASE_OFFSET = 0.3
# A label fills this fraction of its bounding rectangle, where an ellipse fills 0.79. Its standard
# deviation across its plane is at most this fraction of that across its width.
MIN_RECTANGLE_FILL, MAX_LABEL_THICKNESS = 0.9, 0.2
MIN_LABEL_POINTS, MAX_FIT_POINTS = 50, 3000


class Cylinder(NamedTuple):
    """The points within `radius` of the segment of `length` from `start` along `direction`."""

    start: np.ndarray
    direction: np.ndarray
    length: float
    radius: float

    def project_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the axial positions (N,) of `points` (N, 3), and their distances from the axis."""
        offsets = points - self.start
        axial = offsets @ self.direction
        return axial, np.sqrt((np.einsum("ij,ij->i", offsets, offsets) - axial**2).clip(0))


def remove_supports(points: np.ndarray, organ: np.ndarray, instance: np.ndarray) -> np.ndarray:
    """Return `instance` (N,) with the stakes and labels among `points` (N, 3) set to not plant.

    An organ that lies mostly on one is removed whole. `organ` (N,) holds the points' classes.
    """
    is_support = _find_stakes(points, organ)
    is_leaf = map_instances_to_organs(organ, instance) == Organ.LEAF
    leaves = group_indices(np.where(is_leaf[instance], instance, -1)) if is_leaf.any() else []
    for indices in leaves:
        if len(indices) >= MIN_LABEL_POINTS:
            is_support |= _find_label(points, indices[:: len(indices) // MAX_FIT_POINTS + 1])
    if not is_support.any():
        return instance
    is_removed = compute_majority_mask(instance, is_support)
    is_removed[:FIRST_ORGAN] = False
    return np.where(is_support | is_removed[instance], NOT_PLANT, instance)


def _find_stakes(points: np.ndarray, organ: np.ndarray) -> np.ndarray:
    """Return the mask (N,) of the straight, untapered cylinders that stand beside the stem."""
    is_stake = np.zeros(len(points), np.bool_)
    stride = len(points) // MAX_SEARCH_POINTS + 1
    sample, organ = points[::stride], organ[::stride]
    is_stem, is_silique = organ == Organ.STEM, organ == Organ.SILIQUE
    if np.count_nonzero(is_stem) < PATCH_SIZES[0] or not is_silique.any():
        return is_stake
    extent = float(np.ptp(sample[is_stem], axis=0).max())
    voxel_size = VOXEL_FRACTION * extent
    # The networks label parts of a thick stake as leaf or as pot.
    voxels, stem_voxels, plant_voxels = (
        voxelize(sample[mask], voxel_size).sort_by_morton_code().centroids.astype(np.float64)
        for mask in (~is_silique, is_stem, is_stem | (organ == Organ.LEAF))
    )
    silique_centroid, is_visited = sample[is_silique].mean(axis=0), np.zeros(len(voxels), np.bool_)
    seeds = plant_voxels[np.linspace(0, len(plant_voxels) - 1, SEED_COUNT).astype(np.intp)]
    patches = KDTree(voxels).query(max(PATCH_SIZES), seeds).index
    for patch, size in zip(patches, cycle(PATCH_SIZES)):
        variances = np.linalg.eigvalsh(np.cov(voxels[patch[:size]].T))
        if is_visited[patch[0]] or variances[2] < MIN_PATCH_ELONGATION**2 * variances[1]:
            continue
        traced = _trace_cylinder(voxels, patch[:size], voxel_size, MAX_GAP_FRACTION * extent)
        if traced is None or traced[0].length < MIN_STAKE_FRACTION * extent:
            continue
        cylinder, members = traced
        is_visited[members] = is_uniform = _has_uniform_radius(
            cylinder, voxels[members], voxel_size
        )
        if is_uniform and _stands_beside_stem(cylinder, stem_voxels, silique_centroid, voxel_size):
            axial, distances = cylinder.project_points(points)
            is_stake |= (distances < CYLINDER_RADII * cylinder.radius + voxel_size / 2) & (
                np.abs(axial - cylinder.length / 2) < cylinder.length / 2 + voxel_size
            )
    return is_stake


def _trace_cylinder(
    points: np.ndarray, seed: np.ndarray, voxel_size: float, max_gap: float
) -> tuple[Cylinder, np.ndarray] | None:
    """Extend the tube through the rows `seed` of `points` (N, 3) both ways, up to `max_gap`.

    Returns the cylinder and the rows on it, or None if the seed is not a tube.
    """
    origin, axes = points[seed].mean(axis=0), compute_principal_axes(points[seed])
    local = (points - origin) @ axes.T
    # Only a double cone around the seed's axis can hold the tube.
    seed_radius = compute_norms(local[seed, 1:]).max() + voxel_size
    rows = np.flatnonzero(
        compute_norms(local[:, 1:]) < seed_radius + MAX_SEED_SLOPE * np.abs(local[:, 0])
    )
    positions, is_member = local[rows, 0], np.isin(rows, seed)
    for sign in (1, -1):
        tube = trace_straight_tube(local[rows, 1:], sign * positions, is_member, voxel_size / 2)
        if tube is None:
            return None
        line, outer_radius, distances = tube
        near = np.flatnonzero(distances < outer_radius)
        if len(near) < 3:
            return None
        near = near[np.argsort(positions[near])]
        run = np.append(0, np.diff(positions[near]) > max_gap).cumsum()
        near = near[run == run[np.abs(positions[near]).argmin()]]
        is_member = np.bincount(near, minlength=len(rows)) > 0
    ends = positions[near[[0, -1]]]
    start, end = origin + np.column_stack([ends, np.vander(-ends, 2) @ line]) @ axes
    radius = float(np.median(distances[near]))
    length = float(np.linalg.norm(end - start))
    return Cylinder(start, normalize_vectors(end - start), length, radius), rows[near]


def _has_uniform_radius(cylinder: Cylinder, members: np.ndarray, voxel_size: float) -> bool:
    """Return whether the sections of `members` (M, 3) are equally far from the axis."""
    axial, distances = cylinder.project_points(members)
    sections = (axial / cylinder.length * SECTION_COUNT).astype(np.int32).clip(0, SECTION_COUNT - 1)
    radii = [np.median(distances[rows]) for rows in group_indices(sections) if len(rows)]
    return bool(np.std(radii) < MAX_RADIUS_VARIATION * max(cylinder.radius, voxel_size / 2))


def _stands_beside_stem(
    cylinder: Cylinder, stem_points: np.ndarray, silique_centroid: np.ndarray, voxel_size: float
) -> bool:
    """Return whether `cylinder` has two free ends, and other `stem_points` reach its lower one."""
    axial, distances = cylinder.project_points(stem_points)
    length, radius = cylinder.length, CYLINDER_RADII * cylinder.radius + voxel_size / 2
    # The lower end is the one farther from the siliques.
    is_inverted = (silique_centroid - cylinder.start) @ cylinder.direction < length / 2
    heights = length - axial if is_inverted else axial
    is_member = (distances < radius) & (axial > -voxel_size) & (axial < length + voxel_size)
    end_length = max(4 * radius, length / 20)
    for end in (cylinder.start, cylinder.start + length * cylinder.direction):
        is_beyond = ~is_member & (distances < 2 * radius)
        is_beyond &= compute_norms(stem_points - end) < end_length
        if is_beyond.sum() > MAX_END_DENSITY * max(is_member.sum() * end_length / length, 4):
            return False
    others = ~is_member & (distances > 2 * radius)
    return bool(
        others.any() and abs(np.quantile(heights[others], 0.005)) < MAX_BASE_OFFSET * length
    )


def _find_label(points: np.ndarray, leaf_indices: np.ndarray) -> np.ndarray:
    """Return the mask (N,) of `points` on the leaf `leaf_indices` if it is a flat rectangle."""
    leaf = points[leaf_indices].astype(np.float64)
    origin, axes = leaf.mean(axis=0), compute_principal_axes(leaf)
    local = (leaf - origin) @ axes.T
    thickness = local[:, 2].std()
    if thickness > MAX_LABEL_THICKNESS * local[:, 1].std():
        return np.zeros(len(points), np.bool_)
    hull, area = compute_convex_hull(local[:, :2])
    angles = np.linspace(0, np.pi, 180, endpoint=False)
    extents = np.ptp(hull @ np.array([np.cos(angles), np.sin(angles)]), axis=0)
    if (area or 0) < MIN_RECTANGLE_FILL * (extents[:90] * extents[90:]).min():
        return np.zeros(len(points), np.bool_)
    # The networks may have labelled its rim as stem.
    is_label = np.abs((points - origin) @ axes[2]) < 4 * thickness + 1e-3 * extents.max()
    distances = KDTree(leaf).query(1, points[is_label]).distance[:, 0]
    is_label[is_label] = distances < extents.min() / 5
    return is_label
