"""Writing of simulated plants, with their ground truth, as files."""

from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import numpy as np

from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.tables import write_tables
from phytomer.cloud import Cloud
from phytomer.errors import SettingError
from phytomer.io import WRITERS, read, write
from phytomer.io.formats.ply import has_valid_checksum, write_with_checksum
from phytomer.io.run_directory import (
    open_run_directory,
)
from phytomer.settings.shoots import GrowthSettings, MaizeSettings
from phytomer.settings.siliques import RapeseedSettings
from phytomer.simulate.growth import simulate_series
from phytomer.simulate.scans import SimulatedPlant, simulate_maize, simulate_rapeseed
from phytomer.traits.schema import SCHEMAS

type PlantSettings = MaizeSettings | RapeseedSettings
# The growth rate in each simulated treatment, relative to the control.
TREATMENT_VIGORS = {"control": 1.0, "drought": 0.7}


def write_simulations(output: Path, settings: PlantSettings, count: int) -> None:
    """Write one cloud if `output` names a file; otherwise `count` clouds and their true traits."""
    if output.suffix.lower() in WRITERS:
        if count > 1:
            raise SettingError(f"{output} holds one plant; name a directory for {count}")
        write_simulation(output, settings)
        return
    crop, schema = (
        ("maize", "shoot") if isinstance(settings, MaizeSettings) else ("rapeseed", "canopy")
    )
    directory, plants, organs, branches = OutputDirectory(output), [], [], []
    with open_run_directory(output, f"simulate {crop}", asdict(settings) | {"count": count}):
        for seed in range(settings.seed, settings.seed + count):
            name = f"{crop}-{seed}"
            plant = write_simulation(
                directory.get_cloud_path(name), replace(settings, seed=seed), with_checksum=True
            )
            plants.append(plant.traits | {"plant": name, "source": "simulated", "status": "ok"})
            organs += [row | {"plant": name} for row in plant.organs]
            branches += [row | {"plant": name} for row in plant.branches]
        row_keys = [row["plant"] for row in plants]
        write_tables(directory, SCHEMAS[schema], plants, organs, row_keys, branches)


def write_simulation(
    path: Path, settings: PlantSettings, with_checksum: bool = False
) -> SimulatedPlant:
    """Simulate one plant and write it to `path`, unless that could overwrite a user's scan."""
    simulate = simulate_maize if isinstance(settings, MaizeSettings) else simulate_rapeseed
    plant = simulate(**asdict(settings))
    _write_cloud(path, plant.cloud, with_checksum)
    return plant


def write_growth_experiment(output: Path, settings: GrowthSettings, count: int) -> None:
    """Write the series of `count` plants for each of `TREATMENT_VIGORS` to `output`."""
    subjects = product(TREATMENT_VIGORS.items(), range(1, count + 1))
    for index, ((treatment, vigor), number) in enumerate(subjects):
        seed = (settings.seed + index) % 2**32
        for day, plant in simulate_series(replace(settings, seed=seed), vigor).items():
            name = f"{settings.crop}_{treatment}_plant{number}_D{day:02}.ply"
            _write_cloud(output / name, plant.cloud, with_checksum=False)


def _write_cloud(path: Path, cloud: Cloud, with_checksum: bool) -> None:
    if not path.exists() or (with_checksum and has_valid_checksum(path)):
        (write_with_checksum if with_checksum else write)(path, cloud)
    elif not np.array_equal(read(path).points, cloud.points):
        raise SettingError(f"{path} exists already; delete it or choose another name")
