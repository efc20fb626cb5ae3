"""The task and the settings of each command, by the command's name."""

from typing import Any

from phytomer.batch.tasks.base import Task
from phytomer.batch.tasks.labelling import CountTask, MeasureTask, SegmentTask
from phytomer.batch.tasks.reconstruct import ReconstructTask
from phytomer.batch.tasks.split import SplitTask
from phytomer.settings.batch import (
    BatchSettings,
    CountCommand,
    MeasureCommand,
    ReconstructCommand,
    SegmentCommand,
    SplitCommand,
)

TASKS: dict[str, tuple[type[Task[Any]], type[BatchSettings]]] = {
    "segment": (SegmentTask, SegmentCommand),
    "count": (CountTask, CountCommand),
    "measure": (MeasureTask, MeasureCommand),
    "reconstruct": (ReconstructTask, ReconstructCommand),
    "split": (SplitTask, SplitCommand),
}


def create_task(command: str, options: dict[str, Any]) -> Task[Any]:
    """Return the task of `command` with the settings `options`."""
    task_class, settings_class = TASKS[command]
    return task_class(settings_class.from_options(options))
