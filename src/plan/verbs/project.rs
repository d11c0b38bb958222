//! The step that computes columns. Every verb that only changes columns is one of these.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use datafusion::prelude::ident;

use crate::base::error::Result;
use crate::base::size::counted;
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::exec::nodes::map::{Map, public_name};
use crate::format::Demand;
use crate::format::schema::check_names;
use crate::plan::explain::{Explainer, Explanation, indented, remarks, sql};
use crate::plan::fingerprint::add_expr;
use crate::plan::lower::lower_input;
use crate::plan::{Effect, Order, Plan, Rows, Verb};

pub(crate) type Outputs = Vec<(FieldRef, Expr)>;

/// Not DataFusion's `Projection`, whose schema would lose the shapes of tensors and the names of classes.
pub(crate) struct Project {
    pub(crate) schema: SchemaRef,
    /// They are bound, and carry no aliases.
    pub(crate) exprs: Vec<Expr>,
    /// Whether a rule has made it, to compute what the next map needs several times.
    pub(crate) is_shared: bool,
}

pub(crate) fn project(input: &Plan, outputs: Outputs) -> Result<Plan> {
    Plan::new(Project::new(outputs)?, vec![input.clone()])
}

/// Every column of `plan`, unchanged.
pub(crate) fn pass_through(plan: &Plan) -> Outputs {
    plan.fields().iter().map(|field| (Arc::clone(field), ident(field.name()))).collect()
}

pub(crate) fn select<'a>(input: &Plan, names: impl IntoIterator<Item = &'a String>) -> Result<Plan> {
    let output = |name: &String| Ok((Arc::clone(input.field(name)?), ident(name)));
    project(input, names.into_iter().map(output).collect::<Result<_>>()?)
}

/// The ascending `columns` of `input`, with the metadata of its schema.
pub(crate) fn select_places(input: &Plan, columns: &[usize]) -> Result<Plan> {
    if columns.len() == input.fields().len() {
        return Ok(input.clone());
    }
    let schema = Arc::new(input.schema().project(columns)?);
    let exprs = schema.fields().iter().map(|field| ident(field.name())).collect();
    Plan::new(Project { schema, exprs, is_shared: false }, vec![input.clone()])
}

impl Project {
    pub(crate) fn new(outputs: Outputs) -> Result<Self> {
        let (fields, exprs): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
        let schema = Schema::new(fields);
        check_names(&schema)?;
        Ok(Self { schema: Arc::new(schema), exprs, is_shared: false })
    }

    pub(crate) fn outputs(&self) -> impl Iterator<Item = (FieldRef, Expr)> {
        self.schema.fields().iter().cloned().zip(self.exprs.iter().cloned())
    }

    /// The same columns from other expressions.
    pub(crate) fn with_exprs(&self, exprs: Vec<Expr>) -> Self {
        Self { schema: Arc::clone(&self.schema), exprs, is_shared: self.is_shared }
    }

    pub(crate) fn select(&self, columns: &[usize]) -> Result<Self> {
        let exprs = columns.iter().map(|&column| self.exprs[column].clone()).collect();
        Ok(Self { schema: Arc::new(self.schema.project(columns)?), ..self.with_exprs(exprs) })
    }

    pub(crate) fn is_identity(&self, input: &Plan) -> bool {
        self.changed().next().is_none() && self.schema == input.schema()
    }

    /// The outputs that are more than a column passed on under its name.
    fn changed(&self) -> impl Iterator<Item = (&FieldRef, &Expr)> {
        let all = self.schema.fields().iter().zip(&self.exprs);
        all.filter(|(field, expr)| expr.try_as_col().is_none_or(|column| column.name != *field.name()))
    }
}

impl fmt::Debug for Project {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let changed: String =
            self.changed().map(|(field, expr)| format!("{} = {}, ", field.name(), sql(expr))).collect();
        let names: Vec<_> = self.schema.fields().iter().map(|field| field.name().as_str()).collect();
        // Many names would hide what is computed.
        let columns = if names.len() <= 10 { names.join(", ") } else { counted(names.len() as u64, "column") };
        write!(f, "Project: {changed}giving [{columns}]")
    }
}

impl Verb for Project {
    fn effect(&self) -> Effect {
        Effect::streaming(Rows::Same)
    }

    fn schema(&self, _: &[Plan]) -> Result<SchemaRef> {
        Ok(Arc::clone(&self.schema))
    }

    fn order(&self, input: Order) -> Order {
        input
    }

    fn columns_needed(&self, step: &Plan, columns: &[usize]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![step.input().columns.read_by(columns.iter().map(|&column| &self.exprs[column]))?])
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let computes = self.exprs.iter().any(|expr| expr.try_as_col().is_none());
        let demand = Demand { is_computed_on: demand.is_computed_on || computes, ..demand };
        Ok(Arc::new(Map::new(lower_input(step, 0, demand)?, &self.exprs, step.schema())?))
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, is_keyed: bool) -> Result<()> {
        self.exprs.iter().try_for_each(|expr| add_expr(hasher, expr, is_keyed))
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(None)
    }

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        let mut told = explainer.step(step.input(), demand)?;
        for (field, expr) in self.changed() {
            told.work.extend(match (public_name(field), expr) {
                _ if self.is_shared => {
                    Some(format!("compute {:?} = {}, once for all its uses", field.name(), sql(expr)))
                }
                (name, Expr::Column(same)) if name.is_none_or(|name| name == same.name) => None,
                (Some(name), _) => Some(format!("compute {name} = {}", sql(expr))),
                (None, _) => Some(format!("call {}", sql(expr))),
            });
            told.work.extend(indented(remarks(expr)));
        }
        Ok(told)
    }
}
