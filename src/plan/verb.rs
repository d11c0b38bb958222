//! What a step of a plan must tell the planner.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::explain::{Explainer, Explanation};
use super::lower::lower_input;
use super::{Order, Plan};
use crate::base::error::Result;
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::exec::nodes::reorder::Reordered;
use crate::format::Demand;

/// How the rows of a step come from those of its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rows {
    /// They are read from a source.
    Source,
    /// Each is the input's row at the same position.
    Same,
    /// Each is some row of the input, with its columns unchanged.
    Chosen,
    /// Each is a row of one of the inputs.
    Combined,
    /// Each is cut from several rows of the input.
    Packed,
    /// They are the input's rows, kept in the cache.
    Stored,
    /// They are new, and made once from epoch 0 of the input.
    Computed,
    /// They are new, and made once by a query. DataFusion plans it by itself, so rules do not see its inputs.
    Queried,
}

impl Rows {
    /// Whether they have no address in any source.
    pub(crate) fn are_new(self) -> bool {
        matches!(self, Self::Computed | Self::Queried)
    }

    /// Whether they are fetched from a table that a pass has made, and not from the inputs.
    pub(crate) fn are_materialized(self) -> bool {
        self == Self::Stored || self.are_new()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Effect {
    pub(crate) rows: Rows,
    /// Whether it reads all of its input before it can give a row.
    pub(crate) has_pass: bool,
    /// Whether it acts as if written before every shuffle and repeat.
    pub(crate) moves_beneath_shuffles: bool,
}

impl Effect {
    pub(crate) const fn streaming(rows: Rows) -> Self {
        Self { rows, has_pass: false, moves_beneath_shuffles: false }
    }

    pub(crate) const fn pass(rows: Rows) -> Self {
        Self { has_pass: true, ..Self::streaming(rows) }
    }

    pub(crate) const fn pass_beneath_shuffles(rows: Rows) -> Self {
        Self { moves_beneath_shuffles: true, ..Self::pass(rows) }
    }
}

/// The work of one step. `Debug` gives its line in a printed plan.
///
/// `lower` and `explain` are given the step after the rules, with only the columns that are wanted. Its
/// [`origin`](Plan::origin) has them all, and is what a pass runs on.
pub(crate) trait Verb: Any + fmt::Debug + Send + Sync {
    fn effect(&self) -> Effect;

    fn schema(&self, inputs: &[Plan]) -> Result<SchemaRef>;

    /// The order of its rows, given that of all its inputs together.
    fn order(&self, input: Order) -> Order;

    /// For each input that rows are fetched from, the ascending columns that `columns` of `step` are made of.
    fn columns_needed(&self, step: &Plan, columns: &[usize]) -> Result<Vec<Vec<usize>>>;

    /// Its node, after the pass that this needs.
    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>>;

    /// Adds all that could change its rows, but for its inputs. `is_keyed` says that the key of a later `cache` stands
    /// in for those that functions lack.
    fn fingerprint(&self, hasher: &mut Fingerprinter, is_keyed: bool) -> Result<()>;

    /// What a loader's state holds of it, if it decides the order. These texts are part of the stored format.
    fn identity(&self, step: &Plan) -> Result<Option<String>>;

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation>;
}

/// A [`Verb`] that finds its rows in its input by arithmetic alone. `Debug` must show all its options.
pub(crate) trait RowVerb: Any + fmt::Debug + Send + Sync {
    fn order(&self, input: Order) -> Order;

    /// How the input is read if the step is read as `demand` says.
    fn input_demand(&self, step: &Plan, demand: Demand) -> Result<Demand>;

    fn reorder(&self, step: &Plan, input: Arc<dyn Node>) -> Result<Reordered>;

    /// See [`Verb::identity`].
    fn identity(&self, step: &Plan) -> Result<Option<String>>;

    /// Its line in `explain`.
    fn describe(&self, step: &Plan) -> Result<String>;
}

impl<V: RowVerb> Verb for V {
    fn effect(&self) -> Effect {
        Effect::streaming(Rows::Chosen)
    }

    fn schema(&self, inputs: &[Plan]) -> Result<SchemaRef> {
        Ok(inputs[0].schema())
    }

    fn order(&self, input: Order) -> Order {
        RowVerb::order(self, input)
    }

    fn columns_needed(&self, step: &Plan, columns: &[usize]) -> Result<Vec<Vec<usize>>> {
        step.namesakes_in_input(columns)
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        Ok(Arc::new(self.reorder(step, lower_input(step, 0, self.input_demand(step, demand)?)?)?))
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.debug(self);
        Ok(())
    }

    fn identity(&self, step: &Plan) -> Result<Option<String>> {
        RowVerb::identity(self, step)
    }

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        Ok(explainer.step(step.input(), self.input_demand(step, demand)?)?.then(self.describe(step)?))
    }
}
