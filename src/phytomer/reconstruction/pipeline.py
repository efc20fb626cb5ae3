"""The reconstruction method: capture, SfM, masking, MVS and plant extraction, in that order."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from phytomer.cloud import SUPPORT_FIELD, Cloud
from phytomer.geometry.transforms import compute_principal_axes
from phytomer.reconstruction.capture.frames import load_frames
from phytomer.reconstruction.masking.masked_views import Silhouettes
from phytomer.reconstruction.masking.pipeline import compute_masks
from phytomer.reconstruction.mvs.pipeline import compute_dense_cloud
from phytomer.reconstruction.parallel import (
    ProgressCallback,
    ignore_progress,
    limit_library_threads,
)
from phytomer.reconstruction.scene.pipeline import (
    PlantCloud,
    ScaledPlant,
    complete_cloud,
    extract_plant,
)
from phytomer.reconstruction.sfm import colmap_io
from phytomer.reconstruction.sfm.normalization import NormalizedScene
from phytomer.reconstruction.sfm.pipeline import estimate_poses
from phytomer.reconstruction.sfm.undistortion import UndistortedViews
from phytomer.reconstruction.stage_cache import Arrays, StageCache
from phytomer.settings.reconstruction import ReconstructSettings

OVERLAY_VIEWS, OVERLAY_PIXELS = 3, 500_000


class Keyframe(NamedTuple):
    """An undistorted view, on which the report draws the cloud."""

    rgb: np.ndarray
    projection: np.ndarray
    """(3, 4) matrix from the cloud's frame to homogeneous pixel coordinates."""
    orientation: int
    """The EXIF orientation of `rgb`."""


@dataclass(eq=False)
class Reconstruction(Cloud):
    """A plant and its pot, with z up, the origin at the plant's base, and normals as nx, ny, nz."""

    units: str | None = None
    """`cm` if a scale is known."""
    doubts: tuple[str, ...] = ()
    """Quality warnings."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Statistics: frames, keyframes, placed_share, scale_source, height and width."""
    cameras: Arrays = field(default_factory=dict, repr=False)
    """The serialized COLMAP model."""
    keyframes: list[Keyframe] = field(default_factory=list, repr=False)

    def write_cameras(self, folder: Path) -> None:
        """Write the COLMAP model, in the cloud's frame, into the directory `folder`."""
        colmap_io.write_model(Path(folder), self.cameras)


def reconstruct_plant(
    source: Path,
    settings: ReconstructSettings,
    work_directory: Path | None = None,
    progress: ProgressCallback | None = None,
) -> Reconstruction:
    """Reconstruct the plant in `source`, a video or a directory of photos.

    Stage outputs are cached in `work_directory`, so a rerun resumes after the last finished one.
    """
    progress = progress or ignore_progress
    model_files = colmap_io.find_model_files(Path(settings.colmap)) if settings.colmap else []
    with limit_library_threads(), TemporaryDirectory() as temporary_directory:
        cache = StageCache(work_directory or Path(temporary_directory))
        frames = load_frames(source, cache, progress)
        cache = frames.cache.derive(model_files)
        scene = estimate_poses(frames, model_files, cache, progress)
        arrays = cache.load_or_compute("dense", lambda: _compute_dense_arrays(scene, progress))
        silhouettes = Silhouettes(*(arrays.pop(name) for name in Silhouettes._fields))
        plant = extract_plant(PlantCloud(**arrays), silhouettes, scene, settings)
        return _build_reconstruction(plant, scene)


def _compute_dense_arrays(scene: NormalizedScene, progress: ProgressCallback) -> Arrays:
    """Run masking, MVS and completion. Return the fields of `Silhouettes` and `PlantCloud`."""
    masked, silhouettes = compute_masks(scene, progress)
    return (
        silhouettes._asdict()
        | complete_cloud(compute_dense_cloud(masked, progress), scene)._asdict()
    )


def _build_reconstruction(plant: ScaledPlant, scene: NormalizedScene) -> Reconstruction:
    """Convert `plant` to the public result, with the statistics of its `scene`."""
    heights, footprint = plant.points[:, 2], plant.points[~plant.is_support, :2]
    return Reconstruction(
        plant.points,
        plant.colors,
        dict(zip(("nx", "ny", "nz"), plant.normals.T.copy(), strict=True))
        | {SUPPORT_FIELD: plant.is_support.astype(np.uint8)},
        single_precision=True,
        is_in_plant_frame=True,
        units="cm" if plant.scale_source else None,
        doubts=plant.warnings,
        facts={
            "frames": scene.frames.frame_count,
            "keyframes": len(scene.frames),
            "placed_share": len(scene.images) / len(scene.frames),
            "scale_source": plant.scale_source,
            "height": float(heights.max() - max(heights.min(), 0)),
            "width": float(np.ptp(footprint @ compute_principal_axes(footprint)[0])),
        },
        cameras=colmap_io.serialize_model(plant.model),
        keyframes=_sample_keyframes(plant, scene),
    )


def _sample_keyframes(plant: ScaledPlant, scene: NormalizedScene) -> list[Keyframe]:
    """Return `OVERLAY_VIEWS` evenly spaced views of `scene`, with the cameras of `plant`."""
    views = UndistortedViews.from_scene(scene, OVERLAY_PIXELS, OVERLAY_VIEWS)
    images = [plant.model.image(scene.images[index].image_id) for index in views.image_indices]
    return [
        Keyframe(
            views.read_rgb(view),
            views.intrinsics[view] @ image.cam_from_world().matrix(),
            scene.frames.get_orientation(image.name),
        )
        for view, image in enumerate(images)
    ]
