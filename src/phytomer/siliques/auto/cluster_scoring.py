"""Perceptrons on whole clusters of skeleton nodes: merging, acceptance and confidence.

The skeleton network scores short links. These also see the curve through a whole cluster, and the
plant's typical silique. Lengths are in voxel sizes.
"""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.clusters import merge_parallel_edges
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.shortest_paths import build_knn_edges
from phytomer.geometry.transforms import compute_norms
from phytomer.networks.layers import Network
from phytomer.networks.operations import Tensor

HIDDEN_WIDTH = 24
# A cluster's curve is fitted to at most this many of its nodes; a silique has about 15.
MAX_FIT_NODES = 28
# Merge candidates are among this many nodes nearest to a point beyond each end of a cluster, at
# this distance: about the longest gap in a scan.
CANDIDATE_NODE_COUNT, SEARCH_DISTANCE = 16, 5.0
# Two clusters whose completeness sums to more than this are two siliques.
MAX_PAIR_COMPLETENESS = 1.9


class NodeGraph(NamedTuple):
    """N nodes that are classified as silique, and E links between them."""

    points: np.ndarray
    radii: np.ndarray
    probabilities: np.ndarray
    fractions: np.ndarray
    """(N,) the fraction of a silique that each node represents."""
    stem_distances: np.ndarray
    """(N,) the distance to the nearest node of another class."""
    edges: np.ndarray
    link_probabilities: np.ndarray


class Perceptron(Network):
    """One hidden layer and a linear skip connection."""

    def __call__(self, features: np.ndarray) -> Tensor:
        """Return the logit (M,) of each row of `features` (M, F)."""
        x = self.ops.to_tensor(features.clip(-5, 5).astype(np.float32))
        hidden = self.ops.apply_relu(self._apply_affine("hidden", x, HIDDEN_WIDTH))
        logits = self._apply_affine("residual", hidden, 1) + self._apply_linear("skip", x, 1)
        return logits[:, 0]


class CurveFits(NamedTuple):
    """Parabolas fitted to M groups of nodes: `ends` (M, 2, 3), and five measures (M,)."""

    ends: np.ndarray
    length: np.ndarray
    residual: np.ndarray
    max_residual: np.ndarray
    bend: np.ndarray
    max_gap: np.ndarray


class ClusterSet:
    """The features of the clusters `labels` (N,), numbered from 0, of the nodes of `graph`."""

    def __init__(self, graph: NodeGraph, labels: np.ndarray) -> None:
        self.graph, self.labels, self.sizes = graph, labels, np.bincount(labels)
        ranks = np.arange(MAX_FIT_NODES)
        self._mask = ranks < self.sizes[:, None]
        offsets = ranks * np.maximum(self.sizes, MAX_FIT_NODES)[:, None] // MAX_FIT_NODES
        starts = (self.sizes.cumsum() - self.sizes)[:, None]
        self._points = graph.points[
            np.argsort(labels, kind="stable")[starts + offsets * self._mask]
        ]
        self.fits = _fit_parabolas(self._points, self._mask)
        self.completeness = np.bincount(labels, graph.probabilities * graph.fractions)
        self.probabilities = self._compute_means(graph.probabilities)
        self.radii = self._compute_means(graph.radii)
        self.typical_length = float(np.median(self.fits.length[labels]))
        self.linked_pairs, self.link_sums, self.link_counts = merge_parallel_edges(
            len(self.sizes),
            labels[graph.edges],
            graph.link_probabilities,
            np.ones(len(graph.edges)),
        )

    def describe_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the merge candidates (P, 2), the smaller cluster first, and their features."""
        count, fits = len(self.sizes), self.fits
        directions = (fits.ends[:, 1] - fits.ends[:, 0]) / fits.length[:, None]
        probes = fits.ends + SEARCH_DISTANCE * directions[:, None] * [[-1], [1]]
        nearest = KDTree(self.graph.points).query(CANDIDATE_NODE_COUNT, probes.reshape(-1, 3))
        nearby = build_knn_edges(self.labels[nearest.index].reshape(count, -1))
        pairs, link_sums, link_counts = merge_parallel_edges(
            count,
            np.vstack([self.linked_pairs, nearby]),
            *(np.append(x, np.zeros(len(nearby))) for x in (self.link_sums, self.link_counts)),
        )
        is_kept = self.completeness[pairs].sum(axis=1) < MAX_PAIR_COMPLETENESS
        pairs, link_sums, link_counts = pairs[is_kept], link_sums[is_kept], link_counts[is_kept]
        pairs = np.where(np.diff(self.sizes[pairs]) < 0, pairs[:, ::-1], pairs)
        shape = len(pairs), 2 * MAX_FIT_NODES
        joint = _fit_parabolas(
            self._points[pairs].reshape(*shape, 3), self._mask[pairs].reshape(shape)
        )
        cosines = np.abs(directions[pairs].prod(axis=1).sum(axis=1)).clip(0, 1)
        return pairs, np.column_stack(
            [
                _compute_logit((link_sums + 0.02) / (link_counts + 0.2)),
                np.log1p(link_counts) - 1,
                np.log(link_sums + 0.1),
                3 * self.completeness[pairs].sum(axis=1) - 3,
                3 * self.completeness[pairs] - 2,
                np.log(self.sizes[pairs]) - 2,
                _compute_logit(self.probabilities[pairs]),
                2 * np.abs(np.diff(self.radii[pairs])),
                np.log(fits.residual[pairs] + 0.05) + 1.5,
                self._describe_fits(joint),
                np.arcsinh(joint.length - fits.length[pairs].sum(axis=1)) / 2,
                2 * np.arccos(cosines) - 1,
            ]
        )

    def describe_clusters(self) -> np.ndarray:
        """Return the features (M, F) that predict whether each cluster is exactly one silique."""
        graph, count = self.graph, len(self.sizes)
        source, target = self.labels[graph.edges].T
        links, is_inner = graph.link_probabilities, source == target
        inner_sums = np.bincount(source, links * is_inner, count)
        outer_sums = np.bincount(self.linked_pairs.ravel(), self.link_sums.repeat(2), count)
        min_probabilities = np.ones(count)
        np.minimum.at(min_probabilities, self.labels, graph.probabilities)
        return np.column_stack(
            [
                3 * self.completeness - 3,
                5 * np.abs(self.completeness - 1) - 1,
                np.log(self.sizes) - 2.5,
                _compute_logit(self.probabilities),
                _compute_logit(min_probabilities),
                _compute_logit((inner_sums + 0.5) / (np.bincount(source, is_inner, count) + 1)),
                np.log(outer_sums / (inner_sums + 1) + 0.003) / 1.5 + 2,
                2 * (self.radii - np.median(self.radii[self.labels])),
                4 * self._compute_means(graph.stem_distances < 2.5) - 1,
                2 * np.log(self.sizes / self.fits.length) + 1,
                self._describe_fits(self.fits),
            ]
        )

    def _compute_means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.labels, values) / self.sizes

    def _describe_fits(self, fits: CurveFits) -> np.ndarray:
        return np.column_stack(
            [
                3 * np.log(fits.length / self.typical_length),
                1.5 * np.log(fits.residual + 0.05) + 1.5,
                1.5 * np.log(fits.max_residual + 0.1),
                np.log(fits.bend + 0.05) + 1,
                1.5 * np.log(fits.max_gap + 0.5) - 2,
            ]
        )


def _compute_logit(probabilities: np.ndarray) -> np.ndarray:
    """Return half the log odds of `probabilities`, bounded near 0 and 1."""
    return np.log((probabilities + 0.002) / (1.002 - probabilities)) / 2


def _fit_parabolas(points: np.ndarray, mask: np.ndarray) -> CurveFits:
    """Fit a parabola along the principal axis of each group of `points` (M, K, 3) in `mask`."""
    weights = (mask / mask.sum(axis=1, keepdims=True))[..., None]
    centroids = (points * weights).sum(axis=1, keepdims=True)
    offsets = points - centroids
    axes = np.linalg.eigh((offsets * weights).mT @ offsets)[1][..., -1]
    positions = np.einsum("mkj,mj->mk", offsets, axes)
    # Padding repeats a node of the group, so it does not change the range or the gaps.
    ordered = np.sort(positions, axis=1)
    length = ordered[:, -1] - ordered[:, 0] + 1
    basis = (2 * positions / length[:, None])[..., None] ** np.arange(3)
    weighted = (basis * weights).mT
    coefficients = np.linalg.solve(weighted @ basis + 1e-4 * np.eye(3), weighted @ offsets)
    residuals = compute_norms(offsets - basis @ coefficients)
    return CurveFits(
        centroids + ordered[:, [0, -1], None] * axes[:, None],
        length,
        np.sqrt((np.square(residuals) * weights[..., 0]).sum(axis=1)),
        residuals.max(axis=1),
        8 * compute_norms(coefficients[:, 2]) / length,
        np.diff(ordered, axis=1).max(axis=1),
    )
