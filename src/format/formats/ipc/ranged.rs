//! Arrow files that are not mapped: only the headers, and then the bytes of the rows that are wanted, are read.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use super::Ipc;
use super::index::{FILE, FIRST_NODE, MESSAGE, NODE_WORDS};
use super::messages::{IpcLayout, MAGIC, Message, damaged, header_end};
use crate::base::error::Result;
use crate::format::features;
use crate::format::files::{Files, Sparse};
use crate::format::read::gather::{self, Chunks, Role, Run};
use crate::format::schema::{children, contains};
use crate::storage::at_once;

const FIRST_LOOK: u64 = 8 << 10;
/// Rows that are closer than this are read with what lies between them.
const NEAR_BYTES: u64 = 48 << 10;

fn load_headers(sparse: &mut Sparse, offsets: &[usize]) -> Result<()> {
    sparse.load(offsets.iter().map(|&at| at as u64..(at as u64).saturating_add(FIRST_LOOK)))?;
    let whole: Vec<_> =
        offsets.iter().filter_map(|&at| Some(at as u64..header_end(sparse.bytes(), at)? as u64)).collect();
    sparse.load(whole.into_iter().filter(|header| header.end - header.start > FIRST_LOOK))
}

/// The file with the headers of its messages, or with its dictionaries alone.
pub(super) fn glance(files: &Files, file: usize, for_dictionaries: bool) -> Result<Buffer> {
    if !files.is_ranged(file) {
        return files.bytes(file);
    }
    let (mut sparse, size) = (files.sparse(file)?, files.size(file));
    sparse.load([0..FIRST_LOOK, size.saturating_sub(FIRST_LOOK)..size])?;
    if sparse.bytes().starts_with(MAGIC) {
        let len = sparse.bytes().last_chunk::<10>().and_then(|end| end.first_chunk()).ok_or_else(damaged)?;
        let len = u64::from(u32::from_le_bytes(*len)) + 10;
        sparse.load(size.checked_sub(len).filter(|_| sparse.bytes().ends_with(MAGIC)).map(|start| start..size))?;
    } else {
        // A stream has no footer, so each header says where the next one is.
        let mut next = Some(0);
        while let Some(at) = next {
            load_headers(&mut sparse, &[at])?;
            next = Message::read(sparse.bytes(), at)?.map(|message| message.body.end);
        }
    }
    let IpcLayout { dictionaries, batches, .. } = IpcLayout::read(sparse.bytes())?;
    let offsets = if for_dictionaries { dictionaries } else { batches.into_iter().map(|(at, _)| at).collect() };
    load_headers(&mut sparse, &offsets)?;
    if for_dictionaries {
        let bodies = offsets.iter().map(|&at| {
            Message::expect(sparse.bytes(), at).map(|message| message.body.start as u64..message.body.end as u64)
        });
        let bodies = bodies.collect::<Result<Vec<_>>>()?;
        sparse.load(bodies)?;
    }
    Ok(sparse.finish())
}

/// The arrays of one column in one record batch.
struct Nodes<'a> {
    words: &'a [[u64; NODE_WORDS]],
    bytes: Buffer,
}

impl Nodes<'_> {
    fn place(&self, node: usize, role: Role) -> Range<u64> {
        self.words[node][1 + 2 * role as usize]..self.words[node][2 + 2 * role as usize]
    }

    /// Adds the bytes that hold `items` of a node. `read` gives some bytes of the file.
    fn spans(
        &self,
        (node, data_type): (usize, &DataType),
        items: Range<u64>,
        read: Read,
        out: &mut Vec<Range<u64>>,
    ) -> Result<()> {
        let part = |role: Role, bytes: Range<u64>| {
            let whole = self.place(node, role);
            whole.start.saturating_add(bytes.start).min(whole.end)..whole.start.saturating_add(bytes.end).min(whole.end)
        };
        let (bits, scaled) = (items.start / 8..items.end.div_ceil(8), |by: u64| {
            items.start.saturating_mul(by)..items.end.saturating_mul(by)
        });
        out.push(part(Role::Validity, bits.clone()));
        let values = match data_type {
            DataType::Boolean => Some(bits),
            DataType::FixedSizeBinary(width) => Some(scaled(*width as u64)),
            _ => data_type.primitive_width().map(|width| scaled(width as u64)),
        };
        if let Some(values) = values {
            out.push(part(Role::First, values));
            return Ok(());
        }
        let inner = match data_type {
            DataType::Struct(_) => items,
            DataType::FixedSizeList(_, len) => scaled(*len as u64),
            _ => {
                let width = offset_width(data_type);
                let place = part(
                    Role::First,
                    scaled(width as u64).start..scaled(width as u64).end.saturating_add(width as u64),
                );
                let offsets = read(place.clone())?;
                out.push(place);
                offsets.chunks_exact(width).next().map_or(0, offset)
                    ..offsets.chunks_exact(width).next_back().map_or(0, offset)
            }
        };
        out.push(part(Role::Second, inner.clone()));
        children(data_type).iter().try_fold(node + 1, |child, field| {
            self.spans((child, field.data_type()), inner.clone(), read, out)
                .map(|()| child + gather::node_count(field.data_type()))
        })?;
        Ok(())
    }
}

type Read<'a> = &'a dyn Fn(Range<u64>) -> Result<Buffer>;

fn offset_width(data_type: &DataType) -> usize {
    if matches!(data_type, DataType::LargeUtf8 | DataType::LargeBinary | DataType::LargeList(_)) { 8 } else { 4 }
}

fn offset(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl Chunks for Nodes<'_> {
    fn len(&self, _: usize, node: usize) -> usize {
        self.words[node][0] as usize
    }

    fn buffer(&self, _: usize, node: usize, role: Role) -> &[u8] {
        let place = self.place(node, role);
        &self.bytes[place.start as usize..place.end as usize]
    }

    fn data_buffer(&self, _: usize, _: usize, _: usize) -> &[u8] {
        &[]
    }

    fn share(&self, _: usize, _: usize, _: Role, span: &[u8]) -> Buffer {
        gather::slice_of(&self.bytes, span)
    }

    fn has_nulls(&self, node: usize) -> bool {
        !self.place(node, Role::Validity).is_empty()
    }
}

impl Ipc {
    /// `None` where the catalog does not say where a column's buffers are.
    fn nodes(&self, chunk: usize, column: usize) -> Option<Nodes<'_>> {
        let fields = self.catalog.stored_schema.fields();
        let has_more =
            |inner: &DataType| matches!(inner, DataType::Utf8View | DataType::BinaryView | DataType::Union(..));
        (!self.catalog.summary.schemas_differ && !contains(fields[column].data_type(), has_more)).then_some(())?;
        let words = &self.catalog.record(chunk)[FIRST_NODE..].as_chunks().0[self.nodes_of(column)];
        Some(Nodes { words, bytes: Buffer::default() })
    }

    pub(super) fn reaches_rows(&self, column: usize) -> bool {
        let summary = &self.catalog.summary;
        let stored = || self.catalog.stored_schema.field(column).data_type();
        !summary.compressed && !summary.schemas_differ && gather::supports(stored()) && !gather::has_views(stored())
    }

    /// The bytes that it takes to decode `ranges` of a chunk.
    pub(super) fn bytes_for(&self, chunk: usize, column: usize, ranges: &[Range<u64>]) -> Result<Vec<Range<u64>>> {
        let (record, files, mut spans) = (self.catalog.record(chunk), &self.catalog.files, Vec::new());
        let (file, at, nodes) = (record[FILE] as usize, record[MESSAGE] as usize, self.nodes(chunk, column));
        if let Some(nodes) = nodes.as_ref().filter(|_| self.reaches_rows(column)) {
            let (mut near, rows) =
                (ranges.to_vec(), NEAR_BYTES * self.catalog.rows.total() / self.catalog.column_bytes(column).max(1));
            near.dedup_by(|next, last| (next.start <= last.end + rows).then(|| last.end = next.end).is_some());
            let root = (0, self.catalog.stored_schema.field(column).data_type());
            near.into_iter()
                .try_for_each(|items| nodes.spans(root, items, &|range| files.read(file, range), &mut spans))?;
            return Ok(spans);
        }
        let mut sparse = files.sparse(file)?;
        load_headers(&mut sparse, &[at])?;
        let body = Message::expect(sparse.bytes(), at)?.body;
        spans.push(at as u64..body.start as u64);
        match nodes {
            Some(nodes) => {
                spans.extend(nodes.words.iter().flat_map(|words| words[1..].chunks(2).map(|ends| ends[0]..ends[1])))
            }
            None => spans.push(body.start as u64..body.end as u64),
        }
        Ok(spans)
    }

    /// For a column that [`reaches_rows`](Self::reaches_rows). `bytes` has what [`bytes_for`](Self::bytes_for) names.
    pub(super) fn rows_of(
        &self,
        chunk: usize,
        column: usize,
        ranges: &[Range<u64>],
        bytes: Buffer,
    ) -> Result<ArrayRef> {
        let nodes = Nodes { bytes, ..self.nodes(chunk, column).ok_or_else(damaged)? };
        let run =
            |rows: &Range<u64>| Run { chunk: 0, start: rows.start as usize, len: (rows.end - rows.start) as usize };
        let (field, stored) = (self.catalog.schema.field(column), self.catalog.stored_schema.field(column));
        let array = gather::gather(&nodes, stored.data_type(), &ranges.iter().map(run).collect::<Vec<_>>())?;
        features::translate(&array, field, field)
    }

    /// Whether the lengths of a column's lists can be had from their offsets.
    pub(super) fn has_offsets(&self, column: usize) -> bool {
        crate::ops::tensor::item_of(self.catalog.schema.field(column).data_type()).is_some()
            && self.reaches_rows(column)
            && self.catalog.summary.has_nulls.get(self.nodes_of(column).start) == Some(&false)
    }

    pub(super) fn lengths_from_offsets(&self, column: usize) -> Result<Vec<u32>> {
        let (data_type, catalog) = (self.catalog.schema.field(column).data_type(), &self.catalog);
        let of_chunk = |chunk: usize| {
            let (rows, width) = (catalog.rows.range(chunk).count(), offset_width(data_type));
            if let DataType::FixedSizeList(_, len) = data_type {
                return Ok(vec![*len as u32; rows]);
            }
            let place = self.nodes(chunk, column).ok_or_else(damaged)?.place(0, Role::First);
            let offsets: Vec<_> = catalog
                .files
                .read(catalog.record(chunk)[FILE] as usize, place)?
                .chunks_exact(width)
                .map(offset)
                .collect();
            let lengths = offsets.windows(2).take(rows).map(|pair| pair[1].checked_sub(pair[0])?.try_into().ok());
            lengths.collect::<Option<Vec<u32>>>().filter(|lengths| lengths.len() == rows).ok_or_else(damaged)
        };
        Ok(at_once((0..catalog.rows.parts()).collect(), of_chunk)?.concat())
    }
}
