//! The lines that `on_error="skip"` leaves out.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::line_of;
use crate::base::error::{Error, Result};
use crate::base::size::counted;
use crate::format::files::Files;

const MAX_NAMED: usize = 5;

#[derive(Default)]
struct Tally {
    count: u64,
    /// What is wrong with the first few, by file and byte. Threads find them in any order.
    reasons: BTreeMap<(usize, usize), String>,
}

#[derive(Default)]
pub(crate) struct BadLines(Mutex<Tally>);

impl BadLines {
    pub(crate) fn add(&self, file: usize, at: usize, reason: String) {
        let mut tally = self.0.lock();
        tally.count += 1;
        tally.reasons.insert((file, at), reason);
        if tally.reasons.len() > MAX_NAMED {
            tally.reasons.pop_last();
        }
    }

    /// The warning, if there were any. Fails if no row is left, since an option is then more likely wrong.
    pub(crate) fn report(&self, files: &Files, rows_left: u64) -> Result<Option<String>> {
        let tally = self.0.lock();
        let describe = |(&(file, at), reason): (&(usize, usize), &String)| {
            Ok(format!("{}: line {}: {reason}", files.path(file).display(), line_of(&files.bytes(file)?, at)))
        };
        let reasons = tally.reasons.iter().map(describe).collect::<Result<Vec<_>>>()?;
        let (count, more) =
            (counted(tally.count, "bad line"), if tally.count > MAX_NAMED as u64 { "\n  ..." } else { "" });
        match reasons.first() {
            None => Ok(None),
            Some(first) if rows_left == 0 => {
                Err(Error::data(format!("skipping {count} leaves none; the first: {first}")))
            }
            Some(_) => Ok(Some(format!("skipped {count}:\n  {}{more}", reasons.join("\n  ")))),
        }
    }
}
