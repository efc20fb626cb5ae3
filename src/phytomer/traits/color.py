"""Leaf colour and senescence from the colours of a scan's points."""

import numpy as np

from phytomer.traits.table import Missing, Row

# A sample of this many points gives a mean colour to within one level.
MAX_POINT_COUNT = 100_000
# Green leaves have hues of 80 to 150 degrees, chlorotic ones about 60, and dead ones 20 to 45.
MAX_SENESCENT_HUE = 70
# Below this chroma, in 8-bit levels, a point is a shadow or a highlight, and its hue is noise.
MIN_CHROMA = 10
# A leaf with a smaller fraction of chromatic points has no reliable hue.
MIN_CHROMATIC_FRACTION = 0.2


def measure_leaf_colors(
    colors: np.ndarray, instance: np.ndarray, leaves: list[int]
) -> dict[int, Row]:
    """Return the colour columns of `leaves`, from RGB `colors` (N, 3) and `instance` labels (N,).

    The result is empty if all points have one colour, as in files that only reserve the fields.
    """
    stride = len(colors) // MAX_POINT_COUNT + 1
    colors, instance = colors[::stride], instance[::stride]
    leaves = np.intersect1d(leaves, instance).tolist()
    if not leaves or (colors == colors[0]).all():
        return {}
    red, green, blue = channels = colors.T * np.float32(1 / 257 if colors.dtype == np.uint16 else 1)
    chroma = channels.max(axis=0) - channels.min(axis=0)
    is_chromatic = chroma >= MIN_CHROMA
    # The hue in HSV, from -60 (magenta) through 0 (red) and 60 (yellow) to 180, where blue is not
    # the maximum.
    hues = 60 * np.where(red > green, green - blue, 2 * chroma + blue - red) / np.maximum(chroma, 1)
    is_senescent = is_chromatic & (hues < MAX_SENESCENT_HUE) & (blue < np.maximum(red, green))
    counts, chromatic_counts, senescent_counts, *sums = (
        np.bincount(instance, weights) for weights in (None, is_chromatic, is_senescent, *channels)
    )
    return {
        leaf: {
            name: total[leaf] / counts[leaf]
            for name, total in zip(("red", "green", "blue"), sums, strict=True)
        }
        | {
            "senescent_fraction": senescent_counts[leaf] / chromatic_counts[leaf]
            if chromatic_counts[leaf] >= MIN_CHROMATIC_FRACTION * counts[leaf]
            else Missing("the leaf is too dark or too grey to have a hue")
        }
        for leaf in leaves
    }
