//! The memory filesystem that an image carries, as a last partition.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use tickwell_bundle::text::size_bytes;
use tickwell_fs::{Address, Client, Grep, Request, Session};

use crate::disk::{IMAGE_BYTES, MIB};
use crate::error::{Error, Result};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Preload {
    /// A memory filesystem to carry: its volume, or the store that it lies beside
    #[arg(long, value_name = "PATH")]
    fs: Option<PathBuf>,
    /// The room for it [default: twice its volume]
    #[arg(long, value_name = "SIZE", value_parser = size_bytes, requires = "fs")]
    fs_size: Option<u64>,
}

impl Preload {
    /// The volume's bytes and its partition's size, which is 0 if there is to be none.
    pub fn volume(&self) -> Result<(Vec<u8>, u64)> {
        let Some(path) = &self.fs else { return Ok((Vec::new(), 0)) };
        let address = Address::new(Some(path.clone()), None, None).map_err(Error::new)?;
        let missing = || Error::at(path, "it has no filesystem; make one with `tickwell fs import`");
        let (mut copy, mut bytes) = (tempfile::NamedTempFile::new()?, Vec::new());
        File::open(address.volume().ok_or_else(missing)?)?.take(IMAGE_BYTES).read_to_end(&mut bytes)?;
        io::copy(&mut &bytes[..], &mut copy)?;

        // The copy is checked, since the original may be changing. Counting lines reads every file.
        let mut client = Client::brief(
            Address::new(None, None, Some(copy.path().into())).map_err(Error::new)?,
            &Session::default(),
        )
        .map_err(Error::new)?;
        let read = client.call(&Request::Grep(Grep { count: true, quiet: true, ..Grep::default() }), &[]);
        if !read.is_ok_and(|reply| !reply.has_failed) {
            return Err(Error::at(
                path,
                "its filesystem is damaged, or was being changed; try again, or import anew",
            ));
        }
        match (self.fs_size, bytes.len() as u64) {
            (Some(size), needed) if size < needed => {
                Err(Error::new(format!("--fs-size is too small: the filesystem needs {needed} bytes")))
            }
            (size, needed) => Ok((bytes, size.unwrap_or(MIB.max(2 * needed)))),
        }
    }
}
