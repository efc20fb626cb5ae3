"""Rejection of unusable photos, COLMAP models and options."""

import pytest
from PIL import Image

from phytomer.errors import CloudError, ReadError, SettingError
from phytomer.reconstruction.pipeline import reconstruct_plant
from phytomer.settings.reconstruction import ReconstructSettings
from tests.reconstruction.helpers import make_image


@pytest.fixture
def image():
    return make_image()


@pytest.mark.parametrize(
    ("count", "content", "error", "message"),
    [
        (3, None, CloudError, "has 3 photos"),
        (20, b"not a photo", ReadError, "damaged"),
        (20, None, CloudError, "could be registered"),
    ],
)
def test_unusable_photos_are_rejected(tmp_path, image, count, content, error, message):
    for index in range(count):
        Image.fromarray(image).save(path := tmp_path / f"{index}.png")
        path.write_bytes(content or path.read_bytes())
    with pytest.raises(error, match=message):
        reconstruct_plant(tmp_path, ReconstructSettings())


def test_missing_or_corrupt_colmap_model_is_rejected(tmp_path, image):
    for index in range(20):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    settings = ReconstructSettings(colmap=str(tmp_path))
    with pytest.raises(ReadError, match="no COLMAP model"):
        reconstruct_plant(tmp_path, settings)
    for part in ("cameras", "images", "points3D"):
        (tmp_path / f"{part}.txt").write_text("1 nonsense\n")
    with pytest.raises(ReadError, match="damaged"):
        reconstruct_plant(tmp_path, settings)


def test_conflicting_scale_options_are_rejected():
    with pytest.raises(SettingError, match="not both"):
        ReconstructSettings(plant_height=90, pot_diameter=20)
