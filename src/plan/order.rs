//! What is known of the order of a step's rows. It follows from the inputs' orders, so no verb walks its plan.

use crate::base::error::{Error, Result};

/// A verb that makes the epochs hold different rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Draw {
    Sample,
    Mix,
    ShuffledShard,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Order {
    /// The seed and the window of the last shuffle or sample that makes the epochs differ.
    pub(crate) shuffle: Option<(u64, Option<u64>)>,
    /// Whether a mix makes the epochs differ, as it does even without a shuffle.
    pub(crate) is_mixed: bool,
    /// Whether the last verb that moves rows is `repeat`.
    pub(crate) is_repeated: bool,
    pub(crate) draw: Option<Draw>,
    /// The seed of the last `shuffle` that was written, whatever came after it.
    pub(crate) seed: Option<u64>,
    pub(crate) is_sharded: bool,
    pub(crate) has_mix: bool,
    /// These two stand between a later filter and the shuffle that it must go beneath.
    pub(crate) has_shuffled_shard: bool,
    pub(crate) has_shuffled_pack: bool,
    /// Whether a source row may come twice in an epoch.
    pub(crate) has_copies: bool,
    /// The same, for the rows that a verb sees which moves beneath the shuffles.
    pub(crate) has_copies_beneath: bool,
    pub(crate) is_batched: bool,
    pub(crate) is_on_device: bool,
}

impl Order {
    /// That of the rows of two inputs together.
    pub(crate) fn and(self, later: Self) -> Self {
        Self {
            shuffle: later.shuffle.or(self.shuffle),
            is_mixed: self.is_mixed || later.is_mixed,
            is_repeated: false,
            draw: self.draw.or(later.draw),
            seed: later.seed.or(self.seed),
            is_sharded: self.is_sharded || later.is_sharded,
            has_mix: self.has_mix || later.has_mix,
            has_shuffled_shard: self.has_shuffled_shard || later.has_shuffled_shard,
            has_shuffled_pack: self.has_shuffled_pack || later.has_shuffled_pack,
            has_copies: self.has_copies || later.has_copies,
            has_copies_beneath: self.has_copies_beneath || later.has_copies_beneath,
            is_batched: false,
            is_on_device: false,
        }
    }

    /// After a verb that moves or groups rows, and adds no variation between epochs.
    pub(crate) fn moved(self) -> Self {
        let has_copies_beneath = if self.varies() { self.has_copies_beneath } else { self.has_copies };
        Self { is_repeated: false, has_copies_beneath, ..self }
    }

    pub(crate) fn shuffled(self, seed: u64, window: Option<u64>) -> Self {
        Self { shuffle: Some((seed, window)), ..self }.moved()
    }

    /// After a verb that takes its rows from epoch 0, in every epoch.
    pub(crate) fn fixed(self) -> Self {
        let Self { seed, is_sharded, has_mix, has_copies, .. } = self;
        Self { seed, is_sharded, has_mix, has_copies, ..Self::default() }.moved()
    }

    /// After a verb that makes new rows from epoch 0.
    pub(crate) fn new_rows(self) -> Self {
        Self { has_copies: false, ..self }.fixed()
    }

    /// Whether the rows or their order differ between epochs.
    pub(crate) fn varies(self) -> bool {
        self.shuffle.is_some() || self.is_mixed
    }

    /// The seed by which the epochs differ, if they do.
    pub(crate) fn epoch_seed(self) -> Option<u64> {
        self.varies().then(|| self.shuffle.map_or(0, |(seed, _)| seed))
    }

    /// The seed of random operators, unless a loader is given one.
    pub(crate) fn default_seed(self) -> u64 {
        self.seed.unwrap_or(0)
    }

    /// Whether a filter goes beneath the last step: to escape a shuffle, or to do its work once for all repeats.
    pub(crate) fn is_rearranged(self) -> bool {
        self.is_repeated || self.varies()
    }

    /// For a verb that moves beneath the shuffles.
    pub(crate) fn refuse_shuffled_pack(self, verb: &str) -> Result<()> {
        if !self.has_shuffled_pack {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the rows of a shuffled pack differ in every epoch, so {verb} cannot follow it; \
             {verb} first, or pack before you shuffle"
        )))
    }

    /// For a verb that needs the same rows in every epoch.
    pub(crate) fn refuse_drawn_rows(self, verb: &str, remedy: &str) -> Result<()> {
        let other = match self.draw {
            None => return Ok(()),
            Some(Draw::Sample) => "sample",
            Some(Draw::Mix) => "mix",
            Some(Draw::ShuffledShard) => "a shuffled shard",
        };
        Err(Error::invalid(format!("{other} gives other rows in every epoch, so {verb} cannot follow it; {remedy}")))
    }
}
