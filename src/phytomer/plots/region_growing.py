"""Seeded region growing of plants, by Dijkstra's algorithm. Lengths are in crop heights.

Each region grows from a stem base over the canopy graph. Edge costs penalize paths that are unlike
a shoot, which rises along its stem, leaves it upward and outward, bends gently and never rises
again after drooping. A leaf therefore keeps its own stem's label even where another stem is nearer.
"""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.heap import create_heap, pop_heap, push_heap
from phytomer.geometry.jit import compile_kernel, prefetch_item
from phytomer.plots.canopy import CanopyGraph
from phytomer.plots.stems import Stems, renumber_labels

# Costs per unit length, fitted on composed plots of young and mature maize.
LENGTH_COST = 0.5
INWARD_COST, TANGENTIAL_COST = 19.0, 2.0  # Moving toward the stem, and around it.
RISE_AFTER_DROOP_COST, DROOP_DEPTH = 19.0, 0.03  # Full cost this far below the path's peak.
FLAT_EXIT_COST, AXIL_RADIUS = 19.0, 0.1  # Under 45 degrees; zero from this radius.
TURNING_COST, HEADING_DECAY_LENGTH = 50.0, 0.04  # Deviation from the recent mean heading.
GAP_COST, GAP_SPACINGS = 1.5, 3.0  # The part of an edge beyond this many node spacings.
# Within this distance of the stem axis, the directional costs fade to zero.
STEM_RADIUS = 0.013
# A region stops growing where its cost exceeds the best candidate's by this margin.
MAX_COST_MARGIN = 6.0


class PlantCandidates(NamedTuple):
    """For each node, the two `plants` (N, 2) of lowest path `costs`, best first; -1 if absent."""

    plants: np.ndarray
    costs: np.ndarray
    path_states: np.ndarray
    """(N, 2, 4): the heading vector at the end of each path, and the maximum z along it."""

    @property
    def cost_margins(self) -> np.ndarray:
        """The second candidate's cost minus the first's (N,), capped at `MAX_COST_MARGIN`."""
        return np.minimum(
            self.costs[:, 1] - np.nan_to_num(self.costs[:, 0], posinf=0), MAX_COST_MARGIN
        )


def grow_regions(canopy: CanopyGraph, stems: Stems) -> PlantCandidates:
    """Grow all `stems` over `canopy` at once. Two labels per node let crossing leaves pass."""
    count, is_seed = len(canopy.heights), stems.base_labels >= 0
    plants, costs = np.full((count, 2), -1, np.int32), np.full((count, 2), np.inf, np.float32)
    path_states = np.zeros((count, 2, 4), np.float32)
    plants[:, 0], costs[is_seed, 0] = stems.base_labels, 0
    path_states[is_seed, 0, 2], path_states[is_seed, 0, 3] = (
        canopy.graph.spacing,
        canopy.graph.points[is_seed, 2],
    )
    return _grow_from_frontier(is_seed, canopy, stems, PlantCandidates(plants, costs, path_states))


def regrow_regions(
    canopy: CanopyGraph, stems: Stems, candidates: PlantCandidates, accepted: np.ndarray
) -> PlantCandidates:
    """Grow the remaining `stems` into the regions of those that the mask `accepted` rejects."""
    plants = renumber_labels(accepted, candidates.plants)
    removed = (plants < 0) & (candidates.plants >= 0)
    frontier = removed[:, 0] | removed[:, 1]
    frontier[canopy.adjacency[frontier.repeat(np.diff(canopy.offsets))]] = True
    costs = np.where(plants < 0, np.float32(np.inf), candidates.costs)
    return _grow_from_frontier(
        frontier, canopy, stems, PlantCandidates(plants, costs, candidates.path_states)
    )


def _grow_from_frontier(
    frontier: np.ndarray, canopy: CanopyGraph, stems: Stems, candidates: PlantCandidates
) -> PlantCandidates:
    """Update `candidates` in place from the nodes in the mask `frontier`, and return them."""
    graph = canopy.graph.points, canopy.offsets, canopy.adjacency, canopy.graph.spacing
    plants, costs, path_states = candidates
    seeds = np.flatnonzero(frontier[:, None] & (plants >= 0))
    flat = plants.reshape(-1), costs.reshape(-1), path_states.reshape(-1, 4)
    _run_dijkstra(seeds, *graph, stems.origins, stems.slopes, *flat)
    swapped = np.flatnonzero(costs[:, 1] < costs[:, 0])
    for values in candidates:
        values[swapped] = values[swapped, ::-1]
    return candidates


@compile_kernel
def _run_dijkstra(
    seeds: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    adjacency: np.ndarray,
    spacing: float,
    origins: np.ndarray,
    slopes: np.ndarray,
    plants: np.ndarray,
    costs: np.ndarray,
    path_states: np.ndarray,
) -> None:
    """Run Dijkstra's algorithm in place over candidates; 2i and 2i + 1 belong to node i."""
    heap, size = create_heap(len(costs)), 0
    flat_points, flat_states = points.reshape(-1), path_states.reshape(-1)
    for candidate in seeds:
        size = push_heap(heap, size, candidate, costs[candidate])
    while size:
        candidate = pop_heap(heap, size)
        node, label, cost, size = candidate >> 1, plants[candidate], costs[candidate], size - 1
        # The front spans the whole plot, so the next candidate's data is rarely in the cache.
        upcoming = heap[0][0]
        prefetch_item(offsets, heap[0][min(1, size)] >> 1)
        prefetch_item(offsets, heap[0][min(2, size)] >> 1)
        prefetch_item(adjacency, offsets[upcoming >> 1])
        prefetch_item(flat_states, 4 * upcoming)
        for edge in range(offsets[node], offsets[node + 1]):
            prefetch_item(flat_points, 3 * adjacency[edge])
            prefetch_item(plants, 2 * adjacency[edge])
            prefetch_item(costs, 2 * adjacency[edge])
            prefetch_item(heap[2], 2 * adjacency[edge])
        if cost > costs[candidate ^ 1] + MAX_COST_MARGIN:
            continue
        z = points[node, 2]
        x = points[node, 0] - origins[label, 0] - slopes[label, 0] * (z - origins[label, 2])
        y = points[node, 1] - origins[label, 1] - slopes[label, 1] * (z - origins[label, 2])
        hx, hy, hz, peak = (
            path_states[candidate, 0],
            path_states[candidate, 1],
            path_states[candidate, 2],
            path_states[candidate, 3],
        )
        radius, heading_norm = np.sqrt(x * x + y * y), np.sqrt(hx * hx + hy * hy + hz * hz) + 1e-9
        off_stem_weight, droop_weight = (
            min(radius / STEM_RADIUS, 1),
            min((peak - z) / DROOP_DEPTH, 1),
        )
        for edge in range(offsets[node], offsets[node + 1]):
            neighbor = adjacency[edge]
            target = 2 * neighbor  # Replace this plant's own candidate, else the costlier one.
            if plants[target] != label and (
                plants[target + 1] == label or costs[target + 1] > costs[target]
            ):
                target += 1
            if costs[target] <= cost:
                continue
            dx, dy = points[neighbor, 0] - points[node, 0], points[neighbor, 1] - points[node, 1]
            dz = points[neighbor, 2] - z
            length = np.sqrt(dx * dx + dy * dy + dz * dz)
            next_x, next_y = x + dx - slopes[label, 0] * dz, y + dy - slopes[label, 1] * dz
            outward = np.sqrt(next_x * next_x + next_y * next_y) - radius
            tangential = abs(x * next_y - next_x * y) / (radius + outward / 2 + 1e-9)
            total = cost + LENGTH_COST * length + GAP_COST * max(length - GAP_SPACINGS * spacing, 0)
            total += RISE_AFTER_DROOP_COST * droop_weight * max(dz, 0)
            total += off_stem_weight * (
                INWARD_COST * max(-outward, 0)
                + TANGENTIAL_COST * tangential
                + FLAT_EXIT_COST * max(outward - dz, 0) * max(1 - radius / AXIL_RADIUS, 0)
                + TURNING_COST * (length - (dx * hx + dy * hy + dz * hz) / heading_norm)
            )
            if total < costs[target]:
                costs[target], plants[target] = total, label
                decay = np.exp(-length / HEADING_DECAY_LENGTH)
                path_states[target, 0], path_states[target, 1] = decay * hx + dx, decay * hy + dy
                path_states[target, 2], path_states[target, 3] = decay * hz + dz, max(peak, z + dz)
                size = push_heap(heap, size, target, costs[target])
