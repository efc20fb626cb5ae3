"""ASPRS LAS and its compressed form LAZ, through laspy."""

from copy import deepcopy
from pathlib import Path
from typing import BinaryIO

import laspy
import numpy as np
from laspy.point.dims import COMPOSED_FIELDS

from phytomer.cloud import Cloud
from phytomer.errors import CloudError
from phytomer.io.columns import (
    AXES,
    COLORS,
    build_cloud,
    check_point_count,
    check_truncation,
    extract_columns,
    select_rows,
)

# LAS stores coordinates as int32 multiples of a scale; this leaves a margin below 2**31.
MAX_SCALED_EXTENT = 2e9
MAX_NAME_BYTES = 32
CHUNK_POINTS, BLOCK_RECORDS = 100_000, 64
# The user IDs of the variable-length records that hold a coordinate reference system.
CRS_USER_IDS = ("LASF_Projection", "liblas")
# For each point format without RGB, the format that adds it.
RGB_POINT_FORMATS = {0: 2, 1: 3, 4: 5, 6: 7, 9: 10}
# Point formats from this one on require the WKT bit of the global encoding.
FIRST_WKT_POINT_FORMAT = 6


def read_cloud(path: Path) -> Cloud:
    """Read the points that are not withheld, with every dimension but all-zero standard ones."""
    with laspy.open(path) as reader:
        header = reader.header
        check_point_count(header.point_count)
        if not header.are_points_compressed:
            data_size = max(path.stat().st_size - header.offset_to_point_data, 0)
            check_truncation(data_size // header.point_format.size, header.point_count)
        elif header.point_count > path.stat().st_size:
            # Real scans take over a byte a point: count the records before allocating them all.
            check_truncation(sum(map(len, reader.chunk_iterator(CHUNK_POINTS))), header.point_count)
            reader.seek(0)
        records = reader.read_points(header.point_count)
    columns = {axis: np.asarray(records[axis]) for axis in AXES}
    nonzero_names = _find_nonzero_dimensions(records)
    nonzero_names |= {*COLORS} if nonzero_names & {*COLORS} else set()
    for dimension in list(header.point_format.dimensions)[3:]:
        if dimension.name in nonzero_names or not dimension.is_standard:
            name, values = dimension.name, np.asarray(records[dimension.name])
            if values.ndim > 1:
                columns |= {f"{name}_{i}": column for i, column in enumerate(values.T)}
            else:
                columns[name] = values
    if "withheld" in nonzero_names:  # The specification treats these points as deleted.
        columns = select_rows(columns, columns.pop("withheld") == 0)
    cloud = build_cloud(columns)
    if cloud.colors is not None and cloud.colors.dtype == np.uint16:
        low_bytes, high_bytes = cloud.colors.astype(np.uint8), (cloud.colors >> 8).astype(np.uint8)
        if np.array_equal(low_bytes, high_bytes) or not low_bytes.any():
            cloud.colors = high_bytes  # 8-bit colours that were multiplied by 257 or 256.
    cloud.las_header = header
    if _get_crs_records(header):
        from phytomer.io.reference_systems import apply_declared_units

        apply_declared_units(cloud, header)
    return cloud


def write_cloud(file: BinaryIO, cloud: Cloud, suffix: str) -> None:
    """Write LAS 1.4. A cloud that was read from LAS keeps its CRS, scales and offsets."""
    if not np.isfinite(cloud.points).all():
        raise CloudError("LAS cannot hold points that are NaN or infinite")
    points = cloud.points
    if cloud.las_header is not None and cloud.file_transform:
        points = cloud.file_transform.apply(points)
    header = _build_header(points, cloud.las_header, cloud.colors is not None)
    dimensions = {dimension.name: dimension for dimension in header.point_format.dimensions}
    standard: dict[str, np.ndarray] = dict(zip(AXES, points.T, strict=True))
    extra: dict[str, np.ndarray] = {}
    for name, values in list(extract_columns(cloud).items())[3:]:
        if name in COLORS and cloud.colors is not None:
            standard[name] = values * np.uint16(257 if values.dtype == np.uint8 else 1)
        elif name in dimensions and name not in "XYZ" and _is_storable(values, dimensions[name]):
            standard[name] = values.astype(dimensions[name].dtype or np.uint8)
        else:
            name = f"scalar_{name}" if name in dimensions else name
            name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
            extra[f"field_{len(extra)}" if name in extra else name] = values
    header.add_extra_dims([laspy.ExtraBytesParams(name, v.dtype) for name, v in extra.items()])
    records = laspy.ScaleAwarePointRecord.zeros(len(cloud), header=header)
    for name, values in (standard | extra).items():
        records[name] = values
    laspy.LasData(header, records).write(file, do_compress=suffix == ".laz")


def _get_crs_records(header: laspy.LasHeader) -> list[laspy.VLR]:
    return [r for r in (*header.vlrs, *(header.evlrs or [])) if r.user_id in CRS_USER_IDS]


def _find_nonzero_dimensions(records: laspy.ScaleAwarePointRecord) -> set[str]:
    """Return the dimensions with a bit set in any record, by one blockwise bitwise OR."""
    size, blocked_count = records.array.itemsize, len(records) // BLOCK_RECORDS * BLOCK_RECORDS
    raw = records.array.view(np.uint8).reshape(-1, size)
    block = np.bitwise_or.reduce(raw[:blocked_count].reshape(-1, BLOCK_RECORDS * size))
    remaining = np.vstack([block.reshape(BLOCK_RECORDS, size), raw[blocked_count:]])
    union = np.bitwise_or.reduce(remaining).view(records.array.dtype)[0]
    composed = COMPOSED_FIELDS[records.point_format.id]
    flags = {flag.name for byte in composed for flag in composed[byte] if union[byte] & flag.mask}
    return flags | {name for name in union.dtype.names if union[name].shape or union[name]}


def _build_header(
    points: np.ndarray, source: laspy.LasHeader | None, has_colors: bool
) -> laspy.LasHeader:
    """Build a header for (N, 3) `points`, on the grid of the `source` header if they lie on it."""
    point_format = FIRST_WKT_POINT_FORMAT if source is None else source.point_format.id
    if has_colors:
        point_format = RGB_POINT_FORMATS.get(point_format, point_format)
    header = laspy.LasHeader(version="1.4", point_format=point_format)
    if len(points):
        low, high = np.array([(column.min(), column.max()) for column in points.T]).T
        extents = np.full(3, (high - low).max())
        if source is not None:  # Its axes may differ in unit, such as degrees and metres.
            extents = np.where(high > low, high - low, extents)
        scales = 10 ** np.ceil(np.log10(np.where(extents, extents, 1) / MAX_SCALED_EXTENT))
        header.offsets, header.scales = (low / scales).round() * scales, scales
    if source is not None:
        header.global_encoding = deepcopy(source.global_encoding)
        header.vlrs.extend(deepcopy(_get_crs_records(source)))
        scaled = (points - source.offsets) / source.scales
        if np.abs(scaled).max(initial=0) < 2**31 and np.allclose(scaled, scaled.round(), 0, 1e-3):
            header.offsets, header.scales = source.offsets, source.scales
    if point_format >= FIRST_WKT_POINT_FORMAT:
        header.global_encoding.wkt = True
    return header


def _is_storable(values: np.ndarray, dimension: laspy.DimensionInfo) -> bool:
    """Return whether the standard `dimension` represents `values` exactly."""
    is_in_range = np.all((values >= dimension.min) & (values <= dimension.max))
    is_float = dimension.kind == laspy.DimensionKind.FloatingPoint
    return bool(is_in_range and (is_float or np.all(values % 1 == 0)))
