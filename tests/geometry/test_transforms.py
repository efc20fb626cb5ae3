import numpy as np
from hypothesis import given

from phytomer.geometry.transforms import compute_canonical_frame
from phytomer.simulate.scan_artifacts import sample_rotation
from tests.geometry.random_clouds import SEEDS, sample_points


@given(SEEDS)
def test_canonical_frame_is_invariant_to_pose_scale_and_offset(seed):
    points = sample_points(seed).astype(float)
    transformed = points @ sample_rotation(np.random.default_rng(seed)) * 37 + 5e6
    assert np.allclose(
        *(compute_canonical_frame(p)[0].to_local(p) for p in (points, transformed)), atol=1e-5
    )
