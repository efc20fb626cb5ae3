"""The PyTorch backend of the networks."""

import numpy as np
import pytest
import torch

from phytomer.networks.operations import EDGE_FEATURE_COUNT
from phytomer.training.torch_ops import TorchOperations


def test_fused_gradients_match_autograd():
    rng, ops = np.random.default_rng(0), TorchOperations()
    inputs = x, edge_weights = [
        torch.tensor(rng.normal(size=(row_count, 16)), dtype=torch.float32, requires_grad=True)
        for row_count in (30, EDGE_FEATURE_COUNT)
    ]
    neighbors = rng.integers(30, size=(20, 5), dtype="i4")
    edge_features = rng.normal(size=(20, 5, EDGE_FEATURE_COUNT)).astype("f4")
    fused = ops.aggregate_max(ops.normalize_rms(x), neighbors, edge_features, edge_weights)
    messages = (
        torch.rms_norm(x, [16], eps=1e-4)[neighbors] + torch.tensor(edge_features) @ edge_weights
    )
    gradients = [torch.autograd.grad(y.square().sum(), inputs) for y in (fused, messages.amax(1))]
    assert all(torch.allclose(a, b, atol=1e-3) for a, b in zip(*gradients, strict=True))


def test_the_unfused_aggregation_for_cuda_matches_the_fused_one():
    rng = np.random.default_rng(0)
    neighbors = rng.integers(30, size=(30, 5)).astype(np.int32)
    edge_features = rng.normal(size=(30, 5, EDGE_FEATURE_COUNT)).astype(np.float32)
    arrays = rng.normal(size=(30, 32)), rng.normal(size=(EDGE_FEATURE_COUNT, 32))
    results = []
    for fused in (True, False):
        x, edge_weights = (
            torch.tensor(array, dtype=torch.float32, requires_grad=True) for array in arrays
        )
        maxima = TorchOperations("cpu", fused).aggregate_max(
            x, neighbors, edge_features, edge_weights
        )
        maxima.square().sum().backward()
        results.append((maxima, x.grad, edge_weights.grad))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_gradient_of_gather_rows_is_deterministic(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no CUDA device")
    rng, ops = np.random.default_rng(0), TorchOperations(device)
    x = torch.zeros((50, 32), device=device, requires_grad=True)
    index, upstream = rng.integers(50, size=20_000), rng.normal(size=(20_000, 32)).astype("f4")
    first, second = (
        ops.to_numpy(torch.autograd.grad(ops.gather_rows(x, index), x, ops.to_tensor(upstream))[0])
        for _ in range(2)
    )
    assert np.array_equal(first, second)
    np.testing.assert_allclose(first[7], upstream[index == 7].sum(axis=0), atol=1e-3)
