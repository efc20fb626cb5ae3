"""The dataset of every network: labelled files and simulated plants, as example files on disk.

A source is a file or a simulation seed, and gives one `TrainingSample`. Each augmented copy of a
sample gives one example per network: its input and targets. A manifest maps each source to its
number of copies.
"""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from phytomer.cloud import Cloud
from phytomer.errors import CloudError
from phytomer.io import read
from phytomer.io.input_discovery import discover_inputs
from phytomer.simulate.rapeseed_scans import TubeAxes
from phytomer.simulate.surfaces import LabelledPoints

# Each job loads its source once; the limit spreads a source with many copies over the workers.
MAX_COPIES_PER_JOB = 32
NO_TUBE_AXES = TubeAxes(np.zeros((1, 3)), np.zeros(1), np.zeros(1))

type Source = Path | int
type ExampleBuilder = Callable[[TrainingSample, np.random.Generator], dict[str, Any]]


class TrainingSample(NamedTuple):
    """One labelled plant.

    With `has_binary_labels`, the labels only separate siliques from the rest. Only simulated
    plants with siliques have `tube_axes` and a `silique_radius`, in the cloud's unit; the instance
    of their points is the index of the tube plus 1, or 0 for a point on no tube. Without
    `has_instances`, all leaves of a shoot are one instance. `soil_points` (M, 3) are the background
    of another scan, for the augmentation to add.
    """

    cloud: LabelledPoints
    crop: str = ""
    is_simulated: bool = False
    has_binary_labels: bool = False
    tube_axes: TubeAxes = NO_TUBE_AXES
    silique_radius: float = 0.0
    has_instances: bool = True
    soil_points: np.ndarray | None = None


class ExampleWriter[SourceType](ABC):
    """Writes augmented examples. The first `unaugmented_count` copies of a sample are unchanged."""

    unaugmented_count: int = 0

    @abstractmethod
    def load_sample(self, source: SourceType) -> TrainingSample:
        """Read or simulate the plant of `source`."""

    @abstractmethod
    def augment_copy(self, sample: TrainingSample, rng: np.random.Generator) -> LabelledPoints:
        """Return a randomly augmented copy of the cloud of `sample`."""

    def write_examples(
        self,
        manifest: dict[SourceType, int],
        build_examples: ExampleBuilder,
        directory: Path,
        map_jobs: Callable[..., Iterable[None]] = map,
    ) -> dict[SourceType, list[Path]]:
        """Write the examples of `manifest` to `directory`; return their path stems by source.

        Thousands of examples do not fit in a laptop's memory. `build_examples` returns one example
        per network name. The result is the same if `map_jobs` is a process pool's `map`.
        """
        stems = {
            source: [directory / f"{source_index}-{copy}" for copy in range(copy_count)]
            for source_index, (source, copy_count) in enumerate(manifest.items())
        }
        jobs = [
            (source_index, source, copies)
            for source_index, source in enumerate(stems)
            for copies in batched(enumerate(stems[source]), MAX_COPIES_PER_JOB, strict=False)
        ]
        list(map_jobs(partial(self._write_copies, build_examples), *zip(*jobs, strict=True)))
        return stems

    def _write_copies(
        self,
        build_examples: ExampleBuilder,
        source_index: int,
        source: SourceType,
        copies: Iterable[tuple[int, Path]],
    ) -> None:
        """Write the examples of `source` for each copy index and path stem in `copies`."""
        sample = self.load_sample(source)
        for copy, stem in copies:
            rng = np.random.default_rng([3, source_index, copy])
            is_augmented = copy >= self.unaugmented_count
            cloud = self.augment_copy(sample, rng) if is_augmented else sample.cloud
            for name, example in build_examples(sample._replace(cloud=cloud), rng).items():
                stem.with_suffix(f".{name}").write_bytes(pickle.dumps(example))


@dataclass(frozen=True)
class Dataset(ExampleWriter[Source]):
    """A dataset of files and simulation seeds, defined by three functions."""

    convert_cloud: Callable[[Cloud, Path], TrainingSample]
    simulate_sample: Callable[[int], TrainingSample]
    augment_sample: Callable[[TrainingSample, np.random.Generator], LabelledPoints]
    unaugmented_count: int = 0

    def discover_files(self, inputs: list[Path]) -> list[Path]:
        """Return the labelled files in `inputs`, and load each so that a bad one fails early."""
        # Sorted, so that the model does not depend on the order of the arguments.
        paths = sorted(discover_inputs(inputs, labelled=True).values(), key=Path.as_posix)
        for path in paths:
            self.load_sample(path)
        return paths

    def load_sample(self, source: Source) -> TrainingSample:
        """Read the file `source`, or simulate the plant with the seed `source`."""
        if isinstance(source, int):
            return self.simulate_sample(source)._replace(is_simulated=True)
        return read_sample(source, lambda cloud: self.convert_cloud(cloud, source))

    def augment_copy(self, sample: TrainingSample, rng: np.random.Generator) -> LabelledPoints:
        return self.augment_sample(sample, rng)


def read_sample(path: Path, convert_cloud: Callable[[Cloud], TrainingSample]) -> TrainingSample:
    """Read the cloud at `path` and convert it. A `CloudError` gains the path as a prefix."""
    cloud = read(path)
    try:
        return convert_cloud(cloud)
    except CloudError as error:
        raise CloudError(f"{path}: {error}") from error


@dataclass(frozen=True)
class ExampleFiles(Sequence[Any]):
    """The examples of `network_name` that `Dataset.write_examples` wrote, read on access."""

    network_name: str
    stems: list[Path]

    def __len__(self) -> int:
        return len(self.stems)

    def __getitem__(self, index: Any) -> Any:
        return pickle.loads(self.stems[index].with_suffix(f".{self.network_name}").read_bytes())
