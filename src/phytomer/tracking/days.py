"""Conversion of the time labels of scans, such as `D08` or `2026-05-08`, to numbers of days."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from phytomer.errors import SettingError

YEAR_FIRST = re.compile(
    r"(\d{4})(?:[-_./](\d\d?)[-_./](\d\d?)|(\d\d)(\d\d))"
    r"(?:[ T_](\d\d?)[-:h]?(\d\d)(?:[-:]?(\d\d))?(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?)?"
)
YEAR_LAST = re.compile(r"(\d\d?)[-_./](\d\d?)[-_./](\d{4})")
MONTH_NAME_FORMATS = ("%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y")
# A hyphen is a sign only at the start: in `day-3` it is a separator.
NUMBER = re.compile(r"(?:^-)?\d+(?:[.,]\d+)?")


class Timeline(NamedTuple):
    """The day of each label. For calendar dates, `origin` is the date that is day 0."""

    days: dict[str, float]
    origin: datetime | None = None


def parse_days(labels: Iterable[str]) -> Timeline:
    """Parse `labels` that all hold one number, or are all dates, which count from the earliest.

    Raises `SettingError` if they are neither, or if day and month cannot be told apart.
    """
    labels = list(dict.fromkeys(labels))
    is_month_first = _infer_month_first(labels)
    dates = {label: date for label in labels if (date := _parse_date(label, is_month_first))}
    if dates and len(dates) == len(labels):
        origin = min(dates.values()).replace(hour=0, minute=0, second=0)
        return Timeline(
            {key: (date - origin) / timedelta(1) for key, date in dates.items()}, origin
        )
    days = {}
    for label in labels:
        numbers = NUMBER.findall(label)
        if len(numbers) == 1 and not dates:
            days[label] = float(numbers[0].replace(",", "."))
        elif label not in dates:
            expected = "a date like the others" if dates else "a number of days or a date"
            raise SettingError(f"{label!r} is not {expected}; write dates as 2026-05-08")
    return Timeline(days)


def _infer_month_first(labels: list[str]) -> bool:
    """Return whether those of `labels` that end with a year start with the month."""
    matches = [match for label in labels if (match := YEAR_LAST.fullmatch(label.strip()))]
    if any(int(match[2]) > 12 for match in matches):
        return True
    if matches and not any(int(match[1]) > 12 or "." in match[0] for match in matches):
        raise SettingError(
            f"in {matches[0][0]}, the order of day and month is ambiguous; "
            "write dates as 2026-05-08"
        )
    return False


def _parse_date(label: str, is_month_first: bool) -> datetime | None:
    """Return the date in `label`, or None if it has none or that date does not exist."""
    with suppress(ValueError):
        if match := YEAR_FIRST.fullmatch(label.strip()):
            year, month, day, *time = (int(group) for group in match.groups() if group)
            hour, minute, second = (*time, 0, 0, 0)[:3]
            return datetime(year, month, day, hour, minute, second)
        if match := YEAR_LAST.fullmatch(label.strip()):
            day, month, year = map(int, match.groups())
            return datetime(year, day, month) if is_month_first else datetime(year, month, day)
    for date_format in MONTH_NAME_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(" ".join(re.findall(r"\d+|[^\W\d_]+", label)), date_format)
    return None
