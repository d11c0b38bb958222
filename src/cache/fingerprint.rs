//! Names for results, derived from everything that could change them.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use xxhash_rust::xxh3::Xxh3;

/// Raise this when the layout or meaning of anything cached changes: older entries then go unused.
const FORMAT_VERSION: u64 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint {
    value: u128,
    /// False if it stands for something that only this run can recognise, such as a closure.
    lasting: bool,
}

impl Fingerprint {
    /// A fingerprint that equals no other.
    pub(crate) fn unique() -> Self {
        let random = || u128::from(RandomState::new().hash_one((std::process::id(), std::time::Instant::now())));
        Self { value: random() << 64 | random(), lasting: false }
    }

    /// The same name, for what is removed once no process uses it.
    pub(crate) fn temporary(self) -> Self {
        Self { lasting: false, ..self }
    }

    pub(crate) fn is_lasting(self) -> bool {
        self.lasting
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.value)
    }
}

pub(crate) struct Fingerprinter {
    hasher: Xxh3,
    lasting: bool,
}

impl Fingerprinter {
    pub(crate) fn new(purpose: &str) -> Self {
        let mut new = Self { hasher: Xxh3::new(), lasting: true };
        new.number(FORMAT_VERSION).bytes(env!("CARGO_PKG_VERSION")).bytes(purpose);
        new
    }

    pub(crate) fn number(&mut self, number: u64) -> &mut Self {
        self.hasher.update(&number.to_le_bytes());
        self
    }

    /// The length goes in too, so that `"ab", "c"` differs from `"a", "bc"`.
    pub(crate) fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.number(bytes.as_ref().len() as u64).hasher.update(bytes.as_ref());
        self
    }

    pub(crate) fn debug(&mut self, value: impl fmt::Debug) -> &mut Self {
        self.bytes(format!("{value:?}"))
    }

    pub(crate) fn part(&mut self, part: Fingerprint) -> &mut Self {
        self.lasting &= part.lasting;
        self.bytes(part.value.to_le_bytes())
    }

    pub(crate) fn finish(&self) -> Fingerprint {
        Fingerprint { value: self.hasher.digest128(), lasting: self.lasting }
    }
}

impl std::io::Write for Fingerprinter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.hasher.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
