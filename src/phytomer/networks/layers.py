"""Linear layers and a graph U-Net, defined once for NumPy and PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from phytomer.geometry.shortest_paths import build_knn_edges
from phytomer.networks.operations import EDGE_FEATURE_COUNT, Operations, Tensor

LINK_WIDTH = 32


class GraphLevel(NamedTuple):
    """One level of a k-NN graph hierarchy, whose N nodes are the first N of the finer level.

    The arrays are `neighbors` (N, K), `node_features` (N, F) and `edge_features` (N, K,
    `EDGE_FEATURE_COUNT`). `parent_index` holds the nearest node of this level for each node of the
    finer level or, at the finest level, for each point of the cloud.
    """

    neighbors: np.ndarray
    node_features: np.ndarray
    edge_features: np.ndarray
    parent_index: np.ndarray


class Architecture(NamedTuple):
    """The channel count and the numbers of encoder and decoder blocks at each level."""

    widths: tuple[int, ...]
    encoder_blocks: tuple[int, ...]
    decoder_blocks: tuple[int, ...]


@dataclass(frozen=True)
class Network:
    """Base class of all networks. `get_weight(key, shape)` supplies each parameter."""

    name: str
    get_weight: Callable[[str, tuple[int, ...]], Tensor]
    ops: Operations

    def _apply_linear(self, name: str, x: Tensor, width: int) -> Tensor:
        return x @ self.get_weight(name, (x.shape[1], width))

    def _apply_affine(self, name: str, x: Tensor, width: int) -> Tensor:
        output = self._apply_linear(name, x, width)
        output += self.get_weight(f"{name}.bias", (width,))
        return output


class GraphNetwork(Network):
    """A U-Net over `GraphLevel`s. `name` is a key of the subclass's `ARCHITECTURES`."""

    ARCHITECTURES: ClassVar[dict[str, Architecture]]

    def score_edges(
        self, depth: int, hidden: Tensor, edges: np.ndarray, edge_features: np.ndarray
    ) -> Tensor:
        """Return the logit (E,) that the two nodes of each of `edges` (E, 2) are on one organ.

        `hidden` (N, C) holds the node states, and `edge_features` (E, F) describe the edges, which
        belong to level `depth`.
        """
        ops, source, target = self.ops, edges[:, 0], edges[:, 1]
        summed = self._apply_linear("link.sum", hidden, LINK_WIDTH)
        embeddings = self._apply_linear("link.difference", hidden, LINK_WIDTH)
        difference = abs(ops.gather_rows(embeddings, source) - ops.gather_rows(embeddings, target))
        x = self._apply_affine(f"link{depth}.input", ops.to_tensor(edge_features), LINK_WIDTH)
        x = x + ops.gather_rows(summed, source) + ops.gather_rows(summed, target)
        x = ops.apply_relu(x + self._apply_linear("link.apart", difference, LINK_WIDTH))
        return self._apply_affine(f"link{depth}.output", x, 1)[:, 0]

    def _run_unet(
        self, levels: list[GraphLevel], bottleneck: Callable[[int, Tensor], Tensor] | None = None
    ) -> Tensor:
        """Run the encoder and the decoder over `levels`; return the finest node states (N, C).

        `bottleneck(block, states)` is applied after each block of the coarsest level.
        """
        architecture, ops = self.ARCHITECTURES[self.name], self.ops
        states: list[Tensor] = []
        for depth, (level, width) in enumerate(zip(levels, architecture.widths, strict=True)):
            x = self._apply_affine(f"input{depth}", ops.to_tensor(level.node_features), width)
            if states:
                finer = self._apply_linear(f"pool{depth}", ops.normalize_rms(states[-1]), width)
                x = x + self._aggregate_neighbors(f"pool{depth}", finer, levels[depth - 1], len(x))
            for block in range(architecture.encoder_blocks[depth]):
                x = self._apply_graph_conv(f"down{depth}.{block}", x, level)
                if bottleneck and level is levels[-1]:
                    x = bottleneck(block, x)
            states.append(x)
        for depth in reversed(range(len(architecture.decoder_blocks))):
            coarser = self._apply_linear(
                f"spread{depth}", ops.normalize_rms(x), architecture.widths[depth]
            )
            x = states[depth] + ops.gather_rows(coarser, levels[depth + 1].parent_index)
            for block in range(architecture.decoder_blocks[depth]):
                x = self._apply_graph_conv(f"up{depth}.{block}", x, levels[depth])
        return ops.normalize_rms(x)

    def _apply_graph_conv(self, name: str, x: Tensor, level: GraphLevel) -> Tensor:
        """Apply one residual message-passing block to the node states `x` (N, C)."""
        normalized, width = self.ops.normalize_rms(x), x.shape[1]
        messages = self._aggregate_neighbors(
            name, self._apply_linear(f"{name}.send", normalized, width), level, len(x)
        )
        hidden = self._apply_affine(f"{name}.own", normalized, width)
        hidden += messages
        output = self._apply_linear(f"{name}.residual", self.ops.apply_relu(hidden), width)
        output += x
        return output

    def _aggregate_neighbors(
        self, name: str, x: Tensor, level: GraphLevel, node_count: int
    ) -> Tensor:
        """Max-aggregate `x` over the neighbours of the first `node_count` nodes of `level`."""
        edge_weights = self.get_weight(f"{name}.edges", (EDGE_FEATURE_COUNT, x.shape[1]))
        return self.ops.aggregate_max(
            x, level.neighbors[:node_count], level.edge_features[:node_count], edge_weights
        )


def select_level_edges(level: GraphLevel, node_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges (E, 2) of `level` with both nodes in `node_mask`, and their features."""
    edges = build_knn_edges(level.neighbors)
    rows = np.flatnonzero(node_mask[edges[:, 0]] & node_mask[edges[:, 1]])
    return edges[rows], level.edge_features.reshape(-1, EDGE_FEATURE_COUNT)[rows]


def apply_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Convert `logits` to probabilities without overflow."""
    return (1 + np.tanh(logits / 2)) / 2
