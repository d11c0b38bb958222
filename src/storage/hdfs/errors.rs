//! The failures of HDFS in our words. The client tells them apart only by their text.

use std::io;
use std::time::Duration;

use crate::base::error::{Error, ErrorKind};

/// Marks an error of `object_store` as one from HDFS.
const STORE: &str = "HDFS";
const MAX_CAUSE_CHARS: usize = 300;

pub(super) fn failed(cause: impl std::error::Error + Send + Sync + 'static) -> object_store::Error {
    object_store::Error::Generic { store: STORE, source: Box::new(cause) }
}

pub(super) fn tagged(error: object_store::Error) -> object_store::Error {
    match error {
        object_store::Error::Generic { source, .. } => object_store::Error::Generic { store: STORE, source },
        other => failed(other),
    }
}

pub(super) fn timed_out(timeout: Duration) -> object_store::Error {
    failed(io::Error::other(format!("no answer in {} s", timeout.as_secs_f64())))
}

/// The first line, without the Java stack trace or the list of DataNodes that may follow it.
pub(super) fn cause(error: &object_store::Error) -> String {
    let text = std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string);
    let line = text.lines().next().unwrap_or_default();
    let line = line.split(": [DatanodeInfo").next().unwrap_or_default();
    let prefixes = ["RPC error: ", "IO error occurred while communicating with HDFS: "];
    let line = prefixes.iter().find_map(|prefix| line.strip_prefix(prefix)).unwrap_or(line);
    line.chars().take(MAX_CAUSE_CHARS).collect()
}

/// The error for the user, and whether it may pass with time. `None` if it is another store's.
pub(in crate::storage) fn explain(error: &object_store::Error) -> Option<(Error, bool)> {
    let object_store::Error::Generic { store: STORE, source } = error else { return None };
    let cause = cause(error);
    let has = |signs: &[&str]| signs.iter().any(|sign| cause.contains(sign));
    let lasting = |kind, message: String| Some((Error::new(kind, message), false));
    let passing = |message: String| Some((Error::new(ErrorKind::Io, message), true));
    let inner = source.downcast_ref::<object_store::Error>();

    // A range past the end is one of a file that has been replaced.
    if matches!(inner, Some(object_store::Error::NotFound { .. })) || has(&["FileNotFoundException", "Wanted range"]) {
        lasting(ErrorKind::NotFound, "no such file or folder; check the URL".to_owned())
    } else if has(&["ParentNotDirectoryException", "is not a directory"]) {
        lasting(ErrorKind::NotFound, "a part of this path is a file, not a folder; check the URL".to_owned())
    } else if has(&["must both be directories"]) {
        lasting(ErrorKind::Invalid, "a folder has this name; name a file, or remove the folder".to_owned())
    } else if has(&["AccessControlException", "AuthorizationException", "InvalidToken", "SASL ", "GSSAPI "]) {
        let remedy = "check the permissions, and HADOOP_USER_NAME or the Kerberos ticket";
        lasting(ErrorKind::Io, format!("access was denied ({cause}); {remedy}"))
    } else if has(&["QuotaExceededException"]) {
        lasting(ErrorKind::Io, format!("the folder is full ({cause}); raise its quota, or write elsewhere"))
    } else if has(&["SafeModeException", "StandbyException", "RetriableException", "NotReplicatedYetException"]) {
        passing(format!("the NameNode is not ready ({cause}); try later"))
    } else if has(&["data transfer error", "checksums", "could only be", "Failed to complete file"]) {
        passing(format!(
            "the DataNodes keep failing ({cause}); check that this machine reaches them, and run hdfs fsck on the file"
        ))
    } else if source.is::<io::Error>() || source.source().is_some_and(|inner| inner.is::<io::Error>()) {
        passing(format!(
            "HDFS cannot be reached ({cause}); check the NameNode's host and RPC port, and HADOOP_CONF_DIR"
        ))
    } else {
        lasting(ErrorKind::Io, format!("HDFS refused the request ({cause}); check the path and the cluster's logs"))
    }
}

pub(super) fn is_transient(error: &object_store::Error) -> bool {
    matches!(explain(error), Some((_, true)))
}
