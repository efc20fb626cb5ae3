"""Tracking of a crucifer's main stem: the straightest tube from the base, through every fork."""

import numpy as np

from phytomer.geometry.curves import compute_arc_lengths, evaluate_curve
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.traits.branching.linking import describe_start
from phytomer.traits.branching.skeleton import MIN_SEGMENT_NODES, Segment, StemGraph

# In windows. Each step follows the ray with most support over the look-ahead, which reaches beyond
# the fused part of a fork. The heading is that of the track's last `HEADING_STEPS`.
STEP_WINDOWS, LOOK_AHEAD_WINDOWS, HEADING_STEPS = 0.5, 2.5, 4
# Rays are within this many radians of the heading, and each radian cancels this much support.
MAX_TURN, TURN_COST = 0.35, 1.5
MAX_RAY_COUNT, BIN_COUNT = 100, 25
# The track ends where no ray has points along this fraction of its length.
MIN_SUPPORT = 0.4
# A step is centred on the points within this multiple of the tube's tolerance.
SECTION_TOLERANCES = 1.5
# A track that leaves the linked main stem for fewer windows may have followed a pedicel.
MIN_DEVIATION_WINDOWS = 2.0


def correct_main_stem(
    main: Segment, segments: list[Segment], graph: StemGraph
) -> list[Segment] | None:
    """Return `segments` with the tracked main stem cut out as the first; None if it is `main`.

    Near a narrow fork the arms are fused, so segments can be linked the wrong way there.
    """
    start = describe_start(main, graph.window)
    tolerance = start.radius + graph.voxel_size
    track = _track_tube(graph, start.position, -start.direction, tolerance)
    length = compute_arc_lengths(track)[-1]
    if length < MIN_DEVIATION_WINDOWS * graph.window:
        return None
    centers = evaluate_curve(track, np.linspace(0, 1, round(length / graph.level_size)))
    offsets = KDTree(main.centers).query(1, centers).distance[:, 0]
    deviation = np.count_nonzero(offsets > tolerance + graph.level_size) * graph.level_size
    if deviation < MIN_DEVIATION_WINDOWS * graph.window:
        return None
    nodes = Segment(*(np.concatenate(values) for values in zip(*segments, strict=True)))
    nearest = KDTree(nodes.centers).query_nearest_index(centers)
    corrected = [Segment(centers, nodes.radii[nearest], nodes.loads[nearest])]
    tree = KDTree(evaluate_curve(track, np.linspace(0, 1, round(length / graph.voxel_size))))
    for segment in segments:
        is_clear = tree.query(1, segment.centers).distance[:, 0] > tolerance
        runs = np.flatnonzero(np.diff(is_clear, prepend=False, append=False)).reshape(-1, 2)
        corrected += [segment.select_nodes(i, j) for i, j in runs if j - i >= MIN_SEGMENT_NODES]
    return corrected


def _track_tube(
    graph: StemGraph, start: np.ndarray, heading: np.ndarray, tolerance: float
) -> np.ndarray:
    """Return the polyline (V, 3) from `start` along `heading` with points within `tolerance`."""
    step, look_ahead = STEP_WINDOWS * graph.window, LOOK_AHEAD_WINDOWS * graph.window
    track = [start]
    while len(track) * step < 2 * graph.extent:
        offsets = graph.points - track[-1].astype(np.float32)
        distances, axial = compute_norms(offsets), offsets @ heading.astype(np.float32)
        min_axial = (np.cos(MAX_TURN) * distances - tolerance / 2).clip(0)
        is_ahead = (distances < look_ahead) & (axial > min_axial)
        offsets, distances = offsets[is_ahead], distances[is_ahead]
        targets = offsets[distances > look_ahead / 2]
        targets = targets[:: len(targets) // MAX_RAY_COUNT + 1]
        rays = np.vstack([heading, normalize_vectors(targets)])
        positions = rays @ offsets.T
        squared_offsets = distances**2 - positions**2
        ray_index, point_index = np.nonzero(squared_offsets < tolerance**2)
        bins = np.minimum(distances / look_ahead * BIN_COUNT, BIN_COUNT - 1).astype(np.intp)
        occupied = np.zeros((len(rays), BIN_COUNT), np.bool_)
        occupied[ray_index, bins[point_index]] = True
        support = occupied.mean(axis=1)
        best = (support - TURN_COST * compute_norms(rays - heading)).argmax()
        if support[best] < MIN_SUPPORT:
            break
        in_section = squared_offsets[best] < (SECTION_TOLERANCES * tolerance) ** 2
        in_section &= np.abs(positions[best] - step) < step / 2
        center = offsets[in_section].mean(axis=0) if in_section.any() else np.zeros(3)
        track.append(track[-1] + center + (step - center @ rays[best]) * rays[best])
        if len(track) > HEADING_STEPS:
            heading = normalize_vectors(track[-1] - track[-1 - HEADING_STEPS])
    return np.array(track)
