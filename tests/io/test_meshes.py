import numpy as np
import pytest
import trimesh

import phytomer

TRAITS = ("height", "width", "leaf_area", "projected_area", "leaf_count")


def triangulate_grid(grid):
    indices = np.arange(grid.size // 3).reshape(grid.shape[:2])
    a, b, c, d = indices[:-1, :-1], indices[1:, :-1], indices[1:, 1:], indices[:-1, 1:]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    return trimesh.Trimesh(grid.reshape(-1, 3), faces, process=False)


def build_seedling_parts():
    """Return a stem and five arched leaves in cm, with degenerate triangles at the leaf tips."""
    ring = np.exp(1j * np.linspace(0, 2 * np.pi, 13))
    grids = [np.stack(np.broadcast_arrays(ring.real, ring.imag, np.c_[0:25:3]), axis=-1)]
    along, across = np.linspace(0, 1, 16)[:, None], np.linspace(-1, 1, 3)
    for rank in range(5):
        length, direction = 22 + 3 * rank, np.exp(1j * (3.0 * rank))
        lateral = 2.2 * across * np.sin(np.pi * (0.15 + 0.85 * along)).clip(0) ** 0.7
        plan = direction * (0.9 + 0.75 * length * along**1.2 + 1j * lateral)
        height = 8 + 4 * rank + length * (1.1 * along - 0.7 * along**2) + 0.3 * np.abs(lateral)
        grids.append(np.stack([plan.real, plan.imag, height], axis=-1))
    return [triangulate_grid(grid) for grid in grids]


def build_seedling(subdivisions=(0,) * 6):
    """Return the same surface, with each part's triangles subdivided the given number of times."""
    parts = build_seedling_parts()
    for index, count in enumerate(subdivisions):
        for _ in range(count):
            parts[index] = parts[index].subdivide()
    return trimesh.util.concatenate(parts)


def measure_file(path):
    traits = phytomer.segment(phytomer.read(path), units="cm").traits
    return {name: traits[name] for name in TRAITS}


@pytest.fixture(scope="module")
def expected_traits(tmp_path_factory):
    """The traits of a point cloud that trimesh sampled from the surface."""
    path = tmp_path_factory.mktemp("meshes") / "cloud.ply"
    phytomer.write(path, trimesh.sample.sample_surface(build_seedling(), 40_000, seed=0)[0])
    return measure_file(path)


@pytest.mark.parametrize(
    ("suffix", "subdivisions"),
    [
        ("obj", (0,) * 6),
        ("ply", (1,) * 6),
        ("glb", (2,) * 6),
        ("stl", (3,) * 6),
        ("ply", (5,) * 6),
        ("glb", (5, 0, 0, 0, 0, 0)),
        ("obj", (0, 4, 0, 1, 0, 4)),
    ],
)
def test_traits_are_independent_of_triangulation(tmp_path, expected_traits, suffix, subdivisions):
    build_seedling(subdivisions).export(path := tmp_path / f"a.{suffix}")
    assert measure_file(path) == pytest.approx(expected_traits, rel=0.03)


@pytest.mark.parametrize("file_type", ["obj", "ply", "glb", "stl", "stl_ascii"])
def test_unshared_vertices_are_welded(tmp_path, file_type):
    mesh = trimesh.creation.icosphere(3)
    mesh.unmerge_vertices()
    mesh.export(path := tmp_path / f"a.{file_type[:3]}", file_type)
    points = phytomer.read(path).points
    assert len(points) == len(np.unique(points, axis=0)) == 20_000
    radii = np.linalg.norm(points, axis=1)
    assert np.allclose(radii[:642], 1) and radii[642:].mean() < 0.999


@pytest.mark.parametrize("suffix", ["ply", "glb", "stl"])
def test_dense_mesh_is_read_as_its_vertices(tmp_path, suffix):
    mesh = trimesh.creation.icosphere(7)
    mesh.export(path := tmp_path / f"a.{suffix}")
    assert len(phytomer.read(path)) == len(mesh.vertices)


def test_binary_stl_header_may_start_with_solid(tmp_path):
    content = trimesh.creation.box().export(file_type="stl")
    (path := tmp_path / "a.stl").write_bytes(b"solid box".ljust(80) + content[80:])
    assert np.abs(phytomer.read(path).points).max(axis=1) == pytest.approx(0.5)


def test_truncated_ascii_stl_is_rejected(tmp_path):
    text = trimesh.creation.box().export(file_type="stl_ascii")
    (path := tmp_path / "a.stl").write_text(text[: text.rindex("facet normal")])
    with pytest.raises(phytomer.ReadError, match="truncated"):
        phytomer.read(path)


@pytest.mark.parametrize("name", ["mesh-shared.obj", "mesh-unshared.obj"])
def test_shared_mesh_cases_match_the_true_leaf_area(data, name):
    plant = phytomer.segment(phytomer.read(data / "cases" / name), units="m")
    assert plant.traits["leaf_area"] == pytest.approx(756, rel=0.03)
