"""The PyTorch backend for minibatches that are stacked into one graph."""

from typing import Any

import numpy as np
import torch

from phytomer.networks.operations import Tensor
from phytomer.training.torch_ops import TorchOperations

type ArrayBatch = dict[str, np.ndarray]
type TensorBatch = dict[str, Tensor]


class BatchOperations(TorchOperations):
    """The backend for batches that are already on the device, with index tensors of type int64.

    On CUDA its gradients are summed in no fixed order, so their last bits vary between runs.
    """

    def to_tensor(self, values: Any) -> Tensor:
        return values

    def gather_rows(self, x: Tensor, index: Any) -> Tensor:
        return x.index_select(0, index)

    def aggregate_max(
        self, x: Tensor, neighbors: Any, edge_features: Any, edge_weights: Tensor
    ) -> Tensor:
        if self.fused:
            return super().aggregate_max(x, neighbors.numpy(), edge_features.numpy(), edge_weights)
        return _ScatteredMaxAggregation.apply(x, edge_weights, neighbors, edge_features)


def convert_to_tensors(batch: ArrayBatch, device: str = "cpu") -> TensorBatch:
    """Return the arrays of `batch` as tensors on `device`."""
    return {key: torch.from_numpy(values).to(device) for key, values in batch.items()}


class _ScatteredMaxAggregation(torch.autograd.Function):
    """`Operations.aggregate_max`, saving only the argmax for the backward pass."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, edge_weights: Tensor, neighbors: Tensor, edge_features: Tensor
    ) -> Tensor:
        messages = x.index_select(0, neighbors.flatten())
        messages.addmm_(edge_features.flatten(0, 1), edge_weights)
        maxima, argmax = messages.unflatten(0, neighbors.shape).max(1)
        context.saved_arrays = argmax, neighbors, edge_features, len(x)
        return maxima

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        (argmax, neighbors, edge_features, source_count), (gradient,) = (
            context.saved_arrays,
            gradients,
        )
        x_gradient = gradient.new_zeros(source_count, gradient.shape[1])
        x_gradient.scatter_add_(0, neighbors.gather(1, argmax), gradient)
        message_gradient = gradient.new_zeros(*neighbors.shape, gradient.shape[1])
        message_gradient.scatter_(1, argmax[:, None], gradient[:, None])
        weight_gradient = edge_features.flatten(0, 1).T @ message_gradient.flatten(0, 1)
        return x_gradient, weight_gradient, None, None
