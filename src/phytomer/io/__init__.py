"""Point cloud input and output. Each format's module is imported only when a file needs it."""

from importlib import import_module
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from phytomer.cloud import Cloud, to_cloud
from phytomer.errors import PhytomerError, ReadError, WriteError
from phytomer.io.atomic import open_atomic

# These map a file's last suffix to its module in `phytomer.io.formats`.
TEXT_FORMATS = dict.fromkeys((".txt", ".xyz", ".asc", ".csv", ".pts"), "text")
WRITERS = {".ply": "ply", ".las": "las", ".laz": "las", **TEXT_FORMATS}
READERS = WRITERS | {
    ".xyzn": "text", ".xyzrgb": "text", ".tsv": "text",
    ".pcd": "pcd", ".e57": "e57", ".obj": "obj", ".glb": "gltf", ".gltf": "gltf", ".stl": "stl",
    ".npy": "numpy_arrays", ".npz": "numpy_arrays", ".gz": "archives", ".zip": "archives",
}  # fmt: skip
# Scan and mesh formats without a reader: the suffixes, the format's name and the remedy.
_REMEDIES = (
    (".usdz .usd .usda .usdc", "USDZ and USD", "export GLB, OBJ or PLY from the scanning app"),
    (".spz", "SPZ Gaussian splat", "export the splat as PLY"),
    (".splat .ksplat .sog", "web-viewer Gaussian splat", "export the splat as PLY"),
    (".fbx", "FBX", "export GLB, OBJ or PLY"),
    (".dae", "COLLADA", "export GLB, OBJ or PLY"),
    (".3ds", "3DS", "export GLB, OBJ or PLY"),
    (".3mf", "3MF", "export GLB, OBJ or PLY"),
    (".off", "OFF", "export GLB, OBJ or PLY"),
    (".wrl .x3d", "VRML and X3D", "export GLB, OBJ or PLY"),
    (".vtk .vtp", "VTK", "export PLY"),
    (".drc", "Draco", "export PLY or GLB without compression"),
    (".rcp .rcs", "Autodesk ReCap", "export E57 from ReCap"),
    (".fls .fws", "FARO", "export E57 or LAS from SCENE"),
    (".ptx .ptg .lgs .lgsx", "Leica", "export E57, LAS or PTS, for example with CloudCompare"),
    (".rxp .rdbx", "RIEGL", "export LAS or E57 from RiSCAN PRO"),
    (".zfs", "Z+F", "export E57 or LAS from LaserControl"),
    (".zlas", "Esri zLAS", "export LAS or LAZ"),
    (".r3d", "Record3D", "export PLY from the app"),
)
UNSUPPORTED_FORMATS = {
    suffix: f"{name} files ({suffix}) are not supported; {remedy}"
    for suffixes, name, remedy in _REMEDIES
    for suffix in suffixes.split()
}
# Enough for `columns.MAX_POINTS` points as text.
MAX_GIGABYTES = 32


def read(path: str | PathLike[str]) -> Cloud:
    """Read the point cloud or mesh at `path`, in the format that its suffix names.

    Rows with a non-finite coordinate are dropped. Every failure raises a one-line `ReadError`.
    """
    path = Path(path)
    try:
        return dispatch_reader(path)
    except PhytomerError as error:
        raise ReadError(f"{path}: {error}") from error
    except OSError as error:
        raise ReadError(f"{path}: {error.strerror or error}") from error
    except MemoryError as error:
        raise ReadError(f"{path}: there is not enough memory to read it") from error
    except ImportError:
        raise
    except Exception as error:  # The formats' libraries raise many exception types on corrupt data.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ReadError(f"{path}: the file is damaged or truncated ({cause})") from error


def dispatch_reader(path: Path) -> Cloud:
    """Validate the size and suffix of `path` and run its reader. Errors omit the path."""
    suffix = path.suffix.lower()
    if not (size := path.stat().st_size):
        raise ReadError("the file is empty")
    if suffix in UNSUPPORTED_FORMATS:
        raise ReadError(UNSUPPORTED_FORMATS[suffix])
    if suffix not in READERS:
        raise ReadError(f"the extension {suffix!r} is not supported; use {', '.join(READERS)}")
    if size > MAX_GIGABYTES * 10**9:
        raise ReadError(f"it holds {size / 10**9:.0f} GB, and the limit is {MAX_GIGABYTES} GB")
    return import_module(f"phytomer.io.formats.{READERS[suffix]}").read_cloud(path)


def write(path: str | PathLike[str], cloud: Cloud | ArrayLike) -> None:
    """Write `cloud` atomically as binary PLY, LAS, LAZ or text, by the suffix of `path`."""
    path, cloud = Path(path), to_cloud(cloud)
    suffix = path.suffix.lower()
    if suffix not in WRITERS:
        raise WriteError(
            f"{path}: the extension {suffix!r} cannot be written; use {', '.join(WRITERS)}"
        )
    with open_atomic(path) as file:
        import_module(f"phytomer.io.formats.{WRITERS[suffix]}").write_cloud(file, cloud, suffix)
