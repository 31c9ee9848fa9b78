//! A Linux IIO device, read through its buffer.
//!
//! A scan holds the enabled elements in the order of their indices, each aligned to its own size, and is
//! padded to the largest. A value is `(raw + offset) * scale`.

use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{Reading, Source};
use crate::link::{Receiver, open_device};
use crate::sysfs::{at, get, set};

const TIMESTAMP: &str = "timestamp";
/// The kernel's default of two scans would lose some whenever the reader is delayed.
const BUFFER_SCANS: usize = 256;

/// `[be|le]:[s|u]bits/storagebits[Xrepeat][>>shift]`
#[derive(Clone, Copy, Debug, PartialEq)]
struct ScanType {
    is_big_endian: bool,
    is_signed: bool,
    bits: u32,
    bytes: usize,
    repeat: usize,
    shift: u32,
}

impl FromStr for ScanType {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let number = |text: &str| text.parse::<u8>().map(u32::from).map_err(drop);
        let (order, rest) =
            text.split_once(':').filter(|(order, _)| ["be", "le"].contains(order)).ok_or(())?;
        let (sign, rest) = rest.split_at_checked(1).filter(|(sign, _)| ["s", "u"].contains(sign)).ok_or(())?;
        let (rest, shift) = rest.split_once(">>").unwrap_or((rest, "0"));
        let (rest, repeat) = rest.split_once('X').unwrap_or((rest, "1"));
        let (bits, storage) = rest.split_once('/').ok_or(())?;
        let (bits, storage, shift) = (number(bits)?, number(storage)?, number(shift)?);
        if ![8, 16, 32, 64].contains(&storage) || bits == 0 || bits + shift > storage {
            return Err(());
        }
        let (bytes, repeat) = (storage as usize / 8, number(repeat)?.max(1) as usize);
        Ok(Self { is_big_endian: order == "be", is_signed: sign == "s", bits, bytes, repeat, shift })
    }
}

impl ScanType {
    /// The number that `bytes` start with.
    fn raw(self, bytes: &[u8]) -> i128 {
        let (bytes, push) = (bytes[..self.bytes].iter(), |sum: u128, &byte: &u8| sum << 8 | u128::from(byte));
        let word = if self.is_big_endian { bytes.fold(0, push) } else { bytes.rev().fold(0, push) };
        let (spare, top) = (128 - self.bits, word >> self.shift << (128 - self.bits));
        if self.is_signed { top as i128 >> spare } else { (top >> spare) as i128 }
    }
}

struct Element {
    index: u32,
    kind: ScanType,
    /// Where it starts in a scan.
    start: usize,
    offset: f64,
    scale: f64,
}

impl Element {
    fn enable(folder: &Path, name: &str) -> io::Result<Self> {
        let file = |suffix| folder.join(format!("scan_elements/in_{name}_{suffix}"));
        // An attribute is the channel's own, or shared by its type.
        let shared = name.split('_').next().unwrap_or(name).trim_end_matches(|c: char| c.is_ascii_digit());
        let attribute = |suffix, absent| {
            let paths = [name, shared].map(|owner| folder.join(format!("in_{owner}_{suffix}")));
            paths.iter().find(|path| path.exists()).map_or(Ok(absent), |path| get::<f64>(path))
        };
        set(&file("en"), 1)?;
        let (offset, scale) = (attribute("offset", 0.0)?, attribute("scale", 1.0)?);
        Ok(Self { index: get(&file("index"))?, kind: get(&file("type"))?, start: 0, offset, scale })
    }
}

/// Gives each element its place, and returns the size of a scan.
fn lay_out(mut elements: Vec<&mut Element>) -> usize {
    elements.sort_by_key(|element| element.index);
    let (mut end, mut largest) = (0usize, 1);
    for element in elements {
        let size = element.kind.bytes * element.kind.repeat.next_power_of_two();
        element.start = end.next_multiple_of(size);
        (end, largest) = (element.start + size, largest.max(size));
    }
    end.next_multiple_of(largest)
}

/// Turns off the buffer and every element, and gives the elements' names.
fn clear(folder: &Path) -> io::Result<Vec<String>> {
    let (elements, mut names) = (folder.join("scan_elements"), Vec::new());
    let entries = elements.read_dir().map_err(|error| at(&elements, error))?;
    set(&folder.join("buffer/enable"), 0)?;
    for entry in entries {
        let file = entry?.file_name().to_string_lossy().into_owned();
        if let Some(name) = file.strip_prefix("in_").and_then(|rest| rest.strip_suffix("_en")) {
            set(&elements.join(&file), 0)?;
            names.push(name.to_owned());
        }
    }
    names.sort();
    Ok(names)
}

pub(super) struct Iio {
    node: Receiver,
    enable: PathBuf,
    elements: Vec<Element>,
    timestamp: Option<Element>,
    scan: Vec<u8>,
    filled: usize,
}

impl Iio {
    /// Starts the buffer of the device at `folder` in sysfs, with `channels`, which must have `len` values.
    pub(super) fn open(
        folder: &Path,
        node: Option<&str>,
        channels: &[String],
        trigger: Option<&str>,
        len: usize,
    ) -> io::Result<Self> {
        // Only one program can have the node open, so this comes before any setting is changed.
        let node = node
            .map_or_else(|| Path::new("/dev").join(folder.file_name().unwrap_or_default()), PathBuf::from);
        let node = Receiver::File(open_device(&node, false).map_err(|error| at(&node, error))?);
        let names = clear(folder)?;
        if let Some(absent) = channels.iter().find(|channel| !names.contains(channel)) {
            return Err(io::Error::other(format!("it has no channel {absent}, only {}", names.join(", "))));
        }
        let enable = |name: &String| Element::enable(folder, name);
        let mut elements: Vec<_> = channels.iter().map(enable).collect::<Result<_, _>>()?;
        let mut timestamp = names.iter().find(|name| *name == TIMESTAMP).map(enable).transpose()?;
        let all: Vec<_> = elements.iter().chain(&timestamp).map(|element| element.index).collect();
        if (1..all.len()).any(|at| all[..at].contains(&all[at])) {
            return Err(io::Error::other("`channels` names an element twice, or the timestamp"));
        }
        let values: usize = elements.iter().map(|element| element.kind.repeat).sum();
        if values != len {
            return Err(io::Error::other(format!(
                "its `channels` have {values} values, and its inputs take {len}"
            )));
        }
        let scan = vec![0; lay_out(elements.iter_mut().chain(&mut timestamp).collect())];
        trigger.iter().try_for_each(|name| set(&folder.join("trigger/current_trigger"), name))?;
        // The default clock is the wall's, which jumps. Not every device lets either be set.
        _ = set(&folder.join("current_timestamp_clock"), "monotonic");
        _ = set(&folder.join("buffer/length"), BUFFER_SCANS);
        let enable = folder.join("buffer/enable");
        set(&enable, 1).map_err(|error| io::Error::other(format!("{error}; it may need a `trigger`")))?;
        Ok(Self { node, enable, elements, timestamp, scan, filled: 0 })
    }
}

impl Source for Iio {
    fn read(&mut self, values: &mut [f32]) -> io::Result<Reading> {
        match self.node.read(&mut self.scan[self.filled..])? {
            Some(0) => return Err(io::Error::other("its buffer has ended")),
            len => self.filled += len.unwrap_or(0),
        }
        if self.filled < self.scan.len() {
            return Ok(Reading::Nothing);
        }
        self.filled = 0;
        let raw = |element: &Element, at: usize| {
            element.kind.raw(&self.scan[element.start + at * element.kind.bytes..])
        };
        let all =
            self.elements.iter().flat_map(|element| (0..element.kind.repeat).map(move |at| (element, at)));
        for (value, (element, at)) in values.iter_mut().zip(all) {
            *value = ((raw(element, at) as f64 + element.offset) * element.scale) as f32;
        }
        Ok(Reading::Sample(self.timestamp.as_ref().map(|element| raw(element, 0))))
    }
}

impl Drop for Iio {
    fn drop(&mut self) {
        _ = set(&self.enable, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn type_strings_say_where_the_bits_are() {
        let cases: [(&str, &[u8], i128); 6] = [
            ("le:s16/16>>0", &[0xfe, 0xff], -2),
            ("be:s12/16>>4", &[0x80, 0x1f], -2047),
            ("be:u10/16>>2", &[0xff, 0xfb], 1022),
            ("le:s24/32", &[0, 0, 0x80, 0x55], -(1 << 23)),
            ("le:u64/64>>0", &[0xff; 8], u64::MAX.into()),
            ("le:s32/32X4>>0", &[7, 0, 0, 0], 7),
        ];
        for (text, bytes, raw) in cases {
            assert_eq!(text.parse::<ScanType>().unwrap().raw(bytes), raw, "{text}");
        }
        for text in ["", "le:", "le:f32/32>>0", "me:s8/8", "le:s16/16>>1", "le:s0/8", "le:s12/12", "le:é"] {
            assert!(text.parse::<ScanType>().is_err(), "{text}");
        }
    }
}
