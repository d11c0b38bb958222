//! Rows as the samples of a WebDataset: a tar member for each value, with an ending that its readers can decode.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use tar::{EntryType, Header};
use xxhash_rust::xxh3::xxh3_128;

use super::{CLASSES, KEY, TEXTS};
use crate::base::error::{Error, Result};
use crate::format::Format;
use crate::format::schema::cast_exactly;
use crate::format::write::{Encoding, RowEncoder, WriteOptions, WriterSpec};
use crate::ops::tensor::{Tensors, is_bfloat16, is_tensor};

pub(super) const WRITER: WriterSpec = WriterSpec {
    check,
    encoding: Encoding::Rows(|_, written| Box::new(SampleEncoder { written, keys: HashSet::new() })),
};

const BLOCK: usize = 512;
const NAME_BYTES: usize = 100;
const END: [u8; 2 * BLOCK] = [0; 2 * BLOCK];

fn stored_type(field: &Field) -> &DataType {
    if let DataType::Dictionary(_, values) = field.data_type() { values } else { field.data_type() }
}

/// What follows the key in the names of a column's members.
fn ending(field: &Field) -> String {
    let (name, value_type) = (field.name().to_lowercase(), stored_type(field));
    let fitting: &[&str] = match value_type {
        _ if is_tensor(field) => &["npy"],
        _ if value_type.is_binary() => return name,
        // Text that ended like a class would be read back as a number, or not at all.
        _ if value_type.is_string() => &TEXTS,
        _ if value_type.is_integer() => &CLASSES,
        _ => &["json"],
    };
    if name.rsplit('.').next().is_some_and(|last| fitting.contains(&last)) {
        name
    } else {
        format!("{name}.{}", fitting[0])
    }
}

fn check(schema: &Schema, _: &WriteOptions) -> Result<()> {
    let mut endings = HashSet::from([KEY.to_owned()]);
    for field in schema.fields().iter().filter(|field| field.name() != KEY) {
        let suffix = ending(field);
        if suffix.is_empty()
            || suffix.contains(['/', '\\', '\0'])
            || suffix.ends_with(".gz")
            || !endings.insert(suffix.clone())
            || is_bfloat16(field)
        {
            let rule = "it must differ from the others, have no slash, not end in .gz, and not hold bfloat16";
            return Err(Error::invalid(format!("members cannot end in {suffix:?}: {rule}; rename or cast the column"))
                .in_column(field.name()));
        }
    }
    if endings.len() == 1 { Err(Error::invalid("a sample needs a column besides its key; add one")) } else { Ok(()) }
}

fn npy(tensors: &Tensors, row: usize) -> Result<Option<Vec<u8>>> {
    let (Some((range, shape)), value_type) = (tensors.get(row), tensors.values.data_type()) else { return Ok(None) };
    let width = value_type
        .primitive_width()
        .ok_or_else(|| Error::invalid("only tensors of numbers can be written; cast it"))?;
    let kind = if value_type.is_floating() {
        'f'
    } else if value_type.is_signed_integer() {
        'i'
    } else {
        'u'
    };
    let sides: String = shape.iter().map(|side| format!("{side},")).collect();
    let header = format!("{{'descr': '<{kind}{width}', 'fortran_order': False, 'shape': ({sides})}}");
    let header = format!("{header:0$}\n", (header.len() + 11).next_multiple_of(64) - 11);
    let values = tensors.values.slice(range.start, range.len()).to_data().buffers()[0].clone();
    Ok(Some([b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &values].concat()))
}

/// The content of each row's member. A null has none.
fn contents(field: &Field, array: &ArrayRef) -> Result<Vec<Option<Vec<u8>>>> {
    let value_type = stored_type(field);
    if is_tensor(field) {
        let tensors = Tensors::new(field, array)?;
        return (0..array.len()).map(|row| npy(&tensors, row)).collect();
    }
    if value_type.is_binary() || value_type.is_string() || value_type.is_integer() {
        let array = if value_type.is_integer() { cast_exactly(array, &DataType::Utf8)? } else { array.clone() };
        let bytes = cast_exactly(&array, &DataType::LargeBinary)?;
        return Ok(bytes.as_binary::<i64>().iter().map(|bytes| bytes.map(<[u8]>::to_vec)).collect());
    }
    // Each line is an object whose one key is empty.
    let lines =
        WriteOptions::new(Format::Json).row_encoder()?.rows(&RecordBatch::try_from_iter([("", array.clone())])?)?;
    let values = lines.split(|&byte| byte == b'\n').take(array.len()).map(|line| &line[4..line.len() - 1]);
    Ok(values.map(|value| (value != b"null").then(|| value.to_vec())).collect())
}

fn entry(kind: EntryType, name: &[u8], content: &[u8], out: &mut Vec<u8>) {
    let (mut header, len) = (Header::new_gnu(), name.len().min(NAME_BYTES));
    header.as_old_mut().name[..len].copy_from_slice(&name[..len]);
    header.set_entry_type(kind);
    header.set_size(content.len() as u64);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    out.extend_from_slice(header.as_bytes());
    out.extend_from_slice(content);
    out.resize(out.len().next_multiple_of(BLOCK), 0);
}

/// The samples of one file.
struct SampleEncoder {
    /// The rows written to all files, so that the keys that are made differ between them.
    written: u64,
    keys: HashSet<u128>,
}

impl SampleEncoder {
    fn check_key(&mut self, key: Option<&str>) -> Result<String> {
        let is_plain =
            |part: &str| !["", ".."].contains(&part) && !part.contains(['\0', '\\']) && !part.starts_with("__");
        let is_fit =
            |key: &&str| key.split('/').all(is_plain) && key.rsplit('/').next().is_some_and(|last| !last.contains('.'));
        let rule = match key.filter(is_fit) {
            Some(key) if self.keys.insert(xxh3_128(key.as_bytes())) => return Ok(key.to_owned()),
            Some(_) => "is there twice",
            None => "must be a relative path with no dot in its last part",
        };
        let message = format!(
            "the key {:?} {rule}; correct it, or drop the column to number the samples",
            key.unwrap_or_default()
        );
        Err(Error::data(message).in_column(KEY).in_row(self.written))
    }
}

impl RowEncoder for SampleEncoder {
    fn trailer(&self) -> &[u8] {
        &END
    }

    fn rows(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let keys = batch.column_by_name(KEY).map(|keys| cast_exactly(keys, &DataType::Utf8)).transpose()?;
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).filter(|(field, _)| field.name() != KEY);
        let columns = columns.map(|(field, array)| {
            Ok((ending(field), contents(field, array).map_err(|error| error.in_column(field.name()))?))
        });
        let (columns, mut out) = (columns.collect::<Result<Vec<_>>>()?, Vec::new());
        for row in 0..batch.num_rows() {
            let key = match keys.as_ref().map(|keys| keys.as_string::<i32>()) {
                Some(keys) => self.check_key(keys.is_valid(row).then(|| keys.value(row)))?,
                None => format!("{:09}", self.written),
            };
            let before = out.len();
            for (ending, content) in columns.iter().filter_map(|(ending, all)| Some((ending, all[row].as_ref()?))) {
                let name = format!("{key}.{ending}");
                if name.len() > NAME_BYTES {
                    entry(EntryType::GNULongName, b"././@LongLink", format!("{name}\0").as_bytes(), &mut out);
                }
                entry(EntryType::Regular, name.as_bytes(), content, &mut out);
            }
            if out.len() == before {
                return Err(
                    Error::data("this row has only nulls, so it would be lost; filter it out").in_row(self.written)
                );
            }
            self.written += 1;
        }
        Ok(out)
    }
}
