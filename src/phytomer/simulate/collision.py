"""Collision resolution between simulated siliques and stems, approximated by spheres."""

import numpy as np

from phytomer.geometry.transforms import compute_cross_product, compute_norms, normalize_vectors

MAX_ITERATIONS, MAX_STEP_RADIANS = 10, 0.25
# Organs deform slightly: in contact, their axes are this fraction of the sum of their radii apart.
CONTACT_RATIO = 0.9
# This basal fraction of a silique is ignored, since rotation about the base hardly moves it.
FIXED_FRACTION = 0.15


class CollisionSpheres:
    """The volume that tubes occupy, as spheres (x, y, z, radius) along their axes."""

    def __init__(self) -> None:
        self._spheres, self._count = np.empty((4096, 4)), 0

    def add(self, axis: np.ndarray, radii: np.ndarray) -> None:
        """Add the spheres of a tube with `axis` (V, 3) and `radii` (V,)."""
        start, self._count = self._count, self._count + len(axis)
        if self._count > len(self._spheres):
            self._spheres = np.resize(self._spheres, (2 * self._count, 4))
        self._spheres[start : self._count] = np.column_stack([axis, radii])

    def resolve_collisions(self, axis: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """Rotate the tube with `axis` (V, 3) and `radii` (V,) about its start, out of collision.

        Returns the axis with the least overlap after at most `MAX_ITERATIONS` iterations.
        """
        spheres, offsets = self._spheres[: self._count], axis - axis[0]
        spheres = spheres[
            compute_norms(spheres[:, :3] - axis[len(axis) // 2]) < compute_norms(offsets[-1])
        ]
        first_movable = int(FIXED_FRACTION * len(axis)) + 1
        best_offsets, min_overlap = offsets, np.inf
        for _ in range(MAX_ITERATIONS if len(spheres) else 0):
            separations = axis[0] + offsets[first_movable:, None] - spheres[:, :3]
            penetrations = CONTACT_RATIO * (
                radii[first_movable:, None] + spheres[:, 3]
            ) - compute_norms(separations)
            if (overlap := penetrations.clip(0).sum()) < min_overlap:
                best_offsets, min_overlap = offsets, overlap
            if not overlap:
                break
            vertex_index, sphere_index = np.unravel_index(penetrations.argmax(), penetrations.shape)
            lever_arm = offsets[first_movable + vertex_index]
            rotation_axis = normalize_vectors(
                compute_cross_product(lever_arm, separations[vertex_index, sphere_index])
            )
            angle = min(
                1.2 * penetrations[vertex_index, sphere_index] / compute_norms(lever_arm) + 0.005,
                MAX_STEP_RADIANS,
            )
            axial_offsets = np.outer(offsets @ rotation_axis, rotation_axis)
            offsets = (
                axial_offsets
                + (offsets - axial_offsets) * np.cos(angle)
                + compute_cross_product(rotation_axis[None], offsets) * np.sin(angle)
            )
        return axis[0] + best_offsets
