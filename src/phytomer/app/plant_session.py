"""One plant in memory while it is reviewed: what the page shows of it, and its edits."""

import json
import zlib
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from phytomer.app.edit_request import EditRequest
from phytomer.app.history import EditState, History, compute_checksum
from phytomer.batch.job import Job
from phytomer.batch.review.decisions import Decisions
from phytomer.batch.review.track_edits import create_track_edit
from phytomer.batch.review.working_copy import WorkingCopy
from phytomer.cloud import Organ
from phytomer.editing.operations import LabelEditor, Labels
from phytomer.errors import CloudError, PhytomerError
from phytomer.report.preview import encode_array, encode_colors, encode_labels

# The page draws this many points smoothly. Edits apply to all of them.
MAX_DISPLAY_POINTS = 300_000


class StaleVersionError(PhytomerError):
    """The page shows a plant as it was before another tab or program changed it."""


class PlantSession:
    """The working copy of `job`. Its caller serializes all calls."""

    def __init__(self, job: Job) -> None:
        self.job, self.copy = job, WorkingCopy(job)
        self._sample_points()

    @property
    def version(self) -> str:
        """Identifies the points, before the hyphen, and the labels and track edits after it."""
        state_checksum = zlib.crc32(json.dumps(vars(self._get_state())).encode())
        return f"{self._point_checksum:x}-{state_checksum:x}"

    def describe_geometry(self) -> dict[str, Any]:
        """Return the displayed points, and the upright `frame` that they are in."""
        cloud, frame, indices = self.copy.cloud, self.copy.view["frame"], self._display_indices
        points = (cloud.points[indices] - frame["origin"]) @ np.transpose(frame["axes"])
        geometry = {"points": encode_array(points / frame["scale"], "float32"), "step": 1}
        geometry |= encode_colors(None if cloud.colors is None else cloud.colors[indices])
        if len(indices) < len(cloud):
            geometry["indices"] = encode_array(indices, "uint32")
        return {"geometry": geometry}

    def describe_labels(self) -> dict[str, Any]:
        """Return what an edit can change. `centerlines` are in `frame`, which moves with it."""
        copy, history, indices = self.copy, self._load_history(), self._display_indices
        instance, confidences = copy.labels.instance, copy.get_unchanged_confidences()
        representatives = np.zeros(instance.max() + 1, np.intp)
        representatives[instance] = np.arange(len(instance))
        organs = [
            row
            | {"point": int(representatives[row["instance"]])}
            | {"confidence": confidences.get(row["instance"])}
            for row in copy.view["organs"]
        ]
        branch = None if copy.branch is None else copy.branch[indices]
        return {key: copy.view[key] for key in ("branches", "overlays", "centerlines", "frame")} | {
            "organs": organs,
            "labels": encode_labels(instance[indices], branch),
            "row": copy.result.plants[0],
            "version": self.version,
            "isProvisional": copy.is_provisional,
            "classes": [organ_class.name.lower() for organ_class in self._create_editor().classes],
            "undoTitle": history.get_title(-1),
            "redoTitle": history.get_title(1),
            "isEdited": not copy.is_prediction or bool(self._get_state().track_edits),
        }

    def apply_edit(self, request: EditRequest) -> dict[str, Any]:
        """Apply and save `request`. Returns `describe_labels`, and the organs to `select`.

        An edit names points, so it also applies on top of another tab's edits of the same cloud.
        """
        is_relative = request.kind in ("undo", "redo", "revert", "track")
        is_same_cloud = request.version.startswith(f"{self._point_checksum:x}-")
        if not is_same_cloud or (is_relative and request.version != self.version):
            raise StaleVersionError("this plant was changed elsewhere, and is now shown as it is")
        request.check_points(len(self.copy.cloud))
        before, state, history = self.copy.labels, self._get_state(), self._load_history()
        if offset := {"undo": -1, "redo": 1}.get(request.kind):
            if not history.get_title(offset):
                raise CloudError(f"there is nothing to {request.kind}")
            self._restore_state(*history.load_adjacent_state(offset, before))
            history.move_position(offset)
            return self.describe_labels() | {"select": []}
        if request.kind == "revert":
            self._restore_state(replace(state, is_prediction=True, track_edits=[]), before)
        elif request.kind == "track":
            leaf = int(before.instance[request.points[0]])
            edit = create_track_edit(self.job, leaf, request.track_id, request.includes_later_dates)
            self._save_track_edits([*state.track_edits, edit])
        else:
            labels = request.apply_to_labels(self._create_editor())
            if compute_checksum(*labels) == state.label_checksum:
                raise CloudError("those points already have that label")
            self.copy.save_labels(labels)
        if not request.version.startswith(f"{self._point_checksum:x}-"):
            # The correction had been cropped or moved, so no step leads back to it.
            return self.describe_labels() | self.describe_geometry() | {"select": []}
        history.append_step(request.kind, before, self.copy.labels, self._get_state())
        return self.describe_labels() | {"select": self._list_edited_organs(request, before)}

    def warm_up(self) -> None:
        """Load the compiled kernels of an edit, so that the first one is as quick as the rest."""
        editor = self._create_editor()
        with suppress(PhytomerError):
            _ = self.copy.measure_labels(editor.labels).view
            editor.add_organ(int(editor.labels.instance.argmax()))

    def _sample_points(self) -> None:
        points = self.copy.cloud.points
        self._point_checksum = compute_checksum(points)
        rng, count = np.random.default_rng(0), min(len(points), MAX_DISPLAY_POINTS)
        self._display_indices = np.sort(rng.choice(len(points), count, replace=False))

    def _create_editor(self) -> LabelEditor:
        primary_class = Organ.LEAF if self.copy.branch is None else Organ.SILIQUE
        base = np.array(self.copy.view["frame"]["origin"])
        return LabelEditor(self.copy.cloud.points, self.copy.labels, primary_class, base)

    def _get_state(self) -> EditState:
        track_edits = Decisions(self.job.directory).get_track_edits(self.job)
        return EditState(compute_checksum(*self.copy.labels), self.copy.is_prediction, track_edits)

    def _load_history(self) -> History:
        return History(self.job.directory.get_history_directory(self.job.name), self._get_state())

    def _restore_state(self, state: EditState, labels: Labels) -> None:
        if state.is_prediction and not self.copy.is_prediction:
            self.copy.restore_prediction()
            self._sample_points()
        elif not state.is_prediction and (
            self.copy.is_prediction or compute_checksum(*self.copy.labels) != state.label_checksum
        ):
            self.copy.save_labels(labels)
        self._save_track_edits(state.track_edits)

    def _save_track_edits(self, track_edits: list[dict[str, Any]]) -> None:
        decisions = Decisions(self.job.directory)
        if decisions.get_track_edits(self.job) != track_edits:
            decisions.set_track_edits(self.job, track_edits)

    def _list_edited_organs(self, request: EditRequest, before: Labels) -> list[int]:
        """Return the instances that `request` has made or changed."""
        instance = self.copy.labels.instance
        if request.kind == "revert":
            return []
        numbers = [*instance[request.points], *np.unique(instance[instance != before.instance])]
        is_new = request.kind == "add"
        return sorted({int(number) for number in numbers[is_new:] if number})
