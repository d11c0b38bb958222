//! The arrays of each file, and the columns that they make.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field};

use crate::base::error::{Error, InFile, Result};
use crate::base::workers::Workers;
use crate::cache::Fingerprint;
use crate::format::files::Files;
use crate::format::files::copies::{Copies, rewrite};
use crate::ops::tensor;
use crate::ops::volume::npy::Header;
use crate::ops::volume::npz::{self, Member};

/// The column of an `.npy` file.
const UNNAMED: &str = "array";

#[derive(Clone)]
pub(super) struct Array {
    pub(super) member: Member,
    pub(super) header: Header,
    verified: Arc<OnceLock<()>>,
}

impl Array {
    /// Checks it against its checksum, the first time.
    pub(super) fn verify(&self, files: &Files, file: usize) -> Result<()> {
        if self.member.plain.is_some() && self.verified.get().is_none() {
            // No row of it can be trusted, so none may be skipped or replaced in silence.
            self.member.verify(&files.bytes(file)?).map_err(Error::fatal).in_file(files.path(file))?;
            self.verified.get_or_init(|| ());
        }
        Ok(())
    }

    pub(super) fn bytes(&self) -> usize {
        self.header.width * self.header.shape.iter().product::<usize>()
    }
}

fn name_of(member: &Member) -> &str {
    member.name.as_deref().unwrap_or(UNNAMED)
}

/// The fields of records count as arrays. The headers in an archive wait, since an unwanted one may be refused.
fn members(bytes: &[u8]) -> Result<Vec<(Member, Option<Header>)>> {
    match &npz::members(bytes)?[..] {
        [whole @ Member { name: None, .. }] => {
            let field = |(name, header)| (Member { name, ..whole.clone() }, Some(header));
            Ok(Header::of_fields(bytes, bytes.len())?.into_iter().map(field).collect())
        }
        several => Ok(several.iter().map(|member| (member.clone(), None)).collect()),
    }
}

fn of_file(bytes: &[u8], names: &[String], needs_all: bool) -> Result<Vec<Array>> {
    let members = members(bytes)?;
    let present: Vec<_> = members.iter().map(|(member, _)| name_of(member)).collect();
    let differs =
        || Error::invalid(format!("this file has the arrays {present:?}, not {names:?}; choose with arrays="));
    let array = |name: &String| {
        let (member, header) = members.iter().find(|(member, _)| name_of(member) == name).ok_or_else(differs)?;
        let header = header.clone().map_or_else(|| member.header(bytes), Ok)?;
        Ok(Array { header, member: member.clone(), verified: Arc::default() })
    };
    if needs_all && members.len() != names.len() { Err(differs()) } else { names.iter().map(array).collect() }
}

/// For each file, the arrays of these names, or else of those in the first file.
pub(super) fn find(files: &Arc<Files>, stated: Option<&[String]>) -> Result<Vec<Vec<Array>>> {
    let names = match stated {
        Some([]) => return Err(Error::invalid("arrays= must name at least one")),
        Some(names) => names.to_vec(),
        None => members(&files.bytes(0)?)
            .in_file(files.path(0))?
            .iter()
            .map(|member| name_of(&member.0).to_owned())
            .collect(),
    };
    let (all, files, needs_all) = (0..files.len(), Arc::clone(files), stated.is_none());
    let read = move |file: usize| of_file(&files.bytes(file)?, &names, needs_all).in_file(files.path(file));
    Workers::current()?.map(all, read).collect()
}

fn check_rows(arrays: &[Array]) -> Result<()> {
    let rows = |array: &Array| array.header.shape.first().copied();
    if arrays.iter().all(|array| rows(array).is_some() && rows(array) == rows(&arrays[0])) {
        return Ok(());
    }
    let shapes: Vec<_> =
        arrays.iter().map(|array| format!("{} {:?}", name_of(&array.member), array.header.shape)).collect();
    Err(Error::invalid(format!(
        "the arrays {} have no first axis in common; choose some with arrays=, or pass per_file=True",
        shapes.join(", ")
    )))
}

fn field(files: &Files, arrays: &[Vec<Array>], column: usize, per_file: bool) -> Result<Field> {
    let (Array { member, header: first, .. }, skipped) = (&arrays[0][column], usize::from(!per_file));
    let (name, mut sides) = (name_of(member), first.shape[skipped..].iter().copied().map(Some).collect::<Vec<_>>());
    for (file, Array { header, .. }) in arrays.iter().map(|in_file| &in_file[column]).enumerate() {
        let remedy = if header.data_type != first.data_type || header.shape.len() != first.shape.len() {
            "open them apart, or save them alike"
        } else if !per_file && header.shape[1..] != first.shape[1..] {
            "if each file is one sample, pass per_file=True"
        } else {
            sides
                .iter_mut()
                .zip(&header.shape[skipped..])
                .for_each(|(side, &length)| *side = side.filter(|&side| side == length));
            continue;
        };
        let [here, other] = [header, first].map(|here| format!("{} {:?}", here.data_type, here.shape).to_lowercase());
        let message = format!("this is {here}, but {} has {other}; {remedy}", files.path(0).display());
        return Err(Error::invalid(message).in_file(files.path(file)).in_column(name));
    }
    let made = match &first.data_type {
        scalar if sides.is_empty() => Ok(Field::new(name, scalar.clone(), true)),
        _ if !first.is_number() => Err(Error::invalid("a row cannot be several texts; leave this out with arrays=")),
        DataType::Boolean => tensor::field(name, DataType::UInt8, &sides, ""),
        number => tensor::field(name, number.clone(), &sides, ""),
    };
    made.map_err(|error| error.in_file(files.path(0)).in_column(name))
}

pub(super) fn fields(files: &Files, arrays: &[Vec<Array>], per_file: bool) -> Result<Vec<Field>> {
    for (file, in_file) in arrays.iter().enumerate().filter(|_| !per_file) {
        check_rows(in_file).in_file(files.path(file))?;
    }
    (0..arrays[0].len()).map(|column| field(files, arrays, column, per_file)).collect()
}

/// Replaces each compressed file by a copy with its arrays one after another, and says so in `arrays`.
pub(super) fn unpack(files: Arc<Files>, arrays: &mut [Vec<Array>], identity: Fingerprint) -> Result<Arc<Files>> {
    let is_packed = |in_file: &Vec<Array>| in_file.iter().any(|array| array.member.deflated.is_some());
    let (changed, packed): (Vec<_>, _) =
        ((0..arrays.len()).filter(|&file| is_packed(&arrays[file])).collect(), arrays.to_vec());
    for &file in &changed {
        let mut start = 0;
        for Array { member, .. } in &mut arrays[file] {
            (member.stored, member.deflated) = (start..start + member.size, None);
            start += member.size;
        }
    }
    let inflate = move |file: usize, bytes: &[u8], out: &mut dyn Write| {
        packed[file].iter().try_for_each(|array| array.member.unpack(bytes, out))
    };
    rewrite(files, ("Decompressing", identity), changed, Copies::Kept, inflate)
}
