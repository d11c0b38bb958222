//! Whether the data files of a folder are one whole set: no shard is missing, stale or there twice.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::notes::doubtful;
use crate::base::error::{Error, Result};
use crate::format::Format;
use crate::format::files::plain::plain_name;
use crate::format::open::listing::Listed;

/// The parts of a name such as `train-00001-of-00004.parquet`.
pub(super) struct ShardName<'a> {
    pub(super) series: &'a str,
    pub(super) number: &'a str,
    pub(super) total: &'a str,
    rest: &'a str,
}

pub(super) fn parse(name: &str) -> Option<ShardName<'_>> {
    let is_digit = |mark: char| mark.is_ascii_digit();
    let (before, after) = name.rsplit_once("-of-").or_else(|| name.rsplit_once("_of_"))?;
    let (series, rest) = (before.trim_end_matches(is_digit), after.trim_start_matches(is_digit));
    let (number, total) = (&before[series.len()..], &after[..after.len() - rest.len()]);
    (!number.is_empty() && !total.is_empty()).then_some(ShardName { series, number, total, rest })
}

/// A shard's path without its number.
pub(super) fn series_of(file: &Listed) -> Option<PathBuf> {
    parse(&file.name()).map(|shard| file.path.with_file_name(format!("{}-of-{}", shard.series, shard.total)))
}

fn refused(file: &Listed, fault: String) -> Result<()> {
    Err(Error::invalid(format!("{fault}, or open the files that you mean by a glob")).in_file(&file.path))
}

/// With `may_lack_shards`, a part of a series is no fault.
pub(super) fn check(files: &[Listed], may_lack_shards: bool) -> Result<()> {
    let files: Vec<_> = files.iter().filter(|file| file.in_folder).collect();
    let mut unpacked = HashMap::new();
    for &file in &files {
        let name = file.name();
        let mut plain = Path::new(&name[..plain_name(&file.path).len()]);
        // One table is often there as `.json` and `.jsonl`, or as `.csv` and `.tsv`.
        if matches!(Format::by_name(plain), Some(Format::Csv | Format::Json)) {
            plain = Path::new(plain.file_stem().unwrap_or_default());
        }
        if let Some(twin) = unpacked.insert(file.path.with_file_name(plain), file) {
            return refused(file, format!("this seems to be {} again, in another form; remove one", twin.name()));
        }
    }
    if let Some(file) = doubtful(&files)? {
        return refused(file, "this may describe the files beside it, or hold rows; move it".into());
    }
    let names: Vec<_> = files.iter().map(|file| file.name()).collect();
    let numbered = || files.iter().zip(&names).filter_map(|(&file, name)| Some((file, parse(name)?)));
    // `top-10-of-2020.csv` is no shard.
    let is_padded = |shard: &ShardName| shard.number.len() == shard.total.len() || shard.number.starts_with('0');
    let of_shards: HashSet<_> =
        numbered().filter(|(_, shard)| is_padded(shard)).map(|(_, shard)| shard.series).collect();
    let shards = || numbered().filter(|(_, shard)| of_shards.contains(shard.series));
    let (mut totals, mut places, mut numbers) = (HashMap::new(), HashMap::new(), HashMap::<_, HashSet<_>>::new());
    let (mut by_folder, mut repeated) = (HashMap::<_, usize>::new(), HashSet::new());
    for (file, shard) in shards() {
        let series = (file.path.parent(), shard.series);
        let (total, first) = *totals.entry(series).or_insert((shard.total, file));
        // Early versions of `push_to_hub` end each name in a hash of the upload.
        let has_hash = shard.rest.starts_with('-');
        let twin = places.insert((series, shard.number), (file, has_hash));
        let twin = twin.filter(|(_, had_hash)| has_hash || *had_hash).map(|(twin, _)| twin);
        if let Some(other) = twin.or((total != shard.total).then_some(first)) {
            return refused(
                file,
                format!("this and {} are shards of two uploads; remove the stale ones", other.name()),
            );
        }
        *by_folder.entry(series).or_default() += 1;
        if !numbers.entry((shard.series, shard.total)).or_default().insert(shard.number) {
            repeated.insert((shard.series, shard.total));
        }
    }
    for (file, shard) in shards().filter(|_| !may_lack_shards) {
        // A large series is spread over several folders. If numbers repeat, each folder has a series of its own.
        let count = match repeated.contains(&(shard.series, shard.total)) {
            true => by_folder.get(&(file.path.parent(), shard.series)).copied().unwrap_or(0),
            false => numbers.get(&(shard.series, shard.total)).map_or(0, HashSet::len),
        };
        if let Some(total) = shard.total.parse::<usize>().ok().filter(|total| count < *total) {
            return refused(file, format!("only {count} of these {total} shards are there; fetch the others"));
        }
    }
    Ok(())
}
