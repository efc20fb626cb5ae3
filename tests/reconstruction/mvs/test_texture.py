import numpy as np

from phytomer.reconstruction.mvs.texture import (
    BROAD_LEAF_FILTER,
    THIN_ORGAN_FILTER,
    compute_texture,
)


def test_broad_leaf_filter_amplifies_faint_texture_and_ignores_the_mixed_border():
    alpha_mask = np.zeros((40, 40), np.uint8)
    alpha_mask[:, 5:35] = 255
    rgb = np.random.default_rng(0).normal(100, 2, (40, 40, 3)).astype(np.uint8)
    haloed = rgb.copy()
    haloed[:, [5, 34]] = 180

    broad = compute_texture(haloed, alpha_mask, BROAD_LEAF_FILTER)

    thin = compute_texture(rgb, alpha_mask, THIN_ORGAN_FILTER)
    assert broad[:, 6:34].std() > 4 * thin[:, 6:34].std()
    assert (broad == compute_texture(rgb, alpha_mask, BROAD_LEAF_FILTER)).all()
    assert not broad[alpha_mask == 0].any()
