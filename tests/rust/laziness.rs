//! Late materialisation, shown by counting the rows that functions see.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrowfeed::arrow::datatypes::{DataType, Field, Schema};
use arrowfeed::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use arrowfeed::{Dataset, Error, ErrorKind, Function, col};

use crate::support::{epoch, integers, numbers};

fn copying(name: &str) -> (Function, Arc<AtomicUsize>) {
    let (seen, output) = (Arc::new(AtomicUsize::new(0)), Schema::new(vec![Field::new(name, DataType::Int64, true)]));
    let counter = Arc::clone(&seen);
    let function = Function::new(name, ["n"], output, move |batch| {
        counter.fetch_add(batch.num_rows(), Ordering::Relaxed);
        Ok(batch.columns().to_vec())
    });
    (function, seen)
}

#[test]
fn a_map_runs_only_on_delivered_rows_and_only_if_it_is_used() -> arrowfeed::Result<()> {
    let ((used, used_rows), (unused, unused_rows)) = (copying("used"), copying("unused"));
    let dataset = numbers(1000).map_with(used)?.map_with(unused)?.filter("n % 2 = 0")?.shuffle(1)?.limit(30)?;
    assert_eq!(dataset.len()?, 30);
    assert_eq!(used_rows.load(Ordering::Relaxed), 0);
    assert_eq!(integers(&epoch(&dataset.select(["used"])?, 7, 2, 3), "used").len(), 30);
    assert_eq!((used_rows.load(Ordering::Relaxed), unused_rows.load(Ordering::Relaxed)), (30, 0));
    Ok(())
}

#[test]
fn a_later_filter_never_sees_a_removed_row() -> arrowfeed::Result<()> {
    assert_eq!(numbers(10).filter("n > 0")?.filter("10 / n > 4")?.len()?, 2);
    let error = numbers(10).skip(0)?.map("q", "10 / (n - 7)")?.shuffle(0)?.to_arrow().unwrap_err();
    assert_eq!((error.kind(), error.row(), error.column()), (ErrorKind::Data, Some(7), Some("q")));
    Ok(())
}

#[test]
fn udfs_of_one_name_do_not_share_a_cache() -> arrowfeed::Result<()> {
    let first_row = |value: i64| {
        let body = Arc::new(move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(value.into())));
        let udf = create_udf("constant", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, body);
        Ok::<_, Error>(integers(&numbers(3).map("n", udf.call(vec![col("n")]))?.cache()?.to_arrow()?, "n")[0])
    };
    assert_eq!((first_row(1)?, first_row(2)?), (1, 2));
    Ok(())
}

#[test]
fn a_panicking_closure_is_an_error_that_names_its_row() -> arrowfeed::Result<()> {
    let output = Schema::new(vec![Field::new("same", DataType::Int64, true)]);
    let fussy = Function::new("fussy", ["n"], output, |batch| {
        assert!(!integers(std::slice::from_ref(batch), "n").contains(&42), "not that one");
        Ok(batch.columns().to_vec())
    });
    let error = Dataset::to_arrow(&numbers(100).map_with(fussy)?).unwrap_err();
    assert_eq!((error.kind(), error.row()), (ErrorKind::Function, Some(42)));
    assert!(error.to_string().contains("not that one"), "{error}");
    Ok(())
}
