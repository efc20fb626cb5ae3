"""The tensor operations of the networks, implemented in NumPy and Numba."""

from typing import Any

import numpy as np

from phytomer.geometry.jit import compile_kernel, run_in_parallel
from phytomer.geometry.simd import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    select_less,
    store_vector,
)

type Tensor = Any  # A NumPy array in inference; a PyTorch tensor in training.
RMS_NORM_EPSILON = 1e-4
EDGE_FEATURE_COUNT = 12  # A compile-time constant, so that Numba unrolls the loop over them.


class Operations:
    """The inference backend. Training overrides the methods with differentiable ones."""

    def to_tensor(self, values: np.ndarray) -> Tensor:
        """Convert the array `values` to a tensor without a gradient."""
        return values

    def to_numpy(self, x: Tensor) -> np.ndarray:
        """Convert the tensor `x` to an array."""
        return x

    def concatenate_columns(self, tensors: list[Tensor]) -> Tensor:
        """Concatenate the 2-D `tensors` along their second axis."""
        return np.hstack(tensors)

    def reduce_max(self, x: Tensor, axis: int) -> Tensor:
        """Return the maximum of `x` along `axis`."""
        return x.max(axis)

    def sum_weighted_vectors(self, weights: Tensor, vectors: np.ndarray) -> Tensor:
        """Return the sums (N, 3) of `vectors` (N, V, 3), weighted by `weights` (N, V)."""
        return (weights[:, None] @ self.to_tensor(vectors))[:, 0]

    def gather_rows(self, x: Tensor, index: np.ndarray) -> Tensor:
        """Return `x[index]`."""
        return x.take(index, axis=0)

    def apply_relu(self, x: Tensor) -> Tensor:
        """Clamp negative values to zero. `x` may be overwritten."""
        return x.clip(0, np.inf, out=x)  # Unlike `np.maximum` with a scalar, this is vectorized.

    def normalize_rms(self, x: Tensor) -> Tensor:
        """Divide each row of `x` (N, C) by its root mean square."""
        return _normalize_rows(np.ascontiguousarray(x))

    def apply_softmax(self, x: Tensor) -> Tensor:
        """Return the softmax of `x` along its last axis."""
        exponentials = np.exp(x - x.max(axis=-1, keepdims=True))
        return exponentials / exponentials.sum(axis=-1, keepdims=True)

    def aggregate_max(
        self, x: Tensor, neighbors: np.ndarray, edge_features: np.ndarray, edge_weights: Tensor
    ) -> Tensor:
        """Return the maximum (N, C) over K of `x[neighbors] + edge_features @ edge_weights`."""
        return compute_max_messages(x, neighbors, edge_features, edge_weights)


def compute_max_messages(
    x: np.ndarray,
    neighbors: np.ndarray,
    edge_features: np.ndarray,
    edge_weights: np.ndarray,
    argmax: np.ndarray | None = None,
) -> np.ndarray:
    """Return `Operations.aggregate_max` (N, C), without per-edge storage.

    The slot of each maximum is written to the optional float32 array `argmax` (N, C).
    """
    if x.shape[1] % LANE_COUNT:
        raise ValueError(f"x has {x.shape[1]} channels, expected a multiple of {LANE_COUNT}")
    maxima = np.empty((len(neighbors), x.shape[1]), np.float32)
    inputs = np.ascontiguousarray(x), neighbors, edge_features, np.ascontiguousarray(edge_weights)
    run_in_parallel(_fill_max_messages, len(neighbors), *inputs, maxima, argmax)
    return maxima


@compile_kernel
def _normalize_rows(x: np.ndarray) -> np.ndarray:
    normalized, channel_count = np.empty_like(x), x.shape[1]
    for i in range(len(x)):
        square_sum = np.float32(0)
        for c in range(channel_count):
            square_sum += x[i, c] * x[i, c]
        scale = np.float32(1 / np.sqrt(square_sum / channel_count + RMS_NORM_EPSILON))
        for c in range(channel_count):
            normalized[i, c] = x[i, c] * scale
    return normalized


@compile_kernel
def _fill_max_messages(
    start: int,
    stop: int,
    x: np.ndarray,
    neighbors: np.ndarray,
    edge_features: np.ndarray,
    edge_weights: np.ndarray,
    maxima: np.ndarray,
    argmax: np.ndarray | None,
) -> None:
    """Fill rows `start` to `stop` of `maxima`, and of `argmax` unless it is None."""
    k, width = neighbors.shape[1], x.shape[1]
    for row in range(start, stop):
        i = np.uint64(row)  # Unsigned indices need no test for a negative value.
        for channel in range(0, width, LANE_COUNT):
            best, best_slot = broadcast_scalar(-1e30), broadcast_scalar(0)
            # Two neighbours share each load of `edge_weights`.
            for slot in range(0, k, 2):
                a, b = np.uint64(slot), np.uint64(min(slot + 1, k - 1))
                first = load_vector(x, neighbors[i, a] * width + channel)
                second = load_vector(x, neighbors[i, b] * width + channel)
                for feature in range(EDGE_FEATURE_COUNT):
                    weights = load_vector(edge_weights, feature * width + channel)
                    first = first + broadcast_scalar(edge_features[i, a, feature]) * weights
                    second = second + broadcast_scalar(edge_features[i, b, feature]) * weights
                message = select_less(first, second, second, first)
                sender = select_less(first, second, broadcast_scalar(b), broadcast_scalar(a))
                best_slot = select_less(best, message, sender, best_slot)
                best = select_less(best, message, message, best)
            store_vector(maxima, row * width + channel, best)
            if argmax is not None:
                store_vector(argmax, row * width + channel, best_slot)
