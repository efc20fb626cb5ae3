import io

import numpy as np
from PIL import Image

import phytomer
from phytomer.report.preview import LEAF_COLORS


def test_thumbnail_shows_each_leaf_in_its_color(maize):
    pixels = np.asarray(Image.open(io.BytesIO(phytomer.measure(maize.cloud).picture(300))))
    assert pixels.shape == (300, 300, 3)
    # Depth fog scales a colour's offset from white, so compare the offsets' directions.
    offsets = 255.0 - pixels.reshape(-1, 3)
    offsets = offsets[offsets.max(axis=1) > 100]
    for expected in 255.0 - np.array(LEAF_COLORS[:5]):
        cosines = offsets @ expected / np.linalg.norm(offsets, axis=1) / np.linalg.norm(expected)
        assert np.sum(cosines > 0.999) > 20
