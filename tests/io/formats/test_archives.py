import gzip
import tempfile
import zipfile

import numpy as np
import pytest
import trimesh

import phytomer

POINTS = np.random.default_rng(0).random((200, 3))
TEXT = "".join(f"{x} {y} {z}\n" for x, y, z in POINTS).encode()


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.fixture(autouse=True)
def temporary_root(tmp_path, monkeypatch):
    """Redirects temporary directories, and checks that nothing remains in or beside them."""
    (root := tmp_path / "outer" / "temporary").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    yield root
    assert list(root.parent.rglob("*")) == [root]


@pytest.mark.parametrize("name", ["a.txt.gz", "a.XYZ.GZ", "a.gz", "2027.01.07.gz"])
def test_gzipped_text_is_read(tmp_path, name):
    (path := tmp_path / name).write_bytes(gzip.compress(TEXT))
    assert np.array_equal(phytomer.read(path).points, POINTS)


def test_zip_companions_are_ignored(tmp_path):
    companions = ["__MACOSX/scan/._a.xyz", "scan/.hidden.ply", "scan/a.mtl", "scan/texture.jpg"]
    members = dict.fromkeys(companions, b"data") | {"README.txt": b"Exported on\n2027 1 7\n"}
    path = write_zip(tmp_path / "a.zip", members | {"scan/a.xyz": TEXT})
    assert np.array_equal(phytomer.read(path).points, POINTS)


def test_zipped_gltf_finds_its_buffers(tmp_path):
    files = trimesh.exchange.gltf.export_gltf(trimesh.Scene(trimesh.creation.box()))
    path = write_zip(tmp_path / "a.zip", {f"box/{name}": data for name, data in files.items()})
    assert np.abs(phytomer.read(path).points).max(axis=1) == pytest.approx(0.5)


def test_member_paths_cannot_leave_the_temporary_directory(tmp_path, temporary_root):
    for name in ("../../a.xyz", f"{temporary_root.parent}/a.xyz"):
        assert len(phytomer.read(write_zip(tmp_path / "a.zip", {name: TEXT}))) == len(POINTS)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"a.xyz": TEXT, "b.ply": b"ply"}, r"2 scans \(a.xyz, b.ply\)"),
        ({"a.jpg": b"data", "notes.txt": b"text"}, "no point cloud or mesh"),
        ({"a.usdz": b"data", "notes.txt": b"text"}, "USDZ.*export"),
        ({"a.xyz": TEXT + b"1 2\n"}, r"a.zip: a.xyz: line 201"),
        ({"inner.zip": b"data"}, "no point cloud or mesh"),
    ],
)
def test_zip_without_one_valid_scan_raises_with_the_cause(tmp_path, members, cause):
    with pytest.raises(phytomer.ReadError, match=cause):
        phytomer.read(write_zip(tmp_path / "a.zip", members))


def test_excessive_unpacked_size_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("phytomer.io.formats.archives.RATIO_EXEMPT_BYTES", 10**5)
    content = bytes(10**7)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(content))
    write_zip(tmp_path / "a.zip", {"a.ply": content})
    write_zip(tmp_path / "a.npz", {"points.npy": content})
    for name in ("a.txt.gz", "a.zip", "a.npz"):
        with pytest.raises(phytomer.ReadError, match="unpacked size exceeds the limit"):
            phytomer.read(tmp_path / name)
