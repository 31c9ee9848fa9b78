//! Writing an image to a card or disk.
//!
//! Everything that can be refused is refused by [`Flash::prepare`], which writes nothing.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use tickwell_bundle::text::size_text;
use tickwell_firmware::update::{MAY_BE_BACK, Package, Phase};

use crate::board::{StateCopy, open_disk, open_file, rescue};
use crate::disk::{Disk, IMAGE_BYTES, MIB, SECTOR, fit_table, is_table_whole};
use crate::error::{Error, Result, at};
use crate::machine::Machine;
use crate::observer::Observer;

/// Flushed one by one, so that progress is the card's and not the page cache's.
const CHUNK_BYTES: usize = 4 << 20;

/// What to flash, and onto what.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct FlashOptions {
    /// An image that `tickwell image build` wrote
    pub image: PathBuf,
    /// The whole disk, such as /dev/sdb, or a file that stands for one
    pub device: PathBuf,
    /// Keep the state that the disk holds now
    #[arg(long)]
    keep_state: bool,
    /// Start from this state: the copy that a failed flash left, or one from `image show --save-state`
    #[arg(long, value_name = "FILE", conflicts_with = "keep_state")]
    restore_state: Option<PathBuf>,
}

/// A flash that is ready to be written.
pub struct Flash<'a> {
    options: &'a FlashOptions,
    device: File,
    len: u64,
    make: String,
    image: Vec<u8>,
    /// The state that is taken from the disk, which the flash must not lose.
    kept_state: Option<Vec<u8>>,
    /// The app and the board, in words.
    pub title: String,
}

impl<'a> Flash<'a> {
    /// Checks the image, the disk and the state, and holds the disk.
    pub fn prepare(options: &'a FlashOptions, observer: &dyn Observer) -> Result<Self> {
        let FlashOptions { image: from, device: to, keep_state, restore_state } = options;
        let source = open_disk(from, false)?;
        let slots = source.slots().map_err(at(from))?;
        let damaged = |error| Error::at(from, format!("its app is unusable ({error}); build it again"));
        let (package, make) = (slots.package(slots.active()).map_err(damaged)?, vet(to)?);
        let mut device = open_file(to, true)?;
        let (len, needed) = (device.seek(SeekFrom::End(0))?, source.layout.len());
        // An empty file has no size to keep.
        let len = if len == 0 && device.metadata()?.is_file() { needed } else { len };
        if len < needed {
            return Err(Error::at(to, format!("it has {len} bytes, and the image needs {needed}")));
        }
        let mut image = vec![0; needed as usize];
        source.file.read_exact_at(&mut image, 0).map_err(at(from))?;
        if !is_table_whole(&image) {
            return Err(Error::at(from, "its partition table is damaged; build it again"));
        }
        let state = match restore_state {
            Some(path) => Some(fitted(saved_state(path)?, path, "--restore-state", &source, &package)?),
            None if *keep_state => {
                Some(fitted(held_state(to, &device, observer)?, to, "--keep-state", &source, &package)?)
            }
            None => None,
        };
        // The undo partition too, in case the image was switched off during a trial.
        for place in &source.layout.parts[4..] {
            let partition = &mut image[place.start as usize..place.end as usize];
            partition.iter_mut().zip(state.iter().flatten()).for_each(|(to, from)| *to = *from);
        }
        let title = format!("{} for {}", package.bundle()?.name(), source.settings.board);
        Ok(Self { options, device, len, make, image, kept_state: state.filter(|_| *keep_state), title })
    }

    /// What is about to be lost, in a few lines.
    pub fn losses(&self) -> String {
        let (path, size) = (self.options.device.display(), size_text(self.len));
        let (contents, but) = (
            contents(&self.device).join("\n  "),
            if self.options.keep_state { ", but for its state" } else { "" },
        );
        format!("{path} is {}, of {size}, and holds\n  {contents}\nAll of it will be erased{but}.", self.make)
    }

    /// Writes the disk, and reads it back.
    pub fn write(self, observer: &dyn Observer) -> Result {
        let rescue = self.kept_state.as_deref().map(rescue).transpose()?;
        if let Some(path) = &rescue {
            observer
                .note(&format!("if this is cut short, flash again with --restore-state {}", path.display()));
        }
        write(&self.device, self.image, self.len / SECTOR * SECTOR, observer).map_err(|error| {
            let remedy =
                rescue.as_ref().map(|path| format!("; give --restore-state {} then", path.display()));
            let why =
                format!("{error}; it will not boot until it is flashed again{}", remedy.unwrap_or_default());
            Error::at(&self.options.device, why)
        })?;
        rescue.iter().for_each(|path| _ = fs::remove_file(path));
        Ok(())
    }
}

/// What kind of disk it is, if it may be flashed.
fn vet(device: &Path) -> Result<String> {
    let missing =
        |error| Error::at(device, format!("{error}; `lsblk` lists the disks, and a file must exist already"));
    let (found, machine) = (fs::metadata(device).map_err(missing)?, Machine(Path::new("/")));
    let verdict = if found.file_type().is_block_device() {
        machine.vet_device(&format!("{}:{}", libc::major(found.rdev()), libc::minor(found.rdev())))
    } else {
        machine.vet_file(&device.canonicalize()?)
    };
    verdict.map_err(|why| Error::at(device, why))
}

/// What is about to be lost, in words.
fn contents(device: &File) -> Vec<String> {
    if let Ok(disk) = device.try_clone().and_then(Disk::open) {
        let tick = disk
            .slots()
            .and_then(|slots| slots.state())
            .ok()
            .and_then(|state| StateCopy::new(&state).ok()?.tick());
        let state = tick.map_or("no state".into(), |tick| format!("state at tick {tick}"));
        return vec![format!("a tickwell image for {}, with {state}", disk.settings.board.escape_debug())];
    }
    if let Ok(table) = gpt::GptConfig::new().open_from_device(device) {
        let line = |(number, partition): (&u32, &gpt::partition::Partition)| {
            let sectors = partition.last_lba.saturating_sub(partition.first_lba).saturating_add(1);
            format!(
                "partition {number}, {:?}, of {}",
                partition.name,
                size_text(sectors.saturating_mul(SECTOR))
            )
        };
        return ["a GPT partition table".into()]
            .into_iter()
            .chain(table.partitions().iter().map(line))
            .collect();
    }
    let mut head = vec![0; MIB as usize];
    let _ = device.read_at(&mut head, 0);
    let entries = head[446..510]
        .as_chunks::<16>()
        .0
        .iter()
        .zip(1..)
        .filter(|(entry, _)| entry[4] != 0 && entry[0] & 0x7f == 0);
    let line = |(entry, number): (&[u8; 16], u32)| {
        let sectors = u32::from_le_bytes([entry[12], entry[13], entry[14], entry[15]]);
        format!(
            "MBR partition {number}, of type {:#04x} and {}",
            entry[4],
            size_text(u64::from(sectors) * SECTOR)
        )
    };
    match entries.map(line).collect::<Vec<_>>() {
        lines if head[510..512] == [0x55, 0xaa] && !lines.is_empty() => lines,
        _ if head.iter().all(|&byte| byte == 0) => vec!["nothing in its first MiB".into()],
        _ => vec!["data, with no partition table".into()],
    }
}

fn held_state(path: &Path, device: &File, observer: &dyn Observer) -> Result<Vec<u8>> {
    let read = |disk: Disk| {
        let mut slots = disk.slots()?;
        // In a trial it is the copy that is kept.
        if slots.phase() == Phase::Trial && slots.carry_erasures().is_err() {
            observer.warning(MAY_BE_BACK);
        }
        slots.state()
    };
    device.try_clone().and_then(Disk::open).and_then(read).map_err(|error| {
        let error = error.to_string();
        let why = error.split(';').next().unwrap_or_default();
        let remedy = "leave out --keep-state, or give the copy that a failed flash left as --restore-state";
        Error::at(path, format!("it has no state to keep ({why}); {remedy}"))
    })
}

fn saved_state(path: &Path) -> Result<Vec<u8>> {
    let mut state = Vec::new();
    open_file(path, false)?.take(IMAGE_BYTES).read_to_end(&mut state).map_err(at(path))?;
    Ok(state)
}

/// The state that `flag` took from `path`, fitted to the image's partition, if the image's app can start from it.
fn fitted(mut state: Vec<u8>, path: &Path, flag: &str, source: &Disk, package: &Package) -> Result<Vec<u8>> {
    let limit = source.layout.state().end - source.layout.state().start;
    if state.iter().skip(limit as usize).any(|&byte| byte != 0) {
        let size = state.len().div_ceil(MIB as usize);
        let why = format!("its state does not fit the image; build that with --state-size {size}MiB");
        return Err(Error::at(path, why));
    }
    state.resize(limit as usize, 0);
    let copy = StateCopy::new(&state)?;
    if copy.is_destroyed() {
        return Err(Error::at(path, format!("its state is destroyed, or is no store; leave out {flag}")));
    }
    let remedy = format!("build the image with --on-mismatch carry, or leave out {flag}");
    copy.check_suits(package, package.terms().on_mismatch_outside_trial(), Some(limit), &remedy)
        .map(|()| state)
}

/// The old tables go first and the new ones come last, so that a disk that is half written does not boot.
fn write(device: &File, mut image: Vec<u8>, len: u64, observer: &dyn Observer) -> io::Result<()> {
    let second_table = fit_table(&mut image, len);
    let (body_end, tail_at) = (image.len() - MIB as usize, len - second_table.len() as u64);
    image[body_end..].fill(0);
    image.truncate(tail_at.min(image.len() as u64) as usize);
    let (head, body) = image.split_at(MIB as usize);
    let chunks = (MIB..).step_by(CHUNK_BYTES).zip(body.chunks(CHUNK_BYTES));
    let pieces: Vec<(u64, &[u8])> = chunks.chain([(tail_at, &second_table[..]), (0, head)]).collect();
    let total = (image.len() + second_table.len()) as u64;

    let put = |offset, bytes: &[u8]| device.write_all_at(bytes, offset).and_then(|()| device.sync_data());
    put(0, &vec![0; head.len()])?;
    put(tail_at, &vec![0; second_table.len()])?;
    let mut advance = observer.transfer("writing", total);
    pieces.iter().try_for_each(|(offset, bytes)| put(*offset, bytes).map(|()| advance(bytes.len())))?;
    drop(advance);
    // The pages are clean by now, so this drops them, and the reads below go to the disk.
    rustix::fs::fadvise(device, 0, None, rustix::fs::Advice::DontNeed)?;
    verify(device, &pieces, observer.transfer("verifying", total))
}

fn verify(device: &File, pieces: &[(u64, &[u8])], mut advance: impl FnMut(usize)) -> io::Result<()> {
    for &(offset, bytes) in pieces {
        let mut found = vec![0; bytes.len()];
        device.read_exact_at(&mut found, offset)?;
        if found != bytes {
            let at =
                offset + found.iter().zip(bytes).take_while(|(found, wanted)| found == wanted).count() as u64;
            return Err(io::Error::other(format!(
                "byte {at} does not read back as it was written, so the disk is faulty"
            )));
        }
        advance(bytes.len());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_that_reads_back_wrong_is_named() {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(b"firmware", 100).unwrap();
        let check = |bytes: &[u8]| verify(&file, &[(100, bytes)], |_| {});
        check(b"firmware").unwrap();
        assert!(check(b"firmwire").unwrap_err().to_string().starts_with("byte 105 "));
    }
}
