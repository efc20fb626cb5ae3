"""Exclusion between a run and the app, which both write to an output directory.

A run refuses a directory that another run has locked. The app takes the same lock for a moment at a
time, and a second one beside it, on which a starting run waits instead of giving up.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from phytomer.batch.output_directory import OutputDirectory
from phytomer.errors import WriteError
from phytomer.io.run_directory import WORK_DIRECTORY

if TYPE_CHECKING:
    from filelock import BaseFileLock

# A run waits for the app's tables; the app's page asks again if it is refused.
RUN_TIMEOUT_SECONDS, APP_TIMEOUT_SECONDS = 120, 2
REVIEW_LOCK, RUN_LOCK = "review-lock", "lock"  # The second is that of `open_run_directory`.


class DirectoryBusyError(WriteError):
    """Another process is writing to the output directory."""


@contextmanager
def pause_app(directory: OutputDirectory) -> Iterator[None]:
    """Wait until the app has finished its current change, and keep it from starting another."""
    with ExitStack() as locks:
        if (directory.path / WORK_DIRECTORY / REVIEW_LOCK).exists():  # Only the app creates it.
            locks.callback(_acquire_lock(directory, REVIEW_LOCK, RUN_TIMEOUT_SECONDS).release)
        yield


class ReviewLock:
    """The app's lock on `directory`, which its threads can hold together."""

    def __init__(self, directory: OutputDirectory) -> None:
        self.directory = directory
        self._mutex, self._holder_count, self._locks = threading.Lock(), 0, ExitStack()

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Exclude other processes. Raises `DirectoryBusyError` if one is writing."""
        with self._mutex:
            if not self._holder_count:
                with ExitStack() as locks:
                    for name, timeout in ((REVIEW_LOCK, APP_TIMEOUT_SECONDS), (RUN_LOCK, 0)):
                        locks.callback(_acquire_lock(self.directory, name, timeout).release)
                    self._locks = locks.pop_all()
            self._holder_count += 1
        try:
            yield
        finally:
            with self._mutex:
                self._holder_count -= 1
                if not self._holder_count:
                    self._locks.close()


def _acquire_lock(directory: OutputDirectory, name: str, timeout: float) -> BaseFileLock:
    from filelock import FileLock, Timeout

    lock = FileLock(directory.path / WORK_DIRECTORY / name, timeout=timeout, thread_local=False)
    try:
        lock.acquire()
    except Timeout as error:
        message = f"another run is writing to {directory.path}; let it finish"
        raise DirectoryBusyError(message) from error
    except OSError as error:
        raise WriteError(f"{directory.path} cannot be written: {error.strerror}") from error
    return lock
