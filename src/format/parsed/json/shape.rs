//! The one type that holds all values of a column of JSON.

use arrow::datatypes::{DataType, Field};

use super::cursor::{Cursor, Word};
use super::keys::Keys;
use crate::format::OpenOptions;
use crate::format::parsed::{MOST_COLUMNS, Parse, fault};

/// The types that some number has ruled out.
const NOT_SIGNED: u8 = 1;
const NOT_UNSIGNED: u8 = 2;
const NOT_FLOAT: u8 = 4;

#[derive(Clone, Default)]
enum Kind {
    #[default]
    Null,
    Boolean,
    Number(u8),
    Text,
    List(Box<Shape>),
    Object(Keys, Vec<Shape>),
    Stated(DataType),
}

#[derive(Clone, Default)]
pub(super) struct Shape {
    kind: Kind,
    /// The keys that lead here, joined by dots.
    path: String,
    /// Where the first value that is not null stands.
    first: usize,
}

impl Kind {
    fn noun(&self) -> &'static str {
        match self {
            Self::Boolean => "true or false",
            Self::Number(_) => "a number",
            Self::List(_) => "an array",
            Self::Object(..) => "an object",
            _ => "a string",
        }
    }
}

fn ruled_out(whole: &str) -> u8 {
    if whole.len() <= 15 {
        return if whole.starts_with('-') { NOT_UNSIGNED } else { 0 };
    }
    let is_exact = whole.parse::<i64>().is_ok_and(|value| value.unsigned_abs() <= 1 << 53);
    let misfits = [whole.parse::<i64>().is_err(), whole.parse::<u64>().is_err(), !is_exact].map(u8::from);
    misfits[0] * NOT_SIGNED + misfits[1] * NOT_UNSIGNED + misfits[2] * NOT_FLOAT
}

impl Shape {
    pub(super) fn new(path: String, options: &OpenOptions) -> Self {
        Self { kind: options.type_of(&path).cloned().map_or(Kind::Null, Kind::Stated), path, first: 0 }
    }

    /// Takes `kind` if there has been no value yet, and otherwise checks that it is of the same sort.
    #[inline]
    fn become_like(&mut self, kind: &Kind, at: usize) -> Parse<()> {
        match (&mut self.kind, kind) {
            (Kind::Number(known), Kind::Number(more)) => *known |= more,
            (known, _) if std::mem::discriminant(known) == std::mem::discriminant(kind) => {}
            (_, Kind::Null) => {}
            (Kind::Null, _) => (self.kind, self.first) = (kind.clone(), at),
            (known, _) => {
                let remedy = match &*self.path {
                    "" => "make all rows alike".to_owned(),
                    path => format!("pass types={{{path:?}: pyarrow.string()}} to keep every value as text"),
                };
                return fault(
                    at,
                    format!("this is {}, but an earlier value is {}; {remedy}", kind.noun(), known.noun()),
                );
            }
        }
        Ok(())
    }

    /// Widens the shape to hold the value at `cursor`.
    pub(super) fn observe(&mut self, cursor: &mut Cursor, options: &OpenOptions) -> Parse<()> {
        let (next, at) = (cursor.peek(), cursor.at);
        let kind = match (&mut self.kind, next) {
            (Kind::Stated(_), _) => return cursor.skip(),
            (Kind::List(item), Some(b'[')) => return cursor.array(|cursor| item.observe(cursor, options)),
            (Kind::Object(keys, members), Some(b'{')) => {
                let mut guess = 0;
                return cursor.object(|cursor, key| {
                    let place = match keys.find(key, guess) {
                        Some(place) => place,
                        None => {
                            let (place, dot) =
                                (add_key(keys, key, cursor.at)?, if self.path.is_empty() { "" } else { "." });
                            members.push(Self::new(format!("{}{dot}{}", self.path, keys.names[place]), options));
                            place
                        }
                    };
                    guess = place + 1;
                    members[place].observe(cursor, options).map_err(|fault| fault.within(&keys.names[place]))
                });
            }
            (_, Some(b'[')) => Kind::List(Box::new(Self { path: self.path.clone(), ..Self::default() })),
            (_, Some(b'{')) => Kind::Object(Keys::default(), Vec::new()),
            (_, Some(b'"')) => cursor.string(|_| ()).map(|()| Kind::Text)?,
            _ => match cursor.word()? {
                Word::Null => Kind::Null,
                Word::Boolean(_) => Kind::Boolean,
                Word::Whole(digits) => Kind::Number(ruled_out(digits)),
                Word::Real(_) => Kind::Number(NOT_SIGNED | NOT_UNSIGNED),
            },
        };
        self.become_like(&kind, at)?;
        if cursor.at == at { self.observe(cursor, options) } else { Ok(()) }
    }

    /// Widens the shape to hold that of later rows, which a conflict is blamed on.
    pub(super) fn merge(&mut self, later: Self) -> Parse<()> {
        match (&mut self.kind, later.kind) {
            (Kind::List(item), Kind::List(other)) => item.merge(*other),
            (Kind::Object(keys, members), Kind::Object(other_keys, others)) => {
                other_keys.names.iter().zip(others).enumerate().try_for_each(|(guess, (name, other))| {
                    match keys.find(name.as_bytes(), guess) {
                        Some(place) => members[place].merge(other).map_err(|fault| fault.within(name)),
                        None => add_key(keys, name.as_bytes(), other.first).map(|_| members.push(other)),
                    }
                })
            }
            (_, kind) => self.become_like(&kind, later.first),
        }
    }

    pub(super) fn data_type(&self) -> DataType {
        match &self.kind {
            Kind::Null => DataType::Null,
            Kind::Boolean => DataType::Boolean,
            Kind::Number(not) if not & NOT_SIGNED == 0 => DataType::Int64,
            Kind::Number(not) if not & NOT_UNSIGNED == 0 => DataType::UInt64,
            Kind::Number(not) if not & NOT_FLOAT == 0 => DataType::Float64,
            Kind::Number(_) | Kind::Text => DataType::Utf8,
            Kind::List(item) => DataType::new_list(item.data_type(), true),
            Kind::Object(keys, members) => DataType::Struct(
                keys.names
                    .iter()
                    .zip(members)
                    .map(|(name, member)| Field::new(name, member.data_type(), true))
                    .collect(),
            ),
            Kind::Stated(stated) => stated.clone(),
        }
    }

    /// Whether some value lies at `path`.
    pub(super) fn has(&self, path: &str) -> bool {
        self.path == path
            || match &self.kind {
                Kind::List(item) => item.has(path),
                Kind::Object(_, members) => members.iter().any(|member| member.has(path)),
                _ => false,
            }
    }
}

fn add_key(keys: &mut Keys, key: &[u8], at: usize) -> Parse<usize> {
    match keys.names.len() < MOST_COLUMNS {
        true => Ok(keys.add(key)),
        false => fault(
            at,
            "the objects have more than the limit of 10,000 different keys; keep their column as text with types=",
        ),
    }
}
