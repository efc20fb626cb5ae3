"""Geometric tests of whether an edited cloud consists of a given scan's points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phytomer.cloud import Cloud
from phytomer.geometry.neighbors import KDTree

SAMPLE_COUNT = 500
# Points closer than this fraction of the cloud's extent are one point, saved twice.
RELATIVE_TOLERANCE = 1e-4
# An edit may add a few points, and a plant in a plot may lose a few to its neighbours.
MIN_SHARED_FRACTION = 0.8
# With fewer of a scan's points, a cloud is a part of it, such as one of two merged plants.
MIN_SIZE_RATIO = 2 / 3
# Two samplings of one mesh lie within this many median point spacings of each other.
RESAMPLING_TOLERANCE = 3.0
# A point's descriptor is its distances to this many neighbours, over the largest of them. Rounding
# changes it by less than the tolerance, and unrelated points almost never agree so closely.
DESCRIPTOR_NEIGHBORS, DESCRIPTOR_TOLERANCE = 8, 2e-3
MAX_DESCRIBED_POINTS, MIN_CORRESPONDENCES = 1_000_000, 10


@dataclass(frozen=True)
class CloudSample:
    """Evenly strided `points` (S, 3) of an edited cloud, which represent it in comparisons."""

    points: np.ndarray
    descriptors: np.ndarray
    point_count: int
    """The point count before sampling."""
    tolerance: float
    """The distance by which saving may have moved a point."""

    @classmethod
    def from_cloud(cls, cloud: Cloud) -> CloudSample:
        """Sample `cloud`, whose points must be finite."""
        points = _take_strided(cloud.points, SAMPLE_COUNT).copy()
        rounding = np.abs(points).max() * np.finfo(np.float32).eps * cloud.single_precision
        tolerance = max(RELATIVE_TOLERANCE * np.ptp(points, axis=0).max(), rounding)
        descriptors = _compute_descriptors(KDTree(cloud.points), points)
        return cls(points, descriptors, len(cloud), float(tolerance))


@dataclass
class ScanMatcher:
    """The `points` (N, 3) of a scan, against which edited clouds are tested."""

    points: np.ndarray

    def is_same_cloud(self, sample: CloudSample) -> bool:
        """Return whether the sampled cloud and the scan share most of their points."""
        is_whole = sample.point_count >= MIN_SIZE_RATIO * len(self.points)
        return is_whole and self.contains_sample(sample)

    def is_origin_of(self, sample: CloudSample, allow_resampling: bool = False) -> bool:
        """Return whether the sampled cloud is the scan, perhaps cropped, moved and scaled."""
        tolerance = 0.0
        if allow_resampling:
            spacings = self._tree.query(2, _take_strided(self.points, SAMPLE_COUNT)).distance[:, -1]
            tolerance = RESAMPLING_TOLERANCE * float(np.median(spacings))
        return self.contains_sample(sample, tolerance) or self._contains_transformed_sample(sample)

    def contains_sample(self, sample: CloudSample, tolerance: float = 0) -> bool:
        """Return whether most sampled points are within `tolerance`, or rounding, of the scan."""
        distances = self._tree.query(1, sample.points).distance
        return bool(np.mean(distances <= max(tolerance, sample.tolerance)) >= MIN_SHARED_FRACTION)

    def _contains_transformed_sample(self, sample: CloudSample) -> bool:
        """Return whether points with equal descriptors correspond by one similarity transform."""
        if min(sample.point_count, len(self.points)) <= DESCRIPTOR_NEIGHBORS:
            return False
        points = _take_strided(self.points, MAX_DESCRIBED_POINTS)
        nearest = KDTree(_compute_descriptors(self._tree, points)).query(1, sample.descriptors)
        is_matched = nearest.distance[:, 0] < DESCRIPTOR_TOLERANCE
        if np.count_nonzero(is_matched) < MIN_CORRESPONDENCES:
            return False
        scan_steps, sample_steps = (
            np.linalg.norm(np.diff(matched_points, axis=0), axis=1)
            for matched_points in (points[nearest.index[is_matched, 0]], sample.points[is_matched])
        )
        scale = np.median(sample_steps) / (np.median(scan_steps) or 1)
        is_consistent = np.abs(scale * scan_steps - sample_steps) <= 2 * sample.tolerance
        return bool(is_consistent.mean() >= MIN_SHARED_FRACTION)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)


def _compute_descriptors(tree: KDTree, points: np.ndarray) -> np.ndarray:
    """Return a descriptor for each of `points` (N, 3) that no similarity transform changes."""
    distances = tree.query(DESCRIPTOR_NEIGHBORS + 1, points).distance
    return distances[:, 1:] / np.where(distances[:, -1:] > 0, distances[:, -1:], 1)


def _take_strided(points: np.ndarray, max_count: int) -> np.ndarray:
    return points[:: len(points) // max_count + 1]
