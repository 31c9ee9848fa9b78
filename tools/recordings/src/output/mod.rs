//! A run's outputs, in the format that the file's name asks for.
//!
//! A replay's file appears whole, at the end. A live run cannot be repeated, so its file takes its place at the first
//! good tick and is kept readable from then on, in case the process is killed.

mod arrays;
mod mcap;
mod streamed;
mod table;
mod wav;

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tempfile::TempPath;
use tickwell_bundle::{App, Output};
use tickwell_runtime::{Sink, Step};

pub use self::streamed::Streamed;
use crate::atomic::{AtomicFile, extension};
use crate::bytes::at;
use crate::flags::Remark;
use crate::rows::Rows;

const FORMATS: [&str; 7] = ["csv", "tsv", "txt", "wav", "mcap", "npy", "npz"];
/// A name that promises one of these must not be given NumPy's format.
const OTHER_FORMATS: &str = "json jsonl bundle gz xlsx parquet h5 mat bag db3 flac mp3 ogg aiff";
/// The most of a live run's output that a kill can lose.
const FLUSH: Duration = Duration::from_millis(50);

/// How a run's outputs are written.
#[derive(Default)]
pub struct Writing<'a> {
    /// The files that the command reads or keeps.
    pub protected: &'a [PathBuf],
    /// The rows that feed the run, whose times and length the output takes. For a WAV file they are lengthened with
    /// silence, until the app has given back all that it took.
    pub rows: Option<&'a mut Rows>,
    /// Whether the state is to continue with the next recording, so that no silence may be fed.
    pub is_stored: bool,
    /// Whether the run follows the world's pace, or has no end.
    pub is_live: bool,
}

/// The file that is being filled.
struct Draft {
    target: AtomicFile,
    file: File,
    is_live: bool,
    /// A live run's temporary name, until it has the target's. A replay's file has none, so a kill leaves nothing.
    name: Option<TempPath>,
}

impl Draft {
    fn new(target: AtomicFile, is_live: bool) -> io::Result<Self> {
        let (file, name) = match is_live {
            true => target.temporary().map(|it| it.into_parts()).map(|(file, name)| (file, Some(name)))?,
            false => (tempfile::tempfile_in(target.folder())?, None),
        };
        Ok(Self { target, file, is_live, name })
    }

    fn publish(&mut self) -> io::Result<()> {
        self.name.take().map_or(Ok(()), |name| self.target.rename(name).map(|()| self.target.own()))
    }

    /// Goes on in a new file, once `fill` has made it from the old one.
    fn replace(&mut self, fill: impl FnOnce(&File, &File) -> io::Result<()>) -> io::Result<()> {
        let mut new = Self::new(self.target.clone(), self.is_live)?;
        fill(&self.file, &new.file)?;
        if self.name.is_none() {
            new.publish()?;
        }
        *self = new;
        Ok(())
    }
}

trait Format: Send {
    fn write(&mut self, draft: &mut Draft, step: &Step, output: &[f32]) -> io::Result<()>;

    /// Leaves a file that its usual readers open, with every row so far.
    fn flush(&mut self, draft: &mut Draft) -> io::Result<()>;

    fn finish(&mut self, draft: &mut Draft) -> io::Result<Vec<Remark>> {
        self.flush(draft).map(|()| Vec::new())
    }
}

struct Shared {
    draft: Draft,
    format: Box<dyn Format>,
    /// Whether there are rows to flush, and whether a tick has been good.
    is_dirty: bool,
    has_begun: bool,
    failure: Option<io::Error>,
}

fn locked(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread of its own does this, since the last rows before a silence must reach the file too.
fn keep_flushed(shared: &Weak<Mutex<Shared>>) {
    while let Some(shared) = shared.upgrade() {
        let mut guard = locked(&shared);
        let Shared { draft, format, is_dirty, has_begun, failure } = &mut *guard;
        if *has_begun && std::mem::take(is_dirty) {
            *failure = format
                .flush(draft)
                .map_err(|error| draft.target.failure(&error))
                .and_then(|()| draft.publish())
                .err();
        }
        drop(guard);
        drop(shared);
        std::thread::sleep(FLUSH);
    }
}

/// A file as a sink.
pub struct OutputFile(Arc<Mutex<Shared>>);

impl OutputFile {
    /// Checks that the file can be written, and leaves an earlier one as it is.
    pub fn create(path: &Path, app: &App, writing: Writing<'_>) -> io::Result<Self> {
        let (extension, Writing { protected, rows, is_stored, is_live }) = (extension(path), writing);
        if OTHER_FORMATS.split(' ').any(|other| other == extension) {
            return Err(at(
                path,
                format!(
                    "outputs cannot be written as .{extension}; name the file .csv, .tsv, .wav, .mcap or .npz"
                ),
            ));
        }
        let format = FORMATS.into_iter().find(|format| *format == extension).unwrap_or("npz");
        let reads = |path: &Path| format == "npz" && crate::npz::is_npz(path);
        let mut draft = Draft::new(AtomicFile::prepare_over(path, format, reads, protected)?, is_live)?;
        let (file, origin_ns) =
            (draft.file.try_clone()?, rows.as_ref().map_or(Some(0), |rows| rows.origin_ns));
        let format: io::Result<Box<dyn Format>> = match format {
            "csv" => table::TableFile::new(app, b',', origin_ns, file).map(|it| Box::new(it) as _),
            "tsv" | "txt" => table::TableFile::new(app, b'\t', origin_ns, file).map(|it| Box::new(it) as _),
            "wav" => wav::Wav::new(app, rows, is_stored, file).map(|it| Box::new(it) as _),
            "mcap" => mcap::Mcap::new(app, origin_ns, &draft).map(|it| Box::new(it) as _),
            _ => arrays::Arrays::new(app, format == "npy", rows.and_then(|it| it.ticks), &mut draft)
                .map(|it| Box::new(it) as _),
        };
        let format = format.map_err(|error| at(path, error))?;
        let shared =
            Arc::new(Mutex::new(Shared { draft, format, is_dirty: false, has_begun: false, failure: None }));
        if is_live {
            let shared = Arc::downgrade(&shared);
            std::thread::Builder::new().name("flush".into()).spawn(move || keep_flushed(&shared))?;
        }
        Ok(Self(shared))
    }

    /// Completes the file, with every row that was taken.
    pub fn finish(self, report: fn(Remark)) -> io::Result<()> {
        let Shared { draft, format, is_dirty, .. } = &mut *locked(&self.0);
        *is_dirty = false;
        let remarks = format.finish(draft).map_err(|error| draft.target.failure(&error))?;
        if draft.is_live {
            draft.file.sync_data().map_err(|error| draft.target.failure(&error))?;
            draft.publish()?;
        } else {
            draft.target.write(|file| {
                (&draft.file).rewind().and_then(|()| io::copy(&mut &draft.file, file)).map(drop)
            })?;
        }
        remarks.into_iter().for_each(report);
        Ok(())
    }
}

impl Sink for OutputFile {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        let Shared { draft, format, is_dirty, has_begun, failure } = &mut *locked(&self.0);
        failure.take().map_or(Ok(()), Err)?;
        (*is_dirty, *has_begun) = (true, *has_begun || step.fault.is_none());
        format.write(draft, step, output).map_err(|error| draft.target.failure(&error))
    }
}

/// A name for each element of an output.
fn columns(Output { port, meaning, .. }: &Output) -> Vec<String> {
    match port.elements() {
        _ if !meaning.columns.is_empty() => meaning.columns.clone(),
        1 => vec![port.name.clone()],
        count => (0..count).map(|index| format!("{}[{index}]", port.name)).collect(),
    }
}
