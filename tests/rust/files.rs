//! Text formats, the writers and the command line, from Rust.

use std::process::Command;

use arrowfeed::{Compression, Dataset, ErrorKind, Format, OpenOptions, Result, WriteOptions};

use crate::support::{integers, numbers};

#[test]
fn an_option_settles_an_ambiguous_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("sales.csv");
    std::fs::write(&path, "day;price\r\n01/02/2024;1,5\r\n")?;
    let error = Dataset::open(&path).unwrap_err();
    assert_eq!((error.kind(), error.column()), (ErrorKind::Data, Some("day")));
    assert!(error.to_string().contains("line 2") && error.to_string().contains("day_first"));

    let sales = Dataset::open_with([&path], &OpenOptions::default().day_first(true))?;
    sales.write_jsonl(folder.path().join("sales.jsonl"))?;
    assert_eq!(std::fs::read_to_string(folder.path().join("sales.jsonl"))?, "{\"day\":\"2024-02-01\",\"price\":1.5}\n");
    Ok(())
}

#[test]
fn parts_of_every_format_read_back_in_order() -> Result<()> {
    let gzip = WriteOptions::new(Format::Json).compression(Compression::Gzip);
    for options in [Format::Parquet, Format::Arrow, Format::Csv].map(WriteOptions::new).into_iter().chain([gzip]) {
        let folder = tempfile::tempdir()?;
        let parts = folder.path().join("parts");
        assert_eq!(numbers(20_000).write(&parts, &options.clone().max_file_size(20_000))?, 20_000);
        assert!(parts.read_dir()?.count() > 1, "{options:?}");
        assert_eq!(integers(&Dataset::open(&parts)?.to_arrow()?, "n"), Vec::from_iter(0..20_000));
    }
    Ok(())
}

#[test]
fn the_binary_answers_queries_and_gives_exit_codes() -> Result<()> {
    let folder = tempfile::tempdir()?;
    numbers(10).write_parquet(folder.path().join("n.parquet"))?;
    let run = |arguments: &[&str]| {
        Command::new(env!("CARGO_BIN_EXE_arrowfeed")).args(arguments).current_dir(&folder).output()
    };
    assert_eq!(run(&["sql", "select sum(n) as total from data", "n.parquet", "--json"])?.stdout, b"{\"total\":45}\n");
    assert_eq!(run(&["head", "missing.csv"])?.status.code(), Some(1));
    assert_eq!(run(&["head"])?.status.code(), Some(2));
    Ok(())
}
