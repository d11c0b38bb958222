//! The verbs, each in a file with its methods of `Dataset`, its saved options and its steps.

pub(crate) mod aggregate;
pub(crate) mod batch;
pub(crate) mod cache;
mod cast;
pub(crate) mod concat;
mod distinct;
mod drop;
mod explode;
pub(crate) mod filter;
pub(crate) mod flat_map;
pub(crate) mod gather;
pub(crate) mod join;
pub(crate) mod labels;
pub(crate) mod lengths;
mod map;
pub(crate) mod mix;
pub(crate) mod pack;
pub(crate) mod project;
pub(crate) mod query;
mod rename;
pub(crate) mod repeat;
pub(crate) mod row_numbers;
pub(crate) mod sample;
pub(crate) mod scan;
mod select;
pub(crate) mod shard;
pub(crate) mod shuffle;
pub(crate) mod slice;
mod sort;
mod split;
mod sql;
pub(crate) mod to_device;
mod unnest;

use super::Dataset;
use super::call::{Arguments, Call};
use crate::base::error::{Error, Result};

/// Makes a call from its options as JSON.
type Replay = fn(&str, Arguments) -> Result<Dataset>;

/// Every verb that a saved plan may name, but for the sources.
const VERBS: &[(&str, Replay)] = &[
    entry::<aggregate::Aggregate>(),
    entry::<crate::exec::batching::Batching>(),
    entry::<cache::CacheCall>(),
    entry::<cast::Cast>(),
    entry::<concat::Concat>(),
    entry::<distinct::Distinct>(),
    entry::<drop::DropColumns>(),
    entry::<explode::Explode>(),
    entry::<filter::FilterCall>(),
    entry::<gather::Gather>(),
    entry::<join::JoinCall>(),
    entry::<labels::EncodeLabels>(),
    entry::<map::Map>(),
    entry::<mix::MixCall>(),
    entry::<pack::PackCall>(),
    entry::<rename::Rename>(),
    entry::<repeat::Repeat>(),
    entry::<sample::SampleCall>(),
    entry::<select::Select>(),
    entry::<shard::Shard>(),
    entry::<shuffle::Shuffle>(),
    entry::<slice::Limit>(),
    entry::<slice::Skip>(),
    entry::<sort::Sort>(),
    entry::<split::SplitCall>(),
    entry::<sql::Sql>(),
    entry::<to_device::Placement>(),
    entry::<unnest::Unnest>(),
];

const fn entry<C: Call>() -> (&'static str, Replay) {
    (C::NAME, |json, arguments| Dataset::call(serde_json::from_str::<C>(json).map_err(unknown)?, arguments))
}

pub(crate) fn unknown(problem: impl std::fmt::Display) -> Error {
    Error::data(format!("this is damaged, or needs a later arrowfeed ({problem})"))
}

/// Calls the verb `name`, with its options as a saved plan holds them.
pub(crate) fn call_by_name(name: &str, options: &str, arguments: Arguments) -> Result<Dataset> {
    let found = VERBS.iter().find(|(known, _)| *known == name);
    let (_, replay) = found.ok_or_else(|| unknown(format!("there is no verb {name:?}")))?;
    replay(options, arguments)
}

pub(crate) fn strings(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}
