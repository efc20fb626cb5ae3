"""3D reconstruction of one plant from a video or photos."""

from os import PathLike
from pathlib import Path
from typing import Any

from phytomer.reconstruction.pipeline import Reconstruction, reconstruct_plant
from phytomer.settings.reconstruction import ReconstructSettings


def reconstruct(path: str | PathLike[str], **options: Any) -> Reconstruction:
    """Reconstruct a dense, upright cloud from `path`, a video or a directory of photos or clips.

    The options are those of `phytomer reconstruct`, such as `plant_height=92`.
    """
    return reconstruct_plant(Path(path), ReconstructSettings.from_options(options))
