"""Invalidation of the stage cache."""

import numpy as np

from phytomer.reconstruction.stage_cache import StageCache


def test_entry_is_reused_only_for_the_same_version_and_content(tmp_path):
    def load_value(cache, value):
        entry = cache.derive([source]).load_or_compute("poses", lambda: {"value": np.array(value)})
        return entry["value"]

    (source := tmp_path / "plant.mp4").write_bytes(b"first")
    assert load_value(StageCache(tmp_path, key="3"), 1) == 1  # The key of release 0.3.0.
    assert load_value(StageCache(tmp_path), 2) == 2
    assert load_value(StageCache(tmp_path), 3) == 2
    source.write_bytes(b"second")
    assert load_value(StageCache(tmp_path), 4) == 4
