//! The split that each file belongs to, by the conventions of Hugging Face's `datasets` for naming files and folders.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::shards;
use crate::base::error::Result;
use crate::format::listing::Listed;

pub(super) const DATASET_DICT: &str = "dataset_dict.json";
/// Each split, and the words that stand for it.
pub(super) const KEYWORDS: [(&str, &[&str]); 3] = [
    ("train", &["train", "training"]),
    ("validation", &["validation", "valid", "val", "dev"]),
    ("test", &["test", "testing", "eval", "evaluation"]),
];

/// For each folder that a `DatasetDict` was saved to, the names of its splits.
pub(super) type Dicts = HashMap<PathBuf, Vec<String>>;

/// A split's claim to a file.
#[derive(Clone)]
pub(super) struct Claim {
    pub(super) split: Rc<str>,
    /// The keyword that the name has, if it is one of `KEYWORDS`.
    pub(super) keyword: &'static str,
    /// The place in the path of the folder that is named after the split.
    pub(super) folder: Option<usize>,
    /// Whether the name has no other word, as `val2017` has none and `test tube` has one.
    pub(super) is_exact: bool,
}

/// One entry for each file.
pub(super) type Claims = Vec<Option<Claim>>;

impl Claim {
    fn of(split: &str, folder: Option<usize>) -> Self {
        Self { split: split.into(), keyword: "", folder, is_exact: true }
    }
}

/// The split that a word stands for, and the word as `KEYWORDS` has it.
pub(super) fn keyword(word: &str) -> Option<(&'static str, &'static str)> {
    let find = |words: &[&'static str]| words.iter().copied().find(|own| own.eq_ignore_ascii_case(word));
    KEYWORDS.into_iter().find_map(|(split, words)| Some((split, find(words)?)))
}

/// A name with the keywords of two splits, such as `train_val`, belongs to neither.
fn by_keyword(name: &str, folder: Option<usize>) -> Option<Claim> {
    // MNIST and its kin call their test set so.
    let name = if name.starts_with("t10k-") { "test" } else { name };
    let words =
        || name.split(|mark: char| "-._ ".contains(mark) || mark.is_ascii_digit()).filter(|word| !word.is_empty());
    let mut found = words().filter_map(keyword);
    let (split, keyword) = found.next()?;
    let is_exact = words().count() == 1;
    found.all(|other| other.0 == split).then(|| Claim { split: split.into(), keyword, folder, is_exact })
}

pub(super) fn dataset_dicts(files: &[Listed]) -> Result<Dicts> {
    let mut dicts = Dicts::new();
    for file in files.iter().filter(|file| file.path.ends_with(DATASET_DICT)) {
        let dict: serde_json::Value = serde_json::from_slice(&file.read()?).unwrap_or_default();
        let splits = dict["splits"].as_array().into_iter().flatten().filter_map(|name| Some(name.as_str()?.to_owned()));
        dicts.insert(file.path.parent().unwrap_or(Path::new("")).to_owned(), splits.collect());
    }
    Ok(dicts)
}

fn by_dict(file: &Listed, dicts: &Dicts) -> Option<Claim> {
    let splits = dicts.get(file.path.parent()?.parent()?)?;
    let (depth, name) = file.folders().last()?;
    splits.iter().find(|split| name == split.as_str()).map(|split| Claim::of(split, Some(depth)))
}

/// `data/{split}-00000-of-00001.parquet`, as `push_to_hub` writes.
fn by_shard_name(file: &Listed) -> Option<Claim> {
    let name = file.name();
    let shard = shards::parse(&name).filter(|shard| shard.number.len() == 5 && shard.total.len() >= 5)?;
    let split = shard.series.strip_suffix('-')?;
    let is_name = !split.is_empty() && split.chars().all(|mark| mark.is_alphanumeric() || "_.".contains(mark));
    (is_name && file.folders().map(|folder| folder.1).eq(["data"])).then(|| Claim::of(split, None))
}

/// The topmost folder that is named just like a split, or else the topmost with a keyword in its name.
fn by_folder(file: &Listed) -> Option<Claim> {
    let names = file.folders().filter_map(|(depth, name)| Some((depth, name.to_str()?)));
    let claims =
        names.filter(|(_, name)| !name.contains('=')).filter_map(|(depth, name)| by_keyword(name, Some(depth)));
    claims.min_by_key(|claim| !claim.is_exact)
}

/// There may be millions of files, and neighbours share their folders.
fn by_folders(files: &[Listed]) -> Claims {
    let is_beside =
        |a: &Listed, b: &Listed| a.path.parent().map(Path::as_os_str) == b.path.parent().map(Path::as_os_str);
    files.chunk_by(is_beside).flat_map(|run| std::iter::repeat_n(by_folder(&run[0]), run.len())).collect()
}

/// The value of a Hive key `split`.
pub(super) fn by_key(file: &Listed) -> Option<Claim> {
    let folder = file.folders().find(|(_, name)| name.as_encoded_bytes().starts_with(b"split="));
    file.keys.iter().rfind(|key| key.0 == "split").map(|key| Claim::of(&key.1, folder.map(|folder| folder.0)))
}

/// The claims by the first convention that any data file follows. `is_data` has an entry for each file.
pub(super) fn claims(files: &[Listed], is_data: &[bool], dicts: &Dicts, is_media: bool) -> Claims {
    let count_splits = |claims: &Claims| {
        let of_data = claims.iter().zip(is_data).filter(|(_, is_data)| **is_data);
        let mut splits = BTreeSet::new();
        splits.extend(of_data.filter_map(|(claim, _)| Some(&*claim.as_ref()?.split)));
        splits.len()
    };
    if !is_media {
        let of_dicts: Claims = files.iter().map(|file| by_dict(file, dicts)).collect();
        let of_shards: Claims = files.iter().map(by_shard_name).collect();
        if let Some(claims) = [of_dicts, of_shards].into_iter().find(|claims| count_splits(claims) > 0) {
            return claims;
        }
    }
    let of_folders = by_folders(files);
    let by_name = |file: &Listed| by_keyword(&file.name(), None);
    let all_named = || files.iter().zip(is_data).all(|(file, is_data)| !is_data || by_name(file).is_some());
    let of_names = || files.iter().map(by_name).collect::<Claims>();
    match count_splits(&of_folders) {
        // Among images, a `test.png` is only a name.
        0 if !is_media || all_named() => of_names(),
        // `training_data/train.csv` and `training_data/test.csv` are two splits.
        1 if all_named() => Some(of_names()).filter(|claims| count_splits(claims) > 1).unwrap_or(of_folders),
        _ => of_folders,
    }
}
