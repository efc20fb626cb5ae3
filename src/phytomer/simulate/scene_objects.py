"""Meshes and textures for a simulated video: pot, marker board, turntable, cloth, room, foliage."""

import cv2
import numpy as np

from phytomer.reconstruction.scene import marker_board
from phytomer.settings.reconstruction import MARKER_SQUARE_CM
from phytomer.simulate.pot_and_ground import CIRCLE_ANGLES
from phytomer.simulate.raster import Mesh, triangulate_grid
from phytomer.simulate.surfaces import UP, spherical_to_cartesian

FACE_PIXELS = 1536
POT_COLORS = {"clay": (165, 90, 60), "green": (45, 110, 60)}
SOIL_COLOR, PAPER_COLOR, INK_COLOR = (70, 50, 38), (250, 250, 245), (22, 22, 24)
HEDGE_COLOR, HEDGE_LEAF_COUNT = (75, 125, 55), 20_000  # On each wall.
LAYER_OFFSET_CM = 0.02  # Separates ink, paper and floor, to prevent z-fighting.
POT_DEPTH, POT_BOTTOM_RADIUS = 1.6, 0.72  # In radii of the rim.


def build_pot_mesh(radius: float, color_name: str) -> list[Mesh]:
    """Return the meshes of a pot with outer rim `radius` (cm) and its soil at the origin."""
    profile = [
        (0.93, 0),
        (0.93, 0.08),
        (1, 0.08),
        (1, -0.2),
        (0.95, -0.22),
        (POT_BOTTOM_RADIUS, -POT_DEPTH),
    ]
    return [
        triangulate_grid(_revolve_profile(radius * np.array(profile)), POT_COLORS[color_name], 0.1),
        triangulate_grid(_revolve_profile([(0, 0), (0.93 * radius, 0)]), SOIL_COLOR, 0.4),
    ]


def build_turntable_mesh(rng: np.random.Generator, radius: float, height: float) -> Mesh:
    """Return a dark, speckled disc of `radius` at `height`, in cm."""
    grid = _revolve_profile([(ring_radius, height) for ring_radius in np.linspace(0, radius, 20)])
    return triangulate_grid(grid, rng.uniform(25, 75, (*grid.shape[:2], 1)), 0)


def build_marker_mesh(center: np.ndarray) -> list[Mesh]:
    """Return the meshes of the printed marker board, lying face up at `center` (3,)."""

    def build_rectangle(corner: np.ndarray, size: np.ndarray | float, layer: int) -> np.ndarray:
        x, y = np.moveaxis(corner + size * np.array([[(0, 0), (1, 0)], [(0, 1), (1, 1)]]), -1, 0)
        return center + np.stack([x, -y, np.full_like(x, layer * LAYER_OFFSET_CM)], axis=-1)

    paper_size, cell_size = (
        np.array(marker_board.PAPER_CM["a4"]),
        MARKER_SQUARE_CM / marker_board.CELLS_PER_SIDE,
    )
    meshes = [triangulate_grid(build_rectangle(-paper_size / 2, paper_size, 1), PAPER_COLOR, 0)]
    for marker_id, marker_center in enumerate(marker_board.SQUARE_CENTERS):
        for cell_index in np.argwhere(marker_board.render_square(marker_id).T == 0):
            corner = marker_center - MARKER_SQUARE_CM / 2 + cell_size * cell_index
            meshes.append(triangulate_grid(build_rectangle(corner, cell_size, 2), INK_COLOR, 0))
    return meshes


def sample_cloth_textures(rng: np.random.Generator) -> np.ndarray:
    """Sample RGB textures (5, S, S, 3) of black cloth with folds: four walls and a floor."""
    textures = [
        26
        + 5 * _sample_value_noise(rng, 5, 40 if is_wall else 8)
        + 3 * _sample_value_noise(rng, 60)
        + 2.5 * _sample_value_noise(rng, 400)
        for is_wall in (True, True, True, True, False)
    ]
    return (np.array(textures)[..., None] * (1, 1, 1.1)).clip(0, 255).astype(np.uint8)


def sample_room_textures(rng: np.random.Generator) -> np.ndarray:
    """Sample RGB textures (5, S, S, 3) of four pale, cluttered walls and a wooden floor."""
    textures = np.empty((5, FACE_PIXELS, FACE_PIXELS, 3), np.uint8)
    textures[:4] = (205, 200, 188)
    for wall in textures[:4]:
        for size in np.geomspace(0.25, 0.01, 250) * FACE_PIXELS:
            start = rng.uniform(0, FACE_PIXELS, 2)
            corners = np.array([start, start + size * rng.uniform(0.1, 1, 2)]).astype(int).tolist()
            if rng.random() < 0.8:
                cv2.rectangle(wall, corners[0], corners[1], _sample_color(rng).tolist(), -1)
            else:
                cv2.line(wall, corners[0], corners[1], _sample_color(rng).tolist(), 2, cv2.LINE_AA)
    boards = np.kron(rng.uniform(0.75, 1.15, (6, 48)), np.ones((256, 32)))
    textures[4] = (boards + 0.06 * _sample_value_noise(rng, 40, 500))[..., None].clip(0, 1.4) * (
        160,
        122,
        84,
    )
    illumination = np.array(
        [
            0.9 + 0.05 * _sample_value_noise(rng, 6) + 0.02 * _sample_value_noise(rng, 300)
            for _ in textures
        ]
    )
    return (textures * illumination[..., None]).clip(0, 255).astype(np.uint8)


def sample_foliage_textures(rng: np.random.Generator) -> np.ndarray:
    """Sample RGB textures (5, S, S, 3) of four hedges of overlapping leaves and a floor of soil."""
    textures = np.full((5, FACE_PIXELS, FACE_PIXELS, 3), 20, np.uint8)
    for wall in textures[:4]:
        for _ in range(HEDGE_LEAF_COUNT):
            color = HEDGE_COLOR * rng.normal(1, 0.1, 3) * rng.uniform(0.3, 1.5)
            outline = (
                rng.uniform(0, FACE_PIXELS, 2).tolist(),
                rng.uniform((14, 5), (50, 20)).tolist(),
                rng.uniform(0, 180),
            )
            cv2.ellipse(wall, outline, color.tolist(), -1, cv2.LINE_AA)
    relief = 1 + sum(0.15 * _sample_value_noise(rng, cell_count) for cell_count in (20, 150, 600))
    textures[4] = (np.multiply.outer(relief, SOIL_COLOR) * 1.5).clip(0, 255)
    return textures


def sample_furniture(rng: np.random.Generator, distance: float, floor_height: float) -> list[Mesh]:
    """Sample boxes that stand at `floor_height`, just beyond `distance` from the plant."""
    meshes = []
    for azimuth in rng.uniform(0, 2 * np.pi, 10):
        half_diagonal, height = distance * rng.uniform(0.06, 0.14), distance * rng.uniform(0.1, 0.6)
        base_center = (1.1 * distance + half_diagonal) * spherical_to_cartesian(
            np.pi / 2, azimuth
        ) + floor_height * UP
        footprint = half_diagonal * spherical_to_cartesian(
            np.pi / 2, rng.uniform(0, 2) + CIRCLE_ANGLES[::10]
        )
        grid = base_center + np.array(
            [footprint, footprint + height * UP, 0 * footprint + height * UP]
        )
        meshes.append(triangulate_grid(grid, _sample_color(rng), 0.05))
    return meshes


def _revolve_profile(profile: np.ndarray | list[tuple[float, float]]) -> np.ndarray:
    """Return the grid formed by revolving the (radius, height) pairs of `profile` about z."""
    circle = spherical_to_cartesian(np.pi / 2, np.linspace(0, 2 * np.pi, 97))
    return np.array([radius * circle + height * UP for radius, height in profile])


def _sample_color(rng: np.random.Generator) -> np.ndarray:
    return (rng.uniform(20, 220) + rng.normal(0, 35, 3)).clip(0, 255)


def _sample_value_noise(
    rng: np.random.Generator, row_count: int, column_count: int | None = None
) -> np.ndarray:
    """Sample smooth noise over one texture, from a `row_count` x `column_count` lattice."""
    lattice = rng.standard_normal((row_count, column_count or row_count), np.float32)
    return cv2.resize(lattice, (FACE_PIXELS, FACE_PIXELS), interpolation=cv2.INTER_CUBIC)
