"""`phytomer train-shoots`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import phytomer
from phytomer.networks.weights import load_weights
from phytomer.settings.base import LabelSettings
from phytomer.settings.shoots import TrainSettings
from phytomer.shoots.auto.model import load_shoot_model
from phytomer.shoots.auto.network import ShootNetwork
from phytomer.training import trainer
from phytomer.training.batch_ops import BatchOperations, convert_to_tensors
from phytomer.training.shoots.dataset import ShootDataset, ShootSource
from phytomer.training.shoots.losses import compute_shoot_losses, stack_examples
from phytomer.training.shoots.manifest import (
    ScanRecord,
    discover_scans,
    split_by_source,
    split_by_subject,
)
from phytomer.training.shoots.pipeline import sample_copy_counts, select_stems
from phytomer.training.shoots.targets import build_shoot_examples, extract_levels
from phytomer.training.torch_ops import TorchOperations
from tests.helpers import run_cli

DATASET = ShootDataset(LabelSettings())


@pytest.fixture(scope="module")
def examples():
    rng, samples = np.random.default_rng(0), map(DATASET.load_sample, map(ShootSource, (0, 1)))
    return [
        build_shoot_examples(sample._replace(cloud=DATASET.augment_copy(sample, rng)), rng)["label"]
        for sample in samples
    ]


def build_torch_network(fused=True):
    get_weight, weights = load_shoot_model().label.get_weight, {}

    def get_tensor(key, shape):
        return weights.setdefault(key, torch.tensor(get_weight(key, shape), requires_grad=True))

    return ShootNetwork("label", get_tensor, BatchOperations("cpu", fused)), weights


def test_fine_tuning_writes_cross_validated_models_and_resumes_only_the_same_run(tmp_path, maize):
    plants, output = tmp_path / "plants", tmp_path / "output"
    run_cli("simulate", "maize", "-o", plants, "--count", 2, "--points", 2500)
    result = run_cli("train-shoots", plants, "-o", output, "--steps", 4, "--folds", 2)
    assert result.exit_code == 0 and "mean" in result.stdout
    folds = json.loads((output / "folds.json").read_text())
    assert sorted(folds.values()) == ["fold-1.npz", "fold-2.npz"]
    plant = phytomer.segment(maize.cloud, model=output / "model.npz")
    assert phytomer.evaluate(plant, maize).f1 > 0.9
    tuned = load_weights(output / "model.npz", "")["label"]["output"]
    assert not np.array_equal(tuned, load_shoot_model().label.get_weight("output", tuned.shape))
    assert run_cli("train-shoots", plants, "-o", output).exit_code == 2


def test_a_short_run_from_random_weights_writes_a_model_that_segments(tmp_path, maize):
    plants, output = tmp_path / "plants", tmp_path / "output"
    run_cli("simulate", "maize", "-o", plants, "--count", 2, "--points", 2500)
    result = run_cli("train-shoots", plants, "-o", output, "--steps", 40, "--start", "random")
    assert result.exit_code == 0
    plant = phytomer.segment(maize.cloud, model=output / "model.npz")
    assert phytomer.evaluate(plant, maize).f1 > 0.4
    assert not np.array_equal(plant.instance, phytomer.segment(maize.cloud).instance)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_resumed_batched_run_equals_an_uninterrupted_one(tmp_path, monkeypatch, examples, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no CUDA device")

    def train(checkpoint_path):
        config = trainer.TrainerConfig(
            4, 1, checkpoint_path=checkpoint_path, device=device, stack_examples=stack_examples
        )
        return trainer.train_network(
            ShootNetwork, "label", lambda n, b, _: compute_shoot_losses(n, b), examples, config
        )["output"]

    def save_or_interrupt(state, file, save=torch.save):
        saved_steps.append(state["step"])
        if len(saved_steps) == 2:
            raise KeyboardInterrupt
        save(state, file)

    saved_steps = []
    monkeypatch.setattr(trainer, "MIN_CHECKPOINT_INTERVAL", 2)
    monkeypatch.setattr(torch, "save", save_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "label.pt")
    resumed = train(tmp_path / "label.pt")
    assert saved_steps == [2, 4, 4]
    np.testing.assert_allclose(resumed, train(None), atol=1e-3 if device == "cuda" else 0)


def test_a_padded_batch_gives_the_mean_losses_and_gradients_of_its_examples(examples):
    results = []
    for batches, is_padded in (([examples], True), ([[example] for example in examples], False)):
        network, weights = build_torch_network(fused=not is_padded)
        losses = sum(
            compute_shoot_losses(network, convert_to_tensors(stack_examples(b))) for b in batches
        ) / len(batches)
        losses.sum().backward()
        results.append((losses, {key: weight.grad for key, weight in weights.items()}))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-2)


def test_numpy_and_pytorch_backends_give_the_same_logits(examples):
    points, levels = examples[0]["points"], extract_levels(examples[0])
    numpy_network = load_shoot_model().label
    torch_network = ShootNetwork(
        "label", lambda *key: torch.tensor(numpy_network.get_weight(*key)), TorchOperations()
    )
    logits = [network(points, levels).class_logits for network in (numpy_network, torch_network)]
    assert np.allclose(*logits, atol=5e-3)


def test_a_scan_with_organ_classes_only_has_no_instance_targets(tmp_path, maize):
    cloud = phytomer.Cloud(maize.cloud.points).with_labels(organ=maize.organ)
    phytomer.write(path := tmp_path / "classes.ply", cloud)
    sample = DATASET.load_sample(ShootSource(ScanRecord(path, "scanner", "plant", "maize")))
    example = build_shoot_examples(sample, np.random.default_rng(0))["label"]
    assert np.corrcoef(np.sort(sample.cloud.points[:, 2]), np.sort(cloud.points[:, 2]))[0, 1] > 0.99
    assert not example["is_on_known_leaf"].any() and not len(example["link_edges0"])


def test_a_file_without_leaves_is_named_in_the_error(tmp_path, maize):
    stem_labels = np.ones_like(maize.instance)
    cloud = maize.cloud.with_labels(organ=stem_labels, instance=stem_labels)
    phytomer.write(tmp_path / "stem.ply", cloud)
    with pytest.raises(phytomer.CloudError, match=r"stem\.ply: .* needs a stem"):
        sample_copy_counts(DATASET, discover_scans([tmp_path], None), TrainSettings())


@pytest.mark.parametrize(
    "names",
    [
        ("p1_D04", "p1_D08", "p2_D04"),
        ("W_31_1", "W_38_1", "W_31_2"),
        ("2026-05-01/p1", "2026-05-08/p1", "2026-05-01/p2"),
        ("p1/2026-05-01", "p1/2026-05-08", "p2/2026-05-01"),
    ],
)
def test_scans_of_one_subject_share_a_fold(tmp_path, maize, names):
    for name in names:
        phytomer.write(tmp_path / f"{name}.ply", maize.cloud)
    folds = split_by_subject(discover_scans([tmp_path], "maize"), 2)
    assert [{record.path for record in fold} for fold in folds] == [
        {tmp_path / f"{name}.ply" for name in group} for group in (names[:2], names[2:])
    ]


def test_a_manifest_gives_sources_subjects_and_crops(tmp_path):
    (path := tmp_path / "scans.csv").write_text(
        "file,source,subject,crop\na.ply,laser,p1,Tomato\nb.ply,laser,p2,rice\nc.ply,phone,p1,maize"
    )
    records = discover_scans([path], None)
    assert [record.crop for record in records] == ["tomato", "other", "maize"]
    assert split_by_source(records, 2) == [records[:2], records[2:]]
    stems = {ShootSource(record): [record.path] for record in records}
    stems[ShootSource(7, soil=records[0])] = [Path("simulated")]
    assert select_stems(stems, held_out=records[2:]) == [tmp_path / "b.ply"]
    with pytest.raises(phytomer.SettingError, match="source_folds is 3"):
        split_by_source(records, 3)
    path.write_text("file,source,subject,crop\na.ply,laser,,maize")
    with pytest.raises(phytomer.ReadError, match="line 2: subject is missing"):
        discover_scans([path], None)


def test_an_output_directory_gives_its_corrected_plants_with_its_crop(tmp_path, scan, maize):
    phytomer.write(scan.with_name("P2.ply"), maize.cloud.select_points(np.arange(4000)))
    output = tmp_path / "results"
    run_cli("segment", scan.parent, "-o", output, "--crop", "sorghum", "--jobs", 1)
    with pytest.raises(phytomer.SettingError, match="no corrected plants"):
        discover_scans([output], None)
    corrected = output / "clouds" / "P2.ply"
    corrected.write_bytes(corrected.read_bytes()[:-4] + bytes(3) + b"\x01")
    assert [(record.path, record.crop) for record in discover_scans([output], None)] == [
        (corrected, "sorghum")
    ]
