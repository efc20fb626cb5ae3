import numpy as np
import pytest

import phytomer

rng = np.random.default_rng(0)
POINTS, COLORS = rng.random((3000, 3)), rng.integers(0, 256, (3000, 3), np.uint8)
LABELS = np.arange(3000) % 5


@pytest.mark.parametrize(
    "array",
    [
        np.hstack([POINTS, COLORS]),
        np.hstack([POINTS, COLORS / 255]).astype(">f8"),
        np.hstack([POINTS, COLORS]).T.copy(),
        np.asfortranarray(np.hstack([POINTS, COLORS]))[None],
        np.rec.fromarrays([*COLORS.T, *POINTS.T], names="red,green,blue,X,Y,Z"),
    ],
)
def test_npy_layouts_give_the_same_cloud(tmp_path, array):
    np.save(path := tmp_path / "a.npy", array)
    cloud = phytomer.read(path)
    assert np.array_equal(cloud.points, POINTS) and np.array_equal(cloud.colors, COLORS)


@pytest.mark.parametrize(
    "arrays",
    [
        {"Points": POINTS, "pose": np.eye(4), "metadata": np.array({"pickled": True})},
        {"arr_0": POINTS},
        dict(zip("xyz", POINTS.T, strict=True)),
    ],
)
def test_npz_arrays_are_matched_by_name_and_length(tmp_path, arrays):
    np.savez_compressed(path := tmp_path / "a.npz", rgb=COLORS, label=LABELS, **arrays)
    cloud = phytomer.read(path)
    assert np.array_equal(cloud.points, POINTS) and np.array_equal(cloud.colors, COLORS)
    assert list(cloud.fields) == ["label"] and np.array_equal(cloud.fields["label"], LABELS)


def test_npz_with_faces_is_sampled(tmp_path):
    np.savez(path := tmp_path / "a.npz", vertices=np.eye(3), faces=[[0, 1, 2]])
    assert phytomer.read(path).points.sum(axis=1) == pytest.approx(np.ones(20_000))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{"points": 1}]), "pickled"),
        (POINTS[:, :2], r"shape \(3000, 2\)"),
        (POINTS.reshape(10, 300, 3), r"shape \(10, 300, 3\)"),
        (np.empty((0, 6)), "no points"),
    ],
)
@pytest.mark.parametrize(("suffix", "save"), [("npy", np.save), ("npz", np.savez)])
def test_array_that_is_not_a_cloud_is_rejected(tmp_path, array, cause, suffix, save):
    save(path := tmp_path / f"a.{suffix}", array)
    with pytest.raises(phytomer.ReadError, match=cause):
        phytomer.read(path)


def test_ambiguous_npz_lists_its_arrays(tmp_path):
    np.savez(path := tmp_path / "a.npz", before=POINTS, after=POINTS)
    with pytest.raises(phytomer.ReadError, match="before, after"):
        phytomer.read(path)
