//! The buffers of a mapped column, as the gather kernel asks for them.

use std::collections::HashMap;
use std::ops::Range;

use arrow::buffer::Buffer;

use super::index::{BODY, FILE, FIRST_NODE, NODE_WORDS};
use crate::base::error::Result;
use crate::format::read::catalog::Catalog;
use crate::format::read::gather::{self, Chunks, Role};

/// One column, with every file that the current gather needs mapped.
pub(super) struct View<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) first_node: usize,
    pub(super) passing: HashMap<usize, Buffer>,
}

impl View<'_> {
    #[inline(always)]
    fn file(&self, record: &[u64]) -> &Buffer {
        let file = record[FILE] as usize;
        self.catalog.files.mapped(file).unwrap_or_else(|| self.passing(file))
    }

    #[cold]
    fn passing(&self, file: usize) -> &Buffer {
        &self.passing[&file]
    }

    #[inline]
    fn node<'r>(&self, record: &'r [u64], node: usize) -> &'r [u64] {
        &record[FIRST_NODE + (self.first_node + node) * NODE_WORDS..][..NODE_WORDS]
    }
}

impl Chunks for View<'_> {
    #[inline]
    fn len(&self, chunk: usize, node: usize) -> usize {
        self.node(self.catalog.record(chunk), node)[0] as usize
    }

    #[inline(always)]
    fn buffer(&self, chunk: usize, node: usize, role: Role) -> &[u8] {
        let record = self.catalog.record(chunk);
        let words = &self.node(record, node)[1 + 2 * role as usize..];
        self.file(record).get(words[0] as usize..words[1] as usize).unwrap_or_default()
    }

    #[inline]
    fn data_buffer(&self, chunk: usize, node: usize, index: usize) -> &[u8] {
        let record = self.catalog.record(chunk);
        let listed = self.buffer(chunk, node, Role::Second).as_chunks().0.get(index).copied().map(arrow::ipc::Buffer);
        let bytes = listed.and_then(|listed| {
            let start = (record[BODY] as usize).checked_add(listed.offset() as usize)?;
            self.file(record).get(start..)?.get(..listed.length() as usize)
        });
        bytes.unwrap_or_default()
    }

    fn share(&self, chunk: usize, _: usize, _: Role, span: &[u8]) -> Buffer {
        gather::slice_of(self.file(self.catalog.record(chunk)), span)
    }

    fn has_nulls(&self, node: usize) -> bool {
        self.catalog.summary.has_nulls.get(self.first_node + node).is_some_and(|&has_nulls| has_nulls)
    }
}

/// The address of each buffer of a column without string views.
///
/// A shuffled row looks up its chunk in every buffer. From the catalog that takes four dependent loads, whose lines the
/// rows keep pushing out of the processor's cache. Here it takes one, from 16 bytes for each chunk.
pub(super) struct CompactIndex {
    /// By node, role and chunk.
    buffers: Vec<&'static [u8]>,
    /// By node and chunk.
    lens: Vec<usize>,
    has_nulls: Vec<bool>,
    /// The file of each chunk, which keeps its buffers mapped.
    files: Vec<Buffer>,
}

impl CompactIndex {
    pub(super) fn new(catalog: &Catalog, nodes: Range<usize>) -> Result<Self> {
        let chunks = 0..catalog.rows.parts();
        let files = chunks.clone().map(|chunk| catalog.files.bytes(catalog.record(chunk)[FILE] as usize));
        let files = files.collect::<Result<Vec<_>>>()?;
        let view = View { catalog, first_node: nodes.start, passing: HashMap::new() };
        let (mut buffers, mut lens) = (Vec::new(), Vec::new());
        for node in 0..nodes.len() {
            lens.extend(chunks.clone().map(|chunk| view.len(chunk, node)));
            for role in [Role::Validity, Role::First, Role::Second] {
                // SAFETY: the files are resident, so these bytes lie in `files`. They are lent only while that lives.
                buffers.extend(
                    chunks.clone().map(|chunk| unsafe { &*std::ptr::from_ref(view.buffer(chunk, node, role)) }),
                );
            }
        }
        Ok(Self { buffers, lens, has_nulls: (0..nodes.len()).map(|node| view.has_nulls(node)).collect(), files })
    }
}

/// A [`CompactIndex`], for one gather.
pub(super) struct CompactView<'a> {
    pub(super) index: &'a CompactIndex,
    pub(super) has_checked_text: bool,
}

impl Chunks for CompactView<'_> {
    #[inline(always)]
    fn len(&self, chunk: usize, node: usize) -> usize {
        self.index.lens[node * self.index.files.len() + chunk]
    }

    #[inline(always)]
    fn buffer(&self, chunk: usize, node: usize, role: Role) -> &[u8] {
        self.index.buffers[(3 * node + role as usize) * self.index.files.len() + chunk]
    }

    fn data_buffer(&self, _: usize, _: usize, _: usize) -> &[u8] {
        &[]
    }

    fn share(&self, chunk: usize, _: usize, _: Role, span: &[u8]) -> Buffer {
        gather::slice_of(&self.index.files[chunk], span)
    }

    fn has_checked_text(&self) -> bool {
        self.has_checked_text
    }

    fn has_nulls(&self, node: usize) -> bool {
        self.index.has_nulls[node]
    }
}
