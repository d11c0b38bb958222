//! Our operators as SQL functions.
//!
//! An operator's options choose its kernel and its result type, so they must be known before planning. Each call is
//! therefore rewritten to a function of its own, which takes only the columns.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ScalarUDF, placeholder};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer as Lexer, Word};

use crate::base::error::{Error, Result};
use crate::ops::length::LENGTH;
use crate::ops::options::{Kind, Parameter, Part, Setting, Settings};
use crate::ops::registry::Entry;
use crate::ops::text::Tokenizer;
use crate::ops::{kernel_of, renamed};

/// The tokenizers of a query, by the names that it gives them. One that is not here yet is loaded.
pub(crate) type Tokenizers = BTreeMap<String, Tokenizer>;

/// The deepest that brackets may nest. Each level is scanned and copied again, and lists are read by recursion.
const MAX_NESTING: usize = 200;

fn is_space(token: &Token) -> bool {
    matches!(token, Token::Whitespace(_))
}

fn without_spaces(tokens: &[Token]) -> Vec<Token> {
    tokens.iter().filter(|token| !is_space(token)).cloned().collect()
}

fn text_of(tokens: &[Token]) -> String {
    tokens.iter().map(ToString::to_string).collect()
}

/// Each argument that was written, with its parameter: the one that `name =>` gives, or else the one at its place.
fn matched<'a>(
    function: &str,
    parameters: &'a [Parameter],
    arguments: Vec<Vec<Token>>,
) -> Result<Vec<(&'a Parameter, Vec<Token>)>> {
    let mut matched: Vec<(&Parameter, _)> = Vec::new();
    for (place, mut argument) in arguments.into_iter().enumerate() {
        let mut marks = argument.iter().enumerate().filter(|(_, token)| !is_space(token));
        let (parameter, start) = match (marks.next(), marks.next()) {
            (Some((_, Token::Word(name))), Some((arrow, Token::RArrow))) => {
                (parameters.iter().find(|known| known.name.eq_ignore_ascii_case(&name.value)), arrow + 1)
            }
            (None, _) => continue,
            _ => (parameters.get(place), 0),
        };
        let Some(parameter) = parameter.filter(|new| matched.iter().all(|(earlier, _)| earlier.name != new.name))
        else {
            let names: Vec<_> = parameters.iter().map(|parameter| parameter.name).collect();
            return Err(Error::invalid(format!("{function} takes {}, each once", names.join(", "))));
        };
        matched.push((parameter, argument.split_off(start)));
    }
    Ok(matched)
}

/// The setting that an argument gives. An expression stays SQL text, as the name of a placeholder.
///
/// `None` for an expression where the parameter takes only literals.
fn setting(kind: Kind, written: &[Token]) -> Option<Setting> {
    let expression = || Some(placeholder(text_of(written)).into());
    if matches!(kind, Kind::Input | Kind::Column) {
        return expression();
    }
    if let Some(items) = list_items(written) {
        return items.iter().filter(|item| !item.iter().all(is_space)).map(|item| setting(kind, item)).collect();
    }
    let marks = without_spaces(written);
    match (&marks[..], text_of(&marks).parse::<f64>()) {
        ([Token::SingleQuotedString(text)], _) => Some(text.replace("''", "'").as_str().into()),
        ([.., Token::Word(column)], _) if kind == Kind::ColumnNames => Some(column.value.as_str().into()),
        ([Token::Word(word)], _) if matches!(word.keyword, Keyword::TRUE | Keyword::FALSE) => {
            Some((word.keyword == Keyword::TRUE).into())
        }
        ([.., Token::Number(..)], Ok(number)) => Some(number.into()),
        _ if matches!(kind, Kind::Numbers | Kind::Flag) => expression(),
        _ => None,
    }
}

/// A call of `entry`. `rewritten` has the calls within the arguments, by the text that now stands for each.
fn build(
    function: &str,
    entry: &Entry,
    arguments: Vec<Vec<Token>>,
    rewritten: &HashMap<String, Expr>,
    tokenizers: &mut Tokenizers,
) -> Result<Expr> {
    let mut settings = Settings::default();
    for (parameter, written) in matched(function, &entry.parameters, arguments)? {
        let Parameter { name, kind, .. } = *parameter;
        let is_null = matches!(&without_spaces(&written)[..], [Token::Word(word)] if word.keyword == Keyword::NULL);
        if is_null && (kind != Kind::Input || parameter.is_optional()) {
            continue;
        }
        let text = text_of(&written);
        let text = text.trim();
        let unfit = || Error::invalid(format!("{name} of {function} cannot be {text}: it must be a literal"));
        let setting = setting(kind, &written).ok_or_else(unfit)?;
        let chain = rewritten.get(text).filter(|call| name == entry.parameters[0].name && entry.lengthens(call));
        settings = match (chain, setting.parts()) {
            (Some(chain), _) => settings.with(name, chain.clone()),
            (_, [Part::Word(source)]) if kind == Kind::Tokenizer => {
                let tokenizer = tokenizers.get(source).cloned().map_or_else(|| Tokenizer::load(source), Ok)?;
                settings.with_tokenizer(tokenizers.entry(source.clone()).or_insert(tokenizer))
            }
            _ => settings.with(name, setting),
        };
    }
    entry.call(settings)
}

/// The items, if `tokens` are a list in brackets.
fn list_items(tokens: &[Token]) -> Option<Vec<Vec<Token>>> {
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
        |depth: usize, token| Some(depth.saturating_add_signed(nesting(token))).filter(|&depth| depth <= MAX_NESTING);
    tokens.iter().try_fold(0, deeper).map(drop).ok_or_else(|| {
        Error::invalid(format!("brackets in this SQL nest deeper than the limit of {MAX_NESTING} levels; split it up"))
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
    let mut functions = Vec::new();
    let mut built = HashMap::new();
    // From the end, so that a call's arguments are rewritten before it is.
    for at in (0..tokens.len()).rev() {
        let Token::Word(Word { value, quote_style: None, .. }) = &tokens[at] else { continue };
        let name = value.to_ascii_lowercase();
        let is_called = tokens[at + 1..].iter().find(|token| !is_space(token)) == Some(&Token::LParen);
        // `length` has no options, and is a function of every session.
        if !is_called || name == LENGTH.name {
            continue;
        }
        let Some(entry) = Entry::named(&name)? else { continue };
        let Some((written, len)) = enclosed(&tokens[at + 1..], &Token::LParen, &Token::RParen) else { continue };
        let Expr::ScalarFunction(call) = build(&name, &entry, written, &built, tokenizers)? else {
            return Err(Error::internal("not a call"));
        };
        let columns = call.args.iter().map(|argument| match argument {
            Expr::Placeholder(written) => Ok(written.id.clone()),
            Expr::Column(named) => Ok(format!("\"{}\"", named.name)),
            Expr::Literal(ScalarValue::Float64(Some(default)), _) => Ok(format!("{default:?}")),
            Expr::ScalarFunction(key) => Ok(format!("{}()", register(&key.func, &mut functions))),
            other => Err(Error::internal(format!("{other} is no argument of an operator"))),
        });
        let columns = columns.collect::<Result<Vec<_>>>()?.join(",");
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
