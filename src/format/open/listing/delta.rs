//! The log of a Delta table, replayed from its last checkpoint to find the files of its latest version.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use arrow::json::LineDelimitedWriter;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::{Listed, refuse_pointers};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::storage::at_once;

/// The features that leave the files readable as they are, or whose use shows in the log and is refused there.
const HARMLESS_FEATURES: [&str; 6] =
    ["columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck"];
const CHECKPOINT_COLUMNS: [&str; 6] =
    ["add.path", "add.partitionValues", "add.deletionVector", "metaData.configuration", "protocol", "sidecar.path"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    add: Option<DataFile>,
    remove: Option<DataFile>,
    meta_data: Option<Value>,
    protocol: Option<Value>,
    sidecar: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DataFile {
    path: String,
    partition_values: Option<Map<String, Value>>,
    deletion_vector: Option<IgnoredAny>,
}

fn unsupported(what: &str) -> Error {
    Error::invalid(format!(
        "this Delta table uses {what}, which cannot be read; read it with Spark or deltalake, and pass the result to from_arrow or write it as Parquet"
    ))
}

/// The parts of the last whole checkpoint, and the commits after it.
fn replayed(log: &[Listed]) -> Result<Vec<&Listed>> {
    let (mut commits, mut checkpoints) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    let mut latest = 0_u64;
    for file in log {
        let name = file.name();
        let parts: Vec<_> = name.split('.').collect();
        let Ok(version) = parts[0].parse::<u64>() else { continue };
        match parts[1..] {
            ["json"] => _ = commits.insert(version, file),
            ["checkpoint", "parquet"] => checkpoints.entry((version, 1)).or_default().push(file),
            ["checkpoint", _, count, "parquet"] => {
                checkpoints.entry((version, count.parse::<usize>().unwrap_or(0))).or_default().push(file);
            }
            _ => continue,
        }
        latest = latest.max(version);
    }
    let checkpoint = checkpoints.into_iter().rfind(|((_, count), parts)| parts.len() == *count);
    let (first, mut files) =
        checkpoint.map_or((0, Vec::new()), |((version, _), parts)| (version.saturating_add(1), parts));
    for version in first..=latest {
        let missing = || {
            Error::data(format!(
                "the Delta log lacks {version:020}.json, and has no classic checkpoint after it; copy the whole _delta_log, or read the table with Spark"
            ))
        };
        files.push(*commits.get(&version).ok_or_else(missing)?);
    }
    Ok(files)
}

/// A checkpoint has a row for each action, so it becomes the JSON Lines of a commit.
fn checkpoint_as_json(bytes: Vec<u8>) -> Result<Vec<u8>> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(bytes))?;
    let columns = ProjectionMask::columns(builder.parquet_schema(), CHECKPOINT_COLUMNS);
    let mut writer = LineDelimitedWriter::new(Vec::new());
    for batch in builder.with_projection(columns).build()? {
        writer.write(&batch?)?;
    }
    Ok(writer.into_inner())
}

fn actions(file: &Listed) -> Result<Vec<Action>> {
    let bytes = file.read()?;
    let json = if file.has_extension("parquet") { checkpoint_as_json(bytes) } else { Ok(bytes) };
    let parse = |json: Vec<u8>| {
        let actions = serde_json::Deserializer::from_slice(&json).into_iter().collect::<Result<Vec<Action>, _>>();
        actions.map_err(|error| Error::data(format!("this part of a Delta log is damaged ({error}); copy it again")))
    };
    json.and_then(parse).or_else(|error| refuse_pointers(vec![file]).and(Err(error)))
}

fn live_files(table: &Path, log: &[Listed]) -> Result<HashMap<PathBuf, DataFile>> {
    let place = |file: &DataFile| table.join(&*percent_encoding::percent_decode_str(&file.path).decode_utf8_lossy());
    let (mut live, mut metadata, mut protocol) = (HashMap::<PathBuf, DataFile>::new(), Value::Null, Value::Null);
    for commit in at_once(replayed(log)?, |file| actions(file).in_file(&file.path))? {
        // One commit may remove a file and add it again, in either order.
        for removed in commit.iter().filter_map(|action| action.remove.as_ref()) {
            live.remove(&place(removed));
        }
        for action in commit {
            if action.sidecar.is_some() {
                return Err(unsupported("V2 checkpoints"));
            }
            live.extend(action.add.map(|file| (place(&file), file)));
            metadata = action.meta_data.unwrap_or(metadata);
            protocol = action.protocol.unwrap_or(protocol);
        }
    }
    let mut features = protocol["readerFeatures"].as_array().into_iter().flatten().filter_map(Value::as_str);
    if let Some(feature) = features.find(|feature| !HARMLESS_FEATURES.contains(feature)) {
        return Err(unsupported(&format!("the feature {feature}")));
    }
    let mapping = metadata["configuration"]["delta.columnMapping.mode"].as_str();
    let uses = [
        (protocol["minReaderVersion"].as_u64() > Some(3), "a reader version above 3"),
        (mapping.is_some_and(|mode| mode != "none"), "column mapping"),
        (live.values().any(|file| file.deletion_vector.is_some()), "deletion vectors"),
        (live.values().any(|file| file.path.starts_with('/') || file.path.contains(":/")), "files outside its folder"),
    ];
    uses.into_iter().find(|(is_used, _)| *is_used).map_or(Ok(live), |(_, what)| Err(unsupported(what)))
}

/// Of the `files` in `table`, keeps those of its latest version. All that lie in the folder `opened` must be there.
pub(super) fn keep_live_files(
    table: &Path,
    log: &[Listed],
    files: &mut Vec<Listed>,
    opened: Option<&Path>,
) -> Result<()> {
    let mut live = live_files(table, log)?;
    // A subfolder that is no partition and holds no live file, such as an export, is not the table's.
    if let Some(top) = opened.and_then(|folder| folder.strip_prefix(table).ok()?.iter().next())
        && !top.as_encoded_bytes().contains(&b'=')
        && !live.keys().any(|path| path.starts_with(table.join(top)))
    {
        return Ok(());
    }
    let is_whole = opened.is_some_and(|folder| table.starts_with(folder));
    files.retain_mut(|file| {
        let Some(added) = live.remove(&file.path) else { return !file.path.starts_with(table) };
        // Only the log need hold the values of the partition columns.
        for (name, value) in added.partition_values.into_iter().flatten().filter(|_| is_whole) {
            if let Some(value) = value.as_str().filter(|_| file.keys.iter().all(|key| key.0 != name)) {
                file.keys.push((name, value.to_owned()));
            }
        }
        true
    });
    if let Some(missing) = live.keys().filter(|path| opened.is_some_and(|folder| path.starts_with(folder))).min() {
        let message = "the Delta log lists this, but it is not there; copy the table again";
        return Err(Error::new(ErrorKind::NotFound, message).in_file(missing));
    }
    if files.is_empty() {
        let message = "the latest version of this Delta table has no file there; check the path or pattern";
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    Ok(())
}
