"""The output directory of a training run, which only the same run may resume."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from phytomer.errors import SettingError
from phytomer.io.run_directory import open_run_directory, read_run_command
from phytomer.settings.base import Settings


@contextmanager
def open_training_run(
    directory: Path, command: str, settings: Settings, paths: list[Path], data_digest: str
) -> Iterator[Path]:
    """Lock `directory` for `command` on the files `paths`, and yield its checkpoint directory.

    Raises `SettingError` if it has the checkpoints or the model of a run with another
    `data_digest`, or with other `settings` than the device.
    """
    checkpoint_directory, values = directory / "checkpoints", asdict(settings)
    if read_run_command(directory) == command:
        previous = json.loads((directory / "run.json").read_bytes())
        has_same_settings = previous["settings"] | {"device": values["device"]} == values
        is_same_run = has_same_settings and previous["data"] == data_digest
        has_conflict = not is_same_run and checkpoint_directory.exists()
    else:
        has_conflict = (directory / "model.npz").exists()
    if has_conflict:
        raise SettingError(
            f"{directory} contains a training run with other plants or settings; "
            "choose another --output directory"
        )
    with open_run_directory(directory, command, values, paths, data=data_digest):
        yield checkpoint_directory
