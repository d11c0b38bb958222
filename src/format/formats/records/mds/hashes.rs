//! The hashes that an index states of its shards.

use std::collections::BTreeMap;

use sha2::digest::DynDigest;
use xxhash_rust::xxh3::Xxh3;
use xxhash_rust::xxh32::Xxh32;
use xxhash_rust::xxh64::Xxh64;

/// By the names of `hashlib` and `xxhash`, the quickest first.
const ALGORITHMS: [&str; 17] = [
    "xxh3_128", "xxh128", "xxh3_64", "xxh64", "xxh32", "sha1", "sha256", "sha224", "blake2b", "sha512", "sha384",
    "md5", "blake2s", "sha3_224", "sha3_256", "sha3_384", "sha3_512",
];

pub(super) enum Hasher {
    Xxh32(Xxh32),
    Xxh64(Xxh64),
    /// XXH3, with the number of bits of its digest.
    Xxh3(Box<Xxh3>, u32),
    Cryptographic(Box<dyn DynDigest>),
}

impl Hasher {
    /// For the quickest of the stated hashes that is known, with its name and its value.
    pub(super) fn for_one_of(stated: &BTreeMap<String, String>) -> Option<(Self, &str, &str)> {
        let (name, value) = ALGORITHMS.into_iter().find_map(|name| stated.get_key_value(name))?;
        let hasher = match name.as_str() {
            "xxh32" => Self::Xxh32(Xxh32::new(0)),
            "xxh64" => Self::Xxh64(Xxh64::new(0)),
            "xxh3_64" => Self::Xxh3(Box::default(), 64),
            "xxh3_128" | "xxh128" => Self::Xxh3(Box::default(), 128),
            "sha1" => Self::Cryptographic(Box::<sha1::Sha1>::default()),
            "sha224" => Self::Cryptographic(Box::<sha2::Sha224>::default()),
            "sha256" => Self::Cryptographic(Box::<sha2::Sha256>::default()),
            "sha384" => Self::Cryptographic(Box::<sha2::Sha384>::default()),
            "sha512" => Self::Cryptographic(Box::<sha2::Sha512>::default()),
            "sha3_224" => Self::Cryptographic(Box::<sha3::Sha3_224>::default()),
            "sha3_256" => Self::Cryptographic(Box::<sha3::Sha3_256>::default()),
            "sha3_384" => Self::Cryptographic(Box::<sha3::Sha3_384>::default()),
            "sha3_512" => Self::Cryptographic(Box::<sha3::Sha3_512>::default()),
            "blake2b" => Self::Cryptographic(Box::<blake2::Blake2b512>::default()),
            "blake2s" => Self::Cryptographic(Box::<blake2::Blake2s256>::default()),
            _ => Self::Cryptographic(Box::<md5::Md5>::default()),
        };
        Some((hasher, name, value))
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Xxh32(hasher) => hasher.update(bytes),
            Self::Xxh64(hasher) => hasher.update(bytes),
            Self::Xxh3(hasher, _) => hasher.update(bytes),
            Self::Cryptographic(hasher) => hasher.update(bytes),
        }
    }

    pub(super) fn hex_digest(self) -> String {
        match self {
            Self::Xxh32(hasher) => format!("{:08x}", hasher.digest()),
            Self::Xxh64(hasher) => format!("{:016x}", hasher.digest()),
            Self::Xxh3(hasher, 64) => format!("{:016x}", hasher.digest()),
            Self::Xxh3(hasher, _) => format!("{:032x}", hasher.digest128()),
            Self::Cryptographic(hasher) => hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect(),
        }
    }
}
