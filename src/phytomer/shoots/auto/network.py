"""The shoot graph U-Nets and the fragment merge network, for NumPy and PyTorch."""

from typing import ClassVar, NamedTuple

import numpy as np

from phytomer.cloud import Organ
from phytomer.networks.layers import Architecture, GraphLevel, GraphNetwork, Network
from phytomer.networks.operations import Tensor

CLASSES = (Organ.NOT_PLANT, Organ.STEM, Organ.LEAF, Organ.EAR, Organ.TASSEL)
# The ways in which a scan can lack a large part of its plant.
DEFECTS = ("cut", "one_sided")
ATTENTION_HEAD_COUNT, EMBEDDING_WIDTH, DEFECT_WIDTH, MERGE_WIDTH = 4, 16, 32, 64


class ShootOutput(NamedTuple):
    """The per-node output of a `ShootNetwork`.

    `class_logits` (N, 5) are over `CLASSES`, `base_logits` (N,) vote for the stem base,
    `arc_parameter` (N,) is the logit of the position along the leaf, and `hidden` is (N, C).
    """

    class_logits: Tensor
    base_logits: Tensor
    arc_parameter: Tensor
    hidden: Tensor


class ShootNetwork(GraphNetwork):
    """The graph U-Net of the first pass (`locate`) or of the second (`label`)."""

    ARCHITECTURES: ClassVar = {
        "locate": Architecture((32, 64, 64), (2, 2, 2), (2, 1)),
        "label": Architecture((64, 96, 96), (2, 2, 2), (3, 3)),
    }

    def __call__(self, points: np.ndarray, levels: list[GraphLevel]) -> ShootOutput:
        """Run the U-Net on nodes `points` (N, 3), with self-attention at the coarsest level."""
        coarsest_points = points[None, : len(levels[-1].neighbors)]
        return self.run_batch(self.ops.to_tensor(coarsest_points), levels)

    def run_batch(
        self, coarsest_points: Tensor, levels: list[GraphLevel], key_bias: Tensor = None
    ) -> ShootOutput:
        """Run the U-Net on B graphs whose nodes are interleaved in `levels`.

        `coarsest_points` (B, M, 3) are the nodes of the last level. The optional `key_bias` (B, M)
        is added to their attention scores, to mask padding.
        """
        relations = _compute_attention_relations(coarsest_points)
        x = self._run_unet(
            levels, lambda block, x: self._apply_attention(f"attend{block}", x, relations, key_bias)
        )
        logits = self._apply_affine("output", x, len(CLASSES) + 2)
        return ShootOutput(logits[:, :-2], logits[:, -2], logits[:, -1], x)

    def compute_embeddings(self, hidden: Tensor) -> Tensor:
        """Project `hidden` (N, C) to instance embeddings, which are similar within a leaf."""
        return self._apply_linear("identity", hidden, EMBEDDING_WIDTH)

    def score_defects(self, hidden: Tensor, node_weights: Tensor) -> Tensor:
        """Return the logits (B, D) of `DEFECTS`, pooling `hidden` by `node_weights` (N, B)."""
        x = self.ops.apply_relu(self._apply_affine("defect.nodes", hidden, DEFECT_WIDTH))
        pooled = (x.reshape(*node_weights.shape, -1) * node_weights[..., None]).sum(0)
        x = self.ops.apply_relu(self._apply_affine("defect.pooled", 4 * pooled, DEFECT_WIDTH))
        return self._apply_affine("defect.output", x, len(DEFECTS))

    def _apply_attention(
        self, name: str, x: Tensor, relations: tuple[Tensor, Tensor], key_bias: Tensor
    ) -> Tensor:
        """Apply residual multi-head self-attention to `x` (M * B, C), biased by `relations`."""
        ops, width, (distance, cosine) = self.ops, x.shape[1], relations
        normalized, node_count = ops.normalize_rms(x), distance.shape[-1]
        query, key, value = (
            self._apply_linear(f"{name}.{part}", normalized, width)
            .reshape(node_count, len(distance) * ATTENTION_HEAD_COUNT, -1)
            .swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        factors = 3 * self.get_weight(f"{name}.relations", (ATTENTION_HEAD_COUNT, 2))[..., None]
        bias = factors[:, 1:] * cosine[:, None] - factors[:, :1] * distance[:, None]
        if key_bias is not None:
            bias = bias + key_bias[:, None, None]
        scores = query * (width / ATTENTION_HEAD_COUNT) ** -0.5 @ key.swapaxes(1, 2)
        messages = ops.apply_softmax(scores + bias.reshape(scores.shape)) @ value
        return x + self._apply_linear(
            f"{name}.residual", messages.swapaxes(0, 1).reshape(x.shape), width
        )


class MergeNetwork(Network):
    """A multilayer perceptron that scores `fragments.MergeCandidates`."""

    def __call__(
        self, edges: np.ndarray, pair_features: np.ndarray, fragment_features: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Return logits that each pair is one leaf (E,) and each fragment a leaf's largest (F,)."""
        ops, width = self.ops, MERGE_WIDTH
        fragment = ops.apply_relu(
            self._apply_affine("piece", ops.to_tensor(fragment_features), width)
        )
        x = self._apply_affine("pair", ops.to_tensor(pair_features), width)
        x = x + ops.gather_rows(self._apply_linear("lower", fragment, width), edges[:, 0])
        x = ops.apply_relu(
            x + ops.gather_rows(self._apply_linear("upper", fragment, width), edges[:, 1])
        )
        merge_logits = self._apply_affine(
            "same", ops.apply_relu(self._apply_affine("pair.deeper", x, width)), 1
        )
        leaf_logits = self._apply_affine(
            "whole", ops.apply_relu(self._apply_affine("piece.deeper", fragment, width)), 1
        )
        return merge_logits[:, 0], leaf_logits[:, 0]


class ShootModel(NamedTuple):
    """The three networks of a shoot model. The field names are keys of the model file."""

    locate: ShootNetwork
    label: ShootNetwork
    join: MergeNetwork


def _compute_attention_relations(points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distance and the azimuth cosine (B, M, M) of all pairs of `points` (B, M, 3)."""
    squared_norms, horizontal = (points * points).sum(2), points[..., :2]
    squared_distance = (
        squared_norms[:, None] + squared_norms[..., None] - 2 * points @ points.swapaxes(1, 2)
    )
    radial_direction = horizontal / ((horizontal * horizontal).sum(2)[..., None] ** 0.5 + 0.02)
    return squared_distance.clip(0) ** 0.5, radial_direction @ radial_direction.swapaxes(1, 2)
