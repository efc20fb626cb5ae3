"""Simulated phone video of an orbit around a plant, with its ground truth."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import av
import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from phytomer.cloud import Cloud, Organ
from phytomer.errors import SettingError
from phytomer.geometry.transforms import normalize_vectors
from phytomer.io import write
from phytomer.io.atomic import open_atomic, write_text
from phytomer.reconstruction.parallel import (
    ProgressCallback,
    ignore_progress,
    imap_parallel,
    limit_library_threads,
)
from phytomer.reconstruction.scene import marker_board
from phytomer.settings.reconstruction import VideoSettings
from phytomer.simulate import camera, raster, scene_objects
from phytomer.simulate.maize import generate_maize
from phytomer.simulate.rapeseed import generate_rapeseed
from phytomer.simulate.scans import ORGAN_COLORS
from phytomer.simulate.surfaces import UP, Surface, sample_surfaces

GROUND_TRUTH_POINT_COUNT = 1_000_000
# A rapeseed plant's height in cm grows with its siliques, to about a metre for 150.
HEIGHT_PER_ROOT_SILIQUE, MAX_HEIGHT = 8.5, 160
LIGHT_DIRECTION, AMBIENT_FRACTION = normalize_vectors(np.array([0.4, 0.3, 0.85])), 0.6
TEXTURE_CELLS_PER_CM, TEXTURE_STRENGTH = 16, 0.07
BITS_PER_PIXEL = 0.19  # 47 Mbit/s at 4K and 30 frames a second, as phones record.
# Each frame's noise is a random crop of one field with this many extra rows.
NOISE_EXTRA_ROWS = 256
WIND_FREQUENCIES = ((0.7, 1.9), (0.45, 1.3))  # In Hz: two sinusoids along x, and two along y.
TEXTURE_SAMPLERS = {
    "cloth": scene_objects.sample_cloth_textures,
    "room": scene_objects.sample_room_textures,
    "foliage": scene_objects.sample_foliage_textures,
}


@dataclass(frozen=True)
class Scene:
    """A plant in cm, with its base at the origin, its surroundings and the camera trajectory."""

    plant: list[Surface]
    pot_radius: float
    trajectory: list[camera.CameraState]
    size: tuple[int, int]
    subject: raster.Mesh
    """The mesh that rotates with a turntable."""
    furniture: list[raster.Mesh]
    room: tuple[np.ndarray, np.ndarray, np.ndarray]
    """The minimum corner (3,), the maximum corner (3,) and the face textures (5, S, S, 3)."""
    texture: np.ndarray
    noise: np.ndarray
    settings: VideoSettings
    neighbors: list[raster.Mesh]
    axis_silique_counts: list[int]
    """For rapeseed, the siliques of the main stem, and of each branch."""

    def render_frame(self, frame_index: int) -> np.ndarray:
        """Render frame `frame_index` as RGB (H, W, 3), before compression."""
        state, (width, height) = self.trajectory[frame_index], self.size
        turntable_rotation = cv2.Rodrigues(state.turntable_angle * UP)[0]
        room_pose = state.rotation @ turntable_rotation.T, turntable_rotation @ state.center
        # The room is out of focus, so half the resolution is enough.
        image: np.ndarray = np.empty((height // 2, width // 2, 3), np.uint8)
        pixel_to_ray = np.linalg.inv(
            camera.build_intrinsics(width // 2, height // 2) @ room_pose[0]
        )
        raster.draw_room(image, pixel_to_ray, room_pose[1], *self.room)
        image, inverse_depth = cv2.resize(image, self.size), np.zeros((height, width), np.float32)
        self._draw_mesh(
            image,
            inverse_depth,
            self._bend_mesh(self.subject, frame_index),
            state.rotation,
            state.center,
            LIGHT_DIRECTION @ turntable_rotation,
        )
        for mesh in self.furniture + [
            self._bend_mesh(mesh, frame_index) for mesh in self.neighbors
        ]:
            self._draw_mesh(image, inverse_depth, mesh, *room_pose, LIGHT_DIRECTION)
        if self.settings.defocus:
            focus_distance = float(
                np.linalg.norm(state.center[:2]) / np.cos(camera.CAMERA_ELEVATION)
            )
            image = camera.apply_defocus(
                image, inverse_depth, focus_distance, self.settings.defocus
            )
        if self.settings.distortion or self.settings.rolling_shutter:
            shift = self._compute_image_velocity(frame_index) * self.settings.rolling_shutter
            image = camera.apply_geometric_distortion(image, self.settings.distortion, shift)
        noise_row = np.random.default_rng(frame_index).integers(NOISE_EXTRA_ROWS)
        return camera.apply_sensor_model(image, state, self.noise[noise_row : noise_row + height])

    def _bend_mesh(self, mesh: raster.Mesh, frame_index: int) -> raster.Mesh:
        """Displace `mesh` by the wind at `frame_index`, in proportion to the height squared."""
        if not self.settings.wind:
            return mesh
        phases = 2 * np.pi * np.array(WIND_FREQUENCIES) * frame_index / self.settings.fps
        sway = self.settings.wind * np.sin(phases).sum(axis=1) / np.sqrt(2)
        weights = np.square(mesh.points[:, 2:].clip(0) / mesh.points[:, 2].max())
        return mesh._replace(points=mesh.points + weights * np.append(sway, 0))

    def _compute_image_velocity(self, frame_index: int) -> np.ndarray:
        """Return the (2,) velocity of the plant's base in the image, in pixels per second."""
        first = max(frame_index - 1, 0)
        projected = np.array(
            [
                camera.build_intrinsics(*self.size) @ state.rotation @ -state.center
                for state in self.trajectory[first : first + 2]
            ]
        )
        pixels = projected[:, :2] / projected[:, 2:]
        return (pixels[-1] - pixels[0]) * self.settings.fps

    def _draw_mesh(
        self,
        image: np.ndarray,
        inverse_depth: np.ndarray,
        mesh: raster.Mesh,
        rotation: np.ndarray,
        camera_center: np.ndarray,
        light_direction: np.ndarray,
    ) -> None:
        """Project and shade `mesh`, and rasterize it into `image` and `inverse_depth`."""
        screen_vertices = (mesh.points - camera_center) @ (
            camera.build_intrinsics(*self.size) @ rotation
        ).T
        screen_vertices[:, 2] = 1 / screen_vertices[:, 2]
        screen_vertices[:, :2] *= screen_vertices[:, 2:]
        shaded_colors = (
            mesh.colors
            * (AMBIENT_FRACTION + (1 - AMBIENT_FRACTION) * np.abs(mesh.normals @ light_direction))[
                :, None
            ]
        )
        vertex_attributes = np.column_stack(
            [shaded_colors, mesh.points * TEXTURE_CELLS_PER_CM, mesh.texture_strength]
        )
        raster.draw_triangles(
            image, inverse_depth, mesh.triangles, screen_vertices, vertex_attributes, self.texture
        )


def build_scene(settings: VideoSettings) -> Scene:
    """Sample the plant, pot, marker board, background and camera trajectory for `settings`."""
    rng = np.random.default_rng(settings.seed)
    plant, axis_silique_counts = _grow_plant(rng, settings)
    pot_radius = 4 + 0.05 * _compute_height(plant)
    floor_height, paper_size = -scene_objects.POT_DEPTH * pot_radius, marker_board.PAPER_CM["a4"]
    meshes = [
        *_triangulate_plant(rng, plant),
        *scene_objects.build_pot_mesh(pot_radius, settings.pot),
        *scene_objects.build_marker_mesh(
            np.array([pot_radius + paper_size[0] / 2, 0, floor_height])
        ),
    ]
    target, distance = camera.compute_orbit(raster.merge_meshes(meshes).points, settings)
    if settings.turntable:
        meshes.append(
            scene_objects.build_turntable_mesh(
                rng, np.hypot(pot_radius + paper_size[0], paper_size[1] / 2), floor_height
            )
        )
    is_room = settings.background == "room"
    face_textures = TEXTURE_SAMPLERS[settings.background](rng)
    corner = 1.6 * distance * np.array([1.0, 1.0, 0.0])
    white_noise = rng.standard_normal((raster.TEXTURE_SIZE,) * 3, np.float32)
    fine, coarse = (gaussian_filter(white_noise, sigma, mode="wrap") for sigma in (1.2, 3.5))
    width, height = camera.compute_frame_size(settings)
    noise = 128.5 + settings.noise * rng.standard_normal(
        (height + NOISE_EXTRA_ROWS, width, 1), np.float32
    )
    return Scene(
        plant,
        pot_radius,
        camera.sample_trajectory(rng, target, distance, settings),
        (width, height),
        raster.merge_meshes(meshes),
        scene_objects.sample_furniture(rng, distance, floor_height) if is_room else [],
        (floor_height * UP - corner, corner + (floor_height + 2.5 * distance) * UP, face_textures),
        texture=(fine / fine.std() + coarse / coarse.std()) / 2,
        noise=noise.clip(0, 255).astype(np.uint8).repeat(3, axis=2),
        settings=settings,
        neighbors=_sample_neighbors(rng, settings, raster.merge_meshes(meshes), pot_radius),
        axis_silique_counts=axis_silique_counts,
    )


def _grow_plant(
    rng: np.random.Generator, settings: VideoSettings
) -> tuple[list[Surface], list[int]]:
    """Return the surfaces of a plant, and the silique count of each of its axes."""
    if settings.plant == "maize":
        return generate_maize(rng, settings.leaves).surfaces, []
    plant_height = min(HEIGHT_PER_ROOT_SILIQUE * np.sqrt(settings.siliques), MAX_HEIGHT)
    plant = generate_rapeseed(rng, settings.siliques, height=plant_height)
    stalks = [node.stalk for node in plant.silique_nodes.values()]
    return plant.surfaces, np.bincount(stalks, minlength=len(plant.stalks)).tolist()


def _triangulate_plant(rng: np.random.Generator, plant: list[Surface]) -> list[raster.Mesh]:
    return [
        raster.triangulate_grid(
            part.grid, ORGAN_COLORS[part.organ] * rng.normal(1, 0.04, 3), TEXTURE_STRENGTH
        )
        for part in plant
    ]


def _sample_neighbors(
    rng: np.random.Generator, settings: VideoSettings, subject: raster.Mesh, pot_radius: float
) -> list[raster.Mesh]:
    """Return `settings.neighbors` potted plants, evenly spaced round `subject`."""
    neighbors = []
    for index in range(settings.neighbors):
        mesh = raster.merge_meshes(
            _triangulate_plant(rng, _grow_plant(rng, settings)[0])
            + scene_objects.build_pot_mesh(pot_radius, settings.pot)
        )
        distance = sum(np.hypot(*part.points[:, :2].T).max() for part in (subject, mesh))
        distance *= settings.neighbor_distance
        azimuth = 2 * np.pi * (index + 0.5) / settings.neighbors
        neighbors.append(
            mesh._replace(
                points=mesh.points + distance * np.array([np.cos(azimuth), np.sin(azimuth), 0])
            )
        )
    return neighbors


def get_ground_truth_paths(video_path: Path) -> tuple[Path, Path]:
    """Return the paths of the labelled cloud and the JSON ground truth for `video_path`.

    They have their own directory, so that input discovery does not treat them as inputs.
    """
    directory = video_path.with_name(f"{video_path.stem}-truth")
    return directory / "plant.ply", directory / "truth.json"


def write_video(
    path: Path, settings: VideoSettings, progress: ProgressCallback = ignore_progress
) -> None:
    """Write the MP4 for `settings` to `path`, and its ground truth to `get_ground_truth_paths`.

    Raises `SettingError` if `path` exists, since it may be a real recording.
    """
    if path.suffix.lower() != ".mp4":
        raise SettingError(f"{path} must have the extension .mp4")
    if path.exists():
        raise SettingError(f"{path} exists already; delete it or choose another name")
    scene = build_scene(settings)
    _write_ground_truth(path, scene, settings)

    def render_yuv_frame(frame_index: int) -> av.VideoFrame:
        yuv: np.ndarray = cv2.cvtColor(scene.render_frame(frame_index), cv2.COLOR_RGB2YUV_I420)
        return av.VideoFrame.from_ndarray(yuv, format="yuv420p")

    with limit_library_threads(), open_atomic(path) as file, av.open(file, "w", "mp4") as container:
        # The fastest preset, plus the coding tools that make decoding as slow as a phone's file.
        options = {"preset": "ultrafast", "x264-params": "cabac=1:deblock=0,0:8x8dct=1:threads=2"}
        stream = container.add_stream("h264", settings.fps, options)
        stream.cctx.width, stream.cctx.height = scene.size
        stream.cctx.bit_rate = round(BITS_PER_PIXEL * scene.size[0] * scene.size[1] * settings.fps)
        for frame_index, frame in enumerate(
            imap_parallel(render_yuv_frame, range(len(scene.trajectory)))
        ):
            container.mux(stream.encode(frame))
            progress("rendering", frame_index + 1, len(scene.trajectory))
        container.mux(stream.encode())


def _write_ground_truth(path: Path, scene: Scene, settings: VideoSettings) -> None:
    """Write the labelled cloud, traits and camera poses of `scene` for the video at `path`."""
    cloud_path, json_path = get_ground_truth_paths(path)
    samples = sample_surfaces(
        scene.plant, GROUND_TRUTH_POINT_COUNT, np.random.default_rng(settings.seed)
    )
    cloud = Cloud(samples.points.astype(np.float32), single_precision=True)
    write(cloud_path, cloud.with_labels(organ=samples.organ, instance=samples.instance))
    ground_truth = {
        "settings": asdict(settings),
        "unit": "cm",
        "silique_count": len(
            {part.instance for part in scene.plant if part.organ == Organ.SILIQUE}
        ),
        "axis_silique_counts": scene.axis_silique_counts,
        "leaf_count": len({part.instance for part in scene.plant if part.organ == Organ.LEAF}),
        "height": _compute_height(scene.plant),
        "pot_diameter": 2 * scene.pot_radius,
        "focal_length": camera.build_intrinsics(*scene.size)[0, 0],
        "frames": [
            {
                "rotation": state.rotation.tolist(),
                "centre": state.center.tolist(),
                "blurred": bool(state.motion_blur.any()),
            }
            for state in scene.trajectory
        ],
    }
    write_text(json_path, json.dumps(ground_truth))


def _compute_height(plant: list[Surface]) -> float:
    return max(float(surface.grid[..., 2].max()) for surface in plant)
