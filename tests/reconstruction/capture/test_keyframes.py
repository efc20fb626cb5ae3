"""Frame similarity for keyframe selection."""

import numpy as np
import pytest

from phytomer.errors import CloudError
from phytomer.reconstruction.capture import keyframes
from tests.reconstruction.helpers import make_texture


def test_shared_background_does_not_make_frames_similar():
    room, features = make_texture(0, (360, 640)), []
    for plant in (1, 1, 2, 3):
        room[:, 200:] = make_texture(plant, (360, 440))
        features.append(keyframes.extract_frame_features(room, keep_thumbnail=False))
    features.insert(
        2, keyframes.extract_frame_features(np.roll(make_texture(0, (360, 640)), 9), False)
    )
    assert not keyframes._compare_frames(features[0], features[3])[1]  # No match has moved.
    similarity = keyframes._build_similarity(features)
    assert similarity(0, 1) == 1 and max(similarity(0, 3), similarity(0, 4)) < 0.5


def test_too_few_sharp_frames_are_rejected():
    sharp, blurred = (
        keyframes.extract_frame_features(make_texture(0, (180, 320), sigma), True)
        for sigma in (1, 6)
    )
    with pytest.raises(CloudError, match="only 10 of 20 frames are sharp"):
        keyframes.select_keyframes([sharp, blurred] * 10)
