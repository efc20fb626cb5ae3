"""Data augmentation: random deformations and scanner artifacts for labelled point clouds.

Each training command lists the transforms that it uses, with their probabilities, and runs them
with `apply_transforms`. Lengths are in the cloud's unit; shoots have an RMS radius of 1.
"""

from collections.abc import Callable

import numpy as np

from phytomer.cloud import NOT_PLANT, STEM, Organ
from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import voxelize
from phytomer.geometry.transforms import normalize_vectors
from phytomer.simulate import pot_and_ground, scan_artifacts
from phytomer.simulate.surfaces import LabelledPoints, sample_surfaces

# The augmentation of Qiao et al. 2023, for a cloud of about unit radius.
MAX_TRANSLATION, SCALE_RANGE = 0.2, (0.65, 1.7)
# By `Organ` value. Stereo matching fails on thin stalks and on textureless leaves and pots.
STEREO_DROPOUT_RATES = np.array([0.5, 0.25, 0.5, 0.05])
# A web spans the gaps between this many sampled points and their nearest neighbours among them.
WEB_ANCHOR_COUNT, WEB_NEIGHBOR_COUNT = 1500, 40

type Transforms = list[tuple[float, Callable[[LabelledPoints], LabelledPoints]]]


def apply_transforms(
    cloud: LabelledPoints,
    transforms: Transforms,
    rng: np.random.Generator,
    is_valid: Callable[[LabelledPoints], bool] = lambda _: True,
) -> LabelledPoints:
    """Apply each (probability, transform) in order, skipping results that fail `is_valid`."""
    for probability, transform in transforms:
        if rng.random() < probability and is_valid(transformed := transform(cloud)):
            cloud = transformed
    return cloud


def estimate_sample_spacing(points: np.ndarray) -> float:
    """Return the side of the surface square that each of `points` (N, 3) represents."""
    return float(np.median(KDTree(points).query(7, points[::40]).distance[:, -1])) / 1.4


def scale_and_translate(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scale `points` (N, 3) by a random factor along each axis, and translate them."""
    return points * rng.uniform(*SCALE_RANGE, 3) + rng.uniform(-MAX_TRANSLATION, MAX_TRANSLATION, 3)


def warp_cloud(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Apply anisotropic scaling and two sinusoidal warps to `cloud`, all fixing the origin."""
    points = cloud.points * np.exp(rng.normal(0, 0.13, 3))
    for phase in rng.uniform(0, 2 * np.pi, 2):
        wave = np.sin(points @ rng.normal(0, 1, 3) + phase) - np.sin(phase)
        points = points + wave[:, None] * rng.normal(0, 0.045, 3)
    return cloud._replace(points=points)


def add_background(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Add a pot, a ground patch or both below the origin, at about the density of `cloud`."""
    radius = np.exp(rng.uniform(np.log(0.15), np.log(1.2)))
    surfaces = pot_and_ground.sample_pot(rng, radius) if rng.random() < 0.8 else []
    if not surfaces or rng.random() < 0.25:
        ground_height = surfaces[0].grid[..., 2].min() if surfaces else 0
        surfaces.append(
            pot_and_ground.sample_ground(rng, radius * rng.uniform(1, 3), ground_height)
        )
    area = sum(surface.compute_patch_areas().sum() for surface in surfaces)
    point_count = area / estimate_sample_spacing(cloud.points) ** 2 * rng.uniform(0.3, 1.1)
    background = sample_surfaces(surfaces, int(min(point_count, 30_000)) + 100, rng)
    return cloud.concatenate(
        scan_artifacts.cut_holes(background, int(rng.integers(0, 6)), 0.3 * radius, rng)
    )


def crop_background(cloud: LabelledPoints, radius: float) -> LabelledPoints:
    """Remove the non-plant points of `cloud` that are at least `radius` from the origin."""
    is_near = np.linalg.norm(cloud.points, axis=1) < radius
    return cloud.select_points(is_near | (cloud.instance != NOT_PLANT))


def thicken_surfaces(
    cloud: LabelledPoints, offset: float, rng: np.random.Generator
) -> LabelledPoints:
    """Resample `cloud` on a two-sided shell at distance `offset`, as phone scanners produce."""
    tree, point_count = KDTree(cloud.points.astype(np.float32)), int(rng.uniform(4000, 18_000))
    shell = cloud.select_points(rng.integers(len(cloud.points), size=point_count))
    normals = compute_local_pca(tree.points, tree.query(8, shell.points).index).normal
    outward = normals * rng.choice([-1, 1], (point_count, 1)) + rng.normal(0, 0.5, normals.shape)
    shell = shell._replace(points=shell.points + offset * normalize_vectors(outward))
    return shell.select_points(tree.query(1, shell.points).distance[:, 0] > 0.7 * offset)


def add_webs(cloud: LabelledPoints, max_span: float, rng: np.random.Generator) -> LabelledPoints:
    """Fill the gaps of `cloud` that are narrower than `max_span`, as a coarse mesh does.

    A new point lies between two points of the plant, and has the labels of the nearer one.
    """
    plant_rows = np.flatnonzero(cloud.instance != NOT_PLANT)
    anchors = cloud.select_points(rng.permutation(plant_rows)[:WEB_ANCHOR_COUNT])
    index, distance = KDTree(anchors.points).query(WEB_NEIGHBOR_COUNT)
    sources, slots = np.nonzero(distance < max_span)
    pairs = rng.integers(len(sources), size=len(plant_rows))
    web, targets = anchors.select_points(sources[pairs]), index[sources, slots][pairs]
    offsets = rng.uniform(0, 0.5, (len(pairs), 1)) * (anchors.points[targets] - web.points)
    return cloud.concatenate(web._replace(points=web.points + offsets))


def resample_by_voxel(
    cloud: LabelledPoints, voxel_size: float, use_centroids: bool = False
) -> LabelledPoints:
    """Keep one point of `cloud` per voxel; `use_centroids` moves it to the voxel's centroid."""
    voxels = voxelize(cloud.points, voxel_size)
    cloud = cloud.select_points(np.unique(voxels.voxel_index, return_index=True)[1])
    return cloud._replace(points=voxels.centroids.astype(np.float64)) if use_centroids else cloud


def subsample_unevenly(
    cloud: LabelledPoints,
    fraction: float,
    amplitude: float,
    wavelength: float,
    rng: np.random.Generator,
) -> LabelledPoints:
    """Keep each point with probability `fraction` * (1 + `amplitude` * a smooth random field)."""
    field = _sample_smooth_fields(cloud.points, wavelength, rng)[:, 0]
    return cloud.select_points(rng.random(len(field)) < fraction * (1 + amplitude * field))


def cut_gaps(
    cloud: LabelledPoints, fraction: float, wavelength: float, rng: np.random.Generator
) -> LabelledPoints:
    """Remove `fraction` of the points, in irregular regions about `wavelength` apart."""
    field = _sample_smooth_fields(cloud.points, wavelength, rng).sum(axis=1)
    return cloud.select_points(field > np.quantile(field, fraction))


def cut_stem_gaps(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Remove one to three sections of the stem above its base."""
    is_stem, heights = cloud.instance == STEM, cloud.points[:, 2]
    relative_heights = heights / heights[is_stem].max()
    is_removed = np.zeros_like(is_stem)
    for start in rng.uniform(0.06, 0.8, rng.integers(1, 4)):
        is_removed |= (relative_heights > start) & (relative_heights < start + rng.uniform(0, 0.25))
    return cloud.select_points(~(is_stem & is_removed))


def displace_smoothly(
    cloud: LabelledPoints, amplitude: float, wavelength: float, rng: np.random.Generator
) -> LabelledPoints:
    """Displace `cloud` by a smooth random field, by at most `amplitude` along each axis."""
    displacement = amplitude * _sample_smooth_fields(cloud.points, wavelength, rng)
    return cloud._replace(points=cloud.points + displacement)


def misalign_points(
    cloud: LabelledPoints, amplitude: float, rng: np.random.Generator
) -> LabelledPoints:
    """Displace half of `cloud` by up to `amplitude`, as wind does between two scanner positions."""
    is_moved = rng.random((len(cloud.points), 1)) < 0.5
    moved_points = displace_smoothly(cloud, amplitude, 2, rng).points
    return cloud._replace(points=np.where(is_moved, moved_points, cloud.points))


def add_surface_noise(
    cloud: LabelledPoints, fraction: float, sigma: float, rng: np.random.Generator
) -> LabelledPoints:
    """Add `fraction` more points, labelled not plant, at Gaussian offsets of deviation `sigma`."""
    rows = rng.integers(len(cloud.points), size=int(fraction * len(cloud.points)))
    points, organ, instance = cloud.select_points(rows)
    points = points + rng.normal(0, sigma, points.shape)
    return cloud.concatenate(LabelledPoints(points, np.zeros_like(organ), np.zeros_like(instance)))


def crop_bottom(cloud: LabelledPoints, fraction: float) -> LabelledPoints:
    """Remove the lowest `fraction` of the points, so that the stem ends like any branch."""
    return cloud.select_points(cloud.points[:, 2] > np.quantile(cloud.points[:, 2], fraction))


def add_stereo_artifacts(
    cloud: LabelledPoints, width: float, rng: np.random.Generator
) -> LabelledPoints:
    """Imitate multi-view stereo on organs whose `width` is a few pixels.

    This adds directional noise, spurious blobs on stems and dropout, then voxelizes the cloud.
    """
    directions = normalize_vectors(_sample_smooth_fields(cloud.points, 60 * width, rng))
    errors = rng.uniform(0, 0.6) * width * rng.uniform(-1, 1, (len(directions), 1))
    cloud = cloud._replace(points=cloud.points + directions * errors)
    stem_rows = np.flatnonzero(cloud.organ == Organ.STEM)
    for center_row in rng.choice(stem_rows, rng.poisson(2) * bool(len(stem_rows))):
        radius = width * rng.uniform(0.8, 3)
        points, organ, instance = cloud.select_points(
            np.full(int(25 * (radius / width) ** 2), center_row)
        )
        points = points + rng.uniform(-1, 1, points.shape) @ rng.normal(0, radius / 3, (3, 3))
        cloud = cloud.concatenate(LabelledPoints(points, organ, np.zeros_like(instance)))
    dropout = STEREO_DROPOUT_RATES[cloud.organ] * rng.uniform(0, 1.6) * rng.random()
    field = _sample_smooth_fields(cloud.points, width * rng.uniform(6, 25), rng).prod(axis=1)
    cloud = cloud.select_points(field < 0.9 - 1.5 * dropout)
    return resample_by_voxel(cloud, width * rng.uniform(0.22, 0.65), use_centroids=True)


def _sample_smooth_fields(
    points: np.ndarray, wavelength: float, rng: np.random.Generator
) -> np.ndarray:
    """Evaluate three smooth random fields with values in [-1, 1] at `points` (N, 3)."""
    phases = (points @ rng.normal(0, 4 / wavelength, (3, 3)) + rng.uniform(0, 7, 3)).astype("f4")
    return np.sin(phases + np.sin(phases[:, ::-1] * 1.7))
