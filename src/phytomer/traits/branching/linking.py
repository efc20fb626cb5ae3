"""Linking of skeleton segments into axes, and of axes into a rooted tree."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.curves import compute_arc_lengths
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.traits.branching.skeleton import Segment

# The costs of a link are in radians of turning. The limit rises in steps, so that the clear links
# are made first and give longer baselines for the others.
COST_LIMITS = (0.3, 0.3, 0.45, 0.45, 0.6, 0.6, 0.8, 0.8, 1.0, 1.0)
# The cost of a gap of one window, and of a lateral offset of one radian across a gap.
GAP_COST, OFFSET_COST = 0.12, 1.5
# The costs of a change by a factor of e in radius and in load: an axis continues into the thicker
# and more branched arm of a fork.
RADIUS_COST, LOAD_COST = 0.2, 0.15
# An end may hook into a pedicel, so it is also tried without this many nodes, at this cost each.
TRIM_COUNTS, TRIM_COST = (0, 4), 0.03
# An end's direction is fitted over this many windows.
DIRECTION_WINDOWS = 1.5
# In attaching an axis, distance from its backward ray counts this many times distance along it.
LATERAL_WEIGHT = 2.5
# An axis that is more windows than this from the tree belongs to something else.
MAX_ATTACHMENT_WINDOWS = 6.0
# In a plant in pod, the segment nearest to the base is a side shoot if another that starts there is
# this many times as long.
BASAL_SHOOT_RATIO = 3
# A second-order branch arises at least this many windows along its parent.
SIBLING_WINDOWS = 0.4
# At a fork, the log ratios of the arms' axis counts and total lengths have this weight against the
# log ratio of their turning angles, each of which is uncertain by this many radians.
SUBTREE_COST, TURN_NOISE = 0.55, 0.05


class SegmentEnd(NamedTuple):
    """An end's `position` (3,), outward `direction` (3,), `radius` and `load`."""

    position: np.ndarray
    direction: np.ndarray
    radius: float
    load: float


class Chain(NamedTuple):
    """The skeleton nodes of one axis from its base, and its parent's index (-1 for the root)."""

    segment: Segment
    parent: int


def describe_start(segment: Segment, window: float) -> SegmentEnd:
    """Fit a line to the first nodes of `segment`, and return that end."""
    arc_lengths = compute_arc_lengths(segment.centers)
    count = max(int(np.searchsorted(arc_lengths, DIRECTION_WINDOWS * window)), 2)
    centers, arc_lengths = segment.centers[:count], arc_lengths[:count]
    # At a junction, the first node mixes two axes.
    skipped = int(len(centers) > 4)
    mean_arc_length = arc_lengths[skipped:].mean()
    centroid = centers[skipped:].mean(axis=0)
    direction = normalize_vectors(
        (mean_arc_length - arc_lengths[skipped:]) @ (centers[skipped:] - centroid)
    )
    position = centroid + direction * (direction @ (centers[0] - centroid))
    radius = float(np.sort(segment.radii[:count])[len(centers) // 2])
    return SegmentEnd(position, direction, radius, float(segment.loads[0]))


def link_segments(segments: list[Segment], base: np.ndarray, window: float) -> list[Segment]:
    """Join the `segments` whose ends are each other's best continuation, across any gap."""
    for limit in COST_LIMITS:
        halves = [half for segment in segments for half in (segment, segment.reverse())]
        costs, trims = _compute_trimmed_link_costs(halves, base, window)
        best = costs.argmin(axis=1)
        ends = np.arange(len(best))
        partner = np.where((best[best] == ends) & (costs[ends, best] < limit), best, -1)
        trims = np.where(partner >= 0, trims[ends, best], 0)
        is_used, linked = np.zeros(len(segments), np.bool_), []
        # Free ends come first, so only a closed loop is entered at a linked end.
        for end in sorted(ends.tolist(), key=lambda end: (partner[end] >= 0, end % 2)):
            parts = []
            while end >= 0 and not is_used[end // 2]:
                is_used[end // 2] = True
                parts.append(
                    halves[end].select_nodes(trims[end], len(halves[end].radii) - trims[end ^ 1])
                )
                end = partner[end ^ 1]
            if parts:
                linked.append(_concatenate_segments(parts))
        segments = linked
    return segments


def _concatenate_segments(parts: list[Segment]) -> Segment:
    return Segment(*(np.concatenate(values) for values in zip(*parts, strict=True)))


def _compute_trimmed_link_costs(
    halves: list[Segment], base: np.ndarray, window: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cost (E, E) of joining the starts of `halves`, and the nodes that each loses.

    Halves 2i and 2i + 1 are one segment in both directions.
    """
    # A trim leaves most of the segment, so that both of its ends can be trimmed.
    trims = np.array([[min(n, len(half.radii) // 3) for n in TRIM_COUNTS] for half in halves])
    ends = [
        describe_start(half.select_nodes(trim), window)
        for half, half_trims in zip(halves, trims, strict=True)
        for trim in half_trims
    ]
    owners, trims = np.arange(len(halves)).repeat(len(TRIM_COUNTS)), trims.ravel()
    loads = np.array([half.loads[0] for half in halves])
    # Two opposite branches are collinear too, but both of their ends point toward the base.
    is_proximal = np.array([end.direction @ (end.position - base) < 0 for end in ends])
    is_proximal &= loads[owners] >= loads[owners ^ 1]
    costs = _compute_link_costs(ends, window) + TRIM_COST * (trims + trims[:, None])
    costs[(is_proximal & is_proximal[:, None]) | (owners // 2 == owners[:, None] // 2)] = np.inf
    costs = costs.reshape(len(halves), len(TRIM_COUNTS), len(halves), -1).min(axis=3)
    rows = np.arange(len(halves))[:, None]
    return costs.min(axis=1), trims.reshape(len(halves), -1)[rows, costs.argmin(axis=1)]


def _compute_link_costs(ends: list[SegmentEnd], window: float) -> np.ndarray:
    """Return the cost (E, E) of joining each pair of `ends`."""
    positions, directions, radii, loads = (np.array(values) for values in zip(*ends, strict=True))
    chords = positions - positions[:, None]
    turn = np.arccos((-directions @ directions.T).clip(-1, 1))
    axial = np.einsum("ijk,ijk->ij", chords, normalize_vectors(directions[:, None] - directions))
    lateral = np.sqrt((np.square(chords).sum(axis=2) - axial**2).clip(0))
    offset = np.arctan2((lateral - np.maximum.outer(radii, radii)).clip(0), axial.clip(0) + window)
    log_radii, log_loads = np.log(radii), np.log(loads + window)
    costs = (
        turn
        + OFFSET_COST * offset
        + GAP_COST * np.abs(axial) / window
        + RADIUS_COST * np.abs(log_radii - log_radii[:, None])
        + LOAD_COST * np.abs(log_loads - log_loads[:, None])
    )
    return np.where(axial < -window, np.inf, costs)


def build_chain_tree(
    segments: list[Segment], base: np.ndarray, window: float, min_length: float, is_in_pod: bool
) -> list[Chain]:
    """Grow a tree from the segment at `base` (3,), attaching the others by their cheaper end.

    One that attaches within `min_length` of an axis's tip continues that axis. Parents come first.
    """
    halves = [half for segment in segments for half in (segment, segment.reverse())]
    ends = [describe_start(half, window) for half in halves]
    positions = np.array([end.position for end in ends])
    directions = np.array([end.direction for end in ends])
    base_distances = compute_norms(positions - base)
    # An axis rarely grows toward the base.
    penalties = (base_distances - base_distances[np.arange(len(ends)) ^ 1]).clip(0) / 2
    root = int(base_distances.argmin())
    if is_in_pod:
        lengths = np.array([compute_arc_lengths(half.centers)[-1] for half in halves])
        rival = int((lengths * (base_distances < base_distances[root] + window)).argmax())
        root = rival if lengths[rival] > BASAL_SHOOT_RATIO * lengths[root] else root
    chains, is_free = [Chain(halves[root], -1)], np.arange(len(ends)) // 2 != root // 2

    def compute_costs(chain: Chain) -> np.ndarray:
        return _compute_attachment_costs(chain.segment, positions, directions) + penalties[:, None]

    costs = [compute_costs(chains[0])]
    while is_free.any():
        min_costs = np.where(is_free, [chain_costs.min(axis=1) for chain_costs in costs], np.inf)
        parent, end = divmod(int(min_costs.argmin()), len(ends))
        if min_costs[parent, end] > MAX_ATTACHMENT_WINDOWS * window:
            break
        is_free[[end, end ^ 1]] = False
        node, (segment, grandparent) = costs[parent][end].argmin(), chains[parent]
        arc_lengths = compute_arc_lengths(segment.centers)
        if arc_lengths[-1] - arc_lengths[node] < min_length:
            proximal = segment.select_nodes(0, node + 1)
            chains[parent] = Chain(_concatenate_segments([proximal, halves[end]]), grandparent)
            costs[parent] = compute_costs(chains[parent])
        else:
            # Branches from one node are fused at their bases, but are siblings.
            is_sibling = grandparent >= 0 and arc_lengths[node] < SIBLING_WINDOWS * window
            chains.append(Chain(halves[end], grandparent if is_sibling else parent))
            costs.append(compute_costs(chains[-1]))
    return chains


def _compute_attachment_costs(
    parent: Segment, positions: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Return the cost (E, V) of joining each ray, given by two arrays (E, 3), to each node."""
    offsets = parent.centers - positions[:, None]
    axial = np.einsum("evk,ek->ev", offsets, directions).clip(0)
    return axial + LATERAL_WEIGHT * compute_norms(offsets - axial[..., None] * directions[:, None])


def reroute_main_stem(chains: list[Chain], window: float) -> list[Chain]:
    """At each fork of the main stem, continue it into the arm that bears clearly more branches.

    A zigzag stem turns as much at a node as its branch does, so linking by direction can fail.
    """
    chains = list(chains)
    for _ in chains:
        main = chains[0].segment
        sizes = [np.array([1, compute_arc_lengths(chain.segment.centers)[-1]]) for chain in chains]
        for index in range(len(chains) - 1, 0, -1):
            sizes[chains[index].parent] += sizes[index]
        junctions = {
            index: int(compute_norms(main.centers - chain.segment.centers[0]).argmin())
            for index, chain in enumerate(chains)
            if chain.parent == 0
        }
        for index, node in sorted(junctions.items(), key=lambda item: item[1]):
            proximal, distal = main.select_nodes(0, node + 1), main.select_nodes(node + 1)
            if min(len(proximal.radii), len(distal.radii)) < 2:
                continue
            above = [other for other in junctions if junctions[other] >= node and other != index]
            distal_size = np.array([1, compute_arc_lengths(distal.centers)[-1]])
            distal_size += sum(sizes[other] for other in above)
            below, old, new = (
                describe_start(segment, window)
                for segment in (proximal.reverse(), distal, chains[index].segment)
            )
            old_turn, new_turn = np.arccos(
                (np.array([old.direction, new.direction]) @ -below.direction).clip(-1, 1)
            )
            gain = SUBTREE_COST * np.log(sizes[index] / distal_size).sum()
            gain += RADIUS_COST * np.log(new.radius / old.radius)
            # A stem that runs straight through the fork is evidence in itself.
            if gain > np.log((new_turn + TURN_NOISE) / (old_turn + TURN_NOISE)) and gain > 0:
                parents = {index: 0} | dict.fromkeys(above, index)
                chains = [
                    chain._replace(
                        parent=0 if chain.parent == index else parents.get(i, chain.parent)
                    )
                    for i, chain in enumerate(chains)
                ]
                chains[0] = Chain(_concatenate_segments([proximal, chains[index].segment]), -1)
                chains[index] = Chain(distal, 0)
                chains = _sort_parents_first(chains)
                break
        else:
            break
    return chains


def _sort_parents_first(chains: list[Chain]) -> list[Chain]:
    order = [0]
    for parent in order:
        order += [i for i, chain in enumerate(chains) if chain.parent == parent]
    new_index = {-1: -1} | {index: rank for rank, index in enumerate(order)}
    return [chains[index]._replace(parent=new_index[chains[index].parent]) for index in order]
