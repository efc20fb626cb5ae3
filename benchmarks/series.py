"""Real and simulated series, each scan in a random pose, from true labels and from segmentation."""

from collections.abc import Iterable, Iterator
from copy import copy
from functools import cached_property
from itertools import groupby
from pathlib import Path
from zlib import crc32

import numpy as np

import phytomer
from benchmarks.common import DATA_DIRECTORY, FOLD_DIRECTORY, HELD_OUT_MODELS
from phytomer.api.track import describe_plant
from phytomer.cloud import FIRST_ORGAN
from phytomer.evaluation.tracking_metrics import match_leaves
from phytomer.settings.shoots import GrowthSettings
from phytomer.simulate.growth import simulate_series
from phytomer.simulate.scan_artifacts import sample_rotation
from phytomer.tracking.descriptors import ScanDescriptor
from phytomer.tracking.matching import load_matcher
from phytomer.tracking.series import DatedScan, SeriesResult, analyze_series

CROP_SERIES, FOLD_COUNT = ("sorghum", "tobacco", "tomato"), 3
# The dates and the days between them of successive simulated subjects.
SIMULATED_SCHEDULES = ((10, 1), (12, 2), (8, 2), (14, 4))
# By subject, the cross-validation model of the segmentation that saw none of its dates.
SUBJECT_MODELS = {
    Path(name).name.rpartition("_D")[0]: path for name, path in HELD_OUT_MODELS.items()
}

type LabelledPoints = tuple[np.ndarray, np.ndarray]


class Subject:
    """One subject's scans, labelled by the truth or, if `is_segmented`, by `phytomer.segment`."""

    def __init__(
        self,
        dataset: str,
        name: str,
        clouds: dict[int, LabelledPoints],
        is_segmented: bool,
        units: str = "mm",
    ) -> None:
        self.dataset, self.name, self.is_segmented = dataset, name, is_segmented
        model = SUBJECT_MODELS.get(name)
        self.scans: list[DatedScan] = []
        self.matches: list[dict[int, int | None]] = []
        rng = np.random.default_rng(list(name.encode()))
        for day, (points, ground_truth) in clouds.items():
            points = points @ sample_rotation(rng) + rng.normal(0, 100, 3)
            numbers = np.append([0, 1], FIRST_ORGAN + rng.permutation(ground_truth.max()))
            if is_segmented:
                crop = dataset if dataset in CROP_SERIES else "maize"
                try:
                    plant = phytomer.segment(points, crop=crop, model=model, units=units)
                except phytomer.CloudError:  # All its leaves count as not found.
                    self.scans.append(DatedScan(day, {"unit": "cm"}, [], None))
                    self.matches.append(match_leaves(0 * ground_truth, ground_truth))
                    continue
            else:
                cloud = phytomer.Cloud(points, fields={"instance": numbers[ground_truth]})
                plant = phytomer.measure(cloud, units=units)
            self.scans.append(DatedScan(day, plant.traits, plant.organs, describe_plant(plant)))
            self.matches.append(match_leaves(plant.instance, ground_truth))

    @property
    def fold(self) -> int | None:
        """The matcher's cross-validation fold that holds out this subject, if it is in one."""
        return crc32(self.name.encode()) % FOLD_COUNT if self.dataset in CROP_SERIES else None

    @cached_property
    def descriptors(self) -> list[ScanDescriptor]:
        return [ScanDescriptor.deserialize(scan.descriptor) for scan in self.scans]

    def select_alternate_dates(self) -> Subject:
        """Return a copy that has the first scan, and every second one after it."""
        subject = copy(self)
        subject.scans, subject.matches = self.scans[::2], self.matches[::2]
        return subject

    def track_leaves(self) -> SeriesResult:
        """Track with a matcher that was not trained on this subject."""
        matcher = None if self.fold is None else load_matcher(get_matcher_path(self.fold))
        return analyze_series(self.scans, matcher)


def get_matcher_path(fold: int) -> Path:
    """Return the path of the matcher that was trained without the subjects of `fold`."""
    return FOLD_DIRECTORY / f"matcher-{fold + 1}.npz"


def read_series(dataset: str) -> Iterator[tuple[str, dict[int, LabelledPoints]]]:
    """Yield each subject of `series/dataset`, with its points and reference labels by day."""
    paths = sorted((DATA_DIRECTORY / "series" / dataset).glob("*.ply"))
    for name, subject_paths in groupby(paths, lambda path: path.stem.rpartition("_D")[0]):
        clouds = {int(path.stem.rpartition("_D")[2]): phytomer.read(path) for path in subject_paths}
        field = "predicted" if dataset == "maize-voxels" else "instance"
        yield name, {day: (c.points, c.get_field(field).astype(int)) for day, c in clouds.items()}


def load_subjects(datasets: Iterable[str]) -> Iterator[Subject]:
    """Yield each subject of the real `datasets` twice: with its true labels, and segmented."""
    for dataset in datasets:
        for name, clouds in read_series(dataset):
            yield from (
                Subject(dataset, name, clouds, is_segmented) for is_segmented in (False, True)
            )


def select_simulated_crop(seed: int) -> str:
    """Return the crop of the simulated subject `seed`: a third are sorghum."""
    return "maize" if seed % 3 else "sorghum"


def simulate_subjects(seeds: Iterable[int]) -> Iterator[Subject]:
    """Yield a simulated subject for each of `seeds` twice, as `load_subjects` does."""
    for seed in seeds:
        dates, interval = SIMULATED_SCHEDULES[seed % len(SIMULATED_SCHEDULES)]
        series = simulate_series(GrowthSettings(seed, select_simulated_crop(seed), dates, interval))
        clouds = {day: (plant.cloud.points, plant.instance) for day, plant in series.items()}
        for is_segmented in (False, True):
            yield Subject("simulated", f"seed-{seed}", clouds, is_segmented, "cm")
