//! The columns of a step, and what is known of where each comes from.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::Expr;

use super::verbs::concat::is_absent;
use super::verbs::filter::Filter;
use super::verbs::project::Project;
use super::{Plan, Rows, Verb};
use crate::base::error::{Error, Result};
use crate::exec::nodes::map::draws;
use crate::expr::annotations;
use crate::expr::cast::Cast;
use crate::ops::{Function, call_of};

/// Where a column's values come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Provenance {
    /// They are drawn anew in each epoch.
    pub(crate) is_random: bool,
    /// Reading them evaluates an expression, rather than only moving stored values.
    pub(crate) is_computed: bool,
    /// Reading them calls a function of the user's.
    pub(crate) is_from_function: bool,
    /// The user has cast them to their type.
    pub(crate) is_cast: bool,
    /// They are null in a whole part of a `concat`, which lacks the column or what it is computed from.
    pub(crate) has_absent_part: bool,
}

pub(crate) struct Columns {
    pub(super) schema: DFSchemaRef,
    provenance: Vec<Provenance>,
    places: OnceLock<HashMap<String, usize>>,
}

impl Columns {
    fn new(schema: SchemaRef, provenance: Vec<Provenance>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { schema: Arc::new(DFSchema::try_from(schema)?), provenance, places: OnceLock::new() }))
    }

    /// Those that `verb` gives, in `schema`.
    pub(super) fn of(verb: &dyn Verb, schema: SchemaRef, inputs: &[Plan]) -> Result<Arc<Self>> {
        if let Some(project) = verb.downcast::<Project>() {
            return Self::new(schema, project.exprs.iter().map(|expr| inputs[0].columns.provenance_of(expr)).collect());
        }
        let rows = verb.effect().rows;
        let Some((first, others)) = inputs.split_first().filter(|_| !rows.are_new()) else {
            let provenance = vec![Provenance::default(); schema.fields().len()];
            return Self::new(schema, provenance);
        };
        let is_stored = matches!(rows, Rows::Stored | Rows::Packed);
        // A filter may be there to remove the very rows that lack a column.
        let is_filter = verb.downcast::<Filter>().is_some();
        let is_same_schema = Arc::ptr_eq(&schema, first.columns.schema.inner());
        let of_column = |(place, name): (usize, &String)| {
            let mut all = if is_same_schema { first.columns.provenance[place] } else { first.provenance(name) };
            for other in others.iter().map(|input| input.provenance(name)) {
                all.is_random |= other.is_random;
                all.is_computed |= other.is_computed;
                all.is_from_function |= other.is_from_function;
                all.has_absent_part |= other.has_absent_part;
            }
            all.is_computed &= !is_stored;
            all.is_from_function &= !is_stored;
            all.has_absent_part &= !is_filter;
            all
        };
        let provenance: Vec<_> = schema.fields().iter().map(|field| field.name()).enumerate().map(of_column).collect();
        match is_same_schema && provenance == first.columns.provenance {
            true => Ok(Arc::clone(&first.columns)),
            false => Self::new(schema, provenance),
        }
    }

    /// Only these, which ascend.
    pub(super) fn select(self: &Arc<Self>, places: &[usize]) -> Result<Arc<Self>> {
        if places.len() == self.provenance.len() {
            return Ok(Arc::clone(self));
        }
        let provenance = places.iter().map(|&place| self.provenance[place]).collect();
        Self::new(Arc::new(self.schema.inner().project(places)?), provenance)
    }

    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        let names = || self.schema.fields().iter().map(|field| field.name().clone());
        self.places.get_or_init(|| names().zip(0..).collect()).get(name).copied()
    }

    pub(crate) fn index_of(&self, name: &str) -> Result<usize> {
        self.find(name).ok_or_else(|| Error::no_column(name, self.schema.fields().iter().map(|field| field.name())))
    }

    /// The columns that `exprs` read, ascending.
    pub(crate) fn read_by<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<usize>> {
        let named = exprs.into_iter().flat_map(Expr::column_refs);
        let mut places = named.map(|column| self.index_of(&column.name)).collect::<Result<Vec<_>>>()?;
        places.sort_unstable();
        places.dedup();
        Ok(places)
    }

    /// Nothing is known of a column that does not exist.
    pub(crate) fn provenance(&self, name: &str) -> Provenance {
        self.find(name).map_or_else(Provenance::default, |place| self.provenance[place])
    }

    /// That of an expression over these columns.
    pub(crate) fn provenance_of(&self, expr: &Expr) -> Provenance {
        if let Expr::Column(column) = expr {
            return self.provenance(&column.name);
        }
        let read: Vec<_> = expr.column_refs().iter().map(|column| self.provenance(&column.name)).collect();
        Provenance {
            is_random: draws(expr) || read.iter().any(|column| column.is_random),
            is_computed: true,
            is_from_function: Function::is_called_by(expr) || read.iter().any(|column| column.is_from_function),
            is_cast: match annotations::bare(expr) {
                Expr::Column(column) => self.provenance(&column.name).is_cast,
                other => matches!(other, Expr::Cast(_)) || call_of::<Cast>(other).is_some(),
            },
            has_absent_part: self.has_absent_part(expr),
        }
    }

    /// The functions named here make a null of a null.
    fn has_absent_part(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Column(column) => self.provenance(&column.name).has_absent_part,
            Expr::ScalarFunction(call) if ["tokenize", "chat", "encode_text", "get_field"].contains(&call.name()) => {
                self.has_absent_part(&call.args[0])
            }
            other => is_absent(other),
        }
    }
}
