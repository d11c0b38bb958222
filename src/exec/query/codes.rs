//! Numbers that stand for a column's strings throughout one query, whichever dictionary they come from.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int32Type, UInt32Type};
use parking_lot::Mutex;

use crate::base::error::{Error, Result};
use crate::cache::Fingerprint;
use crate::format::{DictionaryScan, arrays};
use crate::ops::Kernel;

#[derive(Default)]
struct Known {
    codes: HashMap<Arc<str>, u32>,
    strings: Vec<Arc<str>>,
}

impl Known {
    fn code(&mut self, string: &str) -> Result<u32> {
        if let Some(&code) = self.codes.get(string) {
            return Ok(code);
        }
        let (code, string) = (u32::try_from(self.strings.len()).map_err(|_| Error::too_large())?, Arc::from(string));
        self.strings.push(Arc::clone(&string));
        Ok(*self.codes.entry(string).or_insert(code))
    }
}

/// As a kernel, it turns codes back into strings.
#[derive(Clone)]
pub(super) struct Codes {
    scan: DictionaryScan,
    known: Arc<Mutex<Known>>,
    data_type: DataType,
    identity: Fingerprint,
}

impl Codes {
    pub(super) fn new(scan: DictionaryScan, data_type: DataType) -> Self {
        Self { scan, known: Arc::default(), data_type, identity: Fingerprint::unique() }
    }

    pub(super) fn read(&self, rows: Range<u64>) -> Result<ArrayRef> {
        let coded = |piece: &ArrayRef| {
            let piece = piece.as_dictionary::<Int32Type>();
            let (strings, mut known) = (cast(piece.values(), &DataType::LargeUtf8)?, self.known.lock());
            let codes = strings.as_string::<i64>().iter().map(|string| known.code(string.unwrap_or_default()));
            let codes = codes.collect::<Result<Vec<_>>>()?;
            drop(known);
            // The key under a null may be anything.
            let all = piece.keys().values().iter().map(|&key| codes.get(key as usize).copied().unwrap_or(0));
            Ok(Arc::new(UInt32Array::new(all.collect::<Vec<_>>().into(), piece.logical_nulls())) as ArrayRef)
        };
        arrays::join(&DataType::UInt32, &(self.scan)(rows)?.iter().map(coded).collect::<Result<Vec<_>>>()?)
    }
}

impl Kernel for Codes {
    fn name(&self) -> &str {
        "string_of_code"
    }

    fn fingerprint(&self) -> Fingerprint {
        self.identity
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn run(&self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let known = self.known.lock();
        let strings = arguments[0].as_primitive::<UInt32Type>().iter().map(|code| known.strings.get(code? as usize));
        Ok(cast(&strings.collect::<LargeStringArray>(), &self.data_type)?)
    }
}
