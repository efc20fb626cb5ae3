"""The scene stage's entry points: completion, foreground extraction, scale, checks and cropping."""

from typing import NamedTuple

import numpy as np
import pycolmap

from phytomer.errors import CloudError
from phytomer.geometry.filters import is_inside_box
from phytomer.reconstruction.masking.masked_views import Silhouettes
from phytomer.reconstruction.mvs.postprocessing import DenseCloud
from phytomer.reconstruction.scene.foreground_filter import select_foreground
from phytomer.reconstruction.scene.green_pot import mark_green_pot
from phytomer.reconstruction.scene.neighbor_detection import NEIGHBOR_MESSAGE, find_neighbor_bases
from phytomer.reconstruction.scene.pot_wall import complete_pot_wall
from phytomer.reconstruction.scene.quality_checks import check_quality
from phytomer.reconstruction.scene.scale import estimate_metric_frame
from phytomer.reconstruction.scene.stem_tracing import trace_stem
from phytomer.reconstruction.sfm.normalization import NormalizedScene, transform_model
from phytomer.settings.base import parse_box
from phytomer.settings.reconstruction import ReconstructSettings


class ScaledPlant(NamedTuple):
    """The plant and its pot, as (N, 3) arrays, and the COLMAP `model`, in the output frame."""

    points: np.ndarray
    colors: np.ndarray
    normals: np.ndarray
    is_support: np.ndarray
    """(N,) mask of the pot and the soil."""
    model: pycolmap.Reconstruction
    scale_source: str | None
    """What gave the scale in cm; None if the points are in scene units."""
    warnings: tuple[str, ...]


class PlantCloud(NamedTuple):
    """One plant and its pot or soil, as (N, 3) arrays in the scene frame."""

    points: np.ndarray
    colors: np.ndarray
    normals: np.ndarray
    is_support: np.ndarray
    """(N,) mask of the pot and the soil."""
    rim: np.ndarray
    """(M, 3) points of the support that the silhouettes hold too, such as the pot's rim."""
    base: np.ndarray
    """(3,) point at which the stem leaves the soil."""
    neighbor_bases: np.ndarray
    """(K, 3) bases of other plants that are among `points`."""


def complete_cloud(dense: DenseCloud, scene: NormalizedScene) -> PlantCloud:
    """Select the plant in `dense`, and add what stereo misses: lower stem and pot wall."""
    foreground = select_foreground(dense, scene)
    marked = mark_green_pot(dense, foreground.plant)
    if is_pot_in_masks := marked is not dense:
        dense, foreground = marked, select_foreground(marked, scene)
    if (traced := trace_stem(dense, foreground, scene)) is not dense:
        # A traced stem moves the base, and joins the parts along it to the plant.
        dense, foreground = traced, select_foreground(traced, scene)
    plant = dense.select_rows(foreground.plant)
    support = complete_pot_wall(dense.select_rows(foreground.support), foreground.base, scene)
    points, colors, normals = map(np.concatenate, zip(plant[:3], support[:3], strict=True))
    is_support = np.arange(len(points)) >= len(plant.points)
    rim = support.points[~support.is_support | is_pot_in_masks]
    neighbor_bases = find_neighbor_bases(dense, foreground)
    return PlantCloud(points, colors, normals, is_support, rim, foreground.base, neighbor_bases)


def extract_plant(
    cloud: PlantCloud,
    silhouettes: Silhouettes,
    scene: NormalizedScene,
    settings: ReconstructSettings,
) -> ScaledPlant:
    """Move the base of `cloud` to the origin, scale it, check it and crop it to the box."""
    points, colors, normals, is_support, rim, base, neighbor_bases = cloud
    metric = estimate_metric_frame(points, colors, is_support, base, scene, settings)
    warnings = (
        *check_quality(scene, points[~is_support], base, silhouettes, rim),
        *metric.warnings,
    )
    transform_model(model := pycolmap.Reconstruction(scene.model), metric.frame)
    points, neighbor_bases = metric.frame.to_local(points), metric.frame.to_local(neighbor_bases)
    if bounds := parse_box(settings.box):
        low, high = map(np.array, bounds)
        inside = is_inside_box(points, low, high)
        if is_support[inside].all():
            raise CloudError(
                f"no point of the plant lies in the box {settings.box}; "
                "its origin is the plant's base"
            )
        points, colors, normals, is_support = (
            values[inside] for values in (points, colors, normals, is_support)
        )
        neighbor_bases = neighbor_bases[is_inside_box(neighbor_bases[:, :2], low[:2], high[:2])]
    if len(neighbor_bases):
        warnings = (NEIGHBOR_MESSAGE, *warnings)
    return ScaledPlant(points, colors, normals, is_support, model, metric.source, warnings)
