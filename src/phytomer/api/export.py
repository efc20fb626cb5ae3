"""Conversion of a `Plant` to the model that the exporters write."""

from typing import TYPE_CHECKING

import numpy as np

from phytomer.cloud import STEM
from phytomer.errors import CloudError
from phytomer.export.model import Axis, OrganModel, PlantModel
from phytomer.geometry.clusters import group_indices
from phytomer.geometry.curves import evaluate_curve, fit_curve
from phytomer.geometry.neighbors import KDTree
from phytomer.settings.base import CM_PER_UNIT

if TYPE_CHECKING:
    from phytomer.api.plant import Plant

MAX_ORGAN_POINTS, AXIS_SAMPLE_COUNT = 20_000, 400
RADIUS_SMOOTHING = 0.25
# Stem points beyond this many radii from the axis are petioles or side shoots, if they are over
# this fraction of the stem; fewer are sheaths and noise.
MAX_STEM_RADII, MIN_REMAINDER_FRACTION = 2.0, 0.1


def build_plant_model(plant: Plant) -> PlantModel:
    """Return `plant` upright, with its base at the origin, in the unit of its tables."""
    traits = plant._measured_traits
    unit_length = CM_PER_UNIT[plant.settings.units] if plant.settings.units else 1
    instance_indices = group_indices(plant.instance)

    def to_upright(points: np.ndarray) -> np.ndarray:
        return traits.to_upright(points) * unit_length

    def select_points(instance: int) -> np.ndarray:
        indices = instance_indices[instance]
        return to_upright(plant.cloud.points[indices[:: len(indices) // MAX_ORGAN_POINTS + 1]])

    if not plant.branch_axes and STEM not in plant.midribs:
        raise CloudError("no stem was found, so the plant cannot be exported")
    curves = plant.branch_axes or {STEM: plant.midribs[STEM]}
    parents = {row["branch"]: row["parent"] for row in plant.branches}
    axes, remainder = _fit_axis_radii(
        [
            Axis(key, parents.get(key), to_upright(curve), np.empty(0))
            for key, curve in curves.items()
        ],
        select_points(STEM),
    )
    organs = []
    for row in plant.organs:
        if (instance := row["instance"]) != STEM:
            centerline, ribbon = plant.midribs.get(instance), traits.ribbons.get(instance)
            organs.append(
                OrganModel(
                    row,
                    row.get("branch") or STEM,
                    select_points(instance),
                    None if centerline is None else to_upright(centerline),
                    None if ribbon is None else to_upright(ribbon.grid),
                )
            )
    return PlantModel(
        plant.traits["unit"], axes, organs, remainder[: 0 if plant.kind == "canopy" else None]
    )


def _fit_axis_radii(axes: list[Axis], stem_points: np.ndarray) -> tuple[list[Axis], np.ndarray]:
    """Return `axes` with radii fitted to `stem_points` (N, 3), and the points that are off them."""
    parameters = np.linspace(0, 1, AXIS_SAMPLE_COUNT)
    samples = np.concatenate([evaluate_curve(axis.curve, parameters) for axis in axes])
    nearest = KDTree(samples).query(1, stem_points)
    distances = nearest.distance[:, 0].astype(np.float64)
    axis_index, sample_index = np.divmod(nearest.index[:, 0], AXIS_SAMPLE_COUNT)
    is_off_axis, fitted_axes = np.zeros(len(stem_points), np.bool_), []
    for index, axis in enumerate(axes):
        is_own = axis_index == index
        # Pedicels and petioles can be most of the points, so the median would be too large.
        radius = np.quantile(distances[is_own] if is_own.any() else distances, 0.3)
        is_off_axis |= is_own & (distances > MAX_STEM_RADII * radius)
        is_own &= ~is_off_axis
        radii = np.full(len(axis.curve), radius)
        if is_own.any():
            radii = fit_curve(
                parameters[sample_index[is_own]],
                distances[is_own, None],
                len(radii),
                RADIUS_SMOOTHING,
            )[:, 0].clip(radius / 2, MAX_STEM_RADII * radius)
        fitted_axes.append(axis._replace(radii=radii))
    return fitted_axes, stem_points[is_off_axis & (is_off_axis.mean() > MIN_REMAINDER_FRACTION)]
