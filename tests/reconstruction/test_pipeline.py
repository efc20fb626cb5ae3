"""End-to-end reconstruction of a small rendered video, and of one set of real photos."""

import json

import numpy as np
import pycolmap
import pytest

import phytomer
from benchmarks.reconstruction import (
    align_cameras,
    compare_with_ground_truth,
    compare_with_romi,
    read_romi_centers,
)
from phytomer.cloud import SUPPORT_FIELD
from phytomer.errors import CloudError, ReadError
from phytomer.reconstruction.capture import decoding
from phytomer.reconstruction.masking.color_masks import is_green
from phytomer.reconstruction.pipeline import reconstruct_plant
from phytomer.reconstruction.scene.neighbor_detection import NEIGHBOR_MESSAGE
from phytomer.settings.reconstruction import ReconstructSettings, VideoSettings
from phytomer.simulate.video import get_ground_truth_paths, write_video
from tests.helpers import read_table, run_cli

VIDEO_OPTIONS = {"plant": "maize", "leaves": 4, "seed": 1, "size": 960, "seconds": 6, "fps": 10}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("footage") / "玉米 1.mp4"
    options = (part for name, value in VIDEO_OPTIONS.items() for part in (f"--{name}", value))
    assert run_cli("simulate", "video", "-o", path, "--landscape", *options).exit_code == 0
    return path


@pytest.fixture(scope="module")
def ground_truth(video):
    return json.loads(get_ground_truth_paths(video)[1].read_text())


@pytest.fixture(scope="module")
def plant(video):
    return reconstruct_cached(video)


def reconstruct_cached(video, progress=None, **options):
    return reconstruct_plant(video, ReconstructSettings(**options), video.parent / "工作", progress)


def test_video_gives_upright_plant_at_marker_scale(video, plant, ground_truth):
    assert (plant.units, plant.facts["scale_source"], plant.doubts) == ("cm", "marker", ())
    assert (plant.facts["frames"], plant.facts["placed_share"]) == (60, 1)
    assert compare_with_ground_truth(plant, video)["scale"] == pytest.approx(1, abs=0.01)
    assert plant.facts["height"] == pytest.approx(ground_truth["height"], rel=0.04)
    assert plant.points[:, 2].min() > -ground_truth["pot_diameter"]
    normals = np.column_stack([plant.fields[name] for name in ("nx", "ny", "nz")])
    assert np.allclose(np.linalg.norm(normals, axis=1), 1, atol=1e-3)
    assert phytomer.segment(plant).leaf_count == ground_truth["leaf_count"]


def test_stem_base_excludes_soil(video, plant):
    expected = phytomer.measure(phytomer.read(get_ground_truth_paths(video)[0])).traits[
        "stem_diameter"
    ]
    assert phytomer.segment(plant).traits["stem_diameter"] == pytest.approx(expected, rel=0.3)


def test_segment_uses_the_known_soil_base_and_vertical(plant, ground_truth):
    is_support, labelled = plant.fields[SUPPORT_FIELD] > 0, phytomer.segment(plant)
    assert (
        is_support[plant.points[:, 2] < -1].all() and not is_support[plant.points[:, 2] > 3].any()
    )
    assert not labelled.instance[is_support].any()
    assert labelled.traits["height"] == pytest.approx(plant.facts["height"], rel=0.02)


def test_keyframes_show_the_cloud_on_the_plant(plant):
    points = plant.points[plant.fields[SUPPORT_FIELD] == 0]
    assert len(plant.keyframes) == 3
    for rgb, projection, _ in plant.keyframes:
        projected = np.insert(points, 3, 1, axis=1) @ projection.T
        columns, rows = (projected[:, :2] / projected[:, 2:]).round().astype(int).T
        assert is_green(rgb[rows, columns]).mean() > 0.8


def test_keyframes_exclude_blurred_frames(plant, ground_truth, tmp_path):
    plant.write_cameras(tmp_path)
    indices = [int(i.name[6:11]) for i in pycolmap.Reconstruction(tmp_path).images.values()]
    assert not any(ground_truth["frames"][index]["blurred"] for index in indices)


def test_cameras_share_the_cloud_frame(plant, tmp_path):
    plant.write_cameras(tmp_path)
    top = plant.points[plant.points[:, 2].argmax()]
    for image in pycolmap.Reconstruction(tmp_path).images.values():
        assert 0 < image.project_point(top)[1] < image.project_point(np.zeros(3))[1] < 540


@pytest.mark.parametrize(("option", "key"), [("plant_height", "height"), ("pot_diameter",) * 2])
def test_rescaling_reuses_cached_stages(video, plant, ground_truth, option, key):
    stages = []
    scaled = reconstruct_cached(
        video, lambda *report: stages.append(report), **{option: 2 * ground_truth[key]}
    )
    assert stages == []
    assert scaled.facts["scale_source"] == option.replace("_", " ")
    assert "marker's scale" in scaled.doubts[0]
    tolerance = 0.06 if option == "plant_height" else 0.1
    assert scaled.facts["height"] == pytest.approx(2 * ground_truth["height"], rel=tolerance)


def test_pot_diameter_gives_height_within_six_percent(video, plant, ground_truth):
    scaled = reconstruct_cached(video, pot_diameter=2 * ground_truth["pot_diameter"])
    assert scaled.facts["height"] == pytest.approx(2 * ground_truth["height"], rel=0.06)


def test_corrupt_cache_entry_is_recomputed_identically(video, plant, capfd):
    (dense,) = (video.parent / "工作").glob("*dense.npz")
    dense.write_bytes(dense.read_bytes()[:1000])
    stages = set()
    resumed = reconstruct_cached(video, lambda stage, completed, total: stages.add(stage))
    assert "depth" in stages and not stages & {"keyframes", "features", "poses"}
    assert np.array_equal(resumed.points, plant.points)
    assert capfd.readouterr() == ("", "")


def test_box_crops_the_cloud(video, plant):
    cropped = reconstruct_cached(video, box="-99,99,-99,99,5,99")
    assert len(cropped) == (plant.points[:, 2] >= 5).sum() < len(plant)
    with pytest.raises(CloudError, match="in the box"):
        reconstruct_cached(video, box="0,1,0,1,900,901")


def test_known_poses_are_triangulated_and_half_an_orbit_warns(video, plant, tmp_path):
    plant.write_cameras(tmp_path)
    model = pycolmap.Reconstruction(tmp_path)
    model.delete_all_points2D_and_points3D()
    (photos := tmp_path / "photos").mkdir()
    names = {image.name for image in model.images.values()}
    for index, frame in enumerate(decoding.Video(video).decode_frames()):
        if (name := f"frame-{index:05}.jpg") in names and index < 35:
            frame.to_image().save(photos / name, quality=95)
    (tmp_path / "text").mkdir()
    model.write_text(tmp_path / "text")
    arguments = ["--colmap", tmp_path / "text"]
    assert run_cli("reconstruct", photos, "-o", tmp_path / "out", *arguments).exit_code == 0
    (row,) = read_table(tmp_path / "out/plants.csv")
    assert row["status"] == "check" and "full circle" in row["message"]
    scripts = (tmp_path / "out/report").glob("*.js")
    assert sum(path.read_bytes().count(b'"data:image/jpeg;base64,/9j/') for path in scripts) == 3


def test_turntable_plant_is_segmented_from_static_background(tmp_path):
    overrides = {"turntable": True, "background": "room", "blurred": 0, "seconds": 5}
    write_video(
        video := tmp_path / "turning.mp4",
        VideoSettings(**VIDEO_OPTIONS | overrides, landscape=True),
    )
    plant = reconstruct_plant(video, ReconstructSettings())
    assert plant.facts["placed_share"] == 1 and plant.doubts == ()
    assert compare_with_ground_truth(plant, video, tolerance=0.5)["F-score"] > 0.85


def test_a_green_pot_is_support_and_the_height_starts_at_its_soil(tmp_path, ground_truth):
    settings = VideoSettings(**VIDEO_OPTIONS, landscape=True, pot="green")
    write_video(video := tmp_path / "green.mp4", settings)
    plant = reconstruct_plant(video, ReconstructSettings())
    assert plant.doubts == ()
    assert plant.facts["height"] == pytest.approx(ground_truth["height"], rel=0.04)
    is_below_soil = plant.points[:, 2] < -1
    assert is_below_soil.sum() > 1000 and plant.fields[SUPPORT_FIELD][is_below_soil].all()


def test_a_touching_neighbor_warns_until_the_box_excludes_it(tmp_path):
    settings = VideoSettings(**VIDEO_OPTIONS, landscape=True, neighbors=1, neighbor_distance=0.45)
    write_video(video := tmp_path / "pair.mp4", settings)
    for box, is_expected in ((None, True), ("-99,99,-99,99,1,99", True), ("-5,5,-5,5,0,99", False)):
        assert (NEIGHBOR_MESSAGE in reconstruct_cached(video, box=box).doubts) == is_expected


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [({"orbit": 0}, "walk once round"), ({"seconds": 1}, "has only 10 frames")],
)
def test_unusable_video_error_gives_filming_advice(tmp_path, overrides, advice):
    write_video(
        video := tmp_path / "v.mp4", VideoSettings(**VIDEO_OPTIONS | {"size": 480} | overrides)
    )
    with pytest.raises(CloudError, match=advice):
        reconstruct_plant(video, ReconstructSettings())


def test_truncated_video_is_rejected(video, tmp_path):
    (truncated := tmp_path / "cut.mp4").write_bytes(video.read_bytes()[:100_000])
    with pytest.raises(ReadError, match="damaged"):
        reconstruct_plant(truncated, ReconstructSettings())


def test_real_photos_match_reference_cameras_and_cloud(data, capfd):
    directory = data / "photos" / "scan-2018-11-16"
    plant = reconstruct_plant(directory / "images", ReconstructSettings())
    assert plant.facts["placed_share"] >= 0.95 and (plant.units, plant.doubts) == (None, ())
    assert align_cameras(plant, read_romi_centers(directory))[1] < 0.01
    recall, precision, aligned_recall = compare_with_romi(plant, directory.name)
    # The reference cloud is 4 mm thick, and 1.6 mm off the plant in its own cameras.
    assert precision > 0.9 and aligned_recall > 0.9 and recall > 0.65
    assert capfd.readouterr() == ("", "")
