"""The record of which scan each cloud in an output directory came from."""

import json
from dataclasses import asdict, dataclass

from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.source_digests import read_json_state
from phytomer.io.atomic import write_text
from phytomer.io.run_directory import PROVENANCE_FILE


@dataclass(frozen=True)
class Provenance:
    """The origin of one cloud. The digests are those of `Job`."""

    name: str
    scan_digest: str
    """Empty if it is unknown."""
    plot_digest: str = ""
    units: str | None = None
    """For footage, the units in which the cloud was written."""
    is_certain: bool = True
    """False if the cloud may belong to another scan, which its points then have to decide."""


def load_provenance(directory: OutputDirectory) -> dict[str, Provenance]:
    """Return the provenance of the clouds that runs wrote in `directory`, by name."""
    if stored := read_json_state(directory.path / PROVENANCE_FILE):
        return {name: Provenance(name, **values) for name, values in stored.items()}
    cloud_directory = directory.path / "clouds"
    paths = (path.relative_to(cloud_directory) for path in sorted(cloud_directory.rglob("*.ply")))
    names = (path.as_posix().removesuffix(".ply") for path in paths)
    return {name: recover_provenance(directory, name) for name in names}


def save_provenance(directory: OutputDirectory, entries: dict[str, Provenance]) -> None:
    """Write `entries` to `provenance.json` in `directory`."""
    stored = {
        name: {key: value for key, value in asdict(entries[name]).items() if key != "name"}
        for name in sorted(entries)
    }
    write_text(directory.path / PROVENANCE_FILE, json.dumps(stored, indent=1) + "\n")


def recover_provenance(directory: OutputDirectory, name: str) -> Provenance:
    """Infer the provenance of a cloud that has no entry, as in a directory of release 0.3.0.

    That release's result cache holds a digest of the last input of this name, which may not be
    the cloud's. It covers a model's files too, and is then of no use.
    """
    record = read_json_state(directory.get_result_path(name))
    recipe, rows = record.get("recipe", {}), record.get("plants") or [{}]
    digest = "" if recipe.get("model") or recipe.get("colmap") else record.get("content", "")
    units = "cm" if rows[0].get("unit") == "cm" else None
    return Provenance(name, digest, units=units, is_certain=False)
