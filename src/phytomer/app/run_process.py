"""A run as a child process of the command line itself, whose output gives its progress."""

import os
import re
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

import psutil

from phytomer.app.run_request import RunRequest
from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.run_record import get_record_path

LOG_LINE_COUNT, EXIT_TIMEOUT_SECONDS = 200, 10
PROGRESS_LINE = re.compile(r"\[(\d+)/(\d+)\] ")
ERROR_PREFIX = "error: "


class RunProcess:
    """The running or ended command of `request`, which has `input_count` inputs."""

    def __init__(self, request: RunRequest, input_count: int) -> None:
        self.directory, self.command = (
            OutputDirectory(request.output_path),
            request.format_command(),
        )
        self.status, self.completed_count, self.total_count = "running", 0, input_count
        self.lines: deque[str] = deque(maxlen=LOG_LINE_COUNT)
        self._first_progress: tuple[float, int] | None = None
        self._last_progress_time = 0.0
        self._is_cancelled = False
        self._previous_record_time = self._get_record_time()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "phytomer", *request.build_arguments()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"PYTHONIOENCODING": "utf-8"},
        )
        self._reader = threading.Thread(target=self._follow_output, daemon=True)
        self._reader.start()

    def cancel(self) -> None:
        """Kill the command and its workers. Every write is atomic, so finished inputs are kept."""
        if self.status != "running":
            return
        self._is_cancelled, processes = True, []
        with suppress(psutil.Error):
            parent = psutil.Process(self._process.pid)
            processes = [parent, *parent.children(recursive=True)]
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        self._reader.join(EXIT_TIMEOUT_SECONDS)

    def describe_progress(self) -> dict[str, Any]:
        """Return the state that the page shows."""
        return {
            "status": self.status,
            "command": self.command,
            "completedCount": self.completed_count,
            "totalCount": self.total_count,
            "secondsLeft": self._estimate_seconds_left(),
            "lines": list(self.lines),
        }

    def _estimate_seconds_left(self) -> float | None:
        """Extrapolate from the first result on, so that the workers' start-up does not count."""
        if not self._first_progress or self.completed_count <= self._first_progress[1]:
            return None
        start_time, start_count = self._first_progress
        duration = (self._last_progress_time - start_time) / (self.completed_count - start_count)
        remaining = duration * (self.total_count - self.completed_count)
        return max(remaining - min(time.monotonic() - self._last_progress_time, duration), 0)

    def _follow_output(self) -> None:
        with self._process:
            for line in self._process.stdout or ():
                self.lines.append(line.rstrip())
                if match := PROGRESS_LINE.match(line):
                    self._record_progress(*map(int, match.groups()))
                elif line.startswith(ERROR_PREFIX):  # A failed input's line has no number.
                    self._record_progress(self.completed_count + 1, self.total_count)
        # The exit status is 1 if any input failed, so it does not tell whether the run ended.
        is_finished = self._get_record_time() not in (None, self._previous_record_time)
        self.status = "finished" if is_finished else "cancelled" if self._is_cancelled else "failed"

    def _record_progress(self, completed_count: int, total_count: int) -> None:
        self._last_progress_time = time.monotonic()
        if not self._first_progress or completed_count < self._first_progress[1]:
            self._first_progress = self._last_progress_time, completed_count
        self.completed_count, self.total_count = min(completed_count, total_count), total_count

    def _get_record_time(self) -> int | None:
        with suppress(OSError):
            return get_record_path(self.directory).stat().st_mtime_ns
        return None
