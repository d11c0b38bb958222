//! The catalog record of a record batch: where each buffer of each of its arrays lies.

use std::ops::Range;

use arrow::array::layout;
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use arrow::ipc::{FieldNode, MetadataVersion};

use super::messages::{IpcLayout, Message, damaged};
use crate::base::error::Result;
use crate::format::read::catalog::CatalogBuilder;
use crate::format::schema::children;

pub(super) const FILE: usize = 0;
pub(super) const MESSAGE: usize = 1;
pub(super) const DICTIONARIES: usize = 2;
pub(super) const BODY: usize = 3;
pub(super) const FIRST_NODE: usize = 4;
/// A node's length, then the start and end of its three buffers. String views may have any number of buffers, so in the
/// place of their third stands the part of the message that lists those.
pub(super) const NODE_WORDS: usize = 7;

pub(super) fn add_file<const TRANSLATES: bool>(bytes: Buffer, catalog: &mut CatalogBuilder) -> Result<()> {
    crate::format::files::paging::sparsely(&bytes, || add_messages(&bytes, catalog, TRANSLATES))
}

fn add_messages(bytes: &Buffer, catalog: &mut CatalogBuilder, translates: bool) -> Result<()> {
    let file = IpcLayout::read(bytes)?;
    let mut has_values = vec![false; file.schema.fields().len()];
    for &(offset, dictionaries) in &file.batches {
        let message = Message::expect(bytes, offset)?;
        let batch = message.header.header_as_record_batch().ok_or_else(damaged)?;
        let rows = u64::try_from(batch.length()).map_err(|_| damaged())?;
        catalog.summary.compressed |= batch.compression().is_some();
        let mut walk = Walk {
            nodes: &mut batch.nodes().into_iter().flatten().copied(),
            buffers: &mut message.buffers(&batch)?.into_iter(),
            variadic_counts: &mut batch.variadicBufferCounts().into_iter().flatten(),
            unions_have_validity: message.header.version() < MetadataVersion::V5,
            record: vec![catalog.file as u64, offset as u64, dictionaries as u64, message.body.start as u64],
            next_listed: batch.buffers().map_or(0, |listed| listed.bytes().as_ptr() as usize - bytes.as_ptr() as usize),
        };
        for (field, has_values) in file.schema.fields().iter().zip(&mut has_values) {
            let own_node = walk.record.len();
            let node = batch.nodes().and_then(|nodes| nodes.iter().nth((own_node - FIRST_NODE) / NODE_WORDS));
            *has_values |= node.is_some_and(|node| node.null_count() < node.length());
            let bytes = walk.array(field.data_type()).filter(|_| walk.record[own_node] == rows);
            catalog.add_bytes(field.name(), rows, bytes.ok_or_else(|| damaged().in_column(field.name()))?);
        }
        let nodes = walk.record[FIRST_NODE..].as_chunks::<NODE_WORDS>().0;
        let has_nulls = &mut catalog.summary.has_nulls;
        has_nulls.resize(has_nulls.len().max(nodes.len()), false);
        has_nulls.iter_mut().zip(nodes).for_each(|(has_nulls, node)| *has_nulls |= node[2] > node[1]);
        catalog.add_chunk(rows, walk.record)?;
    }
    let is_empty = |column: usize| !has_values[column];
    if translates {
        catalog.add_translated_schema(&file.schema, is_empty)
    } else {
        catalog.add_schema(&file.schema, is_empty)
    }
}

/// Deals a message's flat lists out to the arrays of its schema.
struct Walk<'a> {
    nodes: &'a mut dyn Iterator<Item = FieldNode>,
    buffers: &'a mut dyn Iterator<Item = (Range<usize>, u64)>,
    variadic_counts: &'a mut dyn Iterator<Item = i64>,
    unions_have_validity: bool,
    record: Vec<u64>,
    /// Where in the file the message lists the next buffer.
    next_listed: usize,
}

impl Walk<'_> {
    /// Records one array and those inside it, and gives their size. `None` if the message does not fit.
    fn array(&mut self, data_type: &DataType) -> Option<u64> {
        let (node, layout) = (self.nodes.next()?, layout(data_type));
        let has_validity =
            layout.can_contain_null_mask || (self.unions_have_validity && matches!(data_type, DataType::Union(..)));
        let variadic = if layout.variadic { usize::try_from(self.variadic_counts.next()?).ok()? } else { 0 };
        let (mut words, mut bytes) = ([0; NODE_WORDS], 0);
        words[0] = u64::try_from(node.length()).ok()?;
        for role in usize::from(!has_validity)..1 + layout.buffers.len() + variadic {
            let (range, decoded) = self.buffers.next()?;
            self.next_listed += size_of::<arrow::ipc::Buffer>();
            bytes += decoded;
            if role == 0 && node.null_count() > 0 && range.is_empty() {
                return None;
            }
            if role < 3 && (role > 0 || node.null_count() > 0) {
                (words[1 + 2 * role], words[2 + 2 * role]) = (range.start as u64, range.end as u64);
            }
        }
        if layout.variadic {
            let first_listed = self.next_listed - variadic * size_of::<arrow::ipc::Buffer>();
            words[NODE_WORDS - 2..].copy_from_slice(&[first_listed as u64, self.next_listed as u64]);
        }
        self.record.extend(words);
        children(data_type).iter().try_fold(bytes, |bytes, child| Some(bytes + self.array(child.data_type())?))
    }
}
