import numpy as np
import pytest

import phytomer
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import normalize_vectors
from phytomer.simulate.scan_artifacts import sample_rotation

LENGTH, WIDTH, LEAF_ANGLE, COLLAR_HEIGHT = 40, 5, np.radians(35), 20
AREA = 2 / 3 * LENGTH * WIDTH


def sample_stem(rng, angular_extent=2 * np.pi):
    angles, z = rng.uniform(0, angular_extent, 3000), rng.uniform(0, 30, 3000)
    return np.column_stack([np.cos(angles), 0.8 * np.sin(angles), z])


def sample_blade(rng, fold=0.0, roll=1e-6, point_count=3000):
    """Sample a straight blade of area `AREA`, bent isometrically by `fold` and `roll`."""
    axial, lateral = (
        rng.uniform(0, LENGTH, 2 * point_count),
        rng.uniform(-WIDTH / 2, WIDTH / 2, 2 * point_count),
    )
    in_outline = np.abs(lateral) < WIDTH / 2 * (1 - (axial / LENGTH) ** 2)
    axial, lateral = axial[in_outline, None], lateral[in_outline, None]
    tangent, normal = (
        np.array([np.sin(LEAF_ANGLE), 0, np.cos(LEAF_ANGLE)]),
        np.array([-np.cos(LEAF_ANGLE), 0, np.sin(LEAF_ANGLE)]),
    )
    lateral_offset = np.sin(roll * lateral) / roll * np.cos(fold)
    normal_offset = (1 - np.cos(roll * lateral)) / roll + np.abs(lateral) * np.sin(fold)
    return (
        [1, 0, COLLAR_HEIGHT]
        + axial * tangent
        + lateral_offset * [0, 1, 0]
        + normal_offset * normal
    )


def measure_organs(stem_points, *leaves, **options):
    organ_points = [stem_points, *leaves]
    labels = np.repeat(np.arange(1, len(organ_points) + 1), list(map(len, organ_points)))
    return phytomer.measure(
        phytomer.Cloud(np.vstack(organ_points), fields={"instance": labels}), **options
    )


def sample_shell(points, rng):
    shell = points + 0.15 * normalize_vectors(rng.normal(size=points.shape))
    return shell[KDTree(points).query(1, shell).distance[:, 0] > 0.14][:3000]


LEAF_SAMPLERS = {
    "flat": lambda rng: sample_blade(rng),
    "folded": lambda rng: sample_blade(rng, fold=0.8),
    "rolled": lambda rng: sample_blade(rng, roll=0.9),
    "noisy": lambda rng: (points := sample_blade(rng)) + rng.normal(0, 0.05, points.shape),
    "transverse gap": lambda rng: (points := sample_blade(rng))[np.abs(points[:, 2] - 29) > 1],
    "hole": lambda rng: (points := sample_blade(rng))[
        np.hypot(points[:, 1], points[:, 2] - 36) > 1.2
    ],
    "two faces": lambda rng: np.vstack(
        [sample_blade(rng) + offset * np.array([1, 0, -0.7]) for offset in (-0.12, 0.12)]
    ),
    "closed shell": lambda rng: sample_shell(sample_blade(rng, point_count=60_000), rng),
    "outlier cluster": lambda rng: np.vstack(
        [sample_blade(rng), rng.normal([-20, 0, 5], 0.2, (20, 3))]
    ),
}


@pytest.mark.parametrize("shape", LEAF_SAMPLERS)
def test_leaf_traits_match_an_analytic_blade(shape):
    rng = np.random.default_rng(1)
    leaf = measure_organs(sample_stem(rng), LEAF_SAMPLERS[shape](rng)).organs[1]
    assert leaf["length"] == pytest.approx(LENGTH, 0.03)
    assert leaf["area"] == pytest.approx(AREA, 0.05)
    assert leaf["angle"] == pytest.approx(35, abs=3)
    assert leaf["inclination"] == pytest.approx(55, abs=3)
    assert leaf["insertion_height"] == pytest.approx(COLLAR_HEIGHT, abs=1)


def test_plant_traits_match_an_analytic_plant():
    rng = np.random.default_rng(2)
    rotated_blade = sample_blade(rng) @ [[0, 1, 0], [-1, 0, 0], [0, 0, 1]] + [0, -0.2, 5]
    plant = measure_organs(sample_stem(rng), rotated_blade, sample_blade(rng), units="mm")
    expected = {
        "height": 0.1 * (COLLAR_HEIGHT + 5 + LENGTH * np.cos(LEAF_ANGLE)),
        "width": 0.1 * np.sqrt(2) * (1 + LENGTH * np.sin(LEAF_ANGLE)),
        "stem_length": 3,
        "stem_diameter_major": 0.2,
        "stem_diameter_minor": 0.16,
        "leaf_area": 0.02 * AREA,
        "projected_area": 0.01 * (2 * AREA * np.sin(LEAF_ANGLE) + 0.8 * np.pi),
    }
    assert {key: plant.traits[key] for key in expected} == pytest.approx(expected, 0.04)
    upper = plant.organs[1]
    assert (upper["rank"], plant.traits["unit"]) == (2, "cm")
    assert upper["azimuth"] == pytest.approx(90, abs=2)
    assert upper["internode_length"] == pytest.approx(0.5, abs=0.08)


def test_unmeasurable_traits_are_none_with_a_note():
    rng = np.random.default_rng(3)
    plant = measure_organs(sample_stem(rng, np.pi), sample_blade(rng), sample_blade(rng)[:5] + 3)
    assert plant.traits["stem_diameter_minor"] is None and "one side" in plant.traits["note"]
    first, sparse = plant.organs[1:]
    assert first["internode_length"] is None and "no leaf is below" in first["note"]
    assert sparse["area"] is None and "fewer than" in sparse["note"]


def test_insertion_height_is_missing_for_a_collar_below_the_base():
    rng = np.random.default_rng(4)
    leaf = measure_organs(
        sample_stem(rng), sample_blade(rng) - np.array([0, 0, COLLAR_HEIGHT + 1]), up="z"
    ).organs[1]
    assert leaf["insertion_height"] is None and "below the scanned stem" in leaf["note"]


def test_simulated_traits_are_recovered_end_to_end():
    errors = {name: [] for name in ("length", "width", "area", "angle", "height", "stem_diameter")}
    for seed in range(100, 110):
        ground_truth = phytomer.simulate_maize(seed, noise=0.05)
        plant = phytomer.segment(ground_truth.cloud, units="cm")
        rows = {row["instance"]: row for row in plant.organs}
        for leaf in ground_truth.organs[1:]:
            predicted = rows[
                np.bincount(plant.instance[ground_truth.instance == leaf["instance"]]).argmax()
            ]
            errors["angle"].append((predicted["angle"] or 0) - leaf["angle"])
            for name in ("length", "width", "area"):
                errors[name].append(100 * ((predicted[name] or 0) / leaf[name] - 1))
        for name in ("height", "stem_diameter"):
            errors[name].append(100 * (plant.traits[name] / ground_truth.traits[name] - 1))
    for name, tolerance in zip(errors, (2, 5, 5, 3, 2, 5), strict=True):
        assert np.median(np.abs(errors[name])) <= tolerance, name


def test_traits_are_invariant_to_pose_units_and_offset(maize):
    transformed_points = maize.cloud.points @ sample_rotation(np.random.default_rng(0)) / 100 + 5e6
    first = phytomer.measure(maize.cloud, units="cm")
    second = phytomer.measure(
        phytomer.Cloud(transformed_points, maize.cloud.colors, maize.cloud.fields), units="m"
    )
    for before, after in zip(first.organs, second.organs, strict=True):
        for name, value in before.items():
            expected = pytest.approx(value, 0.002, 0.01) if isinstance(value, float) else value
            assert after[name] == expected
    assert second.base == pytest.approx([5e6] * 3, abs=0.005)


def test_measure_accepts_float_labels_and_custom_label_fields(maize):
    expected = phytomer.measure(maize.cloud).traits
    float_fields = {"Instance": maize.instance.astype(np.float32)}
    assert (
        phytomer.measure(phytomer.Cloud(maize.cloud.points, fields=float_fields)).traits == expected
    )
    zero_based_cloud = phytomer.Cloud(maize.cloud.points, fields={"label": maize.instance - 1})
    assert phytomer.measure(zero_based_cloud, label_field="label", stem_value=0).traits == expected
    with pytest.raises(phytomer.CloudError, match="its fields are label"):
        phytomer.measure(zero_based_cloud)
    with pytest.raises(phytomer.CloudError, match="stem's value"):
        phytomer.measure(zero_based_cloud, label_field="label", stem_value=77)


def test_tables_convert_to_data_frames(maize):
    plant = phytomer.measure(maize.cloud)
    assert plant.organs.to_pandas()["area"].sum() == pytest.approx(plant.traits["leaf_area"], 1e-4)
    assert plant.plants.to_polars()["leaf_count"].to_list() == [5]
