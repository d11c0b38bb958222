//! From nodes to expressions. Only functions of SQL and our own operators can come of them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{AggregateFunction, FieldMetadata, InList, NullTreatment};
use datafusion::logical_expr::{Between, Case, Cast, Expr, Like, SortExpr, TryCast, binary_expr, lit};
use datafusion::prelude::ident;

use super::operators::from_stored;
use super::{Aggregate, BINARY, Call, Expressions, MAX_DEPTH, Node, Place, SavedPart, Unary};
use crate::base::error::{Error, Result};
use crate::expr::cast::checked_cast;
use crate::expr::{builtin, builtin_aggregate};
use crate::format::embedded::Table;
use crate::ops::draws::{key, key_of};
use crate::ops::options::{Setting, Settings};
use crate::ops::text::Tokenizer;
use crate::ops::{SavedCall, registry, renamed};

#[derive(Default)]
pub(crate) struct Loading {
    /// Each expression with its depth. A node is taken by its one user, so a small file cannot make a vast tree.
    made: Vec<Option<(Expr, usize)>>,
    deepest_operand: usize,
    tokenizers: Vec<Tokenizer>,
    keys: HashMap<usize, Expr>,
}

fn literal(table: &Table) -> Result<Expr> {
    let (schema, batches) = table.open()?;
    match (&schema.fields()[..], &batches[..]) {
        ([field], [batch]) if batch.num_rows() == 1 => {
            let metadata = (!field.metadata().is_empty()).then(|| FieldMetadata::from(&**field));
            Ok(Expr::Literal(ScalarValue::try_from_array(batch.column(0), 0)?, metadata))
        }
        _ => Err(Error::data("a literal is not one value")),
    }
}

fn unary(operator: Unary) -> fn(Box<Expr>) -> Expr {
    match operator {
        Unary::Not => Expr::Not,
        Unary::Negative => Expr::Negative,
        Unary::IsNull => Expr::IsNull,
        Unary::IsNotNull => Expr::IsNotNull,
        Unary::IsTrue => Expr::IsTrue,
        Unary::IsNotTrue => Expr::IsNotTrue,
        Unary::IsFalse => Expr::IsFalse,
        Unary::IsNotFalse => Expr::IsNotFalse,
        Unary::IsUnknown => Expr::IsUnknown,
        Unary::IsNotUnknown => Expr::IsNotUnknown,
    }
}

impl Loading {
    pub(crate) fn new(Expressions { nodes, tokenizers }: Expressions) -> Result<Self> {
        let mut loading = Self::default();
        for saved in tokenizers {
            let tokenizer = Tokenizer::from_saved(saved.json)?;
            loading
                .tokenizers
                .push(saved.settings.iter().try_fold(tokenizer, |tokenizer, json| tokenizer.with_settings(json))?);
        }
        for node in nodes {
            loading.deepest_operand = 0;
            let expr = loading.expr(node)?;
            if loading.deepest_operand >= MAX_DEPTH {
                return Err(Error::data("an expression is nested too deeply"));
            }
            loading.made.push(Some((expr, loading.deepest_operand + 1)));
        }
        Ok(loading)
    }

    pub(crate) fn tokenizer(&self, place: usize) -> Result<Tokenizer> {
        self.tokenizers.get(place).cloned().ok_or_else(|| Error::data(format!("there is no tokenizer {place}")))
    }

    pub(crate) fn all(&mut self, places: &[Place]) -> Result<Vec<Expr>> {
        places.iter().map(|&place| self.take(place)).collect()
    }

    fn take(&mut self, place: Place) -> Result<Expr> {
        let made = self.made.get_mut(place).and_then(Option::take);
        let (expr, depth) = made.ok_or_else(|| Error::data(format!("node {place} is missing, or is used twice")))?;
        self.deepest_operand = self.deepest_operand.max(depth);
        Ok(expr)
    }

    fn boxed(&mut self, place: Place) -> Result<Box<Expr>> {
        self.take(place).map(Box::new)
    }

    fn any(&mut self, place: Option<Place>) -> Result<Option<Box<Expr>>> {
        place.map(|place| self.boxed(place)).transpose()
    }

    fn key(&mut self, number: usize) -> Expr {
        self.keys.entry(number).or_insert_with(key).clone()
    }

    fn expr(&mut self, node: Node) -> Result<Expr> {
        Ok(match node {
            Node::Column(name) => ident(name),
            Node::Boolean(flag) => lit(flag),
            Node::Int64(number) => lit(number),
            Node::Float64(number) => lit(f64::from(number)),
            Node::String(text) => lit(text),
            Node::Value(table) => literal(&table)?,
            Node::RandomKey(number) => self.key(number),
            Node::Unary(operator, operand) => unary(operator)(self.boxed(operand)?),
            Node::Binary(left, name, right) => {
                let known = BINARY.iter().find(|(known, _)| *known == name);
                let (_, operator) = known.ok_or_else(|| Error::data(format!("there is no operator {name:?}")))?;
                binary_expr(self.take(left)?, *operator, self.take(right)?)
            }
            Node::Like { text, pattern, escape, negated, any_case, similar } => {
                let like = Like::new(negated, self.boxed(text)?, self.boxed(pattern)?, escape, any_case);
                if similar { Expr::SimilarTo(like) } else { Expr::Like(like) }
            }
            Node::Between { value, low, high, negated } => {
                Expr::Between(Between::new(self.boxed(value)?, negated, self.boxed(low)?, self.boxed(high)?))
            }
            Node::In { value, list, negated } => {
                Expr::InList(InList::new(self.boxed(value)?, self.all(&list)?, negated))
            }
            Node::Case { branches, .. } if branches.is_empty() => return Err(Error::data("a case has no branch")),
            Node::Case { value, branches, otherwise } => {
                let branches = branches.into_iter().map(|(when, then)| Ok((self.boxed(when)?, self.boxed(then)?)));
                let branches = branches.collect::<Result<_>>()?;
                Expr::Case(Case::new(self.any(value)?, branches, self.any(otherwise)?))
            }
            Node::Cast { value, to, or_null } => {
                let field = Arc::new(to.fields()?.pop().ok_or_else(|| Error::data("a cast has no type"))?);
                match or_null {
                    true => Expr::TryCast(TryCast::new_from_field(self.boxed(value)?, field)),
                    false => Expr::Cast(Cast::new_from_field(self.boxed(value)?, field)),
                }
            }
            Node::CheckedCast { value, to } => {
                let field = to.fields()?.pop().ok_or_else(|| Error::data("a cast has no type"))?;
                checked_cast(self.take(value)?, field.data_type().clone())
            }
            Node::Function(name, arguments) => builtin(&name)?.call(self.all(&arguments)?),
            Node::Aggregate(aggregate) => self.aggregate(aggregate)?,
            Node::Operator(call) => self.operator(call)?,
        })
    }

    fn aggregate(&mut self, saved: Aggregate) -> Result<Expr> {
        let order = saved.order.iter().map(|&(key, ascends, nulls)| Ok(SortExpr::new(self.take(key)?, ascends, nulls)));
        let order = order.collect::<Result<_>>()?;
        let nulls =
            saved.ignores_nulls.map(|all| if all { NullTreatment::IgnoreNulls } else { NullTreatment::RespectNulls });
        let (function, arguments, filter) =
            (builtin_aggregate(&saved.name)?, self.all(&saved.arguments)?, self.any(saved.filter)?);
        Ok(Expr::AggregateFunction(AggregateFunction::new_udf(
            function,
            arguments,
            saved.distinct,
            filter,
            order,
            nulls,
        )))
    }

    fn operator(&mut self, saved: Call) -> Result<Expr> {
        let steps = saved.steps.into_iter().map(|(step, settings)| Ok((step, self.settings(settings)?)));
        let stored = SavedCall {
            steps: steps.collect::<Result<_>>()?,
            name: saved.name.clone(),
            inputs: self.all(&saved.arguments)?,
            tokenizer: saved.tokenizer.map(|place| self.tokenizer(place)).transpose()?,
            settings: self.settings(saved.settings)?,
        };
        let unfit = || Error::data(format!("the operator {} does not fit its arguments", saved.name));
        let Expr::ScalarFunction(mut call) = registry::rebuild(from_stored(stored)?)? else { return Err(unfit()) };
        let keys: Vec<_> = call.args.iter_mut().filter(|argument| key_of(argument).is_some()).collect();
        if keys.len() != saved.keys.len() {
            return Err(unfit());
        }
        keys.into_iter().zip(saved.keys).for_each(|(key, number)| *key = self.key(number));
        if let Some(function) = saved.alias.and_then(|alias| renamed(&call.func, &alias)) {
            call.func = Arc::new(function);
        }
        Ok(Expr::ScalarFunction(call))
    }

    fn settings(&mut self, settings: super::Settings) -> Result<Settings> {
        let mut part = |part: SavedPart| match part {
            SavedPart::Number(number) => Ok(f64::from(number).into()),
            SavedPart::Word(word) => Ok(word.as_str().into()),
            SavedPart::Expr { node } => self.take(node).map(Setting::from),
        };
        settings
            .into_iter()
            .map(|(name, parts)| Ok((name, parts.into_iter().map(&mut part).collect::<Result<Setting>>()?)))
            .collect()
    }
}
