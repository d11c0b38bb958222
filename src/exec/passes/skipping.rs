//! Leaving out rows that cannot be read, and saying so.

use arrow::array::RecordBatch;
use parking_lot::Mutex;

use crate::base::error::{Error, Result};
use crate::base::{notice, size};
use crate::exec::nodes::{Node, blame, read};
use crate::order::Slot;

const MAX_NAMED: usize = 5;

/// How many rows a pass has left out, and why the first few failed.
#[derive(Default)]
pub(crate) struct Skipped(Mutex<Tally>);

pub(crate) type Tally = (u64, Vec<String>);

impl Skipped {
    /// Warns of the rows skipped since the last call.
    pub(crate) fn report(&self) {
        let (count, named) = self.take();
        if count > 0 {
            let more = if count > named.len() as u64 { "\n  ..." } else { "" };
            notice::warn(&format!("skipped {}:\n  {}{more}", size::counted(count, "bad row"), named.join("\n  ")));
        }
    }

    /// Like [`report`](Self::report), but fails if that leaves nothing. Then the step is at fault, and not the rows.
    pub(crate) fn finish(&self, rows_left: u64) -> Result<()> {
        if let (count @ 1.., named) = &*self.0.lock()
            && rows_left == 0
        {
            let (count, first) = (size::counted(*count, "bad row"), named.first().map_or("", String::as_str));
            return Err(Error::data(format!("skipping {count} leaves none; the first: {first}")).fatal());
        }
        self.report();
        Ok(())
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.lock().0
    }

    pub(crate) fn take(&self) -> Tally {
        std::mem::take(&mut *self.0.lock())
    }

    pub(crate) fn add(&self, (more, reasons): Tally) {
        let (count, named) = &mut *self.0.lock();
        *count += more;
        named.extend(reasons.into_iter().take(MAX_NAMED - named.len()));
    }
}

pub(crate) type Sink<'a> = &'a mut dyn FnMut(RecordBatch, &[Slot]) -> Result<()>;

/// Gives `sink` the rows at `slots`, each batch with its own slots. With `skipped`, bad rows go there instead.
pub(crate) fn read_good(node: &dyn Node, slots: &[Slot], skipped: Option<&Skipped>, sink: Sink) -> Result<()> {
    let (mut done, mut stride) = (0, slots.len());
    while done < slots.len() {
        let (attempt, mut sink_failed) = (&slots[done..slots.len().min(done + stride)], false);
        let outcome = read(node, attempt, &mut |batch| {
            let batch_slots = &slots[done..][..batch.num_rows()];
            done += batch_slots.len();
            sink(batch, batch_slots).inspect_err(|_| sink_failed = true)
        });
        match (outcome, skipped) {
            (Ok(()), _) => stride *= 2,
            (Err(error), Some(skipped)) if error.is_about_a_row() && !sink_failed => {
                // Ever shorter attempts close in on the bad row, and longer ones move away from it again.
                if attempt.len() == 1 {
                    skipped.add((1, vec![blame(node, attempt, error.at_element(0, 1)).to_string()]));
                    done += 1;
                }
                stride = (attempt.len() / 4).clamp(1, 256);
            }
            (Err(error), _) => return Err(error),
        }
    }
    Ok(())
}
