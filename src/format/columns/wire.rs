//! Record batches as the bytes of one Arrow stream, to keep in a saved plan or to send to another process.

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

use crate::base::error::{Error, Result, catching};
use crate::format::arrays::batch_bytes;

pub(crate) fn encode(schema: &Schema, batches: &[RecordBatch]) -> Result<Vec<u8>> {
    let bytes = Vec::with_capacity(batches.iter().map(batch_bytes).sum::<usize>() + 4096);
    let mut writer = StreamWriter::try_new(bytes, schema)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.into_inner()?)
}

/// The batches share `bytes` where those are aligned.
pub(crate) fn decode(mut bytes: Buffer) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let damaged = |why: String| Error::data(format!("an Arrow table is damaged ({why})"));
    let (mut decoder, mut batches) = (StreamDecoder::new(), Vec::new());
    catching(damaged, || {
        while !bytes.is_empty() {
            batches.extend(decoder.decode(&mut bytes).map_err(|error| damaged(error.to_string()))?);
        }
        decoder.finish().map_err(|error| damaged(error.to_string()))
    })?;
    Ok((decoder.schema().ok_or_else(|| damaged("it has no schema".into()))?, batches))
}
