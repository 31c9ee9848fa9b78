//! The block device under everything that tickwell stores, and the [superblock] that roots a format on one.
//!
//! All I/O is in whole, aligned blocks, so that a torn write harms only what was being written. The trait and the
//! superblock need no `std`. With it there are Linux's files and partitions, and with `sim` a disk that fails.
#![cfg_attr(not(feature = "std"), no_std)]

mod device;
pub mod superblock;

pub use device::{BLOCK, Backend, Block, Disk, Extent, put, u32_at, u64_at};

#[cfg(feature = "std")]
mod host;
#[cfg(feature = "std")]
pub use host::*;

#[cfg(any(test, feature = "sim"))]
pub mod sim;
