"""Silique instance segmentation and counting for one plant."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from phytomer.api.plant import Plant
from phytomer.api.quantization import check_coordinate_step, explain_coarse_step
from phytomer.cloud import FIRST_ORGAN, NOT_PLANT, STEM, SUPPORT_FIELD, Cloud, to_cloud
from phytomer.errors import CloudError
from phytomer.preprocessing import NormalizedCloud, Segmentation, preprocess_cloud
from phytomer.settings.siliques import CountSettings
from phytomer.siliques.auto.pipeline import label_auto
from phytomer.siliques.branch_checks import check_bare_axes, check_branches
from phytomer.siliques.published.pipeline import label_published
from phytomer.siliques.quality_checks import (
    MIN_SILIQUE_COUNT,
    check_single_plant,
    collect_warnings,
    compute_plant_confidence,
)
from phytomer.siliques.scan_checks import check_blur, check_occlusion
from phytomer.siliques.supports import remove_supports
from phytomer.traits.table import Row

MIN_PLANT_POINTS = 50


def count_siliques(cloud: Cloud | ArrayLike, method: str = "auto", **options: Any) -> Plant:
    """Label the stem and each silique of one plant.

    The options are those of `phytomer count`, such as `units="mm"` or `model="trained/model.npz"`.
    Only the coordinates are read, and the pot and soil that a reconstruction has marked.
    """
    cloud = to_cloud(cloud)
    settings = CountSettings.from_cloud(cloud, {"method": method, **options})
    run_method = label_auto if settings.method == "auto" else label_published
    with explain_coarse_step(cloud.points, settings.units):
        normalized = preprocess_cloud(cloud.points, settings, cloud.get_field(SUPPORT_FIELD))
        segmentation = run_method(normalized, settings)
        segmentation = _remove_supports(normalized, segmentation)
        if np.count_nonzero(segmentation.instance) < MIN_PLANT_POINTS:
            raise CloudError("no plant was found in the cloud")
    labels = normalized.expand_to_input(segmentation)
    plant = Plant(
        cloud,
        *labels,
        settings,
        segmentation.warnings,
        "canopy",
        organ_confidence=segmentation.organ_confidence,
    )
    return check_coordinate_step(_check_quality(_renumber_by_height(plant)))


def _check_quality(plant: Plant) -> Plant:
    """Return `plant` with its confidence, and the warnings about its labels."""
    stem_points, axes = plant.cloud.points[plant.instance == STEM], [*plant.branch_axes.values()]
    centers = np.array([axis.mean(axis=0) for axis in plant.midribs.values()])
    unattached_count = len(centers) - sum(row["silique_count"] for row in plant.branches)
    is_in_pod = len(centers) >= MIN_SILIQUE_COUNT
    warnings = (
        *check_single_plant(stem_points, axes, centers, unattached_count),
        *(_check_traits(plant, stem_points, axes) if is_in_pod else ()),
        *collect_warnings(plant.organ, plant.instance, plant.organ_confidence),
        *plant.warnings,
    )
    confidence = compute_plant_confidence(plant.organ_confidence)
    return replace(plant, warnings=warnings, confidence=confidence)


def _check_traits(plant: Plant, stem_points: np.ndarray, axes: list[np.ndarray]) -> tuple[str, ...]:
    """Return the warnings about the branches and the silique widths of a `plant` in pod."""
    siliques = [row for row in plant.organs if row["organ"] == "silique"]
    points = plant.cloud.points
    # A reconstruction corrects the widths of its tubes, and warns of blurred footage itself.
    is_reconstruction = plant.cloud.get_field(SUPPORT_FIELD) is not None
    return (
        *check_bare_axes(plant.branches),
        *check_branches(plant.branches, plant.branch_axes),
        *check_occlusion(siliques),
        *(
            ()
            if is_reconstruction
            else check_blur(points, plant.instance, stem_points, siliques, plant.midribs, axes)
        ),
    )


def _remove_supports(normalized: NormalizedCloud, segmentation: Segmentation) -> Segmentation:
    """Return `segmentation` with stakes and labels as not plant."""
    instance = remove_supports(normalized.points, segmentation.organ, segmentation.instance)
    organ = segmentation.organ * (instance != NOT_PLANT)
    return replace(segmentation, organ=organ, instance=instance)


def _renumber_by_height(plant: Plant) -> Plant:
    """Renumber the instances: siliques by ascending height, then the other organs.

    The vertical is known only after measurement, so the traits are computed and renumbered too.
    """
    traits = plant._measured_traits

    def get_sort_key(item: tuple[int, Row]) -> tuple[bool, float]:
        height = item[1].get("height")
        return item[1]["organ"] != "silique", height if isinstance(height, float) else np.inf

    organs = sorted(
        (item for item in traits.organs.items() if item[0] >= FIRST_ORGAN), key=get_sort_key
    )
    new_instances = np.arange(max(plant.instance.max(), FIRST_ORGAN) + 1, dtype=np.int32)
    new_instances[[instance for instance, _ in organs]] = FIRST_ORGAN + np.arange(len(organs))

    def renumber_keys(by_instance: dict[int, Any]) -> dict[int, Any]:
        return {
            int(new_instances[instance]): by_instance[instance]
            for instance in sorted(by_instance, key=new_instances.item)
        }

    traits = replace(
        traits, organs=renumber_keys(traits.organs), centerlines=renumber_keys(traits.centerlines)
    )
    confidences = {n: plant.organ_confidence[n] for n, _ in organs if n in plant.organ_confidence}
    return replace(
        plant,
        instance=new_instances[plant.instance],
        _traits=traits,
        organ_confidence=renumber_keys(confidences),
    )
