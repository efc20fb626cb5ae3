"""The edits of one plant's labels. Each names points, not instance numbers, and returns a copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phytomer.cloud import FIRST_ORGAN, NOT_PLANT, STEM, Organ
from phytomer.editing.growing import grow_leaf, grow_silique
from phytomer.editing.splitting import split_leaves, split_siliques
from phytomer.errors import CloudError
from phytomer.geometry.transforms import compute_norms
from phytomer.labels import SECONDARY_ORGANS

SILIQUE_SAMPLE_COUNT = 15
# The length of a silique over the plant's extent, for a plant in which none was found.
DEFAULT_SILIQUE_FRACTION = 0.1


class Labels(NamedTuple):
    """The `organ` class (N,) and the `instance` number (N,) of each point."""

    organ: np.ndarray
    instance: np.ndarray

    def find_changed_instances(self, other: Labels) -> set[int]:
        """Return the instance numbers whose points or class differ in `other`."""
        is_changed = (self.instance != other.instance) | (self.organ != other.organ)
        return set(np.union1d(self.instance[is_changed], other.instance[is_changed]).tolist())


@dataclass(frozen=True)
class LabelEditor:
    """The `points` (N, 3) of a plant with their current `labels`."""

    points: np.ndarray
    labels: Labels
    primary_class: Organ
    """`LEAF`, or `SILIQUE` for a plant in pod."""
    base: np.ndarray
    """The stem base (3,)."""

    @property
    def classes(self) -> tuple[Organ, ...]:
        """The classes that an organ of this plant can be given."""
        secondary_classes = SECONDARY_ORGANS[self.primary_class]
        return self.primary_class, *secondary_classes, Organ.STEM, Organ.NOT_PLANT

    def merge_organs(self, point_indices: Sequence[int]) -> Labels:
        """Merge the organs of `point_indices` into the stem if it is one, else into the largest."""
        numbers = np.unique(self.labels.instance[list(point_indices)])
        if len(numbers) < 2 or NOT_PLANT in numbers:
            raise CloudError("a merge needs two or more different organs of the plant")
        point_counts = np.bincount(self.labels.instance)[numbers]
        target = STEM if STEM in numbers else int(numbers[point_counts.argmax()])
        return self._assign(np.isin(self.labels.instance, numbers), target)

    def split_organ(self, tips: Sequence[int]) -> Labels:
        """Divide the organ of the two points `tips`. Tips in two organs redraw their border."""
        instance = self.labels.instance
        if len(tips) != 2 or (self.points[tips[0]] == self.points[tips[1]]).all():
            raise CloudError("a split needs two different tips")
        first, second = instance[list(tips)].tolist()
        if min(first, second) < FIRST_ORGAN:
            raise CloudError("a tip is on the stem or off the plant; use Add for an organ there")
        indices = np.flatnonzero((instance == first) | (instance == second))
        points, local_tips = self.points[indices], indices.searchsorted(tips).tolist()
        organ_class = Organ(self.labels.organ[tips[1]])
        if organ_class == Organ.SILIQUE:
            is_second = split_siliques(points, local_tips)
        else:
            is_second = split_leaves(points, local_tips, self.points[instance == STEM])
        if is_second.all() or not is_second.any():
            raise CloudError("no border was found between the tips; click further apart")
        if first == second:  # The larger part keeps the number.
            is_smaller = is_second if is_second.mean() <= 0.5 else ~is_second
            return self._create_organ(indices[is_smaller], organ_class)
        labels = self._assign(indices[is_second], second)
        labels.instance[indices[~is_second]] = first
        labels.organ[indices[~is_second]] = self.labels.organ[tips[0]]
        return labels

    def add_organ(self, point_index: int) -> Labels:
        """Make a new leaf or silique of the points around `point_index`."""
        instance = self.labels.instance
        if self.primary_class == Organ.SILIQUE:
            indices = grow_silique(
                self.points, instance, point_index, self._estimate_silique_length()
            )
        else:
            indices = grow_leaf(self.points, instance, point_index, self.base)
        if len(indices) in (0, np.count_nonzero(instance == instance[point_index])) and (
            instance[point_index] != NOT_PLANT or not len(indices)
        ):
            raise CloudError("no separate organ was found there; click its tip, or use the lasso")
        return self._create_organ(indices, self.primary_class)

    def set_class(self, point_indices: Sequence[int], organ_class: Organ) -> Labels:
        """Give the organs of `point_indices` the class `organ_class`."""
        if organ_class not in self.classes:
            raise CloudError(f"this plant cannot have the class {organ_class.name.lower()}")
        numbers = self.labels.instance[list(point_indices)]
        if not len(numbers) or numbers.min() < FIRST_ORGAN:
            raise CloudError("the stem and the background keep their class; use the lasso on them")
        mask = np.isin(self.labels.instance, numbers)
        if organ_class <= Organ.STEM:
            return self._assign(mask, int(organ_class))
        organ = np.where(mask, organ_class, self.labels.organ).astype(np.uint8)
        return Labels(organ, self.labels.instance.copy())

    def relabel_points(self, mask: np.ndarray, target: Organ | int) -> Labels:
        """Give the points of `mask` (N,) a `target`: a class, or the organ of that point index.

        A class other than the stem and the background makes a new organ.
        """
        if not mask.any():
            raise CloudError("the lasso holds no points")
        if not isinstance(target, Organ):
            return self._assign(mask, int(self.labels.instance[target]))
        if target not in self.classes:
            raise CloudError(f"this plant cannot have the class {target.name.lower()}")
        if target <= Organ.STEM:
            return self._assign(mask, int(target))
        return self._create_organ(mask, target)

    def _estimate_silique_length(self) -> float:
        """Return the median extent of a sample of the siliques."""
        organ, instance = self.labels
        numbers = np.flatnonzero(np.bincount(instance[organ == Organ.SILIQUE]))
        sample = numbers[:: len(numbers) // SILIQUE_SAMPLE_COUNT + 1]
        extents = [compute_norms(np.ptp(self.points[instance == n], axis=0)) for n in sample]
        plant_extent = compute_norms(np.ptp(self.points[instance != NOT_PLANT], axis=0))
        return (
            float(np.median(extents) if extents else 0) or DEFAULT_SILIQUE_FRACTION * plant_extent
        )

    def _assign(self, selection: np.ndarray, number: int) -> Labels:
        """Return labels in which `selection` belongs to the existing instance `number`."""
        organ, instance = map(np.copy, self.labels)
        organ_class = number if number < FIRST_ORGAN else organ[np.argmax(instance == number)]
        organ[selection], instance[selection] = organ_class, number
        return Labels(organ, instance)

    def _create_organ(self, selection: np.ndarray, organ_class: Organ) -> Labels:
        organ, instance = map(np.copy, self.labels)
        organ[selection], instance[selection] = organ_class, max(instance.max(), STEM) + 1
        return Labels(organ, instance)
