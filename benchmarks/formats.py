"""Read and write times of each format, relative to the fastest library for it.

A library's read ends with float64 N x 3 points, N x 3 colours and one more field where it reads
them, and its write starts from those. For a mesh, the library also welds an STL and draws as many
surface samples as phytomer does. Times are CPU times, the best of several.
"""

import gzip
import io
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import open3d
import polars as pl
import pye57
import trimesh
from PIL import Image
from pypcd4 import Encoding, PointCloud

import phytomer
from benchmarks.common import print_table
from phytomer.io.columns import AXES, COLORS, extract_columns
from phytomer.io.formats.splats import DC_NAMES, MIN_OPACITY, SH_C0

# One seedling, and ten times a dense scan of a mature plant; with the repeat count in each round.
REPEATS_BY_POINT_COUNT = {15_000: 15, 2_000_000: 1}
# A mesh that is sampled, and one that is dense enough to be read as its vertices.
REPEATS_BY_VERTEX_COUNT = {15_000: 3, 250_000: 1}
ROUND_COUNT = 5
# A library that is this many times slower than another on the small file is not run on the large.
MAX_SLOWDOWN = 4
E57_NAMES = ["cartesianX", "cartesianY", "cartesianZ", "colorRed", "colorGreen", "colorBlue"]
PEAK_MEMORY_SCRIPT = """
import sys, phytomer
def read_peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e3
phytomer.read(sys.argv[1]); before = read_peak()
cloud = phytomer.read(sys.argv[2]); print(round(read_peak() - before))
if sys.argv[3:]:
    open("/proc/self/clear_refs", "w").write("5"); before = read_peak()
    phytomer.write(sys.argv[3], cloud); print(round(read_peak() - before))
"""


def simulate_cloud(count: int) -> phytomer.Cloud:
    plant = phytomer.simulate_maize(11, points=count, colors=True).cloud
    intensity = np.random.default_rng(0).integers(0, 4000, count).astype(np.uint16)
    return phytomer.Cloud(plant.points.round(4), plant.colors, {"intensity": intensity})


def gather_columns(columns: object, names: list[str]) -> tuple[np.ndarray, ...]:
    values = [np.asarray(columns[name]) for name in names]
    points = np.stack(values[:3], axis=1, dtype=np.float64)
    return points, np.stack(values[3:6], axis=1), np.ascontiguousarray(values[-1])


COLUMN_NAMES = [*AXES, *COLORS, "intensity"]
FLOAT_SCHEMA = dict.fromkeys(COLUMN_NAMES, pl.Float64)


def read_open3d(path: Path) -> object:
    return open3d.io.read_point_cloud(str(path))


def read_trimesh(path: Path) -> object:
    mesh = trimesh.load(path, process=False)
    return mesh.vertices, mesh.visual.vertex_colors


def read_polars(path: Path, **options: object) -> object:
    return gather_columns(pl.read_csv(path, new_columns=COLUMN_NAMES, **options), COLUMN_NAMES)


def read_pye57(path: Path) -> object:
    with pye57.E57(str(path)) as file:
        scan = file.read_scan(0, colors=True, intensity=True, ignore_missing_fields=True)
    return gather_columns(scan, [*E57_NAMES, "intensity"])


def read_pypcd4(path: Path) -> object:
    rows = PointCloud.from_path(path).pc_data
    colors = PointCloud.decode_rgb(np.ascontiguousarray(rows["rgb"]))
    return np.stack([rows[axis] for axis in AXES], 1, dtype=np.float64), colors, rows["intensity"]


def write_trimesh(path: Path, cloud: phytomer.Cloud) -> None:
    trimesh.PointCloud(cloud.points, cloud.colors).export(path)


def write_polars(path: Path, cloud: phytomer.Cloud, **options: object) -> None:
    pl.DataFrame(extract_columns(cloud)).write_csv(path, **options)


def write_laspy(path: Path, cloud: phytomer.Cloud) -> None:
    header = laspy.LasHeader(version="1.4", point_format=7)
    header.offsets, header.scales = cloud.points.min(axis=0), np.full(3, 1e-6)
    las = laspy.LasData(header)
    las.x, las.y, las.z = cloud.points.T
    las.red, las.green, las.blue = cloud.colors.T * np.uint16(257)
    las.intensity = cloud.fields["intensity"]
    las.write(path)


def write_ascii_ply(path: Path, cloud: phytomer.Cloud) -> None:
    types = 3 * ["double"] + 3 * ["uchar"] + ["ushort"]
    lines = "".join(f"property {t} {name}\n" for t, name in zip(types, COLUMN_NAMES, strict=True))
    header = f"ply\nformat ascii 1.0\nelement vertex {len(cloud)}\n{lines}end_header\n"
    frame = pl.DataFrame(extract_columns(cloud))
    path.write_text(
        header + frame.write_csv(include_header=False, separator=" ", float_precision=4)
    )


def write_gzip(path: Path, cloud: phytomer.Cloud) -> None:
    phytomer.write(text_path := path.with_suffix(""), cloud)
    path.write_bytes(gzip.compress(text_path.read_bytes(), compresslevel=6))


def write_zip(path: Path, cloud: phytomer.Cloud) -> None:
    phytomer.write(ply_path := path.with_suffix(".ply"), cloud)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(ply_path, "scan.ply")


def read_zip(path: Path) -> object:
    with zipfile.ZipFile(path) as archive:
        mesh = trimesh.load(io.BytesIO(archive.read("scan.ply")), "ply", process=False)
    return mesh.vertices, mesh.visual.vertex_colors


def write_numpy(path: Path, cloud: phytomer.Cloud) -> None:
    if path.suffix == ".npy":
        np.save(path, np.column_stack([*extract_columns(cloud).values()]))
    else:
        np.savez(path, points=cloud.points, colors=cloud.colors, **cloud.fields)


def read_npy(path: Path) -> object:
    table = np.load(path)
    return table[:, :3].copy(), table[:, 3:6].astype(np.uint8), table[:, 6].copy()


def read_npz(path: Path) -> object:
    with np.load(path) as archive:
        return dict(archive)


def write_splat(path: Path, cloud: phytomer.Cloud) -> None:
    """Write Gaussians with no view-dependent colour, of which a tenth are transparent."""
    names = [
        *DC_NAMES,
        "opacity",
        *(f"scale_{i}" for i in range(3)),
        *(f"rot_{i}" for i in range(4)),
    ]
    values = np.random.default_rng(0).normal(0, 1.7, (len(names), len(cloud))).astype(np.float32)
    fields = dict(zip(names, values, strict=True))
    phytomer.write(path, phytomer.Cloud(np.float32(cloud.points), None, fields, 0, True))


def read_trimesh_splat(path: Path) -> object:
    records = trimesh.load(path, process=False).metadata["_ply_raw"]["vertex"]["data"]
    records = records[1 / (1 + np.exp(-records["opacity"])) >= MIN_OPACITY]
    points, coefficients, opacities = gather_columns(records, [*AXES, *DC_NAMES, "opacity"])
    return points, ((0.5 + SH_C0 * coefficients).clip(0, 1) * 255).astype(np.uint8), opacities


def build_mesh(vertex_count: int, is_textured: bool) -> trimesh.Trimesh:
    """Build a rippled square of about `vertex_count` vertices, optionally with a JPEG texture."""
    side = round(vertex_count**0.5)
    uv = np.indices((side, side)).reshape(2, -1).T / side
    corners = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = (corners + np.array([0, side, side + 1, 0, side + 1, 1])).reshape(-1, 3)
    mesh = trimesh.Trimesh(np.column_stack([uv, np.sin(9 * uv).prod(1) / 9]), faces, process=False)
    if is_textured:
        Image.effect_noise((2048, 2048), 20).convert("RGB").save(jpeg := io.BytesIO(), "jpeg")
        material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.open(jpeg))
        mesh.visual = trimesh.visual.TextureVisuals(uv, material)
    return mesh


def sample_trimesh(path: Path, sample_count: int) -> object:
    mesh = trimesh.load_scene(path, process=path.suffix == ".stl").geometry.popitem()[1]
    is_textured = mesh.visual.kind == "texture"
    colors = mesh.visual.to_color().vertex_colors if is_textured else None
    if not sample_count:
        return mesh.vertices, colors
    return mesh.vertices, colors, trimesh.sample.sample_surface(mesh, sample_count)


def sample_open3d(path: Path, sample_count: int) -> object:
    mesh = open3d.io.read_triangle_mesh(str(path))
    if path.suffix == ".stl":
        mesh.remove_duplicated_vertices()
    return mesh.sample_points_uniformly(sample_count) if sample_count else mesh


def write_pcd(path: Path, cloud: phytomer.Cloud, encoding: Encoding) -> None:
    columns = [*cloud.points.T, PointCloud.encode_rgb(cloud.colors), cloud.fields["intensity"]]
    types = (np.float32,) * 5
    pcd = PointCloud.from_points(columns, (*AXES, "rgb", "intensity"), types)
    pcd.save(path, encoding)


def write_e57(path: Path, cloud: phytomer.Cloud) -> None:
    columns = dict(zip([*E57_NAMES, "intensity"], extract_columns(cloud).values(), strict=True))
    with pye57.E57(str(path), "w") as file:
        scan = {name: np.ascontiguousarray(values) for name, values in columns.items()}
        file.write_scan_raw(scan, rotation=np.array([0.8, 0, 0.6, 0]))


LASPY = (
    {"laspy": lambda path: gather_columns(laspy.read(path), COLUMN_NAMES)},
    {"laspy": write_laspy},
)
PLY_LIBRARIES = {"trimesh": read_trimesh, "Open3D": read_open3d}
PCD_LIBRARIES = {"pypcd4": read_pypcd4, "Open3D": read_open3d}
# By name: the suffix, the function that creates the file, and the libraries that read and write it.
FORMATS = {
    "PLY, binary": ("ply", phytomer.write, PLY_LIBRARIES, {"trimesh": write_trimesh}),
    "PLY, ASCII": ("ply", write_ascii_ply, PLY_LIBRARIES, {}),
    **{
        f"Text, .{suffix}": (
            suffix,
            phytomer.write,
            {"Polars": partial(read_polars, separator=separator)},
            {"Polars": partial(write_polars, separator=separator)},
        )
        for suffix, separator in (("txt", " "), ("csv", ","))
    },
    **{
        f"Text, {name}": (
            "csv",
            partial(write_polars, quote_style=quote_style, **options),
            {"Polars": partial(read_polars, schema_overrides=FLOAT_SCHEMA, **options)},
            {},
        )
        for name, quote_style, options in (
            ("decimal commas", "necessary", {"separator": ";", "decimal_comma": True}),
            ("quoted", "always", {}),
            ("quoted decimal commas", "necessary", {"decimal_comma": True}),
        )
    },
    "LAS": ("las", phytomer.write, *LASPY),
    "LAZ": ("laz", phytomer.write, *LASPY),
    **{
        f"PCD, {encoding.value}": ("pcd", partial(write_pcd, encoding=encoding), PCD_LIBRARIES, {})
        for encoding in (Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED)
    },
    "E57": ("e57", write_e57, {"pye57": read_pye57}, {}),
    "Text, .txt.gz": ("txt.gz", write_gzip, {"Polars": partial(read_polars, separator=" ")}, {}),
    "ZIP of a PLY": ("zip", write_zip, {"zipfile, trimesh": read_zip}, {}),
    "NumPy, .npy": ("npy", write_numpy, {"NumPy": read_npy}, {}),
    "NumPy, .npz": ("npz", write_numpy, {"NumPy": read_npz}, {}),
    "Gaussian splat PLY": ("ply", write_splat, {"trimesh": read_trimesh_splat}, {}),
}
# By name: the suffix, and trimesh's export options.
MESH_FORMATS = {
    "GLB, textured": ("glb", {}),
    "STL, binary": ("stl", {}),
    "STL, ASCII": ("stl", {"file_type": "stl_ascii"}),
    "PLY mesh": ("ply", {}),
    "OBJ mesh": ("obj", {}),
}


def compare_times(
    libraries: dict[str, Callable], function: Callable, repeat_count: int, *arguments: object
) -> list[str]:
    """Return the milliseconds of phytomer's `function`, the fastest library and the time ratio.

    Libraries slower than `MAX_SLOWDOWN` times the fastest are removed from `libraries`.
    """
    best_times = dict.fromkeys(["phytomer", *libraries], np.inf)
    # Interleave the candidates, since host speed drifts; repeat each in a row to warm the caches.
    for name, candidate in ROUND_COUNT * [("phytomer", function), *libraries.items()]:
        for _ in range(repeat_count):
            start = time.process_time()
            candidate(*arguments)
            best_times[name] = min(best_times[name], time.process_time() - start)
    fastest = min(libraries, key=best_times.get)
    for name in [n for n in libraries if best_times[n] > MAX_SLOWDOWN * best_times[fastest]]:
        del libraries[name]
    ratio = best_times["phytomer"] / best_times[fastest]
    return [f"{1000 * best_times['phytomer']:.1f}", fastest, f"{ratio:.2f}"]


def measure_cloud_formats(names: list[str], directory: Path) -> Iterator[list[object]]:
    """Yield a table row for reading each of the formats `names`, and one for writing it."""
    clouds = {count: simulate_cloud(count) for count in REPEATS_BY_POINT_COUNT}
    for name in names:
        suffix, create_file, readers, writers = FORMATS[name]
        readers, writers, output_path = dict(readers), dict(writers), directory / f"copy.{suffix}"
        paths = [directory / f"{count}.{suffix}" for count in REPEATS_BY_POINT_COUNT]
        read_cells, write_cells = [], []
        for path, (count, repeat_count) in zip(paths, REPEATS_BY_POINT_COUNT.items(), strict=True):
            create_file(path, clouds[count])
            read_cells += compare_times(readers, phytomer.read, repeat_count, path)
            if writers:
                arguments = output_path, clouds[count]
                write_cells += compare_times(writers, phytomer.write, repeat_count, *arguments)
        command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *paths, *[output_path] * bool(writers)]
        peak_megabytes = subprocess.check_output(command, text=True).split()
        yield [name, "read", *read_cells, peak_megabytes[0]]
        if writers:
            yield [name, "write", *write_cells, peak_megabytes[1]]


def measure_mesh_formats(names: list[str], directory: Path) -> Iterator[list[object]]:
    """Yield a table row for reading each of the mesh formats `names`."""
    for name in names:
        suffix, options = MESH_FORMATS[name]
        row, libraries = [name], {"trimesh": sample_trimesh, "Open3D": sample_open3d}
        for vertex_count, repeat_count in REPEATS_BY_VERTEX_COUNT.items():
            mesh, path = build_mesh(vertex_count, suffix == "glb"), directory / f"mesh.{suffix}"
            mesh.export(path, **options)
            sample_count = len(phytomer.read(path)) - len(mesh.vertices)
            arguments = repeat_count, path, sample_count
            row += compare_times(libraries, lambda path, _: phytomer.read(path), *arguments)
        yield row


def format_size_headers(sizes: Iterable[int], noun: str) -> list[str]:
    return [c for size in sizes for c in (f"{size:,} {noun}, ms", "Fastest library", "Ratio")]


def main(names: list[str] | None = None) -> None:
    """Print the tables for the formats `names`, or for all formats."""
    names = names or [*FORMATS, *MESH_FORMATS]
    with tempfile.TemporaryDirectory() as directory:
        header = [
            "Format",
            "Job",
            *format_size_headers(REPEATS_BY_POINT_COUNT, "points"),
            "Peak MB",
        ]
        rows = measure_cloud_formats([name for name in names if name in FORMATS], Path(directory))
        print_table("Reading and writing", header, rows)
        header = ["Format", *format_size_headers(REPEATS_BY_VERTEX_COUNT, "vertices")]
        rows = measure_mesh_formats([n for n in names if n in MESH_FORMATS], Path(directory))
        print_table("Reading meshes", header, rows)
