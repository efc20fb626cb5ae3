import pytest

import phytomer
from phytomer.api.track import describe_plant
from phytomer.editing.tracks import Leaf, TrackLink, relink_tracks
from phytomer.tracking.series import DatedScan, TrackedScan, analyze_series, measure_tracks


def relink_numbers(numbers, *links):
    """Apply `links` to scans whose instances 2, 3, ... have the tracks `numbers` of their date."""
    scans = [
        TrackedScan([(n, track, None) for n, track in enumerate(date, 2)], 0, [])
        for date in numbers
    ]
    return [[leaf[1] for leaf in scan.leaves] for scan in relink_tracks(scans, list(links))]


@pytest.mark.parametrize(("includes_later_dates", "last"), [(True, [1, 2]), (False, [2, 1])])
def test_a_link_swaps_two_tracks(includes_later_dates, last):
    link = TrackLink(Leaf(1, 2), Leaf(0, 2), includes_later_dates)
    expected = [[1, 2], [1, 2], last]
    assert relink_numbers([[1, 2], [2, 1], [2, 1]], link) == expected
    assert relink_numbers(expected, link) == expected


def test_a_link_joins_or_cuts_a_track():
    join = TrackLink(Leaf(1, 3), Leaf(0, 3), True)
    assert relink_numbers([[1, 2], [1, 3], [1, 3]], join) == [[1, 2]] * 3
    cut = TrackLink(Leaf(2, 3), None, True)
    assert relink_numbers([[1, 2]] * 3, cut) == [[1, 2], [1, 2], [1, 3]]


def test_a_link_to_a_leaf_that_is_gone_changes_nothing():
    assert relink_numbers([[1, 2], [], [1, 2]], TrackLink(Leaf(2, 2), Leaf(0, 9), True)) == [
        [1, 2],
        [],
        [1, 2],
    ]


def test_unchanged_tracks_give_the_growth_traits_of_the_tracker():
    clouds = [phytomer.simulate_maize(1, leaves=count, points=2000).cloud for count in (3, 4, 4, 5)]
    plants = list(map(phytomer.measure, clouds))
    scans = [
        DatedScan(2.0 * index, plant.traits, plant.organs, describe_plant(plant))
        for index, plant in enumerate(plants)
    ]
    expected = analyze_series(scans)
    assert measure_tracks(scans, expected.scans) == expected
