"""Pairing of a supplied COLMAP model's images with photos."""

import numpy as np
import pycolmap
import pytest
from PIL import Image

from phytomer.errors import CloudError
from phytomer.reconstruction.capture.frames import load_frames
from phytomer.reconstruction.parallel import ignore_progress
from phytomer.reconstruction.sfm.colmap_io import get_registered_images
from phytomer.reconstruction.sfm.known_poses import match_model_to_frames
from phytomer.reconstruction.stage_cache import StageCache
from tests.reconstruction.helpers import make_image

NAMES = [f"{index:02}.jpg" for index in range(16)]


def write_frames(directory, orientation=1):
    directory.mkdir()
    exif = Image.Exif()
    exif[0x0112] = orientation
    for name in NAMES:
        Image.fromarray(make_image()).save(directory / name, exif=exif)
    return load_frames(directory, StageCache(directory.parent / "cache"), ignore_progress)


def build_model(names, width=256, height=192):
    model = pycolmap.Reconstruction()
    model.add_camera_with_trivial_rig(
        pycolmap.Camera(
            camera_id=1, model="SIMPLE_PINHOLE", width=width, height=height, params=[200, 0, 0]
        )
    )
    for image_id, name in enumerate(names, 1):
        image = pycolmap.Image(name, camera_id=1, image_id=image_id)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d())
    return model


@pytest.mark.parametrize("orientation", [3, 6])
def test_pixels_are_read_as_stored_like_colmap(tmp_path, orientation):
    frames = match_model_to_frames(build_model(NAMES), write_frames(tmp_path / "p", orientation))
    assert np.abs(frames.read_rgb(0).astype(int) - make_image()).mean() < 3


def test_model_of_upright_photos_gets_upright_pixels(tmp_path):
    frames = match_model_to_frames(build_model(NAMES, 192, 256), write_frames(tmp_path / "p", 6))
    assert np.abs(frames.read_rgb(0).astype(int) - np.rot90(make_image(), -1)).mean() < 3


def test_equal_file_names_are_resolved_by_their_directory(tmp_path):
    names = [f"{directory}/{name}" for directory in ("camA", "camB") for name in NAMES]
    match_model_to_frames(model := build_model(names), write_frames(tmp_path / "camB"))
    assert [image.image_id for image in get_registered_images(model)] == list(range(17, 33))
    with pytest.raises(CloudError, match=r"both camA/00\.jpg and camB/00\.jpg"):
        match_model_to_frames(build_model(names), write_frames(tmp_path / "other"))
