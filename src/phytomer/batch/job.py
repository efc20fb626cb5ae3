"""A job, which is one task for one input, and its result."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phytomer.batch.output_directory import OutputDirectory
from phytomer.traits.table import Row

if TYPE_CHECKING:
    from phytomer.batch.tasks.base import Task


@dataclass(frozen=True)
class Job:
    """One input of a run. Its paths are absolute, since a worker may run in any directory."""

    name: str
    source: Path
    directory: OutputDirectory
    task: Task[Any]
    scan_digest: str = ""
    """The digest of the source's content, which identifies the scan; empty if it is unreadable."""
    source_stats: list[Any] = field(default_factory=list)
    """The source's file statistics from before `scan_digest` was computed."""
    dependency_digest: str = ""
    """The digest of the files that the settings name, such as a model."""
    plot_digest: str = ""
    """For a plant that was cut from a plot, the plot's `scan_digest`."""
    correction_units: str | None = None
    """For footage, the units in which the cloud in the output directory was written."""
    is_dated: bool = False
    """Whether the user's columns give the scan a time, so that its leaves will be tracked."""

    @property
    def cloud_path(self) -> Path:
        """The job's labelled cloud in the output directory."""
        return self.directory.get_cloud_path(self.name)


@dataclass
class JobResult:
    """The table rows of one job."""

    plants: list[Row]
    """One row, or for a plot one for each plant."""
    organs: list[Row] = field(default_factory=list)
    schemas: list[str] = field(default_factory=list)
    """The keys of the table schemas that the rows need; empty if the job failed."""
    plot_map: dict[str, Any] | None = None
    branches: list[Row] = field(default_factory=list)
    descriptor: dict[str, Any] | None = None
    """The serialized `ScanDescriptor` of a plant with leaves, if the job `is_dated`."""
    scan_settings: dict[str, Any] = field(default_factory=dict)
    """The `units`, `up` and `base` with which the plant was measured, for `export`."""

    def without_details(self) -> JobResult:
        """Return only what a run keeps in memory; the rest stays in the result cache."""
        return JobResult(self.plants, schemas=self.schemas, plot_map=self.plot_map)
