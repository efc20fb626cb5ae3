"""Video and photo decoding."""

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from phytomer.errors import ReadError
from phytomer.reconstruction.capture import decoding
from tests.reconstruction.helpers import make_image


@pytest.fixture
def image():
    return make_image()


def encode_video(path, rgb, codec="h264", pixel_format="yuv420p", rotation=0, transfer=None):
    """Encode `rgb` three times at irregular timestamps. Return the decoded frames."""
    with av.open(str(path), "w") as container:
        options = {"x265-params": "log-level=none"} if codec != "h264" else {}
        stream = container.add_stream(codec, 30, options)
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = *rgb.shape[:2], pixel_format
        stream.set_display_rotation(rotation)
        if transfer:
            stream.cctx.color_trc = transfer
        for time in (0, 1, 7):
            frame = av.VideoFrame.from_ndarray(rgb)
            frame.pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return list(decoding.Video(path).decode_frames())


def test_portrait_video_is_rotated_upright(tmp_path, image):
    decode_frames = encode_video(tmp_path / "v.mov", np.rot90(image).copy(), rotation=-90)
    assert len(decode_frames) == 3
    assert np.abs(decoding.convert_to_rgb(decode_frames[0]).astype(int) - image).mean() < 4


@pytest.mark.parametrize("transfer", [decoding.HLG, decoding.PQ])
def test_hdr_tone_mapping_preserves_hue_and_contrast(tmp_path, image, transfer):
    frame = encode_video(tmp_path / "v.mp4", image, "hevc", "yuv420p10le", transfer=transfer)[0]
    assert (frame.color_trc, frame.format.name) == (transfer, "yuv420p10le")
    red, green, blue = decoding.convert_to_rgb(frame)[20, 20].astype(int)
    assert 100 < green < 240 and green > 1.5 * max(red, blue)
    assert decoding.convert_to_rgb(frame)[150, 150].max() < 60
    assert decoding.make_thumbnail(frame, 128).shape == (96, 128)


def test_unknown_codec_error_gives_export_advice(tmp_path, image):
    encode_video(path := tmp_path / "v.mp4", image)
    path.write_bytes(path.read_bytes().replace(b"avc1", b"zzzz").replace(b"avcC", b"zzzC"))
    with pytest.raises(ReadError, match="export it as"):
        list(decoding.Video(path).decode_frames())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photo_is_read_as_stored_with_its_exif_orientation(tmp_path, image, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(image).save(path := tmp_path / "照片.JPG", exif=exif)
    stored, read_orientation = decoding.read_photo(path)
    assert np.abs(stored.astype(int) - image).mean() < 3
    with Image.open(path) as photo:
        expected = ImageOps.exif_transpose(photo)
    assert np.array_equal(decoding.apply_orientation(stored, read_orientation), expected)
