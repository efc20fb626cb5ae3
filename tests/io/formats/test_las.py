import laspy
import numpy as np
import pyproj
import pytest
from laspy.vlrs.known import GeoKeyDirectoryVlr, GeoKeyEntryStruct, WktCoordinateSystemVlr

import phytomer
from tests.helpers import read_table, run_cli

FOOT, US_FOOT = 0.3048, 1200 / 3937
METERS = np.random.default_rng(0).random((200, 3))
LOCAL_WKT = 'LOCAL_CS["Local",LOCAL_DATUM["Local",0],UNIT["unit",{}]]'


def write_las(path, points, crs=None, scales=(1e-4,) * 3, point_format=6, **dimensions):
    """Write `points` with a `crs`: a dict of GeoTIFF keys, WKT, or an EPSG string."""
    header = laspy.LasHeader(version="1.4", point_format=point_format)
    header.scales, header.offsets = np.array(scales), points.min(axis=0)
    if isinstance(crs, dict):
        header.vlrs.append(record := GeoKeyDirectoryVlr())
        record.geo_keys = [GeoKeyEntryStruct(key, 0, 1, value) for key, value in crs.items()]
        record.geo_keys_header.number_of_keys = len(crs)
    elif crs:
        wkt = pyproj.CRS(crs).to_wkt("WKT1_GDAL") if crs.startswith("EPSG") else crs
        header.vlrs.append(WktCoordinateSystemVlr(wkt))
    las = laspy.LasData(header)
    las.x, las.y, las.z = points.T
    for name, values in dimensions.items():
        las[name] = values
    las.write(path)
    return path


@pytest.mark.parametrize(
    ("crs", "units", "horizontal", "vertical"),
    [
        ("EPSG:32618", "m", 1, 1),
        ("EPSG:2260", "us-ft", US_FOOT, US_FOOT),
        ("EPSG:2222", "ft", FOOT, FOOT),
        ("EPSG:26918+6360", "m", 1, US_FOOT),
        ("EPSG:2260+5703", "us-ft", US_FOOT, 1),
        ("EPSG:2314", "m", 0.3047972654, 0.3047972654),
        (LOCAL_WKT.format(0.001), "mm", 0.001, 0.001),
        ({1024: 1, 3072: 2260}, "us-ft", US_FOOT, US_FOOT),
        ({1024: 1, 3072: 26918, 4096: 6360}, "m", 1, US_FOOT),
        ({1024: 1, 3072: 26918, 3076: 9002, 4096: 5703, 4099: 9002}, "ft", FOOT, FOOT),
        ({1024: 1, 2048: 4269, 3072: 32767, 3076: 9003, 4099: 9001}, "us-ft", US_FOOT, 1),
    ],
)
def test_crs_gives_isotropic_points_in_known_units(tmp_path, crs, units, horizontal, vertical):
    coordinates = METERS / [horizontal, horizontal, vertical]
    cloud = phytomer.read(write_las(tmp_path / "a.las", coordinates, crs))
    unit_length = {"m": 1, "mm": 0.001, "ft": FOOT, "us-ft": US_FOOT}[units]
    assert cloud.units == units and np.allclose(cloud.points * unit_length, METERS, atol=1e-4)
    phytomer.write(tmp_path / "b.las", cloud)
    assert np.array_equal(laspy.read(tmp_path / "b.las").xyz, laspy.read(tmp_path / "a.las").xyz)


@pytest.mark.parametrize("crs", ["EPSG:4326", {1024: 2, 2048: 4326}])
def test_degrees_are_converted_to_meters(tmp_path, crs):
    east, north, up = (METERS * 20).T
    longitudes, latitudes = pyproj.Proj(proj="aeqd", lat_0=52, lon_0=-3)(east, north, inverse=True)
    points = np.column_stack([longitudes, latitudes, up])
    cloud = phytomer.read(write_las(tmp_path / "a.las", points, crs, (1e-10, 1e-10, 1e-4)))
    assert cloud.units == "m"
    assert np.allclose(cloud.points - cloud.points[0], 20 * (METERS - METERS[0]), atol=1e-3)


@pytest.mark.parametrize("crs", [None, "not WKT", LOCAL_WKT.format(1), "EPSG:4326", {1024: 1}])
def test_absent_or_unreliable_crs_leaves_the_units_unknown(tmp_path, crs):
    cloud = phytomer.read(write_las(tmp_path / "a.las", METERS, crs))
    assert cloud.units is None and np.allclose(cloud.points, METERS, atol=1e-4)


def test_header_units_reach_the_tables_and_survive_in_the_output(tmp_path, maize):
    points = maize.cloud.points / [100, 100, 100 * US_FOOT] + [500_000, 4_400_000, 300]
    path = write_las(tmp_path / "a.las", points, "EPSG:26918+6360")
    expected = phytomer.segment(maize.cloud, units="cm").traits
    assert run_cli("segment", path, "-o", tmp_path / "out").exit_code == 0
    assert run_cli("measure", tmp_path / "out", "-o", tmp_path / "again").exit_code == 0
    for directory in ("out", "again"):
        (row,) = read_table(tmp_path / directory / "plants.csv")
        assert row["unit"] == "cm" and float(row["base_z"]) == pytest.approx(300, abs=0.05)
        for name in ("height", "width", "leaf_area"):
            assert float(row[name]) == pytest.approx(expected[name], rel=0.03)
    assert run_cli("segment", path, "--units", "mm", "-o", tmp_path / "wrong").exit_code == 1
    (row,) = read_table(tmp_path / "wrong/plants.csv")
    assert row["status"] == "failed" and "header says m" in row["message"]


@pytest.mark.parametrize("point_format", [1, 6])
def test_withheld_points_are_dropped(tmp_path, point_format):
    withheld = np.arange(200) % 10 == 0
    path = write_las(tmp_path / "a.las", METERS, point_format=point_format, withheld=withheld)
    assert np.allclose(phytomer.read(path).points, METERS[~withheld], atol=1e-4)


@pytest.mark.parametrize("factor", [1, 256, 257])
def test_widened_8_bit_colors_are_narrowed(tmp_path, factor):
    channels = {"red": 40, "green": 160, "blue": 60}
    channels = {name: np.full(200, value * factor) for name, value in channels.items()}
    path = write_las(tmp_path / "a.las", METERS, point_format=7, **channels)
    assert (phytomer.read(path).colors == [40, 160, 60]).all()


@pytest.mark.parametrize("colors", [None, np.zeros((200, 3), np.uint8)])
def test_output_sets_the_wkt_bit(tmp_path, colors):
    phytomer.write(path := tmp_path / "a.las", phytomer.Cloud(METERS, colors))
    header = laspy.read(path).header
    assert header.point_format.id in (6, 7) and header.global_encoding.wkt


@pytest.mark.parametrize(("name", "height"), [("feet", 45), ("z-feet", 51), ("degrees", 45)])
def test_shared_cases_have_the_expected_height(data, name, height):
    plant = phytomer.segment(phytomer.read(data / f"cases/{name}.las"))
    assert plant.status == "ok" and plant.traits["height"] == pytest.approx(height, rel=0.02)
