//! A table in memory whose rows each stand for a file, the content of which is its last column.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, RecordBatch, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::base::buffers::Pooled;
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::size;
use crate::base::workers::{Workers, share};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::open::listing::{Listed, MAX_POINTER_BYTES, refuse_pointers};
use crate::format::schema::LOCATION;
use crate::format::{Demand, Lookahead, MemorySource, Origin, Reader, Source, arrays};
use crate::storage::{self, Object};

const FILES_PER_TASK: usize = 1024;
/// A clone without Git LFS has pointers for all its files, so a few show it.
const MAX_POINTER_CHECKS: usize = 16;
const FILES_READ_AHEAD: f64 = 512.0;

pub(super) type Columns = Vec<(Field, ArrayRef)>;

pub(super) fn column(name: &str, values: impl Array + 'static) -> (Field, ArrayRef) {
    (Field::new(name, values.data_type().clone(), true), Arc::new(values))
}

pub(super) fn in_memory(columns: Columns, rows: usize) -> Result<MemorySource> {
    let (fields, columns): (Vec<_>, _) = columns.into_iter().unzip();
    let batch: RecordBatch = arrays::batch(&Arc::new(Schema::new(fields)), columns, rows)?;
    MemorySource::new(batch.schema(), vec![batch])
}

pub(super) struct MediaSource {
    schema: SchemaRef,
    notes: Arc<MemorySource>,
    /// There may be millions, so they lie in one buffer.
    paths: BinaryArray,
    sizes: Vec<u64>,
    /// One for each row, or none if the files are local.
    objects: Vec<Arc<Object>>,
    fingerprint: Fingerprint,
    format: &'static str,
    check: Check,
}

/// Is shown each file's row and content.
type Check = Box<dyn Fn(usize, &[u8]) -> Result<()> + Send + Sync>;

fn path_at(paths: &BinaryArray, row: usize) -> &Path {
    Path::new(OsStr::from_bytes(paths.value(row)))
}

impl MediaSource {
    /// Gives `path`, then `notes`, and then the files' bytes as `content`.
    pub(super) fn new(format: &'static str, files: &[Listed], notes: Columns, content: &str) -> Result<Self> {
        let objects: Vec<_> = files.iter().filter_map(|file| file.object.clone()).collect();
        if ![0, files.len()].contains(&objects.len()) {
            return Err(Error::invalid("some of these files are remote and some local; open them apart, and concat"));
        }
        let absolute = |Listed { path, .. }: &Listed| {
            if objects.is_empty() { std::path::absolute(path).in_file(path) } else { Ok(path.clone()) }
        };
        let absolute = files.iter().map(absolute).collect::<Result<Vec<_>>>()?;
        let paths =
            BinaryArray::from_iter_values(absolute.into_iter().map(|path| path.into_os_string().into_encoded_bytes()));
        let (mut sizes, mut fingerprint, listed) = (Vec::new(), Fingerprinter::new(format), paths.clone());
        let look = move |start: usize| {
            let stamp = |row| match path_at(&listed, row).metadata() {
                Ok(file) if file.is_file() => {
                    Ok((file.len(), file.ino(), file.mtime(), file.mtime_nsec(), file.ctime_nsec()))
                }
                Ok(_) => Err(Error::invalid("this is not a regular file; remove it").in_file(path_at(&listed, row))),
                Err(error) => Err(Error::from(error).in_file(path_at(&listed, row))),
            };
            (start..listed.len().min(start + FILES_PER_TASK)).map(stamp).collect::<Result<Vec<_>>>()
        };
        for stamps in Workers::current()?.map((objects.len()..paths.len()).step_by(FILES_PER_TASK), look) {
            let stamps = stamps?;
            sizes.extend(stamps.iter().map(|stamp| stamp.0));
            fingerprint.debug(stamps);
        }
        for object in &objects {
            sizes.push(object.size);
            fingerprint.part(object.fingerprint);
        }
        // Tiny images may be many, so only a few are looked at. Decoding finds any later pointer.
        let small = files.iter().zip(&sizes).filter(|(_, size)| **size <= MAX_POINTER_BYTES);
        refuse_pointers(small.map(|(file, _)| file).take(MAX_POINTER_CHECKS).collect())?;
        let lossy = |_| paths.iter().map(|path| path.map(String::from_utf8_lossy)).collect();
        let mut first = column("path", StringArray::try_from_binary(paths.clone()).unwrap_or_else(lossy));
        first.0.metadata_mut().insert(LOCATION, "true");
        let notes = Arc::new(in_memory([first].into_iter().chain(notes).collect(), paths.len())?);
        let schema = Schema::new(
            [&notes.schema().fields()[..], &[Arc::new(Field::new(content, DataType::Binary, true))]].concat(),
        );
        crate::format::schema::check_names(&schema)?;
        let fingerprint = fingerprint.part(notes.fingerprint()).finish();
        Ok(Self {
            schema: Arc::new(schema),
            notes,
            paths,
            sizes,
            objects,
            fingerprint,
            format,
            check: Box::new(|_, _| Ok(())),
        })
    }

    pub(super) fn checking(self, check: impl Fn(usize, &[u8]) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { check: Box::new(check), ..self }
    }

    fn is_content(&self, column: usize) -> bool {
        column + 1 == self.schema.fields().len()
    }
}

impl Source for MediaSource {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn len(&self) -> u64 {
        self.sizes.len() as u64
    }

    fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    fn describe(&self) -> String {
        format!("{} ({}, {})", size::counted(self.len(), "file"), self.format, size::bytes(self.stored_bytes()))
    }

    fn stored_bytes(&self) -> u64 {
        self.sizes.iter().sum()
    }

    fn column_bytes(&self, column: usize) -> u64 {
        if self.is_content(column) { self.stored_bytes() } else { self.notes.column_bytes(column) }
    }

    fn watch(&self) -> Option<&Arc<crate::format::Watch>> {
        None
    }

    fn origin(&self, row: u64) -> Origin<'_> {
        Origin { file: Some(path_at(&self.paths, row as usize)), row }
    }

    fn is_remote(&self) -> bool {
        !self.objects.is_empty()
    }

    fn explain(&self, columns: &[usize], _: Demand) -> Result<Vec<String>> {
        let way = |&column: &usize| if self.is_content(column) { "read from a file for each row" } else { "in memory" };
        Ok(columns.iter().map(way).map(str::to_owned).collect())
    }

    fn readers(self: Arc<Self>, columns: &[usize], demand: Demand) -> Result<Vec<Arc<dyn Reader>>> {
        let reader = |&column: &usize| match self.is_content(column) {
            true => Ok(Arc::clone(&self) as _),
            false => Ok(Arc::clone(&self.notes).readers(&[column], demand)?.remove(0)),
        };
        columns.iter().map(reader).collect()
    }
}

impl Reader for MediaSource {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        let sizes = || rows.iter().map(|&row| self.sizes[row as usize] as usize);
        let total = i32::try_from(sizes().sum::<usize>()).map_err(|_| Error::too_large())?;
        let mut all = Pooled::new(total as usize)?;
        let mut rest = all.bytes();
        let jobs = rows.iter().zip(sizes()).map(|(&row, size)| (row, rest.split_off_mut(..size).unwrap_or_default()));
        let read = |path: &Path, out: &mut [u8]| -> Result<()> {
            let mut file = File::open(path)?;
            if file.metadata()?.len() != out.len() as u64 {
                return Err(Error::new(
                    ErrorKind::Io,
                    "the file has changed since it was opened; open the dataset again",
                ));
            }
            Ok(file.read_exact(out)?)
        };
        let local = |(row, out): (u64, &mut [u8])| {
            read(path_at(&self.paths, row as usize), out)
                .and_then(|()| (self.check)(row as usize, out))
                .map_err(|error| self.origin(row).blame(error))
        };
        match self.is_remote() {
            true => {
                storage::fill(&mut jobs.map(|(row, out)| (&self.objects[row as usize], 0, out)).collect::<Vec<_>>())?
            }
            false => drop(share(jobs, local)?),
        }
        Ok(Arc::new(BinaryArray::try_new(OffsetBuffer::from_lengths(sizes()), all.finish(), None)?))
    }

    fn lookahead(&self) -> Option<Lookahead> {
        let share = (FILES_READ_AHEAD / self.len() as f64).min(1.0);
        Some(Lookahead { share, decodes: false, is_remote: self.is_remote() })
    }

    fn stage(self: Arc<Self>, rows: &Arc<[u64]>, _: usize) -> Result<Option<Arc<dyn Reader>>> {
        if self.is_remote() {
            let objects = rows.iter().map(|&row| &self.objects[row as usize]);
            return storage::prefetch(objects.map(|object| (Arc::clone(object), 0..object.size)).collect())
                .map(|()| None);
        }
        #[cfg(target_os = "linux")]
        for file in rows.iter().filter_map(|&row| File::open(path_at(&self.paths, row as usize)).ok()) {
            use std::os::fd::AsRawFd;
            crate::base::interrupt::check_cancelled()?;
            // SAFETY: the descriptor is open, and advice changes no data.
            unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_WILLNEED) };
        }
        Ok(None)
    }
}
