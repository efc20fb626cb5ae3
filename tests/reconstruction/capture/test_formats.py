"""Video containers and photo formats that cameras and editors export."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from phytomer.errors import CloudError, ReadError
from phytomer.io.input_discovery import InputDiscovery
from phytomer.reconstruction.capture import decoding
from phytomer.reconstruction.capture.frames import load_frames
from phytomer.reconstruction.capture.keyframes import MAX_KEYFRAMES
from phytomer.reconstruction.parallel import ignore_progress
from phytomer.reconstruction.stage_cache import StageCache
from tests.reconstruction.helpers import make_image, make_texture

CONTAINERS = {"mkv": "h264", "webm": "libvpx", "avi": "mjpeg", "MTS": "h264", "m2ts": "h264"}


def write_clip(path, images, codec="h264", options=None, muxer=None, first_pts=0, aspect=1):
    """Encode `images` at 10 frames a second. A negative `first_pts` gives an MP4 edit list."""
    container_format = "mpegts" if path.suffix.lower() in (".mts", ".m2ts") else None
    with av.open(str(path), "w", container_format, container_options=muxer) as container:
        stream = container.add_stream(codec, 10, options or {"b": "2M"})
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.cctx.sample_aspect_ratio = Fraction(aspect)
        for pts, image in enumerate(images, first_pts):
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return decoding.Video(path)


def make_pan(frame_count):
    """Return (192, 256, 3) crops that pan across a texture."""
    texture = np.dstack([make_texture(0, (192, 256 + 20 * frame_count))] * 3)
    return [texture[:, 20 * index :][:, :256].copy() for index in range(frame_count)]


def compute_error(image, expected):
    return np.abs(image.astype(int) - expected).mean()


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS.items())
def test_container_is_counted_and_decoded(tmp_path, suffix, codec):
    video = write_clip(tmp_path / f"v.{suffix}", images := make_pan(30), codec)
    frames = list(video.decode_frames())
    assert (len(frames), video.expected_frame_count, video.is_damaged) == (30, 30, False)
    assert compute_error(decoding.convert_to_rgb(frames[-1]), images[-1]) < 5


def test_streamed_webm_without_duration_is_counted(tmp_path):
    video = write_clip(tmp_path / "v.webm", make_pan(30), "libvpx", muxer={"live": "1"})
    assert len(list(video.decode_frames())) == video.expected_frame_count == 30
    assert not video.is_damaged


@pytest.mark.parametrize(("suffix", "codec"), [("mkv", "h264"), ("avi", "mjpeg"), ("mp4", "h264")])
def test_truncated_container_is_damaged(tmp_path, suffix, codec):
    muxer = {"movflags": "faststart"} if suffix == "mp4" else None
    video = write_clip(path := tmp_path / f"v.{suffix}", make_pan(60), codec, muxer=muxer)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 0 < len(list(video.decode_frames())) < 60 and video.is_damaged


def test_edit_list_is_not_damage(tmp_path):
    video = write_clip(tmp_path / "v.mp4", make_pan(60), options={"g": "8"}, first_pts=-35)
    assert len(list(video.decode_frames())) == video.expected_frame_count == 25
    assert not video.is_damaged


def test_interlaced_video_gives_its_first_field_without_combing(tmp_path):
    fields = make_pan(20)
    is_top_row = (np.arange(192) % 2 == 0)[:, None, None]
    woven = [np.where(is_top_row, *fields[index : index + 2]) for index in range(0, 20, 2)]
    video = write_clip(tmp_path / "v.mts", woven, options={"x264-params": "bff=1", "crf": "10"})
    frames = list(video.decode_frames())
    assert len(frames) == 10 and not video.is_damaged
    assert compute_error(woven[4], fields[9]) > 15
    assert compute_error(decoding.convert_to_rgb(frames[4]), fields[9]) < 4


def test_non_square_pixels_are_resampled(tmp_path):
    squeezed = [cv2.resize(image, (192, 192)) for image in make_pan(30)]
    video = write_clip(tmp_path / "v.mp4", squeezed, aspect="4/3")
    frames = load_frames(video.path, StageCache(tmp_path), ignore_progress)
    assert frames.sizes[0].tolist() == [256, 192]
    assert compute_error(frames.read_rgb(0), make_pan(30)[0]) < 5


def test_playlist_named_as_video_is_rejected(tmp_path):
    write_clip(tmp_path / "other.mp4", make_pan(3))
    (path := tmp_path / "v.mkv").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(ReadError, match="is not MP4"):
        list(decoding.Video(path).decode_frames())


@pytest.mark.parametrize("is_gray", [False, True])
@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_tiff_is_read_at_either_bit_depth(tmp_path, dtype, scale, is_gray):
    expected = np.dstack([make_image()[..., 1]] * 3) if is_gray else make_image()
    channels = expected[..., 0] if is_gray else expected[..., ::-1]
    cv2.imwrite(path := tmp_path / "p.tif", channels.astype(dtype) * scale)
    assert np.array_equal(decoding.read_photo(path)[0], expected)


def test_float_tiff_follows_its_orientation(tmp_path):
    gray = make_image()[..., 1]
    Image.fromarray(np.rot90(gray) / np.float32(255)).save(
        path := tmp_path / "p.tiff", tiffinfo={274: 6}
    )
    assert compute_error(decoding.apply_orientation(*decoding.read_photo(path))[..., 0], gray) <= 1


def test_heic_with_jpg_suffix_is_decoded(data):
    photo = decoding.read_photo(data / "cases" / "heic-named.jpg")[0]
    assert photo.shape[2] == 3 and photo.std() > 10


def test_trimmed_video_has_its_visible_frames(data):
    video = decoding.Video(data / "cases" / "trimmed.mp4")
    assert len(list(video.decode_frames())) == video.expected_frame_count == 40
    assert not video.is_damaged


def test_dolby_vision_clip_has_natural_colors_and_is_too_short(data, tmp_path):
    path = data / "exports" / "iphone-dolby-vision.MOV"
    rgb = decoding.convert_to_rgb(next(decoding.Video(path).decode_frames()))
    sky, brick = (np.median(area, axis=(0, 1)) for area in (rgb[:600], rgb[850:870, 270:380]))
    assert rgb.shape == (1280, 720, 3) and sky.min() > 180 and np.ptp(sky) < 10
    assert brick[0] > 1.1 * brick[1:].max()
    with pytest.raises(CloudError, match="has only 4 frames; film"):
        load_frames(path, StageCache(tmp_path), ignore_progress)


def test_clips_of_one_plant_are_one_input_with_consecutive_frames(tmp_path):
    (directory := tmp_path / "plant").mkdir()
    images = make_pan(30)
    write_clip(directory / "a.mp4", images[:15])
    write_clip(directory / "b.mov", images[15:])
    for join_clips, expected in ((False, ["a.mp4", "b.mov"]), (True, ["plant"])):
        inputs = InputDiscovery(footage=True, join_clips=join_clips).find_inputs([tmp_path])
        assert [path.name for path in inputs.values()] == expected
    frames = load_frames(directory, StageCache(tmp_path / "cache"), ignore_progress)
    assert (frames.frame_count, frames.names[-1]) == (30, "frame-00029.jpg")
    assert compute_error(frames.read_rgb(len(frames) - 1), images[-1]) < 5


def test_long_video_keeps_the_sharp_frames_and_caches_only_keyframes(tmp_path):
    texture = np.dstack([make_texture(0, (192, 256 + 800))] * 3)
    crops = [texture[:, 2 * index :][:, :256].copy() for index in range(400)]
    images = [cv2.blur(crop, (9, 9)) if index % 3 else crop for index, crop in enumerate(crops)]
    video = write_clip(tmp_path / "v.mp4", images, options={"preset": "ultrafast"})
    frames = load_frames(video.path, StageCache(tmp_path / "cache"), ignore_progress)
    assert len(frames) == len([*tmp_path.glob("cache/*/*.jpg")]) == MAX_KEYFRAMES
    assert all(int(name[6:11]) % 3 == 0 for name in frames.names)
