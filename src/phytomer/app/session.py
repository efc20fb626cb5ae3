"""What one start of the app holds: the open workspace and the current run."""

import threading
from pathlib import Path
from typing import Any

from phytomer.app.run_process import RunProcess
from phytomer.app.run_request import RunRequest
from phytomer.app.workspace import Workspace
from phytomer.batch.tasks.registry import TASKS
from phytomer.errors import PhytomerError, ReadError, SettingError
from phytomer.io.input_discovery import InputDiscovery
from phytomer.io.run_directory import read_run_command


class AppSession:
    """Starts on `directory`: an output directory, a directory of inputs, a new one, or None."""

    def __init__(self, directory: Path | None) -> None:
        self._mutex = threading.RLock()
        self._workspace: Workspace | None = None
        self.run: RunProcess | None = None
        self.request = RunRequest()
        if directory and directory.exists() and not directory.is_dir():
            raise SettingError(f"{directory} is not a directory")
        if directory and read_run_command(directory) not in TASKS and _has_inputs(directory):
            self.request = RunRequest(inputs=[str(directory)])
        elif directory:
            self._open_workspace(directory)

    @property
    def workspace(self) -> Workspace:
        """The open output directory. Raises `ReadError` if there is none."""
        if not self._workspace:
            raise ReadError("no results are open")
        return self._workspace

    def describe_state(self) -> dict[str, Any]:
        """Return what the page needs to choose and fill its screen."""
        workspace = self._workspace
        return {
            "directory": workspace and str(workspace.directory.path),
            "hasRun": bool(workspace and read_run_command(workspace.directory.path)),
            "revision": workspace and workspace.get_revision(),
            "tables": workspace.list_tables() if workspace else [],
            "request": self.request.model_dump(),
            "run": self.run and self.run.describe_progress(),
        }

    def open_results(self, directory: Path) -> None:
        """Open the output directory `directory` instead of the current one."""
        with self._mutex:
            self._check_idle()
            if read_run_command(directory) not in TASKS:
                raise ReadError(f"{directory} holds no results of phytomer")
            self._open_workspace(directory)
            self.run = None

    def start_run(self, request: RunRequest) -> None:
        """Validate `request`, open its output directory, and start it."""
        with self._mutex:
            self._check_idle()
            input_count = request.preview_inputs()["count"]
            self._open_workspace(request.output_path)
            self.request = request.model_copy(update={"output": str(request.output_path)})
            self.run = RunProcess(request, input_count)

    def cancel_run(self) -> None:
        """Stop the run, if there is one."""
        if self.run:
            self.run.cancel()

    def close(self) -> None:
        """Stop the run, and finish writing the tables."""
        self.cancel_run()
        if self._workspace:
            self._workspace.close()

    def _check_idle(self) -> None:
        if self.run and self.run.status == "running":
            raise SettingError("a run is in progress; let it finish, or cancel it")

    def _open_workspace(self, directory: Path) -> None:
        if not self._workspace or self._workspace.directory.path != directory:
            workspace = Workspace(directory)
            self.request = RunRequest.from_directory(workspace.directory)
            if self._workspace:
                self._workspace.close()
            self._workspace = workspace


def _has_inputs(directory: Path) -> bool:
    try:
        return bool(InputDiscovery(footage=True).find_inputs([directory]))
    except PhytomerError:
        return False
