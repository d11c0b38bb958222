//! The one type that holds all values of a column of JSON.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};

use super::cursor::{Cursor, Word};
use super::keys::Keys;
use crate::format::OpenOptions;
use crate::format::parsed::{Fault, MOST_COLUMNS, Parse};
use crate::ops::json;

/// What the numbers so far are like, as bits.
#[derive(Clone, Copy)]
pub(super) struct Numbers(u8);

impl Numbers {
    const NOT_SIGNED: u8 = 1;
    const NOT_UNSIGNED: u8 = 2;
    const NOT_FLOAT: u8 = 4;
    const HAS_WHOLE: u8 = 8;
    const REAL: Self = Self(Self::NOT_SIGNED | Self::NOT_UNSIGNED);

    fn of_whole(digits: &str) -> Self {
        if digits.len() <= 15 {
            return Self(Self::HAS_WHOLE | if digits.starts_with('-') { Self::NOT_UNSIGNED } else { 0 });
        }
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
    pub(super) keys: Keys,
    pub(super) members: Vec<Shape>,
    pub(super) count: u64,
    /// Whether some object has its keys in another order than `keys`.
    pub(super) is_reordered: bool,
    pub(super) is_message: bool,
}

#[derive(Clone, Default)]
pub(super) enum Kind {
    #[default]
    Null,
    Boolean,
    Number(Numbers),
    Text,
    List(Box<Shape>),
    Object(Object),
    Stated(DataType),
    /// Kept as written.
    Json,
    /// No type holds the values. Whether that is an error depends on what they are part of.
    Conflict(Box<Fault>),
}

#[derive(Clone, Default)]
pub(super) struct Shape {
    pub(super) kind: Kind,
    /// The keys that lead here, joined by dots.
    path: String,
    /// Where the first value that is not null stands.
    first: usize,
    pub(super) values: u64,
    /// Those of the values that are `null`.
    pub(super) nulls: u64,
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

    fn conflict(at: usize, message: String) -> Self {
        Self::Conflict(Box::new(Fault { at, message, column: None }))
    }

    fn too_many_keys(at: usize) -> Self {
        let message =
            "the objects have more than the limit of 10,000 different keys; keep their column as text with types=";
        Self::conflict(at, message.to_owned())
    }
}

impl Shape {
    pub(super) fn new(path: String, options: &OpenOptions) -> Self {
        let stated =
            |field: &Field| if json::is_json(field) { Kind::Json } else { Kind::Stated(field.data_type().clone()) };
        Self { kind: options.field_of(&path).map_or(Kind::Null, stated), path, ..Self::default() }
    }

    /// Takes `kind` if there has been no value yet, and otherwise notes a conflict if it is of another sort.
    #[inline]
    fn become_like(&mut self, kind: &Kind, at: usize) {
        match (&mut self.kind, kind) {
            (Kind::Number(known), Kind::Number(more)) => known.0 |= more.0,
            (known, _) if std::mem::discriminant(known) == std::mem::discriminant(kind) => {}
            (_, Kind::Null) | (Kind::Json | Kind::Conflict(_), _) => {}
            (Kind::Null, _) | (_, Kind::Json | Kind::Conflict(_)) => (self.kind, self.first) = (kind.clone(), at),
            (known, _) => {
                let remedy = match &*self.path {
                    "" => "make all rows alike".to_owned(),
                    path => format!("pass types={{{path:?}: pyarrow.string()}} to keep every value as text"),
                };
                let message = format!("this is {}, but an earlier value is {}; {remedy}", kind.noun(), known.noun());
                self.kind = Kind::conflict(at, message);
            }
        }
    }

    /// Widens the shape to hold the value at `cursor`.
    pub(super) fn observe(&mut self, cursor: &mut Cursor, options: &OpenOptions) -> Parse<()> {
        self.values += 1;
        self.nulls += u64::from(cursor.peek() == Some(b'n'));
        self.widen(cursor, options)
    }

    fn widen(&mut self, cursor: &mut Cursor, options: &OpenOptions) -> Parse<()> {
        let (next, at) = (cursor.peek(), cursor.at);
        let kind = match (&mut self.kind, next) {
            (Kind::Stated(_) | Kind::Json | Kind::Conflict(_), _) => return cursor.skip(),
            (Kind::List(item), Some(b'[')) => return cursor.array(|cursor| item.observe(cursor, options)),
            (Kind::Object(object), Some(b'{')) => {
                if let Some(at) = object.observe(&self.path, cursor, options)? {
                    self.kind = Kind::too_many_keys(at);
                }
                return Ok(());
            }
            (_, Some(b'[')) => Kind::List(Box::new(Self { path: self.path.clone(), ..Self::default() })),
            (_, Some(b'{')) => Kind::Object(Object::default()),
            (_, Some(b'"')) => cursor.string(|_| ()).map(|()| Kind::Text)?,
            _ => match cursor.word()? {
                Word::Null => Kind::Null,
                Word::Boolean(_) => Kind::Boolean,
                Word::Whole(digits) => Kind::Number(Numbers::of_whole(digits)),
                Word::Real(_) => Kind::Number(Numbers::REAL),
            },
        };
        self.become_like(&kind, at);
        if cursor.at == at { self.widen(cursor, options) } else { Ok(()) }
    }

    /// Widens the shape to hold that of later rows, which a conflict is blamed on.
    pub(super) fn merge(&mut self, later: Self) {
        self.values += later.values;
        self.nulls += later.nulls;
        match (&mut self.kind, later.kind) {
            (Kind::List(item), Kind::List(other)) => item.merge(*other),
            (Kind::Object(object), Kind::Object(other)) => {
                if let Some(at) = object.merge(other) {
                    self.kind = Kind::too_many_keys(at);
                }
            }
            (_, kind) => self.become_like(&kind, later.first),
        }
    }

    pub(super) fn field(&self, name: &str) -> Field {
        let data_type = match &self.kind {
            Kind::Null => DataType::Null,
            Kind::Boolean => DataType::Boolean,
            Kind::Number(numbers) => numbers.data_type(),
            Kind::Text => DataType::Utf8,
            Kind::List(item) => DataType::List(Arc::new(item.field(Field::LIST_FIELD_DEFAULT_NAME))),
            Kind::Object(object) => DataType::Struct(object.fields().collect()),
            Kind::Stated(stated) => stated.clone(),
            Kind::Json | Kind::Conflict(_) => return json::field(name),
        };
        Field::new(name, data_type, true)
    }

    /// Whether some value lies at `path`.
    pub(super) fn has(&self, path: &str) -> bool {
        self.path == path
            || match &self.kind {
                Kind::List(item) => item.has(path),
                Kind::Object(object) => object.members.iter().any(|member| member.has(path)),
                _ => false,
            }
    }

    /// The first conflict, wherever it is.
    pub(super) fn check(&self) -> Parse<()> {
        match &self.kind {
            Kind::Conflict(fault) => Err(fault.clone()),
            Kind::List(item) => item.check(),
            Kind::Object(object) => object.members.iter().try_for_each(Self::check),
            _ => Ok(()),
        }
    }
}

impl Object {
    /// Gives the place of a key beyond the limit, if there is one.
    fn observe(&mut self, path: &str, cursor: &mut Cursor, options: &OpenOptions) -> Parse<Option<usize>> {
        let (mut guess, mut surplus) = (0, None);
        self.count += 1;
        cursor.object(|cursor, key| {
            let place = match self.keys.find(key, guess) {
                Some(place) => place,
                None if self.members.len() == MOST_COLUMNS => {
                    surplus.get_or_insert(cursor.at);
                    return cursor.skip();
                }
                None => {
                    let (place, dot) = (self.keys.add(key), if path.is_empty() { "" } else { "." });
                    self.members.push(Shape::new(format!("{path}{dot}{}", self.keys.names[place]), options));
                    place
                }
            };
            self.is_reordered |= place < guess;
            guess = place + 1;
            self.members[place].observe(cursor, options).map_err(|fault| fault.within(&self.keys.names[place]))
        })?;
        Ok(surplus)
    }

    /// Gives the place of a key beyond the limit, if there is one.
    fn merge(&mut self, later: Self) -> Option<usize> {
        self.count += later.count;
        self.is_reordered |= later.is_reordered;
        let mut guess = 0;
        for (name, other) in later.keys.names.iter().zip(later.members) {
            let place = match self.keys.find(name.as_bytes(), guess) {
                Some(place) => {
                    self.members[place].merge(other);
                    place
                }
                None if self.members.len() == MOST_COLUMNS => return Some(other.first),
                None => {
                    self.members.push(other);
                    self.keys.add(name.as_bytes())
                }
            };
            self.is_reordered |= place < guess;
            guess = place + 1;
        }
        None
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
