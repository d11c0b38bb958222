//! Choosing among the splits of a folder.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::layout::{self, Claims, Dicts, KEYWORDS, SplitClaim};
use super::notes::{MAX_FIGURES, is_figure};
use super::{ALL, FileSelection, READ_EVERY_FILE};
use crate::base::error::{Error, Result};
use crate::format::formats::media::folder::warn_of_skipped;
use crate::format::open::listing::Listed;
use crate::format::{Format, OpenOptions};

const MAX_NAMES_SHOWN: usize = 50;

/// The split that a word such as `val` stands for.
pub(crate) fn split_named(word: &str) -> Option<&'static str> {
    layout::keyword(word).map(|(split, _)| split)
}

pub(super) fn quoted<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let shown: Vec<_> = names.by_ref().take(MAX_NAMES_SHOWN).map(|name| format!("{name:?}")).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The places among `names` of the splits that `stated` joins.
pub(super) fn pick(names: &[&str], stated: Option<&str>) -> Result<Vec<usize>> {
    let all = || quoted(names.iter().copied());
    let Some(stated) = stated else {
        return match names {
            [_] => Ok(vec![0]),
            _ => Err(Error::invalid(format!("this has several splits; pass split= one of {}, or \"all\"", all()))),
        };
    };
    if stated == ALL && !names.contains(&ALL) {
        return Ok((0..names.len()).collect());
    }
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
        let unknown = || {
            let all = all();
            Error::invalid(format!("there is no split {part:?}; pass split= one of {all}, or open its files by name"))
        };
        let choice = place.ok_or_else(unknown)?;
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
fn are_classes(claimed: &[(&Listed, &SplitClaim)], unclaimed: &[&Listed]) -> bool {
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
    !has_splits && others.iter().any(Option::is_some)
}

/// The data files that a split claims, and the others.
fn divide<'a>(
    files: &'a [Listed],
    claims: &'a Claims,
    is_data: &[bool],
) -> (Vec<(&'a Listed, &'a SplitClaim)>, Vec<&'a Listed>) {
    let data = || files.iter().zip(claims).zip(is_data).filter(|(_, is_data)| **is_data).map(|(pair, _)| pair);
    let claimed = data().filter_map(|(file, claim)| Some((file, claim.as_ref()?))).collect();
    (claimed, data().filter(|(_, claim)| claim.is_none()).map(|(file, _)| file).collect())
}

/// Marks the folders of splits among the media that a glob matched, if classes lie within them. Says whether it did.
pub(super) fn mark_in_glob(files: &mut [Listed], is_data: &dyn Fn(&Listed) -> bool) -> bool {
    let (claims, is_data) = (layout::by_folders(files), Vec::from_iter(files.iter().map(is_data)));
    let (claimed, unclaimed) = divide(files, &claims, &is_data);
    let holding = claimed.iter().find(|(file, claim)| file.folders().any(|folder| Some(folder.0) > claim.folder));
    let Some(depth) = holding.map(|(_, claim)| claim.folder) else { return false };
    if !unclaimed.is_empty() && are_classes(&claimed, &unclaimed) {
        return false;
    }
    for (file, claim) in files.iter_mut().zip(claims) {
        file.split_folder = claim.map_or(depth, |claim| claim.folder);
    }
    true
}

/// Where both `dev` and `val` are there, each word is a split. So is a name that the user spells out.
fn refine(files: &[Listed], claims: &mut Claims, is_data: &[bool], stated: Option<&str>) {
    let claimed = divide(files, claims, is_data).0;
    let Some(depth) = claimed.first().map(|(_, claim)| claim.folder) else { return };
    let keywords: HashSet<_> = claimed.iter().map(|(_, claim)| claim.keyword).collect();
    let names = names_of(&claimed);
    let is_unknown =
        |part: &&str| !part.is_empty() && *part != ALL && split_named(part).is_none() && !names.contains(part);
    let spelt: Vec<_> = stated.unwrap_or_default().split('+').map(str::trim).filter(is_unknown).collect();
    let has_several = |words: &[&str]| words.iter().filter(|word| keywords.contains(**word)).count() > 1;
    let apart: Vec<&str> =
        KEYWORDS.iter().filter(|(_, words)| has_several(words)).flat_map(|(_, words)| words.iter().copied()).collect();
    for (file, claim) in files.iter().zip(claims) {
        if let Some(spelled) = spelt.iter().find_map(|split| layout::by_spelling(file, split, depth)) {
            *claim = Some(spelled);
        } else if let Some(claim) = claim.as_mut().filter(|claim| apart.contains(&claim.keyword)) {
            claim.split = claim.keyword.into();
        }
    }
}

/// A folder whose data no split claims is the one split `train`, unless it shows splits in a way that is not followed.
fn as_one_split(files: &[Listed], data: &[&Listed], is_media: bool, stated: Option<&str>) -> Result<()> {
    if (is_media || stated != Some(ALL))
        && let Some([one, other]) = layout::unspaced_pair(data.iter().copied(), is_media)
    {
        return Err(Error::invalid(format!(
            "the names {one:?} and {other:?} seem to be those of splits; open one by its name, or {READ_EVERY_FILE}"
        )));
    }
    let is_list = |file: &&Listed| {
        Format::by_name(&file.path).is_some() && layout::by_name(file).is_some_and(|claim| claim.is_exact)
    };
    if is_media
        && stated.is_some_and(|split| split != ALL)
        && let Some(list) = files.iter().find(is_list)
    {
        let list = list.relative();
        return Err(Error::invalid(format!(
            "only lists such as {} say which files a split has, and split= does not read them; open that list by its name, or leave split= out for the files of all splits",
            list.display()
        )));
    }
    pick(&["train"], stated).map(drop)
}

/// Keeps the files of the stated split. Files that are no data stay, unless they belong to another split.
pub(super) fn choose(
    selection: &mut FileSelection,
    dicts: &Dicts,
    is_data: &dyn Fn(&Listed) -> bool,
    is_media: bool,
    options: &OpenOptions,
) -> Result<()> {
    let (files, stated) = (&selection.files, options.split.as_deref());
    let (is_data, wants_all) = (Vec::from_iter(files.iter().map(is_data)), stated == Some(ALL));
    let has_key = files.iter().any(|file| file.keys.iter().any(|key| key.0 == "split"));
    // The Hive key of tables is a column, so their rows can be told apart without a choice.
    if (has_key && !is_media && (stated.is_none() || wants_all)) || !is_data.contains(&true) {
        return Ok(());
    }
    let mut claims: Claims = match has_key {
        true => files.iter().map(layout::by_key).collect(),
        false => layout::claims(files, &is_data, dicts, is_media),
    };
    refine(files, &mut claims, &is_data, stated);
    let (claimed, mut unclaimed) = divide(files, &claims, &is_data);
    let Some(&(example, claim)) = claimed.first() else { return as_one_split(files, &unclaimed, is_media, stated) };
    let has_classes = is_media && !has_key && !unclaimed.is_empty() && are_classes(&claimed, &unclaimed);
    if is_media && !has_classes && unclaimed.len() <= MAX_FIGURES.min(claimed.len()) {
        unclaimed.retain(|file| !is_figure(file));
    }
    let names = names_of(&claimed);
    if let Some(other) = unclaimed.first() {
        let (other, shown) = (other.relative(), example.relative());
        let (other, shown, split) = (other.display(), shown.display(), &claim.split);
        if has_classes {
            if stated.is_none() || wants_all || !claimed.iter().any(|(_, claim)| claim.is_exact) {
                return as_one_split(files, &unclaimed, is_media, stated);
            }
            return Err(Error::invalid(format!(
                "the folder of {shown} seems to be a class, like that of {other}; leave split= out, or open that folder itself"
            )));
        }
        if stated.is_none() || wants_all {
            return Err(Error::invalid(format!(
                "{shown} is named like the split {split:?}, but {other} like none; pass split= one of {}, or several joined by \"+\", or {READ_EVERY_FILE}",
                quoted(names.iter().copied())
            )));
        }
    }
    let picked = pick(&names, stated)?;
    let places: HashMap<&str, usize> = names.iter().copied().zip(0..).collect();
    let split_of = |claim: &SplitClaim| places.get(&*claim.split).copied();
    // All splits come in the order of their files, and joined ones in the order in which they were named.
    let rank = |split: usize| if wants_all { Some(0) } else { picked.iter().position(|pick| *pick == split) };
    let chosen = claimed.iter().copied().filter(|(_, claim)| split_of(claim).and_then(rank).is_some());
    if !is_media
        && !wants_all
        && let Some(file) = layout::misplaced(chosen)
    {
        return Err(Error::invalid(format!(
            "{} is named like another split than its folder; open the files that you mean by name or by a glob",
            file.relative().display()
        )));
    }
    warn_of_skipped(unclaimed.iter().map(|file| &file.path), "of no split (to read those, open them by name)");
    let ranks: Vec<_> = claims
        .iter()
        .zip(&is_data)
        .map(|(claim, is_data)| match claim {
            Some(claim) if *is_data || (stated.is_some() && !wants_all) => {
                (split_of(claim), split_of(claim).and_then(rank))
            }
            _ => (None, (!is_data).then_some(0)),
        })
        .collect();
    let is_by_folder = claim.folder.is_some();
    let mut parts = vec![Vec::new(); picked.len()];
    for ((mut file, claim), (split, rank)) in std::mem::take(&mut selection.files).into_iter().zip(claims).zip(ranks) {
        (file.split, file.split_folder) = (split, claim.as_ref().and_then(|claim| claim.folder));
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
fn names_of<'a>(claimed: &[(&Listed, &'a SplitClaim)]) -> Vec<&'a str> {
    let mut names = BTreeSet::new();
    names.extend(claimed.iter().map(|&(_, claim)| &*claim.split));
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|name| {
        KEYWORDS.iter().position(|(_, words)| words.iter().any(|word| word == name)).unwrap_or(KEYWORDS.len())
    });
    names
}
