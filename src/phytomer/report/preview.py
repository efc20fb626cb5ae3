"""Upright, subsampled and coloured point clouds for the thumbnails and the 3D view."""

from base64 import b64encode
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from phytomer.cloud import (
    FIRST_ORGAN,
    NOT_PLANT,
    Cloud,
    Organ,
    find_finite_points,
    map_instances_to_organs,
)
from phytomer.geometry.transforms import Frame
from phytomer.report.page import FOLIAGE_COLOR, LEAF_COLORS, ORGAN_COLORS
from phytomer.traits.shoot import Traits

# A browser rotates this many points smoothly without a GPU. Thin organs need the larger count.
PREVIEW_POINT_COUNT, DENSE_POINT_COUNT = 20_000, 50_000
MAP_POINT_COUNT, DENSE_POINT_SIZE = 400_000, 0.25
# An unlabelled cloud is quantized to this many of its own colours, or to as many height bands.
PALETTE_SIZE, LOW_COLOR, HIGH_COLOR = 24, (25, 85, 60), (165, 200, 70)
# Non-plant points are shown up to this fraction of the plant's size beyond its bounding box.
BACKGROUND_MARGIN = 0.5


@dataclass(frozen=True)
class Preview:
    """A cloud for display, with the stem base at the origin and z up.

    `points` is (N, 3) and `instance` (N,). The RGB `colors` (I, 3) and `centerlines` are indexed by
    instance.
    """

    points: np.ndarray
    instance: np.ndarray
    colors: np.ndarray
    centerlines: dict[int, np.ndarray] = field(default_factory=dict)
    point_size: float = 0.55
    """A point's size in a thumbnail, as a fraction of that at which the points would fill it."""
    branch: np.ndarray | None = None
    """(N,) each point's branch number, or 0, for a plant in pod."""
    point_colors: np.ndarray | None = None
    """(N, 3) the scan's own colours."""
    is_labelled: bool = True
    """False if `instance` only indexes `colors`."""
    frame: Frame | None = None
    """The frame of `points`, in the coordinates of the cloud that they are from."""

    def serialize(self) -> dict[str, Any]:
        """Return the `geometry`, `labels`, `centerlines` and `frame` that the viewer decodes."""
        step = float(np.abs(self.points).max()) / 32_000 or 1
        geometry = {"points": encode_array(np.rint(self.points / step), "int16"), "step": step}
        colors = self.point_colors if self.is_labelled else self.colors[self.instance]
        return {
            "geometry": geometry | encode_colors(colors),
            "labels": encode_labels(self.instance, self.branch) if self.is_labelled else {},
            # Lengths are in units of about the plant's size, so four decimals suffice.
            "centerlines": {
                number: line.astype(float).round(4).tolist()
                for number, line in self.centerlines.items()
            },
            "frame": self.frame
            and {key: np.asarray(value).tolist() for key, value in vars(self.frame).items()},
        }


def encode_array(values: np.ndarray, dtype: str) -> dict[str, str]:
    """Return `values`, flattened and cast to the little-endian `dtype`, as base64."""
    data = values.astype(np.dtype(dtype).newbyteorder("<")).tobytes()
    return {"type": dtype, "base64": b64encode(data).decode()}


def encode_colors(colors: np.ndarray | None) -> dict[str, Any]:
    """Return the viewer's entry for `colors` (N, 3); empty if they are missing or all equal."""
    if colors is None or (colors == colors[0]).all():
        return {}
    return {"colors": encode_array(_reduce_to_8_bits(colors), "uint8")}


def encode_labels(instance: np.ndarray, branch: np.ndarray | None) -> dict[str, Any]:
    """Return the viewer's `labels` for `instance` (N,) and, for a plant in pod, `branch` (N,)."""
    labels = {"instance": instance} | ({} if branch is None else {"branch": branch})
    return {name: encode_array(values, "uint16") for name, values in labels.items()}


def build_plant_preview(
    cloud: Cloud, organ: np.ndarray, instance: np.ndarray, traits: Traits, branch: np.ndarray
) -> Preview:
    """Subsample `cloud`, transform it to `traits.frame` and colour it by instance.

    `organ`, `instance` and `branch` are (N,). The plant gets more points than its background.
    """
    on_plant, has_siliques = instance != NOT_PLANT, "silique_count" in traits.plant
    index_sets = [
        _sample_indices(on_plant, DENSE_POINT_COUNT if has_siliques else PREVIEW_POINT_COUNT),
        _sample_indices(~on_plant & find_finite_points(cloud.points), PREVIEW_POINT_COUNT // 4),
    ]
    indices = np.concatenate(index_sets)
    local_points = traits.frame.to_local(cloud.points[indices])
    plant_coordinates = local_points[: len(index_sets[0])].T
    box_min, box_max = (
        np.array([axis.min() for axis in plant_coordinates]),
        np.array([axis.max() for axis in plant_coordinates]),
    )
    margin = BACKGROUND_MARGIN * (box_max - box_min).max()
    in_bounds = np.all(
        (local_points >= box_min - margin) & (local_points <= box_max + margin), axis=1
    )

    organ_types = map_instances_to_organs(organ[indices], instance[indices])
    color_indices = np.arange(len(organ_types)) - FIRST_ORGAN
    for number, row in traits.organs.items():  # A tracked leaf has one colour on all dates.
        if row.get("track_id") and number < len(color_indices):
            color_indices[number] = row["track_id"] - 1
    colors = np.array(LEAF_COLORS)[color_indices % len(LEAF_COLORS)]
    for name, color in ORGAN_COLORS.items():
        colors[organ_types == Organ[name.upper()]] = color
    indices = indices[in_bounds]
    point_colors = None if cloud.colors is None else cloud.colors[indices]
    preview = Preview(
        local_points[in_bounds],
        instance[indices],
        colors,
        point_colors=point_colors,
        frame=traits.frame,
    )
    # Siliques are too thin to show a centreline, and the leaves are background here.
    if has_siliques:
        colors[organ_types == Organ.LEAF] = FOLIAGE_COLOR
        return replace(preview, point_size=DENSE_POINT_SIZE, branch=branch[indices])
    centerlines = {
        instance_id: traits.frame.to_local(line) for instance_id, line in traits.centerlines.items()
    }
    return replace(preview, centerlines=centerlines)


def build_unlabelled_preview(upright_points: np.ndarray, colors: np.ndarray | None) -> Preview:
    """Subsample `upright_points` (N, 3), with their quantized `colors` (N, 3) as instances.

    If `colors` is None, the points are coloured by height.
    """
    indices = _sample_indices(find_finite_points(upright_points), DENSE_POINT_COUNT)
    points = upright_points[indices].astype(np.float32)
    if colors is None:
        height_bands = (
            (points[:, 2] - points[:, 2].min()) / (np.ptp(points[:, 2]) or 1) * (PALETTE_SIZE - 1)
        )
        palette = np.linspace(LOW_COLOR, HIGH_COLOR, PALETTE_SIZE).astype(int)
        palette_indices = height_bands.astype(int)
    else:
        image = Image.fromarray(_reduce_to_8_bits(colors[indices])[None]).quantize(PALETTE_SIZE)
        palette_indices, palette = (
            np.asarray(image)[0],
            np.reshape(image.getpalette() or [], (-1, 3)),
        )
    return Preview(points, palette_indices, palette, point_size=DENSE_POINT_SIZE, is_labelled=False)


def build_plot_preview(frame: Frame, points: np.ndarray, plant: np.ndarray) -> Preview:
    """Return a top-down preview of `points` (N, 3) in `frame`, coloured by `plant` label (N,)."""
    indices = _sample_indices(plant > 0, MAP_POINT_COUNT)
    # With ten colours, rows of ten plants would form stripes; the extra offset prevents that.
    instance_ids = np.arange(plant.max() + 1)
    colors = np.array(LEAF_COLORS)[(instance_ids + instance_ids // 10 * 3) % len(LEAF_COLORS)]
    return Preview(project_top_down(frame, points[indices]), plant[indices], colors)


def project_top_down(frame: Frame, points: np.ndarray) -> np.ndarray:
    """Transform `points` (N, 3) to `frame`, rotated so that a thumbnail views them from above."""
    return frame.to_local(points)[:, [0, 2, 1]] * np.array([1, -1, 1], np.float32)


def _reduce_to_8_bits(colors: np.ndarray) -> np.ndarray:
    is_wide = colors.dtype == np.uint16 and colors.max() > 255
    return (colors >> 8 if is_wide else colors).astype(np.uint8)


def _sample_indices(mask: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices where `mask` is true: a seeded sample, if there are over `max_count`."""
    indices = np.flatnonzero(mask)
    return (
        np.random.default_rng(0).choice(indices, max_count, replace=False)
        if len(indices) > max_count
        else indices
    )
