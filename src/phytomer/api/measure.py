"""Trait measurement from the labels that a cloud already has."""

from typing import Any

import numpy as np

from phytomer.api.plant import Plant
from phytomer.api.quantization import check_coordinate_step
from phytomer.cloud import NOT_PLANT, STEM, Cloud, Organ, find_finite_points, to_cloud
from phytomer.errors import CloudError
from phytomer.labels import read_labels
from phytomer.settings.base import MeasureSettings
from phytomer.traits.shoot import MIN_ORGAN_POINTS


def measure(cloud: Cloud | Plant, **options: Any) -> Plant:
    """Measure the traits of a `cloud` that is already labelled.

    The options are those of `phytomer measure`, such as `label_field="label", stem_value=0`.
    """
    cloud = cloud.labelled if isinstance(cloud, Plant) else to_cloud(cloud)
    settings = MeasureSettings.from_cloud(cloud, options)
    organ, instance = read_labels(cloud, settings)
    non_finite = ~find_finite_points(cloud.points)
    organ[non_finite], instance[non_finite] = Organ.NOT_PLANT, NOT_PLANT
    if len(np.unique(cloud.points[instance == STEM][:1000], axis=0)) < MIN_ORGAN_POINTS:
        raise CloudError(
            f"too few points have the stem's value, {settings.stem_value}, in the field "
            f"{settings.label_field}; if the stem has another value, set it with --stem-value"
        )
    has_siliques = settings.organs == "siliques" or (organ == Organ.SILIQUE).any()
    kind = "canopy" if has_siliques else "shoot"
    return check_coordinate_step(Plant(cloud, organ, instance, settings, kind=kind))
