"""`phytomer train`."""

import json

import numpy as np
import pytest
import torch

import phytomer
from phytomer.siliques.model import load_method_weights
from phytomer.training import trainer
from phytomer.training.siliques.pipeline import split_plants
from tests.helpers import read_table, run_cli


@pytest.fixture(scope="module")
def labelled_directory(tmp_path_factory):
    """Clouds as CloudCompare saves text: no header, colours, and 0 for stem or 1 for silique."""
    directory = tmp_path_factory.mktemp("labelled")
    for seed in range(4):
        plant = phytomer.simulate_rapeseed(seed, siliques=15, spacing=0.35, strays=0, colors=True)
        table = np.column_stack([plant.cloud.points, plant.cloud.colors, plant.organ == 3])
        np.savetxt(directory / f"P{seed}.txt", table, "%.4f %.4f %.4f %d %d %d %.6f")
    return directory


def test_fine_tuning_on_binary_labels_gives_a_model_that_counts(tmp_path, labelled_directory):
    output, model_path = tmp_path / "model", tmp_path / "model/model.npz"
    options = "--epochs", 2, "--copies", 2, "--max-points", 1024
    result = run_cli("train", labelled_directory, "-o", output, *options)
    assert result.exit_code == 0 and "auto method: mean IoU" in result.stdout
    scores = json.loads((output / "scores.json").read_text())
    assert [len(subset) for subset in scores["split"].values()] == [2, 1, 1]
    assert list(scores["mean_iou"]["published"]) == scores["split"]["test"]
    assert min(scores["mean_iou"]["auto"].values()) > 0.9
    fine_tuned, packaged = (
        load_method_weights("auto", path)["skeleton"] for path in (model_path, None)
    )
    assert not np.array_equal(fine_tuned["output"], packaged["output"])
    run_cli(
        "count", labelled_directory / "P0.txt", "-o", tmp_path / "counts", "--model", model_path
    )
    assert abs(int(read_table(tmp_path / "counts/plants.csv")[0]["silique_count"]) - 15) <= 1
    result = run_cli("train", labelled_directory, "-o", output, "--epochs", 3)
    assert result.exit_code == 2 and "other plants or settings" in " ".join(result.output.split())


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, monkeypatch, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no CUDA device")
    options = "--simulated", 4, "--start", "random", "--epochs", 2, "--batch", 1
    options += "--max-points", 512, "--optimiser", "muon", "--device", device
    monkeypatch.setattr(trainer, "MIN_CHECKPOINT_INTERVAL", 2)
    assert run_cli("train", "-o", tmp_path / "uninterrupted", *options).exit_code == 0
    save, saved_steps = torch.save, []

    def save_or_interrupt(state, file):
        saved_steps.append(state["step"])
        if len(saved_steps) == 4:
            raise KeyboardInterrupt
        save(state, file)

    monkeypatch.setattr(torch, "save", save_or_interrupt)
    assert run_cli("train", "-o", tmp_path / "resumed", *options).exit_code != 0
    assert run_cli("train", "-o", tmp_path / "resumed", *options).exit_code == 0
    # The contraction network, the skeleton network with its last step repeated, then DGCNN.
    assert saved_steps == [2, 4, 2, 4, 4, 2, 4]
    for method in ("auto", "published"):
        np.testing.assert_equal(
            load_method_weights(method, tmp_path / "resumed/model.npz"),
            load_method_weights(method, tmp_path / "uninterrupted/model.npz"),
        )


def test_the_split_is_a_70_15_15_partition():
    subsets = split_plants([], 100)
    assert [len(subset) for subset in subsets] == [70, 15, 15]
    assert sorted(seed for subset in subsets for seed in subset) == list(range(100))
