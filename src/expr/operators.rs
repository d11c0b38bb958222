//! Our operators as SQL functions.
//!
//! An operator's options choose its kernel and its result type, so they must be known before planning. Each call is
//! therefore rewritten to a function of its own, which takes only the columns.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, ScalarUDF};
use datafusion::prelude::ident;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer as Lexer, Word};

use super::step_sql;
use crate::base::error::{Error, Result};
use crate::ops::families::check_feature;
use crate::ops::text::{self, Chat, Encode, Form, MaskTokens, Tokenize, Tokenizer};
use crate::ops::{kernel_of, random, renamed};

/// By the names that SQL calls them. One that is not there yet is loaded.
pub(crate) type Tokenizers = BTreeMap<String, Tokenizer>;

/// Of brackets. Each level is scanned and copied again, and lists are read by recursion.
const MOST_NESTING: usize = 200;

pub(crate) struct Operator {
    pub(crate) name: &'static str,
    pub(crate) parameters: &'static [&'static str],
    /// Gives a call whose arguments are [`Options::column`]s, and perhaps a random key.
    pub(crate) build: fn(&Options) -> Result<Expr>,
}

const TABLES: &[&[Operator]] = &[
    OPERATORS,
    #[cfg(feature = "image")]
    &super::image_sql::OPERATORS,
];

const OPERATORS: &[Operator] = &[
    Operator {
        name: "tokenize",
        parameters: &["column", "tokenizer", "special_tokens", "append", "max_length"],
        build: |options| {
            let call = text::tokenize(options.column("column")?, &options.tokenizer()?);
            let call = options.get("special_tokens")?.into_iter().fold(call, Tokenize::special_tokens);
            let call = options.get::<String>("append")?.into_iter().fold(call, Tokenize::append);
            options.get("max_length")?.into_iter().fold(call, Tokenize::max_length).build()
        },
    },
    Operator {
        // SQL has an `encode` of its own.
        name: "encode_text",
        parameters: &["column", "tokenizer", "pair", "max_length", "truncation", "stride", "offsets"],
        build: |options| {
            let call = options
                .column("pair")
                .into_iter()
                .fold(text::encode(options.column("column")?, &options.tokenizer()?), Encode::pair);
            let call = options.get("max_length")?.into_iter().fold(call, Encode::max_length);
            let call = options.get("truncation")?.into_iter().fold(call, Encode::truncation);
            let call = options.get("stride")?.into_iter().fold(call, Encode::stride);
            options.get("offsets")?.into_iter().fold(call, Encode::offsets).build()
        },
    },
    Operator {
        name: "chat",
        parameters: &["column", "tokenizer", "template", "tools", "train_on", "max_length"],
        build: |options| {
            let call = options
                .column("tools")
                .into_iter()
                .fold(text::chat(options.column("column")?, &options.tokenizer()?), Chat::tools);
            let call = options.get::<String>("template")?.into_iter().fold(call, Chat::template);
            let call = options.get("train_on")?.into_iter().fold(call, Chat::train_on);
            options.get("max_length")?.into_iter().fold(call, Chat::max_length).build()
        },
    },
    Operator {
        name: "mask_tokens",
        parameters: &["column", "tokenizer", "probability", "whole_word"],
        build: |options| {
            let call = text::mask_tokens(options.column("column")?, &options.tokenizer()?);
            let call = options.get("probability")?.into_iter().fold(call, MaskTokens::probability);
            options.get("whole_word")?.into_iter().fold(call, MaskTokens::whole_word).build()
        },
    },
    Operator {
        name: "normalize",
        parameters: &["column", "form"],
        build: |options| Ok(text::normalize(options.column("column")?, options.get("form")?.unwrap_or(Form::Nfc))),
    },
    Operator {
        name: "remove_stop_words",
        parameters: &["column"],
        build: |options| Ok(text::remove_stop_words(options.column("column")?, None)),
    },
    Operator {
        name: "random_uniform",
        parameters: &["a", "b"],
        build: |options| Ok(random::uniform(options.column("a")?, options.column("b")?)),
    },
    Operator {
        name: "random_normal",
        parameters: &["mean", "std"],
        build: |options| Ok(random::normal(options.column("mean")?, options.column("std")?)),
    },
    #[cfg(feature = "audio")]
    Operator {
        name: "audio_info",
        parameters: &["column"],
        build: |options| options.column("column").map(crate::ops::audio::info),
    },
    Operator { name: "random_coin", parameters: &["p"], build: |options| Ok(random::coin(options.column("p")?)) },
];

pub(crate) struct Options {
    operator: String,
    /// Each argument as it was written.
    values: HashMap<&'static str, Vec<Token>>,
    tokenizer: Option<Tokenizer>,
}

pub(crate) fn is_space(token: &Token) -> bool {
    matches!(token, Token::Whitespace(_))
}

pub(crate) fn text_of(tokens: &[Token]) -> String {
    tokens.iter().map(ToString::to_string).collect()
}

impl Options {
    pub(crate) fn new(operator: &str, parameters: &[&'static str], arguments: Vec<Vec<Token>>) -> Result<Self> {
        let usage = || Error::invalid(format!("{operator} takes {}, each once", parameters.join(", ")));
        let mut values = HashMap::new();
        for (place, mut value) in arguments.into_iter().enumerate() {
            let mut marks = value.iter().enumerate().filter(|(_, token)| !is_space(token));
            let (name, start) = match (marks.next(), marks.next()) {
                (Some((_, Token::Word(name))), Some((arrow, Token::RArrow))) => {
                    (parameters.iter().find(|known| known.eq_ignore_ascii_case(&name.value)), arrow + 1)
                }
                (None, _) => continue,
                _ => (parameters.get(place), 0),
            };
            if values.insert(*name.ok_or_else(usage)?, value.split_off(start)).is_some() {
                return Err(usage());
            }
        }
        Ok(Self { operator: operator.to_owned(), values, tokenizer: None })
    }

    fn with_tokenizer(self, known: &mut Tokenizers) -> Result<Self> {
        let Some(name) = self.get::<String>("tokenizer")? else { return Ok(self) };
        let tokenizer = known.get(&name).cloned().map_or_else(|| Tokenizer::load(&name), Ok)?;
        Ok(Self { tokenizer: Some(known.entry(name).or_insert(tokenizer).clone()), ..self })
    }

    pub(crate) fn written(&self, name: &str) -> Option<&[Token]> {
        self.values.get(name).map(Vec::as_slice)
    }

    pub(crate) fn required<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| self.missing(name))
    }

    pub(crate) fn get<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        let Some(written) = self.values.get(name) else { return Ok(None) };
        let unfit = |why: String| {
            Error::invalid(format!("{name} of {} cannot be {}: {why}", self.operator, text_of(written).trim()))
        };
        let text = match &written.iter().filter(|token| !is_space(token)).collect::<Vec<_>>()[..] {
            [Token::Word(word)] if word.keyword == Keyword::NULL => return Ok(None),
            [Token::Word(word)] if matches!(word.keyword, Keyword::TRUE | Keyword::FALSE) => word.value.to_lowercase(),
            [Token::SingleQuotedString(text)] => text.replace("''", "'"),
            [Token::Number(number, _)] => number.clone(),
            _ => return Err(unfit("it must be a literal".into())),
        };
        text.parse().map(Some).map_err(|error: T::Err| unfit(error.to_string()))
    }

    fn missing(&self, name: &str) -> Error {
        Error::invalid(format!("{} needs its argument {name}", self.operator))
    }

    fn tokenizer(&self) -> Result<Tokenizer> {
        self.tokenizer.clone().ok_or_else(|| self.missing("tokenizer"))
    }

    /// Stands for an argument that is evaluated for each row: a column whose name is its SQL text.
    pub(crate) fn column(&self, name: &str) -> Result<Expr> {
        self.written(name).map(|written| ident(text_of(written))).ok_or_else(|| self.missing(name))
    }
}

/// The items, if `tokens` are a list in brackets.
pub(crate) fn list_items(tokens: &[Token]) -> Option<Vec<Vec<Token>>> {
    let (items, len) = enclosed(tokens, &Token::LBracket, &Token::RBracket)?;
    tokens[len..].iter().all(is_space).then_some(items)
}

/// By how much a token changes the depth of brackets.
fn nesting(token: &Token) -> isize {
    match token {
        Token::LParen | Token::LBracket | Token::LBrace => 1,
        Token::RParen | Token::RBracket | Token::RBrace => -1,
        _ => 0,
    }
}

fn check_nesting(tokens: &[Token]) -> Result<()> {
    let deeper =
        |depth: usize, token| Some(depth.saturating_add_signed(nesting(token))).filter(|&own| own <= MOST_NESTING);
    tokens.iter().try_fold(0, deeper).map(drop).ok_or_else(|| {
        Error::invalid(format!("brackets in this SQL nest deeper than the limit of {MOST_NESTING} levels; split it up"))
    })
}

/// What the commas separate within the `opening` that comes next in `tokens`, and how many tokens that takes.
fn enclosed(tokens: &[Token], opening: &Token, closing: &Token) -> Option<(Vec<Vec<Token>>, usize)> {
    let open = tokens.iter().position(|token| !is_space(token)).filter(|&at| tokens[at] == *opening)?;
    let (mut all, mut depth) = (vec![Vec::new()], 0_usize);
    for (at, token) in tokens.iter().enumerate().skip(open + 1) {
        match token {
            _ if token == closing && depth == 0 => return Some((all, at + 1)),
            Token::Comma if depth == 0 => all.push(Vec::new()),
            _ => all.last_mut()?.push(token.clone()),
        }
        depth = depth.checked_add_signed(nesting(token))?;
    }
    None
}

/// `sql` with its calls of operators rewritten, and the functions that it now calls.
///
/// This works on tokens, as a visitor of the syntax tree takes many minutes to compile.
pub(crate) fn resolve(sql: &str, tokenizers: &mut Tokenizers) -> Result<(String, Vec<Arc<ScalarUDF>>)> {
    // What does not tokenise is left for the parser to report.
    let mut tokens = Lexer::new(&GenericDialect {}, sql).with_unescape(false).tokenize().unwrap_or_default();
    check_nesting(&tokens)?;
    let (mut functions, mut built) = (Vec::new(), HashMap::new());
    // From the end, so that a call's arguments are rewritten before it is.
    for at in (0..tokens.len()).rev() {
        let Token::Word(Word { value, quote_style: None, .. }) = &tokens[at] else { continue };
        let Some((written, len)) = enclosed(&tokens[at + 1..], &Token::LParen, &Token::RParen) else { continue };
        let name = value.to_ascii_lowercase();
        check_feature(&name)?;
        let call = match TABLES.iter().copied().flatten().find(|known| known.name == name) {
            Some(operator) => {
                Some((operator.build)(&Options::new(&name, operator.parameters, written)?.with_tokenizer(tokenizers)?))
            }
            None => step_sql::step(&name, written, &|text| built.get(text).cloned()),
        };
        let Some(call) = call.transpose()? else { continue };
        let Expr::ScalarFunction(call) = call else { return Err(Error::internal("not a call")) };
        let columns = call.args.iter().filter_map(|argument| match argument {
            Expr::Column(column) => Some(column.name.clone()),
            Expr::ScalarFunction(key) => Some(format!("{}()", register(&key.func, &mut functions))),
            _ => None,
        });
        let columns = columns.collect::<Vec<_>>().join(",");
        let rewritten = format!("{}({columns})", register(&call.func, &mut functions));
        tokens.splice(at..=at + len, [Token::make_word(&rewritten, None)]);
        built.insert(rewritten, Expr::ScalarFunction(call));
    }
    Ok((if functions.is_empty() { sql.to_owned() } else { text_of(&tokens) }, functions))
}

/// The name by which SQL calls `function`. DataFusion tells expressions apart by their text, so other options need
/// another name.
fn register(function: &ScalarUDF, functions: &mut Vec<Arc<ScalarUDF>>) -> String {
    let identity = |function: &ScalarUDF| kernel_of(function).map(|kernel| kernel.fingerprint());
    if let Some(known) = functions.iter().find(|known| identity(known) == identity(function)) {
        return known.name().to_owned();
    }
    let is_taken = functions.iter().any(|known| known.name() == function.name());
    let name =
        if is_taken { format!("{}_{}", function.name(), functions.len() + 1) } else { function.name().to_owned() };
    functions.extend(renamed(function, &name).map(Arc::new));
    name
}
