"""The DGCNN of release 0.3.0, on raw coordinates. It runs the models trained with that release."""

import numpy as np

from phytomer.geometry.neighbors import KDTree, find_feature_neighbors
from phytomer.geometry.transforms import compute_norms
from phytomer.networks.layers import Network
from phytomer.networks.operations import Tensor

NEIGHBOR_COUNT = 20
EDGE_WIDTH, GLOBAL_WIDTH, HEAD_WIDTH = 32, 128, 96


class CoordinateDGCNN(Network):
    """An input transform, three EdgeConv layers, a global feature and a per-point head."""

    def __call__(self, points: np.ndarray) -> Tensor:
        """Return stem and silique logits (N, 2) for `points` (N, 3) of about unit radius."""
        ops = self.ops
        neighbors = KDTree(points).query(NEIGHBOR_COUNT + 1).index[:, 1:]
        # Neighbour offsets are tiny relative to the coordinates. `gain` rescales them, as batch
        # normalization does in the original network.
        gain = 1 / float(np.median(compute_norms(points[neighbors[:, -1]] - points)) + 1e-9)
        x = ops.to_tensor(points)
        x = x @ self._predict_input_transform(x, neighbors, gain)
        features = [self._apply_edge_conv("edge1", x, neighbors, 2 * gain, two_layers=True)]
        for name in ("edge2", "edge3"):
            # The dynamic graph: neighbours in feature space.
            neighbors = find_feature_neighbors(ops.to_numpy(features[-1]), NEIGHBOR_COUNT)
            features.append(self._apply_edge_conv(name, features[-1], neighbors, 2))
        local_features = ops.concatenate_columns(features)
        global_feature = ops.reduce_max(
            ops.apply_relu(self._apply_affine("global", local_features, GLOBAL_WIDTH)), 0
        )[None]
        x = self._apply_affine("head", local_features, HEAD_WIDTH)
        x = ops.apply_relu(
            x + self._apply_linear("head.global", ops.normalize_rms(global_feature), HEAD_WIDTH)
        )
        return self._apply_affine(
            "output", ops.apply_relu(self._apply_affine("head.deeper", x, HEAD_WIDTH)), 2
        )

    def _predict_input_transform(self, x: Tensor, neighbors: np.ndarray, gain: float) -> Tensor:
        """Predict the (3, 3) matrix that aligns the points `x`, as a residual to the identity."""
        ops = self.ops
        hidden = self._apply_edge_conv("align.edge", x, neighbors, gain)
        hidden = ops.reduce_max(
            ops.apply_relu(self._apply_affine("align.global", hidden, 2 * EDGE_WIDTH)), 0
        )[None]
        residual = self._apply_affine("align.residual", ops.normalize_rms(hidden), 9).reshape(3, 3)
        return ops.to_tensor(np.eye(3, dtype=np.float32)) + 0.1 * residual

    def _apply_edge_conv(
        self, name: str, x: Tensor, neighbors: np.ndarray, gain: float, two_layers: bool = False
    ) -> Tensor:
        """Return the maximum over `neighbors` j of a perceptron of (x_i, `gain` * (x_j - x_i))."""
        ops = self.ops
        neighbor_terms = self._apply_linear(f"{name}.step", x, EDGE_WIDTH) * gain
        center_terms = self._apply_affine(f"{name}.own", x, EDGE_WIDTH) - neighbor_terms
        messages = ops.gather_rows(neighbor_terms, neighbors.ravel()).reshape(
            len(neighbors), -1, EDGE_WIDTH
        )
        if two_layers:
            messages = ops.apply_relu(messages + center_terms[:, None]).reshape(-1, EDGE_WIDTH)
            messages = self._apply_linear(f"{name}.deeper", messages, EDGE_WIDTH).reshape(
                len(neighbors), -1, EDGE_WIDTH
            )
            center_terms = self.get_weight(f"{name}.deeper.bias", (EDGE_WIDTH,))
        return ops.normalize_rms(ops.apply_relu(ops.reduce_max(messages, 1) + center_terms))
