"""Organ meshes and plant topology, for light models and structural plant models."""

from pathlib import Path
from typing import TYPE_CHECKING

from phytomer.errors import SettingError
from phytomer.io.atomic import open_atomic

if TYPE_CHECKING:
    from phytomer.export.model import PlantModel


def write_plant_model(path: Path, model: PlantModel) -> None:
    """Write `model` to `path` atomically, as GLB, OBJ or MTG, whichever its suffix names."""
    from phytomer.export.mesh_formats import encode_glb, encode_obj
    from phytomer.export.mtg import encode_mtg

    encoders = {".glb": encode_glb, ".obj": encode_obj, ".mtg": encode_mtg}
    if path.suffix.lower() not in encoders:
        raise SettingError(f"{path} must end in one of {', '.join(encoders)}")
    content = encoders[path.suffix.lower()](model)
    with open_atomic(path) as file:
        file.write(content)
