"""Parametric surface of a grass leaf blade, with curvature, fold, twist and undulation."""

from dataclasses import dataclass

import numpy as np

from phytomer.simulate.surfaces import integrate_tangents, spherical_to_cartesian

ROW_COUNT, COLUMN_COUNT = 81, 11
MIDRIB_COLUMN = COLUMN_COUNT // 2


@dataclass(frozen=True)
class Blade:
    """The shape parameters of one blade. Lengths are in cm and angles in radians."""

    collar: np.ndarray
    azimuth: float
    length: float
    width: float
    angle: float
    """The midrib's polar angle at the collar."""
    droop: float
    """The increase in that angle from collar to tip."""
    wrap_radius: float
    """The cross-section's radius of curvature at the collar."""
    wrap_length: float
    """The decay length of that curvature along the blade."""
    twist: float
    """The standard deviation of its roll about the midrib, at the tip."""
    waviness: float
    """The amplitude of the margin's undulation, as a fraction of the width."""

    def sample_grid(self, rng: np.random.Generator) -> np.ndarray:
        """Return the surface (ROW_COUNT, COLUMN_COUNT, 3), with details sampled from `rng`.

        Column `MIDRIB_COLUMN` is the midrib.
        """
        arc_parameters = np.linspace(0, 1, ROW_COUNT)
        polar = self.angle + self.droop * arc_parameters ** rng.uniform(0.9, 2)
        if self.droop > 0.6 and rng.random() < 0.15:  # A leaf that has buckled.
            polar += (
                rng.uniform(0.4, 1.6)
                * (1 + np.tanh((arc_parameters - rng.uniform(0.4, 0.8)) * 25))
                / 2
            )
        polar = np.minimum(polar, 0.97 * np.pi)
        azimuth = self.azimuth + rng.normal(0, 0.25) * arc_parameters**1.5
        tangent = spherical_to_cartesian(polar, azimuth)
        normal = spherical_to_cartesian(polar - np.pi / 2, azimuth)
        lateral = np.cross(normal, tangent)
        roll = (rng.normal(0, self.twist) * arc_parameters**1.5)[:, None]
        normal, lateral = (
            normal * np.cos(roll) + lateral * np.sin(roll),
            lateral * np.cos(roll) - normal * np.sin(roll),
        )

        width = self.width * _sample_width_profile(arc_parameters, rng)[:, None]
        lateral_parameters = np.linspace(-1, 1, COLUMN_COUNT)
        wrap_weight = np.exp(-arc_parameters * self.length / self.wrap_length)[:, None]
        curvature = (
            wrap_weight / self.wrap_radius + (1 - wrap_weight) * rng.uniform(0.1, 1.4) / self.width
        )
        section_angle = curvature * lateral_parameters * width / 2
        fold = (1 - wrap_weight) * rng.uniform(0, 0.45) * np.abs(lateral_parameters) * width / 2
        cycles = rng.uniform(0.4, 0.9) * self.length / self.width * arc_parameters[:, None]
        phase = 2 * np.pi * (cycles + np.where(lateral_parameters > 0, rng.random(), rng.random()))
        wave = (1 - wrap_weight) * self.waviness * width * lateral_parameters**2 * np.sin(phase)
        normal_offset = (1 - np.cos(section_angle)) / curvature + fold + wave
        return (
            integrate_tangents(self.collar, tangent, self.length)[:, None]
            + lateral[:, None] * (np.sin(section_angle) / curvature)[..., None]
            + normal[:, None] * normal_offset[..., None]
        )


def _sample_width_profile(arc_parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample the relative width (N,) at `arc_parameters` (N,), from 0 (collar) to 1 (tip)."""
    collar_width, peak_parameter = rng.uniform(0.35, 0.65), rng.uniform(0.3, 0.5)
    rising = collar_width + (1 - collar_width) * np.sin(np.pi / 2 * arc_parameters / peak_parameter)
    falling = 1 - np.abs((arc_parameters - peak_parameter) / (1 - peak_parameter)) ** rng.uniform(
        1.8, 3.2
    )
    return np.where(arc_parameters < peak_parameter, rising, falling)
