//! Choosing among the splits of a folder.

use std::collections::{BTreeSet, HashSet};

use super::layout::{self, Claim, Claims, Dicts, KEYWORDS};
use super::notes::{MAX_FIGURES, is_figure};
use super::{ALL, Selection};
use crate::base::error::{Error, Result};
use crate::format::OpenOptions;
use crate::format::listing::Listed;
use crate::format::media::folder::warn_of_skipped;

const MAX_NAMES_SHOWN: usize = 50;

/// The split that a word such as `val` stands for.
pub(in crate::format) fn split_named(word: &str) -> Option<&'static str> {
    layout::keyword(word).map(|(split, _)| split)
}

pub(super) fn quoted<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let shown: Vec<_> = names.by_ref().take(MAX_NAMES_SHOWN).map(|name| format!("{name:?}")).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// For each split that `stated` joins, its place among `names` and how the user spelt it.
pub(super) fn pick<'a>(names: &[&str], stated: Option<&'a str>) -> Result<Vec<(usize, &'a str)>> {
    let all = || quoted(names.iter().copied());
    let Some(stated) = stated else {
        return match names {
            [_] => Ok(vec![(0, "")]),
            _ => Err(Error::invalid(format!("this has several splits; pass split= one of {}, or \"all\"", all()))),
        };
    };
    let mut picked = Vec::new();
    for part in stated.split('+').map(str::trim) {
        if part.contains('[') {
            let message =
                "split= takes no slice; open the whole split, and call limit(n), skip(n) or split([0.1, 0.9]) on it";
            return Err(Error::invalid(message));
        }
        let is_alias = |place: &usize| split_named(part).is_some_and(|split| split_named(names[*place]) == Some(split));
        let aliases: Vec<_> = (0..names.len()).filter(is_alias).collect();
        let place =
            names.iter().position(|name| *name == part).or(aliases.first().copied().filter(|_| aliases.len() == 1));
        let unknown =
            || Error::invalid(format!("there is no split {part:?}; pass split= one of {}, or \"all\"", all()));
        let choice = (place.ok_or_else(unknown)?, part);
        if picked.contains(&choice) {
            return Err(Error::invalid(format!(
                "split= names {part:?} twice; to repeat its rows, concat two datasets"
            )));
        }
        picked.push(choice);
    }
    Ok(picked)
}

/// Whether folders such as `train` and `test tube` are classes, given that other folders beside them are.
fn are_classes(claimed: &[(&Listed, &Claim)], unclaimed: &[&Listed]) -> bool {
    let (mut exact, mut loose, mut has_classes) = (HashSet::new(), HashSet::new(), false);
    for (file, claim) in claimed {
        let mut folders = file.folders().skip_while(|folder| Some(folder.0) != claim.folder);
        if folders.next().is_some_and(|(_, name)| !name.as_encoded_bytes().contains(&b' ')) {
            loose.insert(&claim.split);
        }
        if claim.is_exact {
            exact.insert(&claim.split);
            has_classes |= folders.next().is_some();
        }
    }
    let others: HashSet<_> = unclaimed.iter().map(|file| file.folders().next()).collect();
    // A dataset has a folder or two beside its splits, such as `extra`, but many classes.
    let has_splits =
        exact.len() > 1 || (loose.len() > 1 && others.len() < loose.len()) || (has_classes && others.len() <= 2);
    !has_splits
}

/// Keeps the files of the stated split. Files that are no data stay, unless they belong to another split.
pub(super) fn choose(
    selection: &mut Selection,
    dicts: &Dicts,
    is_data: &dyn Fn(&Listed) -> bool,
    is_media: bool,
    options: &OpenOptions,
) -> Result<()> {
    let (files, stated) = (&selection.files, options.split.as_deref());
    let is_data: Vec<_> = files.iter().map(is_data).collect();
    let has_key = files.iter().any(|file| file.keys.iter().any(|key| key.0 == "split"));
    // A Hive key is a column, so its rows can be told apart without a choice.
    if stated == Some(ALL) || (has_key && stated.is_none()) || !is_data.contains(&true) {
        return Ok(());
    }
    let claims: Claims = match has_key {
        true => files.iter().map(layout::by_key).collect(),
        false => layout::claims(files, &is_data, dicts, is_media),
    };
    let data = || files.iter().zip(&claims).zip(&is_data).filter(|(_, is_data)| **is_data).map(|(pair, _)| pair);
    let claimed: Vec<_> = data().filter_map(|(file, claim)| Some((file, claim.as_ref()?))).collect();
    let as_one_split = || pick(&["train"], stated).map(drop);
    let Some(&(example, claim)) = claimed.first() else { return as_one_split() };
    let mut unclaimed: Vec<_> = data().filter(|(_, claim)| claim.is_none()).map(|(file, _)| file).collect();
    let is_loose = |file: &&Listed| file.folders().next().is_none() || is_figure(file);
    if is_media && unclaimed.len() <= MAX_FIGURES.min(claimed.len()) && unclaimed.iter().all(is_loose) {
        unclaimed.clear();
    }
    if let Some(other) = unclaimed.first() {
        let (other, shown) = (other.relative(), example.relative());
        let (other, shown, split) = (other.display(), shown.display(), &claim.split);
        if is_media && !has_key && are_classes(&claimed, &unclaimed) {
            if stated.is_none() || !claimed.iter().any(|(_, claim)| claim.is_exact) {
                return as_one_split();
            }
            return Err(Error::invalid(format!(
                "the folder of {shown} seems to be a class, like that of {other}; leave split= out, or open that folder itself"
            )));
        }
        if stated.is_none() {
            return Err(Error::invalid(format!(
                "{shown} is named like the split {split:?}, but {other} like none; pass split=\"all\" to read every file, or split= one of {}",
                quoted(names_of(&claimed).into_iter())
            )));
        }
    }
    let names = names_of(&claimed);
    let picked = pick(&names, stated)?;
    warn_of_skipped(unclaimed.iter().map(|file| &file.path), "of no split (to read those, open them by name)");
    // Where both `dev` and `val` are there, each word means its own files.
    let is_own = |&(split, word): &(usize, &str)| {
        word != names[split] && claimed.iter().any(|(_, own)| own.keyword == word && !word.is_empty())
    };
    let picked: Vec<_> = picked.iter().map(|choice| (names[choice.0], is_own(choice).then_some(choice.1))).collect();
    let rank = |claim: &Claim| {
        picked.iter().position(|(split, word)| **split == *claim.split && word.is_none_or(|word| word == claim.keyword))
    };
    let ranks: Vec<_> = claims
        .iter()
        .zip(&is_data)
        .map(|(claim, is_data)| match claim {
            Some(claim) if *is_data || stated.is_some() => rank(claim),
            _ => (!is_data).then_some(0),
        })
        .collect();
    let is_by_folder = claim.folder.is_some();
    let mut parts = vec![Vec::new(); picked.len()];
    for ((mut file, claim), rank) in std::mem::take(&mut selection.files).into_iter().zip(claims).zip(ranks) {
        file.split_folder = claim.as_ref().and_then(|claim| claim.folder);
        match rank {
            // An empty folder beside the splits is no class.
            Some(_) if file.is_placeholder() && claim.is_none() && is_by_folder => {}
            Some(rank) => parts[rank].push(file),
            None if claim.is_some() => selection.others.push(file),
            None => {}
        }
    }
    selection.files = parts.into_iter().flatten().collect();
    Ok(())
}

/// The usual three first, and then the others in sorted order.
fn names_of<'a>(claimed: &[(&Listed, &'a Claim)]) -> Vec<&'a str> {
    let mut names = BTreeSet::new();
    names.extend(claimed.iter().map(|&(_, claim)| &*claim.split));
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|name| KEYWORDS.iter().position(|(split, _)| split == name).unwrap_or(KEYWORDS.len()));
    names
}
