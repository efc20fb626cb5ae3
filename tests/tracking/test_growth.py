import numpy as np
import pytest

from phytomer.tracking.growth import LeafSeries, compute_leaf_growth
from phytomer.tracking.tracks import number_tracks
from phytomer.traits.table import Missing


def compute_growth(lengths, previous_day=0, collar_rate=0):
    days = 2.0 + 2 * np.arange(len(lengths))
    return compute_leaf_growth(
        LeafSeries(
            days, np.array(lengths, float), np.minimum(days, 8) * collar_rate, 2, previous_day
        )
    )


def test_the_rate_excludes_the_plateau_and_the_withering():
    row = compute_growth([3, 9, 15, 21, 21, 21, 21])
    assert (row["elongation_rate"], row["appearance_day"]) == pytest.approx((3, 1))
    assert (row["final_length"], row["elongating"]) == (21, "no")
    assert compute_growth([3, 9, 15, 21, 21, 21, 8])["final_length"] == pytest.approx(21, 0.03)


def test_a_rising_collar_adds_only_to_the_tip_rate():
    row = compute_growth([3, 9, 15, 21], collar_rate=0.5)
    assert (row["elongation_rate"], row["tip_elongation_rate"]) == pytest.approx((3, 3.5))


def test_a_misplaced_collar_on_one_date_has_little_effect_on_the_rate():
    days, shifts = 2.0 + 2 * np.arange(7), np.array([2, 0, 0, 0, 0, 0, 0])
    lengths = np.array([5, 11, 17, 17, 17, 17, 17]) - shifts
    row = compute_leaf_growth(LeafSeries(days, lengths, 5.0 + shifts, 2, 0))
    # The slope of the first three lengths is 3.5.
    assert row["elongation_rate"] == pytest.approx(3, rel=0.07)


def test_a_leaf_that_is_still_growing_is_marked():
    assert compute_growth([3, 9, 15])["elongating"] == "yes"


def test_a_leaf_that_was_expanded_at_the_first_scan_has_no_rate():
    row = compute_growth([10, 10.4, 9.9], previous_day=None)
    assert isinstance(row["elongation_rate"], Missing)
    assert isinstance(row["appearance_day"], Missing)


def test_a_track_that_ends_before_older_leaves_is_numbered_last():
    dates = [[1, 2, 3], [1, 2, 3, 8], [1, 2, 3, 8], [1, 2, 3, 4], [2, 3, 4]]
    numbers = number_tracks([np.array(date) for date in dates])
    assert (numbers[1].tolist(), numbers[-1].tolist()) == ([1, 2, 3, 5], [2, 3, 4])


def test_a_fragment_and_a_late_found_first_leaf_do_not_shift_the_numbers():
    labels = [np.array(date) for date in ([7], [5, 7, 9], [5, 7, 3], [5, 7, 3])]
    assert [date.tolist() for date in number_tracks(labels)] == [[2], [1, 2, 4], *[[1, 2, 3]] * 2]
