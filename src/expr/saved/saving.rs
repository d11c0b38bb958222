//! From expressions to nodes.

use std::any::Any;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{AggregateFunction, FieldMetadata, NullTreatment, ScalarFunction};
use datafusion::logical_expr::{Expr, Like};

use super::operators::to_stored;
use super::{Aggregate, BINARY, Call, Expressions, MAX_DEPTH, Node, Place, SavedPart, SavedTokenizer, Unary};
use crate::base::error::{Error, Result};
use crate::expr::cast::Cast;
use crate::expr::{builtin, builtin_aggregate};
use crate::format::embedded::Table;
use crate::ops::draws::{Key, key_of};
use crate::ops::options::{Part, Settings};
use crate::ops::text::Tokenizer;
use crate::ops::{call_of, kernel_of};

#[derive(Default)]
pub(crate) struct Saving {
    saved: Expressions,
    keys: Vec<Key>,
    depth: usize,
}

fn place_among<T: PartialEq>(all: &mut Vec<T>, item: T) -> usize {
    all.iter().position(|known| *known == item).unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}

fn is_code(name: &str) -> Error {
    Error::invalid(format!(
        "{name} is a function of your own, and a saved plan holds no code; \
         use expressions in its place, or add it after loading"
    ))
}

fn literal(value: &ScalarValue, metadata: Option<&FieldMetadata>) -> Result<Node> {
    Ok(match (value, metadata) {
        (ScalarValue::Boolean(Some(flag)), None) => Node::Boolean(*flag),
        (ScalarValue::Int64(Some(number)), None) => Node::Int64(*number),
        (ScalarValue::Float64(Some(number)), None) => Node::Float64((*number).into()),
        (ScalarValue::Utf8(Some(text)), None) => Node::String(text.clone()),
        _ => {
            let field = Field::new("value", value.data_type(), true);
            let field = metadata.into_iter().fold(field, |field, metadata| metadata.add_to_field(field));
            let schema = Arc::new(Schema::new(vec![field]));
            Node::Value(Table::new(&schema, &[RecordBatch::try_new(Arc::clone(&schema), vec![value.to_array()?])?])?)
        }
    })
}

impl Saving {
    pub(crate) fn finish(self) -> Expressions {
        self.saved
    }

    pub(crate) fn tokenizer(&mut self, tokenizer: &Tokenizer) -> usize {
        let saved =
            SavedTokenizer { json: tokenizer.to_json().to_owned(), settings: Some(tokenizer.settings_in_use()) };
        place_among(&mut self.saved.tokenizers, saved)
    }

    pub(crate) fn all(&mut self, exprs: &[Expr]) -> Result<Vec<Place>> {
        exprs.iter().map(|expr| self.add(expr)).collect()
    }

    fn add(&mut self, expr: &Expr) -> Result<Place> {
        if self.depth == MAX_DEPTH {
            return Err(Error::invalid(format!(
                "an expression is over {MAX_DEPTH} levels deep; make columns of its parts"
            )));
        }
        self.depth += 1;
        let place = match expr {
            Expr::Alias(alias) => self.add(&alias.expr)?,
            _ => self.node(expr).map(|node| self.saved.nodes.push(node)).map(|()| self.saved.nodes.len() - 1)?,
        };
        self.depth -= 1;
        Ok(place)
    }

    fn add_any(&mut self, expr: &Option<Box<Expr>>) -> Result<Option<Place>> {
        expr.as_deref().map(|expr| self.add(expr)).transpose()
    }

    fn node(&mut self, expr: &Expr) -> Result<Node> {
        let unsaved = || Error::invalid(format!("{} cannot be saved; write it another way", expr.human_display()));
        let mut unary = |operator, operand: &Expr| Ok(Node::Unary(operator, self.add(operand)?));
        match expr {
            Expr::Column(column) => Ok(Node::Column(column.name.clone())),
            Expr::Literal(value, metadata) => literal(value, metadata.as_ref()),
            Expr::Not(operand) => unary(Unary::Not, operand),
            Expr::Negative(operand) => unary(Unary::Negative, operand),
            Expr::IsNull(operand) => unary(Unary::IsNull, operand),
            Expr::IsNotNull(operand) => unary(Unary::IsNotNull, operand),
            Expr::IsTrue(operand) => unary(Unary::IsTrue, operand),
            Expr::IsNotTrue(operand) => unary(Unary::IsNotTrue, operand),
            Expr::IsFalse(operand) => unary(Unary::IsFalse, operand),
            Expr::IsNotFalse(operand) => unary(Unary::IsNotFalse, operand),
            Expr::IsUnknown(operand) => unary(Unary::IsUnknown, operand),
            Expr::IsNotUnknown(operand) => unary(Unary::IsNotUnknown, operand),
            Expr::BinaryExpr(binary) => {
                let (name, _) = BINARY.iter().find(|(_, known)| *known == binary.op).ok_or_else(unsaved)?;
                Ok(Node::Binary(self.add(&binary.left)?, (*name).to_owned(), self.add(&binary.right)?))
            }
            Expr::Like(like) => self.like(like, false),
            Expr::SimilarTo(like) => self.like(like, true),
            Expr::Between(range) => {
                let (value, low, high) = (self.add(&range.expr)?, self.add(&range.low)?, self.add(&range.high)?);
                Ok(Node::Between { value, low, high, negated: range.negated })
            }
            Expr::InList(among) => {
                Ok(Node::In { value: self.add(&among.expr)?, list: self.all(&among.list)?, negated: among.negated })
            }
            Expr::Case(case) => {
                let branches = case.when_then_expr.iter().map(|(when, then)| Ok((self.add(when)?, self.add(then)?)));
                let branches = branches.collect::<Result<_>>()?;
                Ok(Node::Case { branches, value: self.add_any(&case.expr)?, otherwise: self.add_any(&case.else_expr)? })
            }
            Expr::Cast(cast) => self.cast(&cast.expr, &cast.field, false),
            Expr::TryCast(cast) => self.cast(&cast.expr, &cast.field, true),
            Expr::ScalarFunction(_) if let Some(key) = key_of(expr) => {
                Ok(Node::RandomKey(place_among(&mut self.keys, key)))
            }
            _ if let Some((Cast(to), [value])) = call_of(expr) => Ok(Node::CheckedCast {
                value: self.add(value)?,
                to: Table::of_fields(&[Field::new("", to.clone(), true)])?,
            }),
            Expr::ScalarFunction(call) => self.function(call),
            Expr::AggregateFunction(call) => self.aggregate(call).map(Node::Aggregate),
            _ => Err(unsaved()),
        }
    }

    fn like(&mut self, like: &Like, similar: bool) -> Result<Node> {
        let (text, pattern) = (self.add(&like.expr)?, self.add(&like.pattern)?);
        let (escape, negated, any_case) = (like.escape_char, like.negated, like.case_insensitive);
        Ok(Node::Like { text, pattern, escape, negated, any_case, similar })
    }

    fn cast(&mut self, value: &Expr, field: &FieldRef, or_null: bool) -> Result<Node> {
        Ok(Node::Cast { value: self.add(value)?, to: Table::of_fields(&[Field::clone(field)])?, or_null })
    }

    fn function(&mut self, ScalarFunction { func, args }: &ScalarFunction) -> Result<Node> {
        let Some(kernel) = kernel_of(func) else {
            // The name alone would take a user's `abs` for DataFusion's.
            let kind = (&**func.inner() as &dyn Any).type_id();
            let known = builtin(func.name()).ok().filter(|known| (&**known.inner() as &dyn Any).type_id() == kind);
            return Ok(Node::Function(known.ok_or_else(|| is_code(func.name()))?.name().to_owned(), self.all(args)?));
        };
        let saved = to_stored(kernel.saved_call(args).ok_or_else(|| is_code(func.name()))?);
        let steps = saved.steps.iter().map(|(step, settings)| Ok((step.clone(), self.settings(settings)?)));
        Ok(Node::Operator(Call {
            steps: steps.collect::<Result<_>>()?,
            alias: (func.name() != kernel.name()).then(|| func.name().to_owned()),
            arguments: self.all(&saved.inputs)?,
            tokenizer: saved.tokenizer.as_ref().map(|tokenizer| self.tokenizer(tokenizer)),
            settings: self.settings(&saved.settings)?,
            keys: args.iter().filter_map(key_of).map(|key| place_among(&mut self.keys, key)).collect(),
            name: saved.name,
        }))
    }

    fn settings(&mut self, settings: &Settings) -> Result<super::Settings> {
        let mut part = |part: &Part| {
            Ok(match part {
                Part::Number(number) => SavedPart::Number((*number).into()),
                Part::Word(word) => SavedPart::Word(word.clone()),
                Part::Expr(expr) => SavedPart::Expr { node: self.add(expr)? },
                Part::Tokenizer(_) => return Err(Error::internal("a tokenizer is not saved among the settings")),
            })
        };
        settings
            .iter()
            .map(|(name, setting)| Ok((name.clone(), setting.parts().iter().map(&mut part).collect::<Result<_>>()?)))
            .collect()
    }

    fn aggregate(&mut self, AggregateFunction { func, params }: &AggregateFunction) -> Result<Aggregate> {
        builtin_aggregate(func.name()).ok().filter(|known| known == func).ok_or_else(|| is_code(func.name()))?;
        let order = params.order_by.iter().map(|key| Ok((self.add(&key.expr)?, key.asc, key.nulls_first)));
        Ok(Aggregate {
            order: order.collect::<Result<_>>()?,
            name: func.name().to_owned(),
            arguments: self.all(&params.args)?,
            distinct: params.distinct,
            filter: self.add_any(&params.filter)?,
            ignores_nulls: params.null_treatment.map(|treatment| treatment == NullTreatment::IgnoreNulls),
        })
    }
}
