//! Decodes a file once if several columns of a map start from it, as ten crops of one photo do.

use std::collections::HashMap;

use datafusion::logical_expr::Expr;

use super::Rule;
use super::common_subexpressions::Helpers;
use crate::base::error::Result;
use crate::ops::shared::{share_start, shared_result, shared_start};
use crate::plan::Plan;
use crate::plan::verbs::project::Project;

pub(super) const RULE: Rule = Rule { name: "share_decodes", rewrite };

fn rewrite(step: &Plan) -> Result<Plan> {
    let step = step.map_inputs(rewrite)?;
    let Some(map) = step.downcast::<Project>() else { return Ok(step) };
    // For each decode, in the order of their first columns, the columns that start from it.
    let (mut groups, mut group_of) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for (column, start) in map.exprs.iter().enumerate().filter_map(|(column, expr)| Some((column, shared_start(expr)?)))
    {
        let group = *group_of.entry(start).or_insert(groups.len());
        groups.resize_with(groups.len().max(group + 1), Vec::new);
        groups[group].push(column);
    }
    groups.retain(|columns| columns.len() > 1);
    if groups.is_empty() {
        return Ok(step);
    }
    let (mut helpers, mut exprs) = (Helpers::new(step.input()), map.exprs.clone());
    for columns in groups {
        let (mut chains, mut places) = (Vec::<Expr>::new(), HashMap::new());
        for chain in columns.iter().map(|&column| &map.exprs[column]) {
            places.entry(chain).or_insert_with(|| {
                chains.push(chain.clone());
                chains.len() - 1
            });
        }
        let Some(joined) = Some(&chains).filter(|chains| chains.len() > 1).and_then(|chains| share_start(chains))
        else {
            continue;
        };
        let results = helpers.add(joined, &step.fields()[columns[0]])?;
        columns
            .into_iter()
            .for_each(|column| exprs[column] = shared_result(results.clone(), places[&map.exprs[column]]));
    }
    if exprs == map.exprs {
        return Ok(step);
    }
    Plan::new(map.with_exprs(exprs), vec![Plan::new(helpers.finish()?, vec![step.input().clone()])?])
}

#[cfg(all(test, feature = "image"))]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, BinaryArray};

    use super::super::testing::{outline, rewritten};
    use super::RULE;
    use crate::{Dataset, Result, col, image};

    #[test]
    fn crops_of_one_photo_share_a_decode_and_keep_their_pixels() -> Result<()> {
        let photo: Vec<u8> =
            b"P6 16 16 255 ".iter().copied().chain((0..16 * 16 * 3).map(|nth| (nth % 251) as u8)).collect();
        let photos = Dataset::from_dict([("file", Arc::new(BinaryArray::from_vec(vec![&photo[..]; 3])) as ArrayRef)])?;
        let crops =
            photos.map_all((0..10).map(|nth| (format!("crop {nth}"), image::decode(col("file")).random_crop(4))))?;
        assert_eq!(outline(&rewritten(&crops, &[RULE])), "Project Project Scan");
        let together = crops.take(&[0, 1, 2])?.remove(0);
        for name in ["crop 0", "crop 9"] {
            assert_eq!(&crops.select([name])?.take(&[0, 1, 2])?[0][name], &together[name]);
        }
        assert_ne!(&together["crop 0"], &together["crop 9"]);
        Ok(())
    }
}
