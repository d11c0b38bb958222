//! Names such as `shard-{000..099}.tar` and `{train,test}.parquet`, as shells and WebDataset expand them.

use crate::base::error::{Error, Result};

/// Far above any set of shards. With the next limit, it keeps a mistyped range from filling the memory.
const MAX_NAMES: usize = 1_000_000;
const MAX_TOTAL_BYTES: usize = 512 << 20;
/// No file system allows a longer name.
const MAX_DIGITS: usize = 255;

fn choices(inner: &str) -> Option<Vec<String>> {
    let Some((first, last)) = inner.split_once("..") else {
        return inner.contains(',').then(|| inner.split(',').map(str::to_owned).collect());
    };
    let numbers = first.parse::<u64>().ok()?..=last.parse().ok()?;
    let digits = if first.starts_with('0') && first.len() > 1 { first.len().max(last.len()) } else { 0 };
    (digits <= MAX_DIGITS).then(|| numbers.take(MAX_NAMES + 1).map(|number| format!("{number:0digits$}")).collect())
}

/// Each of `names`, followed by `between` and each of `choices`.
fn extended(names: &[String], between: &str, choices: &[String]) -> Result<Vec<String>> {
    let count = names.len().saturating_mul(choices.len());
    if count > MAX_NAMES {
        return Err(Error::invalid("these braces name over a million files; open their folder instead"));
    }
    let longest = |all: &[String]| all.iter().map(String::len).max().unwrap_or(0);
    if count.saturating_mul(longest(names) + between.len() + longest(choices)) > MAX_TOTAL_BYTES {
        return Err(Error::invalid("these braces give over 512 MiB of names; open their folder instead"));
    }
    Ok(names.iter().flat_map(|name| choices.iter().map(move |choice| format!("{name}{between}{choice}"))).collect())
}

/// `None` if there is nothing to expand.
pub(super) fn expand(pattern: &str) -> Result<Option<Vec<String>>> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, (inner, after))) =
        rest.split_once('{').and_then(|(before, inside)| Some((before, inside.split_once('}')?)))
    {
        names = extended(&names, before, &choices(inner).unwrap_or_else(|| vec![format!("{{{inner}}}")]))?;
        rest = after;
    }
    let names = extended(&names, rest, &[String::new()])?;
    Ok((names != [pattern]).then_some(names))
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn the_size_of_the_names_is_bounded() {
        let long = "a".repeat(100_000);
        for pattern in [format!("{{0..9999}}{long}"), format!("{long}{{0..9999}}")] {
            assert!(expand(&pattern).is_err_and(|error| error.to_string().contains("512 MiB")));
        }
        assert!(matches!(expand(&format!("{{{}..1}}", "0".repeat(70_000))), Ok(None)));
    }
}
