"""The growth habit of a plant, from the shape of its leaves."""

from statistics import median

# The blades of maize and sorghum are 6 to 25 widths long, and those of tobacco and tomato 1 to 3.
MIN_GRASS_ASPECT_RATIO = 3.5


def has_grass_leaves(aspect_ratios: list[float]) -> bool:
    """Return whether leaves with these ratios of length to width grow from a whorl."""
    return bool(aspect_ratios) and median(aspect_ratios) >= MIN_GRASS_ASPECT_RATIO
