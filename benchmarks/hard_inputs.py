"""Real maize scans with a stake, and inputs that must not get the status `ok`."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull

import phytomer
from benchmarks.common import (
    CROP_SETS,
    DATA_DIRECTORY,
    MAIZE_SETS,
    LabelledScan,
    load_scans,
    print_table,
)
from phytomer.api.plot import SINGLE_PLANT_MESSAGE
from phytomer.geometry.transforms import build_frame_along_axis
from phytomer.siliques.quality_checks import NOT_IN_POD_ADVICE
from phytomer.simulate import pot_and_ground, scan_artifacts
from phytomer.simulate.surfaces import LabelledPoints, sample_surfaces, spherical_to_cartesian
from phytomer.training.augmentation import estimate_sample_spacing
from phytomer.training.shoots.dataset import compute_ground_truth_base

# The sets have mixed or unknown units, so each plant is scaled to this height in cm per leaf.
HEIGHT_PER_LEAF = 9.0
STAKE_TRAITS, STAKE_TOLERANCE = ("height", "leaf_area", "stem_diameter"), 0.1
# The radius of the spherical flip, in camera distances. A smaller one also hides visible points.
FLIP_RADIUS_RATIO = 1000

type Outcomes = dict[str, tuple[bool, bool]]


def normalize_scan(scan: LabelledScan) -> LabelledScan:
    """Return `scan` in cm, with its base at the origin and its stem along z."""
    pose = compute_ground_truth_base(scan.points, scan.ground_truth)
    points = build_frame_along_axis(scan.points, *pose).to_local(scan.points, np.float64)
    height = HEIGHT_PER_LEAF * len(np.unique(scan.ground_truth[scan.ground_truth > 1]))
    return replace(scan, points=points * height / points[scan.ground_truth > 0, 2].max())


def add_stake(scan: LabelledScan, rng: np.random.Generator) -> LabelledScan:
    """Add a stake of 6 to 12 mm diameter, 2 to 5 cm from the stem's axis, to an upright `scan`."""
    base = rng.uniform(2, 5) * spherical_to_cartesian(np.pi / 2, rng.uniform(0, 2 * np.pi))
    height = scan.points[:, 2].max() * rng.uniform(0.8, 1.25)
    stake = pot_and_ground.sample_stake(rng, base, height, rng.uniform(0.3, 0.6))
    point_count = stake.compute_patch_areas().sum() / estimate_sample_spacing(scan.points) ** 2
    points = sample_surfaces([stake], int(point_count), rng).points
    ground_truth = np.pad(scan.ground_truth, (0, len(points)))
    return replace(scan, points=np.vstack([scan.points, points]), ground_truth=ground_truth)


def find_visible_rows(scan: LabelledScan, rng: np.random.Generator) -> np.ndarray:
    """Return the rows of an upright `scan` that a camera sees, by the method of Katz et al. 2007.

    Training uses a z-buffer, so the networks have not seen this method's artifacts.
    """
    height = np.ptp(scan.points[:, 2])
    direction = spherical_to_cartesian(rng.uniform(1, 1.6), rng.uniform(0, 2 * np.pi))
    rays = scan.points - (scan.points.mean(axis=0) + 3 * height * direction)
    distances = np.linalg.norm(rays, axis=1, keepdims=True)
    flipped = rays * (2 * FLIP_RADIUS_RATIO * distances.max() / distances - 1)
    return ConvexHull(np.vstack([flipped, np.zeros(3)])).vertices[:-1]


def evaluate_maize_scan(scan: LabelledScan) -> Outcomes:
    """Return two flags for each hard input made from `scan`; `main` prints their meaning."""
    rng, scan = np.random.default_rng(len(scan.points)), normalize_scan(scan)
    clean, staked = (item.rotate_randomly(rng).segment() for item in (scan, add_stake(scan, rng)))
    has_same_count = staked.leaf_count == clean.leaf_count
    has_same_traits = all(
        abs((staked.traits[name] or 0) / clean.traits[name] - 1) <= STAKE_TOLERANCE
        for name in STAKE_TRAITS
        if clean.traits[name]
    )
    outcomes = {"stake": (has_same_count, has_same_count and has_same_traits)}
    (x, _, z), is_plant = scan.points.T, scan.ground_truth > 0
    indexed = LabelledPoints(scan.points, scan.ground_truth, np.arange(len(x)))
    spacing = estimate_sample_spacing(scan.points)
    visible_rows = scan_artifacts.keep_visible_points(indexed, 1, spacing, rng, 2).instance
    for name, selection, units, cause in (
        ("One side of a vertical plane", x < np.median(x[is_plant]), None, "cut off"),
        ("The lower half", z < np.median(z[is_plant]), None, "cut off"),
        ("The upper half", z > np.median(z[is_plant]), None, "cut off"),
        ("One view, by z-buffer", visible_rows, None, "one side"),
        ("One view, by hidden point removal", find_visible_rows(scan, rng), None, "one side"),
        ("Centimetres given as metres", slice(None), "m", "--units"),
    ):
        variant = scan.select_points(selection).rotate_randomly(rng)
        outcomes[name] = check_status(variant, cause, units=units)
    in_metres = replace(scan, points=scan.points / 100)
    return outcomes | {
        "Metres given as millimetres": check_status(in_metres, "--units", units="mm")
    }


def check_status(scan: LabelledScan, cause: str, **options: str | None) -> tuple[bool, bool]:
    """Return whether `scan` is not `ok`, and whether the message contains `cause`."""
    try:
        plant = scan.segment(**options)
    except phytomer.CloudError as error:
        return True, cause in str(error)
    return plant.status != "ok", cause in plant.message


def evaluate_twig(scan: LabelledScan) -> Outcomes:
    """Return the flags of `check_status` for the leafless plant in `scan`."""
    rotated = scan.rotate_randomly(np.random.default_rng(len(scan.points)))
    return {"Leafless soybean": check_status(rotated, "does the plant have leaves")}


def evaluate_count(scan: LabelledScan) -> Outcomes:
    """Return whether `count` on the leafy plant in `scan` is not `ok`, and names the cause."""
    try:
        message = phytomer.count_siliques(scan.points).message
    except phytomer.CloudError as error:
        message = str(error)
    return {"`count` on maize or wheat": (bool(message), NOT_IN_POD_ADVICE in message)}


def evaluate_split(scan: LabelledScan) -> Outcomes:
    """Return whether `split` on the one plant in `scan` gives no `ok` row, and names the cause."""
    try:
        plot = phytomer.split_plot(scan.points)
    except phytomer.CloudError as error:
        return {
            "`split` on one plant": (True, "single plant" in str(error) or "plot?" in str(error))
        }
    warnings = plot.split.warnings
    return {"`split` on one plant": (all(warnings), SINGLE_PLANT_MESSAGE in warnings[0])}


def main() -> None:
    twigs = (
        LabelledScan(path.stem, points := phytomer.read(path).points, np.ones(len(points), int))
        for path in sorted((DATA_DIRECTORY / "branches/soybean").glob("*.ply"))
    )
    flags = defaultdict(list)
    for evaluate, scans in (
        (evaluate_maize_scan, load_scans(MAIZE_SETS)),
        (evaluate_twig, twigs),
        (evaluate_count, load_scans([*MAIZE_SETS, "crops/wheat"])),
        (evaluate_split, load_scans(MAIZE_SETS + CROP_SETS)),
    ):
        for outcomes in map(evaluate, scans):
            for name, pair in outcomes.items():
                flags[name].append(pair)
    rows = [
        [name, len(pairs), *(f"{mean:.0%}" for mean in np.mean(pairs, axis=0))]
        for name, pairs in flags.items()
    ]
    print_table("A stake", ["Scans", "Same leaf count", "And traits within 10%"], [rows[0][1:]])
    print_table("Wrong inputs", ["Input", "Scans", "Not `ok`", "Cause named"], rows[1:])
