//! The verbs.

use arrow::datatypes::Field;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::{Call, Dataset, IntoExpr, Recipe};
use crate::base::error::{Error, Result};
use crate::base::on_error::OnError;
use crate::ops::Function;
use crate::plan::batch::{self, Batching};
use crate::plan::device::{self, Placement};
use crate::plan::pack::{self, Packing};
use crate::plan::{Verb, cast, columns, hazards, rules, step};

pub(super) fn strings(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl Dataset {
    /// Keeps the rows for which `condition` is true. It reads only the columns that it names, and no later
    /// filter or map sees a row that it removed. After a shuffle, it acts as if written before it.
    ///
    /// It may be a [`Function`] whose output is one boolean column.
    pub fn filter(&self, condition: impl IntoExpr) -> Result<Self> {
        self.filter_on_error(condition, OnError::Raise)
    }

    /// Like [`filter`](Self::filter). With [`OnError::Skip`], rows on which the condition fails are left out too.
    pub fn filter_on_error(&self, condition: impl IntoExpr, on_error: OnError) -> Result<Self> {
        hazards::refuse_filtered_shard(self.rows("filter")?, "filter")?;
        self.filter_as_saved(condition, on_error)
    }

    pub(super) fn filter_as_saved(&self, condition: impl IntoExpr, on_error: OnError) -> Result<Self> {
        let (rows, condition) = (self.rows("filter")?, condition.into_expr(&self.schema())?);
        let plan = rules::filter(rows, condition.clone(), on_error.skips()?)?;
        Ok(Self::new(plan, Recipe::new(Call::Filter { on_error }, [self]).expressions(vec![condition])))
    }

    /// Adds or replaces a column. It is computed only for rows that are delivered, and only if it is used.
    pub fn map(&self, name: impl Into<String>, expr: impl IntoExpr) -> Result<Self> {
        self.map_all([(name, expr)])
    }

    /// Like [`map`](Self::map), for several columns. Every expression sees the columns as they were before.
    pub fn map_all(&self, columns: impl IntoIterator<Item = (impl Into<String>, impl IntoExpr)>) -> Result<Self> {
        let columns = self.named_exprs(columns)?;
        let (names, exprs) = columns.iter().cloned().unzip();
        Ok(Self::new(columns::map(&self.plan, columns)?, Recipe::new(Call::Map(names), [self]).expressions(exprs)))
    }

    pub(super) fn named_exprs(
        &self,
        columns: impl IntoIterator<Item = (impl Into<String>, impl IntoExpr)>,
    ) -> Result<Vec<(String, Expr)>> {
        let schema = self.schema();
        columns.into_iter().map(|(name, expr)| Ok((name.into(), expr.into_expr(&schema)?))).collect()
    }

    /// Adds or replaces the columns that `function` gives.
    pub fn map_with(&self, function: Function) -> Result<Self> {
        let call = Call::Code(format!("the function {function:?}"));
        Ok(self.after(columns::map_with(&self.plan, function)?, call))
    }

    /// Keeps these columns, in this order.
    pub fn select(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let names = strings(names);
        Ok(self.after(columns::select(&self.plan, &names)?, Call::Select(names)))
    }

    /// Removes these columns.
    pub fn drop(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let names = strings(names);
        Ok(self.after(columns::drop(&self.plan, &names)?, Call::Drop(names)))
    }

    /// Renames columns, from pairs of the old and the new name.
    pub fn rename(&self, pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Result<Self> {
        let pairs: Vec<_> = pairs.into_iter().map(|(old, new)| (old.into(), new.into())).collect();
        Ok(self.after(columns::rename(&self.plan, pairs.clone())?, Call::Rename(pairs)))
    }

    /// Gives columns the types of `fields`. A value that does not fit fails when it is read.
    pub fn cast(&self, fields: impl IntoIterator<Item = Field>) -> Result<Self> {
        let fields: Vec<_> = fields.into_iter().collect();
        Ok(self.after(cast::cast(&self.plan, fields.clone())?, Call::Cast(fields)))
    }

    /// An exact permutation of all rows, new in each epoch. It takes no memory.
    pub fn shuffle(&self, seed: u64) -> Result<Self> {
        self.shuffled(seed, None)
    }

    /// Shuffles blocks, then rows within a window of this many stored bytes: for storage where seeks are dear.
    pub fn shuffle_within(&self, seed: u64, window_bytes: u64) -> Result<Self> {
        if window_bytes == 0 {
            return Err(Error::invalid("the window must be larger than 0 bytes"));
        }
        self.shuffled(seed, Some(window_bytes))
    }

    fn shuffled(&self, seed: u64, window: Option<u64>) -> Result<Self> {
        self.then("shuffle", Verb::Shuffle { seed, window, after_first: false }, Call::Shuffle { seed, window })
    }

    /// The first `count` rows of epoch 0, or batches after `batch`. After a shuffle, later epochs reorder them.
    pub fn limit(&self, count: u64) -> Result<Self> {
        Ok(self.after(self.slice(0, count)?, Call::Limit(count)))
    }

    /// Exactly what [`limit`](Self::limit) leaves out.
    pub fn skip(&self, count: u64) -> Result<Self> {
        Ok(self.after(self.slice(count, u64::MAX)?, Call::Skip(count)))
    }

    fn slice(&self, skip: u64, limit: u64) -> Result<LogicalPlan> {
        let Some(size) = self.batch_size() else {
            return rules::pick(&self.plan, Verb::Slice { skip, limit });
        };
        if rules::batching(&self.plan).is_some_and(|batching| batching.by_tokens.is_some()) {
            return Err(Error::invalid(
                "these batches change with the epoch; call limit or skip before batch_by_tokens",
            ));
        }
        let verb = Verb::Slice { skip: skip.saturating_mul(size as u64), limit: limit.saturating_mul(size as u64) };
        rules::beneath_batch(&self.plan, &mut |rows| rules::pick(rows, verb.clone()))
    }

    /// The rows at these positions of epoch 0. One that is out of range fails when the dataset is read.
    pub fn gather(&self, indices: impl IntoIterator<Item = u64>) -> Result<Self> {
        let indices: Vec<_> = indices.into_iter().collect();
        Ok(self.after(rules::pick(self.rows("gather")?, Verb::Gather(indices.clone().into()))?, Call::Gather(indices)))
    }

    /// `count` copies, one after another. In epoch `e`, copy `k` reads the input's epoch `e * count + k`.
    pub fn repeat(&self, count: u64) -> Result<Self> {
        self.then("repeat", Verb::Repeat(count), Call::Repeat(count))
    }

    /// Joins the list columns in step and cuts them into rows of one length, dropping the last part-row.
    ///
    /// Adds `position_ids`, which restart at each document and row, and `labels`, which are -100 where a
    /// position restarts. Other columns are dropped. Computed lists are cached, as all lengths are needed.
    pub fn pack(&self, packing: impl Into<Packing>) -> Result<Self> {
        let packed = self.pack_as_saved(packing.into())?;
        hazards::refuse_packing(&self.plan).map(|()| packed)
    }

    pub(super) fn pack_as_saved(&self, Packing { rows: packing, counts }: Packing) -> Result<Self> {
        let plan = pack::pack(self.rows("pack")?, packing, counts.as_deref())?;
        Ok(self.after(plan, Call::Pack { packing, counts }))
    }

    /// Groups rows into batches. Only verbs that change columns, `limit` and `skip` may follow.
    pub fn batch(&self, batching: impl Into<Batching>) -> Result<Self> {
        let batching = batching.into();
        if batching.flatten {
            hazards::refuse_joining(&self.plan, "flatten")?;
        }
        hazards::refuse_frozen_query(&self.plan, false)?;
        Ok(self.after(batch::batch(self.rows("batch")?, batching.clone())?, Call::Batch(batching)))
    }

    /// A saved plan may have lengths in the place of a stored column.
    pub(super) fn batch_as_saved(&self, batching: Batching) -> Result<Self> {
        let (rows, schema) = (self.rows("batch")?, self.schema());
        let lengths = batching.lengths_in(&schema).into_iter().map(|(new, _)| new);
        let replaced: Vec<_> = lengths.filter(|new| schema.index_of(new).is_ok()).collect();
        let rows = if replaced.is_empty() { rows.clone() } else { columns::drop(rows, &replaced)? };
        Ok(self.after(batch::batch(&rows, batching.clone())?, Call::Batch(batching)))
    }

    /// Has a loader put each batch on a GPU: `"cuda"`, `"cuda:1"`, or a [`Placement`]. `"cpu"` changes nothing.
    ///
    /// Later maps run there, or fail at once and name what cannot. Any other way to read stays on the host.
    ///
    /// ```no_run
    /// let batches = arrowfeed::Dataset::open("tokens.arrow")?.shuffle(0)?.batch(8)?.to_device("cuda")?;
    /// for batch in batches.loader().build()?.epoch(0) {
    ///     let ids = batch?.device_tensor::<i32>("input_ids")?;
    ///     // SAFETY: null is the default stream.
    ///     let address = unsafe { ids.memory().on_stream(std::ptr::null_mut()) }?;
    /// }
    /// # Ok::<(), arrowfeed::Error>(())
    /// ```
    pub fn to_device(&self, placement: impl Into<Placement>) -> Result<Self> {
        let placement = placement.into();
        Ok(self.after(device::upload(&self.plan, placement.clone())?, Call::ToDevice(placement)))
    }

    /// Computes the rows once, on first use, and maps the result. After a shuffle, it acts as if written before it.
    ///
    /// Other processes reuse the result, unless it comes from a UDF of your own, or a [`Function`] with no key.
    pub fn cache(&self) -> Result<Self> {
        self.cache_on_error(None, OnError::Raise)
    }

    /// Like [`cache`](Self::cache), and other runs reuse the results of your functions. Change `key` when they change.
    pub fn cache_as(&self, key: &str) -> Result<Self> {
        self.cache_on_error(Some(key), OnError::Raise)
    }

    /// Like [`cache`](Self::cache) or [`cache_as`](Self::cache_as). With [`OnError::Skip`], bad rows are left out.
    pub fn cache_on_error(&self, key: Option<&str>, on_error: OnError) -> Result<Self> {
        if on_error == OnError::Skip {
            hazards::refuse_filtered_shard(self.rows("cache")?, "cache")?;
        }
        self.cache_as_saved(key, on_error)
    }

    pub(super) fn cache_as_saved(&self, key: Option<&str>, on_error: OnError) -> Result<Self> {
        let plan = rules::cache(self.rows("cache")?, key, on_error.skips()?)?;
        Ok(self.after(plan, Call::Cache { key: key.map(str::to_owned), on_error }))
    }

    pub(super) fn then(&self, name: &str, verb: Verb, call: Call) -> Result<Self> {
        Ok(self.after(step(verb, vec![self.rows(name)?.clone()], None)?, call))
    }
}
