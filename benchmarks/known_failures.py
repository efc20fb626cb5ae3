"""The faults that the manual lists under "What still fails": is each result right, or not `ok`?"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

import phytomer
from benchmarks.common import DATA_DIRECTORY, MAIZE_SETS, LabelledScan, load_scans, print_table
from benchmarks.hard_inputs import normalize_scan
from phytomer.cloud import NOT_PLANT, Organ
from phytomer.geometry.curves import build_tube_grid
from phytomer.simulate.scan_artifacts import sample_rotation
from phytomer.simulate.scans import SimulatedPlant
from phytomer.simulate.surfaces import Surface, sample_surfaces, spherical_to_cartesian
from phytomer.training.shoots.simulation import build_tillers

SEEDS = range(7000, 7008)
# The relative errors within which a rapeseed result is right.
TOLERANCES = {"silique_count": 0.05, "height": 0.05, "branch_count": 0, "width": 0.15}

type Scan = tuple[np.ndarray, SimulatedPlant]
# A fault's name, whether the result is right, and whether it is `ok`.
type Outcome = tuple[str, bool, bool]


def simulate_scan(seed: int, **options: Any) -> Scan:
    """Return the points of a rapeseed plant simulated with `options`, and its ground truth."""
    plant = phytomer.simulate_rapeseed(seed, siliques=90, branches=3, **options)
    return plant.cloud.points, plant


def simulate_staked_scan(
    seed: int,
    distance: float = 4,
    bend: float = 0,
    taper: float = 0,
    height_fraction: float | None = None,
) -> Scan:
    """Return a scan with a stake whose base is `distance` cm from the stem's.

    `bend` is the stake's deflection in heights, and `taper` the fraction of its radius lost at the
    top. `height_fraction` is of the plant's height, by default from 0.7 to 1.2.
    """
    (points, plant), rng = simulate_scan(seed), np.random.default_rng(seed)
    height = plant.traits["height"] * (height_fraction or rng.uniform(0.7, 1.2))
    direction, fractions = spherical_to_cartesian(np.pi / 2, rng.uniform(0, 7)), np.linspace(0, 1)
    axis = np.outer(distance + bend * height * fractions**2, direction)
    axis[:, 2] = height * fractions
    radii = rng.uniform(0.25, 0.5) * (1 - taper * fractions)
    stake = Surface(build_tube_grid(axis, radii, direction, 1), Organ.NOT_PLANT, NOT_PLANT)
    point_count = int(stake.compute_patch_areas().sum() / 0.08**2)
    stake_points = rng.normal(sample_surfaces([stake], point_count, rng).points, 0.02)
    return np.vstack([points, stake_points]), plant


RAPESEED_FAULTS: dict[str, Callable[[int], Scan]] = {
    "None": simulate_scan,
    "A bent stake": partial(simulate_staked_scan, bend=0.06),
    "A tapered stake": partial(simulate_staked_scan, taper=0.5),
    "A stake tied to the stem": partial(simulate_staked_scan, distance=0.8),
    "The stick of a label": partial(simulate_staked_scan, height_fraction=0.2),
    "Two gaps for each silique": partial(simulate_scan, holes=2),
    "One view": partial(simulate_scan, views=1),
    "Thickened by 0.1 widths": partial(simulate_scan, thickening=0.1),
    "Thickened by 0.25 widths": partial(simulate_scan, thickening=0.25),
    "Thickened by 0.6 widths": partial(simulate_scan, thickening=0.6),
    "Noise of 0.3 widths": partial(simulate_scan, noise=0.3),
    "Ten leaves": partial(simulate_scan, leaves=10),
}


def get_rapeseed_traits(plant: phytomer.Plant | SimulatedPlant) -> dict[str, Any]:
    """Return the traits of `plant`, with the median `width` of its siliques."""
    widths = [row["width"] for row in plant.organs if row["organ"] == "silique" and row["width"]]
    return plant.traits | {"width": np.median(widths or 0)}


def evaluate_rapeseed_faults() -> Iterator[Outcome]:
    cases = [(name, simulate, "auto") for name, simulate in RAPESEED_FAULTS.items()]
    for name, simulate, method in [
        *cases,
        ("None, `--method published`", simulate_scan, "published"),
    ]:
        for seed in SEEDS:
            points, ground_truth = simulate(seed)
            rotation = sample_rotation(np.random.default_rng(seed))
            plant = phytomer.count_siliques(points @ rotation, method, units="cm")
            actual, expected = map(get_rapeseed_traits, (plant, ground_truth))
            is_right = all(
                abs((actual[trait] or 0) / expected[trait] - 1) <= tolerance
                for trait, tolerance in TOLERANCES.items()
            )
            yield name, is_right, plant.status == "ok"


def is_segmented_ok(scan: LabelledScan, **options: str) -> bool:
    """Return whether `scan`, in a random pose, gets the status `ok`."""
    try:
        rotated = scan.rotate_randomly(np.random.default_rng(len(scan.points)))
        return rotated.segment(**options).status == "ok"
    except phytomer.CloudError:
        return False


def generate_unsupported_shoots() -> Iterator[tuple[str, LabelledScan, str]]:
    """Yield the name of a fault, a scan that has it, and its crop. No result for these is right."""
    scans = list(map(normalize_scan, load_scans(MAIZE_SETS)))
    for scan in scans:
        heights = scan.points[:, 2] / scan.points[:, 2].max()
        for fraction in (0.1, 0.3):
            name = f"Maize without the top {fraction:.0%} of its height"
            yield name, scan.select_points(heights < 1 - fraction), "maize"
    for first, second in pairwise(scans[::3]):
        points = np.vstack([first.points, second.points + np.array([25, 5, 0])])
        yield "Two maize plants", LabelledScan(first.name, points, points[:, 0]), "maize"
    for path in sorted((DATA_DIRECTORY / "siliques/no-pods").iterdir()):
        points = phytomer.read(path).points
        yield "Rapeseed before podding", LabelledScan("", points, points[:, 0]), "other"
    for seed in range(7000, 7030):
        rng = np.random.default_rng(seed)
        points, _, instance = sample_surfaces(build_tillers(rng), 20_000, rng)
        yield "Simulated tillers", LabelledScan("", points, instance), "wheat"


def print_outcomes(title: str, outcomes: Iterable[Outcome]) -> None:
    flags = defaultdict(list)
    for name, is_right, is_ok in outcomes:
        flags[name].append((1, is_right, not is_ok, is_ok and not is_right))
    rows = ([name, *np.sum(values, axis=0)] for name, values in flags.items())
    print_table(title, ["Fault", "Scans", "Right", "Not `ok`", "Wrong and `ok`"], rows)


def main() -> None:
    shoots = generate_unsupported_shoots()
    outcomes = ((name, False, is_segmented_ok(scan, crop=crop)) for name, scan, crop in shoots)
    print_outcomes("Known failures of `segment`", outcomes)
    print_outcomes("Known failures of `count`", evaluate_rapeseed_faults())
