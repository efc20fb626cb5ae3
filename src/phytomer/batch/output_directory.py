"""The paths inside an output directory."""

from dataclasses import dataclass
from pathlib import Path

from phytomer.io.input_names import hash_name
from phytomer.io.run_directory import (
    CORRECTIONS,
    EXPORT_DIRECTORY,
    SINGLE_PLANTS,
    SUPERSEDED,
    WORK_DIRECTORY,
    extend_path_limit,
)


@dataclass(frozen=True)
class OutputDirectory:
    """An output directory. Each `name` is an input's name in the tables."""

    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", extend_path_limit(self.path))  # The dataclass is frozen.

    def get_cloud_path(self, name: str) -> Path:
        """Return the path of a labelled cloud: the prediction, or the user's correction of it."""
        return self.path / "clouds" / f"{name}.ply"

    def get_superseded_path(self, name: str) -> Path:
        """Return where an outdated prediction stays until its input is processed successfully."""
        return self.path / SUPERSEDED / f"{name}.ply"

    def get_correction_directory(self, scan_digest: str) -> Path:
        """Return the directory for the corrections of the scan whose content has `scan_digest`."""
        return self.path / CORRECTIONS / (scan_digest[:16] or "unknown")

    def get_decisions_path(self) -> Path:
        """Return the file of the accepted plants and the track edits."""
        return self.path / CORRECTIONS / "decisions.json"

    def get_history_directory(self, name: str) -> Path:
        """Return the directory for a plant's undo steps in the app, and its prediction's result."""
        return self.path / WORK_DIRECTORY / "history" / hash_name(name)

    def get_single_plant_path(self, name: str) -> Path:
        """Return the path of the unlabelled cloud of a plant that was cut from a plot."""
        return self.path / SINGLE_PLANTS / f"{name}.ply"

    def list_single_plants(self, plot_name: str) -> list[Path]:
        """Return the existing single-plant clouds of the plot `plot_name`."""
        paths = (self.path / SINGLE_PLANTS / plot_name).glob("*.ply")
        return sorted(path for path in paths if path.stem.isdigit())

    def get_camera_directory(self, name: str) -> Path:
        """Return the directory for the COLMAP model of the input `name`."""
        return self.path / "cameras" / name

    def get_stage_directory(self, name: str) -> Path:
        """Return the directory for the cached stages of a reconstruction."""
        return self.path / WORK_DIRECTORY / hash_name(name)

    def get_result_path(self, name: str) -> Path:
        """Return the path of an input's entry in the result cache."""
        return self.get_stage_directory(name).with_suffix(".json")

    def get_reference_path(self, scan_digest: str) -> Path:
        """Return the copy of the cloud written for some footage, which identifies its edits."""
        return self.path / WORK_DIRECTORY / "references" / f"{scan_digest[:16]}.ply"

    def get_series_path(self, subject: str) -> Path:
        """Return the path of the cached tracks and growth traits of `subject`."""
        return self.path / WORK_DIRECTORY / "series" / f"{hash_name(subject)}.json"

    def get_export_path(self, name: str, file_format: str) -> Path:
        """Return the path of a plant's meshes or topology in `file_format`."""
        return self.path / EXPORT_DIRECTORY / f"{name}.{file_format}"

    def get_outdated_marker_path(self) -> Path:
        """Return the file that exists from a change in the app until the tables include it."""
        return self.get_state_path("outdated")

    def get_state_path(self, key: str) -> Path:
        """Return the path of the disposable JSON state that runs share under `key`."""
        return self.path / WORK_DIRECTORY / "state" / f"{key}.json"
