"""Conversion between per-point labels and the label fields of a cloud.

The fields may be phytomer's own, corrected in CloudCompare, or those of another data set.
"""

from dataclasses import replace

import numpy as np

from phytomer.cloud import FIRST_ORGAN, NOT_PLANT, STEM, Cloud, Organ
from phytomer.errors import CloudError
from phytomer.settings.base import LabelSettings

# More distinct values mean that the field holds something else, such as an intensity.
MAX_ORGANS = 5000
MAX_LABEL = 65_535
# On the points of a secondary organ: the instance number for which `organ` was written.
ORGAN_INSTANCE_FIELD = "organ_instance"
# For each primary organ class, the classes that only the field `organ` can give an instance.
SECONDARY_ORGANS = {Organ.LEAF: (Organ.EAR, Organ.TASSEL), Organ.SILIQUE: (Organ.LEAF,)}


def build_label_fields(
    organ: np.ndarray, instance: np.ndarray, has_siliques: bool
) -> dict[str, np.ndarray]:
    """Return the fields that store `organ` and `instance` (N,), for `Cloud.with_labels`.

    A plant with secondary organs also gets `ORGAN_INSTANCE_FIELD`, by which `read_labels` tells
    that a user has renumbered one of them.
    """
    is_secondary = np.isin(organ, SECONDARY_ORGANS[Organ.SILIQUE if has_siliques else Organ.LEAF])
    fields = {ORGAN_INSTANCE_FIELD: instance * is_secondary} if is_secondary.any() else {}
    return fields | {"organ": organ, "instance": instance}


def read_labels(cloud: Cloud, settings: LabelSettings) -> tuple[np.ndarray, np.ndarray]:
    """Return the organ class (N,) and the instance number (N,) of each point of `cloud`.

    The instance field decides. An instance has the primary class (leaf, or silique in a plant in
    pod) unless the field `organ` gives most of its points a secondary class. That field is
    ignored on renumbered points, so a user who corrects the instances need not correct it too.
    """
    values = cloud.get_field(settings.label_field)
    if values is None:
        present = (
            f"its fields are {', '.join(cloud.fields)}" if cloud.fields else "it has no fields"
        )
        raise CloudError(f"it has no labels in a field named {settings.label_field}; {present}")
    instance = _convert_to_instances(np.asarray(values), settings)
    organ = cloud.get_field("organ")
    has_siliques = settings.organs == "siliques" or (
        settings.organs is None and organ is not None and (organ == Organ.SILIQUE).any()
    )
    primary_class = Organ.SILIQUE if has_siliques else Organ.LEAF
    classes = np.full(instance.max(initial=STEM) + 1, primary_class, np.uint8)
    if organ is not None:
        organ, is_voter = np.rint(organ), np.ones(len(instance), np.bool_)
        original = cloud.get_field(ORGAN_INSTANCE_FIELD)
        if original is not None and values is cloud.get_field("instance"):
            is_unchanged = (original >= FIRST_ORGAN) & (original == values)
            organ = np.where((original >= FIRST_ORGAN) & ~is_unchanged, primary_class, organ)
            # Points that were merged into a secondary organ take its class, however many they are.
            is_voter = is_unchanged | ~np.isin(instance, instance[is_unchanged])
        voter_counts = np.bincount(instance[is_voter], minlength=len(classes))
        for organ_class in SECONDARY_ORGANS[primary_class]:
            votes = np.bincount(instance[is_voter & (organ == organ_class)], minlength=len(classes))
            classes[votes > voter_counts / 2] = organ_class
    classes[:FIRST_ORGAN] = Organ.NOT_PLANT, Organ.STEM
    return classes[instance], instance


def read_plants(cloud: Cloud) -> tuple[np.ndarray, list[int]]:
    """Return each point's plant (N,) in a labelled plot, and each plant's value in the field.

    The plants are numbered from 1 without gaps, in the order of their values; 0 is the ground.
    """
    if (values := cloud.get_field("plant")) is None:
        raise CloudError("it has no labels in a field named plant")
    rounded = np.rint(np.nan_to_num(values, posinf=0).clip(0))
    numbers = np.union1d(rounded, [0])
    return numbers.searchsorted(rounded).astype(np.int32), [int(value) for value in numbers[1:]]


def read_silique_labels(
    cloud: Cloud, settings: LabelSettings
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return `read_labels` for a plant in pod, and whether its labels are semantic only.

    Semantic labels, as in Qiao et al., are 0 for stem and 1 for silique, in a field of any name.
    """
    values = cloud.get_field(settings.label_field)
    candidates = cloud.fields if values is None else {settings.label_field: values}
    binary_fields = [
        name for name, field in candidates.items() if np.array_equal(np.unique(field), [0, 1])
    ]
    if values is not None and (not binary_fields or cloud.get_field("organ") is not None):
        return *read_labels(cloud, replace(settings, organs="siliques")), False
    if len(binary_fields) != 1:
        listed = " and ".join(binary_fields)
        cause = f"{listed} all do; name the label field" if binary_fields else "none does"
        raise CloudError(f"one field must hold 0 for stem and 1 for silique, but {cause}")
    is_silique = candidates[binary_fields[0]] == 1
    organ = np.where(is_silique, Organ.SILIQUE, Organ.STEM).astype(np.uint8)
    return organ, np.where(is_silique, FIRST_ORGAN, STEM).astype(np.int32), True


def _convert_to_instances(values: np.ndarray, settings: LabelSettings) -> np.ndarray:
    """Convert label `values` (N,) to instance numbers.

    Organ values that are valid instance numbers are preserved; otherwise they are ranked.
    """
    is_labelled = np.isfinite(values)  # CloudCompare leaves NaN where a merged cloud had no label.
    rounded = np.rint(np.where(is_labelled, values, 0), dtype=np.float64)
    if np.abs(values - rounded)[is_labelled].max(initial=0) > 0.01:
        raise CloudError(f"the field {settings.label_field} holds fractions, so it is not labels")
    background_value = settings.not_plant_value
    if background_value is None and settings.stem_value != NOT_PLANT:
        background_value = NOT_PLANT
    is_stem = is_labelled & (rounded == settings.stem_value)
    is_organ = is_labelled & ~is_stem & (rounded >= 0) & (rounded != background_value)
    numbers, ranks = np.unique(rounded[is_organ], return_inverse=True)
    if len(numbers) > MAX_ORGANS:
        raise CloudError(
            f"the field {settings.label_field} has {len(numbers):,} values; "
            f"the limit is {MAX_ORGANS:,} organs"
        )
    instance = np.where(is_stem, STEM, NOT_PLANT).astype(np.int32)
    is_valid_range = len(numbers) and numbers[0] >= FIRST_ORGAN and numbers[-1] <= MAX_LABEL
    instance[is_organ] = rounded[is_organ] if is_valid_range else ranks + FIRST_ORGAN
    return instance
