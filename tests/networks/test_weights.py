"""The model file format."""

import numpy as np
import pytest

import phytomer
from phytomer.networks.weights import MODEL_VERSION, load_weights, save_weights


def test_weights_round_trip_in_half_precision(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 4))
    save_weights(path := tmp_path / "model.npz", {"label": {"link.apart": values}})
    loaded = load_weights(path, "train", ("label",))["label"]["link.apart"]
    assert loaded.dtype == np.float32 and np.array_equal(loaded, values.astype(np.float16))


@pytest.mark.parametrize(
    ("version", "message"),
    [
        (MODEL_VERSION + 1, f"newer phytomer; upgrade .* version {MODEL_VERSION + 1}"),
        (MODEL_VERSION - 1, f"older phytomer; train it again .*version {MODEL_VERSION - 1}"),
        ("one", "not a model"),
        ([1, 2], "not a model"),
    ],
)
def test_an_unsupported_format_version_is_reported_accurately(tmp_path, version, message):
    np.savez(path := tmp_path / "model.npz", version=version)
    with pytest.raises(phytomer.ReadError, match=message):
        load_weights(path, "train")


@pytest.mark.parametrize(
    ("function", "network_names"),
    [
        (phytomer.segment, ("locate", "label", "join")),
        (phytomer.count_siliques, ("tubes", "skeleton")),
    ],
)
def test_a_model_with_pickled_objects_is_rejected(tmp_path, maize, function, network_names):
    # Every network is present, so only the pickled arrays can cause the error.
    arrays = {f"{name}/output": np.array([1.0], object) for name in network_names}
    np.savez(path := tmp_path / "model.npz", version=MODEL_VERSION, **arrays)
    with pytest.raises(phytomer.ReadError, match="not a model"):
        function(maize.cloud, model=path)
