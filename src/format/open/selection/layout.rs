//! The split that each file belongs to, by the conventions of Hugging Face's `datasets` for naming files and folders.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::notes::words;
use super::shards;
use crate::base::error::Result;
use crate::format::files::plain::plain_name;
use crate::format::open::listing::Listed;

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
pub(super) struct SplitClaim {
    pub(super) split: Rc<str>,
    /// The keyword that the name has, if it is one of `KEYWORDS`.
    pub(super) keyword: &'static str,
    /// The place in the path of the folder that is named after the split.
    pub(super) folder: Option<usize>,
    /// Whether the name has no other word, as `val2017` has none and `test tube` has one.
    pub(super) is_exact: bool,
}

/// One entry for each file.
pub(super) type Claims = Vec<Option<SplitClaim>>;

impl SplitClaim {
    fn of(split: &str, folder: Option<usize>) -> Self {
        Self { split: split.into(), keyword: "", folder, is_exact: true }
    }
}

/// The split that a word stands for, and the word as `KEYWORDS` has it.
pub(super) fn keyword(word: &str) -> Option<(&'static str, &'static str)> {
    let find = |words: &[&'static str]| words.iter().copied().find(|known| known.eq_ignore_ascii_case(word));
    KEYWORDS.into_iter().find_map(|(split, words)| Some((split, find(words)?)))
}

/// A name with the keywords of two splits, such as `train_val`, belongs to neither.
pub(super) fn by_keyword(name: &str, folder: Option<usize>) -> Option<SplitClaim> {
    // MNIST and its kin call their test set so.
    let name = if name.starts_with("t10k-") { "test" } else { name };
    let words =
        || name.split(|mark: char| "-._ ".contains(mark) || mark.is_ascii_digit()).filter(|word| !word.is_empty());
    let mut found = words().filter_map(keyword);
    let (split, keyword) = found.next()?;
    let is_exact = words().count() == 1;
    found.all(|other| other.0 == split).then(|| SplitClaim { split: split.into(), keyword, folder, is_exact })
}

/// A file's extensions are no further words of its name.
pub(super) fn by_name(file: &Listed) -> Option<SplitClaim> {
    let claim = by_keyword(&file.name(), None)?;
    let name = plain_name(&file.path);
    let stem = name.rsplit_once('.').map_or(name.as_str(), |(stem, _)| stem);
    Some(SplitClaim { is_exact: by_keyword(stem, None).is_some_and(|of_stem| of_stem.is_exact), ..claim })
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

fn by_dict(file: &Listed, dicts: &Dicts) -> Option<SplitClaim> {
    let splits = dicts.get(file.path.parent()?.parent()?)?;
    let (depth, name) = file.folders().last()?;
    splits.iter().find(|split| name == split.as_str()).map(|split| SplitClaim::of(split, Some(depth)))
}

/// `data/{split}-00000-of-00001.parquet`, as `push_to_hub` writes.
fn by_shard_name(file: &Listed) -> Option<SplitClaim> {
    let name = file.name();
    let shard = shards::parse(&name).filter(|shard| shard.number.len() == 5 && shard.total.len() >= 5)?;
    let split = shard.series.strip_suffix('-')?;
    let is_name = !split.is_empty() && split.chars().all(|mark| mark.is_alphanumeric() || "_.".contains(mark));
    (is_name && file.folders().map(|folder| folder.1).eq(["data"])).then(|| SplitClaim::of(split, None))
}

/// The topmost folder that is named just like a split, or else the topmost with a keyword in its name.
fn by_folder(file: &Listed) -> Option<SplitClaim> {
    let names = file.folders().filter_map(|(depth, name)| Some((depth, name.to_str()?)));
    let claims =
        names.filter(|(_, name)| !name.contains('=')).filter_map(|(depth, name)| by_keyword(name, Some(depth)));
    claims.min_by_key(|claim| !claim.is_exact)
}

pub(super) fn by_folders(files: &[Listed]) -> Claims {
    files.chunk_by(Listed::is_beside).flat_map(|run| std::iter::repeat_n(by_folder(&run[0]), run.len())).collect()
}

/// The claim of a split that the user spells out, such as `dev-clean` or `unsupervised`. `depth` is that of the
/// folders of splits, if folders give them.
pub(super) fn by_spelling(file: &Listed, split: &str, depth: Option<usize>) -> Option<SplitClaim> {
    let is_end = |rest: &str| {
        rest.starts_with('.') || rest.strip_prefix(['-', '_']).is_some_and(|rest| rest.starts_with(char::is_numeric))
    };
    let is_named = match depth {
        Some(depth) => file.folders().any(|folder| folder.0 == depth && folder.1 == split),
        None => file.name().strip_prefix(split).is_some_and(is_end),
    };
    is_named.then(|| SplitClaim::of(split, depth))
}

/// A file that is named like another split than its folder is, and unlike the files with it: `train/dev.csv` beside
/// `train/train.csv`.
pub(super) fn misplaced<'a>(claimed: impl Iterator<Item = (&'a Listed, &'a SplitClaim)>) -> Option<&'a Listed> {
    let by_folders = claimed.filter(|(_, claim)| claim.folder.is_some() && !claim.keyword.is_empty());
    let named: Vec<_> = by_folders.map(|(file, claim)| (file, claim.keyword, by_name(file))).collect();
    let pairs: BTreeSet<_> =
        named.iter().map(|(_, folder, claim)| (*folder, claim.as_ref().map(|claim| &*claim.split))).collect();
    named.iter().find_map(|(file, folder, claim)| {
        let claim = claim.as_ref().filter(|claim| keyword(folder).is_some_and(|(split, _)| split != &*claim.split))?;
        let differs = |name: Option<&str>| name.map_or(claim.is_exact, |name| name != &*claim.split);
        pairs.iter().any(|pair| pair.0 == *folder && differs(pair.1)).then_some(*file)
    })
}

/// Two names that differ only in starting with `train` or `test`, as `trainset` and `testset` do.
pub(super) fn unspaced_pair<'a>(files: impl Iterator<Item = &'a Listed>, is_media: bool) -> Option<[String; 2]> {
    let mut seen = BTreeSet::new();
    let mut last: Option<&Listed> = None;
    for file in files {
        if is_media && last.replace(file).is_some_and(|last| last.is_beside(file)) {
            continue;
        }
        let relative = file.relative();
        let path = if is_media { relative.with_file_name("") } else { relative };
        let text = path.to_string_lossy().to_ascii_lowercase();
        seen.extend(
            words(&text).filter(|word| word.starts_with("train") || word.starts_with("test")).map(str::to_owned),
        );
    }
    seen.iter().find_map(|word| {
        let twin = format!("test{}", word.strip_prefix("train").filter(|rest| !rest.is_empty())?);
        seen.contains(&twin).then(|| [word.clone(), twin])
    })
}

/// The value of a Hive key `split`.
pub(super) fn by_key(file: &Listed) -> Option<SplitClaim> {
    let folder = file.folders().find(|(_, name)| name.as_encoded_bytes().starts_with(b"split="));
    file.keys.iter().rfind(|key| key.0 == "split").map(|key| SplitClaim::of(&key.1, folder.map(|folder| folder.0)))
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
    let all_named = || files.iter().zip(is_data).all(|(file, is_data)| !is_data || by_name(file).is_some());
    let of_names = || files.iter().map(by_name).collect::<Claims>();
    let has_misplaced = || {
        let data = files.iter().zip(&of_folders).zip(is_data).filter(|(_, is_data)| **is_data);
        misplaced(data.filter_map(|((file, claim), _)| Some((file, claim.as_ref()?)))).is_some()
    };
    match count_splits(&of_folders) {
        // Among images, a `test.png` is only a name.
        0 if !is_media || all_named() => of_names(),
        // `training_data/train.csv` and `training_data/test.csv` are two splits.
        1 if !is_media && has_misplaced() => of_names(),
        1 if all_named() => Some(of_names()).filter(|claims| count_splits(claims) > 1).unwrap_or(of_folders),
        _ => of_folders,
    }
}
