//! Which part of each step of an epoch goes to which rank.

use std::ops::Range;
use std::str::FromStr;

use crate::base::error::{Error, Result};

/// What happens to the last rows of an epoch, when they are fewer than the ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remainder {
    /// They are left out.
    #[default]
    Drop,
    /// The other ranks get a repeated row. Every batch has a boolean column `is_padding`.
    Pad,
    /// The first ranks get one each, which may be a step more than the others have.
    Uneven,
}

impl FromStr for Remainder {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "drop" => Ok(Self::Drop),
            "pad" => Ok(Self::Pad),
            "uneven" => Ok(Self::Uneven),
            _ => Err(Error::invalid(format!("{name:?} is not one of drop, pad and uneven"))),
        }
    }
}

/// The steps from `start` to `len`, in rows or in whole batches.
#[derive(Clone, Copy)]
pub(crate) struct Steps {
    pub(crate) start: u64,
    pub(crate) len: u64,
    pub(crate) size: u64,
    pub(crate) drop_last: bool,
    pub(crate) rank: u64,
    pub(crate) world_size: u64,
    pub(crate) remainder: Remainder,
}

/// What one rank gets in one step.
pub(crate) struct Share {
    /// Its rows, or its batches after `batch_by_tokens`.
    pub(crate) units: Range<u64>,
    /// The unit that it repeats, if it would otherwise have one fewer than other ranks.
    pub(crate) padding: Option<u64>,
}

impl Steps {
    fn stride(&self) -> u64 {
        self.size.saturating_mul(self.world_size)
    }

    pub(crate) fn count(&self) -> u64 {
        let whole = (self.len - self.start) / self.stride();
        let last = self.share(whole);
        whole + u64::from(!self.drop_last && (!last.units.is_empty() || last.padding.is_some()))
    }

    /// How far the epoch has got after this many steps.
    pub(crate) fn reached(&self, steps: u64) -> u64 {
        self.start.saturating_add(steps.saturating_mul(self.stride())).min(self.len)
    }

    /// How many steps it takes to finish the stretch of `rows` rows in which this many steps end.
    pub(crate) fn until_end_of(&self, steps: u64, rows: f64) -> u64 {
        let border = (((self.reached(steps) as f64 / rows).floor() + 1.0) * rows) as u64;
        border.saturating_sub(self.start).div_ceil(self.stride()).max(steps + 1)
    }

    pub(crate) fn share(&self, step: u64) -> Share {
        let first = self.reached(step);
        let rows = self.reached(step + 1) - self.reached(step);
        let (each, extra) =
            (rows / self.world_size, if self.remainder == Remainder::Drop { 0 } else { rows % self.world_size });
        let start = first + self.rank * each + self.rank.min(extra);
        let is_padded = self.remainder == Remainder::Pad && extra > 0 && self.rank >= extra;
        Share {
            units: start..start + each + u64::from(self.rank < extra),
            padding: is_padded.then(|| (self.rank - extra) % self.len),
        }
    }
}
