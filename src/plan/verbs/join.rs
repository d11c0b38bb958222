//! `join`: matches the rows of two datasets.

use std::str::FromStr;

use arrow::datatypes::DataType;
use datafusion::common::{Column, NullEquality};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, JoinType};
use serde::{Deserialize, Serialize};

use super::query::{columns, finish, table};
use super::shuffle::reshuffled;
use crate::base::error::{Error, Result};
use crate::ops::tensor::item_of;
use crate::plan::call::{Arguments, Call};
use crate::plan::{Dataset, Plan, randomness};

/// Which rows a join keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Join {
    /// Each pair of rows that match.
    Inner,
    /// Those, and the left rows that match nothing.
    Left,
    /// Those, and the right rows that match nothing.
    Right,
    /// Those, and the rows of either side that match nothing.
    Full,
    /// The left rows that match something, once each.
    Semi,
    /// The left rows that match nothing.
    Anti,
}

impl FromStr for Join {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "inner" => Self::Inner,
            "left" => Self::Left,
            "right" => Self::Right,
            "full" => Self::Full,
            "semi" => Self::Semi,
            "anti" => Self::Anti,
            _ => return Err(Error::invalid(format!("{name:?} is not one of inner, left, right, full, semi and anti"))),
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct JoinCall {
    /// Pairs of a left and a right column. The result has the left one of each.
    on: Vec<(String, String)>,
    how: Join,
}

impl Dataset {
    /// Matches rows on pairs of a left and a right column. Nulls match nothing.
    ///
    /// The right key columns are left out, and other right columns whose names are taken end in `_right`.
    pub fn join(
        &self,
        right: &Self,
        on: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
        how: Join,
    ) -> Result<Self> {
        let on: Vec<_> = on.into_iter().map(|(left, right)| (left.into(), right.into())).collect();
        Self::call(JoinCall { on, how }, Arguments::new([self, right], Vec::new()))
    }
}

/// Keys of two kinds would be coerced, and then `"01"` would match 1. Nulls are of any kind.
fn are_of_one_kind(one: &DataType, other: &DataType) -> bool {
    let kind = |key: &DataType| [key.is_string(), key.is_floating(), key.is_temporal()];
    match (one, other) {
        (DataType::Null, _) | (_, DataType::Null) => true,
        (DataType::Dictionary(_, values), rest) | (rest, DataType::Dictionary(_, values)) => {
            are_of_one_kind(values, rest)
        }
        (DataType::Struct(ours), DataType::Struct(theirs)) => ours.iter().all(|field| {
            theirs.find(field.name()).is_some_and(|(_, same)| are_of_one_kind(field.data_type(), same.data_type()))
        }),
        _ => match item_of(one).zip(item_of(other)) {
            Some((ours, theirs)) => are_of_one_kind(ours.data_type(), theirs.data_type()),
            None => kind(one) == kind(other),
        },
    }
}

impl Call for JoinCall {
    const NAME: &str = "join";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let sides = arguments.all_rows("join", 2)?;
        let (left, right, on, how) = (&sides[0], &sides[1], &self.on, self.how);
        if on.is_empty() {
            return Err(Error::invalid("join needs at least one column to match"));
        }
        columns(left, on.iter().map(|pair| &pair.0))?;
        columns(right, on.iter().map(|pair| &pair.1))?;
        [left, right].into_iter().try_for_each(|side| randomness::refuse_any("join", side))?;
        for (ours, theirs) in on {
            let (our_type, their_type) = (left.field(ours)?.data_type(), right.field(theirs)?.data_type());
            if !are_of_one_kind(our_type, their_type) {
                return Err(Error::invalid(format!(
                    "{our_type} cannot be matched exactly with {their_type}; cast one of the keys"
                ))
                .in_column(ours));
            }
        }
        let kind = match how {
            Join::Inner => JoinType::Inner,
            Join::Left => JoinType::Left,
            Join::Right => JoinType::Right,
            Join::Full => JoinType::Full,
            Join::Semi => JoinType::LeftSemi,
            Join::Anti => JoinType::LeftAnti,
        };
        let (of_left, of_right) =
            (|name: &String| Column::new(Some("l"), name), |name: &String| Column::new(Some("r"), name));
        let keys: (Vec<_>, Vec<_>) = on.iter().map(|(left, right)| (of_left(left), of_right(right))).unzip();
        let joined = table("l", left)?.join_detailed(
            table("r", right)?.build()?,
            kind,
            keys,
            None,
            NullEquality::NullEqualsNothing,
        )?;

        let mut outputs = Vec::new();
        for name in left.names() {
            let ours = Expr::Column(of_left(name));
            let partner = on.iter().find(|pair| pair.0 == *name).filter(|_| matches!(how, Join::Right | Join::Full));
            outputs.push(
                partner.map_or(ours.clone(), |pair| coalesce(vec![ours, Expr::Column(of_right(&pair.1))])).alias(name),
            );
        }
        let others = right.names().filter(|name| on.iter().all(|pair| pair.1 != **name));
        for name in others.filter(|_| !matches!(how, Join::Semi | Join::Anti)) {
            let suffix = if left.columns.find(name).is_some() { "_right" } else { "" };
            outputs.push(Expr::Column(of_right(name)).alias(format!("{name}{suffix}")));
        }
        reshuffled(finish(joined.project(outputs)?, &format!("{how:?} join on {on:?}"), sides)?)
    }
}
