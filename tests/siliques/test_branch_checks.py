"""The warnings about traced branches."""

import numpy as np
import pytest

from phytomer.siliques.branch_checks import check_branches

MAIN_STEM = (None, (0, 0, 0), (0, 0, 60))


def check_axes(*axes, scale=1.0):
    """Check straight axes 0.3 cm thick, each given as its parent, start and end."""
    rows, curves = [], {}
    for number, (parent, start, end) in enumerate(axes, 1):
        order = rows[parent - 1]["order"] + 1 if parent else 0
        length = np.linalg.norm(np.subtract(end, start))
        rows.append(dict(branch=number, parent=parent, order=order, length=length, diameter=0.3))
        curves[number] = scale * np.linspace(start, end, 20)
    return check_branches(rows, curves)


@pytest.mark.parametrize("scale", [0.01, 1, 10])
def test_branches_that_run_along_each_other_are_named(scale):
    branches = [(1, (0, 0, height), (20, 0, 40)) for height in (10, 12)]
    (message,) = check_axes(MAIN_STEM, *branches, (1, (0, 0, 20), (-20, 0, 40)), scale=scale)
    assert message.endswith("see branches 2, 3")


def test_a_crossing_and_an_acute_fork_give_no_warning():
    crossing = (1, (0, 0, 10), (20, 0, 30)), (1, (0, 0, 30), (20, 0, 10))
    assert check_axes(MAIN_STEM, *crossing, (1, (0, 0, 40), (-3, 0, 60))) == ()


def test_a_third_order_branch_is_named():
    chain = (1, (0, 0, 9), (20, 0, 9)), (2, (9, 0, 9), (9, 20, 9)), (3, (9, 9, 9), (9, 9, 30))
    assert check_axes(MAIN_STEM, *chain)[0].endswith("see branches 4")
