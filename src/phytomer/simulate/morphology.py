"""The proportions of a simulated crucifer variety, and their sampling."""

from dataclasses import dataclass

import numpy as np

# The lower limit on a variety's typical angle between silique and branch.
MIN_SILIQUE_ANGLE = np.radians(25)


@dataclass(frozen=True)
class Morphology:
    """A variety's proportions. Lengths are in cm and angles in radians."""

    length: float
    """A typical silique's length, including its beak."""
    width: float
    beak_fraction: float
    """The beak's length, as a fraction of `length`."""
    beak_width_fraction: float
    """The beak's width, as a fraction of `width`."""
    taper_fraction: float
    """The fraction of `length` over which a silique widens: from cylindrical to spindle-shaped."""
    pedicel_length: float
    pedicel_width: float
    internode_length: float
    """The distance between successive siliques along a raceme."""
    pedicel_angle: float
    """The angle between a pedicel and its raceme."""
    upturn_angle: float
    """The angle from a pedicel's direction to its silique's, toward the raceme's direction."""
    bend_angle: float
    """The change in a typical silique's direction from base to tip."""
    irregularity: float
    """The scale of the random variation in angles and intervals."""
    stunted_fraction: float
    """The fraction of siliques that stay small."""
    paired_fraction: float
    """The fraction of siliques with about the same azimuth as the one below."""
    stalk_width: float
    """A raceme's diameter at its lowest silique."""
    flowering_probability: float
    """The probability that a raceme ends in flowers."""
    resolve_collisions: bool = True
    """Whether to resolve collisions. Otherwise siliques intersect other organs, as if fused."""


def sample_morphology(rng: np.random.Generator, arabidopsis: bool = False) -> Morphology:
    """Sample a variety's proportions from wide ranges for rapeseed, or for `arabidopsis`."""

    def sample_uniform(
        rapeseed_range: tuple[float, float], arabidopsis_range: tuple[float, float]
    ) -> float:
        return float(rng.uniform(*(arabidopsis_range if arabidopsis else rapeseed_range)))

    length = sample_uniform((3.5, 9), (0.9, 2))
    width = length / sample_uniform((9, 22), (10, 22))
    return Morphology(
        length=length,
        width=width,
        beak_fraction=sample_uniform((0.05, 0.25), (0.02, 0.06)),
        beak_width_fraction=sample_uniform((0.18, 0.6), (0.4, 0.7)),
        taper_fraction=0.04 + 0.3 * rng.random() ** 2,
        pedicel_length=length * sample_uniform((0.15, 0.55), (0.35, 1)),
        pedicel_width=width * sample_uniform((0.16, 0.42), (0.3, 0.65)),
        internode_length=length * sample_uniform((0.07, 0.3), (0.25, 0.9)),
        pedicel_angle=(pedicel_angle := sample_uniform((0.45, 1.45), (0.6, 1.55))),
        upturn_angle=min(
            sample_uniform((-0.45, 0.7), (-0.1, 0.6)), pedicel_angle - MIN_SILIQUE_ANGLE
        ),
        bend_angle=rng.uniform(0, 0.8),
        irregularity=rng.uniform(0.05, 0.3),
        stunted_fraction=rng.uniform(0, 0.15),
        paired_fraction=max(rng.uniform(-0.1, 0.2), 0),
        stalk_width=width * sample_uniform((0.45, 1.5), (0.8, 1.7)),
        flowering_probability=sample_uniform((-0.5, 0.6), (0.3, 1.5)),
    )
