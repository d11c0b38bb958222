//! MosaicML's MDS: an `index.json` and its shards.
//!
//! A shard starts with its count and the offsets of its samples. A sample starts with the sizes of its values that vary.

mod encodings;
mod hashes;

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::sync::Arc;

use arrow::datatypes::DataType;
use serde::Deserialize;

use self::hashes::Hasher;
use super::seen::MAX_COLUMNS;
use super::{Cell, FileRecords, Records, Scanner, SeenColumn, damaged, number};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::format::files::Files;
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::open::listing::Listed;
use crate::format::{OpenOptions, Source};
use crate::storage::at_once;

pub(crate) static FORMAT: FormatSpec = super::spec(
    "mds",
    Opener::Listing { is_data: |file| is_shard(&file.path), open: |files, _, options| open(files, options) },
);

const INDEX: &str = "index.json";

#[derive(Deserialize)]
struct MdsIndex {
    shards: Vec<ShardInfo>,
}

#[derive(Debug, Deserialize)]
struct ShardInfo {
    format: String,
    column_names: Vec<String>,
    column_encodings: Vec<String>,
    column_sizes: Vec<Option<u32>>,
    compression: Option<String>,
    raw_data: ShardFile,
    zip_data: Option<ShardFile>,
    samples: u64,
}

#[derive(Debug, Deserialize)]
struct ShardFile {
    basename: String,
    bytes: u64,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

/// What the indices say of each file.
struct Mds(Vec<ShardInfo>);

fn is_shard(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().split('.').skip(1).any(|part| part == "mds"))
}

/// Whether these are one or more datasets, or the index of one.
pub(crate) fn is_among(files: &[&Listed]) -> bool {
    let names_shards = |file: &Listed| {
        file.start(4096).is_ok_and(|start| memchr::memmem::find(&start, b"\"column_encodings\"").is_some())
    };
    files.iter().any(|file| is_shard(&file.path))
        || files.iter().find(|file| file.path.ends_with(INDEX)).is_some_and(|file| names_shards(file))
}

/// The file of a shard, and whether it is compressed.
fn locate(index: &Listed, shard: &ShardInfo, listed: &dyn Fn(&Path) -> Option<Listed>) -> Result<(Listed, bool)> {
    if shard.format != "mds"
        || [shard.column_encodings.len(), shard.column_sizes.len()] != [shard.column_names.len().min(MAX_COLUMNS); 2]
    {
        return Err(Error::data("a shard here is not MDS, or its columns are damaged; write it with MDSWriter"));
    }
    let find = |ShardFile { basename, .. }: &ShardFile| match Path::new(basename)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        true => {
            listed(&index.path.with_file_name(basename)).map_or_else(|| index.beside(basename), |file| Ok(Some(file)))
        }
        false => Err(Error::data(format!("the shard {basename:?} lies outside this folder; move it in"))),
    };
    if let Some(raw) = find(&shard.raw_data)? {
        return Ok((raw, false));
    }
    let missing =
        || Error::new(ErrorKind::NotFound, format!("the shard {:?} is missing; fetch it", shard.raw_data.basename));
    let packed = shard.zip_data.as_ref().map(find).transpose()?.flatten().ok_or_else(missing)?;
    match shard.compression.as_deref().and_then(|codec| codec.split(':').next()).unwrap_or_default() {
        "zstd" | "gz" => Ok((packed, true)),
        other => {
            Err(Error::data(format!("shards compressed with {other} cannot be read; write them with zstd or none")))
        }
    }
}

fn open(files: Vec<Listed>, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let all: Vec<_> = files.iter().filter(|file| file.path.ends_with(INDEX)).collect();
    // An index that was merged stands for those in the folders below it.
    let folders: std::collections::HashSet<_> = all.iter().filter_map(|index| index.path.parent()).collect();
    let is_covered = |index: &Listed| index.path.ancestors().skip(2).any(|folder| folders.contains(folder));
    let by_path: std::collections::HashMap<_, _> = files.iter().map(|file| (&*file.path, file)).collect();
    let read = |index: &Listed| {
        let unreadable = |error| Error::data(format!("this is not the index of MDS shards ({error}); restore it"));
        let MdsIndex { shards } = serde_json::from_slice(&index.read()?).map_err(unreadable)?;
        at_once(shards, |shard| Ok((locate(index, &shard, &|path| by_path.get(path).copied().cloned())?, shard)))
    };
    let indices: Vec<_> = all.iter().copied().filter(|index| !is_covered(index)).collect();
    if indices.is_empty() {
        return Err(
            Error::invalid("MDS shards are read through their index.json; open its folder").in_file(&files[0].path)
        );
    }
    let found = at_once(indices, |index| read(index).in_file(&index.path))?;
    let ((shards, are_packed), stated): ((Vec<_>, Vec<_>), Vec<_>) = found.into_iter().flatten().unzip();
    let packed = (0..shards.len()).filter(|&file| are_packed[file]).collect();
    super::source::open(Mds(stated), super::unpack(Files::listed(shards, options)?, packed)?, options)
}

/// The bytes of a column. Its code is its encoding, its fixed size or none, the fixed bytes and the number of sizes
/// before it, and those two for all columns.
fn value<'a>(column: &SeenColumn, sample: &'a [u8]) -> Option<&'a [u8]> {
    let &[_, fixed_size, fixed_before, sizes_before, fixed, sizes] = &column.code[..] else { return None };
    let size = |nth: u64| number::<4>(sample, 4 * nth as usize);
    // The sizes must add up, as nothing else shows that one is wrong.
    if 4 * sizes + fixed + (0..sizes).map(size).sum::<Option<u64>>()? != sample.len() as u64 {
        return None;
    }
    let start = 4 * sizes + fixed_before + (0..sizes_before).map(size).sum::<Option<u64>>()?;
    let len = if fixed_size == u64::MAX { size(sizes_before)? } else { fixed_size };
    sample.get(start as usize..(start + len) as usize)
}

impl Records for Mds {
    const NAME: &'static str = "MDS";

    fn variant(&self) -> String {
        format!("{:?}", self.0)
    }

    fn index(&self, file: &mut Scanner) -> Result<FileRecords> {
        let (stated, size) = (&self.0[file.file], file.size);
        if size != stated.raw_data.bytes {
            return Err(damaged(format!(
                "the shard ends at byte {size}, but its index states {}",
                stated.raw_data.bytes
            )));
        }
        let head = file.only(0, stated.samples.saturating_add(2).saturating_mul(4))?;
        let words: Vec<_> = head.as_chunks().0.iter().map(|&word| u64::from(u32::from_le_bytes(word))).collect();
        let is_unfit = |nth: usize| {
            if nth == 0 { words[0] != stated.samples } else { words[nth] > *words.get(nth + 1).unwrap_or(&size) }
        };
        if let Some(nth) =
            (0..words.len()).find(|&nth| is_unfit(nth)).or((words[words.len() - 1] != size).then_some(words.len() - 1))
        {
            return Err(damaged(format!("the count or offset at byte {} is impossible", 4 * nth)));
        }
        let spans: Vec<_> = words[1..].windows(2).map(|pair| [pair[0], pair[1] - pair[0]]).collect();
        let varying = |sizes: &[Option<u32>]| sizes.iter().filter(|size| size.is_none()).count() as u64;
        let fixed = |sizes: &[Option<u32>]| sizes.iter().flatten().map(|&size| u64::from(size)).sum();
        let column = |(nth, name): (usize, &String)| {
            let (sizes, before) = (&stated.column_sizes, &stated.column_sizes[..nth]);
            let stated_size = sizes[nth].map(u64::from);
            let code =
                vec![0, stated_size.unwrap_or(u64::MAX), fixed(before), varying(before), fixed(sizes), varying(sizes)];
            let bytes = stated_size.map_or_else(|| size / varying(sizes), |stated_size| stated_size * stated.samples);
            let seen = SeenColumn { code, rows: stated.samples, bytes, ..SeenColumn::new(name, Default::default()) };
            let first = || spans.first().map(|&[start, len]| file.only(start, len)).transpose();
            let first = || Ok(first()?.and_then(|sample| value(&seen, &sample).map(<[u8]>::to_vec)));
            encodings::plan(&stated.column_encodings[nth], seen.clone(), first).map_err(|error| error.in_column(name))
        };
        let columns = stated.column_names.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(FileRecords::of(spans, columns))
    }

    fn has_checksum(&self, file: usize) -> bool {
        Hasher::for_one_of(&self.0[file].raw_data.hashes).is_some()
    }

    fn verify(&self, file: &mut Scanner) -> Result<()> {
        const PIECE_BYTES: u64 = 16 << 20;
        let Some((mut hasher, name, stated)) = Hasher::for_one_of(&self.0[file.file].raw_data.hashes) else {
            return Ok(());
        };
        for piece in crate::order::cut(0..file.size, PIECE_BYTES) {
            crate::base::interrupt::check_cancelled()?;
            hasher.update(&file.only(piece.start, piece.end - piece.start)?);
        }
        match hasher.hex_digest().eq_ignore_ascii_case(stated) {
            true => Ok(()),
            false => Err(damaged(format!("the shard's {name} hash is not the one in its index"))),
        }
    }

    fn cell<'a>(&self, column: &SeenColumn, _: &DataType, part: &'a [u8]) -> Result<Cell<'a>> {
        encodings::decode(column, value(column, part).ok_or_else(|| damaged("this sample has an impossible size"))?)
    }
}
