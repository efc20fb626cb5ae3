"""A graph network that NumPy evaluates in blocks of nodes, for graphs larger than the CPU cache."""

import numpy as np

from phytomer.geometry.jit import MIN_ROWS_PER_THREAD, run_in_blocks
from phytomer.networks.layers import GraphLevel, GraphNetwork
from phytomer.networks.operations import Tensor


class BlockedGraphNetwork(GraphNetwork):
    """A `GraphNetwork` whose convolutions update NumPy states in place, block by block."""

    def _apply_graph_conv(self, name: str, x: Tensor, level: GraphLevel) -> Tensor:
        if not isinstance(x, np.ndarray) or len(x) <= MIN_ROWS_PER_THREAD:
            return super()._apply_graph_conv(name, x, level)
        sent, width = np.empty_like(x), x.shape[1]

        def send_messages(rows: slice) -> None:
            sent[rows] = self._apply_linear(f"{name}.send", self.ops.normalize_rms(x[rows]), width)

        def update_states(rows: slice) -> None:
            block = GraphLevel(*(values[rows] for values in level))
            messages = self._aggregate_neighbors(name, sent, block, len(block.neighbors))
            messages += self._apply_affine(f"{name}.own", self.ops.normalize_rms(x[rows]), width)
            x[rows] += self._apply_linear(f"{name}.residual", self.ops.apply_relu(messages), width)

        run_in_blocks(send_messages, len(x))
        run_in_blocks(update_states, len(x))
        return x
