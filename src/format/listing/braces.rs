//! Names such as `shard-{000..099}.tar` and `{train,test}.parquet`, as shells and WebDataset expand them.

use crate::base::error::{Error, Result};

const MOST_NAMES: usize = 1_000_000;

fn choices(inner: &str) -> Option<Vec<String>> {
    let Some((first, last)) = inner.split_once("..") else {
        return inner.contains(',').then(|| inner.split(',').map(str::to_owned).collect());
    };
    let numbers = first.parse::<u64>().ok()?..=last.parse().ok()?;
    let digits = if first.starts_with('0') && first.len() > 1 { first.len().max(last.len()) } else { 0 };
    Some(numbers.take(MOST_NAMES + 1).map(|number| format!("{number:0digits$}")).collect())
}

/// `None` if there is nothing to expand.
pub(super) fn expand(pattern: &str) -> Result<Option<Vec<String>>> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, (inner, after))) =
        rest.split_once('{').and_then(|(before, own)| Some((before, own.split_once('}')?)))
    {
        let choices = choices(inner).unwrap_or_else(|| vec![format!("{{{inner}}}")]);
        if names.len().saturating_mul(choices.len()) > MOST_NAMES {
            return Err(Error::invalid("these braces name over a million files; open their folder instead"));
        }
        names =
            names.iter().flat_map(|name| choices.iter().map(move |choice| format!("{name}{before}{choice}"))).collect();
        rest = after;
    }
    names.iter_mut().for_each(|name| name.push_str(rest));
    Ok((names != [pattern]).then_some(names))
}
