"""Label propagation along smooth surfaces, which removes speckle from ambiguous leaf blades."""

import numpy as np

from phytomer.geometry.jit import compile_kernel, run_in_parallel
from phytomer.plots.canopy import CanopyGraph
from phytomer.plots.region_growing import PlantCandidates

ITERATIONS = 24
# A node's initial vote is its cost margin, capped at this value.
MAX_INITIAL_VOTE = 1.5
# Exponential decay rates of an edge's weight with: one minus the cosine between the normals, the
# sine of its angle to the tangent plane, and its length in node spacings.
NORMAL_DECAY, OFF_PLANE_DECAY, DISTANCE_DECAY = 10.0, 3.0, 0.5


def propagate_labels(canopy: CanopyGraph, candidates: PlantCandidates) -> np.ndarray:
    """Return the plant label (N,) of each node, chosen among its two `candidates`, or -1."""
    graph, plants = canopy.graph, candidates.plants
    # A node with one candidate keeps its initial vote.
    nodes = np.flatnonzero(plants[:, 1] >= 0)
    neighbors = graph.neighbors.take(nodes, axis=0)
    weights, surface = np.empty(neighbors.shape, np.float32), (graph.points, graph.normals)
    run_in_parallel(
        _compute_edge_weights, len(nodes), nodes, *surface, neighbors, graph.spacing, weights
    )
    votes, next_votes = np.zeros((2, len(plants), 2), np.float32)
    votes[:, 0] = next_votes[:, 0] = np.minimum(candidates.cost_margins, MAX_INITIAL_VOTE)
    for _ in range(ITERATIONS):
        run_in_parallel(
            _update_votes, len(nodes), nodes, neighbors, weights, plants, votes, next_votes
        )
        votes, next_votes = next_votes, votes
    return np.where(votes[:, 1] > votes[:, 0], candidates.plants[:, 1], candidates.plants[:, 0])


@compile_kernel
def _compute_edge_weights(
    start: int,
    stop: int,
    nodes: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    neighbors: np.ndarray,
    spacing: float,
    weights: np.ndarray,
) -> None:
    """Fill `weights` (M, k) with the surface continuity from `nodes` (M,) to their `neighbors`."""
    for row in range(start, stop):
        for slot in range(neighbors.shape[1]):
            i, j = nodes[row], neighbors[row, slot]
            squared = cosine = plane_distance = 0.0
            for axis in range(3):
                step = points[j, axis] - points[i, axis]
                squared += step * step
                cosine += normals[i, axis] * normals[j, axis]
                plane_distance += normals[i, axis] * step
            length = np.sqrt(squared) + 1e-9
            decay = (
                NORMAL_DECAY * (1 - abs(cosine)) + OFF_PLANE_DECAY * abs(plane_distance) / length
            )
            weights[row, slot] = np.exp(-decay - DISTANCE_DECAY * length / spacing)


@compile_kernel
def _update_votes(
    start: int,
    stop: int,
    nodes: np.ndarray,
    neighbors: np.ndarray,
    weights: np.ndarray,
    plants: np.ndarray,
    votes: np.ndarray,
    next_votes: np.ndarray,
) -> None:
    """Fill `next_votes` (N, 2) with the neighbours' weighted mean vote for each candidate."""
    zero = np.float32(0)
    for row in range(start, stop):
        i, first, second, total = nodes[row], zero, zero, np.float32(1e-30)
        first_plant, second_plant = plants[i, 0], plants[i, 1]
        for slot in range(neighbors.shape[1]):
            j, weight = np.uint32(neighbors[row, slot]), weights[row, slot]
            total += weight
            for rank in range(2):
                vote = weight * votes[j, rank]
                first += vote if plants[j, rank] == first_plant else zero
                second += vote if plants[j, rank] == second_plant else zero
        next_votes[i, 0], next_votes[i, 1] = first / total, second / total
