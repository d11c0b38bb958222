//! Functions of dates, timestamps and durations. A timestamp with a time zone is read in that zone.

use arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::functions::expr_fn as sql;
use datafusion::logical_expr::{Expr, cast, lit};

use super::deferred::type_of;
use super::math::{floor_divide, modulo};
use crate::base::error::{Error, Result};

const PREFIX: &str = "dt_";

// Lengths of time, in microseconds.
const MILLISECOND: i64 = 1000;
const SECOND: i64 = 1000 * MILLISECOND;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// The units of a span, each in months, days and microseconds. A month or a day has no fixed length.
const SPAN_UNITS: [(&str, [i64; 3]); 10] = [
    ("y", [12, 0, 0]),
    ("q", [3, 0, 0]),
    ("mo", [1, 0, 0]),
    ("w", [0, 7, 0]),
    ("d", [0, 1, 0]),
    ("h", [0, 0, HOUR]),
    ("m", [0, 0, MINUTE]),
    ("s", [0, 0, SECOND]),
    ("ms", [0, 0, MILLISECOND]),
    ("us", [0, 0, 1]),
];

choice! {
    /// A period that [`truncate`] finds the start of.
    pub enum Period {
        /// A year.
        Year = "1y",
        /// Three months, from January, April, July or October.
        Quarter = "1q",
        /// A month.
        Month = "1mo",
        /// A week, from Monday.
        Week = "1w",
        /// A day.
        Day = "1d",
        /// An hour.
        Hour = "1h",
        /// A minute.
        Minute = "1m",
        /// A second.
        Second = "1s",
        /// A millisecond.
        Millisecond = "1ms",
    }
}

choice! {
    /// What [`epoch`] counts.
    pub enum EpochUnit {
        /// Nanoseconds.
        Nanosecond = "ns",
        /// Microseconds.
        Microsecond = "us",
        /// Milliseconds.
        Millisecond = "ms",
        /// Seconds.
        Second = "s",
        /// Days.
        Day = "d",
    }
}

deferred!(
    /// The year.
    pub fn year(moment: Expr) -> Result<Expr> {
        Ok(part("year", moment))
    }

    /// The year that the ISO week belongs to.
    pub fn iso_year(moment: Expr) -> Result<Expr> {
        Ok(part("isoyear", moment))
    }

    /// The quarter, from 1 to 4.
    pub fn quarter(moment: Expr) -> Result<Expr> {
        Ok(part("quarter", moment))
    }

    /// The month, from 1 to 12.
    pub fn month(moment: Expr) -> Result<Expr> {
        Ok(part("month", moment))
    }

    /// The ISO week, from 1 to 53.
    pub fn week(moment: Expr) -> Result<Expr> {
        Ok(part("week", moment))
    }

    /// The day of the month, from 1.
    pub fn day(moment: Expr) -> Result<Expr> {
        Ok(part("day", moment))
    }

    /// The day of the year, from 1.
    pub fn ordinal_day(moment: Expr) -> Result<Expr> {
        Ok(part("doy", moment))
    }

    /// The ISO weekday: Monday is 1 and Sunday is 7.
    pub fn weekday(moment: Expr) -> Result<Expr> {
        Ok(part("isodow", moment))
    }

    /// The hour, from 0 to 23.
    pub fn hour(moment: Expr) -> Result<Expr> {
        Ok(part("hour", moment))
    }

    /// The minute, from 0 to 59.
    pub fn minute(moment: Expr) -> Result<Expr> {
        Ok(part("minute", moment))
    }

    /// The whole second, from 0 to 59.
    pub fn second(moment: Expr) -> Result<Expr> {
        Ok(part("second", moment))
    }

    /// The milliseconds since the whole second.
    pub fn millisecond(moment: Expr) -> Result<Expr> {
        Ok(modulo(part("millisecond", moment), lit(SECOND / MILLISECOND)))
    }

    /// The microseconds since the whole second.
    pub fn microsecond(moment: Expr) -> Result<Expr> {
        Ok(modulo(part("microsecond", moment), lit(SECOND)))
    }

    /// The date of a timestamp.
    pub fn date(moment: Expr) -> Result<Expr> {
        Ok(cast(moment, DataType::Date32))
    }

    /// The value as text, in a format such as `%Y-%m-%d`.
    pub fn strftime(moment: Expr, format: &str) -> Result<Expr> {
        Ok(sql::to_char(moment, lit(format)))
    }

    /// The start of the period that the value lies in. It is an error outside the years 1678 to 2261.
    pub fn truncate(moment: Expr, every: Period) -> Result<Expr> {
        let data_type = type_of(&moment);
        Ok(cast(sql::date_trunc(lit(format!("{every:?}").to_lowercase()), moment), data_type))
    }

    /// The value moved by a span such as `1mo`, `-2w` or `1d12h`. A day beyond a month's end becomes its last.
    pub fn offset_by(moment: Expr, by: &str) -> Result<Expr> {
        let span = lit(ScalarValue::IntervalMonthDayNano(Some(parse_span(by)?)));
        Ok(match type_of(&moment) {
            // A date moves as its midnight does, so an hour back is the day before.
            date @ (DataType::Date32 | DataType::Date64) => {
                cast(cast(moment, DataType::Timestamp(TimeUnit::Microsecond, None)) + span, date)
            }
            _ => moment + span,
        })
    }

    /// The whole units since 1970 began in UTC, rounded down.
    pub fn epoch(moment: Expr, time_unit: EpochUnit) -> Result<Expr> {
        let ticks = |unit| cast(cast(moment.clone(), DataType::Timestamp(unit, Some("UTC".into()))), DataType::Int64);
        let microseconds = match type_of(&moment) {
            // A cast from nanoseconds rounds towards zero, which is up before 1970.
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                floor_divide(cast(moment.clone(), DataType::Int64), lit(1000_i64))
            }
            _ => ticks(TimeUnit::Microsecond),
        };
        Ok(match time_unit {
            EpochUnit::Nanosecond => ticks(TimeUnit::Nanosecond),
            EpochUnit::Microsecond => microseconds,
            EpochUnit::Millisecond => floor_divide(microseconds, lit(MILLISECOND)),
            EpochUnit::Second => floor_divide(microseconds, lit(SECOND)),
            EpochUnit::Day => floor_divide(microseconds, lit(DAY)),
        })
    }

    /// The whole days of a duration, or of the difference of two dates.
    pub fn total_days(duration: Expr) -> Result<Expr> {
        total(duration, DAY, "total_days")
    }

    /// The whole hours of a duration.
    pub fn total_hours(duration: Expr) -> Result<Expr> {
        total(duration, HOUR, "total_hours")
    }

    /// The whole minutes of a duration.
    pub fn total_minutes(duration: Expr) -> Result<Expr> {
        total(duration, MINUTE, "total_minutes")
    }

    /// The whole seconds of a duration.
    pub fn total_seconds(duration: Expr) -> Result<Expr> {
        total(duration, SECOND, "total_seconds")
    }

    /// The whole milliseconds of a duration.
    pub fn total_milliseconds(duration: Expr) -> Result<Expr> {
        total(duration, MILLISECOND, "total_milliseconds")
    }

    /// The whole microseconds of a duration.
    pub fn total_microseconds(duration: Expr) -> Result<Expr> {
        total(duration, 1, "total_microseconds")
    }
);

fn part(name: &str, moment: Expr) -> Expr {
    cast(sql::date_part(lit(name), moment), DataType::Int64)
}

/// How often `duration` holds `unit` microseconds, rounded towards zero.
fn total(duration: Expr, unit: i64, function: &str) -> Result<Expr> {
    match type_of(&duration) {
        // DataFusion gives the difference of two dates as a number of days.
        DataType::Int64 => Ok(duration * lit(DAY / unit)),
        DataType::Duration(_) => {
            Ok(cast(cast(duration, DataType::Duration(TimeUnit::Microsecond)), DataType::Int64) / lit(unit))
        }
        other => Err(Error::invalid(format!("dt.{function}() needs a duration, not {other}"))),
    }
}

/// The interval of a span such as `-1d12h`.
fn parse_span(span: &str) -> Result<IntervalMonthDayNano> {
    let malformed = || {
        let units = SPAN_UNITS.map(|(unit, _)| unit).join(", ");
        Error::invalid(format!("by must be a span such as \"1mo\" or \"-1d12h\", in {units}, not {span:?}"))
    };
    let too_long = || Error::invalid(format!("the span {span:?} is too long"));
    let (sign, mut rest) = span.strip_prefix('-').map_or((1, span), |rest| (-1, rest));
    // Sums of 64-bit counts of these units cannot overflow 128 bits.
    let mut totals = [0_i128; 3];
    loop {
        let digits = rest.find(|next: char| !next.is_ascii_digit()).filter(|&end| end > 0).ok_or_else(malformed)?;
        let end = rest[digits..].find(|next: char| next.is_ascii_digit()).map_or(rest.len(), |len| digits + len);
        let (_, lengths) = SPAN_UNITS.iter().find(|(unit, _)| *unit == &rest[digits..end]).ok_or_else(malformed)?;
        let count: i64 = rest[..digits].parse().map_err(|_| too_long())?;
        for (total, length) in totals.iter_mut().zip(lengths) {
            *total += i128::from(sign * count) * i128::from(*length);
        }
        rest = &rest[end..];
        if rest.is_empty() {
            break;
        }
    }
    let [months, days, microseconds] = totals;
    match (months.try_into(), days.try_into(), (microseconds * 1000).try_into()) {
        (Ok(months), Ok(days), Ok(nanoseconds)) => Ok(IntervalMonthDayNano::new(months, days, nanoseconds)),
        _ => Err(too_long()),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, DurationSecondArray, TimestampNanosecondArray};

    use super::super::testing::{shown, x};
    use super::*;

    #[test]
    fn a_span_adds_up_its_parts() {
        assert_eq!(parse_span("-1y2mo1w3ms").unwrap(), IntervalMonthDayNano::new(-14, -7, -3_000_000));
        for wrong in ["", "-", "d", "1", "1 day", "1d2", "+1d"] {
            assert!(parse_span(wrong).unwrap_err().to_string().contains("such as"), "{wrong}");
        }
        assert!(parse_span("9999999999y").unwrap_err().to_string().contains("too long"));
    }

    #[test]
    fn a_day_beyond_a_month_becomes_its_last() {
        assert_eq!(shown(offset_by(x(), "1mo"), Date32Array::from(vec![30])), ["1970-02-28"]);
    }

    #[test]
    fn an_epoch_rounds_down_and_a_total_towards_zero() {
        let moments = TimestampNanosecondArray::from(vec![-1, 1_999_999]);
        assert_eq!(shown(epoch(x(), EpochUnit::Millisecond), moments), ["-1", "1"]);
        assert_eq!(shown(total_minutes(x()), DurationSecondArray::from(vec![-61, 119])), ["-1", "1"]);
    }
}
