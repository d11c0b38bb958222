//! Batches as a Rust trainer uses them.

use std::sync::Arc;

use arrowfeed::arrow::array::{ArrayRef, ListArray};
use arrowfeed::arrow::datatypes::Int32Type;
use arrowfeed::{Batch, Batching, Dataset, Result, Side};

use crate::support::{epoch, integers, numbers};

fn documents() -> Dataset {
    let lists = [vec![1, 2, 3], vec![], vec![4, 5], vec![6, 7, 8, 9]].map(|ids| Some(ids.into_iter().map(Some)));
    Dataset::from_dict([("input_ids", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)) as ArrayRef)])
        .unwrap()
}

fn first(dataset: &Dataset) -> Result<Batch> {
    dataset.loader().build()?.batch_at(0, 0)
}

#[test]
fn packed_and_padded_batches_are_typed_tensors() -> Result<()> {
    let packed = first(&documents().pack(4)?.batch(2)?)?;
    assert_eq!(packed.tensor::<i32>("input_ids")?, (&[1, 2, 3, 4, 5, 6, 7, 8][..], vec![2, 4]));
    assert_eq!(packed.tensor::<i64>("position_ids")?.0, [0, 1, 2, 0, 0, 0, 1, 2]);
    assert_eq!(packed.tensor::<i64>("labels")?.0, [-100, 2, 3, -100, -100, -100, 7, 8]);

    let padded = first(&documents().batch(Batching::new(3).pad("input_ids", 0).pad_side(Side::Left))?)?;
    assert_eq!(padded.tensor::<i32>("input_ids")?, (&[1, 2, 3, 0, 0, 0, 0, 4, 5][..], vec![3, 3]));
    assert_eq!(padded.tensor::<i64>("attention_mask")?.0, [1, 1, 1, 0, 0, 0, 0, 1, 1]);
    Ok(())
}

#[test]
fn a_wrong_tensor_request_names_the_remedy() -> Result<()> {
    assert!(first(&documents().batch(2)?)?.tensor::<i32>("input_ids").unwrap_err().to_string().contains("pad or pack"));
    assert!(first(&numbers(4).batch(2)?)?.tensor::<f32>("n").unwrap_err().to_string().contains("are Int64"));
    Ok(())
}

/// Users store results that depend on these orders, so they must never change.
#[test]
fn orders_are_pinned() -> Result<()> {
    let start = |dataset: Dataset, number| integers(&epoch(&dataset, 4096, 2, number), "n")[..6].to_vec();
    let orders = [
        start(numbers(10).shuffle(0)?, 0),
        start(numbers(100_000).shuffle(7)?, 3),
        start(numbers(100_000).shuffle_within(7, 80_000)?, 3),
    ];
    assert_eq!(
        orders,
        [[7, 6, 5, 8, 2, 3], [64536, 65547, 80814, 43369, 55713, 33221], [79057, 78631, 14055, 75615, 66250, 80370]]
    );
    Ok(())
}
