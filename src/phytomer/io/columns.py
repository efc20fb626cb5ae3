"""Conversion between a `Cloud` and named per-point columns, and the limits that readers share."""

from collections.abc import Sequence

import numpy as np

from phytomer.cloud import Cloud, find_finite_points
from phytomer.errors import ReadError

# Ten times a large plot scan. Readers reject a larger count before they allocate memory.
MAX_POINTS = 200_000_000
# Twice the bands of a hyperspectral camera.
MAX_COLUMNS = 2000
AXES, COLORS, NORMALS = ("x", "y", "z"), ("red", "green", "blue"), ("nx", "ny", "nz")
COLOR_NAMES = (COLORS, ("r", "g", "b"), ("rf", "gf", "bf"), tuple(f"diffuse_{c}" for c in COLORS))

type Columns = dict[str, np.ndarray]


def check_point_count(point_count: int) -> None:
    """Raise `ReadError` if `point_count` is negative or exceeds `MAX_POINTS`."""
    if not 0 <= point_count <= MAX_POINTS:
        raise ReadError(f"it claims {point_count:,} points, and the limit is {MAX_POINTS:,}")


def check_column_count(column_count: int) -> None:
    """Raise `ReadError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise ReadError(f"it has {column_count:,} values a point, and the limit is {MAX_COLUMNS:,}")


def check_truncation(actual_count: int, declared_count: int) -> None:
    """Raise `ReadError` if a file holds fewer points than its header declares."""
    if actual_count < declared_count:
        raise ReadError(
            f"the file is truncated: it holds {actual_count:,} of its {declared_count:,} points"
        )


def find_axis_names(columns: Columns) -> list[str]:
    """Return the keys of the x, y and z `columns`, matched case-insensitively."""
    names = {name.lower(): name for name in reversed(columns)}
    if missing := [axis for axis in AXES if axis not in names]:
        raise ReadError(f"it has no {' or '.join(missing)}; its columns are {', '.join(columns)}")
    return [names[axis] for axis in AXES]


def infer_column_names(
    table: Sequence[np.ndarray], has_intensity: bool = False, stride: int = 1
) -> list[str]:
    """Name the columns of a headerless `table`: x, y, z, then normals or colours by value range.

    `has_intensity` names the fourth column. Value ranges are taken from every `stride`-th row.
    """
    row_numbers = table[0][: len(table[0]) // stride]
    if len(table) > 3 and len(row_numbers) > 9 and (np.diff(row_numbers) == 1).all():
        raise ReadError("its first column is a row index; add a header such as 'id x y z'")
    names = [*AXES, *(f"column_{i + 1}" for i in range(3, len(table)))]
    index = 3
    if has_intensity:
        names[index], index = "intensity", 4
    while index + 3 <= len(table):
        triple = np.array([column[::stride] for column in table[index : index + 3]], np.float64)
        triple[np.isnan(triple)] = 0
        low, high = triple.min(initial=0), triple.max(initial=0)
        is_unit_length = np.abs(np.einsum("ij,ij->j", triple, triple) - 1) < 0.02
        is_color = low >= 0 and (high <= 1 or (high <= 255 and (triple == triple.round()).all()))
        if "nx" not in names and np.count_nonzero(is_unit_length) > 0.9 * len(is_unit_length):
            names[index : index + 3], index = NORMALS, index + 3
        elif "red" not in names and is_color:
            names[index : index + 3], index = COLORS, index + 3
        else:
            index += 1
    return names


def build_cloud(columns: Columns, points: np.ndarray | None = None) -> Cloud:
    """Build a cloud from `columns` without its non-finite rows; unrecognised ones become fields.

    If the x, y and z columns are already available as (N, 3) `points`, they are not stacked again.
    """
    fields = dict(columns)
    axes = [fields.pop(name) for name in find_axis_names(columns)]
    is_single = all(axis.dtype.kind == "f" and axis.itemsize == 4 for axis in axes)
    with np.errstate(invalid="ignore"):  # Some scanners mark a miss with a signalling NaN.
        points = np.stack(axes, axis=1, dtype=np.float64) if points is None else points
        points = make_contiguous(points).astype(np.float64, copy=False)
    row_count = len(points)
    if not np.isfinite(points).all():
        finite = find_finite_points(points)
        points, fields = points[finite], select_rows(fields, finite)
    if not len(points):
        raise ReadError("it holds no points" + (" with finite x, y and z" if row_count else ""))
    names = {name.lower(): name for name in reversed(fields)}
    channels = next((triple for triple in COLOR_NAMES if names.keys() >= {*triple}), None)
    colors = _stack_colors([fields.pop(names[name]) for name in channels]) if channels else None
    fields = {name: np.array(v, v.dtype.newbyteorder("=")) for name, v in fields.items()}
    return Cloud(points, colors, fields, row_count - len(points), is_single)


def make_contiguous(rows: np.ndarray) -> np.ndarray:
    """Return the 2D array `rows` in C order. NumPy copies short rows faster as single items."""
    if not rows.size or rows.strides[1] != rows.itemsize:
        return np.ascontiguousarray(rows)
    return np.ascontiguousarray(rows.view(f"V{rows[0].nbytes}")).view(rows.dtype)


def select_rows(columns: Columns, selection: np.ndarray) -> Columns:
    """Index each of `columns` with `selection`, a boolean mask or row indices."""
    return {name: values[selection] for name, values in columns.items()}


def extract_columns(cloud: Cloud) -> Columns:
    """Return the columns of `cloud` under unique names that contain no space or delimiter."""
    points = cloud.points
    if cloud.single_precision and np.array_equal(single := points.astype(np.float32), points):
        points = single
    columns = dict(zip(AXES, points.T, strict=True))
    if cloud.colors is not None:
        columns |= zip(COLORS, _stack_colors([*np.asarray(cloud.colors).T]).T, strict=True)
    for name, values in cloud.fields.items():
        name = "_".join(name.replace(",", " ").replace(";", " ").split()) or "field"
        while name in columns:
            name += "_"
        values = np.asarray(values)
        columns[name] = values.astype(np.uint8) if values.dtype == np.bool_ else values
    return columns


def _stack_colors(channels: list[np.ndarray]) -> np.ndarray:
    """Stack `channels` as (N, 3) uint8, or uint16 if a value exceeds 255. Scales floats in 0..1."""
    if all(channel.dtype in (np.uint8, np.uint16) for channel in channels):
        colors = np.stack(channels, axis=1)  # Stack first: a pass over strided records is slow.
        fits_uint8 = colors.dtype == np.uint16 and colors.max(initial=0) <= 255
        return colors.astype(np.uint8) if fits_uint8 else colors
    with np.errstate(over="ignore"):
        values = np.array(channels, np.float32)
    if not (values.min(initial=0) >= 0 and (maximum := values.max(initial=0)) <= 65_535):
        values = np.fmin(np.fmax(values, 0), 65_535)  # NaN becomes black.
        maximum = values.max()
    if maximum <= 1 and channels[0].dtype.kind == "f":
        values *= 255
    np.rint(values, out=values)
    return np.stack([*values.astype(np.uint16 if maximum > 255 else np.uint8)], axis=1)
