//! Our operators as SQL functions.
//!
//! An operator's options choose its kernel and its result type, so they must be known before planning. Each call is
//! therefore rewritten to a function of its own, which takes only the columns.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::str::FromStr;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, ScalarUDF};
use datafusion::prelude::ident;
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Value, VisitMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::base::error::{Error, Result};
use crate::ops::text::{self, Chat, Encode, Form, MaskTokens, Tokenize, Tokenizer};
use crate::ops::{kernel_of, random, renamed};

struct Operator {
    name: &'static str,
    parameters: &'static [&'static str],
    /// Gives a call whose arguments are [`Options::column`]s, and perhaps a random key.
    build: fn(&Options) -> Result<Expr>,
}

const OPERATORS: [Operator; 9] = [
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
    Operator { name: "random_coin", parameters: &["p"], build: |options| Ok(random::coin(options.column("p")?)) },
];

struct Options {
    operator: &'static str,
    values: HashMap<&'static str, ast::Expr>,
}

impl Options {
    fn get<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        let Some(written) = self.values.get(name) else { return Ok(None) };
        let text = match written {
            ast::Expr::Value(literal) => match &literal.value {
                Value::Null => return Ok(None),
                Value::SingleQuotedString(text) => Some(text.clone()),
                other => Some(other.to_string()),
            },
            _ => None,
        };
        let unfit = |why: String| Error::invalid(format!("{name} of {} cannot be {written}: {why}", self.operator));
        text.ok_or_else(|| unfit("it must be a literal".into()))?
            .parse()
            .map(Some)
            .map_err(|error: T::Err| unfit(error.to_string()))
    }

    fn missing(&self, name: &str) -> Error {
        Error::invalid(format!("{} needs its argument {name}", self.operator))
    }

    fn tokenizer(&self) -> Result<Tokenizer> {
        Tokenizer::load(self.get::<String>("tokenizer")?.ok_or_else(|| self.missing("tokenizer"))?)
    }

    /// Stands for an argument that is evaluated for each row.
    fn column(&self, name: &str) -> Result<Expr> {
        self.values.get(name).map(|_| ident(name)).ok_or_else(|| self.missing(name))
    }
}

fn options(operator: &Operator, arguments: Vec<FunctionArg>) -> Result<Options> {
    let usage = || Error::invalid(format!("{} takes {}, each once", operator.name, operator.parameters.join(", ")));
    let mut values = HashMap::new();
    for (place, argument) in arguments.into_iter().enumerate() {
        let named = |name: &Ident| operator.parameters.iter().find(|known| known.eq_ignore_ascii_case(&name.value));
        let (name, value) = match argument {
            FunctionArg::Unnamed(value) => (operator.parameters.get(place), value),
            FunctionArg::Named { name, arg, .. }
            | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => (named(&name), arg),
            FunctionArg::ExprNamed { .. } => return Err(usage()),
        };
        let (Some(&name), FunctionArgExpr::Expr(value)) = (name, value) else { return Err(usage()) };
        if values.insert(name, value).is_some() {
            return Err(usage());
        }
    }
    Ok(Options { operator: operator.name, values })
}

/// Rewrites the calls of operators in `tree`, and gives the functions that they now call.
pub(crate) fn resolve(tree: &mut impl VisitMut) -> Result<Vec<Arc<ScalarUDF>>> {
    let mut functions = Vec::new();
    match visit_expressions_mut(tree, |node| {
        rewrite(node, &mut functions).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }) {
        ControlFlow::Continue(()) => Ok(functions),
        ControlFlow::Break(error) => Err(error),
    }
}

fn rewrite(node: &mut ast::Expr, functions: &mut Vec<Arc<ScalarUDF>>) -> Result<()> {
    let ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = node else {
        return Ok(());
    };
    let Some(operator) = OPERATORS.iter().find(|known| known.name.eq_ignore_ascii_case(&name.to_string())) else {
        return Ok(());
    };
    let mut options = options(operator, std::mem::take(&mut list.args))?;
    let Expr::ScalarFunction(call) = (operator.build)(&options)? else { return Err(Error::internal("not a call")) };
    for argument in &call.args {
        let written = match argument {
            Expr::Column(column) => options.values.remove(column.name.as_str()),
            Expr::ScalarFunction(key) => parsed(&format!("{}()", register(&key.func, functions))),
            _ => None,
        };
        list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Expr(
            written.ok_or_else(|| Error::internal("an argument was lost"))?,
        )));
    }
    *name = ObjectName::from(Ident::new(register(&call.func, functions)));
    Ok(())
}

fn parsed(sql: &str) -> Option<ast::Expr> {
    Parser::new(&GenericDialect {}).try_with_sql(sql).ok()?.parse_expr().ok()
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
