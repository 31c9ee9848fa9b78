//! A run's outputs, in the format that the file's name asks for. The file appears whole, at the end.

mod arrays;
mod mcap;
mod spool;
mod streamed;
mod text;
mod wav;

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use tickwell_bundle::{App, Output, Port};
use tickwell_runtime::{Sink, Step};

pub use self::streamed::Streamed;
use super::Rows;
use super::input::Clock;
use crate::atomic::{self, AtomicFile, Draft};
use crate::{Failure, Result};

/// A name that promises one of these must not be given NumPy's format.
const OTHER_FORMATS: [&str; 12] =
    ["json", "jsonl", "bundle", "gz", "xlsx", "parquet", "h5", "mat", "bag", "flac", "mp3", "ogg"];

/// A sink that keeps its rows until it is asked for the whole file.
trait Format: Sink {
    fn finish(&mut self, file: &mut BufWriter<Draft<'_>>) -> io::Result<()>;
}

pub struct OutputFile {
    file: AtomicFile,
    format: Box<dyn Format>,
}

impl OutputFile {
    /// Checks that the file can be written. Nothing appears there before [`Self::finish`].
    pub fn create(path: &Path, app: &App, protected: &[PathBuf]) -> Result<Self> {
        Self::following(path, app, protected, None, false)
    }

    /// As [`Self::create`], with the times and the length of the `rows` that feed the run.
    ///
    /// For a WAV file they are lengthened with silence, until the app has given back all that it took. That is not
    /// done to a run that `is_stored`, whose state is to continue with the next recording.
    pub fn following(
        path: &Path,
        app: &App,
        protected: &[PathBuf],
        rows: Option<&mut Rows>,
        is_stored: bool,
    ) -> Result<Self> {
        let (extension, refuse) = (atomic::extension(path), |why| Failure::at(path, why));
        if OTHER_FORMATS.contains(&extension.as_str()) {
            return Err(refuse(format!(
                "outputs cannot be written as .{extension}; name the file .csv, .tsv, .wav, .mcap or .npz"
            )));
        }
        let file = AtomicFile::prepare(path, protected)?;
        let (folder, clock) = (file.folder(), rows.as_ref().map_or(Clock::ZERO, |rows| rows.clock));
        let format: Box<dyn Format> = match extension.as_str() {
            "csv" => Box::new(text::Text::new(app, b',', clock, folder)),
            "tsv" | "txt" => Box::new(text::Text::new(app, b'\t', clock, folder)),
            "wav" => Box::new(wav::Wav::new(app, rows, is_stored, folder).map_err(refuse)?),
            "mcap" => Box::new(mcap::Mcap::new(app, clock, folder).map_err(refuse)?),
            _ => Box::new(arrays::Arrays::new(app, extension == "npy", folder).map_err(refuse)?),
        };
        Ok(Self { file, format })
    }

    /// Writes the file, with every row that was taken.
    pub fn finish(mut self) -> Result {
        self.file.write(|file| self.format.finish(file))
    }
}

impl Sink for OutputFile {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        self.format.write(step, output)
    }
}

/// A port's part of a row.
fn values<'a>(port: &Port, row: &'a [f32]) -> &'a [f32] {
    &row[port.offset..][..port.elements()]
}

/// A name for each element of an output.
fn columns(Output { port, meaning, .. }: &Output) -> Vec<String> {
    match port.elements() {
        _ if !meaning.columns.is_empty() => meaning.columns.clone(),
        1 => vec![port.name.clone()],
        count => (0..count).map(|index| format!("{}[{index}]", port.name)).collect(),
    }
}
