"""Growth traits of one leaf and of one subject, from their measurements over time."""

from typing import NamedTuple

import numpy as np

from phytomer.traits.table import Missing, Row

# A leaf within this fraction of its final length has stopped elongating.
PLATEAU_FRACTION = 0.05
# Where the labels start a blade in the whorl varies by a tenth of its length between scans, so the
# collar's height is smoothed over this many scans to either side.
COLLAR_SMOOTHING_SCANS = 3
# A leaf withers from its tip, so a loss of length beyond this fraction is not noise.
MAX_LENGTH_LOSS = 0.1
# A leaf that gained less than this fraction over its last interval, or over all its dates, is
# within the measurement error of constant.
MIN_LAST_GAIN, MIN_TOTAL_GAIN = 0.04, 0.15
# The appearance of a leaf that was there at the first scan is extrapolated only if it then had at
# most this fraction of its final length.
MAX_INITIAL_FRACTION = 0.5
TOO_FEW_DATES = Missing("it was measured on fewer than two dates")
NO_LENGTH = Missing("its length could not be measured")
NO_ELONGATION = Missing("the leaf did not elongate between its scans")
RATE_COLUMNS = ("elongation_rate", "tip_elongation_rate")


class LeafSeries(NamedTuple):
    """One track's `lengths` on the ascending `days`, both (N,)."""

    days: np.ndarray
    lengths: np.ndarray
    collar_heights: np.ndarray
    """(N,) for a grass, whose leaves grow from the base inside the sheaths; otherwise zeros.

    Where the blade starts in the whorl is a matter of labelling, but this plus its length is not.
    """
    first_day: float
    """The first day on which it was found, measurable or not."""
    previous_day: float | None
    """The day of the subject's scan before that, if there is one."""


def compute_leaf_growth(leaf: LeafSeries) -> Row:
    """Return the growth traits of `leaf`, by their columns in `growth.csv`."""
    days, lengths = leaf.days, leaf.lengths
    row: Row = {"first_day": leaf.first_day, "date_count": len(days)}
    row["appearance_day"] = (
        Missing("the leaf appeared before the first scan")
        if leaf.previous_day is None
        else (leaf.previous_day + leaf.first_day) / 2
    )
    if not len(days):
        return row | dict.fromkeys(("final_length", *RATE_COLUMNS), NO_LENGTH)
    fitted = _fit_monotonic_lengths(lengths)
    row["final_length"] = final_length = fitted[-1]
    if len(days) == 1:
        return row | dict.fromkeys(RATE_COLUMNS, TOO_FEW_DATES)
    if fitted[0] > (1 - MIN_TOTAL_GAIN) * final_length:
        return row | dict.fromkeys(RATE_COLUMNS, NO_ELONGATION) | {"elongating": "no"}

    # After the blade has expanded, its collar rises only because the internodes elongate.
    count = int(np.argmax(fitted >= (1 - MIN_LAST_GAIN) * final_length)) + 2
    tip_lengths = lengths + leaf.collar_heights
    blade_lengths = tip_lengths - _smooth_collar_heights(days, leaf.collar_heights)
    weights = _compute_elongation_weights(tip_lengths[:count], final_length)
    for column, values in zip(RATE_COLUMNS, (blade_lengths, tip_lengths), strict=True):
        row[column] = (
            fit_slope(days[:count], values[:count], weights) if weights[1] else NO_ELONGATION
        )
    blade_rate = row["elongation_rate"]
    row["elongating"] = "yes" if fitted[-2] < (1 - MIN_LAST_GAIN) * final_length else "no"
    is_seen_early = (
        leaf.previous_day is not None or fitted[0] <= MAX_INITIAL_FRACTION * final_length
    )
    if isinstance(blade_rate, float) and blade_rate > 0 and is_seen_early:
        earliest_day = -np.inf if leaf.previous_day is None else leaf.previous_day
        extrapolated_day = days[0] - lengths[0] / blade_rate
        row["appearance_day"] = np.clip(extrapolated_day, earliest_day, leaf.first_day)
    return row


def compute_subject_growth(days: list[float], plants: list[Row], leaves: list[Row]) -> Row:
    """Return a subject's traits from its `plants` rows on `days`, and its `leaves`' growth rows."""

    def fit_trait(column: str, is_logarithmic: bool) -> float | Missing:
        values = np.array([row.get(column) or np.nan for row in plants], np.float64)
        is_known = values > 0
        values = np.log(values[is_known]) if is_logarithmic else values[is_known]
        return fit_slope(np.array(days)[is_known], values)

    appearances = [row for row in leaves if not isinstance(row["appearance_day"], Missing)]
    phyllochron: float | Missing = Missing("fewer than two leaves appeared during the series")
    if len(appearances) > 1:
        phyllochron = fit_slope(
            *(np.array([row[key] for row in appearances]) for key in ("track_id", "appearance_day"))
        )
    return {
        "phyllochron": phyllochron,
        "height_growth_rate": fit_trait("height", is_logarithmic=False),
        "relative_growth_rate": fit_trait("leaf_area", is_logarithmic=True),
        "date_count": len(days),
        "first_day": days[0],
        "last_day": days[-1],
    }


def fit_slope(x: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> float | Missing:
    """Return the weighted least-squares slope of `y` on the distinct values `x`, all (N,)."""
    if len(x) < 2:
        return TOO_FEW_DATES
    weights = np.ones(len(x)) if weights is None else weights
    centered = x - np.average(x, weights=weights)
    return float((weights * centered) @ y / ((weights * centered) @ centered))


def _compute_elongation_weights(lengths: np.ndarray, final_length: float) -> np.ndarray:
    """Return weights (N,) that are 1 for the `lengths` (N,) before their plateau, and 0 on it.

    A date counts while the leaf was still short on the date before. The weight fades, so that a
    small error in one length cannot add or remove a whole date.
    """
    fitted = _fit_monotonic_lengths(lengths)
    weights = np.minimum((fitted[-1] - fitted[:-1]) / (PLATEAU_FRACTION * final_length), 1)
    return np.append(1, weights.clip(0).cumprod())


def _smooth_collar_heights(days: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return the local linear regression of `heights` (N,) at each of `days` (N,), for N >= 2."""
    indices = np.arange(len(days))
    weights = np.exp(-np.square((indices[:, None] - indices) / COLLAR_SMOOTHING_SCANS) / 4)
    return np.array(
        [
            np.polyfit(days - day, heights, 1, w=row)[1]
            for day, row in zip(days, weights, strict=True)
        ]
    )


def _fit_monotonic_lengths(lengths: np.ndarray) -> np.ndarray:
    """Fit a non-decreasing sequence to `lengths` (N,) by pooling adjacent violators.

    The lengths after the maximum count as at most `MAX_LENGTH_LOSS` below it.
    """
    peak = int(lengths.argmax())
    floor = (1 - MAX_LENGTH_LOSS) * lengths[peak] * (np.arange(len(lengths)) > peak)
    pools: list[list[float]] = []
    for length in np.maximum(lengths, floor).tolist():
        pools.append([length])
        while len(pools) > 1 and np.mean(pools[-2]) > np.mean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    return np.repeat([np.mean(pool) for pool in pools], [len(pool) for pool in pools])
