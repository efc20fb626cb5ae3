"""Incremental structure from motion with COLMAP's mapper, and a final bundle adjustment."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import pycolmap

from phytomer.errors import CloudError
from phytomer.reconstruction.capture.frames import Frames
from phytomer.reconstruction.capture.keyframes import MIN_VIEWS
from phytomer.reconstruction.parallel import ProgressCallback
from phytomer.reconstruction.sfm.colmap_io import get_camera, get_registered_images
from phytomer.reconstruction.sfm.features import (
    Features,
    extract_features,
)
from phytomer.reconstruction.sfm.matching import (
    MAX_ERROR,
    MIN_MATCHES,
    compute_pixel_scale,
    silence_colmap,
    write_verified_matches,
)
from phytomer.reconstruction.sfm.patch_tracking import Tracks, track_patches

# As a fraction of the long side: a phone's main camera. The mapper refines it.
FOCAL_LENGTH_PRIOR = 0.85
# The scale of the Cauchy loss, in SIFT image pixels.
LOSS_SCALE = 0.3
# A small model converges slowly, so iterations are limited by their product with the observations.
ADJUSTMENT_BUDGET, ITERATION_RANGE = 700_000, (10, 30)
# Patches are warped by the model, so they are tracked again if it changes by this fraction.
MAX_TRACKING_ROUNDS, MAX_FOCAL_CHANGE = 2, 0.03
# Mapping restarts from another initial pair until this fraction of the images is registered.
# `ATTEMPTS` lists the attempts with upright features, and with invariant ones.
ATTEMPTS, TARGET_REGISTERED_FRACTION = ((0, 1), (0, 1, 2)), 0.95


def run_incremental_mapping(frames: Frames, progress: ProgressCallback) -> pycolmap.Reconstruction:
    """Return the model that registers the most `frames`, with cameras at the source resolution."""
    pixel_scale = compute_pixel_scale(frames.sizes)
    with silence_colmap():
        best_model = pycolmap.Reconstruction()
        for model, features in _generate_models(frames, pixel_scale, progress):  # noqa: B007
            best_model = max(best_model, model, key=lambda model: model.num_reg_images())
            if best_model.num_reg_images() >= TARGET_REGISTERED_FRACTION * len(frames):
                break
        if best_model.num_reg_images() < MIN_VIEWS:
            raise CloudError(
                f"only {best_model.num_reg_images()} of {len(frames)} views could be registered; "
                "move slowly round a still plant in good light, "
                "with the marker or a newspaper under it"
            )
        gray_images = {name: view.gray for name, view in zip(frames.names, features, strict=True)}
        for _ in range(MAX_TRACKING_ROUNDS):
            previous_focal_length = _get_focal_length(best_model)
            _adjust_bundle(best_model, track_patches(best_model, gray_images), pixel_scale)
            if abs(_get_focal_length(best_model) / previous_focal_length - 1) < MAX_FOCAL_CHANGE:
                break
    progress("poses", len(frames), len(frames))
    return best_model


def _get_focal_length(model: pycolmap.Reconstruction) -> float:
    return float(get_camera(get_registered_images(model)[0]).focal_length)


def _generate_models(
    frames: Frames, pixel_scale: float, progress: ProgressCallback
) -> Iterator[tuple[pycolmap.Reconstruction, list[Features]]]:
    """Yield the largest model of each mapping attempt, and its features, cheapest attempt first."""
    for is_upright, attempts in zip((True, False), ATTEMPTS, strict=True):
        features = extract_features(frames, progress, is_upright=is_upright)
        with pycolmap.Database.open(":memory:") as database:
            _populate_database(database, frames, features, progress)
            for attempt in attempts:
                options = _build_mapper_options(pixel_scale, attempt)
                models = _run_mapper(database, options, len(frames), progress)
                yield (
                    max(
                        models,
                        key=lambda model: model.num_reg_images(),
                        default=pycolmap.Reconstruction(),
                    ),
                    features,
                )


def _populate_database(
    database: pycolmap.Database,
    frames: Frames,
    features: list[Features],
    progress: ProgressCallback,
) -> None:
    """Write one camera per image size, the keypoints and the verified matches to `database`."""
    sizes, camera_indices = np.unique(frames.sizes, axis=0, return_inverse=True)
    cameras = []
    for width, height in sizes.tolist():
        intrinsics = [FOCAL_LENGTH_PRIOR * max(width, height), width / 2, height / 2, 0]
        camera = pycolmap.Camera(
            model="SIMPLE_RADIAL", width=width, height=height, params=intrinsics
        )
        camera.camera_id = database.write_camera(camera)
        cameras.append(camera)
    image_cameras = [cameras[index] for index in camera_indices]
    write_verified_matches(database, frames.names, image_cameras, features, progress)


def _build_mapper_options(pixel_scale: float, attempt: int) -> pycolmap.IncrementalPipelineOptions:
    """Return options that are deterministic (one thread, a seed) and fast (short adjustments)."""
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=1,
        random_seed=attempt,
        extract_colors=False,
        max_num_models=2,
        init_num_trials=30,
        ba_global_frames_ratio=1.7,
        ba_global_points_ratio=1.7,
        ba_global_max_refinements=1,
        ba_global_max_num_iterations=20,
        ba_global_function_tolerance=1e-4,
        ba_local_max_refinements=1,
        ba_local_max_num_iterations=3,
        ba_local_function_tolerance=1e-3,
    )
    mapper, triangulation = options.mapper, options.triangulation
    mapper.ba_local_num_images = 4
    mapper.init_min_tri_angle = (10.0, 16.0, 5.0)[attempt]
    mapper.init_min_num_inliers, mapper.abs_pose_min_num_inliers = 60, MIN_MATCHES
    mapper.init_max_error = mapper.filter_max_reproj_error = MAX_ERROR * pixel_scale
    mapper.abs_pose_max_error = 3 * MAX_ERROR * pixel_scale
    triangulation.merge_max_reproj_error = MAX_ERROR * pixel_scale
    triangulation.complete_max_reproj_error = MAX_ERROR * pixel_scale
    return options


def _run_mapper(
    database: pycolmap.Database,
    options: pycolmap.IncrementalPipelineOptions,
    image_count: int,
    progress: ProgressCallback,
) -> list[pycolmap.Reconstruction]:
    models, registered_counter = pycolmap.ReconstructionManager(), count(2)
    mapper = pycolmap.IncrementalPipeline(options, database, models)
    mapper.add_callback(
        pycolmap.IncrementalPipelineCallback.NEXT_IMAGE_REG_CALLBACK,
        lambda: progress("poses", min(next(registered_counter), image_count - 1), image_count),
    )
    mapper.run()
    return [models.get(index) for index in range(models.size())]


def _adjust_bundle(model: pycolmap.Reconstruction, tracks: Tracks, pixel_scale: float) -> None:
    """Bundle-adjust `model` in place, on its feature tracks and the patch `tracks` together.

    The loss is robust, because a feature where two stems cross slides and is no 3D point.
    """
    point_ids = _add_tracks(model, tracks)
    options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = LOSS_SCALE * pixel_scale
    solver = options.ceres.solver_options
    solver.num_threads, solver.function_tolerance = 1, 1e-5
    solver.max_num_iterations = int(
        np.clip(ADJUSTMENT_BUDGET / model.compute_num_observations(), *ITERATION_RANGE)
    )
    config = pycolmap.BundleAdjustmentConfig()
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    for image in model.reg_image_ids():
        config.add_image(image)
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()
    # A patch's centre is often beside the object that it shows, so it is not kept as a point.
    for point_id in point_ids:
        model.delete_point3D(point_id)
    model.update_point_3d_errors()


def _add_tracks(model: pycolmap.Reconstruction, tracks: Tracks) -> list[int]:
    """Add the points and observations of `tracks` to `model`. Return the new point IDs."""
    elements: dict[int, list[pycolmap.TrackElement]] = {}
    for view, image in enumerate(get_registered_images(model)):
        rows = tracks.view_indices == view
        for point_index, keypoint in zip(
            tracks.point_indices[rows].tolist(), tracks.keypoints[rows], strict=True
        ):
            element = pycolmap.TrackElement(image.image_id, image.num_points2D())
            elements.setdefault(point_index, []).append(element)
            image.points2D.append(pycolmap.Point2D(keypoint))
    return [
        model.add_point3D(tracks.points[point_id], pycolmap.Track(track))
        for point_id, track in elements.items()
    ]
