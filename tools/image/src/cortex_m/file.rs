//! The files that firmware is written to: an image that QEMU boots, and a UF2 file that a board's boot ROM takes.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use embedded_storage::nor_flash::{ErrorType, MultiwriteNorFlash, NorFlash, NorFlashErrorKind, ReadNorFlash};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tickwell_cortex_m::store::{Found, SECTOR_BYTES, Store};

use super::profile::{BACKED_BYTES, Chip, Profile};
use super::state::{Layout, Stored};
use crate::board::{open_file, rescue};
use crate::error::{Error, Result, at};
use crate::qemu::value;

const MAGIC: &[u8; 8] = b"TWCORTEX";
const VERSION: u32 = 1;
const UF2_START: [u32; 2] = [0x0a32_4655, 0x9e5d_5157];
const UF2_END: u32 = 0x0ab1_6f30;
const UF2_HAS_FAMILY: u32 = 0x2000;
const RP2350_ARM_SECURE: u32 = 0xe48b_ff59;
const UF2_PAYLOAD_BYTES: usize = 256;

/// What an image says of itself.
#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    board: String,
    chip: Chip,
    firmware_bytes: usize,
    layout: Layout,
}

/// The file for a board. Its store is left as it is on a real board, unless there is a `record` to start it from.
pub(super) fn write(
    profile: &Profile,
    firmware: &[u8],
    layout: &Layout,
    record: Option<Vec<u8>>,
) -> Result<Vec<u8>> {
    let erased = |mut bytes: Vec<u8>, len| {
        bytes.resize(len, 0xff);
        bytes
    };
    let (has_record, store) = (record.is_some(), erased(record.unwrap_or_default(), profile.store as usize));
    if !profile.chip.is_emulated() {
        let firmware = erased(firmware.into(), firmware.len().next_multiple_of(SECTOR_BYTES));
        let parts = [(profile.chip.code_address(), &firmware[..]), (profile.store_address(), &store)];
        return Ok(uf2(&parts[..1 + usize::from(has_record)]));
    }
    let (board, chip, layout) = (profile.name.clone(), profile.chip, layout.clone());
    let header = Header { version: VERSION, board, chip, firmware_bytes: firmware.len(), layout };
    let header = serde_json::to_vec(&header).map_err(Error::new)?;
    let mut bytes = [MAGIC, &(header.len() as u32).to_le_bytes()[..], &header, firmware].concat();
    bytes.resize(BACKED_BYTES as usize - store.len(), 0);
    Ok([bytes, store].concat())
}

fn uf2(parts: &[(u64, &[u8])]) -> Vec<u8> {
    let payloads = parts.iter().flat_map(|&(address, bytes)| {
        (address as u32..).step_by(UF2_PAYLOAD_BYTES).zip(bytes.chunks(UF2_PAYLOAD_BYTES))
    });
    let count = payloads.clone().count() as u32;
    let block = |(number, (address, payload)): (u32, (u32, &[u8]))| {
        let [first, second] = UF2_START;
        let head =
            [first, second, UF2_HAS_FAMILY, address, payload.len() as u32, number, count, RP2350_ARM_SECURE];
        let mut block = [head.map(u32::to_le_bytes).as_flattened(), payload].concat();
        block.resize(508, 0);
        block.into_iter().chain(UF2_END.to_le_bytes())
    };
    (0..).zip(payloads).flat_map(block).collect()
}

fn starts_with(path: &Path, magic: &[u8]) -> bool {
    let mut start = [0; 8];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == magic
}

/// Whether there is a UF2 file at `path`.
pub fn is_uf2(path: &Path) -> bool {
    starts_with(path, UF2_START.map(u32::to_le_bytes).as_flattened())
}

/// Whether there is firmware for a Cortex-M at `path`, in either kind of file.
pub fn is_image(path: &Path) -> bool {
    starts_with(path, MAGIC) || is_uf2(path)
}

/// An image's header, its firmware and its store. The file stays locked.
fn read(path: &Path, write: bool) -> Result<(Header, Vec<u8>, Vec<u8>, File)> {
    if is_uf2(path) {
        let why = "it is for a real board; hold BOOTSEL while you plug that in, and copy the file to the drive that appears";
        return Err(Error::at(path, why));
    }
    let (file, mut bytes) = (open_file(path, write)?, Vec::new());
    (&file).take(BACKED_BYTES + 1).read_to_end(&mut bytes).map_err(at(path))?;
    let parts = || {
        let (len, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (header, rest) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        let header: Header = serde_json::from_slice(header).ok()?;
        let store = &rest[rest.len().checked_sub(header.layout.store_bytes as usize)?..];
        let is_sound =
            header.version == VERSION && header.chip.is_emulated() && bytes.len() as u64 == BACKED_BYTES;
        let has_room =
            (tickwell_cortex_m::store::HEADER_BYTES..store.len()).contains(&header.layout.record_bytes);
        let firmware = rest.get(..header.firmware_bytes).filter(|_| is_sound && has_room)?;
        Some((header, firmware.into(), store.into()))
    };
    let damaged = || Error::at(path, "the image is damaged, or from a later tickwell; build it again");
    parts().map(|(header, firmware, store)| (header, firmware, store, file)).ok_or_else(damaged)
}

/// The names of an image's board and app, and the state that it would resume.
pub fn stored_in(path: &Path) -> Result<(String, String, Option<Stored>)> {
    let (Header { board, layout, .. }, _, store, _) = read(path, false)?;
    let mut record = vec![0; layout.record_bytes];
    let found = Store::mount(Copied(store), layout.identity, &mut record).map(|(_, mounted)| mounted.found);
    let state = layout.state(&record).filter(|_| found == Ok(Found::Own));
    Ok((board, layout.catalog.app, state))
}

/// Copies the state of the image at `path` to a new store, if there is an image and it has run.
pub fn rescue_from(path: &Path) -> Result<Option<PathBuf>> {
    let Ok((.., Some(state))) = stored_in(path) else { return Ok(None) };
    rescue(&state.to_store()?).map(Some)
}

/// QEMU for an image, with its first UART on `link` and on standard output, and the files to keep while it runs.
pub(crate) fn qemu(path: &Path, link: &str) -> Result<(Command, (File, NamedTempFile))> {
    let (header, firmware, _, lock) = read(path, true)?;
    let mut code = NamedTempFile::new()?;
    code.write_all(&firmware)?;
    let mut qemu = Command::new(crate::qemu::find_program("qemu-system-arm", "qemu-system-arm")?);
    // Time goes by instructions, 8 or 4 ns each, so a busy host slows the board down but never makes a tick longer.
    let (machine, shift) = if header.chip == Chip::Mps2An386 { ("mps2-an386", 3) } else { ("mps2-an500", 2) };
    qemu.args(["-nodefaults", "-display", "none", "-machine", &format!("{machine},memory-backend=flash")]);
    // The board always has an Ethernet chip, and QEMU warns of one with no network. This one reaches nothing.
    qemu.args(["-nic", "user,restrict=on,ipv6=off"]);
    qemu.args(["-icount", &format!("shift={shift}"), "-action", "watchdog=reset", "-kernel"])
        .arg(code.path());
    qemu.args([
        "-object",
        &format!("memory-backend-file,id=flash,size={BACKED_BYTES},share=on,mem-path={}", value(path)?),
    ]);
    qemu.args(["-chardev", &format!("{link},logfile=/dev/stdout"), "-serial", "chardev:link"]);
    Ok((qemu, (lock, code)))
}

/// A copy of a store, to be read with the firmware's own code. What that writes is dropped.
struct Copied(Vec<u8>);

impl ErrorType for Copied {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Copied {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> std::result::Result<(), Self::Error> {
        let found = self.0.get(offset as usize..offset as usize + bytes.len());
        found.map(|found| bytes.copy_from_slice(found)).ok_or(NorFlashErrorKind::OutOfBounds)
    }

    fn capacity(&self) -> usize {
        self.0.len()
    }
}

impl NorFlash for Copied {
    const WRITE_SIZE: usize = 1;
    const ERASE_SIZE: usize = SECTOR_BYTES;

    fn erase(&mut self, _: u32, _: u32) -> std::result::Result<(), Self::Error> {
        Ok(())
    }

    fn write(&mut self, _: u32, _: &[u8]) -> std::result::Result<(), Self::Error> {
        Ok(())
    }
}

impl MultiwriteNorFlash for Copied {}
