//! Which import brought a file. It is stored as one number, which is 0 for a file that was written at run time.
//!
//! The high bits tell one source and destination from another. The low bits are the key of the source folder's
//! name, by which its files may still refer to each other.

use crate::text::{HASH_BITS, Name};

const NAME_MASK: u64 = (1 << HASH_BITS) - 1;

/// From the digest of a source's path and its destination, and the source's name.
pub(crate) fn new(digest: u64, name: &str) -> u64 {
    (digest & !NAME_MASK | u64::from(Name::Target.key(name)) & NAME_MASK).max(1)
}

pub(crate) fn is_same(a: u64, b: u64) -> bool {
    a != 0 && a >> HASH_BITS == b >> HASH_BITS
}

pub(crate) fn was_named(origin: u64, name: &str) -> bool {
    origin == new(origin, name)
}
