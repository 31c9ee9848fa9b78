//! NumPy's `.npz` and `.npy` files, as arrays that are read and written whole. See `recording` for streams of ticks.

mod read;
pub mod text;

use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use tickwell_bundle::{Dtype, limits};
use tickwell_models::internal::npy::{self, Header};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

pub use self::read::{Entry, entries};
use crate::atomic::{AtomicFile, Kind};
use crate::recording::Span;
use crate::{Failure, Result};

/// An array with its values as a plan holds them.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// Every array of a file.
pub fn read_all(path: &Path) -> Result<Vec<Array>> {
    let read = |entry: &Entry| {
        entry.check_resident("for an array that is read whole")?;
        entry.verify()?;
        let (dtype, shape) = (entry.header.element.dtype(), entry.header.shape.clone());
        let values =
            Header { fortran_order: false, ..entry.header.clone() }.read_values(&mut entry.data()?)?;
        let values = values.into_iter().map(|value| narrow(dtype, value)).collect::<io::Result<_>>()?;
        io::Result::Ok(Array { name: entry.name.clone(), dtype, shape, values })
    };
    let entries =
        Span::open(path).and_then(|span| entries(&span)).map_err(|error| Failure::at(path, error))?;
    entries.iter().map(|entry| read(entry).map_err(|error| Failure::at(path, entry.blame(error)))).collect()
}

/// Writes an `.npz` file, whole or not at all.
pub fn write_all(path: &Path, arrays: &[Array], protected: &[PathBuf]) -> Result {
    AtomicFile::prepare_as(Kind::Npz, path, protected)?.write(|file| {
        let mut archive = ZipWriter::new(file);
        for Array { name, dtype, shape, values } in arrays {
            let mut data = Vec::new();
            npy::encode(*dtype, values, &mut data);
            start_array(&mut archive, name, *dtype, shape)?;
            archive.write_all(&data)?;
        }
        Ok(archive.finish().map(drop)?)
    })
}

/// Begins a member and writes its header. The data is to follow.
pub fn start_array<W: Write + Seek>(
    archive: &mut ZipWriter<W>,
    name: &str,
    dtype: Dtype,
    shape: &[usize],
) -> io::Result<()> {
    start_member(archive, name)?;
    archive.write_all(&Header::encode(dtype, shape))
}

fn start_member<W: Write + Seek>(archive: &mut ZipWriter<W>, name: &str) -> io::Result<()> {
    // Always zip64, as NumPy writes it, and with a fixed date, so that equal arrays give equal files.
    let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored).large_file(true);
    Ok(archive.start_file(format!("{name}.npy"), options)?)
}

/// The value as a tensor of this type holds it in a plan, if it can. What is not finite passes, for the tick to reject.
#[inline]
pub fn narrow(dtype: Dtype, value: f64) -> io::Result<f32> {
    let why = match dtype {
        _ if dtype == Dtype::F32 || !value.is_finite() => return Ok(value as f32),
        Dtype::Bool if value != 0.0 && value != 1.0 => "is neither 0 nor 1, and the tensor is boolean",
        _ if value.fract() != 0.0 => "is not an integer, and the tensor holds integers; round it",
        _ if value.abs() > f64::from(limits::EXACT_INTEGER) => {
            "is beyond 2^24, the largest integer that a plan holds exactly; subtract an offset"
        }
        _ => return Ok(value as f32),
    };
    Err(io::Error::other(format!("{value} {why}")))
}
