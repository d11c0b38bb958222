//! Expressions and their tokenizers as a saved plan holds them. The names here are part of the stored format.
//!
//! The nodes of all expressions lie in one list, each after its operands, so the JSON is flat however deep they are.

mod loading;
mod operators;
mod saving;

use datafusion::logical_expr::Operator;
pub(crate) use loading::Loading;
pub(crate) use saving::Saving;
use serde::{Deserialize, Serialize};

use crate::format::embedded::{Float, Table};

/// The deepest expression that a plan may hold. A deeper one could overflow the stack of whoever loads it.
const MAX_DEPTH: usize = 400;

/// A place in the list of nodes.
type Place = usize;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Expressions {
    nodes: Vec<Node>,
    tokenizers: Vec<SavedTokenizer>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct SavedTokenizer {
    json: String,
    /// The chat template and the named special tokens, if an operator needed them.
    settings: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Node {
    Column(String),
    Boolean(bool),
    Int64(i64),
    Float64(Float),
    String(String),
    /// Any other literal, as a table of one value.
    Value(Table),
    /// The operators that share a number share their draws.
    RandomKey(usize),
    Unary(Unary, Place),
    Binary(Place, String, Place),
    Like {
        text: Place,
        pattern: Place,
        escape: Option<char>,
        negated: bool,
        any_case: bool,
        similar: bool,
    },
    Between {
        value: Place,
        low: Place,
        high: Place,
        negated: bool,
    },
    In {
        value: Place,
        list: Vec<Place>,
        negated: bool,
    },
    Case {
        value: Option<Place>,
        branches: Vec<(Place, Place)>,
        otherwise: Option<Place>,
    },
    Cast {
        value: Place,
        to: Table,
        or_null: bool,
    },
    /// A cast that fails where a value would change.
    CheckedCast {
        value: Place,
        to: Table,
    },
    /// A function of SQL.
    Function(String, Vec<Place>),
    Aggregate(Aggregate),
    Operator(Call),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Unary {
    Not,
    Negative,
    IsNull,
    IsNotNull,
    IsTrue,
    IsNotTrue,
    IsFalse,
    IsNotFalse,
    IsUnknown,
    IsNotUnknown,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Aggregate {
    name: String,
    arguments: Vec<Place>,
    distinct: bool,
    filter: Option<Place>,
    /// Each key, whether it ascends, and whether nulls come first.
    order: Vec<(Place, bool, bool)>,
    ignores_nulls: Option<bool>,
}

/// One of our operators.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    name: String,
    /// SQL tells operators of one name and other options apart by this.
    alias: Option<String>,
    arguments: Vec<Place>,
    tokenizer: Option<usize>,
    settings: Settings,
    steps: Vec<(String, Settings)>,
    /// The numbers of its random keys.
    keys: Vec<usize>,
}

type Settings = Vec<(String, Vec<SavedPart>)>;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum SavedPart {
    Number(Float),
    Word(String),
    Expr { node: Place },
}

const BINARY: [(&str, Operator); 32] = [
    ("=", Operator::Eq),
    ("!=", Operator::NotEq),
    ("<", Operator::Lt),
    ("<=", Operator::LtEq),
    (">", Operator::Gt),
    (">=", Operator::GtEq),
    ("+", Operator::Plus),
    ("-", Operator::Minus),
    ("*", Operator::Multiply),
    ("/", Operator::Divide),
    ("div", Operator::IntegerDivide),
    ("%", Operator::Modulo),
    ("and", Operator::And),
    ("or", Operator::Or),
    ("is distinct from", Operator::IsDistinctFrom),
    ("is not distinct from", Operator::IsNotDistinctFrom),
    ("~", Operator::RegexMatch),
    ("~*", Operator::RegexIMatch),
    ("!~", Operator::RegexNotMatch),
    ("!~*", Operator::RegexNotIMatch),
    ("~~", Operator::LikeMatch),
    ("~~*", Operator::ILikeMatch),
    ("!~~", Operator::NotLikeMatch),
    ("!~~*", Operator::NotILikeMatch),
    ("&", Operator::BitwiseAnd),
    ("|", Operator::BitwiseOr),
    ("^", Operator::BitwiseXor),
    (">>", Operator::BitwiseShiftRight),
    ("<<", Operator::BitwiseShiftLeft),
    ("||", Operator::StringConcat),
    ("@>", Operator::AtArrow),
    ("<@", Operator::ArrowAt),
];
