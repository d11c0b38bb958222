//! The names of numbered classes. They lie in the metadata of the numbers' own field, at any depth.
//!
//! A path is the names of a column and of struct members, joined by dots. Lists add nothing to it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Int64Type};

use crate::base::error::{Error, Result};
use crate::format::arrays::with_items;
use crate::format::schema::{LABEL_NAMES, cast_exactly, with_children};
use crate::ops::tensor::item_of;

const MAX_NAMES_SHOWN: usize = 5;

/// The field's own names, as a JSON array.
pub(crate) fn listed(field: &Field) -> Option<&String> {
    field.metadata().get(LABEL_NAMES)
}

pub(crate) fn parsed(listed: &str) -> Vec<String> {
    serde_json::from_str(listed).unwrap_or_default()
}

/// The fields that have names, among `field` and those inside it, by their paths. `path` is that of `field`.
pub(crate) fn within<'a>(field: &'a Field, path: &str) -> Vec<(String, &'a Field)> {
    match field.data_type() {
        _ if listed(field).is_some() => vec![(path.to_owned(), field)],
        DataType::Struct(members) => {
            members.iter().flat_map(|member| within(member, &format!("{path}.{}", member.name()))).collect()
        }
        other => item_of(other).map_or_else(Vec::new, |item| within(item, path)),
    }
}

/// Gives the names for a path, from those that it has.
type NamesAt<'a> = &'a dyn Fn(&str, Option<&String>) -> Option<String>;

/// `field`, whose integers have the names that `names_at` gives them.
pub(crate) fn with_names(field: &Field, path: &str, names_at: NamesAt) -> Field {
    match field.data_type() {
        data_type if data_type.is_integer() || listed(field).is_some() => {
            let mut named = field.clone();
            if let Some(names) = names_at(path, listed(field)) {
                named.metadata_mut().insert(LABEL_NAMES, names);
            }
            named
        }
        DataType::Struct(_) => {
            with_children(field, |member| with_names(member, &format!("{path}.{}", member.name()), names_at))
        }
        data_type if item_of(data_type).is_some() => with_children(field, |item| with_names(item, path, names_at)),
        _ => field.clone(),
    }
}

/// Whether both have the same names in the same places.
pub(crate) fn are_same(one: &Field, other: &Field) -> bool {
    let (ours, theirs) = (within(one, ""), within(other, ""));
    ours.len() == theirs.len() && ours.iter().zip(&theirs).all(|(a, b)| a.0 == b.0 && listed(a.1) == listed(b.1))
}

/// Fails if a number would stand for one class in `earlier` and for another in `later`.
pub(crate) fn check(earlier: &Field, later: &Field) -> Result<()> {
    let theirs: HashMap<_, _> = within(later, "").into_iter().collect();
    for (path, ours) in within(earlier, "") {
        if let Some((ours, other)) = listed(ours).zip(theirs.get(&path).and_then(|other| listed(other)))
            && ours != other
        {
            return Err(conflict(ours, other).in_column(&format!("{}{path}", earlier.name())));
        }
    }
    Ok(())
}

fn conflict(earlier: &str, later: &str) -> Error {
    let (earlier, later) = (parsed(earlier), parsed(later));
    let first_difference = earlier.iter().zip(&later).take_while(|(ours, other)| ours == other).count();
    let skipped = if first_difference < MAX_NAMES_SHOWN { 0 } else { first_difference };
    let shown = |names: &[String]| {
        let some = names.iter().skip(skipped).take(MAX_NAMES_SHOWN).map(|name| format!("{name:?}"));
        let (before, after) = (skipped > 0, names.len() > skipped + MAX_NAMES_SHOWN);
        let gap = |is_there: bool| is_there.then(|| "...".to_owned());
        gap(before).into_iter().chain(some).chain(gap(after)).collect::<Vec<_>>().join(", ")
    };
    Error::invalid(format!(
        "the classes have other names here, [{}], than before, [{}]; before combining the parts, renumber each with \
         encode_labels(names=...) and the same names, or if their numbers agree, drop the names with cast",
        shown(&later),
        shown(&earlier)
    ))
}

/// Each name, with how often it came before. COCO leaves the names of unused numbers empty.
fn distinct(listed: &str) -> Vec<(String, usize)> {
    let mut counts = HashMap::<String, usize>::new();
    let counted = |name: String| {
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        (name, *count - 1)
    };
    parsed(listed).into_iter().map(counted).collect()
}

/// The new number of each class of `own`, if it is among `wanted`.
fn new_numbers(current: &str, wanted: &str) -> Vec<Option<i64>> {
    let numbers: HashMap<_, i64> = distinct(wanted).into_iter().zip(0..).collect();
    distinct(current).iter().map(|name| numbers.get(name).copied()).collect()
}

/// The names for a field that holds the values of both: those of the one that has all of the other's.
///
/// Where each has names of its own, such as "pos" and "positive", only the user knows if they are the same classes.
pub(crate) fn merged<'a>(earlier: &'a Field, later: &'a Field) -> Result<Option<&'a String>> {
    let is_among = |current: &str, wanted: &str| new_numbers(current, wanted).iter().all(Option::is_some);
    match (listed(earlier), listed(later)) {
        (None, None) => Ok(None),
        (Some(current), Some(other)) if current == other || is_among(other, current) => Ok(Some(current)),
        (Some(current), Some(other)) if is_among(current, other) => Ok(Some(other)),
        (Some(current), Some(other)) => Err(conflict(current, other)),
        // COCO's names are on the list, and those of the other may be on its items.
        (current, other) => check(earlier, later).map(|()| current.or(other)),
    }
}

/// Classes that are numbered by the names `own`, as `wanted` numbers them. Negative numbers mean no class, and stay.
pub(crate) fn renumbered(array: &ArrayRef, current: &str, wanted: &str) -> Result<ArrayRef> {
    if let Some(item) = item_of(array.data_type()) {
        return with_items(array, item, |items| renumbered(items, current, wanted));
    }
    let numbers = new_numbers(current, wanted);
    if numbers.iter().zip(0..).all(|(&new, old)| new == Some(old)) {
        return Ok(Arc::clone(array));
    }
    let new_number = |class: i64| match usize::try_from(class).map(|class| numbers.get(class)) {
        Err(_) => Ok(class),
        Ok(Some(&Some(new))) => Ok(new),
        Ok(Some(None)) => Err(Error::data(format!(
            "{:?} is not among the label names; add it, or filter it out",
            parsed(current)[class as usize]
        ))),
        Ok(None) => Err(Error::data(format!(
            "class {class} has no name, so it cannot be renumbered; filter it out before combining the parts"
        ))),
    };
    let classes = cast_exactly(array, &DataType::Int64)?;
    Ok(Arc::new(classes.as_primitive::<Int64Type>().try_unary::<_, Int64Type, Error>(new_number)?))
}
