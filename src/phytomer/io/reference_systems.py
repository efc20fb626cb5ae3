"""The axis units of a LAS coordinate reference system (CRS), from OGC WKT or GeoTIFF keys."""

import math
from functools import cache
from typing import NamedTuple

import laspy
import numpy as np
import pyproj
from laspy.vlrs.known import GeoKeyDirectoryVlr, WktCoordinateSystemVlr

from phytomer.cloud import AxisTransform, Cloud
from phytomer.settings.base import CM_PER_UNIT

# GeoTIFF key identifiers (OGC 19-008r4), and the model type of latitude and longitude.
MODEL_TYPE_KEY, GEOGRAPHIC_CRS_KEY, PROJECTED_CRS_KEY, LINEAR_UNITS_KEY = 1024, 2048, 3072, 3076
VERTICAL_CRS_KEY, VERTICAL_UNITS_KEY, GEOGRAPHIC_MODEL = 4096, 4099, 2
# About 5 km. No plot is wider, so such coordinates are lengths under an incorrect CRS.
MAX_EXTENT_DEGREES = 0.05


class AxisUnits(NamedTuple):
    """Metres per coordinate unit, or None where undeclared."""

    horizontal: float | None = None
    vertical: float | None = None
    radians_per_unit: float | None = None
    """Set in place of `horizontal` if x and y are longitude and latitude."""


def apply_declared_units(cloud: Cloud, header: laspy.LasHeader) -> None:
    """Set `cloud.units` from the CRS in `header`, in place.

    If the axes do not share a unit of `CM_PER_UNIT`, the points are rescaled to one, and
    `cloud.file_transform` maps them back.
    """
    horizontal, vertical, radians_per_unit = _parse_header(header)
    origin = np.zeros(3)
    if radians_per_unit:
        low, high = np.array([(axis.min(), axis.max()) for axis in cloud.points.T]).T
        origin[:2] = (low[:2] + high[:2]) / 2
        latitude = origin[1] * radians_per_unit
        extent = math.degrees((high - low)[:2].max() * radians_per_unit)
        if extent > MAX_EXTENT_DEGREES or abs(latitude) >= math.pi / 2:
            return
        east, north = _compute_meters_per_radian(latitude)
        meters = np.array([east * radians_per_unit, north * radians_per_unit, vertical or 1.0])
    elif horizontal:
        meters = np.array([horizontal, horizontal, vertical or horizontal])
    else:
        return
    cloud.units = next(
        (name for name, cm in CM_PER_UNIT.items() if math.isclose(cm / 100, horizontal or 0)), "m"
    )
    scales = CM_PER_UNIT[cloud.units] / 100 / meters
    if not np.allclose(scales, 1, rtol=1e-5):  # The two definitions of the foot differ by 2e-6.
        cloud.file_transform = AxisTransform(tuple(scales.tolist()), tuple(origin.tolist()))
        cloud.points = (cloud.points - origin) / scales


def _compute_meters_per_radian(latitude: float) -> tuple[float, float]:
    """Return the eastward and northward scale of the WGS 84 ellipsoid at `latitude` (radians)."""
    ellipsoid = pyproj.Geod(ellps="WGS84")
    factor = 1 - ellipsoid.es * math.sin(latitude) ** 2
    normal_radius = ellipsoid.a / math.sqrt(factor)
    return normal_radius * math.cos(latitude), normal_radius * (1 - ellipsoid.es) / factor


def _parse_header(header: laspy.LasHeader) -> AxisUnits:
    """Return the units of the first usable CRS record. The WKT bit decides which kind is first."""
    records = [*header.vlrs, *(header.evlrs or [])]
    from_wkt = [_parse_crs(r.string) for r in records if isinstance(r, WktCoordinateSystemVlr)]
    from_keys = [_parse_geo_keys(r) for r in records if isinstance(r, GeoKeyDirectoryVlr)]
    candidates = from_wkt + from_keys if header.global_encoding.wkt else from_keys + from_wkt
    usable = [units for units in candidates if units.horizontal or units.radians_per_unit]
    vertical = next((units.vertical for units in candidates if units.vertical), None)
    return usable[0]._replace(vertical=vertical) if usable else AxisUnits()


@cache
def _parse_crs(definition: str | int) -> AxisUnits:
    """Return the units of `definition`, WKT or an EPSG code; none if PROJ cannot parse it."""
    try:
        crs = pyproj.CRS(definition)
    except pyproj.exceptions.CRSError:
        return AxisUnits()
    factors = {
        axis.direction in ("up", "down"): axis.unit_conversion_factor for axis in crs.axis_info
    }
    horizontal, vertical = factors.get(False), factors.get(True)
    if crs.is_geographic:
        return AxisUnits(None, vertical, horizontal)
    # Photogrammetry programs write a local CRS in metres by default, even for an unscaled cloud.
    return (
        AxisUnits() if crs.is_engineering and horizontal == 1 else AxisUnits(horizontal, vertical)
    )


def _parse_geo_keys(record: GeoKeyDirectoryVlr) -> AxisUnits:
    """Return the units that GeoTIFF keys declare. A unit key overrides that of the CRS code."""
    keys = {key.id: key.value_offset for key in record.geo_keys if not key.tiff_tag_location}
    unit_lengths = _load_linear_units()
    vertical = unit_lengths.get(keys.get(VERTICAL_UNITS_KEY, 0))
    vertical = vertical or _parse_crs(keys.get(VERTICAL_CRS_KEY, 0)).vertical
    projected = _parse_crs(keys.get(PROJECTED_CRS_KEY, 0))
    if keys.get(MODEL_TYPE_KEY) == GEOGRAPHIC_MODEL and not projected.horizontal:
        projected = _parse_crs(keys.get(GEOGRAPHIC_CRS_KEY, 0))
        return projected._replace(vertical=vertical)
    horizontal = unit_lengths.get(keys.get(LINEAR_UNITS_KEY, 0), projected.horizontal)
    return AxisUnits(horizontal, vertical, None if horizontal else projected.radians_per_unit)


@cache
def _load_linear_units() -> dict[int, float]:
    """Return the length in metres of each linear unit, by EPSG code."""
    units = pyproj.database.get_units_map("EPSG", "linear").values()
    return {int(unit.code): unit.conv_factor for unit in units}
