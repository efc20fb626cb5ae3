"""The Run form's values: their validation, their command line, and a preview of their inputs."""

import logging
import os
import shlex
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from phytomer.app.file_browser import resolve_path
from phytomer.batch.metadata import Metadata
from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.source_digests import read_json_state
from phytomer.batch.tasks.base import Task
from phytomer.batch.tasks.registry import TASKS, create_task
from phytomer.errors import SettingError
from phytomer.io.media import is_footage
from phytomer.io.run_directory import read_run_command
from phytomer.settings.batch import read_config

PREVIEW_ROW_COUNT = 200
PATH_SETTINGS = ("metadata", "model", "colmap")


class RunRequest(BaseModel):
    """One run. `settings` may include those of other commands, which are ignored."""

    command: str = "segment"
    inputs: list[str] = []
    output: str = ""
    settings: dict[str, str | float | int | bool] = {}

    @classmethod
    def from_directory(cls, directory: OutputDirectory) -> RunRequest:
        """Return the request that repeats the last run into `directory`, if it has one."""
        if (command := read_run_command(directory.path)) not in TASKS:
            return cls(output=str(directory.path))
        options = read_config(directory.path / "run.json", command)
        stored = read_json_state(directory.get_state_path("origin")).get("working_directory")
        origins = [*[Path(stored or "")] * bool(stored), directory.path.parent, Path.cwd()]

        def locate_path(text: str) -> str:
            """Resolve `text`, which is relative to the directory that the command was run in."""
            paths = [origin / text for origin in origins]
            return os.path.abspath(next((path for path in paths if path.exists()), paths[0]))

        inputs = [locate_path(text) for text in options.pop("inputs", [])]
        defaults = {setting.name: setting.default for setting in fields(TASKS[command][1])}
        settings = {
            name: locate_path(value) if name in PATH_SETTINGS else value
            for name, value in options.items()
            if value != defaults.get(name, value)
        }
        return cls(command=command, inputs=inputs, output=str(directory.path), settings=settings)

    @property
    def input_paths(self) -> list[Path]:
        """`inputs` as absolute paths."""
        return [resolve_path(text) for text in self.inputs]

    @property
    def output_path(self) -> Path:
        """`output` as an absolute path; by default a directory beside the first input."""
        if self.output.strip():
            return resolve_path(self.output)
        if not self.inputs:
            raise SettingError("add at least one scan, video or directory")
        first = self.input_paths[0]
        return first.parent / f"{first.name if first.is_dir() else first.stem}-results"

    def create_task(self) -> Task[Any]:
        """Return the task of `command`. Raises `SettingError` for an invalid setting."""
        if self.command not in TASKS:
            raise SettingError(f"command is {self.command!r}; choose from {', '.join(TASKS)}")
        names = {setting.name for setting in fields(TASKS[self.command][1])}
        options = {
            name: str(resolve_path(str(value))) if name in PATH_SETTINGS else value
            for name, value in self.settings.items()
            if name in names and value != ""
        }
        return create_task(self.command, options)

    def build_arguments(self) -> list[str]:
        """Return the arguments of the equivalent `phytomer` command."""
        settings = self.create_task().settings
        arguments = [self.command, *map(str, self.input_paths), "-o", str(self.output_path)]
        for setting in fields(settings):
            value, option = getattr(settings, setting.name), f"--{setting.name.replace('_', '-')}"
            if value != setting.default:
                arguments += [option] if value is True else [option, str(value)]
        return arguments

    def format_command(self) -> str:
        """Return the equivalent command, quoted for this system's shell."""
        join_words = subprocess.list2cmdline if os.name == "nt" else shlex.join
        return join_words(["phytomer", *self.build_arguments()])

    def preview_inputs(self) -> dict[str, Any]:
        """Find the inputs and their columns as the run would, and write nothing."""
        task, output_path = self.create_task(), self.output_path
        if not self.inputs:
            raise SettingError("add at least one scan, video or directory")
        if output_path.resolve() in [path.resolve() for path in self.input_paths]:
            raise SettingError(f"{output_path} is also an input; choose another results directory")
        if (previous_command := read_run_command(output_path)) not in (None, self.command):
            raise SettingError(
                f"{output_path} holds results of {previous_command}; choose another directory"
            )
        discovery = task.create_discovery()
        with _capture_warnings() as warnings:
            sources = discovery.find_inputs(self.input_paths)
            metadata = Metadata.from_settings(task.settings, sources)
            if not task.plot_task:  # Rows may name the plants of a plot, which are not known yet.
                metadata.log_unmatched_rows()
        rows = [
            {"name": name, "kind": _describe_kind(source), "cells": metadata.values.get(name, {})}
            | {"isExcluded": metadata.is_excluded(name)}
            for name, source in sources.items()
        ]
        return {
            "count": sum(not row["isExcluded"] for row in rows),
            "rows": rows[:PREVIEW_ROW_COUNT],
            "unlistedCount": max(len(rows) - PREVIEW_ROW_COUNT, 0),
            "columns": list({key: None for cells in metadata.values.values() for key in cells}),
            "hasFootage": any(row["kind"] != "scan" for row in rows),
            "skipped": Counter(discovery.skipped.values()),
            "warnings": warnings,
            "output": str(output_path),
            "hasResults": previous_command is not None,
            "command": self.format_command(),
        }


def _describe_kind(source: Path) -> str:
    return "photos" if source.is_dir() else "video" if is_footage(source) else "scan"


@contextmanager
def _capture_warnings() -> Iterator[list[str]]:
    """Yield a list that collects what this thread logs, instead of the terminal."""
    messages: list[str] = []
    logger, thread_id = logging.getLogger("phytomer"), threading.get_ident()

    def divert_record(record: logging.LogRecord) -> bool:
        if record.thread == thread_id:
            messages.append(record.getMessage())
        return record.thread != thread_id

    logger.addFilter(divert_record)
    try:
        yield messages
    finally:
        logger.removeFilter(divert_record)
