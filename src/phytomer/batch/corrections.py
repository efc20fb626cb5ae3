"""Assignment of the user's corrections to scans, by content and not by file name.

`clouds/NAME.ply` is a working copy: a prediction while its checksum is valid, and otherwise a
correction. When NAME comes to mean another scan, the correction moves to `corrections/` as a
pending file, and moves back when its scan is an input again, under any name. Every step is one
atomic move or write, so an interrupted run loses nothing.
"""

import json
import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from phytomer.batch.job import Job
from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.provenance import (
    Provenance,
    load_provenance,
    recover_provenance,
    save_provenance,
)
from phytomer.batch.source_digests import read_json_state
from phytomer.errors import ReadError
from phytomer.io import read
from phytomer.io.atomic import move_file, write_text
from phytomer.io.digests import compute_digest
from phytomer.io.formats.ply import has_valid_checksum
from phytomer.io.input_names import fold_name
from phytomer.io.media import is_footage
from phytomer.io.run_directory import CORRECTIONS, SINGLE_PLANTS

if TYPE_CHECKING:
    from phytomer.batch.cloud_matching import CloudSample, ScanMatcher


@dataclass(eq=False)
class Correction:
    """A cloud that the user has edited, and where it came from."""

    path: Path
    provenance: Provenance

    @cached_property
    def sample(self) -> CloudSample:
        """The points that identify the cloud."""
        from phytomer.batch.cloud_matching import CloudSample

        return CloudSample.from_cloud(read(self.path))


def is_edited(path: Path) -> bool:
    """Return whether `path` is an output cloud that has changed since phytomer wrote it."""
    return path.exists() and not has_valid_checksum(path)


def stash_single_plants(directory: OutputDirectory, plot_name: str, plot_digest: str) -> list[Path]:
    """Delete a plot's single-plant clouds, but move edited ones to its correction directory.

    Returns all the edited single plants that the plot has there.
    """
    stash = directory.get_correction_directory(plot_digest) / SINGLE_PLANTS
    for path in directory.list_single_plants(plot_name):
        if is_edited(path):
            move_file(path, stash / f"{path.stem}-{compute_digest([path])[:8]}.ply")
        else:
            path.unlink()
    return sorted(stash.glob("*.ply"))


class CorrectionStore:
    """The working copies and pending corrections of an output directory that is locked."""

    def __init__(self, directory: OutputDirectory) -> None:
        self.directory = directory
        self.entries = load_provenance(directory)
        self._newly_pending: list[Path] = []
        self._load_matcher = lru_cache(maxsize=1)(_load_matcher)

    def reconcile_working_copies(self, jobs: list[Job], cached_names: set[str]) -> set[str]:
        """Leave each job's working copy missing, or made from the job's own scan.

        The working copies of `cached_names` are as an earlier run of the same job left them.
        Returns those of the names for which this still holds.
        """
        self._clear_outdated_outputs(jobs)
        uncorrected_jobs = []
        for job in jobs:
            entry = self.entries.get(job.name)
            if not entry or (
                job.name not in cached_names and not self._validate_or_move_edit(job, entry)
            ):
                uncorrected_jobs.append(job)
            units = entry.units if entry else None
            self.entries[job.name] = Provenance(job.name, job.scan_digest, job.plot_digest, units)
        save_provenance(self.directory, self.entries)
        self._restore_pending(uncorrected_jobs)
        self._load_matcher.cache_clear()
        return cached_names - {job.name for job in uncorrected_jobs}

    def record_units(self, job: Job, units: str | None) -> None:
        """Remember the `units` of the cloud that `job` has reconstructed."""
        if self.entries[job.name].units != units:
            self.entries[job.name] = replace(self.entries[job.name], units=units)
            save_provenance(self.directory, self.entries)

    def supersede_prediction(self, name: str) -> None:
        """Move the prediction for `name` out of `clouds/`, since it is not its input's result."""
        path = self.directory.get_cloud_path(name)
        if path.exists() and has_valid_checksum(path):
            move_file(path, self.directory.get_superseded_path(name))

    def log_pending(self) -> None:
        """Name each correction that this run has made pending."""
        for path in filter(Path.exists, self._newly_pending):
            name = read_json_state(path.with_suffix(".json"))["name"]
            logging.getLogger("phytomer").warning(
                f"Your correction of {name} matches no scan of this run. It is kept as {path}, "
                "and applies again when the scan that has its points is an input"
            )

    def _validate_or_move_edit(self, job: Job, entry: Provenance) -> bool:
        """Return whether `job`'s working copy is a correction of its scan.

        An edit of another scan becomes pending.
        """
        if not is_edited(job.cloud_path):
            return False
        if not (is_valid := self.is_correction_of(Correction(job.cloud_path, entry), job)):
            self.entries[job.name] = replace(entry, is_certain=False)
            self._clear_outputs(job.name)
        return is_valid

    def _clear_outdated_outputs(self, jobs: list[Job]) -> None:
        """Clear the outputs of each name that means another scan, or whose scan was renamed."""
        jobs_by_name = {job.name: job for job in jobs}
        folded_names = set(map(fold_name, jobs_by_name))  # One file, on Windows and macOS.
        for name in [name for name in self.entries if name not in jobs_by_name]:
            if fold_name(name) in folded_names:
                self._clear_outputs(name)
        for name, job in jobs_by_name.items():
            if name not in self.entries and job.cloud_path.exists():
                self.entries[name] = recover_provenance(self.directory, name)
            if (entry := self.entries.get(name)) and not (entry.scan_digest or entry.is_certain):
                self.entries[name] = replace(entry, scan_digest=job.scan_digest)
        outdated_names = {
            name
            for name, job in jobs_by_name.items()
            if name not in self.entries or self.entries[name].scan_digest != job.scan_digest
        }
        new_digests = {jobs_by_name[name].scan_digest for name in outdated_names} - {""}
        plot_names = {job.name.rpartition("/")[0] for job in jobs if job.plot_digest}
        for name, entry in list(self.entries.items()):
            plot_name, _, number = name.rpartition("/")
            is_removed_plant = plot_name in plot_names and number.isdigit()
            if name in outdated_names:
                self._clear_outputs(name)
            elif name not in jobs_by_name and (
                is_removed_plant or entry.scan_digest in new_digests
            ):
                self._clear_outputs(name)
                self.directory.get_superseded_path(name).unlink(missing_ok=True)

    def _clear_outputs(self, name: str) -> None:
        """Clear the outputs for `name`, and keep its correction, if it has one, as pending."""
        if (entry := self.entries.pop(name, None)) is None:
            return
        for single_path in self.directory.list_single_plants(name):
            self._clear_outputs(plant_name := f"{name}/{single_path.stem}")
            self.directory.get_superseded_path(plant_name).unlink(missing_ok=True)
        stash_single_plants(self.directory, name, entry.scan_digest)
        camera_directory = self.directory.get_camera_directory(name)
        for camera_file in filter(Path.is_file, camera_directory.glob("*")):
            camera_file.unlink()
        with suppress(OSError):  # It is missing, or holds the cameras of other inputs.
            camera_directory.rmdir()
        if not is_edited(path := self.directory.get_cloud_path(name)):
            self.supersede_prediction(name)
            return
        pending_directory = self.directory.get_correction_directory(entry.scan_digest)
        pending_path = pending_directory / f"pending-{compute_digest([path])[:8]}.ply"
        write_text(pending_path.with_suffix(".json"), json.dumps(asdict(entry)))
        move_file(path, pending_path)
        self._newly_pending.append(pending_path)

    def _restore_pending(self, jobs: list[Job]) -> None:
        """Give each of `jobs` a correction of its scan, if one is pending."""
        if not jobs:
            return
        candidates, restored_names = self._list_candidates(), set()
        # Same names first: that is the most common match, and decides between copies of one scan.
        for same_name in (True, False):
            for job in jobs:
                matches = (
                    candidate
                    for candidate in candidates
                    if (candidate.provenance.name == job.name) == same_name
                    and self.is_correction_of(candidate, job)
                )
                if job.name not in restored_names and (correction := next(matches, None)):
                    self.record_units(job, correction.provenance.units)
                    move_file(correction.path, job.cloud_path)
                    if correction.path.is_relative_to(self.directory.path / CORRECTIONS):
                        correction.path.with_suffix(".json").unlink()
                    candidates.remove(correction)
                    restored_names.add(job.name)

    def _list_candidates(self) -> list[Correction]:
        """Return the pending corrections, newest first, then edits whose scan is uncertain."""
        paths = (self.directory.path / CORRECTIONS).glob("*/pending-*.ply")
        candidates = [
            Correction(path, Provenance(**values))
            for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns)
            if (values := read_json_state(path.with_suffix(".json")))
        ]
        return candidates + [
            Correction(path, entry)
            for name, entry in self.entries.items()
            if not entry.is_certain and is_edited(path := self.directory.get_cloud_path(name))
        ]

    def is_correction_of(self, correction: Correction, job: Job) -> bool:
        """Return whether `correction` is of `job`'s scan, by its provenance and its points.

        The points are checked too, since a user can save one plant over the cloud of another.
        """
        origin = correction.provenance
        is_same_scan = bool(job.scan_digest) and origin.scan_digest == job.scan_digest
        is_same_plot = bool(job.plot_digest) and origin.plot_digest == job.plot_digest
        if origin.is_certain and not (is_same_scan or is_same_plot):
            return False
        points_path = job.source
        if is_footage(job.source):
            points_path = self.directory.get_reference_path(job.scan_digest)
        try:
            matcher = self._load_matcher(points_path)
            if is_same_scan:  # Another release may have sampled a mesh at other points.
                return matcher.is_origin_of(correction.sample, not origin.is_certain)
            return matcher.is_same_cloud(correction.sample)
        except ReadError:  # The reference is disposable, and the job reports any other file.
            return is_same_scan


def _load_matcher(source: Path) -> ScanMatcher:
    from phytomer.batch.cloud_matching import ScanMatcher

    return ScanMatcher(read(source).points)
