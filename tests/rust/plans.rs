//! Saved plans and compiled functions.

use std::sync::Arc;

use arrowfeed::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrowfeed::arrow::datatypes::DataType;
use arrowfeed::datafusion::logical_expr::{Volatility, create_udf};
use arrowfeed::{Batching, Compiled, Dataset, ErrorKind, col, lit, random};

fn request(numbers: std::ops::Range<i64>) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(numbers)) as ArrayRef)]).unwrap()
}

fn table(batch: &RecordBatch) -> Dataset {
    Dataset::from_arrow(batch.schema(), [batch.clone()]).unwrap()
}

#[test]
fn a_loaded_plan_resumes_the_state_of_the_saved_one() {
    let folder = tempfile::tempdir().unwrap();
    table(&request(0..100)).write_parquet(folder.path().join("rows.parquet")).unwrap();
    let rows = Dataset::open(folder.path().join("*.parquet")).unwrap().filter(col("n").gt(lit(9))).unwrap();
    let batches = rows.map("x", random::uniform(lit(0), col("n"))).unwrap().shuffle(3).unwrap().batch(8).unwrap();
    batches.save_plan(folder.path().join("plan.json")).unwrap();

    let loader = batches.loader().build().unwrap();
    let mut epoch = loader.epoch(1);
    epoch.nth(3).unwrap().unwrap();
    let resumed = Dataset::load_plan(folder.path().join("plan.json")).unwrap().loader().build().unwrap();
    resumed.load_state(&loader.state().unwrap()).unwrap();
    let rest = |epoch: arrowfeed::Epoch| epoch.map(|batch| batch.unwrap().arrow().clone()).collect::<Vec<_>>();
    let expected = rest(epoch);
    assert_eq!((expected.len(), rest(resumed.iter())), (8, expected));
}

#[test]
fn a_udf_is_not_saved_as_the_function_whose_name_it_has() {
    let own = create_udf(
        "abs",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(|all| Ok(all[0].clone())),
    );
    let (rows, folder) =
        (table(&request(0..3)).map("m", own.call(vec![col("n")])).unwrap(), tempfile::tempdir().unwrap());
    let error = rows.save_plan(folder.path().join("plan.json")).unwrap_err();
    assert!(error.to_string().contains("abs is a function of your own"), "{error}");
    assert!(!folder.path().join("plan.json").exists());
}

#[test]
fn a_compiled_function_gives_the_loaders_batch_on_many_threads() {
    let columns = [("list", "range(n % 5)"), ("x", "random_normal(n, 1)")];
    let padding = Batching::new(20).pad("list", -1);
    assert_eq!(Compiled::new(request(0..0).schema(), columns).unwrap_err().kind(), ErrorKind::Invalid);
    let compiled = Compiled::seeded(request(0..0).schema(), 7, columns).unwrap().pad(padding.clone()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    compiled.save(folder.path().join("function.json")).unwrap();
    let loaded = Compiled::load(folder.path().join("function.json")).unwrap();
    std::thread::scope(|scope| {
        for first in 0..8 {
            let (rows, loaded) = (request(first..first + 20), &loaded);
            let batches = table(&rows).map_all(columns).unwrap().drop(["n"]).unwrap().batch(padding.clone()).unwrap();
            let expected = batches.loader().seed(7).build().unwrap().batch_at(0, 0).unwrap();
            scope.spawn(move || (0..20).for_each(|_| assert_eq!(loaded.run(&rows).unwrap().arrow(), expected.arrow())));
        }
    });
}

#[test]
fn what_python_saved_loads() {
    let stored = std::path::Path::new("tests/python/fixtures/stored");
    let batches = Dataset::load_plan(stored.join("plan-v1.json")).unwrap().to_arrow().unwrap();
    let mut ids = crate::support::integers(&batches, "id");
    ids.sort_unstable();
    assert_eq!(ids, [0, 1, 3]);
    let texts: ArrayRef = Arc::new(StringArray::from(vec!["the ferry leaves", "noon"]));
    let compiled = Compiled::load(stored.join("compiled-v1.json")).unwrap();
    let batch = compiled.run(&RecordBatch::try_from_iter([("text", texts)]).unwrap()).unwrap();
    assert_eq!(batch.tensor::<i32>("input_ids").unwrap().0, [1, 7, 8, 9, 2, 1, 11, 2, 0, 0]);
}
