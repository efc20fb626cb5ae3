import codecs
import gzip
import tracemalloc
import zipfile

import laspy
import lzf
import numpy as np
import pye57
import pytest
import trimesh
from pypcd4 import Encoding, PointCloud
from scipy.spatial.transform import Rotation

import phytomer
from phytomer.io.formats.ply import has_valid_checksum, write_with_checksum

rng = np.random.default_rng(0)
POINTS = rng.random((200, 3)) * 10 + [636_000, 4_849_000, 400]
COLORS = rng.integers(0, 256, (200, 3), np.uint8)
CLOUD = phytomer.Cloud(POINTS, COLORS, {"temperature": rng.random(200), "label": np.arange(200)})
LAS_POINT_COUNT_OFFSET = 247  # In a LAS 1.4 header.
CORRUPTIONS = [
    b"",
    b"\n",
    b" ",
    b"-",
    b",",
    b'"',
    b"\0",
    b"\xff\xff\xff",
    b"999999999999",
    b"nan",
    b"1e400",
]
# A square of area 4, and above it a triangle of area 0.5; red grows with z.
CORNERS = np.array([(0, 0, 0), (2, 0, 0), (2, 2, 0), (0, 2, 0), (0, 0, 5), (1, 0, 5), (0, 1, 5)])
FACES = [[0, 1, 2, 3], [4, 5, 6]]


def encode_ply_mesh(encoding, corners, faces, faces_first=False):
    order = ">" if "big" in encoding else "<"

    def encode_record(*groups):
        if encoding == "ascii":
            return " ".join(str(v) for values, _ in groups for v in values).encode() + b"\n"
        return b"".join(np.array(values, order + dtype).tobytes() for values, dtype in groups)

    names = ["float x", "float y", "float z", "uchar red", "uchar green", "uchar blue"]
    header = [
        f"element vertex {len(corners)}\n" + "".join(f"property {name}\n" for name in names),
        f"element face {len(faces)}\nproperty uchar flag\nproperty list uchar int vertex_indices\n",
    ]
    body = [
        b"".join(
            encode_record((corner, "f4"), ([51 * corner[2], 0, 0], "u1")) for corner in corners
        ),
        b"".join(encode_record(([1, len(face)], "u1"), (face, "i4")) for face in faces),
    ]
    step = -1 if faces_first else 1
    preamble = f"ply\nformat {encoding} 1.0\n{''.join(header[::step])}end_header\n"
    return preamble.encode() + b"".join(body[::step])


VERTICES = [f"v {x} {y} {z} {z / 5} 0 0\n" for x, y, z in CORNERS]
MESHES = {
    "text.ply": encode_ply_mesh("ascii", CORNERS, FACES),
    "little.ply": encode_ply_mesh("binary_little_endian", CORNERS, FACES),
    "big.ply": encode_ply_mesh("binary_big_endian", CORNERS, FACES, faces_first=True),
    "mesh.obj": "".join(
        [*VERTICES[:4], "f -4 -3 -2 -1\n", *VERTICES[4:], "vn 0 0 1\nf 5//1 6//1 7//1\n"]
    ).encode(),
}

BINARY_SUFFIXES = ["glb", "stl", "npy", "npz", "txt.gz", "zip"]


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    """The same cloud in every format."""
    directory = tmp_path_factory.mktemp("formats")
    for suffix in ("ply", "las", "laz", "txt", "csv"):
        phytomer.write(directory / f"a.{suffix}", CLOUD)
    pcd = PointCloud.from_points(POINTS, ("x", "y", "z"), (np.float64,) * 3)
    pcd.save(directory / "a.pcd", Encoding.BINARY)
    pcd.save(directory / "a.packed.pcd", Encoding.BINARY_COMPRESSED)
    pcd.save(directory / "ascii.pcd", Encoding.ASCII)
    for name, content in MESHES.items():
        (directory / name).write_bytes(content)
    with pye57.E57(str(directory / "a.e57"), "w") as e57:
        e57.write_scan_raw(
            {f"cartesian{a}": v for a, v in zip("XYZ", (POINTS - POINTS[0]).T, strict=True)}
        )
    lines = [f"v {x} {y} {z}\nvn 0 0 1\n" for x, y, z in POINTS]
    (directory / "a.obj").write_text("# Vertices: 200\n" + "".join(lines))
    mesh = trimesh.creation.icosphere(2)
    for suffix in ("glb", "stl"):
        mesh.export(directory / f"a.{suffix}")
    np.save(directory / "a.npy", POINTS)
    np.savez(directory / "a.npz", points=POINTS)
    (directory / "a.txt.gz").write_bytes(gzip.compress((directory / "a.txt").read_bytes()))
    with zipfile.ZipFile(directory / "a.zip", "w") as archive:
        archive.write(directory / "a.ply", "a.ply")
    return directory


@pytest.mark.parametrize("suffix", ["ply", "LAS", "laz", "txt", "xyz", "asc", "csv", "pts"])
def test_round_trip_preserves_map_coordinates_colors_and_fields(tmp_path, suffix):
    phytomer.write(path := tmp_path / f"玉米 1.{suffix}", CLOUD)
    cloud = phytomer.read(path)
    assert cloud.points.dtype == np.float64
    assert np.abs(cloud.points - POINTS).max() <= (1e-7 if suffix.lower()[:2] == "la" else 0)
    assert np.array_equal(cloud.colors, COLORS)
    assert {k: v.tolist() for k, v in cloud.fields.items()} == {
        k: v.tolist() for k, v in CLOUD.fields.items()
    }


@pytest.mark.parametrize("suffix", ["pcd", "e57", "obj"])
def test_read_only_formats_preserve_point_order(sample_directory, suffix):
    points = phytomer.read(sample_directory / f"a.{suffix}").points
    assert np.allclose(points - points[0], POINTS - POINTS[0], atol=1e-5)


def test_big_endian_float32_is_written_as_float32(tmp_path):
    header = "ply\nformat binary_big_endian 1.0\nelement vertex 2\n"
    header += "".join(f"property float32 {axis}\n" for axis in "XYZ") + "end_header\n"
    (path := tmp_path / "a.ply").write_bytes(header.encode() + np.arange(6, dtype=">f4").tobytes())
    cloud = phytomer.read(path)
    assert cloud.points.ravel().tolist() == list(range(6))
    phytomer.write(path, cloud)
    assert b"property float x" in path.read_bytes()


def test_las_round_trip_preserves_crs_and_scales(tmp_path, sample_directory):
    las = laspy.read(sample_directory / "a.las")
    las.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["test"]'))
    las.write(tmp_path / "a.las")
    phytomer.write(tmp_path / "b.laz", phytomer.read(tmp_path / "a.las"))
    reloaded = laspy.read(tmp_path / "b.laz")
    assert reloaded.vlrs.get("WktCoordinateSystemVlr")[0].string == 'PROJCS["test"]'
    assert np.array_equal(reloaded.X, las.X)


@pytest.mark.parametrize(
    "suffix", ["ply", "las", "laz", "pcd", "e57", "obj", "txt", "csv", *BINARY_SUFFIXES]
)
@pytest.mark.parametrize("fraction", [0, 0.01, 0.6])
def test_empty_or_truncated_file_raises_a_one_line_error(
    tmp_path, sample_directory, suffix, fraction
):
    content = (sample_directory / f"a.{suffix}").read_bytes()
    end = int(fraction * len(content))
    if fraction and suffix in ("txt", "csv"):  # Text cut in a row's last number cannot be noticed.
        end = content.index(b"\n", end) + 25
    (path := tmp_path / f"cut.{suffix}").write_bytes(content[:end])
    with pytest.raises(phytomer.ReadError, match=rf"cut\.{suffix}: [^\n]*(empty|truncated)[^\n]*$"):
        phytomer.read(path)


def is_rejected_without_allocation(path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(phytomer.ReadError, match=cause):
            phytomer.read(path)
        return tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", ["ply", "pcd", "packed.pcd", "las", "laz"])
@pytest.mark.parametrize(("count", "cause"), [(10**12, "limit"), (10**8, "truncated")])
def test_excessive_point_count_is_rejected_before_allocation(
    tmp_path, sample_directory, suffix, count, cause
):
    content = (sample_directory / f"a.{suffix}").read_bytes()
    if suffix.startswith("la"):
        content = (
            content[:LAS_POINT_COUNT_OFFSET]
            + count.to_bytes(8, "little")
            + content[LAS_POINT_COUNT_OFFSET + 8 :]
        )
    (path := tmp_path / f"a.{suffix}").write_bytes(content.replace(b" 200\n", b" %d\n" % count))
    assert is_rejected_without_allocation(path, cause)


def test_column_and_file_size_limits_are_enforced(tmp_path, sample_directory, monkeypatch):
    content = (
        (sample_directory / "a.pcd")
        .read_bytes()
        .replace(b"COUNT 1 1 1", b"COUNT 1 1 1000000000000")
    )
    (path := tmp_path / "a.pcd").write_bytes(content)
    assert is_rejected_without_allocation(path, "values a point, and the limit")
    monkeypatch.setattr(phytomer.io, "MAX_GIGABYTES", 1e-6)
    assert is_rejected_without_allocation(sample_directory / "a.txt", "GB, and the limit")


@pytest.mark.parametrize(
    "name",
    [
        "a.ply",
        "a.txt",
        "a.csv",
        "a.obj",
        "a.pcd",
        "ascii.pcd",
        *MESHES,
        *(f"a.{suffix}" for suffix in BINARY_SUFFIXES),
    ],
)
def test_corrupt_file_returns_a_cloud_or_raises_read_error(tmp_path, sample_directory, name):
    content, path, rng = (
        (sample_directory / name).read_bytes(),
        tmp_path / name,
        np.random.default_rng(0),
    )
    for _ in range(60):
        offset, corruption = (
            rng.integers(min(len(content), 500)),
            CORRUPTIONS[rng.integers(len(CORRUPTIONS))],
        )
        path.write_bytes(content[:offset] + corruption + content[offset + rng.integers(4) :])
        try:
            assert np.isfinite(phytomer.read(path).points).all()
        except phytomer.ReadError as error:
            assert "\n" not in str(error) and "memory" not in str(error)


@pytest.mark.parametrize("name", MESHES)
def test_coarse_mesh_is_sampled_uniformly_by_area(sample_directory, name):
    cloud = phytomer.read(sample_directory / name)
    assert len(cloud) == 20_000 and np.array_equal(cloud.points[:7], CORNERS)
    assert np.array_equal(cloud.points, phytomer.read(sample_directory / "text.ply").points)
    square, triangle = (cloud.points[7:][cloud.points[7:, 2] == z] for z in (0, 5))
    assert len(square) / len(triangle) == pytest.approx(4 / 0.5, rel=0.01)
    counts = np.histogram2d(*square[:, :2].T, bins=8, range=[(0, 2), (0, 2)])[0]
    assert counts.sum() == len(square) and counts.std() < 0.05 * counts.mean()
    assert triangle.min() >= 0 and triangle[:, :2].sum(axis=1).max() <= 1
    assert np.array_equal(cloud.colors[:, 0], 51 * cloud.points[:, 2])


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_mostly_unreferenced_vertices_are_read_as_a_point_cloud(tmp_path, encoding):
    corners = np.random.default_rng(0).integers(0, 6, (5000, 3))
    (path := tmp_path / "a.ply").write_bytes(encode_ply_mesh(encoding, corners, FACES))
    assert np.array_equal(phytomer.read(path).points, corners)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_invalid_or_truncated_faces_raise_with_the_cause(tmp_path, encoding):
    (path := tmp_path / "a.ply").write_bytes(encode_ply_mesh(encoding, CORNERS, [[0, 1, 7]]))
    with pytest.raises(phytomer.ReadError, match="not among its 7"):
        phytomer.read(path)
    path.write_bytes(encode_ply_mesh(encoding, CORNERS, FACES).replace(b"indices", b"indices\0"))
    with pytest.raises(phytomer.ReadError, match="no vertex_indices"):
        phytomer.read(path)
    path.write_bytes(encode_ply_mesh(encoding, CORNERS, FACES)[:-4])
    with pytest.raises(phytomer.ReadError, match="truncated"):
        phytomer.read(path)


def test_e57_scans_are_transformed_by_their_poses(tmp_path):
    local = np.random.default_rng(0).integers(-512, 512, (2, 100, 3)) / 128
    rotations, translations = Rotation.from_rotvec([[0, 0, 0], [0.3, -1, 0.5]]), POINTS[:2]
    with pye57.E57(str(path := tmp_path / "玉米 1.E57"), "w") as e57:
        for points, rotation, translation in zip(local, rotations, translations, strict=True):
            scan = dict(zip([f"cartesian{a}" for a in "XYZ"], points.T.copy(), strict=True))
            scan |= zip(["colorRed", "colorGreen", "colorBlue"], COLORS[:100].T.copy(), strict=True)
            scan["cartesianInvalidState"] = (np.arange(100) >= 90).astype(np.int8)
            e57.write_scan_raw(
                scan, rotation=rotation.as_quat(scalar_first=True), translation=translation
            )
    cloud = phytomer.read(path)
    expected = np.vstack([rotations[i].apply(local[i, :90]) + translations[i] for i in range(2)])
    assert np.abs(cloud.points - expected).max() < 1e-6
    assert np.array_equal(cloud.colors, np.tile(COLORS[:90], (2, 1)))


@pytest.mark.parametrize("encoding", [Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED])
def test_pcd_packed_colors_are_unpacked(tmp_path, encoding):
    packed = COLORS.astype(np.uint32) @ np.uint32([1 << 16, 1 << 8, 1])
    types = (np.float64, np.float64, np.float64, np.uint32)
    pcd = PointCloud.from_points([*POINTS.T, packed], ("x", "y", "z", "rgb"), types)
    pcd.save(path := tmp_path / "a.pcd", encoding)
    cloud = phytomer.read(path)
    assert np.abs(cloud.points - POINTS).max() < 1e-6 and np.array_equal(cloud.colors, COLORS)


def test_ascii_pcd_keeps_precision_beyond_float32(tmp_path, sample_directory):
    text = (sample_directory / "ascii.pcd").read_bytes().replace(b"SIZE 8 8 8", b"SIZE 4 4 4")
    (path := tmp_path / "a.pcd").write_bytes(codecs.BOM_UTF8 + text.replace(b"\n", b" \r\n"))
    assert np.abs(phytomer.read(path).points - POINTS).max() < 1e-6


def test_highly_compressed_laz_is_read(tmp_path):
    phytomer.write(path := tmp_path / "a.laz", np.arange(150_000.0).reshape(-1, 3))
    assert path.stat().st_size < 50_000
    assert np.allclose(phytomer.read(path).points.ravel(), np.arange(150_000), 0, 1e-4)


def test_failed_write_preserves_the_existing_file(tmp_path):
    phytomer.write(path := tmp_path / "a.laz", CLOUD)
    with pytest.raises(phytomer.CloudError):
        phytomer.write(path, np.full((3, 3), np.nan))
    assert list(tmp_path.iterdir()) == [path] and len(phytomer.read(path)) == 200


def test_single_byte_change_invalidates_the_checksum(tmp_path):
    write_with_checksum(path := tmp_path / "a.ply", CLOUD)
    assert has_valid_checksum(path)
    path.write_bytes(path.read_bytes()[:-1] + b"\x7f")
    assert not has_valid_checksum(path)


def test_third_party_files_are_read(data):
    sizes = {}
    for path in (data / "formats").iterdir():
        if path.name == "sized_dims.ply":
            with pytest.raises(phytomer.ReadError, match="no z"):
                phytomer.read(path)
        else:
            sizes[path.name] = len(phytomer.read(path))
    assert sizes["huayou_1.pcd"] == 77_649 and sizes["autzen.pts"] == 10 and min(sizes.values()) > 0
    utm = phytomer.read(data / "formats/autzen-utm.pcd")
    assert utm.points[:, 1].min() > 4e6 and utm.colors is not None


@pytest.mark.parametrize("suffix", ["ply", "laz", "csv"])
def test_third_party_files_round_trip(tmp_path, data, suffix):
    for path in sorted({*(data / "formats").iterdir()} - {data / "formats/sized_dims.ply"}):
        cloud = phytomer.read(path)
        phytomer.write(copy := tmp_path / f"a.{suffix}", cloud)
        reloaded = phytomer.read(copy)
        assert np.abs(reloaded.points - cloud.points).max() < 1e-4, path.name
        if suffix == "laz" and cloud.las_header:
            assert get_crs_records(reloaded.las_header) == get_crs_records(cloud.las_header), (
                path.name
            )


def get_crs_records(header):
    records = [*header.vlrs, *(header.evlrs or [])]
    return [record.record_data_bytes() for record in records if record.user_id == "LASF_Projection"]


def test_las_dimension_with_one_nonzero_value_is_read(tmp_path, sample_directory):
    las = laspy.read(sample_directory / "a.las")
    las.classification[3], las.synthetic[199], las.gps_time[100] = 2, 1, 0.5
    las.write(path := tmp_path / "a.las")
    fields = phytomer.read(path).fields
    assert fields.keys() == {"classification", "synthetic", "gps_time", *CLOUD.fields}
    assert np.flatnonzero(fields["synthetic"]).tolist() == [199]


@pytest.mark.parametrize(
    ("suffix", "format_name"), [(".usdz", "USDZ"), (".SPZ", "SPZ"), (".fbx", "FBX")]
)
def test_unsupported_format_is_named_with_a_remedy(tmp_path, suffix, format_name):
    (path := tmp_path / f"a{suffix}").write_bytes(b"data")
    with pytest.raises(phytomer.ReadError, match=f"{format_name}.*export.*PLY"):
        phytomer.read(path)


@pytest.mark.parametrize("entry", ["VERSION", "COUNT", "VIEWPOINT", "POINTS", "WIDTH"])
def test_pcd_header_entries_are_optional(tmp_path, sample_directory, entry):
    lines = (sample_directory / "ascii.pcd").read_text().replace("0.7", ".5", 1).splitlines(True)
    (path := tmp_path / "a.pcd").write_text("".join(x for x in lines if not x.startswith(entry)))
    assert np.abs(phytomer.read(path).points - POINTS).max() < 1e-6


def test_compressed_pcd_interleaves_the_values_of_a_multi_count_field(tmp_path):
    data = np.float32([*[0] * 50, *[1] * 50, *[2] * 50, *[7, 8, 9] * 50, *[5] * 50]).tobytes()
    header = "FIELDS x y z d e\nCOUNT 1 1 1 3 1\nPOINTS 50\nDATA binary_compressed\n"
    packed = lzf.compress(data)
    sizes = np.uint32([len(packed), len(data)]).tobytes()
    (path := tmp_path / "a.pcd").write_bytes(header.encode() + sizes + packed)
    fields = phytomer.read(path).fields
    assert np.array_equal(np.transpose([*fields.values()]), [[7, 8, 9, 5]] * 50)


def test_obj_vertices_may_mix_colors_weights_and_neither(tmp_path):
    (path := tmp_path / "a.obj").write_text("v 0 1 0 1 0.6 0.2\nv 0 0 0\nv 1 0 0 1\n")
    cloud = phytomer.read(path)
    assert cloud.points.tolist() == [[0, 1, 0], [0, 0, 0], [1, 0, 0]]
    assert cloud.colors.tolist() == [[255, 153, 51], [0, 0, 0], [0, 0, 0]]


def test_obj_face_may_continue_on_the_next_line(tmp_path, sample_directory):
    content = MESHES["mesh.obj"].replace(b"-3 -2", b"-3 \\\n -2").replace(b"\n", b"\r\n")
    (path := tmp_path / "a.obj").write_bytes(content)
    expected = phytomer.read(sample_directory / "mesh.obj")
    assert np.array_equal(phytomer.read(path).points, expected.points)


def test_shared_cases_have_the_expected_points_and_colors(data):
    counts = {"withheld.las": 90, "mixed-colors.obj": 3, "vertex-lists.ply": 1}
    for name, count in (counts | {"v5.pcd": 2, "nocount.pcd": 2}).items():
        assert len(phytomer.read(data / "cases" / name)) == count, name
    assert (phytomer.read(data / "cases/colors-shifted.las").colors == [40, 160, 60]).all()
    assert (phytomer.read(data / "cases/float-colors.e57").colors == [41, 161, 61]).all()
    fields = phytomer.read(data / "cases/count3.pcd").fields
    assert (np.transpose([*fields.values()]) == [1, 2, 3]).all()
    assert np.ptp(phytomer.read(data / "cases/compressed-splat.ply").points) <= 1


def test_app_exports_are_read_with_their_colors(data):
    ground = phytomer.read(data / "exports/ground-polycam.glb")
    assert np.ptp(ground.points, axis=0) == pytest.approx([0.9306, 0.0618, 0.8725], abs=1e-3)
    assert ground.colors.std(axis=0).min() > 10
    red, green, blue = phytomer.read(data / "exports/mint-splat.ply").colors.mean(axis=0)
    assert green > red > blue
    maize = phytomer.segment(phytomer.read(data / "exports/maize-polycam.stl"), units="m")
    assert 3 <= maize.leaf_count <= 5 and np.mean(maize.instance == 0) > 0.8
