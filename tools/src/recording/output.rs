//! A run's outputs, kept until its end and then written as one array for each port.
//!
//! An archive holds its arrays one after the other, and the number of ticks is known only at the
//! end, so each array grows in a nameless file beside the destination.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use tickwell_bundle::{App, Port};
use tickwell_models::internal::npy::{self, Header};
use tickwell_runtime::{Sink, Step};
use zip::ZipWriter;

use crate::atomic::{self, AtomicFile};
use crate::{Failure, Result, npz};

/// How much of an array waits in memory.
const PENDING_BYTES: usize = 256 << 10;
/// A name that promises one of these must not be given NumPy's format.
const OTHER_FORMATS: [&str; 7] = ["csv", "tsv", "txt", "json", "wav", "mcap", "bundle"];

pub struct OutputFile {
    file: AtomicFile,
    /// Whether it is a `.npy` file.
    bare: bool,
    arrays: Vec<Growing>,
    ticks: usize,
}

struct Growing {
    port: Port,
    spilled: Option<File>,
    pending: Vec<u8>,
}

impl OutputFile {
    /// Checks that the file can be written. Nothing appears there before [`Self::finish`].
    pub fn create(path: &Path, app: &App, protected: &[PathBuf]) -> Result<Self> {
        let extension = atomic::extension(path);
        if OTHER_FORMATS.contains(&extension.as_str()) {
            return Err(Failure::at(
                path,
                format!("outputs cannot be written as .{extension}; name the file .npz"),
            ));
        }
        let (bare, count) = (extension == "npy", app.outputs.len());
        if bare && count != 1 {
            return Err(Failure::at(
                path,
                format!("a .npy file holds one array, not {count}; name the file .npz"),
            ));
        }
        let growing = |port: &Port| Growing { port: port.clone(), spilled: None, pending: Vec::new() };
        let arrays = app.outputs.iter().map(|output| growing(&output.port)).collect();
        Ok(Self { file: AtomicFile::prepare(path, protected)?, bare, arrays, ticks: 0 })
    }

    /// Writes the file, with every row that was taken.
    pub fn finish(mut self) -> Result {
        let shape = |port: &Port| [&[self.ticks], port.shape.as_slice()].concat();
        self.file.write(|file| {
            if let (true, [only]) = (self.bare, self.arrays.as_mut_slice()) {
                file.write_all(&Header::encode(only.port.dtype, &shape(&only.port)))?;
                return only.copy_to(file);
            }
            let mut archive = ZipWriter::new(file);
            for array in &mut self.arrays {
                npz::start_array(&mut archive, &array.port.name, array.port.dtype, &shape(&array.port))?;
                array.copy_to(&mut archive)?;
            }
            Ok(archive.finish().map(drop)?)
        })
    }
}

impl Growing {
    /// After a failure the array is as it was.
    fn spill(&mut self, folder: &Path) -> io::Result<()> {
        let file = match &mut self.spilled {
            Some(file) => file,
            empty => empty.insert(tempfile::tempfile_in(folder)?),
        };
        let length = file.stream_position()?;
        file.write_all(&self.pending).or_else(|error| file.set_len(length).and(Err(error)))?;
        self.pending.clear();
        Ok(())
    }

    fn copy_to(&mut self, writer: &mut impl Write) -> io::Result<()> {
        if let Some(mut file) = self.spilled.take() {
            file.rewind()?;
            io::copy(&mut io::BufReader::with_capacity(PENDING_BYTES, file), writer)?;
        }
        writer.write_all(&self.pending)
    }
}

impl Sink for OutputFile {
    fn write(&mut self, _: &Step, output: &[f32]) -> io::Result<()> {
        // Room is made first, so that a failure leaves every array with the same ticks.
        for array in self.arrays.iter_mut().filter(|array| array.pending.len() >= PENDING_BYTES) {
            array.spill(self.file.folder())?;
        }
        for Growing { port, pending, .. } in &mut self.arrays {
            npy::encode(port.dtype, &output[port.offset..][..port.elements()], pending);
        }
        self.ticks += 1;
        Ok(())
    }
}
