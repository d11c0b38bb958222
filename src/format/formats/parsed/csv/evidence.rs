//! The ways in which all cells of a column can be read, and the choice among them.

use std::net::Ipv4Addr;

use arrow::datatypes::{DataType, TimeUnit};

use super::dates;
use super::numbers::{self, Number};
use crate::format::OpenOptions;
use crate::format::formats::parsed::TextPosition;
use crate::format::formats::parsed::texts::small_integer;

const BOOLEAN: u16 = 1;
/// Shifted by [`DOT`] or [`COMMA`].
const INTEGER: u16 = 1;
const UNSIGNED: u16 = 2;
const REAL: u16 = 4;
const NUMBER: u16 = INTEGER | UNSIGNED | REAL;
const DOT: u16 = 1;
const COMMA: u16 = 4;
const DAY_FIRST: u16 = 1 << 7;
const MONTH_FIRST: u16 = 1 << 8;
const DATE: u16 = DAY_FIRST | MONTH_FIRST;

#[derive(Clone, Copy)]
pub(super) struct Evidence {
    /// The readings that no cell has ruled out.
    possible: u16,
    pub(super) filled: bool,
    /// Whether the type is stated. A cell that fits no reading then shows nothing of how to read the others.
    is_stated: bool,
    pub(super) has_misfit: bool,
    /// "Nan" and "Inf" are numbers only among others.
    has_digits: bool,
    has_time: bool,
    has_zone: bool,
    lacks_zone: bool,
    /// The first number with a dot, and the first with a comma.
    dot: Option<TextPosition>,
    comma: Option<TextPosition>,
    /// The lengths of what follows a comma, as bits, and whether one such as `,10` has a zero that a float would lose.
    fraction_lengths: u32,
    has_padded_fraction: bool,
    /// Whether a cell such as `3,05` or `1.234,5` rules out a list of integers.
    is_no_list: bool,
    /// The first date whose day and month could be swapped.
    swappable: Option<TextPosition>,
}

/// How to read one column.
#[derive(Clone)]
pub(super) struct Reading {
    pub(super) data_type: DataType,
    pub(super) decimal: u8,
    /// `None` if only dates that leave no doubt may be read.
    pub(super) day_first: Option<bool>,
}

/// What the options, or else the columns that can be read in one way only, say of a table.
pub(super) struct Conventions {
    decimal: Option<u8>,
    day_first: Option<bool>,
    decimal_is_stated: bool,
    separators: Vec<u8>,
    /// Whether some columns are not read, which might have settled the others.
    is_partial: bool,
}

pub(super) fn boolean(cell: &[u8]) -> Option<bool> {
    [false, true].into_iter().find(|&value| cell.eq_ignore_ascii_case(if value { b"true" } else { b"false" }))
}

fn kinds(number: Option<Number>) -> u16 {
    match number {
        None => 0,
        Some(Number::Real) => REAL,
        Some(Number::Whole(whole)) => {
            let fits = [i64::try_from(whole).is_ok(), u64::try_from(whole).is_ok(), whole.unsigned_abs() <= 1 << 53];
            u16::from(fits[0]) * INTEGER + u16::from(fits[1]) * UNSIGNED + u16::from(fits[2]) * REAL
        }
    }
}

impl Evidence {
    pub(super) fn new(options: &OpenOptions) -> Self {
        let decimal = options.decimal.map_or(0, |mark| NUMBER << if mark == '.' { COMMA } else { DOT });
        let order = options.day_first.map_or(0, |day_first| if day_first { MONTH_FIRST } else { DAY_FIRST });
        let possible = (BOOLEAN | NUMBER << DOT | NUMBER << COMMA | DATE) & !(decimal | order);
        Self {
            possible,
            filled: false,
            is_stated: false,
            has_misfit: false,
            has_digits: false,
            has_time: false,
            has_zone: false,
            lacks_zone: false,
            dot: None,
            comma: None,
            fraction_lengths: 0,
            has_padded_fraction: false,
            is_no_list: false,
            swappable: None,
        }
    }

    pub(super) fn of_stated(self, stated: &DataType) -> Self {
        let readings = match stated {
            _ if stated.is_numeric() => NUMBER << DOT | NUMBER << COMMA,
            _ if stated.is_temporal() => DATE,
            _ => return self,
        };
        Self { possible: self.possible & readings, is_stated: true, ..self }
    }

    /// For a column that is text whatever its cells are, or is not read.
    pub(super) fn of_text(self) -> Self {
        Self { possible: 0, filled: true, ..self }
    }

    pub(super) fn is_text(&self) -> bool {
        self.possible == 0
    }

    /// `cell` is trimmed, and is not a null.
    #[inline]
    pub(super) fn observe(&mut self, cell: &[u8], place: TextPosition) {
        self.filled = true;
        // The usual cells of a column that is down to one sort of reading.
        let is_known = match self.possible {
            only if only == REAL << DOT => numbers::is_plain_decimal(cell) && self.has_digits,
            only if only & !DATE == 0 => self.has_time && self.lacks_zone && dates::parse_iso(cell).is_some(),
            _ => false,
        };
        if is_known {
            return;
        }
        match small_integer(cell) {
            Some(whole) if self.possible & (NUMBER << DOT | NUMBER << COMMA) != 0 => {
                let kinds = kinds(Some(Number::Whole(whole.into())));
                self.possible &= kinds << DOT | kinds << COMMA;
                self.has_digits = true;
                self.fraction_lengths |= 1;
            }
            _ => {
                let before = *self;
                self.observe_any(cell, place);
                if self.is_stated && self.is_text() {
                    *self = Self { has_misfit: true, ..before };
                }
            }
        }
    }

    fn observe_any(&mut self, cell: &[u8], place: TextPosition) {
        self.has_digits = self.has_digits || cell.iter().any(u8::is_ascii_digit);
        if let Some(length) = cell.iter().rev().position(|&byte| byte == b',') {
            self.fraction_lengths |= 1 << length.min(31);
            self.has_padded_fraction |= length > 1 && cell.ends_with(b"0");
            self.is_no_list |= (length > 1 && cell[cell.len() - length] == b'0') || cell.contains(&b'.');
        }
        let mut fits = u16::from(self.possible & BOOLEAN != 0 && boolean(cell).is_some());
        for (shift, mark, seen) in [(DOT, b'.', &mut self.dot), (COMMA, b',', &mut self.comma)] {
            if self.possible >> shift & NUMBER != 0 {
                fits |= kinds(numbers::parse(cell, mark)) << shift;
            }
            if seen.is_none() && cell.contains(&mark) {
                *seen = Some(place);
            }
        }
        if cell.len() >= 13
            && fits >> COMMA & NUMBER != 0
            && str::from_utf8(cell).is_ok_and(|text| text.parse::<Ipv4Addr>().is_ok())
        {
            fits = 0;
        }
        if fits == 0 && self.possible & DATE != 0 {
            let by_day = dates::parse(cell, true);
            let may_swap = !dates::is_dotted(cell) || self.possible & DAY_FIRST == 0;
            let by_month = dates::parse(cell, false).filter(|_| may_swap);
            fits = by_day.map_or(0, |_| DAY_FIRST) | by_month.map_or(0, |_| MONTH_FIRST);
            self.swappable = self.swappable.or((by_day != by_month).then_some(place));
            if let Some(moment) = by_day.or(by_month) {
                self.has_time |= moment.has_time;
                self.has_zone |= moment.has_zone;
                self.lacks_zone |= !moment.has_zone;
            }
        }
        self.possible &= fits;
    }

    pub(super) fn merge(&mut self, later: &Self) {
        *self = Self {
            possible: self.possible & later.possible,
            filled: self.filled || later.filled,
            is_stated: false,
            has_misfit: self.has_misfit || later.has_misfit,
            has_digits: self.has_digits || later.has_digits,
            has_time: self.has_time || later.has_time,
            has_zone: self.has_zone || later.has_zone,
            lacks_zone: self.lacks_zone || later.lacks_zone,
            dot: self.dot.or(later.dot),
            comma: self.comma.or(later.comma),
            fraction_lengths: self.fraction_lengths | later.fraction_lengths,
            has_padded_fraction: self.has_padded_fraction || later.has_padded_fraction,
            is_no_list: self.is_no_list || later.is_no_list,
            swappable: self.swappable.or(later.swappable),
        };
    }

    /// Semicolons between cells are the sign of a decimal comma, but no program writes both 2,1 and 2,10 for numbers.
    fn may_be_lists(&self, separators: &[u8]) -> bool {
        let is_uneven = self.has_padded_fraction && self.fraction_lengths.count_ones() > 1;
        separators.contains(&b',') || (!self.is_no_list && (is_uneven || separators.iter().any(|&mark| mark != b';')))
    }

    fn reads_with(&self, shift: u16) -> bool {
        self.has_digits && self.possible >> shift & NUMBER != 0
    }

    /// Fails with a cell that could mean two things, and what to do about it.
    pub(super) fn decide(
        &self,
        conventions: &Conventions,
        is_stated: bool,
    ) -> Result<Reading, (TextPosition, &'static str)> {
        let decimal = self.decimal(conventions, is_stated)?;
        let day_first = match (self.possible & DATE, self.swappable) {
            (DATE, Some(place)) if conventions.day_first.is_none() => {
                return Err((place, "the day or the month could come first; pass day_first=True or day_first=False"));
            }
            (0 | DATE, _) => conventions.day_first,
            (only, _) => Some(only == DAY_FIRST),
        };
        let kinds = decimal.map_or(0, |mark| self.possible >> if mark == b'.' { DOT } else { COMMA });
        let data_type = match () {
            () if !self.filled => DataType::Utf8,
            () if self.possible & BOOLEAN != 0 => DataType::Boolean,
            () if kinds & INTEGER != 0 => DataType::Int64,
            () if kinds & UNSIGNED != 0 => DataType::UInt64,
            () if kinds & REAL != 0 => DataType::Float64,
            () if self.possible & DATE == 0 || (self.has_zone && self.lacks_zone) => DataType::Utf8,
            () if self.has_time => DataType::Timestamp(TimeUnit::Microsecond, self.has_zone.then(|| "UTC".into())),
            () => DataType::Date32,
        };
        Ok(Reading { data_type, decimal: decimal.or(conventions.decimal).unwrap_or(b'.'), day_first })
    }

    /// `None` if the column does not hold numbers.
    fn decimal(&self, conventions: &Conventions, is_stated: bool) -> Result<Option<u8>, (TextPosition, &'static str)> {
        const DOUBT: &str = "the mark could start decimals or group thousands; pass decimal=\",\" or decimal=\".\"";
        let has_semicolons = conventions.separators.contains(&b';');
        let dots_may_group = has_semicolons || (conventions.is_partial && !conventions.separators.contains(&b','));
        match (self.reads_with(DOT), self.reads_with(COMMA)) {
            (false, false) => Ok(None),
            (true, false) => Ok(Some(b'.')),
            (false, true) if conventions.decimal_is_stated || is_stated => Ok(Some(b',')),
            (false, true) => match self.comma {
                Some(place) if self.may_be_lists(&conventions.separators) => Err((
                    place,
                    "this could be a number with a decimal comma, or a list; pass decimal=\",\", or decimal=\".\" to keep it as text",
                )),
                // 1.234.567 may be a version or a code, unless the file is known to group thousands so.
                None if !has_semicolons && conventions.decimal != Some(b',') => Ok(None),
                _ => Ok(Some(b',')),
            },
            (true, true) => match (conventions.decimal, self.comma.or(self.dot.filter(|_| dots_may_group))) {
                (None, Some(place)) => Err((place, DOUBT)),
                (settled, _) => Ok(settled.or(Some(b'.'))),
            },
        }
    }
}

impl Conventions {
    /// `columns` are those whose type is not stated to be text.
    pub(super) fn new<'a>(
        columns: impl Iterator<Item = &'a Evidence> + Clone,
        separators: Vec<u8>,
        is_partial: bool,
        options: &OpenOptions,
    ) -> Self {
        let any = |test: &dyn Fn(&Evidence) -> bool| columns.clone().any(test);
        let either = |first: bool, second: bool| (first != second).then_some(first);
        let dots = any(&|column| column.reads_with(DOT) && !column.reads_with(COMMA));
        let commas = any(&|column| column.reads_with(COMMA) && !column.reads_with(DOT) && column.comma.is_some());
        let only = |order: u16| any(&|column| column.filled && column.possible & DATE == order);
        let found = either(dots, commas).map(|dots| if dots { b'.' } else { b',' });
        Self {
            decimal: options.decimal.map(|mark| mark as u8).or(found),
            day_first: options.day_first.or(either(only(DAY_FIRST), only(MONTH_FIRST))),
            decimal_is_stated: options.decimal.is_some(),
            separators,
            is_partial,
        }
    }
}
