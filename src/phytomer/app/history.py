"""One plant's undo history. It is on disk, so that tabs share it and it survives a restart."""

import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from phytomer.batch.source_digests import read_json_state
from phytomer.editing.operations import Labels
from phytomer.errors import ReadError
from phytomer.io.atomic import open_atomic, write_text


@dataclass(frozen=True)
class EditState:
    """What identifies a plant's labels and track edits at one time."""

    label_checksum: int
    is_prediction: bool
    track_edits: list[dict[str, Any]]


def compute_checksum(*arrays: np.ndarray) -> int:
    """Return the CRC-32 of the content of `arrays`."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


class History:
    """The states in `directory`. If `current` is not at its position, it starts anew from there.

    Step i leads from state i to state i + 1. Its file holds the XOR of the labels that differ, so
    that the same operation applies it and reverts it.
    """

    def __init__(self, directory: Path, current: EditState) -> None:
        self.directory = directory
        stored = read_json_state(directory / "index.json")
        self.states = [EditState(**values) for values in stored.get("states", [])]
        self.titles: list[str] = stored.get("titles", [])
        self.position: int = stored.get("position", 0)
        if self.states[self.position : self.position + 1] != [current]:
            self.states, self.titles, self.position = [current], [], 0

    def get_title(self, offset: int) -> str | None:
        """Return the title of the step that undo (`offset` -1) or redo (1) takes, if any."""
        index = self.position + min(offset, 0)
        return self.titles[index] if 0 <= index < len(self.titles) else None

    def load_adjacent_state(self, offset: int, labels: Labels) -> tuple[EditState, Labels]:
        """Return the state at `offset` from the current one, whose labels are `labels`."""
        organ, instance = map(np.copy, labels)
        state = self.states[self.position + offset]
        try:
            with np.load(self._get_step_path(self.position + min(offset, 0))) as step:
                organ[step["indices"]] ^= step["organ"]
                instance[step["indices"]] ^= step["instance"]
        except (OSError, ValueError, KeyError, IndexError, BadZipFile) as error:
            raise ReadError("the undo history is missing or damaged") from error
        if compute_checksum(organ, instance) != state.label_checksum:
            raise ReadError("the undo history does not match these labels")
        return state, Labels(organ, instance)

    def append_step(self, title: str, before: Labels, after: Labels, state: EditState) -> None:
        """Record a step from the labels `before` to `after` and `state`; redo steps are dropped."""
        organ, instance = before.organ ^ after.organ, before.instance ^ after.instance
        indices = np.flatnonzero(organ | instance).astype(np.uint32)
        with open_atomic(self._get_step_path(self.position)) as file:
            np.savez(file, indices=indices, organ=organ[indices], instance=instance[indices])
        self.titles[self.position :], self.states[self.position + 1 :] = [title], [state]
        self.move_position(1)

    def move_position(self, offset: int) -> None:
        """Make the state at `offset` the current one."""
        self.position += offset
        index = {"position": self.position, "titles": self.titles}
        states = [asdict(state) for state in self.states]
        write_text(self.directory / "index.json", json.dumps(index | {"states": states}))

    def _get_step_path(self, index: int) -> Path:
        return self.directory / f"step-{index}.npz"
