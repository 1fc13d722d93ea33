"""Timestamps of several kinds of market, and candles at given timestamps."""

import numpy as np
import pandas as pd

from tests.support import random_walk

NEW_YORK, SYDNEY = "America/New_York", "Australia/Sydney"


def at(times):
    """The same prices, whatever the timestamps."""
    return random_walk(len(times), volatility=0.002).assign(timestamp=times)


def epochs(times):
    return times.as_unit("s").asi8


def sessions(start, end, step, *hours, days="Mon Tue Wed Thu Fri"):
    times = pd.date_range(start, end, freq=step)
    within = np.concatenate([times.indexer_between_time(*span) for span in hours])
    times = times[np.sort(within)]
    return times[times.strftime("%a").isin(days.split())]


hours = pd.date_range("2024-01-01", "2024-06-01", freq="1h")
week_hour = hours.day_of_week * 24 + hours.hour
MARKETS = {
    "crypto": hours,
    "forex": hours[(week_hour < 4 * 24 + 22) | (week_hour >= 6 * 24 + 22)],
    "lunch break": sessions("2024-01-01", "2024-03-01", "5min", ("9:35", "11:30"), ("13:05", "15:00")),
    "uneven hours": sessions("2024-01-01", "2024-09-01", "30min", ("10:30", "10:30"), ("11:30", "11:30"))
    .append(sessions("2024-01-01", "2024-09-01", "1h", ("14:00", "15:00")))
    .sort_values(),
    "working days": pd.bdate_range("2020-01-01", periods=900),
    "sunday to thursday": pd.bdate_range("2020-01-01", periods=900, freq="C", weekmask="Sun Mon Tue Wed Thu"),
    "every day": pd.date_range("2020-01-01", periods=900),
    "seven minutes": pd.date_range("2020-01-01", periods=900, freq="7min"),
    "weeks": pd.date_range("2000-01-01", periods=900, freq="W-FRI"),
    "month starts": pd.date_range("1950-01-01", periods=900, freq="MS"),
    "month ends": pd.date_range("1950-01-01", periods=900, freq="ME"),
}
