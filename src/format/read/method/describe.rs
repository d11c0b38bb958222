//! A method and its cost, in words.

use super::{CostModel, Group, Method};
use crate::base::size;
use crate::format::read::decoder::{Decoder, Shortcut};

impl<D: Decoder> CostModel<'_, D> {
    /// For `explain`: how one column of a group is read, and at what cost.
    pub(in crate::format::read) fn describe(&self, Group { columns, method }: &Group, column: usize) -> String {
        let catalog = self.decoder.catalog();
        let bytes = size::bytes(catalog.column_bytes(column));
        let fetching = match method {
            _ if !catalog.files.is_remote() => "",
            Method::IntoMemory | Method::IntoCache(None) | Method::RowMajor(None) => "all fetched first, and ",
            Method::IntoCache(Some(_)) | Method::RowMajor(Some(_)) => "",
            Method::ByWindow(_) if self.decoder.fetches_whole_chunks(column) => {
                "has no page index, so each row group is first fetched whole, 256 at a time; then in ranges, "
            }
            _ => "fetched in ranges, ",
        };
        let decoding = match *method {
            Method::ByWindow(rows) => {
                let window = size::bytes((rows as f64 * self.row_bytes(&[column])) as u64);
                format!("and decoded a window at a time, {window} of {bytes}")
            }
            Method::Mapped => format!("mapped, {bytes}"),
            Method::InOrder => format!("in place, in order, {bytes}"),
            Method::RowByRow(unit) => format!("in place, decoding about {} for each row", size::bytes(unit)),
            Method::IntoMemory => format!("decoded once into memory, {bytes}"),
            Method::IntoCache(None) => format!("decoded once into the cache, {bytes} (not there yet)"),
            Method::IntoCache(Some(_)) => format!("decoded once into the cache, {bytes} (already there)"),
            Method::RowMajor(ref entry) => format!(
                "copied once into the cache, {bytes}, row by row with {} ({})",
                size::counted(columns.len() as u64 - 1, "other column"),
                if entry.is_some() { "already there" } else { "not there yet" }
            ),
            Method::Swept(plan) if column == columns[0] => plan.describe(),
            Method::Swept(_) => format!("along with {}, and counted there", catalog.schema.field(columns[0]).name()),
            Method::Lookahead { share, waste } => format!(
                "in place, with a look-ahead of {}, decoding about {waste:.0} times the bytes delivered",
                size::counted((share * self.len() as f64) as u64, "row")
            ),
            Method::Shortcut(Shortcut { name, bytes_per_row, index_bytes, .. }) => format!(
                "in place, by {name}, decoding about {} for each row, with an index of {}",
                size::bytes(bytes_per_row),
                size::bytes(index_bytes)
            ),
        };
        format!("{fetching}{decoding}")
    }
}
