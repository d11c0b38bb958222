//! The one type that holds all values of a column of JSON.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};

use super::VALUE;
use super::cursor::{Cursor, Word};
use super::keys::KeyIndex;
use crate::format::OpenOptions;
use crate::format::formats::parsed::{MAX_COLUMNS, Parse, TextPosition};
use crate::ops::json;

const MAX_PATH_BYTES: usize = 256;

/// What the numbers so far are like, as bits.
#[derive(Clone, Copy)]
pub(super) struct Numbers(u8);

impl Numbers {
    const NOT_SIGNED: u8 = 1;
    const NOT_UNSIGNED: u8 = 2;
    const NOT_FLOAT: u8 = 4;
    const HAS_WHOLE: u8 = 8;
    const REAL: Self = Self(Self::NOT_SIGNED | Self::NOT_UNSIGNED);

    fn of_whole(digits: &[u8]) -> Self {
        if digits.len() <= 15 {
            return Self(Self::HAS_WHOLE | if digits.starts_with(b"-") { Self::NOT_UNSIGNED } else { 0 });
        }
        let digits = str::from_utf8(digits).unwrap_or_default();
        let is_exact = digits.parse::<i64>().is_ok_and(|value| value.unsigned_abs() <= 1 << 53);
        let misfits = [digits.parse::<i64>().is_err(), digits.parse::<u64>().is_err(), !is_exact].map(u8::from);
        Self(
            Self::HAS_WHOLE
                + misfits[0] * Self::NOT_SIGNED
                + misfits[1] * Self::NOT_UNSIGNED
                + misfits[2] * Self::NOT_FLOAT,
        )
    }

    fn data_type(self) -> DataType {
        match self.0 {
            not if not & Self::NOT_SIGNED == 0 => DataType::Int64,
            not if not & Self::NOT_UNSIGNED == 0 => DataType::UInt64,
            not if not & Self::NOT_FLOAT == 0 => DataType::Float64,
            _ => DataType::Utf8,
        }
    }

    /// Whether their one type leaves each a number of the kind that it was.
    pub(super) fn are_alike(self) -> bool {
        self.0 & Self::HAS_WHOLE == 0 || self.data_type().is_integer()
    }
}

#[derive(Clone, Default)]
pub(super) struct Object {
    pub(super) keys: KeyIndex,
    pub(super) members: Vec<JsonShape>,
    pub(super) count: u64,
    /// Whether some object has its keys in another order than `keys`.
    pub(super) is_reordered: bool,
    pub(super) is_message: bool,
    /// Where only the keys in `columns=` are read: the first of the others, for a message.
    unread: Option<Vec<String>>,
}

#[derive(Clone, Default)]
pub(super) enum JsonKind {
    #[default]
    Null,
    Boolean,
    Number(Numbers),
    Text,
    List(Box<JsonShape>),
    Object(Object),
    Stated(DataType),
    /// Kept as written: by the user's wish, as part of a chat, or because its keys are data.
    Json,
    /// No type holds the values. Whether that is an error depends on what they are part of.
    Conflict(String),
}

#[derive(Clone, Default)]
pub(super) struct JsonShape {
    pub(super) kind: JsonKind,
    /// The keys that lead here, joined by dots.
    pub(super) path: String,
    /// Where the first value of this kind stands.
    pub(super) first: TextPosition,
    pub(super) values: u64,
    /// How many of the values are `null`.
    pub(super) nulls: u64,
    /// `NaN` is a float among numbers, and a null among other values.
    has_nan: bool,
    /// Whether this stays JSON because its objects have too many keys for a struct.
    pub(super) is_map: bool,
}

pub(super) struct Observer<'a> {
    pub(super) file: usize,
    pub(super) options: &'a OpenOptions,
}

impl JsonKind {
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

impl JsonShape {
    fn new(path: String, options: &OpenOptions) -> Self {
        let stated = |field: &Field| {
            if json::is_json(field) { JsonKind::Json } else { JsonKind::Stated(field.data_type().clone()) }
        };
        Self { kind: options.field_of(&path).map_or(JsonKind::Null, stated), path, ..Self::default() }
    }

    /// Applies the options to the shape of the rows, of which the first starts with `first_byte`.
    pub(super) fn begin_rows(&mut self, first_byte: Option<u8>, options: &OpenOptions) {
        match (first_byte, &options.columns) {
            (Some(b'{'), Some(columns)) => {
                let mut object = Object { unread: Some(Vec::new()), ..Object::default() };
                for name in columns {
                    object.keys.add(name.as_bytes());
                    object.members.push(Self::new(name.clone(), options));
                }
                self.kind = JsonKind::Object(object);
            }
            (Some(b'{' | b'n'), _) => {}
            _ => self.kind = Self::new(VALUE.to_owned(), options).kind,
        }
    }

    /// Takes `kind` if there has been no value yet, and otherwise notes a conflict if it is of another sort.
    #[inline]
    fn become_like(&mut self, kind: JsonKind, place: TextPosition) {
        match (&mut self.kind, &kind) {
            (JsonKind::Number(known), JsonKind::Number(more)) => known.0 |= more.0,
            (known, _) if std::mem::discriminant(known) == std::mem::discriminant(&kind) => {}
            (_, JsonKind::Null) | (JsonKind::Json | JsonKind::Conflict(_), _) => {}
            (JsonKind::Null, _) | (_, JsonKind::Json | JsonKind::Conflict(_)) => {
                (self.kind, self.first) = (kind, place)
            }
            (known, _) => {
                self.kind =
                    JsonKind::Conflict(format!("this is {}, but an earlier value is {}", kind.noun(), known.noun()));
                self.first = place;
            }
        }
    }

    /// Widens the shape to hold the value at `cursor`.
    pub(super) fn observe(&mut self, cursor: &mut Cursor, observer: &Observer) -> Parse<()> {
        self.values += 1;
        self.widen(cursor, observer)
    }

    fn widen(&mut self, cursor: &mut Cursor, observer: &Observer) -> Parse<()> {
        let (next, at) = (cursor.peek(), cursor.at());
        self.nulls += u64::from(next == Some(b'n'));
        let kind = match (&mut self.kind, next) {
            (JsonKind::Stated(_) | JsonKind::Json | JsonKind::Conflict(_), _) | (JsonKind::Text, Some(b'"')) => {
                return cursor.skip().map(drop);
            }
            (JsonKind::List(item), Some(b'[')) => return cursor.array(|cursor| item.observe(cursor, observer)),
            (JsonKind::Object(object), Some(b'{')) => {
                object.observe(&self.path, cursor, observer)?;
                if object.members.len() <= MAX_COLUMNS {
                    return Ok(());
                }
                self.is_map = true;
                JsonKind::Json
            }
            (_, Some(b'[')) => JsonKind::List(Box::new(Self { path: self.path.clone(), ..Self::default() })),
            (_, Some(b'{')) => JsonKind::Object(Object::default()),
            (_, Some(b'"')) => cursor.skip().map(|_| JsonKind::Text)?,
            _ => match cursor.word()? {
                Word::Null => JsonKind::Null,
                Word::NotANumber => {
                    self.has_nan = true;
                    JsonKind::Null
                }
                Word::Boolean => JsonKind::Boolean,
                Word::Whole(digits) => JsonKind::Number(Numbers::of_whole(digits)),
                Word::Real => JsonKind::Number(Numbers::REAL),
            },
        };
        self.become_like(kind, TextPosition { file: observer.file, at });
        if cursor.at() == at { self.widen(cursor, observer) } else { Ok(()) }
    }

    /// Widens the shape to hold that of later rows, which a conflict is blamed on.
    pub(super) fn merge(&mut self, later: Self) {
        self.values += later.values;
        self.nulls += later.nulls;
        self.has_nan |= later.has_nan;
        self.is_map |= later.is_map;
        match (&mut self.kind, later.kind) {
            (JsonKind::List(item), JsonKind::List(other)) => item.merge(*other),
            (JsonKind::Object(object), JsonKind::Object(other)) => {
                object.merge(other);
                if object.members.len() > MAX_COLUMNS {
                    self.is_map = true;
                    self.become_like(JsonKind::Json, later.first);
                }
            }
            (_, kind) => self.become_like(kind, later.first),
        }
    }

    pub(super) fn field(&self, name: &str) -> Field {
        let data_type = match &self.kind {
            JsonKind::Null if self.has_nan => DataType::Float64,
            JsonKind::Null => DataType::Null,
            JsonKind::Boolean => DataType::Boolean,
            JsonKind::Number(numbers) => {
                Numbers(numbers.0 | if self.has_nan { Numbers::REAL.0 } else { 0 }).data_type()
            }
            JsonKind::Text => DataType::Utf8,
            JsonKind::List(item) => DataType::List(Arc::new(item.field(Field::LIST_FIELD_DEFAULT_NAME))),
            JsonKind::Object(object) => DataType::Struct(object.fields().collect()),
            JsonKind::Stated(stated) => stated.clone(),
            JsonKind::Json | JsonKind::Conflict(_) => {
                let mut field = json::field(name);
                if self.is_map {
                    field.metadata_mut().insert(json::NULL_MEANS, "null");
                }
                return field;
            }
        };
        Field::new(name, data_type, true)
    }

    /// Whether some value lies at `path`.
    pub(super) fn has(&self, path: &str) -> bool {
        (self.path == path && self.values > 0)
            || match &self.kind {
                JsonKind::List(item) => item.has(path),
                JsonKind::Object(object) => object.members.iter().any(|member| member.has(path)),
                _ => false,
            }
    }
}

impl Object {
    /// Takes no keys beyond the first that is over the limit.
    fn observe(&mut self, path: &str, cursor: &mut Cursor, observer: &Observer) -> Parse<()> {
        let mut guess = 0;
        self.count += 1;
        cursor.object(|cursor, key| {
            let place = match self.keys.find(key, guess) {
                Some(place) => place,
                None if self.unread.is_some() || self.members.len() > MAX_COLUMNS => {
                    if let Some(unread) = self.unread.as_mut().filter(|unread| self.count <= 100 && unread.len() < 100)
                        && !unread.iter().any(|name| name.as_bytes() == key)
                    {
                        unread.push(String::from_utf8_lossy(key).into_owned());
                    }
                    return cursor.skip().map(drop);
                }
                None => {
                    let (place, dot) = (self.keys.add(key), if path.is_empty() { "" } else { "." });
                    // Each member holds its path. A long one goes by its parent's, which `types=` can name as well.
                    let is_short = path.is_empty() || path.len() + key.len() < MAX_PATH_BYTES;
                    let path = if is_short {
                        format!("{path}{dot}{}", self.keys.names[place])
                    } else {
                        path[..path.floor_char_boundary(MAX_PATH_BYTES)].to_owned()
                    };
                    self.members.push(JsonShape::new(path, observer.options));
                    place
                }
            };
            self.is_reordered |= place < guess;
            guess = place + 1;
            self.members[place].observe(cursor, observer).map_err(|fault| fault.within(&self.keys.names[place]))
        })
    }

    fn merge(&mut self, later: Self) {
        self.count += later.count;
        self.is_reordered |= later.is_reordered;
        let mut guess = 0;
        for (name, other) in later.keys.names.iter().zip(later.members) {
            let place = match self.keys.find(name.as_bytes(), guess) {
                Some(place) => {
                    self.members[place].merge(other);
                    place
                }
                None => {
                    self.members.push(other);
                    self.keys.add(name.as_bytes())
                }
            };
            self.is_reordered |= place < guess;
            guess = place + 1;
        }
    }

    pub(super) fn names_seen(&self) -> Vec<String> {
        let read = self.keys.names.iter().zip(&self.members).filter(|(_, member)| member.values > 0);
        read.map(|(name, _)| name).chain(self.unread.iter().flatten()).cloned().collect()
    }

    /// Without a note, a template gets a null `content`, and no other member that is null.
    fn fields(&self) -> impl Iterator<Item = Field> {
        self.keys.names.iter().zip(&self.members).map(|(name, member)| {
            let mut field = member.field(name);
            let note = match name == "content" {
                true => (member.values < self.count).then_some("absent"),
                false => (member.nulls > 0 && !json::is_json(&field)).then_some("null"),
            };
            if let Some(note) = note.filter(|_| self.is_message) {
                field.metadata_mut().insert(json::NULL_MEANS, note);
            }
            field
        })
    }
}
