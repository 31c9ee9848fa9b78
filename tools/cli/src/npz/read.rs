//! Opens the arrays of an `.npz` or `.npy` file, so that all of them can be read side by side.

use std::io::{self, BufReader, Cursor, Read};

use flate2::bufread::DeflateDecoder;
use tickwell_models::internal::npy::{self, Header};
use tickwell_models::internal::{Recorded, squeeze};
use zip::{CompressionMethod, ZipArchive};

use crate::recording::Span;

const BUFFER_BYTES: usize = 64 << 10;
/// The most that is taken into memory for one array.
const RESIDENT_BYTES: usize = 1 << 30;
const ARRAYS: usize = 4096;
/// Deflate spends at least two bits on a run of 258 bytes.
const DEFLATE_RATIO: u64 = 1032;

/// One array of a file, whose header has been read.
pub struct Entry {
    pub name: String,
    pub header: Header,
    place: Place,
}

/// Where an array's bytes lie, and how they are packed.
#[derive(Clone)]
struct Place {
    span: Span,
    deflated: bool,
    checksum: Option<u32>,
}

impl Place {
    /// The most that it can unpack to.
    fn most_bytes(&self) -> u64 {
        self.span.len().saturating_mul(if self.deflated { DEFLATE_RATIO } else { 1 })
    }

    fn unpacked(&self) -> Box<dyn Read + Send> {
        let packed = self.span.buffered();
        match self.deflated {
            true => Box::new(BufReader::with_capacity(BUFFER_BYTES, DeflateDecoder::new(packed))),
            false => Box::new(packed),
        }
    }
}

impl Entry {
    /// Reads the array through once, so that damage is found before any of it is used.
    pub fn verify(&self) -> io::Result<()> {
        let damaged = || io::Error::other("it is damaged; copy or save the file again");
        let mut reader = flate2::CrcReader::new(self.place.unpacked());
        Header::read(&mut reader)?;
        let expected = self.header.data_bytes() as u64;
        let found =
            io::copy(&mut reader.by_ref().take(expected + 1), &mut io::sink()).map_err(|_| damaged())?;
        match self.place.checksum {
            _ if found < expected => Err(npy::cut_short(io::ErrorKind::UnexpectedEof.into())),
            _ if found > expected => {
                Err(io::Error::other("more data follows it than its header says; save it again"))
            }
            Some(checksum) if checksum != reader.crc().sum() => Err(damaged()),
            _ => Ok(()),
        }
    }

    /// The data in row-major order. It streams, unless it is in Fortran order.
    pub fn data(&self) -> io::Result<Box<dyn Read + Send>> {
        let mut reader = self.place.unpacked();
        Header::read(&mut reader)?;
        if !self.header.fortran_order || squeeze(&self.header.shape).len() < 2 {
            return Ok(reader);
        }
        self.check_resident("in Fortran order; save it with np.ascontiguousarray")?;
        Ok(Box::new(Cursor::new(self.header.read_data(&mut reader)?)))
    }

    /// Refuses an array that is too large to hold whole.
    pub fn check_resident(&self, circumstance: &str) -> io::Result<()> {
        match self.header.data_bytes() {
            ..=RESIDENT_BYTES => Ok(()),
            bytes => Err(io::Error::other(format!(
                "its {bytes} bytes pass the limit of {RESIDENT_BYTES} {circumstance}"
            ))),
        }
    }

    /// An error about this array.
    pub fn blame(&self, error: impl std::fmt::Display) -> String {
        blame(&self.name, error)
    }
}

fn blame(name: &str, error: impl std::fmt::Display) -> String {
    if name == Recorded::UNNAMED { error.to_string() } else { format!("array `{name}`: {error}") }
}

/// The arrays of a file, in its order. A `.npy` file has one, with no name.
pub fn entries(span: &Span) -> io::Result<Vec<Entry>> {
    Ok(entries_apart(span, None)?.0)
}

/// The bytes of a member, and the checksum that they should have.
type Member = (Box<dyn Read + Send>, Option<u32>);

/// As [`entries`], but for the member called `apart`, which need not hold numbers.
pub(super) fn entries_apart(span: &Span, apart: Option<&str>) -> io::Result<(Vec<Entry>, Option<Member>)> {
    let mut places = places(span)?;
    let apart = places.extract_if(.., |(name, _)| Some(name.as_str()) == apart).next();
    let entry = |(name, place): (String, Place)| match Header::read(&mut place.unpacked()) {
        // Shapes go to the compiler before the data is read, so they must not be able to claim just anything.
        Ok(header) if header.data_bytes() as u64 > place.most_bytes() => {
            Err(io::Error::other(blame(&name, npy::cut_short(io::ErrorKind::UnexpectedEof.into()))))
        }
        Ok(header) => Ok(Entry { name, header, place }),
        Err(error) => Err(io::Error::other(blame(&name, error))),
    };
    let entries = places.into_iter().map(entry).collect::<io::Result<_>>()?;
    Ok((entries, apart.map(|(_, place)| (place.unpacked(), place.checksum))))
}

fn places(span: &Span) -> io::Result<Vec<(String, Place)>> {
    let whole = Place { span: span.clone(), deflated: false, checksum: None };
    match span.bytes(0, npy::MAGIC.len() as u64)?.as_slice() {
        start if start == npy::MAGIC => Ok(vec![(Recorded::UNNAMED.into(), whole)]),
        [b'P', b'K', ..] => members(span),
        [] => Err(io::Error::other("the file is empty; save the arrays to it with np.savez")),
        _ => Err(io::Error::other(
            "it is not an .npz or .npy file; save the arrays with np.savez(file, NAME=array)",
        )),
    }
}

fn members(whole: &Span) -> io::Result<Vec<(String, Place)>> {
    let damaged =
        |error| io::Error::other(format!("it is cut short or damaged ({error}); copy or save it again"));
    let mut archive = ZipArchive::new(BufReader::new(whole.file())).map_err(damaged)?;
    if archive.len() > ARRAYS {
        return Err(io::Error::other(format!("it has {} arrays, over the limit of {ARRAYS}", archive.len())));
    }
    let mut places: Vec<(String, Place)> = Vec::new();
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(member.name_raw());
        // The macOS archiver adds a shadow of each file.
        if member.is_dir() || name.starts_with("__MACOSX/") {
            continue;
        }
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_string();
        let deflated = member.compression() == CompressionMethod::DEFLATE;
        if member.encrypted() || !(deflated || member.compression() == CompressionMethod::STORE) {
            let why =
                "it is encrypted or not packed as NumPy packs; save it with np.savez or np.savez_compressed";
            return Err(io::Error::other(blame(&name, why)));
        }
        if places.iter().any(|(other, _)| *other == name) {
            return Err(io::Error::other(blame(&name, "the file holds it twice; save it again")));
        }
        let span = whole.part(member.data_start().unwrap_or(u64::MAX), member.compressed_size());
        places.push((name, Place { span, deflated, checksum: Some(member.crc32()) }));
    }
    Ok(places)
}
