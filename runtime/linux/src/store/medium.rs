//! The store's disks, for the memory filesystem, which keeps a format of its own on one.

use std::path::Path;

pub use super::disk::{BLOCK, Backend, Blocks, Disk, Extent, write_all};
use super::error::{Cause, StoreError};
pub use super::file::Access;
use super::file::{FileDisk, Tuning};

/// Opens a file or a partition. `None` if another writer has it.
pub fn open(path: &Path, access: Access) -> Result<Option<Box<dyn Disk>>, StoreError> {
    match Tuning::from_environment().and_then(|tuning| FileDisk::open(path, access, tuning)) {
        Ok(disk) => Ok(Some(Box::new(disk))),
        Err(Cause::Locked) => Ok(None),
        Err(cause) => Err(cause.at(path)),
    }
}
