"""What a finished run leaves behind, so that its outputs can be rewritten without its inputs."""

import json
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any

from phytomer import __version__
from phytomer.batch.job import Job
from phytomer.batch.metadata import Metadata
from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.tasks.base import Task
from phytomer.batch.tasks.registry import create_task
from phytomer.errors import ReadError
from phytomer.io.atomic import write_text
from phytomer.traits.table import Row

# Cached results hold for one version only, and so does the record that points at them.
RECORD_KEY = f"record-{__version__}"


@dataclass
class RunRecord:
    """One run of `task` into `directory`. The dicts are by name."""

    directory: OutputDirectory
    task: Task[Any]
    metadata: Metadata
    subtitle: str = ""
    """Replaces the report's own."""
    jobs: dict[str, Job] = field(default_factory=dict)
    """Those that succeeded."""
    plants: list[Row] = field(default_factory=list)
    """The rows as their jobs gave them."""
    extra_columns: dict[str, Row] = field(default_factory=dict)
    """What the run adds to a job's row: its source, and its position in a plot."""
    plot_warnings: dict[str, str] = field(default_factory=dict)
    """The warnings about how a plant was cut from its plot."""
    schemas: dict[str, None] = field(default_factory=dict)
    plot_maps: list[dict[str, Any]] = field(default_factory=list)

    def find_job(self, name: str) -> Job | None:
        """Return the job whose cloud has the labels of the plant `name`: its own, or its plot's."""
        return self.jobs.get(name) or self.jobs.get(name.rpartition("/")[0])

    def save(self) -> None:
        """Write this record to its directory."""
        task_indices: dict[str, int] = {}

        def index_task(task: Task[Any]) -> int:
            description = json.dumps([task.settings.command, vars(task.settings)])
            return task_indices.setdefault(description, len(task_indices))

        def describe_job(job: Job) -> dict[str, Any]:
            source, root = job.source, self.directory.path
            source = source.relative_to(root) if source.is_relative_to(root) else source
            return vars(job) | {
                "source": str(source),
                "task": index_task(job.task),
                "directory": None,
            }

        stored = {item.name: getattr(self, item.name) for item in fields(self)} | {
            "directory": None,
            "task": index_task(self.task),
            "metadata": [self.metadata.spreadsheet, self.metadata.values],
            "jobs": list(map(describe_job, self.jobs.values())),
            "tasks": list(task_indices),
        }
        write_text(get_record_path(self.directory), json.dumps(stored))

    @classmethod
    def load(cls, directory: OutputDirectory) -> RunRecord:
        """Read the record of `directory`. Raises `ReadError` if its last run did not finish."""
        try:
            stored = json.loads(get_record_path(directory).read_bytes())
        except (OSError, ValueError) as error:
            raise ReadError(
                f"the last run into {directory.path} did not finish; resume it"
            ) from error
        descriptions = stored.pop("tasks")
        load_task = cache(lambda index: create_task(*json.loads(descriptions[index])))
        jobs = {}
        for values in stored["jobs"]:
            values |= {
                "source": directory.path / values["source"],
                "task": load_task(values["task"]),
            }
            jobs[values["name"]] = Job(**values | {"directory": directory})
        stored |= {"task": load_task(stored["task"]), "metadata": Metadata(*stored["metadata"])}
        return cls(**stored | {"directory": directory, "jobs": jobs})


def get_record_path(directory: OutputDirectory) -> Path:
    """Return the record's path. It exists from the end of one run to the start of the next."""
    return directory.get_state_path(RECORD_KEY)
