"""Long feature tracks from planar patches, by Lucas-Kanade alignment under an affine warp.

A SIFT track lasts only a few views, so drift accumulates round the orbit. A patch is always aligned
to the template from its reference view, and so constrains distant views.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import cv2
import numpy as np
import pycolmap

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.reconstruction.parallel import map_parallel
from phytomer.reconstruction.sfm.colmap_io import compute_rays, get_camera, get_registered_images

# Lengths are in pixels of the SIFT images.
PATCH_RADIUS = 10  # From the centre of a patch to its edge.
SEED_VIEWS, CORNER_QUALITY = 20, 1e-4
# The area of a view's sparse points, which is small on a turntable, holds this many corners.
CORNER_COUNT, CORNER_SPACING_RANGE = 250, (20, 60)
# A patch is initialized on the plane of the nearest sparse point with a planar neighbourhood.
NEIGHBOR_COUNT, MAX_THICKNESS_RATIO, MIN_TRACK_LENGTH = 16, 0.5, 3
MAX_ANCHOR_SPACINGS = 2.5
MIN_INCIDENCE_COSINE = 0.2  # Between the patch's normal and its reference ray.
# Views within `INITIAL_ANGLE` triangulate the depth. Then all within `MAX_STRETCH` are used.
INITIAL_ANGLE, MAX_STRETCH = np.radians(10), 2.0
INITIAL_SHIFT, MAX_SHIFT = 8.0, 3.0
MAX_ITERATIONS, CONVERGENCE_SHIFT, MIN_CORRELATION, MIN_VIEWS = 12, 0.03, 0.8, 5
# Alignment stops if the correlation is below half its minimum after this many iterations.
TRIAL_ITERATIONS = 2


class Tracks(NamedTuple):
    """3D `points` (P, 3), and their M observations."""

    points: np.ndarray
    point_indices: np.ndarray
    view_indices: np.ndarray
    """(M,) indices into the model's registered images."""
    keypoints: np.ndarray
    """(M, 2) positions in the camera's pixels."""


@dataclass(frozen=True)
class _Patches:
    """Square templates from their reference views, each on a 3D plane."""

    templates: np.ndarray
    origin: np.ndarray
    """(P, 3) centre of the reference camera."""
    rays: np.ndarray
    """(P, 3, 3) rays through the centre pixel and its right and lower neighbours."""
    normal: np.ndarray
    depth: np.ndarray

    @property
    def plane_points(self) -> np.ndarray:
        """The (P, 3, 3) intersections of `rays` with each patch's plane."""
        cosines = np.einsum("nij,nj->ni", self.rays, self.normal)
        depths = self.depth[:, None] * cosines[:, :1] / cosines
        return self.origin[:, None] + depths[:, :, None] * self.rays

    def select_rows(self, selected: np.ndarray) -> Self:
        return type(self)(*(values[selected] for values in vars(self).values()))


def track_patches(model: pycolmap.Reconstruction, gray_images: dict[str, np.ndarray]) -> Tracks:
    """Track patches through `gray_images` (by image name), guided by the poses of `model`."""
    images, planes = get_registered_images(model), _estimate_local_planes(model)
    seed_images = images[:: max(round(len(images) / SEED_VIEWS), 1)]
    parts = map_parallel(
        lambda image: _seed_patches(image, gray_images[image.name], planes), seed_images
    )
    patches = _Patches(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def observe_patches(patches: _Patches, max_angle: float, max_shift: float) -> Tracks:
        plane_points = patches.plane_points
        observations = map_parallel(
            lambda image: _locate_patches(
                patches, plane_points, image, gray_images[image.name], max_angle, max_shift
            ),
            images,
        )
        point_indices, keypoints = map(np.concatenate, zip(*observations, strict=True))
        view = np.repeat(np.arange(len(images)), [len(indices) for indices, _ in observations])
        return Tracks(plane_points[:, 0], point_indices, view, keypoints)

    patches = _triangulate_depths(
        patches, observe_patches(patches, INITIAL_ANGLE, INITIAL_SHIFT), images
    )
    tracks = observe_patches(patches, np.pi, MAX_SHIFT)
    is_long_track = np.bincount(tracks.point_indices)[tracks.point_indices] >= MIN_VIEWS
    return Tracks(tracks.points, *(values[is_long_track] for values in tracks[1:]))


def _estimate_local_planes(model: pycolmap.Reconstruction) -> dict[int, np.ndarray]:
    """Return the (2, 3) position and normal of each locally planar sparse point, by point ID."""
    ids = [
        candidate_id
        for candidate_id in sorted(model.point3D_ids())
        if model.point3D(candidate_id).track.length() >= MIN_TRACK_LENGTH
    ]
    if len(ids) < NEIGHBOR_COUNT:
        return {}
    points = np.array([model.point3D(point_id).xyz for point_id in ids])
    pca = compute_local_pca(points, KDTree(points).query(NEIGHBOR_COUNT).index)
    planar_rows = np.flatnonzero(
        pca.eigenvalues[:, 2] < MAX_THICKNESS_RATIO**2 * pca.eigenvalues[:, 1]
    )
    return {ids[row]: np.array([points[row], pca.normal[row]]) for row in planar_rows}


def _seed_patches(
    image: pycolmap.Image, gray: np.ndarray, planes: dict[int, np.ndarray]
) -> _Patches:
    """Create patches at evenly spaced Shi-Tomasi corners of `gray`, on the nearest of `planes`."""
    scale, origin = _compute_image_scale(image, gray), image.projection_center()
    observations = [p for p in image.get_observation_points2D() if p.point3D_id in planes]
    anchors = np.array([point_indices.xy for point_indices in observations]).reshape(-1, 2) * scale
    area = np.ptp(anchors, axis=0).prod() if observations else 0
    spacing = float(np.clip(np.sqrt(area / CORNER_COUNT), *CORNER_SPACING_RANGE))
    border = PATCH_RADIUS + 2
    half_resolution = cv2.pyrDown(gray[border:-border, border:-border])
    corners = cv2.goodFeaturesToTrack(
        half_resolution, 0, CORNER_QUALITY, spacing / 2, blockSize=PATCH_RADIUS
    )
    pixels = np.empty((0, 2)) if corners is None or not observations else 2 * corners[:, 0] + border
    distances = np.linalg.norm(pixels[:, None] - anchors, axis=2)
    has_anchor = distances.min(axis=1, initial=np.inf) < MAX_ANCHOR_SPACINGS * spacing
    pixels, nearest = (
        pixels[has_anchor].astype(int),
        [row.argmin() for row in distances[has_anchor]],
    )
    plane = np.array([planes[observations[n].point3D_id] for n in nearest]).reshape(-1, 2, 3)
    keypoints = (pixels[:, None] + 0.5 + [(0, 0), (1, 0), (0, 1)]) / scale
    rays = compute_rays(image, keypoints.reshape(-1, 2)).reshape(-1, 3, 3)
    cosines = (rays[:, 0] * plane[:, 1]).sum(axis=1)
    depth = ((plane[:, 0] - origin) * plane[:, 1]).sum(axis=1) / (cosines + 1e-12)
    windows = np.lib.stride_tricks.sliding_window_view(gray, (2 * PATCH_RADIUS + 3,) * 2)
    templates = windows[tuple((pixels[:, ::-1] - PATCH_RADIUS - 1).T)]
    patches = _Patches(templates, np.tile(origin, (len(rays), 1)), rays, plane[:, 1], depth)
    return patches.select_rows((np.abs(cosines) > MIN_INCIDENCE_COSINE) & (depth > 0))


def _compute_image_scale(image: pycolmap.Image, gray: np.ndarray) -> np.ndarray:
    return np.divide(gray.shape[::-1], (get_camera(image).width, get_camera(image).height))


def _locate_patches(
    patches: _Patches,
    plane_points: np.ndarray,
    image: pycolmap.Image,
    gray: np.ndarray,
    max_angle: float,
    max_shift: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `patches` that match in `image`, and their (M, 2) keypoints."""
    pose, scale = image.cam_from_world().matrix(), _compute_image_scale(image, gray)
    view_cosines = (
        normalize_vectors(plane_points[:, 0] - image.projection_center()) * patches.rays[:, 0]
    ).sum(axis=1)
    candidates = np.flatnonzero(view_cosines >= np.cos(max_angle))
    camera_points = plane_points[candidates].reshape(-1, 3) @ pose[:, :3].T + pose[:, 3]
    pixels = np.reshape(get_camera(image).img_from_cam(camera_points), (-1, 3, 2)) * scale - 0.5
    pixels[:, 1:] -= pixels[:, :1]
    pixels = np.nan_to_num(pixels)
    # The singular values of a 2 x 2 warp are the sum and difference of these two norms.
    (ux, uy), (vx, vy) = pixels[:, 1].T, pixels[:, 2].T
    scaling, shear = np.hypot(ux + vy, uy - vx) / 2, np.hypot(ux - vy, uy + vx) / 2
    is_valid_warp = (scaling + shear < MAX_STRETCH) & (scaling - shear > 1 / MAX_STRETCH)
    keypoints, correlation = _align_patches(
        patches.templates[candidates[is_valid_warp]], gray, pixels[is_valid_warp], max_shift
    )
    is_matched = correlation > MIN_CORRELATION
    return candidates[is_valid_warp][is_matched], (keypoints[is_matched] + 0.5) / scale


def _triangulate_depths(
    patches: _Patches, tracks: Tracks, images: list[pycolmap.Image]
) -> _Patches:
    """Return the `patches` with two or more observations, at their least-squares depths."""
    numerator, denominator = np.zeros((2, len(patches.depth)))
    for view, image in enumerate(images):
        rows = tracks.view_indices == view
        point_indices, rays = (
            tracks.point_indices[rows],
            compute_rays(image, tracks.keypoints[rows]),
        )
        ray_cross = np.cross(rays, patches.rays[point_indices, 0])
        baseline_cross = np.cross(rays, image.projection_center() - patches.origin[point_indices])
        numerator[point_indices] += (ray_cross * baseline_cross).sum(axis=1)
        denominator[point_indices] += compute_norms(ray_cross) ** 2
    is_triangulated = (np.bincount(tracks.point_indices, minlength=len(numerator)) > 1) & (
        numerator > 0
    )
    return replace(
        patches.select_rows(is_triangulated),
        depth=numerator[is_triangulated] / denominator[is_triangulated],
    )


@compile_kernel
def _align_patches(
    templates: np.ndarray, gray: np.ndarray, warps: np.ndarray, max_shift: float
) -> tuple[np.ndarray, np.ndarray]:
    """Refine the translation of each template in `gray` by Lucas-Kanade iteration.

    `warps` (P, 3, 2) holds the initial position and the two affine basis vectors. Returns the
    positions (P, 2) and the normalized cross-correlations (P,), which are 0 without convergence.
    """
    side = 2 * PATCH_RADIUS + 1
    keypoints, correlation = np.zeros((len(warps), 2)), np.zeros(len(warps))
    reference, gradient_x, gradient_y = np.empty((3, side * side), np.float32)
    warped, offsets_x, offsets_y = np.empty((3, side * side), np.float32)
    half, one = np.float32(0.5), np.uint32(1)
    for n in range(len(warps)):
        template, (x, y), (ux, uy), (vx, vy) = templates[n], warps[n, 0], warps[n, 1], warps[n, 2]
        margin_x = PATCH_RADIUS * (abs(ux) + abs(vx)) + max_shift + 1
        margin_y = PATCH_RADIUS * (abs(uy) + abs(vy)) + max_shift + 1
        if not (
            margin_x < x < gray.shape[1] - 1 - margin_x
            and margin_y < y < gray.shape[0] - 1 - margin_y
        ):
            continue
        for v in range(side):
            for u in range(side):
                i = v * side + u
                reference[i] = template[v + 1, u + 1]
                gradient_x[i] = half * (np.float32(template[v + 1, u + 2]) - template[v + 1, u])
                gradient_y[i] = half * (np.float32(template[v + 2, u + 1]) - template[v, u + 1])
                offsets_x[i] = (u - PATCH_RADIUS) * ux + (v - PATCH_RADIUS) * vx
                offsets_y[i] = (u - PATCH_RADIUS) * uy + (v - PATCH_RADIUS) * vy
        contrast = np.sqrt(_subtract_mean(reference))
        hxx, hyy, hxy = (
            _subtract_mean(gradient_x),
            _subtract_mean(gradient_y),
            _compute_dot_product(gradient_x, gradient_y),
        )
        for iteration in range(MAX_ITERATIONS):
            for i in range(side * side):
                s, t = np.float32(x) + offsets_x[i], np.float32(y) + offsets_y[i]
                column, row = np.uint32(s), np.uint32(t)
                s, t = s - np.float32(column), t - np.float32(row)
                a, b = np.float32(gray[row, column]), np.float32(gray[row, column + one])
                c = np.float32(gray[row + one, column])
                d = np.float32(gray[row + one, column + one])
                upper, lower = a + (b - a) * s, c + (d - c) * s
                warped[i] = upper + (lower - upper) * t
            gain = contrast / np.sqrt(_subtract_mean(warped))
            similarity = gain * _compute_dot_product(reference, warped) / contrast**2
            if iteration >= TRIAL_ITERATIONS and similarity < MIN_CORRELATION / 2:
                break
            residual_x = _compute_dot_product(reference, gradient_x) - gain * _compute_dot_product(
                warped, gradient_x
            )
            residual_y = _compute_dot_product(reference, gradient_y) - gain * _compute_dot_product(
                warped, gradient_y
            )
            du = (hyy * residual_x - hxy * residual_y) / (hxx * hyy - hxy * hxy)
            dv = (hxx * residual_y - hxy * residual_x) / (hxx * hyy - hxy * hxy)
            x, y = x + du * ux + dv * vx, y + du * uy + dv * vy
            if not np.hypot(x - warps[n, 0, 0], y - warps[n, 0, 1]) < max_shift:
                break
            if np.hypot(du, dv) < CONVERGENCE_SHIFT:
                keypoints[n, 0], keypoints[n, 1], correlation[n] = x, y, similarity
                break
    return keypoints, correlation


@compile_kernel
def _subtract_mean(values: np.ndarray) -> float:
    """Centre `values` in place. Return their sum of squares."""
    mean = np.float32(0)
    for i in range(len(values)):
        mean += values[i]
    mean /= np.float32(len(values))
    for i in range(len(values)):
        values[i] -= mean
    return _compute_dot_product(values, values)


@compile_kernel
def _compute_dot_product(a: np.ndarray, b: np.ndarray) -> float:
    total = np.float32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return float(total)
