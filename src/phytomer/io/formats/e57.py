"""ASTM E57: all scans of a file, transformed by their poses."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from pye57 import ScanHeader, libe57
from pye57.utils import convert_spherical_to_cartesian

from phytomer.cloud import Cloud
from phytomer.errors import ReadError
from phytomer.io.columns import (
    AXES,
    COLORS,
    build_cloud,
    check_point_count,
    check_truncation,
    select_rows,
)

COORDINATE_FIELDS = {"cartesian": ("X", "Y", "Z"), "spherical": ("Range", "Azimuth", "Elevation")}
# The column name for each E57 point field that is read.
COLUMN_NAMES = {"intensity": "intensity"} | {f"color{name.title()}": name for name in COLORS}


def read_cloud(path: Path) -> Cloud:
    """Read and concatenate the scans, with colours and intensity if every scan has them."""
    with closing(libe57.ImageFile(str(path), "r")) as file:
        headers = [h for h in ScanHeader.from_data3d(file.root()["data3D"]) if h.point_count]
        if not headers:
            raise ReadError("it holds no points")
        check_point_count(sum(header.point_count for header in headers))
        field_names = [
            name for name in COLUMN_NAMES if all(name in header.point_fields for header in headers)
        ]
        scans = [_read_scan(file, header, field_names) for header in headers]
    if len(scans) == 1:
        return build_cloud(scans[0])
    return build_cloud({name: np.concatenate([scan[name] for scan in scans]) for name in scans[0]})


def _read_scan(file: Any, header: ScanHeader, field_names: list[str]) -> dict[str, np.ndarray]:
    """Read the valid points of one scan in the file's frame, with the fields `field_names`."""
    point_count = header.point_count
    system = "cartesian" if "cartesianX" in header.point_fields else "spherical"
    points, invalid_states = np.empty((3, point_count)), np.zeros(point_count, np.int8)
    arrays = dict(
        zip((system + component for component in COORDINATE_FIELDS[system]), points, strict=True)
    )
    arrays |= {name: np.empty(point_count, _select_dtype(header, name)) for name in field_names}
    if f"{system}InvalidState" in header.point_fields:
        arrays[f"{system}InvalidState"] = invalid_states
    buffers = libe57.VectorSourceDestBuffer()
    for name, values in arrays.items():
        buffers.append(libe57.SourceDestBuffer(file, name, values, point_count, True, True))
    with closing(header.points.reader(buffers)) as reader:
        check_truncation(reader.read(), point_count)
    if system == "spherical":
        points = convert_spherical_to_cartesian(points.T).T
    columns = dict(zip(AXES, _apply_pose(points, header.node), strict=True))
    columns |= {COLUMN_NAMES[name]: arrays[name] for name in field_names}
    return select_rows(columns, invalid_states == 0) if invalid_states.any() else columns


def _select_dtype(header: ScanHeader, name: str) -> str:
    """Return uint16 for an integer colour field, and float32 for any other field `name`."""
    node_type = libe57.StructureNode(header.points.prototype()).get(name).type()
    return "H" if name != "intensity" and node_type == libe57.NodeType.E57_INTEGER else "f"


def _apply_pose(points: np.ndarray, scan: Any) -> np.ndarray:
    """Transform (3, N) `points` by the pose of `scan`, whose components may be in any order."""
    if scan.isDefined("pose/rotation"):
        w, *axis = (scan["pose"]["rotation"][component].value() for component in "wxyz")
        skew = np.cross(np.eye(3), axis)
        squared_norm = w * w + np.dot(axis, axis)
        if skew.any():
            points = (np.eye(3) + 2 * (w * skew + skew @ skew) / squared_norm) @ points
    if scan.isDefined("pose/translation"):
        points += [[scan["pose"]["translation"][component].value()] for component in "xyz"]
    return points
