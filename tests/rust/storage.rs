//! URLs from Rust, which needs no async runtime for them. The stores themselves are tested from Python.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use arrowfeed::{Dataset, ErrorKind, OpenOptions, Result};

use crate::support::{integers, numbers};

/// Gives the URL of a server that answers each request with the range of `content` that it asks for.
fn serve(content: Vec<u8>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(std::io::Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(range) = head.iter().find_map(|line| line.strip_prefix("range: bytes=")) else { continue };
            let (first, last) = range.split_once('-').unwrap();
            let body = &content[first.parse().unwrap()..=last.parse().unwrap()];
            let head = format!(
                "HTTP/1.1 206 Partial Content\r\nConnection: close\r\nContent-Range: bytes {range}/{}\r\n\
                 Content-Length: {}\r\n\r\n",
                content.len(),
                body.len()
            );
            let _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    Ok(url)
}

#[test]
fn a_url_gives_the_rows_of_its_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("n.parquet");
    numbers(20_000).write_parquet(&path)?;
    let remote = Dataset::open(format!("{}/n.parquet", serve(std::fs::read(&path)?)?))?;
    let expected = integers(&numbers(20_000).shuffle(0)?.to_arrow()?, "n");
    assert_eq!(integers(&remote.shuffle(0)?.to_arrow()?, "n"), expected);
    Ok(())
}

#[test]
fn the_value_of_an_option_is_never_shown() -> Result<()> {
    let options = OpenOptions::default().storage_option("pasword", "dummy-secret");
    let error = Dataset::open_with([format!("{}/n.parquet", serve(Vec::new())?)], &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("pasword"));
    assert!(!format!("{options:?} {error:?} {error}").contains("dummy-secret"));
    Ok(())
}
