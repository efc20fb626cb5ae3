"""Reconstruction benchmarks: pose error, speed against stock COLMAP, surfaces and counts."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np
import pycolmap
from PIL import Image

import phytomer
from benchmarks.common import DATA_DIRECTORY, print_table
from phytomer.cloud import Organ
from phytomer.geometry.clusters import group_indices
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms, compute_principal_axes
from phytomer.io.media import list_photos
from phytomer.reconstruction.capture import decoding
from phytomer.reconstruction.pipeline import Reconstruction, reconstruct_plant
from phytomer.reconstruction.sfm import colmap_io
from phytomer.settings.reconstruction import ReconstructSettings, VideoSettings
from phytomer.simulate.video import get_ground_truth_paths, write_video

PHOTOS = DATA_DIRECTORY / "photos"
TIMED_PHOTOS, COMPARED_SCAN = PHOTOS / "arabidopsis-30" / "images", "scan-2018-11-16"


def align_cameras(
    plant: Reconstruction, centers: dict[str, np.ndarray]
) -> tuple[pycolmap.Sim3d, float]:
    """Return the similarity transform from the cameras of `plant` to the ground truth `centers`.

    Also returns the maximum position error, as a fraction of the orbit's radius.
    """
    images = list(colmap_io.deserialize_model(plant.cameras).images.values())
    predicted = np.array([image.projection_center() for image in images])
    ground_truth = np.array([centers[image.name] for image in images])
    similarity = pycolmap.estimate_sim3d(predicted, ground_truth)
    return similarity, compute_norms(similarity * predicted - ground_truth).max() / compute_norms(
        ground_truth - ground_truth.mean(axis=0)
    ).mean()


def read_romi_centers(directory: Path) -> dict[str, np.ndarray]:
    """Return the camera centres in ROMI's `cameras.json` in `directory`, by image name."""
    poses = json.loads((directory / "cameras.json").read_text())["poses"]
    return {name: -np.array(p["rotation"]).T @ p["translation"] for name, p in poses.items()}


def compute_fraction_within(points: np.ndarray, others: np.ndarray, distance: float) -> float:
    """Return the fraction of `points` (N, 3) that are within `distance` of `others` (M, 3)."""
    return float((KDTree(others).query(1, points).distance < distance).mean())


def align_translation(points: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return `points` (N, 3) registered to `target` (M, 3) by translation-only ICP."""
    tree, probes, shift = KDTree(target), points[:: len(points) // 20_000 + 1], np.zeros(3)
    for _ in range(30):
        shift = (target[tree.query_nearest_index(probes + shift)] - probes).mean(axis=0)
    return points + shift


def compare_with_romi(plant: Reconstruction, name: str) -> tuple[float, float, float]:
    """Return recall and precision at 2 mm against ROMI's cloud `name`, and recall after ICP.

    The clouds are aligned by their cameras. Precision counts points within ROMI's bounding box.
    """
    reference = phytomer.read(DATA_DIRECTORY / "siliques" / f"{name}.ply").points
    predicted = align_cameras(plant, read_romi_centers(PHOTOS / name))[0] * plant.points
    inside = ((predicted >= reference.min(axis=0)) & (predicted <= reference.max(axis=0))).all(
        axis=1
    )
    pairs = (
        (reference, predicted),
        (predicted[inside], reference),
        (align_translation(reference, predicted), predicted),
    )
    return tuple(compute_fraction_within(points, others, 2) for points, others in pairs)


def compute_romi_silhouette_agreement(name: str) -> float:
    """Return the fraction of ROMI's cloud that projects within 2 mm of the plant in 90% of photos.

    This approximately bounds the recall of any cloud that is consistent with the silhouettes.
    """
    points = phytomer.read(DATA_DIRECTORY / "siliques" / f"{name}.ply").points
    cameras = json.loads((PHOTOS / name / "cameras.json").read_text())
    (focal, _, *principal_point), near = cameras["fx_fy_cx_cy"], []
    for photo, pose in cameras["poses"].items():
        brightness = decoding.read_photo(PHOTOS / name / "images" / photo)[0].max(axis=2)
        is_background = (
            cv2.morphologyEx(brightness, cv2.MORPH_TOPHAT, np.ones((15, 15), np.uint8)) <= 35
        )
        pixel_distances = (
            cv2.distanceTransform(is_background.astype(np.uint8), cv2.DIST_L2, 5) - 0.5
        )
        camera_points = points @ np.transpose(pose["rotation"]) + pose["translation"]
        pixels = (focal * camera_points[:, :2] / camera_points[:, 2:] + principal_point).astype(int)
        column, row = pixels.clip(0, np.array(brightness.shape[::-1]) - 1).T
        near.append(pixel_distances[row, column] * camera_points[:, 2] / focal < 2)
    return float((np.mean(near, axis=0) >= 0.9).mean())


def compare_with_ground_truth(
    plant: Reconstruction, video: Path, tolerance: float = 0.1
) -> dict[str, float]:
    """Score `plant` against the ground truth of the rendered `video`, at `tolerance` cm.

    The clouds are aligned by their cameras. Points over 1 cm above the soil count as plant.
    """
    cloud, metadata_path = get_ground_truth_paths(video)
    ground_truth, decode_frames = (
        phytomer.read(cloud),
        json.loads(metadata_path.read_text())["frames"],
    )
    centers = {
        f"frame-{n:05}.jpg": np.array(frame["centre"]) for n, frame in enumerate(decode_frames)
    }
    similarity = align_cameras(plant, centers)[0]
    predicted = similarity * plant.points
    predicted, surface = (
        predicted[predicted[:, 2] > 1],
        ground_truth.points[ground_truth.points[:, 2] > 1],
    )

    precision = compute_fraction_within(predicted, surface, tolerance)
    recall = compute_fraction_within(surface, predicted, tolerance)
    # Each predicted point takes the instance of the nearest ground truth point.
    instance = ground_truth.fields["scalar_instance"] * (
        ground_truth.fields["scalar_organ"] == Organ.SILIQUE
    )
    siliques = zip(
        group_indices(instance),
        group_indices(instance[KDTree(ground_truth.points).query_nearest_index(predicted)]),
        strict=False,
    )
    widths = [
        _measure_width(predicted[b]) / _measure_width(ground_truth.points[a])
        for a, b in list(siliques)[1:]
        if len(b) > 20
    ]
    return {
        "precision": precision,
        "recall": recall,
        "F-score": 2 * precision * recall / (precision + recall),
        "silique width": float(np.nanmedian(widths)) if widths else np.nan,
        "scale": 1 / float(similarity.scale) if plant.units else np.nan,
    }


def _measure_width(points: np.ndarray) -> float:
    """Return twice the mean distance of a silique's middle half from a fitted cubic axis."""
    along, *across = compute_principal_axes(points) @ (points - points.mean(axis=0)).T
    residuals = [side - np.polyval(np.polyfit(along, side, 3), along) for side in across]
    return 2 * float(np.hypot(*residuals)[np.abs(along) < np.ptp(along) / 4].mean())


def encode_photos_as_video(photos: list[Path], path: Path) -> None:
    """Write a video to `path` with each of `photos` one to three times, among blurred copies."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w") as container:
        video = container.add_stream("h264", 10, {"preset": "veryfast", "crf": "20"})
        video.cctx.width, video.cctx.height = Image.open(photos[0]).size
        for photo, _ in map(decoding.read_photo, photos):
            blurs = [(1, 1)] * rng.integers(1, 4) + [rng.integers(3, 16, 2)] * rng.integers(0, 3)
            for blur in rng.permutation(blurs).tolist():
                container.mux(video.encode(av.VideoFrame.from_ndarray(cv2.blur(photo, blur))))
        container.mux(video.encode())


def time_stock_colmap(directory: Path) -> float:
    pycolmap.logging.minloglevel, start = 2, time.perf_counter()
    pycolmap.extract_features(
        directory / "db", TIMED_PHOTOS, camera_mode=pycolmap.CameraMode.SINGLE
    )
    pycolmap.match_exhaustive(directory / "db")
    pycolmap.incremental_mapping(directory / "db", TIMED_PHOTOS, directory / "sparse")
    return time.perf_counter() - start


def time_reconstruction(source: Path) -> tuple[Reconstruction, dict[str, float]]:
    """Return the plant, and the seconds from the start to the end of each stage and of `all`."""
    end_times, start = {}, time.perf_counter()

    def record_time(stage: str, completed: int, total: int) -> None:
        end_times[stage] = time.perf_counter() - start

    plant = reconstruct_plant(source, ReconstructSettings(), progress=record_time)
    return plant, end_times | {"all": time.perf_counter() - start}


def benchmark_real_photos(directory: Path) -> None:
    rows, photo_video = [], directory / "arabidopsis-30 as MP4.mp4"
    encode_photos_as_video(list_photos(TIMED_PHOTOS), photo_video)
    # The photos of maize-in-field span too small an angle to be reconstructed.
    photo_sets = set(PHOTOS.glob("*/images")) - {PHOTOS / "maize-in-field" / "images"}
    for source in [photo_video, *sorted(photo_sets)]:
        (plant, end_times), dataset_directory = time_reconstruction(source), source.parent
        has_ground_truth = (dataset_directory / "cameras.json").exists()
        rows.append(
            [
                source.stem if source == photo_video else dataset_directory.name,
                f"{plant.facts['placed_share']:.0%} of {plant.facts['keyframes']}",
                f"{align_cameras(plant, read_romi_centers(dataset_directory))[1]:.2%}"
                if has_ground_truth
                else "",
                f"{end_times['all']:.0f} s",
                phytomer.count_siliques(plant).silique_count,
            ]
        )
        if dataset_directory.name == COMPARED_SCAN:
            fractions = (
                *compare_with_romi(plant, COMPARED_SCAN),
                compute_romi_silhouette_agreement(COMPARED_SCAN),
            )
        if source == TIMED_PHOTOS:
            stage_times = end_times
    print_table("Real photos", ["Footage", "Placed", "Worst camera", "Time", "Siliques"], rows)
    header = ["Theirs near ours", "Ours near theirs", "Theirs, shifted", "Theirs near the plant"]
    print_table(
        "Beside ROMI's cloud, within 2 mm", header, [[f"{fraction:.1%}" for fraction in fractions]]
    )
    stock = time_stock_colmap(directory)
    times = {
        "Stock COLMAP, sparse": stock,
        "Our poses": stage_times["poses"],
        "Our cloud": stage_times["all"],
    }
    rows = [[name, f"{seconds:.0f} s", f"{seconds / stock:.2f}"] for name, seconds in times.items()]
    print_table("Speed on arabidopsis-30", ["", "Time", "Of stock COLMAP's"], rows)


def benchmark_frame_selection(directory: Path) -> None:
    """Compare keyframes, every tenth frame and 90 sharp stills: the paper's figures 4 and 5."""
    shared = {"seed": 3, "siliques": 40, "size": 1920}
    write_video(video := directory / "video.mp4", VideoSettings(**shared))
    write_video(sharp := directory / "sharp.mp4", VideoSettings(**shared, fps=3, blurred=0))
    rows = []
    for name, source_video, step in (
        ("Keyframes", video, 0),
        ("Every tenth", video, 10),
        ("Stills", sharp, 1),
    ):
        source = _extract_photos(source_video, step, directory / name) if step else source_video
        plant, end_times = time_reconstruction(source)
        scores = compare_with_ground_truth(plant, source_video)
        fractions = (f"{scores[key]:.3f}" for key in ("recall", "precision"))
        rows.append(
            [name, plant.facts["keyframes"], f"{end_times['all']:.0f} s", len(plant), *fractions]
        )
    header = ["Frames", "Views", "Time", "Points", "Completeness at 1 mm", "Precision"]
    print_table("The choice of frames", header, rows)


def _extract_photos(video: Path, step: int, directory: Path) -> Path:
    directory.mkdir()
    for index, frame in enumerate(decoding.Video(video).decode_frames()):
        if index % step == 0:
            frame.to_image().save(directory / f"frame-{index:05}.jpg", quality=97, subsampling=0)
    return directory


def main() -> None:
    for section in (benchmark_real_photos, benchmark_frame_selection):
        with TemporaryDirectory() as directory:
            section(Path(directory))
