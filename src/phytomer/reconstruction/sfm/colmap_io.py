"""Reading and writing COLMAP models. COLMAP opens only temporary paths, never the user's."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import numpy as np
import pycolmap

from phytomer.errors import ReadError
from phytomer.geometry.transforms import normalize_vectors
from phytomer.io.atomic import open_atomic
from phytomer.reconstruction.stage_cache import Arrays

FILE_STEMS = ("cameras", "images", "points3D", "rigs", "frames")  # The last two are optional.
MAX_BYTES = 2**30


def find_model_files(directory: Path) -> list[Path]:
    """Return the files of the model in `directory`, or in its `0`, `sparse` or `sparse/0`."""
    for candidate in (directory, directory / "0", directory / "sparse", directory / "sparse" / "0"):
        for suffix in (".bin", ".txt"):
            files = [candidate / f"{stem}{suffix}" for stem in FILE_STEMS]
            if all(file.is_file() for file in files[:3]):
                files = [file for file in files if file.is_file()]
                if sum(file.stat().st_size for file in files) > MAX_BYTES:
                    raise ReadError(f"the COLMAP model in {directory} is larger than 1 GB")
                return files
    raise ReadError(
        f"{directory} holds no COLMAP model: cameras, images and points3D, .bin or .txt"
    )


def get_registered_images(model: pycolmap.Reconstruction) -> list[pycolmap.Image]:
    """Return the images of `model` that have a pose, in name order."""
    return sorted(map(model.image, model.reg_image_ids()), key=lambda image: image.name)


def get_camera(image: pycolmap.Image) -> pycolmap.Camera:
    """Return the camera of an `image` that belongs to a model."""
    return cast(pycolmap.Camera, image.camera)


def compute_rays(image: pycolmap.Image, pixels: np.ndarray) -> np.ndarray:
    """Back-project `pixels` (N, 2) of `image` to unit directions (N, 3) in the model's frame."""
    in_camera = np.insert(np.asarray(get_camera(image).cam_from_img(pixels)), 2, 1, axis=1)
    return normalize_vectors(in_camera @ image.cam_from_world().rotation.matrix())


def read_files(files: list[Path]) -> Arrays:
    """Return the bytes of each of `files`, keyed by file name."""
    return {file.name: np.fromfile(file, np.uint8) for file in files}


def serialize_model(model: pycolmap.Reconstruction) -> Arrays:
    """Return the bytes of the binary files of `model`, keyed by file name."""
    with TemporaryDirectory() as directory:
        model.write(directory)
        return read_files(sorted(Path(directory).iterdir()))


def deserialize_model(files: Arrays) -> pycolmap.Reconstruction:
    """Load a model from the bytes of its binary or text `files`."""
    with TemporaryDirectory() as directory:
        write_model(Path(directory), files)
        try:
            return pycolmap.Reconstruction(directory)
        except (ValueError, IndexError, RuntimeError, MemoryError) as error:
            raise ReadError("the COLMAP model is damaged; export it again") from error


def write_model(directory: Path, files: Arrays) -> None:
    """Write the `files` of a serialized model into `directory`."""
    for name, content in files.items():
        with open_atomic(directory / name) as file:
            file.write(content.tobytes())
