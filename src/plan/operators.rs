//! Our operators as SQL functions.
//!
//! An operator's options choose its kernel and its result type, so they must be known before planning. Each call is
//! therefore rewritten to a function of its own, which takes only the columns.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::str::FromStr;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, ScalarUDF, lit};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Value, VisitMut, visit_expressions_mut,
};

use crate::base::error::{Error, Result};
use crate::ops::text::{Tokenize, Tokenizer, tokenize};
use crate::ops::{kernel_of, renamed};

struct Operator {
    name: &'static str,
    /// The first is the column; the others are literals.
    parameters: &'static [&'static str],
    build: fn(&Options) -> Result<Expr>,
}

const OPERATORS: [Operator; 1] = [Operator {
    name: "tokenize",
    parameters: &["column", "tokenizer", "special_tokens", "append", "max_length"],
    build: |options| {
        let call = tokenize(lit(""), &Tokenizer::load(options.required::<String>("tokenizer")?)?);
        let call = options.get("special_tokens")?.into_iter().fold(call, Tokenize::special_tokens);
        let call = options.get::<String>("append")?.into_iter().fold(call, Tokenize::append);
        options.get("max_length")?.into_iter().fold(call, Tokenize::max_length).build()
    },
}];

struct Options {
    operator: &'static str,
    values: HashMap<&'static str, ast::Expr>,
}

impl Options {
    fn get<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let Some(written) = self.values.get(name) else { return Ok(None) };
        let text = match written {
            ast::Expr::Value(literal) => match &literal.value {
                Value::Null => return Ok(None),
                Value::SingleQuotedString(text) => Some(text.clone()),
                other => Some(other.to_string()),
            },
            _ => None,
        };
        let unfit = || {
            Error::invalid(format!("{name} of {} must be a literal of the right type, not {written}", self.operator))
        };
        text.and_then(|text| text.parse().ok()).ok_or_else(unfit).map(Some)
    }

    fn required<T: FromStr>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| Error::invalid(format!("{} needs its argument {name}", self.operator)))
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
    let column = options.values.remove(operator.parameters[0]);
    list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Expr(
        column.ok_or_else(|| Error::invalid(format!("{name} needs a column")))?,
    )));
    let Expr::ScalarFunction(call) = (operator.build)(&options)? else { return Err(Error::internal("not a call")) };
    let identity = |function: &ScalarUDF| kernel_of(function).map(|kernel| kernel.fingerprint());
    // DataFusion tells expressions apart by their text, so different options need different names.
    let place = functions.iter().position(|known| identity(known) == identity(&call.func)).unwrap_or(functions.len());
    let own_name = if place == 0 { operator.name.to_owned() } else { format!("{}_{}", operator.name, place + 1) };
    functions.extend((place == functions.len()).then(|| renamed(&call.func, &own_name)).flatten().map(Arc::new));
    *name = ObjectName::from(Ident::new(own_name));
    Ok(())
}
