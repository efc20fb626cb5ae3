import numpy as np
import pytest
from hypothesis import settings

import phytomer
from phytomer.simulate.plots import PlotLayout, compose_plot
from tests.helpers import REPOSITORY_ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    directory = REPOSITORY_ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real scans are not in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def maize():
    """A small simulated seedling."""
    return phytomer.simulate_maize(3, leaves=5, points=5000, colors=True)


@pytest.fixture
def scan(tmp_path, maize):
    """That seedling as a file."""
    phytomer.write(path := tmp_path / "scans" / "P1.ply", maize.cloud)
    return path


@pytest.fixture
def plot(tmp_path, maize):
    """Two rows of three of that seedling, as a file."""
    layout = PlotLayout(2, 3, row_spacing=90, plant_spacing=60, ground_point_count=20_000)
    composed = compose_plot([maize.cloud.points], layout, np.random.default_rng(0))
    phytomer.write(path := tmp_path / "north.ply", composed.points)
    return path
