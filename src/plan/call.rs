//! A verb as the user called it. Saved plans and pickles hold these, and loading one makes the calls again.

use std::any::Any;
use std::sync::Arc;

use datafusion::logical_expr::Expr;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::step::check_size;
use super::{Dataset, Plan, rules};
use crate::base::error::{Error, Result};
use crate::expr::limits;
use crate::expr::operators::Tokenizers;

/// The most verbs in a row. A batch passes through them all, at about a microsecond each.
const MAX_VERBS: usize = 10_000;

/// The options of a verb, but for its inputs and its expressions. Its name and its fields are part of the stored format.
pub(crate) trait Call: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &str;

    /// Checks the call, and gives its steps. It reads no rows.
    fn plan(&self, arguments: &mut Arguments) -> Result<Plan>;
}

#[derive(Default)]
pub(crate) struct Arguments {
    pub(crate) inputs: Vec<Plan>,
    pub(crate) exprs: Vec<Expr>,
    /// Those that a query names.
    pub(crate) tokenizers: Tokenizers,
    /// A plan that was saved must go on loading, even where the verbs have since come to refuse it as a hazard.
    pub(crate) is_loaded: bool,
}

fn unfit() -> Error {
    Error::data("a step does not fit its inputs or its expressions")
}

impl Arguments {
    pub(crate) fn new<'a>(inputs: impl IntoIterator<Item = &'a Dataset>, exprs: Vec<Expr>) -> Self {
        Self { inputs: inputs.into_iter().map(|input| input.plan().clone()).collect(), exprs, ..Self::default() }
    }

    /// The one input.
    pub(crate) fn input(&self) -> Result<&Plan> {
        if let [input] = &self.inputs[..] { Ok(input) } else { Err(unfit()) }
    }

    /// The one input, for a verb that works on rows.
    pub(crate) fn rows(&self, verb: &str) -> Result<&Plan> {
        self.input()?.rows(verb)
    }

    /// All `count` inputs, for a verb that works on rows.
    pub(crate) fn all_rows(&self, verb: &str, count: usize) -> Result<&[Plan]> {
        self.inputs.iter().try_for_each(|input| input.rows(verb).map(drop))?;
        if self.inputs.len() == count { Ok(&self.inputs) } else { Err(unfit()) }
    }

    /// All `count` expressions.
    pub(crate) fn exprs(&self, count: usize) -> Result<&[Expr]> {
        if self.exprs.len() == count { Ok(&self.exprs) } else { Err(unfit()) }
    }
}

/// Options whose type is forgotten. They are only turned into JSON if they are saved.
pub(crate) trait Options: Send + Sync {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>>;
}

impl<T: Serialize + Send + Sync> Options for T {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        serde_json::value::to_raw_value(self)
    }
}

#[derive(Clone)]
pub(crate) enum SavedAs {
    Verb {
        name: &'static str,
        options: Arc<dyn Options>,
        exprs: Vec<Expr>,
        tokenizers: Tokenizers,
    },
    /// The rows themselves, which no file of the user's holds.
    Table,
    /// The user's own code, in words. It cannot be saved.
    Code(String),
}

/// An object of the host language that can make a call again, from these inputs. A pickle holds it in the call's place.
#[derive(Clone)]
pub(crate) struct Attachment {
    pub(crate) object: Arc<dyn Any + Send + Sync>,
    pub(crate) inputs: Vec<Plan>,
}

#[derive(Clone)]
pub(crate) struct Written {
    pub(crate) saved_as: SavedAs,
    pub(crate) inputs: Vec<Plan>,
    pub(crate) attachment: Option<Attachment>,
    /// The calls on the longest way from a source.
    pub(super) depth: usize,
}

impl Plan {
    /// This plan, for a verb that works on rows.
    pub(crate) fn rows(&self, verb: &str) -> Result<&Self> {
        match self.order.is_batched {
            true => Err(Error::invalid(format!("{verb} works on rows; call it before batch"))),
            false => Ok(self),
        }
    }

    /// The call that this step ends.
    pub(crate) fn call(&self) -> Result<&Written> {
        self.written.as_deref().ok_or_else(|| Error::internal("a dataset does not end in a call"))
    }
}

impl Dataset {
    pub(crate) fn call<C: Call>(options: C, mut arguments: Arguments) -> Result<Self> {
        // What follows clones, walks and drops the expressions by recursion, so all are admitted before any fails.
        let admitted: Vec<_> = arguments.exprs.into_iter().map(limits::admit).collect();
        arguments.exprs = admitted.into_iter().collect::<Result<_>>()?;
        let depth = arguments.exprs.iter().map(limits::depth_of).max().unwrap_or(0);
        let plan = limits::with_stack(depth, || options.plan(&mut arguments))?;
        let Arguments { inputs, exprs, tokenizers, is_loaded } = arguments;
        let saved_as = SavedAs::Verb { name: C::NAME, options: Arc::new(options), exprs, tokenizers };
        Self::written(&plan, saved_as, inputs).map_err(|error| if is_loaded { error.blame_data() } else { error })
    }

    /// A call with this dataset as its one input.
    pub(crate) fn then(&self, options: impl Call) -> Result<Self> {
        Self::call(options, Arguments::new([self], Vec::new()))
    }

    /// The dataset of `plan`, which one call has made of `inputs`.
    pub(crate) fn written(plan: &Plan, saved_as: SavedAs, inputs: Vec<Plan>) -> Result<Self> {
        let depth = 1 + inputs.iter().filter_map(|input| Some(input.written.as_ref()?.depth)).max().unwrap_or(0);
        if depth > MAX_VERBS {
            return Err(Error::invalid(
                "a dataset holds at most 10,000 verbs in a row; give concat all its parts at once, give map all its \
                 columns at once, or write the rows to a file and open that",
            ));
        }
        check_size(plan.size)?;
        let dataset = Self::new(plan.as_written(Written { saved_as, inputs, attachment: None, depth }));
        // What the GPU cannot do is refused by the verb that asks for it.
        if plan.order.is_on_device {
            rules::device::split(dataset.placed()?)?;
        }
        Ok(dataset)
    }

    /// The same dataset, whose last call a pickle holds as `attachment`.
    pub(crate) fn with_attachment(&self, attachment: Attachment) -> Result<Self> {
        Ok(Self::new(self.plan().as_written(Written { attachment: Some(attachment), ..self.plan().call()?.clone() })))
    }
}
