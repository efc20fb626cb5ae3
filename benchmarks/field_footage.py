"""Reconstruction outside the studio: a greenhouse video, real foliage, and stability."""

import shutil
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pycolmap

import phytomer
from benchmarks.common import DATA_DIRECTORY, print_table
from benchmarks.reconstruction import PHOTOS, align_cameras, compute_fraction_within
from phytomer.cloud import SUPPORT_FIELD
from phytomer.geometry.neighbors import KDTree
from phytomer.io.media import list_photos
from phytomer.reconstruction.pipeline import Reconstruction
from phytomer.reconstruction.sfm import colmap_io

VIDEO = DATA_DIRECTORY / "videos" / "soybean-greenhouse.mp4"
# In camera distances. ROMI's cameras are about 350 mm from the plant, so the tolerance is 4 mm.
CYLINDER_RADIUS, TOLERANCE = 1.5, 0.011
THINNED_FRACTION, THINNING_SEEDS = 0.01, range(4)
GRID_STEP = 4  # In pixels: the cylinder is intersected on this grid.


def get_plant_points(plant: Reconstruction) -> np.ndarray:
    return plant.points[plant.fields[SUPPORT_FIELD] == 0]


def compute_reference_coverage(plant: Reconstruction) -> float:
    """Return the fraction of the OpenMVS cloud within 2% of the height, after a similarity fit."""
    reference = phytomer.read(VIDEO.with_name(f"{VIDEO.stem}-openmvs.ply")).points
    points, fractions = get_plant_points(plant).astype(np.float64), []
    tree, height = KDTree(points), points[:, 2].max()
    reference = reference[:: len(reference) // 1000 + 1] * height / reference[:, 2].max()
    # ICP with a free scale shrinks the reference into the cloud, so scales are searched instead.
    for azimuth, scale in product(np.linspace(0, 2 * np.pi, 6, endpoint=False), (0.94, 1, 1.06)):
        aligned = scale * reference @ cv2.Rodrigues(np.array([0, 0, azimuth]))[0]
        aligned += points.mean(axis=0) - aligned.mean(axis=0)
        for _ in range(25):
            nearest = points[tree.query_nearest_index(aligned)]
            aligned = pycolmap.estimate_rigid3d(aligned, nearest) * aligned
        fractions.append(compute_fraction_within(aligned, points, 0.02 * height))
    return max(fractions)


def composite_foliage(photos: Path, plant: Reconstruction, output_directory: Path) -> None:
    """Write `photos` with a cylinder of real foliage for their dark cloth, by `plant`'s cameras."""
    strip = np.hstack(
        [cv2.imread(path)[300:] for path in list_photos(PHOTOS / "maize-in-field" / "images")[::3]]
    )
    texture = np.vstack([strip, np.roll(strip[::-1], 1700, axis=1), np.roll(strip, 3000, axis=1)])
    texels_per_radian = texture.shape[1] / (2 * np.pi)
    for image in colmap_io.deserialize_model(plant.cameras).images.values():
        photo, center = cv2.imread(photos / image.name), image.projection_center()
        grid = (np.indices(np.array(photo.shape[:2]) // GRID_STEP)[::-1] + 0.5) * GRID_STEP
        pixels = grid.reshape(2, -1).T
        rays = colmap_io.compute_rays(image, pixels)
        a, b = np.square(rays[:, :2]).sum(axis=1), rays[:, :2] @ center[:2]
        distances = (np.sqrt(b * b - a * (center[:2] @ center[:2] - CYLINDER_RADIUS**2)) - b) / a
        x, y, z = (center + distances[:, None] * rays).T
        # Interpolate the position, since the azimuth wraps round.
        positions = np.column_stack([x, y, z]).astype(np.float32).reshape(*grid.shape[1:], 3)
        x, y, z = cv2.split(cv2.resize(positions, photo.shape[1::-1]))
        rows = (plant.facts["height"] - z) / CYLINDER_RADIUS
        texels = texels_per_radian * cv2.merge([np.arctan2(y, x) + np.pi, rows])
        foliage = cv2.remap(texture, texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        alpha = _estimate_plant_alpha(photo)[..., None]
        cv2.imwrite(
            output_directory / image.name, (alpha * photo + (1 - alpha) * foliage).astype(np.uint8)
        )


def _estimate_plant_alpha(bgr: np.ndarray) -> np.ndarray:
    """Return the (H, W) alpha before dark cloth: green ridges and leaves, and what is bright."""
    ridges = cv2.morphologyEx(bgr[..., 1:].max(axis=2), cv2.MORPH_TOPHAT, np.ones((21, 21)))
    peaks, is_green = (
        cv2.dilate(ridges, np.ones((5, 5))),
        cv2.subtract(bgr[..., 1], bgr[..., 0]) > 22,
    )
    alpha = np.clip(1.3 * ridges / np.maximum(0.7 * peaks, 30) - 0.3, 0, 1) * (peaks > 28)
    leaves = cv2.erode((is_green & (bgr[..., 1] > bgr[..., 2])).view(np.uint8), np.ones((7, 7)))
    alpha = np.maximum(alpha * cv2.dilate(is_green.view(np.uint8), np.ones((3, 3))), leaves)
    return np.maximum(alpha, bgr.max(axis=2) > 130).astype(np.float32)


def print_greenhouse_scores() -> None:
    plant = phytomer.reconstruct(VIDEO)
    row = [
        f"{plant.facts['height'] / plant.facts['width']:.2f}",
        f"{compute_reference_coverage(plant):.0%}",
    ]
    print_table("The greenhouse video", ["Height over width", "OpenMVS near ours"], [row])


def print_foliage_scores(name: str) -> None:
    """Compare the clouds of the photo set `name` before its cloth and before foliage."""
    cloth = phytomer.reconstruct(photos := PHOTOS / name / "images")
    with TemporaryDirectory() as directory:
        composite_foliage(photos, cloth, Path(directory))
        foliage = phytomer.reconstruct(directory)
    images = colmap_io.deserialize_model(cloth.cameras).images.values()
    similarity = align_cameras(foliage, {i.name: i.projection_center() for i in images})[0]
    expected, predicted = get_plant_points(cloth), similarity * get_plant_points(foliage)
    row = [
        f"{compute_fraction_within(expected, predicted, TOLERANCE):.2f}",
        f"{compute_fraction_within(predicted, expected, TOLERANCE):.2f}",
        *(phytomer.count_siliques(cloud).silique_count for cloud in (foliage, cloth)),
        "; ".join(foliage.doubts),
    ]
    header = ["Recall", "Precision", "Siliques", "Before cloth", "Message"]
    print_table(f"{name} before foliage", header, [row])


def thin_cloud(cloud: phytomer.Cloud, seed: int) -> phytomer.Cloud:
    """Return `cloud` without a random `THINNED_FRACTION` of its points."""
    return cloud.select_points(np.random.default_rng(seed).random(len(cloud)) >= THINNED_FRACTION)


def print_stability(name: str) -> None:
    """Count the photo set `name` as it is, without one photo, encoded again, and thinned."""
    photos = list_photos(PHOTOS / name / "images")
    with TemporaryDirectory() as fewer, TemporaryDirectory() as encoded:
        for path in photos:
            cv2.imwrite(Path(encoded) / path.name, cv2.imread(path), [cv2.IMWRITE_JPEG_QUALITY, 90])
            if path != photos[len(photos) // 2]:
                shutil.copyfile(path, Path(fewer) / path.name)
        clouds = list(map(phytomer.reconstruct, (photos[0].parent, fewer, encoded)))
    row = [phytomer.count_siliques(cloud).silique_count for cloud in clouds]
    thinned_counts = [
        phytomer.count_siliques(thin_cloud(cloud, seed)).silique_count
        for cloud, seed in product(clouds, THINNING_SEEDS)
    ]
    header = ["All photos", "One dropped", "Encoded again", f"Thinned by {THINNED_FRACTION:.0%}"]
    row.append(f"{min(thinned_counts)} to {max(thinned_counts)}")
    print_table(f"Siliques of {name}", header, [row])


def main() -> None:
    print_greenhouse_scores()
    for name in ("arabidopsis-30", "scan-2018-11-16"):
        print_foliage_scores(name)
    for name in ("arabidopsis-30", "scan-2018-11-06"):
        print_stability(name)
