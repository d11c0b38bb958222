//! Record formats, from Rust.

use arrowfeed::{Compression, Dataset, ErrorKind, Format, OpenOptions, Result, WriteOptions};

use crate::support::{epoch, integers, numbers};

#[test]
fn written_shards_shuffle_as_their_source_does() -> Result<()> {
    let expected = integers(&epoch(&numbers(2000).shuffle(3)?, 64, 1, 1), "n");
    let gzip = WriteOptions::new(Format::TfRecord).compression(Compression::Gzip);
    let cases =
        [(WriteOptions::new(Format::TfRecord), "n"), (gzip, "n"), (WriteOptions::new(Format::WebDataset), "n.cls")];
    for (options, column) in cases {
        let folder = tempfile::tempdir()?;
        let parts = folder.path().join("parts");
        assert_eq!(numbers(2000).write(&parts, &options.max_file_size(40_000))?, 2000);
        for mmap in [true, false] {
            let records = Dataset::open_with([&parts], &OpenOptions::default().mmap(mmap))?;
            assert_eq!(integers(&epoch(&records.shuffle(3)?, 64, 2, 1), column), expected);
        }
    }
    Ok(())
}

#[test]
fn a_wrong_checksum_names_file_row_and_byte() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("n.tfrecord");
    numbers(3).write_tfrecord(&path)?;
    let mut bytes = std::fs::read(&path)?;
    let size = bytes.len() / 3;
    bytes[2 * size - 5] ^= 1;
    std::fs::write(&path, bytes)?;
    let error = Dataset::open(&path)?.to_arrow().unwrap_err();
    assert_eq!((error.kind(), error.file(), error.row()), (ErrorKind::Data, path.to_str(), Some(1)));
    assert!(error.to_string().contains(&format!("at byte {size}")), "{error}");
    Ok(())
}
