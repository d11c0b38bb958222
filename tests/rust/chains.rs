//! Random chains of verbs, against an interpreter that holds every epoch in a `Vec`.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use arrowfeed::arrow::array::{ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, StringArray};
use arrowfeed::arrow::datatypes::{Int32Type, Int64Type};
use arrowfeed::{Dataset, col, lit};

use crate::support::{Random, epoch, integers, numbers};

#[derive(Clone, Debug, PartialEq)]
struct Row {
    id: i64,
    x: i64,
    text: Option<String>,
    tokens: Vec<i32>,
}

/// What each verb means, written from the API's description.
#[derive(Clone)]
enum Naive {
    Rows(Vec<Row>),
    Shuffle { input: Rc<Naive>, seed: u64, from_epoch: u64 },
    Repeat(Rc<Naive>, u64),
    Concat(Rc<Naive>, Rc<Naive>),
}

/// The one thing taken from the library: the permutation of `len` positions, which has tests of its own.
fn permutation(len: usize, seed: u64, number: u64) -> Vec<i64> {
    integers(&epoch(&numbers(len as i64).shuffle(seed).unwrap(), 4096, 1, number), "n")
}

impl Naive {
    fn rows(&self, epoch: u64) -> Vec<Row> {
        match self {
            Self::Rows(rows) => rows.clone(),
            Self::Shuffle { input, from_epoch, .. } if epoch < *from_epoch => input.rows(epoch),
            Self::Shuffle { input, seed, .. } => {
                let rows = input.rows(epoch);
                permutation(rows.len(), *seed, epoch).into_iter().map(|index| rows[index as usize].clone()).collect()
            }
            Self::Repeat(input, copies) => (0..*copies).flat_map(|copy| input.rows(epoch * copies + copy)).collect(),
            Self::Concat(first, second) => [first.rows(epoch), second.rows(epoch)].concat(),
        }
    }

    /// Filters and maps act as if written before every shuffle.
    fn each(&self, change: &dyn Fn(Row) -> Option<Row>) -> Self {
        let below = |input: &Rc<Self>| Rc::new(input.each(change));
        match self {
            Self::Rows(rows) => Self::Rows(rows.iter().cloned().filter_map(change).collect()),
            &Self::Shuffle { ref input, seed, from_epoch } => Self::Shuffle { input: below(input), seed, from_epoch },
            Self::Repeat(input, copies) => Self::Repeat(below(input), *copies),
            Self::Concat(first, second) => Self::Concat(below(first), below(second)),
        }
    }

    fn last_seed(&self) -> Option<u64> {
        match self {
            Self::Rows(_) => None,
            Self::Shuffle { seed, .. } => Some(*seed),
            Self::Repeat(input, _) => input.last_seed(),
            Self::Concat(first, second) => second.last_seed().or(first.last_seed()),
        }
    }

    fn pick(&self, positions: impl Iterator<Item = u64>) -> Self {
        let rows = self.rows(0);
        let kept = Self::Rows(positions.filter_map(|position| rows.get(position as usize).cloned()).collect());
        self.last_seed().map_or(kept.clone(), |seed| Self::Shuffle { input: Rc::new(kept), seed, from_epoch: 1 })
    }
}

fn source(random: &mut Random, folder: &Path) -> (Dataset, Naive) {
    let row = |id: i64| Row {
        id,
        x: random.below(100) as i64,
        text: (random.below(5) > 0).then(|| "é".repeat(random.below(30) as usize)),
        tokens: (0..random.below(7)).map(|place| (id * 10) as i32 + place as i32).collect(),
    };
    let rows: Vec<Row> = (0..[0, 1, 40, 150, 333][folder.read_dir().unwrap().count() % 5]).map(row).collect();
    let tokens = rows.iter().map(|row| Some(row.tokens.iter().copied().map(Some)));
    let columns: [(&str, ArrayRef); 4] = [
        ("id", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.id)))),
        ("x", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.x)))),
        ("text", Arc::new(rows.iter().map(|row| row.text.clone()).collect::<StringArray>())),
        ("tokens", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(tokens))),
    ];
    let (memory, name) = (Dataset::from_dict(columns).unwrap(), folder.join(random.below(u64::MAX).to_string()));
    std::fs::create_dir(&name).unwrap();
    let (kind, size) = (random.below(3), 1 + rows.len() as u64 / 3);
    for part in 0..3 {
        let (part, path) = (memory.skip(part * size).unwrap().limit(size).unwrap(), name.join(part.to_string()));
        if kind == 0 { part.write_arrow(path) } else { part.write_parquet(path) }.unwrap();
    }
    (if kind == 2 { memory } else { Dataset::open(name).unwrap() }, Naive::Rows(rows))
}

fn chain(random: &mut Random, folder: &Path, verbs: u64) -> arrowfeed::Result<(Dataset, Naive)> {
    let (mut dataset, mut naive) = source(random, folder);
    for _ in 0..verbs {
        let len = naive.rows(0).len() as u64;
        let (small, count) = (2 + random.below(4) as i64, random.below(len + 3));
        (dataset, naive) = match random.below(12) {
            0 => (dataset.filter(format!("x % {small} <> 0"))?, naive.each(&|row| (row.x % small != 0).then_some(row))),
            1 => {
                let long =
                    |row: Row| row.text.as_ref().is_some_and(|text| text.chars().count() as i64 > small).then_some(row);
                (dataset.filter(format!("length(text) > {small}"))?, naive.each(&long))
            }
            2 => {
                let mapped = naive.each(&|row| Some(Row { x: row.x * small + row.id, ..row }));
                (dataset.map("x", col("x") * lit(small) + col("id"))?, mapped)
            }
            3 => {
                let swapped = naive.each(&|row| Some(Row { x: row.id, id: row.x, ..row }));
                (dataset.rename([("x", "id"), ("id", "x")])?.select(["id", "x", "text", "tokens"])?, swapped)
            }
            4 | 5 => (dataset.shuffle(count)?, Naive::Shuffle { input: Rc::new(naive), seed: count, from_epoch: 0 }),
            6 => (dataset.limit(count + len / 2)?, naive.pick(0..count + len / 2)),
            7 => (dataset.skip(count / 2)?, naive.pick(count / 2..len)),
            8 if len > 0 => {
                let indices: Vec<u64> = (0..count).map(|_| random.below(len)).collect();
                (dataset.gather(indices.clone())?, naive.pick(indices.into_iter()))
            }
            9 if len < 400 => (dataset.repeat(small as u64 - 1)?, Naive::Repeat(Rc::new(naive), small as u64 - 1)),
            10 => {
                let (other, other_naive) = chain(random, folder, verbs / 3)?;
                (Dataset::concat([&dataset, &other])?, Naive::Concat(Rc::new(naive), Rc::new(other_naive)))
            }
            _ => (dataset.cache()?, naive),
        };
    }
    Ok((dataset, naive))
}

fn rows_of(batches: &[RecordBatch]) -> Vec<Row> {
    let row = |batch: &RecordBatch, index: usize| Row {
        id: batch["id"].as_primitive::<Int64Type>().value(index),
        x: batch["x"].as_primitive::<Int64Type>().value(index),
        text: batch["text"].as_string::<i32>().iter().nth(index).flatten().map(str::to_owned),
        tokens: batch["tokens"].as_list::<i32>().value(index).as_primitive::<Int32Type>().values().to_vec(),
    };
    batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index))).collect()
}

#[test]
fn random_chains_equal_the_naive_interpreter() {
    let (folder, mut rows_compared) = (tempfile::tempdir().unwrap(), 0);
    for seed in 0..150 {
        let mut random = Random::new(seed);
        let (dataset, naive) = chain(&mut random, folder.path(), 1 + seed % 8).unwrap();
        let context = format!("seed {seed}\n{}", dataset.explain().unwrap());
        // Before `len`, so that filters are still streamed.
        assert_eq!(rows_of(&dataset.to_arrow().unwrap()), naive.rows(0), "{context}");
        assert_eq!(dataset.len().unwrap(), naive.rows(0).len() as u64, "{context}");
        let packed = dataset.pack(5).unwrap();
        for number in [0, 1, 5] {
            let expected = naive.rows(number);
            let mut tokens: Vec<i32> = expected.iter().flat_map(|row| row.tokens.clone()).collect();
            tokens.truncate(tokens.len() / 5 * 5);
            for threads in [1, 2, 7] {
                let size = 1 + random.below(60) as usize;
                assert_eq!(rows_of(&epoch(&dataset, size, threads, number)), expected, "{context}");
                let batches = epoch(&packed, size, threads, number);
                let lists = batches.iter().map(|batch| batch["tokens"].as_fixed_size_list().values());
                let delivered: Vec<i32> =
                    lists.flat_map(|ids| ids.as_primitive::<Int32Type>().values().to_vec()).collect();
                assert_eq!(delivered, tokens, "{context}");
            }
            rows_compared += expected.len();
        }
    }
    assert!(rows_compared > 20_000, "the chains were nearly empty: {rows_compared} rows");
}
