"""Shoot samples, real or simulated: the base is the origin, z is up and the RMS radius is 1."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from phytomer.cloud import FIRST_ORGAN, NOT_PLANT, STEM, Cloud, Organ
from phytomer.errors import CloudError
from phytomer.geometry.clusters import group_indices
from phytomer.geometry.transforms import (
    build_frame_along_axis,
    compute_rms_radius,
    normalize_vectors,
)
from phytomer.labels import read_labels
from phytomer.settings.base import LabelSettings
from phytomer.settings.shoots import GRASS_CROPS
from phytomer.shoots.auto.network import CLASSES
from phytomer.simulate import scan_artifacts
from phytomer.simulate.surfaces import (
    LabelledPoints,
)
from phytomer.training import augmentation
from phytomer.training.dataset import ExampleWriter, TrainingSample, read_sample
from phytomer.training.shoots import leaf_augmentation, surroundings
from phytomer.training.shoots.manifest import ScanRecord
from phytomer.training.shoots.simulation import simulate_shoot
from phytomer.traits.stem import estimate_stem_pose, estimate_up_axis, find_collars

# Public datasets label ears and tassels as stem. These labels mark stem points that may be either.
STEM_OR_EAR, STEM_OR_TASSEL = 6, 7
# More points add nothing at the working resolution.
MAX_POINTS = 45_000
# An organ with fewer points cannot be detected, so augmentation removes it.
MIN_ORGAN_POINTS = 8
# A transform that leaves fewer plant or stem points is skipped.
MIN_PLANT_POINTS, MIN_STEM_POINTS = 600, 31
# Fewer background points are outliers, not soil.
MIN_SOIL_POINTS = 150


class ShootSource(NamedTuple):
    """A scan or a simulation seed, and optionally the scan whose `soil` is put under the plant."""

    plant: ScanRecord | int
    soil: ScanRecord | None = None


@dataclass(frozen=True)
class ShootDataset(ExampleWriter[ShootSource]):
    """The dataset of `train-shoots`, which reads the label fields named in `settings`."""

    settings: LabelSettings

    def load_sample(self, source: ShootSource) -> TrainingSample:
        if isinstance(source.plant, int):
            cloud, crop = simulate_shoot(source.plant)
            sample = TrainingSample(_normalize_scale(cloud), crop, is_simulated=True)
        else:
            sample = _read_scan(source.plant, self.settings)
        if source.soil is None:
            return sample
        points, _, instance = _read_scan(source.soil, self.settings).cloud
        return sample._replace(soil_points=points[instance == NOT_PLANT])

    def augment_copy(self, sample: TrainingSample, rng: np.random.Generator) -> LabelledPoints:
        """Deform `sample`, vary its surroundings, and add the artifacts of a random scanner."""
        has_background = self.has_soil(sample) or sample.soil_points is not None
        pot_probability = 0 if has_background else 0.7 if sample.crop == "wheat" else 0.22
        is_grass = sample.has_instances and sample.crop in GRASS_CROPS
        is_real = sample.has_instances and not sample.is_simulated
        transforms: augmentation.Transforms = [
            (0.5 * is_real, partial(leaf_augmentation.rearrange_leaves, rng=rng)),
            (0.15 * is_grass, partial(leaf_augmentation.shrink_top_leaf, rng=rng)),
            (0.2 * (is_real and is_grass), partial(leaf_augmentation.add_leaf_copies, rng=rng)),
            (0.15 * is_grass, partial(leaf_augmentation.wilt_lowest_leaf, rng=rng)),
            (0.2 * is_grass, partial(leaf_augmentation.add_basal_leaves, rng=rng)),
            (0.8 if is_real else 0.3 * is_grass, partial(leaf_augmentation.deform_leaves, rng=rng)),
            (1, partial(augmentation.warp_cloud, rng=rng)),
            (0.2, partial(augmentation.crop_background, radius=0)),
            (pot_probability, partial(augmentation.add_background, rng=rng)),
        ]
        if (soil_points := sample.soil_points) is not None:
            transforms.append((1, lambda c: surroundings.add_real_soil(c, soil_points, rng)))
        transforms += [
            (0.3, partial(surroundings.add_clods, rng=rng)),
            # Users crop their scans, and so does the first pass.
            (0.2, partial(augmentation.crop_background, radius=rng.uniform(0.2, 0.8))),
            (0.04, partial(surroundings.add_neighbor_leaves, rng=rng)),
            (0.18, partial(surroundings.add_stake, rng=rng)),
            (0.05, partial(surroundings.add_tag, rng=rng)),
            (0.03, partial(surroundings.add_wall, rng=rng)),
        ]
        cloud = augmentation.apply_transforms(sample.cloud, transforms, rng)
        cloud = _add_scanner_artifacts(cloud, sample.is_simulated, sample.crop, rng)
        is_resolved = np.bincount(cloud.instance)[cloud.instance] >= MIN_ORGAN_POINTS
        return cloud.select_points(is_resolved)

    @staticmethod
    def has_soil(sample: TrainingSample) -> bool:
        """Return whether `sample` has enough background points to form a surface."""
        return bool(np.count_nonzero(sample.cloud.instance == NOT_PLANT) >= MIN_SOIL_POINTS)


def compute_ground_truth_base(
    points: np.ndarray, instance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labelled stem's base (3,), and the direction (3,) to the stem's centroid."""
    stem, leaves = _split_stem_and_leaves(points, instance)
    return estimate_stem_pose(stem, estimate_up_axis(stem, leaves))


def has_enough_points(cloud: LabelledPoints) -> bool:
    """Return whether `cloud` has `MIN_PLANT_POINTS` on the plant, `MIN_STEM_POINTS` on the stem."""
    return bool(
        np.count_nonzero(cloud.instance) >= MIN_PLANT_POINTS
        and np.count_nonzero(cloud.instance == STEM) >= MIN_STEM_POINTS
    )


def _read_scan(record: ScanRecord, settings: LabelSettings) -> TrainingSample:
    return read_sample(record.path, partial(_convert_cloud, settings, record.crop))


def _convert_cloud(settings: LabelSettings, crop: str, scan: Cloud) -> TrainingSample:
    """Subsample the labelled `scan` of `crop`, and normalize its pose by its labels."""
    classes = scan.get_field("organ")
    if classes is None or scan.get_field(settings.label_field) is not None:
        has_instances, (organ, instance) = True, read_labels(scan, settings)
    elif np.isin(classes, CLASSES).all():
        has_instances, organ = False, classes.astype(np.uint8)
        instance = np.minimum(organ, FIRST_ORGAN).astype(np.int32)
    else:
        raise CloudError("without instance labels, the field organ must hold only 0, 1, 2, 4 and 5")
    cloud = LabelledPoints(scan.points, organ, np.where(organ > Organ.LEAF, STEM, instance))
    cloud = cloud.select_points(np.random.default_rng(0).permutation(len(organ))[:MAX_POINTS])
    stem_point_count = np.count_nonzero(cloud.instance == STEM)
    if stem_point_count < MIN_ORGAN_POINTS or not (cloud.instance >= FIRST_ORGAN).any():
        raise CloudError("a plant to train on needs a stem (instance 1) and leaves (2 and up)")
    if has_instances:
        pose = compute_ground_truth_base(cloud.points, cloud.instance)
    else:  # The leaves lie above the stem and the soil.
        stem, (leaves,) = _split_stem_and_leaves(cloud.points, cloud.instance)
        lower_center = cloud.points[cloud.organ <= Organ.STEM].mean(axis=0)
        pose = estimate_stem_pose(stem, normalize_vectors(leaves.mean(axis=0) - lower_center))
    frame = build_frame_along_axis(cloud.points, *pose)
    cloud = _normalize_scale(cloud._replace(points=frame.to_local(cloud.points, np.float64)))
    if crop == "maize" and has_instances:
        cloud = _label_ears_and_tassel(cloud)
    return TrainingSample(cloud, crop, has_instances=has_instances)


def _add_scanner_artifacts(
    cloud: LabelledPoints, is_simulated: bool, crop: str, rng: np.random.Generator
) -> LabelledPoints:
    """Randomly thicken or occlude `cloud`, resample it, and add holes, noise and outliers."""
    spacing, uniform = augmentation.estimate_sample_spacing(cloud.points), rng.uniform
    is_thickened = rng.random() < (0.18 if is_simulated else 0.14)
    view_count, hole_radius = int(rng.integers(2, 5)), uniform(0.025, 0.09)
    hole_count = int(uniform(0.05, 1) / hole_radius)
    density, amplitude = (0.65, 0.54) if rng.random() < 0.4 else (1, 0)
    removals: augmentation.Transforms = [
        (0.5 * is_thickened, lambda c: augmentation.add_webs(c, uniform(0.06, 0.16), rng)),
        (is_thickened, lambda c: augmentation.thicken_surfaces(c, uniform(0.005, 0.025), rng)),
        (
            0 if is_simulated or is_thickened else 0.15,
            lambda c: scan_artifacts.keep_visible_points(
                c, view_count, spacing, rng, uniform(0.5, 3)
            ),
        ),
        (
            0.6 if is_simulated else 0.15,
            lambda c: augmentation.resample_by_voxel(c, spacing * uniform(1, 1.8)),
        ),
        (
            0.45,
            lambda c: augmentation.subsample_unevenly(
                c, density * uniform(0.35, 1), amplitude, 2, rng
            ),
        ),
        (0.45, lambda c: scan_artifacts.cut_holes(c, hole_count, hole_radius, rng)),
        (0.14, lambda c: augmentation.cut_gaps(c, uniform(0.05, 0.3), uniform(0.4, 1.6), rng)),
        (0.1, lambda c: augmentation.cut_stem_gaps(c, rng)),
        (
            0.5 if is_simulated and crop == "tomato" else 0.15,
            lambda c: c.select_points(rng.permutation(len(c.points))[: rng.integers(2500, 7000)]),
        ),
    ]
    noise: augmentation.Transforms = [
        (0.07, lambda c: augmentation.misalign_points(c, uniform(0.005, 0.03), rng)),
        (0.06, lambda c: scan_artifacts.add_noise(c, uniform(0.004, 0.014), rng)),
        (
            1 if is_simulated else 0.45,
            lambda c: scan_artifacts.add_noise(c, spacing * uniform(0.03, 0.55), rng),
        ),
        (
            0.12,
            lambda c: scan_artifacts.add_outliers(
                c, int(len(c.points) * uniform(0.002, 0.05)), rng
            ),
        ),
    ]
    cloud = augmentation.apply_transforms(cloud, removals, rng, has_enough_points)
    return augmentation.apply_transforms(cloud, noise, rng)


def _split_stem_and_leaves(
    points: np.ndarray, instance: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    groups = group_indices(instance)
    return points[groups[STEM]], [points[rows] for rows in groups[FIRST_ORGAN:] if len(rows)]


def _normalize_scale(cloud: LabelledPoints) -> LabelledPoints:
    plant_points = cloud.points[cloud.instance != NOT_PLANT]
    return cloud._replace(points=cloud.points / compute_rms_radius(plant_points))


def _label_ears_and_tassel(cloud: LabelledPoints) -> LabelledPoints:
    """Relabel the stem points of a mature plant as possible or certain ear and tassel points."""
    stem_rows = np.flatnonzero(cloud.organ == Organ.STEM)
    xy, z = cloud.points[stem_rows, :2], cloud.points[stem_rows, 2]
    if z.max() < 0.85 * cloud.points[:, 2].max():
        return cloud
    # Fit the stalk's centre line by trimmed least squares.
    is_inlier = np.ones(len(stem_rows), np.bool_)
    for _ in range(5):
        coefficients = np.polynomial.polynomial.polyfit(z[is_inlier], xy[is_inlier], 4)
        residuals = np.linalg.norm(xy - np.polynomial.polynomial.polyval(z, coefficients).T, axis=1)
        is_inlier = residuals <= np.quantile(residuals, 0.6)
    radius = np.median(residuals[z < 0.25 * z.max()])
    top_collar_height = max(
        collar[2] for collar in find_collars(*_split_stem_and_leaves(cloud.points, cloud.instance))
    )
    in_tassel_zone = z > top_collar_height
    in_ear_zone = (z > 0.15 * z.max()) & (z < 0.8 * top_collar_height)
    organ = cloud.organ.copy()
    organ[stem_rows[in_tassel_zone]] = STEM_OR_TASSEL
    organ[stem_rows[in_ear_zone & (residuals > 1.2 * radius)]] = STEM_OR_EAR
    organ[stem_rows[in_ear_zone & (residuals > 3 * radius)]] = Organ.EAR
    organ[stem_rows[in_tassel_zone & (residuals > 2.5 * radius)]] = Organ.TASSEL
    return cloud._replace(organ=organ)
