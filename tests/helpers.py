"""Functions that the tests of several packages share."""

import csv
import time
from pathlib import Path

import numpy as np
from click.testing import CliRunner

import phytomer
from phytomer.cli import root_command

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
TIMEOUT_SECONDS = 120


def run_cli(*arguments):
    return CliRunner().invoke(root_command, list(map(str, arguments)), catch_exceptions=False)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_plant_rows(output_directory):
    return {row["plant"]: row for row in read_table(output_directory / "plants.csv")}


def merge_top_leaves(cloud_path, leaf_count):
    """Edit a labelled cloud as a user would, so that it has `leaf_count` leaves."""
    cloud = phytomer.read(cloud_path)
    instance = np.minimum(cloud.fields["scalar_instance"], leaf_count + 1)
    fields = cloud.fields | {"scalar_instance": instance.astype(np.float32)}
    phytomer.write(cloud_path, phytomer.Cloud(cloud.points, cloud.colors, fields))
