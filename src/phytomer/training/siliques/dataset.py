"""Silique samples: the user's labelled plants, and simulated ones with scanner artifacts."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from phytomer.cloud import Cloud, Organ
from phytomer.geometry.transforms import compute_canonical_frame
from phytomer.labels import read_silique_labels
from phytomer.settings.base import LabelSettings
from phytomer.settings.siliques import RapeseedSettings
from phytomer.simulate import pot_and_ground, scan_artifacts
from phytomer.simulate.foliage import build_broad_leaf
from phytomer.simulate.morphology import sample_morphology
from phytomer.simulate.rapeseed import Rapeseed
from phytomer.simulate.rapeseed_scans import build_rapeseed_from_settings, scan_plant
from phytomer.simulate.surfaces import LabelledPoints, sample_surfaces
from phytomer.training import augmentation
from phytomer.training.dataset import Dataset, TrainingSample

ARABIDOPSIS_FRACTION, ROSETTE_FRACTION = 0.4, 0.05


def build_silique_dataset(settings: LabelSettings) -> Dataset:
    """Return the dataset of `train`, which reads the label fields named in `settings`."""
    return Dataset(
        partial(_convert_cloud, settings), _simulate_sample, _augment_sample, unaugmented_count=1
    )


def _convert_cloud(settings: LabelSettings, cloud: Cloud, _path: Path) -> TrainingSample:
    organ, instance, has_binary_labels = read_silique_labels(cloud, settings)
    return TrainingSample(
        LabelledPoints(cloud.points, organ, instance), has_binary_labels=has_binary_labels
    )


def _augment_sample(sample: TrainingSample, rng: np.random.Generator) -> LabelledPoints:
    """Normalize `sample` to unit RMS radius, then scale and translate it as Qiao et al. do."""
    frame, _ = compute_canonical_frame(sample.cloud.points)
    points = (sample.cloud.points - frame.origin) / frame.scale
    return sample.cloud._replace(points=augmentation.scale_and_translate(points, rng))


def _simulate_sample(seed: int) -> TrainingSample:
    """Simulate a scan of a small plant: the networks' receptive field spans few siliques."""
    rng = np.random.default_rng([2, seed])
    if rng.random() < ROSETTE_FRACTION:
        return TrainingSample(_simulate_rosette(rng))
    is_arabidopsis = rng.random() < ARABIDOPSIS_FRACTION
    silique_count = int(np.exp(rng.uniform(np.log(14), np.log(60 if is_arabidopsis else 130))))
    is_stereo = rng.random() < (0.55 if is_arabidopsis else 0.3)
    is_thickened = rng.random() < (0.2 if is_stereo or not is_arabidopsis else 0.8)
    thickening = rng.uniform(0, 1.3 if is_arabidopsis else 0.45) * is_thickened
    width_factor = 1 + 2 * thickening

    def sample_zero_inflated(probability: float, maximum: float) -> float:
        """Return a uniform value up to `maximum` with `probability`, and otherwise 0."""
        return float(rng.uniform(0, maximum) * (rng.random() < probability))

    settings = RapeseedSettings(
        siliques=silique_count,
        branches=int(rng.integers(min(12, silique_count // 8) + 1)) if rng.random() < 0.5 else None,
        leaves=int(sample_zero_inflated(0.8 if is_arabidopsis else 0.3, 14)),
        pot=rng.random() < 0.15,
        spacing=min(rng.triangular(0.12, 0.25, 0.42) * width_factor, 1),
        noise=rng.triangular(0, 0.05, 0.2) * width_factor * (1 if thickening < 0.3 else 0.6),
        holes=sample_zero_inflated(0.8, 0.5),
        thickening=thickening,
        lost_pedicels=min(sample_zero_inflated(0.35, 1.3), 1),
        views=int(rng.integers(1, 6)) if rng.random() < 0.3 else None,
        strays=sample_zero_inflated(0.7, 0.012),
    )
    morphology = replace(
        sample_morphology(rng, is_arabidopsis), resolve_collisions=rng.random() < 0.5
    )
    if is_arabidopsis and rng.random() < 0.6:  # Young siliques are hardly wider than pedicels.
        width = morphology.length / rng.uniform(14, 34)
        pedicel_width, stalk_width = width * rng.uniform((0.45, 0.6), (0.95, 2.3))
        morphology = replace(
            morphology, width=width, pedicel_width=pedicel_width, stalk_width=stalk_width
        )
    if rng.random() < 0.08:  # Siliques that are appressed to their branch.
        morphology = replace(
            morphology, upturn_angle=morphology.pedicel_angle - rng.uniform(0.05, 0.4)
        )
    if rng.random() < 0.25:  # Stems must be recognized without crowded siliques around them.
        morphology = replace(
            morphology, internode_length=morphology.internode_length * rng.uniform(1, 2)
        )
    plant = build_rapeseed_from_settings(settings, rng, morphology)
    if is_stereo:
        _flatten_siliques(plant, rng)
    scan = scan_plant(plant, settings, rng, thickening > 0.2 or rng.random() < 0.5)
    width = morphology.width * width_factor
    cloud = _add_scanner_artifacts(
        scan.cloud._replace(instance=scan.tube_index + 1), width, is_stereo, rng
    )
    return TrainingSample(cloud, tube_axes=scan.axes, silique_radius=width / 2)


def _flatten_siliques(plant: Rapeseed, rng: np.random.Generator) -> None:
    """Flatten random siliques in place: one camera orbit leaves their depth unconstrained."""
    fraction, max_factor = rng.uniform(0.05, 0.5), 1.9 if plant.morphology.length > 3 else 3.2
    for index, organ in enumerate(tube.organ for tube in plant.tubes):
        if organ == Organ.SILIQUE and rng.random() < fraction:
            width_factor, depth_factor = rng.uniform(1.1, max_factor), rng.uniform(0.3, 1)
            # The preceding tube is the silique's pedicel.
            plant.tubes[index - 1 : index + 1] = [
                tube._replace(
                    radii=tube.radii * width_factor, axis_ratio=depth_factor / width_factor
                )
                for tube in plant.tubes[index - 1 : index + 1]
            ]


def _add_scanner_artifacts(
    cloud: LabelledPoints, width: float, is_stereo: bool, rng: np.random.Generator
) -> LabelledPoints:
    """Add uneven density, waviness and surface noise at the scale of the silique `width`."""
    uniform = rng.uniform
    transforms: augmentation.Transforms = [
        (
            0.3,
            lambda c: augmentation.subsample_unevenly(
                c, 1, uniform(0.2, 0.8), width * uniform(3, 60), rng
            ),
        ),
        (0.3, lambda c: augmentation.displace_smoothly(c, width * uniform(0, 0.1), 3 * width, rng)),
        (
            0.25,
            lambda c: augmentation.add_surface_noise(
                c, uniform(0, 0.03), width * uniform(1, 4), rng
            ),
        ),
        (0.3, lambda c: augmentation.crop_bottom(c, uniform(0, 0.15))),
        (is_stereo, lambda c: augmentation.add_stereo_artifacts(c, width, rng)),
    ]
    return augmentation.apply_transforms(cloud, transforms, rng)


def _simulate_rosette(rng: np.random.Generator) -> LabelledPoints:
    """Simulate a scan of a young plant that has leaves and petioles, and no siliques or tubes."""
    surfaces = [
        surface
        for instance in range(2, 2 + rng.integers(3, 12))
        for surface in build_broad_leaf(rng, rng.normal(0, 0.03, 3), rng.uniform(0.25, 1), instance)
    ]
    if rng.random() < 0.5:
        surfaces += pot_and_ground.sample_pot(rng, rng.uniform(0.1, 0.3))
    point_count = int(np.exp(rng.uniform(np.log(2000), np.log(25_000))))
    cloud = scan_artifacts.cut_holes(
        sample_surfaces(surfaces, point_count, rng), int(rng.integers(12)), 0.05, rng
    )
    cloud = scan_artifacts.add_noise(cloud, rng.uniform(0, 0.6) / np.sqrt(point_count), rng)
    cloud = augmentation.add_surface_noise(cloud, rng.uniform(0, 0.02), 0.05, rng)
    return cloud._replace(instance=np.zeros_like(cloud.instance))
