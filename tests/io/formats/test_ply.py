import zlib

import numpy as np
import pytest

import phytomer
from phytomer.io.formats.ply import has_valid_checksum, write_with_checksum

POINTS = np.random.default_rng(0).random((3000, 3))


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("lengths", [(2, 2, 2), (2, 0, 3)])
def test_vertex_lists_are_skipped(tmp_path, encoding, lengths):
    properties = ["float x", "list ushort uint views", "float y", "float z", "uchar label"]
    header = f"ply\nformat {encoding} 1.0\nelement vertex 3\n"
    content = (header + "".join(f"property {p}\n" for p in properties) + "end_header\n").encode()
    order = ">" if "big" in encoding else "<"
    for index, length in enumerate(lengths):
        groups = [([index], "f4"), ([length], "u2"), ([9] * length, "u4"), ([4, 5], "f4")]
        for values, dtype in [*groups, ([index], "u1")]:
            text = "".join(f"{value} " for value in values).encode()
            content += text if encoding == "ascii" else np.array(values, order + dtype).tobytes()
        content += b"\r\n" * (encoding == "ascii")
    (path := tmp_path / "a.ply").write_bytes(content)
    cloud = phytomer.read(path)
    assert cloud.points.tolist() == [[0, 4, 5], [1, 4, 5], [2, 4, 5]]
    assert {name: v.tolist() for name, v in cloud.fields.items()} == {"label": [0, 1, 2]}


def test_splats_get_colors_and_lose_transparent_gaussians(tmp_path):
    coefficients = (np.array([40, 160, 300]) / 255 - 0.5) / 0.28209479
    fields = {f"f_dc_{i}": np.full(3000, value) for i, value in enumerate(coefficients)}
    fields["opacity"] = np.tile([3.0, -1.0, -4.0], 1000)
    phytomer.write(path := tmp_path / "a.ply", phytomer.Cloud(POINTS, None, fields))
    for _ in range(2):  # The written result reads back unchanged.
        cloud = phytomer.read(path)
        assert np.array_equal(cloud.points, POINTS[fields["opacity"] > -4])
        assert (cloud.colors == [40, 160, 255]).all()
        phytomer.write(path, cloud)


def test_compressed_splats_are_dequantized_by_chunk(tmp_path):
    bounds = [
        f"{end}_{name}" for names in ("xyz", "rgb") for end in ("min", "max") for name in names
    ]
    header = "ply\nformat binary_little_endian 1.0\nelement chunk 2\n"
    header += "".join(f"property float {name}\n" for name in bounds) + "element vertex 258\n"
    header += "property uint packed_position\nproperty uint packed_color\nend_header\n"
    chunks = np.float32([[low] * 3 + [low + 1] * 3 + [0.2] * 3 + [0.6] * 3 for low in (0, 10)])
    vertices = np.tile(np.uint32([2047 << 21 | 341 << 11, 0xFF00FFFF]), (258, 1))
    vertices[-1, 1] = 0xFF00FF05
    (path := tmp_path / "a.ply").write_bytes(
        header.encode() + chunks.tobytes() + vertices.tobytes()
    )
    cloud = phytomer.read(path)
    assert np.allclose(cloud.points, [[1, 1 / 3, 0]] * 256 + [[11, 10 + 1 / 3, 10]])
    assert (cloud.colors == [153, 51, 153]).all()


def test_result_keeps_its_units_and_gets_8_bit_colors(tmp_path):
    colors = np.full((3000, 3), 160 * 256 + 7, np.uint16)
    write_with_checksum(path := tmp_path / "a.ply", phytomer.Cloud(POINTS, colors, units="us-ft"))
    cloud = phytomer.read(path)
    assert has_valid_checksum(path) and cloud.units == "us-ft" and (cloud.colors == 160).all()


def test_result_without_units_has_the_byte_layout_of_version_0_3(tmp_path):
    write_with_checksum(path := tmp_path / "a.ply", phytomer.Cloud(POINTS))
    body = b"element vertex 3000\nproperty double x\nproperty double y\nproperty double z\n"
    body += b"end_header\n" + POINTS.tobytes()
    preamble = b"ply\nformat binary_little_endian 1.0\ncomment phytomer crc32 %08x\n"
    assert path.read_bytes() == preamble % zlib.crc32(body) + body
