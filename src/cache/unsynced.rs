//! Entries that are published before the disk has them.
//!
//! Waiting for the disk can take longer than making an entry, and the kernel soon writes it anyway. But a power cut
//! before then leaves zeros. So the files carry checksums until the next reader has verified them and waited instead.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crc_fast::{CrcAlgorithm, Digest};
use parking_lot::Mutex;

pub(super) const CHECKSUMS: &str = "unsynced.json";
/// Bounds what the next reader has to verify.
const MAX_BYTES: u64 = 1 << 30;

type Checksums = BTreeMap<String, u64>;

pub(super) fn digest() -> Digest {
    Digest::new(CrcAlgorithm::Crc32Iscsi)
}

/// The files of a draft that were not waited for, and their size in all.
#[derive(Default)]
pub(super) struct Unsynced(Mutex<(Checksums, u64)>);

impl Unsynced {
    /// False if the file has to be synced after all.
    pub(super) fn add(&self, file: &Path, digest: &Digest) -> bool {
        let (checksums, bytes) = &mut *self.0.lock();
        let has_room = *bytes + digest.get_amount() <= MAX_BYTES;
        if has_room {
            *bytes += digest.get_amount();
            checksums.insert(file.file_name().unwrap_or_default().to_string_lossy().into_owned(), digest.finalize());
        }
        has_room
    }

    pub(super) fn record_in(&self, folder: &Path) -> io::Result<()> {
        let mut file = File::create(folder.join(CHECKSUMS))?;
        file.write_all(&serde_json::to_vec(&self.0.lock().0)?).and_then(|()| file.sync_data())
    }
}

/// Whether an entry's files are as they were written. If so, they are on the disk from now on.
pub(super) fn is_whole(folder: &Path) -> bool {
    let list = match fs::read(folder.join(CHECKSUMS)) {
        Err(error) => return error.kind() == io::ErrorKind::NotFound,
        Ok(list) => list,
    };
    let settle = |(name, checksum): (String, u64)| {
        let (file, mut digest) = (File::open(folder.join(name))?, digest());
        io::copy(&mut io::BufReader::with_capacity(256 << 10, &file), &mut digest)?;
        file.sync_data().map(|()| digest.finalize() == checksum)
    };
    let is_whole = serde_json::from_slice::<Checksums>(&list)
        .is_ok_and(|checksums| checksums.into_iter().all(|file| settle(file).unwrap_or(false)));
    if is_whole {
        // A cache that may only be read is verified each time.
        let _ = fs::remove_file(folder.join(CHECKSUMS));
    }
    is_whole
}
