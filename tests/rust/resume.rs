//! Ranks and states, from Rust.

use arrowfeed::{Dataset, Loader, Remainder, Result, State, random};

use crate::support::{integers, numbers};

fn pipeline() -> Result<Dataset> {
    let (even, large) = (numbers(40).filter("n % 2 = 0")?.shuffle(1)?, numbers(9).map("n", "n + 100")?.shuffle(2)?);
    let drawn = Dataset::mix([(&even, 2.0), (&large, 1.0)], Some(47))?.map("draw", random::bits())?;
    drawn.map("n", "n * 1000 + cast(draw % arrow_cast(1000, 'UInt64') as bigint)")
}

fn ranks(world_size: u64, size: usize) -> Result<Vec<Loader>> {
    (0..world_size)
        .map(|rank| pipeline()?.batch(size)?.loader().rank(rank, world_size).remainder(Remainder::Uneven).build())
        .collect()
}

/// The rows of up to `steps` steps, rank after rank within each.
fn run(loaders: &[Loader], steps: usize) -> Result<Vec<i64>> {
    let (mut epochs, mut rows): (Vec<_>, _) = (loaders.iter().map(Loader::iter).collect(), Vec::new());
    for _ in 0..steps {
        for batch in epochs.iter_mut().filter_map(Iterator::next) {
            rows.extend(integers(&[batch?.arrow().clone()], "n"));
        }
    }
    Ok(rows)
}

#[test]
fn any_step_resumes_on_other_ranks_with_the_same_rows_and_draws() -> Result<()> {
    let whole = ranks(1, 47)?;
    let (first, second) = (run(&whole, 2)?, run(&whole, 2)?);
    assert_eq!(first.len(), 47);
    assert_ne!(first, second);
    for steps in 0..=8 {
        let (before, after) = (ranks(2, 3)?, ranks(3, 5)?);
        let mut rows = run(&before, steps)?;
        let state: State = before[1].state()?.to_string().parse()?;
        after.iter().try_for_each(|loader| loader.load_state(&state))?;
        rows.extend(run(&after, 47)?);
        assert_eq!((&rows, &run(&after, 47)?), (&first, &second), "after {steps} steps");
    }
    Ok(())
}

#[test]
fn a_state_of_another_order_is_refused_with_the_difference() -> Result<()> {
    let loader = |seed| numbers(10).shuffle(seed)?.batch(2)?.loader().build();
    let message = loader(2)?.load_state(&loader(1)?.state()?).unwrap_err().to_string();
    assert!(message.contains("shuffle(seed=1)") && message.contains("shuffle(seed=2)"), "{message}");
    Ok(())
}
