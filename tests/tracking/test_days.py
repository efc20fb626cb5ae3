import pytest

from phytomer import SettingError
from phytomer.tracking.days import parse_days


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["D08", "day-3", "-2", "1,5"], [8, 3, -2, 1.5]),
        (["2026-06-01", "20260530", "2026-05-30 12:00:00"], [2, 0, 0.5]),
        (["13/05/2026", "01/06/2026"], [0, 19]),
        (["05/13/2026", "06/01/2026"], [0, 19]),
        (["08.05.2026", "09.05.2026"], [0, 1]),
        (["8 May 2026", "June 1, 2026"], [0, 24]),
    ],
)
def test_labels_become_days(labels, expected):
    assert list(parse_days(labels).days.values()) == expected


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["05/08/2026", "06/08/2026"], "ambiguous"),
        (["early", "late"], "'early'"),
        (["2026-05-08", "3"], "'3' is not a date"),
        (["2026-02-30"], "2026-02-30"),
    ],
)
def test_unclear_labels_are_refused(labels, message):
    with pytest.raises(SettingError, match=message):
        parse_days(labels)
