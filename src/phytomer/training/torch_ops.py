"""The networks' tensor operations in PyTorch, and the Muon optimizer."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch

from phytomer.geometry.jit import compile_kernel
from phytomer.networks.operations import (
    EDGE_FEATURE_COUNT,
    RMS_NORM_EPSILON,
    Operations,
    Tensor,
    compute_max_messages,
)


class TorchOperations(Operations):
    """The differentiable backend of `Operations`."""

    def __init__(self, device: str = "cpu", fused: bool | None = None) -> None:
        """Run on `device`. `fused` selects the CPU-only Numba kernels, the default on the CPU."""
        self.device, self.fused = device, device == "cpu" if fused is None else fused

    def to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return x.detach().cpu().numpy()

    def concatenate_columns(self, tensors: list[Tensor]) -> Tensor:
        return torch.hstack(tensors)

    def reduce_max(self, x: Tensor, axis: int) -> Tensor:
        return x.max(axis).values

    def gather_rows(self, x: Tensor, index: np.ndarray) -> Tensor:
        index_tensor = self.to_tensor(index.astype(np.int64))
        # Each form accumulates its gradient deterministically on only one of the two devices.
        return x[index_tensor] if x.is_cuda else x.index_select(0, index_tensor)

    def apply_relu(self, x: Tensor) -> Tensor:
        return x.relu_()

    def normalize_rms(self, x: Tensor) -> Tensor:
        return _RmsNormalization.apply(x)

    def apply_softmax(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def aggregate_max(
        self, x: Tensor, neighbors: np.ndarray, edge_features: np.ndarray, edge_weights: Tensor
    ) -> Tensor:
        if self.fused:
            return _MaxAggregation.apply(x, edge_weights, neighbors, edge_features)
        neighbor_states = self.gather_rows(x, neighbors.ravel()).reshape(*neighbors.shape, -1)
        return self.reduce_max(neighbor_states + self.to_tensor(edge_features) @ edge_weights, 1)


class Muon:
    """Momentum with Newton-Schulz orthogonalization of each update (Jordan et al. 2024).

    On these small networks it needs several times fewer steps than Adam. PyTorch's implementation
    uses bfloat16, which most laptop processors only emulate.
    """

    MOMENTUM, WEIGHT_DECAY = 0.93, 0.02
    NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)

    def __init__(self, matrices: list[Tensor]) -> None:
        self.groups: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        for matrix in matrices:
            self.groups[tuple(matrix.shape)].append(matrix)
        self.velocity = {
            shape: torch.zeros_like(torch.stack(group)) for shape, group in self.groups.items()
        }

    @torch.no_grad()
    def update_weights(self, learning_rate: float) -> None:
        """Apply one update with `learning_rate` to each matrix, from its `grad`."""
        a, b, c = self.NEWTON_SCHULZ_COEFFICIENTS
        for shape, matrices in self.groups.items():
            gradient = torch.stack([matrix.grad for matrix in matrices])
            velocity = self.velocity[shape].mul_(self.MOMENTUM).add_(gradient)
            x = gradient + self.MOMENTUM * velocity
            x /= x.norm(dim=(1, 2), keepdim=True) + 1e-12
            for _ in range(5):
                gram = x @ x.mT
                x = a * x + (b * gram + c * gram @ gram) @ x
            torch._foreach_mul_(matrices, 1 - learning_rate * self.WEIGHT_DECAY)
            torch._foreach_sub_(matrices, x.unbind(), alpha=learning_rate)


class _MaxAggregation(torch.autograd.Function):
    """`Operations.aggregate_max`, with a sparse backward pass."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, edge_weights: Tensor, neighbors: Any, edge_features: Any
    ) -> Tensor:
        argmax = np.empty((len(neighbors), x.shape[1]), np.float32)
        maxima = compute_max_messages(
            x.detach().numpy(), neighbors, edge_features, edge_weights.detach().numpy(), argmax
        )
        context.saved_arrays = argmax.astype(np.uint8), neighbors, edge_features, len(x)
        return torch.from_numpy(maxima)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        x_gradient, weight_gradient = _backpropagate_max(
            gradients[0].contiguous().numpy(), *context.saved_arrays
        )
        return torch.from_numpy(x_gradient), torch.from_numpy(weight_gradient.T.copy()), None, None


class _RmsNormalization(torch.autograd.Function):
    """`Operations.normalize_rms`, with a fused backward pass."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.scale = (x.norm(dim=1, keepdim=True) ** 2 / x.shape[1] + RMS_NORM_EPSILON).rsqrt()
        context.save_for_backward(y := x * context.scale)
        return y

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        (y,), gradient = context.saved_tensors, gradients[0]
        projection = (gradient * y).mean(dim=1, keepdim=True)
        return torch.addcmul(gradient, y, projection, value=-1).mul_(context.scale)


@compile_kernel
def _backpropagate_max(
    gradient: np.ndarray,
    argmax: np.ndarray,
    neighbors: np.ndarray,
    edge_features: np.ndarray,
    source_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Scatter `gradient` (N, C) to each `argmax` neighbour and to the transposed edge weights."""
    node_count, channel_count = gradient.shape
    x_gradient = np.zeros((source_count, channel_count), np.float32)
    weight_gradient = np.zeros((channel_count, EDGE_FEATURE_COUNT), np.float32)
    active_channels = np.empty(channel_count, np.uint32)
    for i in range(node_count):
        # Branchless compaction: most gradients are zero, in no predictable pattern.
        active_count = 0
        for c in range(channel_count):
            active_channels[active_count] = c
            active_count += gradient[i, c] != 0
        for rank in range(active_count):
            c = active_channels[rank]
            slot, g = np.uint32(argmax[i, c]), gradient[i, c]
            x_gradient[np.uint32(neighbors[i, slot]), c] += g
            for f in range(EDGE_FEATURE_COUNT):
                weight_gradient[c, f] += g * edge_features[i, slot, f]
    return x_gradient, weight_gradient
