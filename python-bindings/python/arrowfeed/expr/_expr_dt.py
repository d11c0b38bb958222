"""`Expr.dt`: functions of dates, timestamps and durations."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import pyarrow as pa

from .. import _arguments
from .._errors import InvalidError
from ._expr_tree import Node, binary, call, case, convert, convert_like, is_integer, refusing, type_starts

if TYPE_CHECKING:
    from ._expr import Expr

_PERIODS = {
    "1y": "year",
    "1q": "quarter",
    "1mo": "month",
    "1w": "week",
    "1d": "day",
    "1h": "hour",
    "1m": "minute",
    "1s": "second",
    "1ms": "millisecond",
}
_MICROSECONDS = {"d": 86_400_000_000, "h": 3_600_000_000, "m": 60_000_000, "s": 1_000_000, "ms": 1000, "us": 1}
# Months, days and nanoseconds.
_STEPS = {"y": (12, 0, 0), "q": (3, 0, 0), "mo": (1, 0, 0), "w": (0, 7, 0), "d": (0, 1, 0)} | {
    unit: (0, 0, _MICROSECONDS[unit] * 1000) for unit in ("h", "ms", "m", "s", "us")
}
_STEP = re.compile(rf"([0-9]+)({'|'.join(_STEPS)})")


class DtNamespace:
    """Functions of dates and times. A timestamp with a time zone is read in that zone."""

    def __init__(self, moment: Expr) -> None:
        """Private: use `Expr.dt`."""
        self._moment = moment

    def _as(self, name: str, given: Iterable[object], result: Node) -> Expr:
        return self._moment._method(f"dt.{name}", given, result)

    def _part(self, part: str) -> Expr:
        return convert(call("date_part", part, self._moment), pa.int64())

    def year(self) -> Expr:
        """The year."""
        return self._as("year", [], self._part("year"))

    def iso_year(self) -> Expr:
        """The year that the ISO week belongs to."""
        return self._as("iso_year", [], self._part("isoyear"))

    def quarter(self) -> Expr:
        """The quarter, from 1 to 4."""
        return self._as("quarter", [], self._part("quarter"))

    def month(self) -> Expr:
        """The month, from 1 to 12."""
        return self._as("month", [], self._part("month"))

    def week(self) -> Expr:
        """The ISO week, from 1 to 53."""
        return self._as("week", [], self._part("week"))

    def day(self) -> Expr:
        """The day of the month, from 1."""
        return self._as("day", [], self._part("day"))

    def ordinal_day(self) -> Expr:
        """The day of the year, from 1."""
        return self._as("ordinal_day", [], self._part("doy"))

    def weekday(self) -> Expr:
        """The ISO weekday: Monday is 1 and Sunday is 7."""
        return self._as("weekday", [], self._part("isodow"))

    def hour(self) -> Expr:
        """The hour, from 0 to 23."""
        return self._as("hour", [], self._part("hour"))

    def minute(self) -> Expr:
        """The minute, from 0 to 59."""
        return self._as("minute", [], self._part("minute"))

    def second(self) -> Expr:
        """The whole second, from 0 to 59."""
        return self._as("second", [], self._part("second"))

    def millisecond(self) -> Expr:
        """The milliseconds since the whole second."""
        return self._as("millisecond", [], binary(self._part("millisecond"), "%", 1000))

    def microsecond(self) -> Expr:
        """The microseconds since the whole second."""
        return self._as("microsecond", [], binary(self._part("microsecond"), "%", 1_000_000))

    def date(self) -> Expr:
        """The date of a timestamp."""
        return self._as("date", [], convert(self._moment, pa.date32()))

    def strftime(self, format: str) -> Expr:
        """The value as text, in a format such as "%Y-%m-%d"."""
        return self._as("strftime", [format], call("to_char", self._moment, _arguments.string("format", format)))

    def to_string(self, format: str) -> Expr:
        """The same as `strftime`."""
        return self.strftime(format)

    def truncate(self, every: str) -> Expr:
        """The start of the period: "1y", "1q", "1mo", "1w" (from Monday), "1d", "1h", "1m", "1s" or "1ms"."""
        start = call("date_trunc", _PERIODS[_arguments.choice("every", every, list(_PERIODS))], self._moment)
        return self._as("truncate", [every], convert_like(start, self._moment))

    def offset_by(self, by: str) -> Expr:
        """The value moved by a span such as "1mo", "-2w" or "1d12h". A day beyond a month's end becomes its last."""
        span = _arguments.string("by", by).removeprefix("-")
        if not span or _STEP.sub("", span):
            raise InvalidError(f'by must be a span such as "1mo" or "-1d12h", in {", ".join(_STEPS)}, not {by!r}')
        sign, steps = -1 if by.startswith("-") else 1, _STEP.findall(span)
        parts = tuple(sign * sum(int(count) * _STEPS[unit][part] for count, unit in steps) for part in range(3))
        try:
            interval = pa.scalar(parts, pa.month_day_nano_interval())
        except (pa.ArrowException, OverflowError):
            raise InvalidError(f"the span {by!r} is too long") from None
        # A date moves as its midnight does, so an hour back is the day before.
        of_date = convert_like(convert(self._moment, pa.timestamp("us")) + interval, self._moment)
        moved = case((type_starts(self._moment, "Date"), of_date), otherwise=self._moment + interval)
        return self._as("offset_by", [by], moved)

    def epoch(self, time_unit: Literal["ns", "us", "ms", "s", "d"] = "us") -> Expr:
        """The whole units since 1970 began in UTC, rounded down."""
        unit = _arguments.choice("time_unit", time_unit, ["ns", "us", "ms", "s", "d"])
        ticks = convert(convert(self._moment, pa.timestamp("ns" if unit == "ns" else "us", "UTC")), pa.int64())
        if unit == "ns":
            return self._as("epoch", [unit], ticks)
        # The cast from nanoseconds rounds towards zero, which is up before 1970.
        floored = convert(self._moment, pa.int64(), strict=False) // 1000
        micros = case((type_starts(self._moment, r"Timestamp\(ns"), floored), otherwise=ticks)
        return self._as("epoch", [unit], micros if unit == "us" else micros // _MICROSECONDS[unit])

    def total_days(self) -> Expr:
        """The whole days of a duration, or of the difference of two dates."""
        return self._total("total_days", "d")

    def total_hours(self) -> Expr:
        """The whole hours of a duration."""
        return self._total("total_hours", "h")

    def total_minutes(self) -> Expr:
        """The whole minutes of a duration."""
        return self._total("total_minutes", "m")

    def total_seconds(self) -> Expr:
        """The whole seconds of a duration."""
        return self._total("total_seconds", "s")

    def total_milliseconds(self) -> Expr:
        """The whole milliseconds of a duration."""
        return self._total("total_milliseconds", "ms")

    def _total(self, name: str, unit: str) -> Expr:
        # DataFusion gives the difference of two dates as a number of days.
        of_days = convert(self._moment, pa.int64()) * _MICROSECONDS["d"]
        of_duration = convert(convert(self._moment, pa.duration("us")), pa.int64())
        ticks = case((is_integer(self._moment), of_days), otherwise=of_duration)
        ticks = refusing(~type_starts(self._moment, "Int64|Duration"), f"dt.{name}() needs a duration", ticks)
        # A division of decimals is exact, and the cast rounds towards zero.
        return self._as(name, [], convert(convert(ticks, pa.decimal128(19, 0)) / _MICROSECONDS[unit], pa.int64()))
