"""Stem and leaf instance segmentation of one plant."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from phytomer.api.plant import Plant
from phytomer.api.plausibility import check_shoot
from phytomer.api.quantization import check_coordinate_step, explain_coarse_step
from phytomer.cloud import SUPPORT_FIELD, Cloud, to_cloud
from phytomer.preprocessing import preprocess_cloud
from phytomer.settings.shoots import SegmentSettings
from phytomer.shoots.auto.pipeline import segment_auto
from phytomer.shoots.published import segment_published


def segment(cloud: Cloud | ArrayLike, method: str = "auto", **options: Any) -> Plant:
    """Label the stem and each leaf of one plant.

    The options are those of `phytomer segment`, such as `crop="sorghum"`, `units="mm"`, `up="z"`
    or, with `method="published"`, `mu=0.5`.
    Only the coordinates are read, and the pot and soil that a reconstruction has marked.
    """
    cloud = to_cloud(cloud)
    settings = SegmentSettings.from_cloud(cloud, {"method": method, **options})
    run_method = segment_auto if settings.method == "auto" else segment_published
    with explain_coarse_step(cloud.points, settings.units):
        normalized = preprocess_cloud(cloud.points, settings, cloud.get_field(SUPPORT_FIELD))
        segmentation = run_method(normalized, settings)
    base = None if segmentation.base is None else normalized.frame.to_world(segmentation.base)
    base = np.zeros(3) if cloud.is_in_plant_frame else base
    labels = normalized.expand_to_input(segmentation)
    plant = Plant(
        cloud,
        *labels,
        settings,
        _base_estimate=base,
        confidence=segmentation.confidence,
        organ_confidence=segmentation.organ_confidence,
    )
    warnings = dict.fromkeys((*check_shoot(plant, settings.crop), *segmentation.warnings))
    return check_coordinate_step(replace(plant, warnings=tuple(warnings)))
