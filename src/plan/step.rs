//! The node of a plan: a verb over its inputs. It is an extension node of DataFusion's `LogicalPlan`.

use std::any::Any;
use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::{self, AtomicU64};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use xxhash_rust::xxh3::xxh3_128;

use super::call::Written;
use super::columns::{Columns, Provenance};
use super::results::{Results, Value};
use super::verbs::filter::Filter;
use super::verbs::project::Project;
use super::{Effect, Order, Rows, Verb, randomness};
use crate::base::error::{Error, Result};
use crate::base::interrupt;
use crate::cache::Fingerprint;
use crate::exec::nodes::stack_guard::{LEVELS_PER_CHECK, with_stack};

/// The most steps, where one that is used twice counts twice. Each use gets nodes and readers of its own, of about a
/// kilobyte.
const MAX_STEPS: u64 = 1 << 20;

/// A step, and through its inputs a whole plan. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Plan(ManuallyDrop<Arc<Step>>);

/// What the copies of one written step have in common, wherever the rules put them.
#[derive(Clone)]
struct Lineage {
    number: u128,
    results: Arc<Results>,
}

pub(crate) struct Step {
    pub(crate) verb: Arc<dyn Verb>,
    pub(crate) inputs: Vec<Plan>,
    pub(crate) columns: Arc<Columns>,
    pub(crate) effect: Effect,
    pub(crate) order: Order,
    /// How many random operators lie on the longest way from a source to here.
    pub(crate) random_places: u64,
    /// Whether this step, or one beneath it, has yet to be moved beneath a shuffle.
    pub(crate) has_misplaced_step: bool,
    /// The call that it is the last step of. Steps that rules have made have none.
    pub(crate) written: Option<Arc<Written>>,
    /// Equal for copies of one written step over the same inputs.
    pub(crate) id: u128,
    pub(super) depth: usize,
    /// The steps in its tree.
    pub(super) size: u64,
    /// Without and with a later key. See [`Verb::fingerprint`].
    pub(super) fingerprints: [OnceLock<Fingerprint>; 2],
    /// The rows and the bytes of its sources.
    pub(super) stored_size: OnceLock<(u64, u64)>,
    origin: Option<Plan>,
    lineage: Lineage,
    /// The inputs as DataFusion sees them.
    logical_inputs: Vec<LogicalPlan>,
}

impl dyn Verb {
    pub(crate) fn downcast<V: Verb>(&self) -> Option<&V> {
        (self as &dyn Any).downcast_ref()
    }

    /// The expressions that it evaluates on each row.
    pub(crate) fn exprs(&self) -> &[Expr] {
        match (self.downcast::<Project>(), self.downcast::<Filter>()) {
            (Some(project), _) => &project.exprs,
            (_, Some(filter)) => std::slice::from_ref(&filter.condition),
            _ => &[],
        }
    }
}

pub(super) fn check_size(steps: u64) -> Result<()> {
    if steps <= MAX_STEPS {
        return Ok(());
    }
    Err(Error::invalid(
        "this dataset uses its steps over a million times, as a part that is used twice counts twice; \
         use repeat in the place of concat, or write a part to a file and open that",
    ))
}

impl Plan {
    pub(crate) fn new(verb: impl Verb, inputs: Vec<Self>) -> Result<Self> {
        static WRITTEN: AtomicU64 = AtomicU64::new(0);
        let number = WRITTEN.fetch_add(1, atomic::Ordering::Relaxed).into();
        let columns = Columns::of(&verb, verb.schema(&inputs)?, &inputs)?;
        Ok(Self::assemble(Arc::new(verb), inputs, columns, Lineage { number, results: Arc::default() }, None, None))
    }

    fn assemble(
        verb: Arc<dyn Verb>,
        inputs: Vec<Self>,
        columns: Arc<Columns>,
        lineage: Lineage,
        origin: Option<Self>,
        written: Option<Arc<Written>>,
    ) -> Self {
        let effect = verb.effect();
        let visible = if effect.rows == Rows::Queried { &[] } else { &inputs[..] };
        let input_order = inputs.iter().map(|input| input.order).reduce(Order::and).unwrap_or_default();
        let ids = [lineage.number].into_iter().chain(inputs.iter().map(|input| input.id));
        let input_places = inputs.iter().map(|input| input.random_places).max().unwrap_or(0);
        let input_depth = inputs.iter().map(|input| input.depth).max().unwrap_or(0);
        Self(ManuallyDrop::new(Arc::new(Step {
            order: verb.order(input_order),
            random_places: input_places.max(randomness::places_taken(verb.exprs())),
            has_misplaced_step: (effect.moves_beneath_shuffles && input_order.is_rearranged())
                || visible.iter().any(|input| input.has_misplaced_step),
            id: xxh3_128(&ids.flat_map(u128::to_le_bytes).collect::<Vec<_>>()),
            depth: (input_depth + 1).max(origin.as_ref().map_or(0, |origin| origin.depth)),
            size: visible.iter().map(|input| input.size).fold(1, u64::saturating_add),
            logical_inputs: visible.iter().map(Self::to_logical).collect(),
            fingerprints: Default::default(),
            stored_size: OnceLock::new(),
            verb,
            inputs,
            columns,
            effect,
            written,
            origin,
            lineage,
        })))
    }

    /// The same step, as the last of a call.
    pub(super) fn as_written(&self, written: Written) -> Self {
        let (verb, columns) = (Arc::clone(&self.verb), Arc::clone(&self.columns));
        Self::assemble(verb, self.inputs.clone(), columns, self.lineage.clone(), None, Some(Arc::new(written)))
    }

    /// The same verb over inputs with the same columns, and perhaps other rows.
    pub(crate) fn with_inputs(&self, inputs: Vec<Self>) -> Self {
        Self::assemble(Arc::clone(&self.verb), inputs, Arc::clone(&self.columns), self.lineage.clone(), None, None)
    }

    /// `verb` in the place of this step's, over inputs with any columns. Its result lasts as long as `owner`.
    pub(super) fn rebuilt(&self, verb: Arc<dyn Verb>, inputs: Vec<Self>, owner: &Self, branch: u64) -> Result<Self> {
        let columns = Columns::of(&*verb, verb.schema(&inputs)?, &inputs)?;
        let number = self.lineage.number | u128::from(branch) << 64;
        let lineage = Lineage { number, results: Arc::clone(&owner.lineage.results) };
        Ok(Self::assemble(verb, inputs, columns, lineage, None, None))
    }

    /// A step that gives the same rows from other inputs, and so keeps this one's pass.
    pub(super) fn derived(&self, columns: Arc<Columns>, inputs: Vec<Self>) -> Self {
        let origin = Some(self.origin().clone());
        Self::assemble(Arc::clone(&self.verb), inputs, columns, self.lineage.clone(), origin, None)
    }

    /// Like [`derived`](Self::derived), for a first input with other columns.
    pub(super) fn widened(&self, input: Self, schema: SchemaRef) -> Result<Self> {
        let inputs: Vec<_> = [input].into_iter().chain(self.inputs[1..].iter().cloned()).collect();
        Ok(self.derived(Columns::of(&*self.verb, schema, &inputs)?, inputs))
    }

    /// The step with each input that it fetches rows from rewritten to one of the same rows and columns.
    pub(super) fn map_inputs(&self, rewrite: impl FnMut(&Self) -> Result<Self>) -> Result<Self> {
        if self.effect.rows.are_materialized() {
            return Ok(self.clone());
        }
        let inputs: Vec<_> = self.descend(|| self.inputs.iter().map(rewrite).collect())?;
        Ok(if inputs == self.inputs { self.clone() } else { self.derived(Arc::clone(&self.columns), inputs) })
    }

    /// A copy that has built nothing but what a cluster shares, and whose results reach no other dataset.
    pub(crate) fn without_local_results(&self) -> Result<Self> {
        fn copy(step: &Plan, copies: &mut HashMap<u128, Plan>) -> Result<Plan> {
            if let Some(known) = copies.get(&step.id) {
                return Ok(known.clone());
            }
            let inputs = step.descend(|| step.inputs.iter().map(|input| copy(input, copies)).collect())?;
            let lineage = Lineage { results: Arc::new(step.lineage.results.only_shared()), ..step.lineage };
            let (verb, columns) = (Arc::clone(&step.verb), Arc::clone(&step.columns));
            let new = Plan::assemble(verb, inputs, columns, lineage, None, step.written.clone());
            Ok(copies.entry(step.id).or_insert(new).clone())
        }
        copy(self, &mut HashMap::new())
    }

    /// The step before the rules that change columns. Its pass runs on that.
    pub(crate) fn origin(&self) -> &Self {
        self.origin.as_ref().unwrap_or(self)
    }

    pub(crate) fn input(&self) -> &Self {
        &self.inputs[0]
    }

    pub(crate) fn downcast<V: Verb>(&self) -> Option<&V> {
        self.verb.downcast()
    }

    pub(crate) fn is<V: Verb>(&self) -> bool {
        self.downcast::<V>().is_some()
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        Arc::clone(self.columns.schema.inner())
    }

    pub(crate) fn fields(&self) -> &[FieldRef] {
        self.columns.schema.fields()
    }

    pub(crate) fn field(&self, name: &str) -> Result<&FieldRef> {
        Ok(&self.fields()[self.columns.index_of(name)?])
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.fields().iter().map(|field| field.name())
    }

    pub(crate) fn all_columns(&self) -> Vec<usize> {
        (0..self.fields().len()).collect()
    }

    pub(crate) fn provenance(&self, name: &str) -> Provenance {
        self.columns.provenance(name)
    }

    /// [`Verb::columns_needed`] for a verb that passes the columns of its first input on.
    pub(super) fn namesakes_in_input(&self, columns: &[usize]) -> Result<Vec<Vec<usize>>> {
        let namesake = |&column: &usize| self.input().columns.index_of(self.fields()[column].name());
        Ok(vec![columns.iter().map(namesake).collect::<Result<_>>()?])
    }

    /// Shows `visit` each step once, the first inputs first. It says whether to go on into that step's inputs.
    pub(crate) fn walk<'a>(&'a self, mut visit: impl FnMut(&'a Self) -> bool) {
        let (mut seen, mut unvisited) = (HashSet::new(), vec![self]);
        while let Some(step) = unvisited.pop() {
            if seen.insert(step.id) && visit(step) {
                unvisited.extend(step.inputs.iter().rev());
            }
        }
    }

    /// Runs `work`, which recurses into the inputs. It makes room on the stack, and fails on Ctrl-C.
    pub(crate) fn descend<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        interrupt::poll_if_due()?;
        if self.depth < LEVELS_PER_CHECK { work() } else { with_stack(work) }
    }

    /// The result of its pass, which is shared by every dataset that derives from the written step.
    ///
    /// No lock is held during the pass, so a failure, an interruption or a fork leaves nothing stuck.
    pub(crate) fn result<T: Any + Send + Sync>(&self, pass: impl FnOnce(&Self) -> Result<T>) -> Result<Arc<T>> {
        let origin = self.origin();
        let entry = match origin.lineage.results.get(origin.id) {
            Some(entry) => entry,
            None => origin.lineage.results.insert(origin.id, &(Arc::new(pass(origin)?) as Value), false),
        };
        // Many short passes in a row never wait long enough to ask.
        interrupt::poll_if_due()?;
        Arc::clone(&entry.value).downcast().map_err(|_| Error::internal("a step was built as another type"))
    }

    /// Makes `value` the result of its pass, unless it has one. `is_shared` says that all nodes of a cluster have it.
    pub(crate) fn set_result<T: Any + Send + Sync>(&self, value: T, is_shared: bool) {
        self.lineage.results.insert(self.id, &(Arc::new(value) as Value), is_shared);
    }

    pub(crate) fn has_result(&self) -> bool {
        self.origin().lineage.results.get(self.origin().id).is_some()
    }

    pub(crate) fn has_shared_result(&self) -> bool {
        self.lineage.results.get(self.id).is_some_and(|entry| entry.is_shared)
    }

    pub(crate) fn to_logical(&self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self.clone()) })
    }

    pub(crate) fn from_logical(plan: &LogicalPlan) -> Result<Self> {
        let step = if let LogicalPlan::Extension(step) = plan { step.node.as_any().downcast_ref() } else { None };
        step.cloned().ok_or_else(|| Error::internal("a plan holds a foreign node"))
    }
}

impl Deref for Plan {
    type Target = Step;

    fn deref(&self) -> &Step {
        &self.0
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let step = unsafe { ManuallyDrop::take(&mut self.0) };
        // Dropping a step drops its inputs, to any depth.
        if step.depth.max(step.written.as_ref().map_or(0, |written| written.depth)) >= LEVELS_PER_CHECK {
            with_stack(|| drop(step));
        }
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.verb.fmt(f)
    }
}

/// A plan equals only its clones.
impl PartialEq for Plan {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Plan {}

impl PartialOrd for Plan {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Arc::as_ptr(&self.0).partial_cmp(&Arc::as_ptr(&other.0))
    }
}

impl Hash for Plan {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl UserDefinedLogicalNodeCore for Plan {
    fn name(&self) -> &str {
        "Step"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.logical_inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.columns.schema
    }

    /// They are bound and simplified already, and DataFusion would copy them in each of its checks.
    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> datafusion::error::Result<Self> {
        let inputs: Vec<_> = inputs.iter().map(Self::from_logical).collect::<Result<_>>()?;
        Ok(if inputs.is_empty() { self.clone() } else { self.with_inputs(inputs) })
    }
}
