//! Dates and times as people write them. The year has four digits.

use chrono::{Month, NaiveDate, NaiveDateTime, TimeDelta};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Moment {
    /// In UTC, if there is a zone.
    pub(super) time: NaiveDateTime,
    pub(super) has_time: bool,
    pub(super) has_zone: bool,
}

struct DateCursor<'a>(&'a [u8]);

impl<'a> DateCursor<'a> {
    fn run(&mut self, test: fn(&u8) -> bool) -> &'a [u8] {
        let (run, rest) = self.0.split_at(self.0.iter().take_while(|byte| test(byte)).count());
        self.0 = rest;
        run
    }

    fn number(&mut self, digits: std::ops::RangeInclusive<usize>) -> Option<u32> {
        let run = Some(self.run(u8::is_ascii_digit)).filter(|run| digits.contains(&run.len()))?;
        Some(run.iter().fold(0, |value, digit| 10 * value + u32::from(digit - b'0')))
    }

    fn one_of(&mut self, marks: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| marks.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    fn word(&mut self, word: &str) -> bool {
        let text = self.0.trim_ascii_start();
        let rest = text.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word.as_bytes()));
        rest.map(|(_, rest)| self.0 = rest).is_some()
    }

    fn month_name(&mut self) -> Option<u32> {
        let name = str::from_utf8(self.run(u8::is_ascii_alphabetic)).ok()?;
        let month: Month = if name.eq_ignore_ascii_case("sept") { "sep" } else { name }.parse().ok()?;
        self.gap();
        Some(month.number_from_month())
    }

    fn gap(&mut self) -> &'a [u8] {
        self.run(|byte| b" ,.-/".contains(byte))
    }

    fn date(&mut self, day_first: bool) -> Option<NaiveDate> {
        let (year, month, day);
        if self.0.first()?.is_ascii_alphabetic() {
            (month, day) = (self.month_name()?, self.number(1..=2)?);
            self.gap();
            year = self.number(4..=4)?;
        } else if self.0.get(..4)?.iter().all(u8::is_ascii_digit) {
            year = self.number(4..=4)?;
            let mark = self.one_of(b"-/.")?;
            (month, _, day) = (self.number(1..=2)?, self.one_of(&[mark])?, self.number(1..=2)?);
        } else {
            let (first, gap) = (self.number(1..=2)?, self.gap());
            if self.0.first()?.is_ascii_alphabetic() {
                (day, month) = (first, self.month_name()?);
            } else {
                let second =
                    self.number(1..=2).filter(|_| matches!(gap, b"/" | b"-" | b"." | b". ") && self.gap() == gap)?;
                (day, month) = if day_first { (first, second) } else { (second, first) };
            }
            year = self.number(4..=4)?;
        }
        NaiveDate::from_ymd_opt(year as i32, month, day)
    }

    fn time(&mut self, date: NaiveDate) -> Option<NaiveDateTime> {
        let (mut hour, _, minute) = (self.number(1..=2)?, self.one_of(b":")?, self.number(2..=2)?);
        let second = self.one_of(b":").map_or(Some(0), |_| self.number(2..=2))?;
        let fraction = if self.one_of(b".,").is_some() { self.run(u8::is_ascii_digit) } else { &[] };
        // Finer digits would be lost.
        if fraction.iter().skip(6).any(|&digit| digit != b'0') {
            return None;
        }
        let micros =
            (0..6).fold(0, |value, at| 10 * value + fraction.get(at).map_or(0, |digit| u32::from(digit - b'0')));
        if let Some(half) = ["am", "pm"].iter().position(|half| self.word(half)) {
            hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + 12 * half as u32;
        }
        date.and_hms_micro_opt(hour, minute, second, micros)
    }

    /// Minutes ahead of UTC.
    fn zone(&mut self) -> Option<i64> {
        if ["z", "utc", "gmt"].iter().any(|name| self.word(name)) {
            return Some(0);
        }
        self.one_of(b" ");
        let (sign, is_joined) = (if self.one_of(b"+-")? == b'-' { -1 } else { 1 }, self.0.len() == 4);
        let (hours, minutes) = match is_joined {
            true => self.number(4..=4).map(|both| (both / 100, both % 100))?,
            false => (self.number(2..=2)?, self.one_of(b":").map_or(Some(0), |_| self.number(2..=2))?),
        };
        (hours < 24 && minutes < 60).then(|| sign * i64::from(60 * hours + minutes))
    }
}

/// `2024-01-31T12:00:00` with up to six decimals, which most files have, from its fixed places.
#[inline]
pub(super) fn parse_iso(cell: &[u8]) -> Option<Moment> {
    let (fixed @ [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', _, _, b':', _, _], rest) =
        cell.split_first_chunk()?
    else {
        return None;
    };
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |value, digit| digit.is_ascii_digit().then(|| 10 * value + u32::from(digit - b'0')))
    };
    let micros = match rest {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 6 => number(digits)? * 10_u32.pow(6 - digits.len() as u32),
        _ => return None,
    };
    let pair = |at: usize| number(&fixed[at..at + 2]);
    let date = NaiveDate::from_ymd_opt(number(&fixed[..4])? as i32, pair(5)?, pair(8)?)?;
    Some(Moment {
        time: date.and_hms_micro_opt(pair(11)?, pair(14)?, pair(17)?, micros)?,
        has_time: true,
        has_zone: false,
    })
}

#[inline]
pub(super) fn parse(cell: &[u8], day_first: bool) -> Option<Moment> {
    parse_iso(cell).or_else(|| parse_any(cell, day_first))
}

fn parse_any(cell: &[u8], day_first: bool) -> Option<Moment> {
    let mut cursor = DateCursor(cell);
    let date = cursor.date(day_first)?;
    if cursor.0.is_empty() {
        return Some(Moment { time: date.into(), has_time: false, has_zone: false });
    }
    cursor.run(|byte| b"T ,".contains(byte));
    let (time, has_zone) = (cursor.time(date)?, !cursor.0.is_empty());
    let time = if has_zone { time - TimeDelta::minutes(cursor.zone()?) } else { time };
    cursor.0.is_empty().then_some(Moment { time, has_time: true, has_zone })
}

/// Nobody puts the month first in a date with dots.
pub(super) fn is_dotted(cell: &[u8]) -> bool {
    cell.iter().take(3).any(|&byte| byte == b'.')
}
