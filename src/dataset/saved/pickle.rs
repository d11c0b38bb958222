//! A plan as the host language pickles it: the saved plan, in which some calls are objects of the host's.
//!
//! Those are the calls that a saved plan cannot hold: functions, tables in memory, and sources with their secrets.

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use super::document::{Document, Kind};
use crate::base::error::Result;
use crate::plan::Dataset;
use crate::plan::call::{Arguments, Attachment};
use crate::plan::verbs::cache::has_key;
use crate::plan::verbs::call_by_name;

/// An object of the host's.
pub type Attached = Arc<dyn Any + Send + Sync>;

/// Makes the call of the object at some place of the list again, from its inputs.
pub(in crate::dataset) type Remake<'a> = &'a mut dyn FnMut(usize, Vec<Dataset>) -> Result<Dataset>;

/// Calls a verb that takes no expression, by the name and with the options that a saved plan holds.
pub fn call_verb(name: &str, options: &str, inputs: &[&Dataset]) -> Result<Dataset> {
    call_by_name(name, options, Arguments::new(inputs.iter().copied(), Vec::new()))
}

/// `dataset`, whose pickle holds `object` and `inputs` in the place of its last call.
pub fn attach(dataset: &Dataset, object: Attached, inputs: &[&Dataset]) -> Result<Dataset> {
    dataset.with_attachment(Attachment { object, inputs: inputs.iter().map(|input| input.plan().clone()).collect() })
}

/// The objects that a pickle would hold. With `only_unkeyed`, those are left out that a `cache` with a key follows.
pub fn attachments(dataset: &Dataset, only_unkeyed: bool) -> Result<Vec<Attached>> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    let mut unvisited = vec![dataset.plan()];
    while let Some(step) = unvisited.pop() {
        let call = step.call()?;
        if seen.insert(std::ptr::from_ref(call)) && !(only_unkeyed && has_key(step)) {
            found.extend(call.attachment.as_ref().map(|attachment| Arc::clone(&attachment.object)));
            unvisited.extend(call.attachment.as_ref().map_or(&call.inputs, |attachment| &attachment.inputs));
        }
    }
    Ok(found)
}

/// The text of the plan, and the objects that it names by their places.
pub fn pickle_plan(dataset: &Dataset) -> Result<(String, Vec<Attached>)> {
    Document::pickle(dataset)
}

/// The dataset of a text from [`pickle_plan`]. `remake` is given the place of an object and the inputs of its call.
pub fn unpickle_plan(json: &str, mut remake: impl FnMut(usize, Vec<Dataset>) -> Result<Dataset>) -> Result<Dataset> {
    Document::parse(Kind::Plan, json)?.into_dataset(None, Some(&mut remake))
}
