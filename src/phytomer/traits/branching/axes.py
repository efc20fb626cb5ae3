"""The axes of a branched stem: smooth centrelines, each joined to its parent's."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.curves import (
    compute_arc_lengths,
    compute_tangents,
    evaluate_curve,
    fit_curve,
)
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.traits.branching.linking import (
    Chain,
    build_chain_tree,
    link_segments,
    reroute_main_stem,
)
from phytomer.traits.branching.main_stem import correct_main_stem
from phytomer.traits.branching.skeleton import (
    StemGraph,
    build_skeleton,
    cut_segments,
    extract_paths,
)

# A centreline's smoothing bandwidth, in windows: it must not follow the pedicels.
SMOOTHING_WINDOWS = 0.3
# Points farther than this many radii from a centreline are not on its tube.
TUBE_RADII = 1.6
# The branch angle is between lines fitted over this many windows of the branch and of its parent.
BRANCH_WINDOWS, PARENT_WINDOWS = 1.0, 1.4
# A branch curves upward, so its curvature is extrapolated back to the junction. The estimate is
# noisy, and is shrunk by this factor: on a smooth parent, and on a rough one.
CURVATURE_WEIGHTS = (0.8, 0)
# A hook or a knot at a branch's base misleads the fit, so the angle stays within this many degrees
# of that of the chord over this many windows: on a smooth parent, and on a rough one.
MAX_CHORD_DEVIATIONS, CHORD_WINDOWS = (10, 3), 2
# In windows: the RMS distance of a smooth and of a rough parent from a parabola around the fork.
ROUGHNESS_RANGE = (0.005, 0.012)
# A node is swollen, so a branch has left its parent only beyond this many of the parent's radii.
NODE_RADII = 2.5
# In radians: how far a raceme's tip may turn from the direction below it.
TIP_CONE_ANGLE = 0.3


class Axis(NamedTuple):
    """The main stem or a branch. `curve` (V, 3) is evenly spaced, from the junction to the tip."""

    curve: np.ndarray
    radii: np.ndarray
    parent: int = -1
    """The parent's index in the list of axes, or -1 for the main stem."""
    angle: float = np.nan
    """The branch angle, in degrees."""
    extrapolated_length: float = 0
    """The length of the straight start of `curve`, which was not fitted to points."""

    @property
    def length(self) -> float:
        """The arc length of `curve`."""
        return float(compute_arc_lengths(self.curve)[-1])


def trace_axes(
    graph: StemGraph, base: np.ndarray, min_length: float, pedicel_length: float = 0
) -> list[Axis]:
    """Return the axes of `graph` that are at least `min_length` long, parents first.

    The first is the main stem, from `base` (3,). The last `pedicel_length` of each is traced again
    as a straight line, because the longest path ends in a pedicel and not at the apex.
    """
    skeleton = build_skeleton(graph, base)
    segments = cut_segments(skeleton, extract_paths(skeleton, min_length), graph.window)
    segments = link_segments(segments, base, graph.window)
    is_in_pod = pedicel_length > 0
    chains = build_chain_tree(segments, base, graph.window, min_length, is_in_pod)
    # A crucifer's main stem is straight, and its top branch may be the more branched arm.
    if not is_in_pod:
        chains = reroute_main_stem(chains, graph.window)
    elif corrected := correct_main_stem(chains[0].segment, segments, graph):
        segments = link_segments(corrected, base, graph.window)
        chains = build_chain_tree(segments, base, graph.window, min_length, is_in_pod)
    return _fit_axes(chains, graph, pedicel_length)


def _fit_axes(chains: list[Chain], graph: StemGraph, pedicel_length: float) -> list[Axis]:
    """Fit an axis to the points of `graph` around each of `chains`, and join it to its parent."""
    nodes = np.concatenate([chain.segment.centers for chain in chains])
    node_chain = np.repeat(np.arange(len(chains)), [len(chain.segment.radii) for chain in chains])
    points = graph.points.astype(np.float64)
    point_chain = node_chain[KDTree(nodes).query_nearest_index(points)]
    axes: list[Axis] = []
    for index, chain in enumerate(chains):
        axis = _fit_axis(chain, points[point_chain == index], graph)
        if pedicel_length:
            axis = _retrace_tip(axis, points, pedicel_length, graph)
        axes.append(join_parent(axis, axes[chain.parent], graph) if index else axis)
    return axes


def resample_axis(axis: Axis, spacing: float) -> Axis:
    """Resample `axis`, whose vertices may be uneven, at even intervals of about `spacing`."""
    arc_lengths = compute_arc_lengths(axis.curve)
    uniform = np.linspace(0, arc_lengths[-1], int(arc_lengths[-1] / spacing) + 2)
    curve = np.column_stack([np.interp(uniform, arc_lengths, column) for column in axis.curve.T])
    return axis._replace(curve=curve, radii=np.interp(uniform, arc_lengths, axis.radii))


def project_onto_curve(curve: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the arc parameters (N,) of `points` (N, 3) on the evenly spaced `curve` (V, 3).

    The curve spans 0 to 1; points beyond its ends are extrapolated.
    """
    vertex = KDTree(curve).query_nearest_index(points)
    axial = np.einsum("ij,ij->i", points - curve[vertex], compute_tangents(curve)[vertex])
    return vertex / (len(curve) - 1) + axial / (compute_arc_lengths(curve)[-1] + 1e-12)


def _fit_axis(chain: Chain, points: np.ndarray, graph: StemGraph) -> Axis:
    """Refine the polyline of `chain` on its `points` (N, 3), downweighting those off the tube."""
    centers, radii, _ = chain.segment
    axis = resample_axis(Axis(centers, radii, chain.parent), graph.level_size)
    if len(points) < 2 or axis.length < graph.voxel_size:
        return axis
    smoothing, vertex_count = SMOOTHING_WINDOWS * graph.window / axis.length, len(axis.curve)
    uniform = np.linspace(0, 1, vertex_count)
    curve = fit_curve(uniform, axis.curve, vertex_count, smoothing / 2)
    radii = fit_curve(uniform, axis.radii[:, None], vertex_count, 4 * smoothing)
    for _ in range(3):
        parameters = project_onto_curve(curve, points)
        distances = compute_norms(points - evaluate_curve(curve, parameters))
        limits = TUBE_RADII * evaluate_curve(radii, parameters.clip(0, 1))[:, 0]
        limits = limits.clip(graph.voxel_size)
        weights = 1 / (1 + (distances / limits) ** 6) + 1e-9
        # Equalize the weight along the axis, so that its thin part is not smoothed more.
        vertex = np.rint(parameters.clip(0, 1) * (vertex_count - 1)).astype(np.intp)
        weights /= np.bincount(vertex, weights)[vertex] + 2
        curve = fit_curve(parameters, points, vertex_count, smoothing, weights)
        radii = fit_curve(parameters, distances[:, None], vertex_count, 4 * smoothing, weights)
    on_tube = parameters[distances <= max(limits.min(), distances.min())]
    on_tube = np.concatenate([on_tube, parameters[distances < limits]])
    span = np.linspace(on_tube.min(), on_tube.max(), vertex_count)
    radii = evaluate_curve(radii, span.clip(0, 1))[:, 0].clip(graph.voxel_size / 4)
    return resample_axis(Axis(evaluate_curve(curve, span), radii, chain.parent), graph.voxel_size)


def _retrace_tip(axis: Axis, points: np.ndarray, tip_length: float, graph: StemGraph) -> Axis:
    """Replace the last `tip_length` of `axis` by the best-supported ray through `points` (N, 3)."""
    tip_count = round(tip_length / graph.voxel_size)
    retained_count = len(axis.curve) - tip_count
    if retained_count <= tip_count or not tip_count:
        return axis
    start, radius = axis.curve[retained_count - 1], axis.radii[retained_count - 1]
    direction = normalize_vectors(start - axis.curve[retained_count - 1 - tip_count])
    offsets = points - start
    axial, distances = offsets @ direction, compute_norms(offsets)
    tolerance = max(TUBE_RADII * radius, graph.voxel_size)
    is_near = (axial > 0) & (distances < 2 * tip_length)
    is_in_cone = is_near & (axial > np.cos(TIP_CONE_ANGLE) * distances)
    rays = np.vstack([direction, normalize_vectors(offsets[is_in_cone])])
    ray_axial = rays @ offsets[is_near].T
    is_on_ray = np.square(distances[is_near]) - ray_axial**2 < tolerance**2
    # Count occupied intervals and not points, which are densest where pedicels cross the ray.
    occupied = np.zeros((len(rays), 2 * tip_count + 2), np.bool_)
    bins = (ray_axial[is_on_ray] / graph.voxel_size).astype(np.intp).clip(0)
    occupied[np.nonzero(is_on_ray)[0], bins] = True
    # An empty interval cancels an occupied one, so the tip crosses only short gaps.
    support = np.where(occupied, 1.0, -1.0).cumsum(axis=1) * (rays @ direction)[:, None] ** 4
    ray, last_bin = np.unravel_index(support.argmax(), support.shape)
    curve = np.vstack(
        [axis.curve[:retained_count], start + rays[ray] * (last_bin + 0.5) * graph.voxel_size]
    )
    return resample_axis(
        axis._replace(curve=curve, radii=axis.radii[: retained_count + 1]), graph.voxel_size
    )


def join_parent(axis: Axis, parent: Axis, graph: StemGraph) -> Axis:
    """Extend `axis` back to the centreline of `parent`, and measure the angle between them."""
    nearest = KDTree(parent.curve).query(1, axis.curve)
    # Where the two tubes overlap, the branch's centreline is drawn toward its parent's.
    clearance = nearest.distance[:, 0] - NODE_RADII * parent.radii[nearest.index[:, 0]] - axis.radii
    first = min(
        int(np.append(clearance > 0, True).argmax()), len(clearance) // 2, len(clearance) - 2
    )
    curve, radii = axis.curve[first:], axis.radii[first:]
    branch_count = round(BRANCH_WINDOWS * graph.window / graph.voxel_size)
    direction = fit_direction(curve[:branch_count])
    around = parent.curve[max(nearest.index[0, 0] - branch_count, 0) :][: 3 * branch_count]
    roughness = _compute_parabola_residual(around) / graph.window
    if len(distal := curve[branch_count : 3 * branch_count]) >= max(branch_count, 2):
        turn_rate = (fit_direction(distal) - direction) / ((branch_count + len(distal)) / 2)
        turn = turn_rate * (min(first, branch_count) + branch_count / 2)
        direction = normalize_vectors(
            direction - np.interp(roughness, ROUGHNESS_RANGE, CURVATURE_WEIGHTS) * turn
        )
    offsets = parent.curve - curve[0]
    backward = (-offsets @ direction).clip(0)
    # Prefer the nearer junction if the backward ray is almost parallel to the parent.
    junction = int(
        (compute_norms(offsets + np.outer(backward, direction)) + 0.1 * backward).argmin()
    )
    parent_count = round(PARENT_WINDOWS * graph.window / graph.voxel_size)
    # A zigzag parent turns at the fork, which lies between the junction and the clear branch.
    fork = (junction + max(int(nearest.index[first, 0]), junction) + 1) // 2
    above = parent.curve[max(min(fork, len(parent.curve) - parent_count), 0) :][:parent_count]
    chords = curve - parent.curve[junction]
    chord = normalize_vectors(
        chords[np.abs(compute_norms(chords) - CHORD_WINDOWS * graph.window).argmin()]
    )
    cosines = np.array([direction, chord]) @ fit_direction(above)
    angle, chord_angle = np.degrees(np.arccos(cosines.clip(-1, 1)))
    max_deviation = np.interp(roughness, ROUGHNESS_RANGE, MAX_CHORD_DEVIATIONS)
    angle = np.clip(angle, chord_angle - max_deviation, chord_angle + max_deviation)
    curve, radii = np.vstack([parent.curve[junction], curve]), np.append(radii[0], radii)
    joined = Axis(curve, radii, axis.parent, float(angle), float(compute_norms(chords[0])))
    return resample_axis(joined, graph.voxel_size)


def _compute_parabola_residual(curve: np.ndarray) -> float:
    """Return the RMS distance of the evenly spaced `curve` (V, 3) from a fitted parabola."""
    basis = np.vander(np.linspace(-1, 1, len(curve)), 3)
    residuals = curve - basis @ np.linalg.lstsq(basis, curve)[0]
    return float(np.sqrt(np.square(residuals).sum(axis=1).mean()))


def fit_direction(curve: np.ndarray) -> np.ndarray:
    """Return the unit direction (3,) of the least-squares line through `curve` (V, 3)."""
    return normalize_vectors(np.linspace(-1, 1, len(curve)) @ curve)
