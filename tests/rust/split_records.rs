//! Parquet lists that continue from one page into the next. Older writers make them; today's do not.

use std::sync::Arc;

use arrowfeed::Dataset;
use arrowfeed::arrow::array::{AsArray, RecordBatch};
use arrowfeed::arrow::datatypes::Int32Type;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;

use crate::support::Random;

/// One-bit levels behind their length, as runs or as packed bits.
fn encode(levels: &[u8], packed: bool) -> Vec<u8> {
    let bytes: Vec<u8> = if packed {
        let bits = levels.chunks(8).map(|eight| eight.iter().rev().fold(0, |byte, bit| byte << 1 | bit));
        [(levels.len().div_ceil(8) << 1 | 1) as u8].into_iter().chain(bits).collect()
    } else {
        levels.chunk_by(u8::eq).flat_map(|run| [(run.len() << 1) as u8, run[0]]).collect()
    };
    [&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat()
}

fn write(rows: &[Vec<i32>], random: &mut Random) -> Vec<u8> {
    let mut entries: Vec<(u8, Option<i32>)> = Vec::new();
    for row in rows {
        entries.push((0, row.first().copied()));
        entries.extend(row.iter().skip(1).map(|&value| (1, Some(value))));
    }
    let mut chunk = TrackedWrite::new(Vec::new());
    let (mut pages, mut rest) = (SerializedPageWriter::new(&mut chunk), &entries[..]);
    while !rest.is_empty() {
        let page = rest.split_off(..rest.len().min(1 + random.below(12) as usize)).unwrap();
        let mut bytes = encode(&page.iter().map(|entry| entry.0).collect::<Vec<_>>(), random.below(2) == 0);
        bytes.extend(encode(&page.iter().map(|entry| u8::from(entry.1.is_some())).collect::<Vec<_>>(), false));
        bytes.extend(page.iter().filter_map(|entry| entry.1).flat_map(i32::to_le_bytes));
        let (size, num_values) = (bytes.len(), page.len() as u32);
        let (encoding, def_level_encoding, rep_level_encoding) = (Encoding::PLAIN, Encoding::RLE, Encoding::RLE);
        let page = Page::DataPage {
            buf: bytes.into(),
            num_values,
            encoding,
            def_level_encoding,
            rep_level_encoding,
            statistics: None,
        };
        pages.write_page(CompressedPage::new(page, size)).unwrap();
    }
    let chunk = bytes::Bytes::from(chunk.into_inner().unwrap());
    let schema = Arc::new(parse_message_type("message table { repeated int32 ids; }").unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let metadata = ColumnChunkMetaData::builder(file.schema_descr().column(0))
        .set_num_values(entries.len() as i64)
        .set_total_compressed_size(chunk.len() as i64)
        .set_total_uncompressed_size(chunk.len() as i64)
        .build()
        .unwrap();
    let (bytes_written, rows_written) = (chunk.len() as u64, rows.len() as u64);
    let closed = ColumnCloseResult {
        bytes_written,
        rows_written,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    let mut group = file.next_row_group().unwrap();
    group.append_column(&chunk, closed).unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

fn lists(batches: Vec<RecordBatch>) -> Vec<Vec<i32>> {
    let rows = batches.iter().flat_map(|batch| batch["ids"].as_list::<i32>().iter());
    rows.map(|row| row.unwrap().as_primitive::<Int32Type>().values().to_vec()).collect()
}

#[test]
fn any_rows_read_in_place_across_page_borders() -> arrowfeed::Result<()> {
    let folder = tempfile::tempdir()?;
    for seed in 0..10 {
        let (mut random, path) = (Random::new(seed), folder.path().join(format!("{seed}.parquet")));
        let row = |id: i32| (0..[0, 1, 3, 9, 40][random.below(5) as usize]).map(|place| id * 100 + place).collect();
        let rows: Vec<Vec<i32>> = (0..60).map(row).collect();
        std::fs::write(&path, write(&rows, &mut random))?;
        let dataset = Dataset::open(&path)?;
        assert_eq!(lists(dataset.to_arrow()?), rows);
        let singles = (0..60).map(|row| vec![row]);
        for indices in singles.chain((0..20).map(|_| (0..60).filter(|_| random.below(4) == 0).collect())) {
            let expected: Vec<_> = indices.iter().map(|&row| rows[row as usize].clone()).collect();
            assert_eq!(lists(dataset.gather(indices)?.to_arrow()?), expected, "seed {seed}");
        }
    }
    Ok(())
}
