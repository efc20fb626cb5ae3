import base64
import io
import json

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

import phytomer

SQUARE = np.float32([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
INDICES = np.uint16([0, 1, 2, 0, 2, 3])
COMPONENT_TYPES = {"uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}
# Rows run from the top of the image, as glTF's v coordinate does.
TEXELS = np.uint8([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 0]]])


def encode_uri(data):
    return "data:application/octet-stream;base64," + base64.b64encode(data).decode()


def build_document(arrays, primitive, **entries):
    """Return a glTF document with one primitive, and an accessor for each of `arrays`."""
    accessors = [
        {
            "bufferView": index,
            "count": len(array),
            "componentType": COMPONENT_TYPES[array.dtype.name],
            "type": f"VEC{array.shape[1]}" if array.ndim > 1 else "SCALAR",
        }
        for index, array in enumerate(arrays)
    ]
    return {
        "asset": {"version": "2.0"},
        "accessors": accessors,
        "bufferViews": [{"buffer": i, "byteLength": a.nbytes} for i, a in enumerate(arrays)],
        "buffers": [{"uri": encode_uri(a.tobytes()), "byteLength": a.nbytes} for a in arrays],
        "meshes": [{"primitives": [primitive]}],
        "nodes": [{"mesh": 0}],
        "scenes": [{"nodes": [0]}],
    } | entries


def build_point_document(*arrays, **entries):
    return build_document([SQUARE, *arrays], {"attributes": {"POSITION": 0}, "mode": 0}, **entries)


def build_textured_document(**texture_info):
    Image.fromarray(TEXELS).save(png := io.BytesIO(), "png")
    return build_document(
        [SQUARE, INDICES, SQUARE[:, :2]],
        {"attributes": {"POSITION": 0, "TEXCOORD_0": 2}, "indices": 1, "material": 0},
        materials=[{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0, **texture_info}}}],
        textures=[{"source": 0}],
        images=[{"uri": encode_uri(png.getvalue())}],
    )


def read_document(tmp_path, document):
    (path := tmp_path / "a.gltf").write_text(json.dumps(document))
    return phytomer.read(path)


def test_nested_transforms_apply_to_every_instance_of_the_scene(tmp_path):
    rotation, matrix = Rotation.from_rotvec([0.3, -1, 0.5]), np.diag([2.0, 2, 2, 1])
    matrix[:3, 3] = 5, 6, 7
    nodes = [
        {"matrix": matrix.T.ravel().tolist(), "children": [1], "mesh": 0},
        {"mesh": 0, "rotation": rotation.as_quat().tolist(), "scale": [1, -3, 1]},
        {"mesh": 0, "name": "not in the scene"},
    ]
    nodes[1]["translation"] = [0, 0, 1]
    local = np.vstack([SQUARE, rotation.apply(SQUARE * [1, -3, 1]) + np.array([0, 0, 1])])
    cloud = read_document(tmp_path, build_point_document(nodes=nodes))
    assert np.allclose(cloud.points, 2 * local + [5, 6, 7]) and cloud.units is None


def test_indices_may_be_written_as_floats(tmp_path):
    cloud = read_document(tmp_path, build_point_document(nodes=[{"mesh": 0.0}]))
    assert np.array_equal(cloud.points, SQUARE)


def test_gpu_instances_are_expanded(tmp_path):
    instancing = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 1}}}
    nodes = [{"mesh": 0, "extensions": instancing}]
    document = build_point_document(np.float32([[0, 0, 1], [0, 0, 2]]), nodes=nodes)
    assert read_document(tmp_path, document).points[:, 2].tolist() == [1] * 4 + [2] * 4


def test_sampling_density_follows_the_scaled_area(tmp_path):
    scene, square = trimesh.Scene(), trimesh.Trimesh(SQUARE, INDICES.reshape(2, 3))
    for scale in (1, 3):
        matrix = trimesh.transformations.scale_and_translate(scale, [0, 0, scale])
        scene.add_geometry(square, transform=matrix)
    scene.export(path := tmp_path / "a.glb")
    assert np.mean(phytomer.read(path).points[:, 2] == 1) == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize(("mode", "indices"), [(5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])])
def test_strips_and_fans_cover_the_surface(tmp_path, mode, indices):
    primitive = {"attributes": {"POSITION": 0}, "indices": 1, "mode": mode}
    points = read_document(tmp_path, build_document([SQUARE, np.uint8(indices)], primitive)).points
    counts = np.histogram2d(*points[:, :2].T, bins=4)[0]
    assert counts.std() < 0.05 * counts.mean()


def test_interleaved_quantized_and_sparse_accessors_are_decoded(tmp_path):
    padded = np.int16([[0, 0, 0, 9], [32767, -32767, 0, 9]])
    primitive = {"attributes": {"POSITION": 0}, "mode": 0}
    document = build_document([padded, np.uint8([0]), np.int16([[0, 0, 32767]])], primitive)
    document["bufferViews"][0]["byteStride"] = 8
    sparse = {"indices": {"bufferView": 1, "componentType": 5121}, "values": {"bufferView": 2}}
    document["accessors"][0] |= {"type": "VEC3", "normalized": True}
    document["accessors"][0]["sparse"] = sparse | {"count": 1}
    assert read_document(tmp_path, document).points.tolist() == [[0, 0, 1], [1, -1, 0]]


@pytest.mark.parametrize("offset", [0, 0.5])
def test_samples_take_the_texel_at_their_own_uv(tmp_path, offset):
    extensions = {"KHR_texture_transform": {"offset": [offset, 0]}}
    cloud = read_document(tmp_path, build_textured_document(extensions=extensions))
    columns, rows = ((cloud.points[4:, :2] + [offset, 0]) % 1 * 2).astype(int).T
    assert np.array_equal(cloud.colors[4:], TEXELS[rows, columns]) and not cloud.fields


def test_missing_texture_logs_a_warning_and_keeps_the_geometry(tmp_path, caplog):
    cloud = read_document(tmp_path, build_textured_document() | {"images": [{"uri": "a.jpg"}]})
    assert len(cloud) == 20_000 and cloud.colors is None and "a.jpg" in caplog.text


@pytest.mark.parametrize("color", [np.uint8([0, 188, 255, 255]), np.float32([0, 0.503, 1])])
def test_vertex_colors_are_returned_as_srgb(tmp_path, color):
    document = build_point_document(np.tile(color, (4, 1)))
    document["meshes"][0]["primitives"][0]["attributes"]["COLOR_0"] = 1
    assert read_document(tmp_path, document).colors.tolist() == [[0, 188, 255]] * 4


def test_external_buffer_is_read_from_beside_the_file(tmp_path):
    document = build_point_document(buffers=[{"uri": "my%20scan.bin"}])
    with pytest.raises(phytomer.ReadError, match=r"needs the file 'my scan\.bin'"):
        read_document(tmp_path, document)
    (tmp_path / "my scan.bin").write_bytes(SQUARE.tobytes())
    assert np.array_equal(read_document(tmp_path, document).points, SQUARE)


def test_buffer_outside_the_directory_is_rejected(tmp_path):
    (outside := tmp_path / "a.bin").write_bytes(SQUARE.tobytes())
    (directory := tmp_path / "scan").mkdir()
    for uri in ("../a.bin", "%2E%2E/a.bin", str(outside), outside.as_uri()):
        with pytest.raises(phytomer.ReadError, match="outside its own directory"):
            read_document(directory, build_point_document(buffers=[{"uri": uri}]))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"extensionsRequired": ["KHR_draco_mesh_compression"]}, "Draco.*without compression"),
        ({"extensionsRequired": ["EXT_meshopt_compression"]}, "meshopt.*without compression"),
        ({"nodes": [{"mesh": 0, "children": [0]}]}, "cycle"),
        ({"nodes": [{}]}, "no mesh"),
    ],
)
def test_unreadable_document_raises_with_the_cause(tmp_path, entries, cause):
    with pytest.raises(phytomer.ReadError, match=cause):
        read_document(tmp_path, build_point_document(**entries))
