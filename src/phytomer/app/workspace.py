"""The output directory that is open: its plants' sessions, and the tables that follow them."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phytomer.batch.job import Job
from phytomer.batch.locks import ReviewLock
from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.outputs import rewrite_outputs
from phytomer.batch.result_cache import has_cloud_changed, load_current_result
from phytomer.batch.review.decisions import Decisions
from phytomer.batch.run_record import RunRecord, get_record_path
from phytomer.batch.scheduler import create_worker
from phytomer.batch.source_digests import read_json_state
from phytomer.batch.tasks.labelling import LabellingTask
from phytomer.errors import PhytomerError, ReadError, WriteError
from phytomer.io.atomic import write_text
from phytomer.report.page import get_asset_stem, parse_plant_script

if TYPE_CHECKING:
    from phytomer.app.edit_request import EditRequest
    from phytomer.app.plant_session import PlantSession

# Recent plants stay in memory up to this total: about 200 MB.
MAX_CACHED_POINTS = 2_000_000
# Edits that follow each other within this time share one rewrite of the tables.
REFRESH_DELAY_SECONDS = 0.3


class Workspace:
    """The output directory `path`. All methods may be called from several threads."""

    def __init__(self, path: Path) -> None:
        self.directory = OutputDirectory(path)
        self._mutex, self._review_lock = threading.RLock(), ReviewLock(self.directory)
        self._record: tuple[int, RunRecord] | None = None
        self._sessions: dict[str, PlantSession] = {}
        self._change_count = 0
        self._warm_kinds: set[str] = set()
        self._refresher = ThreadPoolExecutor(1)
        self._pending_refresh: Future[None] | None = None
        self._is_closing = threading.Event()
        # In a thread, writing the tables of many plants would contend with edits for the GIL.
        self._worker: ProcessPoolExecutor | None = None

    def close(self) -> None:
        """Finish writing the tables, and stop the worker."""
        self._is_closing.set()
        self._refresher.shutdown()
        if self._worker:
            self._worker.shutdown()

    def get_revision(self) -> str | None:
        """Return a value that changes with the report's data; None if there is no finished run."""
        with suppress(OSError):
            if get_record_path(self.directory).exists():
                return str(self.directory.get_state_path("report").stat().st_mtime_ns)
        return None

    def list_tables(self) -> list[str]:
        """Return the file names of the tables that the last run wrote."""
        names = read_json_state(self.directory.get_state_path("tables"))
        return [name for name in names if Path(name).name == name and name.endswith(".csv")]

    def resolve_file(self, relative_path: str | Path) -> Path:
        """Return a file in the output directory. Raises `ReadError` if a link leads out of it."""
        path = (self.directory.path / relative_path).resolve()
        if not (path.is_relative_to(self.directory.path.resolve()) and path.is_file()):
            raise ReadError(f"{relative_path} is not a file in {self.directory.path}")
        return path

    def load_preview(self, name: str) -> dict[str, Any]:
        """Return the report's view of the plant `name`. Its script is parsed, never run."""
        try:
            path = self.resolve_file(f"{get_asset_stem(name)}.js")
            return parse_plant_script(path.read_text("utf-8"))
        except (ReadError, OSError, ValueError) as error:
            raise ReadError(f"the view of {name} is missing or damaged; run again") from error

    def load_plant(self, name: str) -> dict[str, Any]:
        """Return the plant `name` for editing, or only its preview if it has no organ labels."""
        with self._mutex:
            job = (
                self._load_record().jobs.get(name)
                if get_record_path(self.directory).exists()
                else None
            )
            if not job or not isinstance(job.task, LabellingTask):
                return self.load_preview(name)
            session = self._load_session(job)
            if (kind := session.copy.result.schemas[0]) not in self._warm_kinds:
                self._warm_kinds.add(kind)
                threading.Thread(target=session.warm_up, daemon=True).start()
            return session.describe_labels() | session.describe_geometry()

    def apply_edit(self, request: EditRequest) -> dict[str, Any]:
        """Apply `request` to its plant. When this returns, the edit is on disk."""
        with self._lock_for_change():
            return self._load_session(self._find_job(request.plant)).apply_edit(request)

    def set_accepted(self, name: str, version: str | None, is_accepted: bool) -> None:
        """Accept the plant `name` as the page shows it at `version`, or withdraw that."""
        from phytomer.app.plant_session import StaleVersionError

        with self._lock_for_change():
            job = self._find_job(name)
            if version and version != self._load_session(job).version:
                raise StaleVersionError("this plant was changed elsewhere; look at it again")
            self._complete_measurements()
            Decisions(self.directory).set_accepted(job, name, is_accepted)

    def refresh_tables(self) -> Future[None]:
        """Schedule a rewrite of the tables and the report, if they are outdated by then."""
        with self._mutex:
            if not self._pending_refresh:
                self._pending_refresh = self._refresher.submit(self._refresh_outdated_tables)
            return self._pending_refresh

    @contextmanager
    def _lock_for_change(self) -> Iterator[None]:
        with self._mutex, self._review_lock.hold():
            self._mark_outdated()
            self.refresh_tables()  # It waits for the mutex.
            yield

    def _mark_outdated(self) -> None:
        """Call this before a change, so that the tables follow it even after a crash."""
        self._change_count += 1
        write_text(self.directory.get_outdated_marker_path(), "{}")

    def _load_record(self) -> RunRecord:
        try:
            modification_time = get_record_path(self.directory).stat().st_mtime_ns
        except OSError:
            modification_time = 0  # `RunRecord.load` then names the cause.
        if not self._record or self._record[0] != modification_time:
            self._record = modification_time, RunRecord.load(self.directory)
            self._sessions.clear()
        return self._record[1]

    def _find_job(self, name: str) -> Job:
        if not (job := self._load_record().find_job(name)):
            raise ReadError(f"{name} has no result in {self.directory.path}")
        return job

    def _load_session(self, job: Job) -> PlantSession:
        """Return `job`'s session, which is loaded again if another program changed its cloud."""
        from phytomer.app.plant_session import PlantSession

        if not isinstance(job.task, LabellingTask):
            raise ReadError(f"{job.name} has no organ labels to edit")
        session = self._sessions.pop(job.name, None)
        if not session or not session.copy.is_current():
            self.resolve_file(job.cloud_path)
            self.resolve_file(f"{get_asset_stem(job.name)}.js")
            self._measure_outside_edit(job)
            session = PlantSession(job)
        self._sessions[job.name] = session
        for name in list(self._sessions)[:-1]:  # The least recently used comes first.
            if sum(len(item.copy.cloud) for item in self._sessions.values()) > MAX_CACHED_POINTS:
                del self._sessions[name]
        return session

    def _measure_outside_edit(self, job: Job) -> None:
        from phytomer.batch.review.working_copy import measure_outside_edit

        if not load_current_result(job):
            with self._review_lock.hold():
                self._mark_outdated()
                measure_outside_edit(job)

    def _list_provisional(self) -> list[str]:
        return [name for name, session in self._sessions.items() if session.copy.is_provisional]

    def _complete_measurements(self) -> None:
        """Measure the plants whose traits are provisional. Other threads can edit meanwhile."""
        with self._mutex:
            copies = {name: self._sessions[name].copy for name in self._list_provisional()}
        for name, copy in copies.items():
            plant = copy.measure_labels(labels := copy.labels)
            _ = plant.organs, plant.branch, plant.view
            with self._mutex, self._review_lock.hold():
                if not copy.is_current():
                    self._sessions.pop(name, None)
                elif copy.labels is labels:
                    copy.save_plant(plant)

    def _refresh_outdated_tables(self) -> None:
        self._is_closing.wait(REFRESH_DELAY_SECONDS)
        with self._mutex:
            self._pending_refresh = None
        self._complete_measurements()
        with self._mutex:
            if not get_record_path(self.directory).exists():
                return
            errors = []
            for name, job in self._load_record().jobs.items():
                try:
                    if name not in self._list_provisional() and has_cloud_changed(job):
                        self._measure_outside_edit(job)
                except PhytomerError as error:
                    errors.append(error)
            change_count, is_final = self._change_count, not self._list_provisional()
        if (marker_path := self.directory.get_outdated_marker_path()).exists():
            with self._review_lock.hold():
                self._write_in_worker()
                with self._mutex:
                    if is_final and change_count == self._change_count:
                        marker_path.unlink(missing_ok=True)
        if errors:
            raise errors[0]

    def _write_in_worker(self) -> None:
        for _ in range(2):  # Ctrl+C ends an idle worker too, just before the last refresh.
            self._worker = self._worker or create_worker(logging.WARNING)
            with suppress(BrokenProcessPool):
                return self._worker.submit(rewrite_outputs, self.directory).result()
            self._worker = None
        raise WriteError("the process that writes the tables was killed")
