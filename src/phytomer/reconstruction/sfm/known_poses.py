"""Camera poses from a COLMAP model that the user supplies, and triangulation with them fixed."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap

from phytomer.errors import CloudError
from phytomer.reconstruction.capture.decoding import ORIENTATIONS
from phytomer.reconstruction.capture.frames import Frames
from phytomer.reconstruction.capture.keyframes import MIN_VIEWS
from phytomer.reconstruction.parallel import ProgressCallback
from phytomer.reconstruction.sfm.colmap_io import get_camera, get_registered_images
from phytomer.reconstruction.sfm.features import extract_features
from phytomer.reconstruction.sfm.matching import silence_colmap, write_verified_matches

MIN_POINTS = 200  # A model with fewer, such as that of a calibrated rig, is triangulated.
MIN_TRIANGULATION_ANGLE = 8.0  # In degrees. A narrower one gives too uncertain a depth.
MAX_ASPECT_ERROR = 0.02  # The relative difference between an image's and its camera's aspect ratio.


def match_model_to_frames(model: pycolmap.Reconstruction, frames: Frames) -> Frames:
    """Deregister the images of `model` that are not in `frames`, in place. Return the frames.

    COLMAP ignores EXIF orientation. The result lists the photos whose cameras fit only with it.
    """
    upright_names, images_by_name = set(), defaultdict(list)
    for registered in get_registered_images(model):
        images_by_name[PureWindowsPath(registered.name).name].append(registered)
    for name, candidates in images_by_name.items():
        image = _select_image(candidates, frames.source) if name in frames.names else None
        for other in candidates:
            if other is not image:
                model.deregister_frame(other.frame_id)
        if image is None:
            continue
        image.name, index = name, frames.names.index(name)
        if not _has_aspect_ratio(get_camera(image), frames.sizes[index]):
            is_transposed = ORIENTATIONS[frames.orientations[index]][0] % 2
            if not (
                is_transposed and _has_aspect_ratio(get_camera(image), frames.sizes[index, ::-1])
            ):
                raise CloudError(f"the COLMAP model's camera has another aspect ratio than {name}")
            upright_names.add(name)
    if model.num_reg_images() < MIN_VIEWS:
        raise CloudError(
            f"the COLMAP model registers only {model.num_reg_images()} of these images; "
            f"its image names must be like {frames.names[0]}"
        )
    return replace(frames, upright_names=frozenset(upright_names))


def triangulate_known_poses(
    model: pycolmap.Reconstruction, frames: Frames, progress: ProgressCallback
) -> pycolmap.Reconstruction:
    """Return `model` if it has `MIN_POINTS`; otherwise its poses with newly triangulated points."""
    if model.num_points3D() >= MIN_POINTS:
        return model
    features, images = (
        extract_features(frames, progress),
        get_registered_images(model),
    )
    names, posed = [image.name for image in images], pycolmap.Reconstruction()
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=1, random_seed=0, extract_colors=False
    )
    options.triangulation.min_angle = options.mapper.filter_min_tri_angle = MIN_TRIANGULATION_ANGLE
    with silence_colmap(), TemporaryDirectory() as directory:
        with pycolmap.Database.open(path := Path(directory) / "matches.db") as database:
            for camera in model.cameras.values():
                database.write_camera(camera, use_camera_id=True)
                posed.add_camera_with_trivial_rig(camera)
            features = [features[frames.names.index(name)] for name in names]
            write_verified_matches(database, names, [*map(get_camera, images)], features, progress)
        for image_id, image in enumerate(images, 1):
            posed.add_image_with_trivial_frame(
                pycolmap.Image(image.name, camera_id=image.camera_id, image_id=image_id),
                image.cam_from_world(),
            )
        return pycolmap.triangulate_points(posed, path, directory, directory, options=options)


def _select_image(candidates: list[pycolmap.Image], source: Path) -> pycolmap.Image:
    """Of `candidates`, which share a file name, return the one in the directory `source`."""
    matches = [
        image
        for image in candidates
        if source.resolve().parts[-len(parts := PureWindowsPath(image.name).parts[:-1]) :] == parts
    ]
    if len(candidates) > 1 and len(matches) != 1:
        raise CloudError(
            f"the COLMAP model has both {candidates[0].name} and {candidates[1].name}; "
            "name the directory of photos as in the model"
        )
    return (matches or candidates)[0]


def _has_aspect_ratio(camera: pycolmap.Camera, size: np.ndarray) -> bool:
    return bool(abs(size[0] * camera.height / (size[1] * camera.width) - 1) < MAX_ASPECT_ERROR)
