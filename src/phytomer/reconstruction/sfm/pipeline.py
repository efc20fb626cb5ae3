"""The SfM stage's entry point: camera poses, marker triangulation and scene normalization."""

from functools import partial
from pathlib import Path

from phytomer.reconstruction.capture.frames import Frames
from phytomer.reconstruction.parallel import ProgressCallback
from phytomer.reconstruction.sfm.colmap_io import deserialize_model, read_files, serialize_model
from phytomer.reconstruction.sfm.known_poses import match_model_to_frames, triangulate_known_poses
from phytomer.reconstruction.sfm.mapping import run_incremental_mapping
from phytomer.reconstruction.sfm.marker_triangulation import triangulate_marker
from phytomer.reconstruction.sfm.normalization import NormalizedScene, normalize_scene
from phytomer.reconstruction.stage_cache import StageCache


def estimate_poses(
    frames: Frames, model_files: list[Path], cache: StageCache, progress: ProgressCallback
) -> NormalizedScene:
    """Register `frames` by incremental SfM, or by the COLMAP model in `model_files` if it has any.

    The key of `cache` must cover both `frames` and `model_files`.
    """
    if model_files:
        known_poses = deserialize_model(read_files(model_files))
        frames = match_model_to_frames(known_poses, frames)
    build_model = (
        partial(triangulate_known_poses, known_poses) if model_files else run_incremental_mapping
    )
    model = deserialize_model(
        cache.load_or_compute("poses", lambda: serialize_model(build_model(frames, progress)))
    )
    marker = cache.load_or_compute(
        "marker", lambda: {"corners": triangulate_marker(frames, model, progress)}
    )
    return normalize_scene(frames, model, marker["corners"])
