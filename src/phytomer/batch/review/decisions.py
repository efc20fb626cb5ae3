"""`corrections/decisions.json`: the plants that the user has accepted, and their track edits."""

import json
import os
from typing import Any

from phytomer.batch.job import Job
from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.result_cache import read_cloud_digest
from phytomer.batch.source_digests import read_json_state
from phytomer.io.atomic import open_atomic


class Decisions:
    """The decisions of `directory`. Its caller must hold the directory's lock to change them."""

    def __init__(self, directory: OutputDirectory) -> None:
        self.path = directory.get_decisions_path()
        stored = read_json_state(self.path)
        self.accepted: dict[str, str] = stored.get("accepted", {})
        """By plant name, the digest of the labelled cloud that was accepted; empty if withdrawn."""
        self.track_edits: dict[str, list[dict[str, Any]]] = stored.get("track_edits", {})
        """By scan digest, so that they follow a scan that is renamed."""

    def list_accepted(self, jobs: dict[str, Job]) -> set[str]:
        """Return the names in `jobs` whose clouds are as they were accepted, under any name."""
        renamed = {digest for name, digest in self.accepted.items() if name not in jobs}

        def is_accepted(name: str) -> bool:
            digests = ({self.accepted[name]} if name in self.accepted else renamed) - {""}
            return bool(digests) and read_cloud_digest(jobs[name]) in digests

        return set(filter(is_accepted, jobs))

    def set_accepted(self, job: Job, name: str, is_accepted: bool) -> None:
        """Accept the plant `name`, a result of `job`, with its current labels, or withdraw that."""
        self.accepted[name] = read_cloud_digest(job) if is_accepted else ""
        self._save()

    def get_track_edits(self, job: Job) -> list[dict[str, Any]]:
        """Return the edits of `create_track_edit` for `job`'s scan."""
        return self.track_edits.get(job.scan_digest, [])

    def set_track_edits(self, job: Job, edits: list[dict[str, Any]]) -> None:
        """Replace the track edits of `job`'s scan."""
        self.track_edits[job.scan_digest] = edits
        self._save()

    def _save(self) -> None:
        track_edits = {digest: edits for digest, edits in self.track_edits.items() if edits}
        with open_atomic(self.path) as file:
            stored = {"accepted": self.accepted, "track_edits": track_edits}
            file.write(json.dumps(stored, indent=1).encode())
            file.flush()
            os.fsync(file.fileno())
