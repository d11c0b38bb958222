"""`Expr.dt`: functions of dates, timestamps and durations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from ._tree import Namespace

if TYPE_CHECKING:
    from ._expr import Expr


class DtNamespace(Namespace):
    """Functions of dates and times. A timestamp with a time zone is read in that zone."""

    _prefix = "dt"

    def year(self) -> Expr:
        """The year."""
        return self._call("year")

    def iso_year(self) -> Expr:
        """The year that the ISO week belongs to."""
        return self._call("iso_year")

    def quarter(self) -> Expr:
        """The quarter, from 1 to 4."""
        return self._call("quarter")

    def month(self) -> Expr:
        """The month, from 1 to 12."""
        return self._call("month")

    def week(self) -> Expr:
        """The ISO week, from 1 to 53."""
        return self._call("week")

    def day(self) -> Expr:
        """The day of the month, from 1."""
        return self._call("day")

    def ordinal_day(self) -> Expr:
        """The day of the year, from 1."""
        return self._call("ordinal_day")

    def weekday(self) -> Expr:
        """The ISO weekday: Monday is 1 and Sunday is 7."""
        return self._call("weekday")

    def hour(self) -> Expr:
        """The hour, from 0 to 23."""
        return self._call("hour")

    def minute(self) -> Expr:
        """The minute, from 0 to 59."""
        return self._call("minute")

    def second(self) -> Expr:
        """The whole second, from 0 to 59."""
        return self._call("second")

    def millisecond(self) -> Expr:
        """The milliseconds since the whole second."""
        return self._call("millisecond")

    def microsecond(self) -> Expr:
        """The microseconds since the whole second."""
        return self._call("microsecond")

    def date(self) -> Expr:
        """The date of a timestamp."""
        return self._call("date")

    def strftime(self, format: str) -> Expr:
        """The value as text, in a format such as "%Y-%m-%d"."""
        return self._call("strftime", format)

    def to_string(self, format: str) -> Expr:
        """The same as `strftime`."""
        return self.strftime(format)

    def truncate(self, every: str) -> Expr:
        """The start of the period: "1y", "1q", "1mo", "1w" (from Monday), "1d", "1h", "1m", "1s" or "1ms"."""
        return self._call("truncate", every)

    def offset_by(self, by: str) -> Expr:
        """The value moved by a span such as "1mo", "-2w" or "1d12h". A day beyond a month's end becomes its last."""
        return self._call("offset_by", by)

    def epoch(self, time_unit: Literal["ns", "us", "ms", "s", "d"] = "us") -> Expr:
        """The whole units since 1970 began in UTC, rounded down."""
        return self._call("epoch", time_unit)

    def total_days(self) -> Expr:
        """The whole days of a duration, or of the difference of two dates."""
        return self._call("total_days")

    def total_hours(self) -> Expr:
        """The whole hours of a duration."""
        return self._call("total_hours")

    def total_minutes(self) -> Expr:
        """The whole minutes of a duration."""
        return self._call("total_minutes")

    def total_seconds(self) -> Expr:
        """The whole seconds of a duration."""
        return self._call("total_seconds")

    def total_milliseconds(self) -> Expr:
        """The whole milliseconds of a duration."""
        return self._call("total_milliseconds")

    def total_microseconds(self) -> Expr:
        """The whole microseconds of a duration."""
        return self._call("total_microseconds")
