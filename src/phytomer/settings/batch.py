"""The settings of a run over many inputs, each command's full settings, and settings files."""

import json
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from phytomer.errors import SettingError
from phytomer.settings.base import MeasureSettings, Settings, define_setting
from phytomer.settings.plots import SplitSettings
from phytomer.settings.reconstruction import ReconstructSettings
from phytomer.settings.shoots import SegmentSettings
from phytomer.settings.siliques import CountSettings


@dataclass(frozen=True)
class BatchSettings(Settings):
    """Settings that change no plant's result."""

    command: ClassVar[str]

    metadata: str | None = define_setting(
        None,
        "A CSV or Excel spreadsheet whose columns join the tables on its column plant. The "
        "columns units, plant_height, pot_diameter and exclude also set those for each input.",
    )
    pattern: str | None = define_setting(
        None, "Take columns from the ends of the inputs' paths, such as '{date}/{id}'."
    )
    jobs: int | None = define_setting(
        None, "Inputs to process in parallel. Default: one for each core.", bounds=(1, 1024)
    )
    scheduler: str | None = define_setting(
        None, "The address of a Dask scheduler whose workers see the same files. Default: none."
    )


@dataclass(frozen=True)
class SegmentCommand(BatchSettings, ReconstructSettings, SegmentSettings):
    """The settings of `phytomer segment`."""

    command = "segment"

    plot: bool = define_setting(False, "Each input is a plot: split it into single plants first.")


@dataclass(frozen=True)
class CountCommand(BatchSettings, ReconstructSettings, CountSettings):
    """The settings of `phytomer count`."""

    command = "count"


@dataclass(frozen=True)
class MeasureCommand(BatchSettings, MeasureSettings):
    """The settings of `phytomer measure`."""

    command = "measure"


@dataclass(frozen=True)
class ReconstructCommand(BatchSettings, ReconstructSettings):
    """The settings of `phytomer reconstruct`."""

    command = "reconstruct"


@dataclass(frozen=True)
class SplitCommand(BatchSettings, SplitSettings):
    """The settings of `phytomer split`."""

    command = "split"


def read_config(path: Path, command: str) -> dict[str, Any]:
    """Read the options for `command` from a `run.json`, or from TOML.

    In TOML, a table named after the command overrides the top-level keys.
    """
    try:
        data = path.read_bytes()
        if path.suffix.lower() != ".json":
            document = tomllib.loads(data.decode(json.detect_encoding(data)))
            options = {key: value for key, value in document.items() if not isinstance(value, dict)}
            options |= document.get(command, {})
        elif (manifest := json.loads(data))["command"] == command:
            options = manifest["settings"] | {"inputs": manifest.get("inputs")}
            if options.get("method") == "auto":  # The unused ones hold that version's defaults.
                settings = (*fields(SegmentSettings), *fields(CountSettings))
                options |= {item.name: None for item in settings if item.metadata["published"]}
        else:
            raise SettingError(f"{path} is a run of {manifest['command']}, not of {command}")
    except OSError as error:
        raise SettingError(f"{path}: {error.strerror}") from error
    except (KeyError, TypeError) as error:
        raise SettingError(f"{path} is not a run.json of phytomer") from error
    except (tomllib.TOMLDecodeError, json.JSONDecodeError, UnicodeError) as error:
        raise SettingError(f"{path} cannot be read: {error}") from error
    return {
        key.lower().replace("-", "_"): value for key, value in options.items() if value is not None
    }
