//! A recording of any format, fed to an app one row at a time.
//!
//! The format is told from the content. The file is checked through before the first row is given, so a bad one
//! never moves stored state.

use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;
use std::{fs, io};

use flate2::bufread::MultiGzDecoder;
use tickwell_bundle::App;
use tickwell_models::internal::{Recorded, npy};
use tickwell_runtime::Sensor;

use super::arrays::Arrays;
use super::audio::{self, Clip};
use super::mcap::{self, Bag};
use super::stdin::{self, Rest};
use super::text::Table;
use super::wav::Wav;
use super::zstd::{self, Frames};
use super::{ReadFlags, Span};
use crate::{Failure, Result, atomic, note};

/// Formats that people bring and tickwell does not read: where their magic number lies, and the remedy.
const FOREIGN: [(usize, &[u8], &str); 10] = [
    (0, b"fLaC", "FLAC; convert it to WAV, as with `ffmpeg -i FILE x.wav`"),
    (0, b"OggS", "Ogg; convert it to WAV, as with `ffmpeg -i FILE x.wav`"),
    (0, b"ID3\x03", "MP3; convert it to WAV, as with `ffmpeg -i FILE x.wav`"),
    (0, b"ID3\x04", "MP3; convert it to WAV, as with `ffmpeg -i FILE x.wav`"),
    (4, b"ftyp", "MP4; convert it to WAV, as with `ffmpeg -i FILE x.wav`"),
    (0, b"SQLite format", "an SQLite database; convert a ROS 2 bag to MCAP with `mcap convert`"),
    (0, b"#ROSBAG V", "a ROS 1 bag; convert it to MCAP with `mcap convert`"),
    (0, b"\x89HDF", "HDF5; save its arrays with np.savez"),
    (0, b"PAR1\x15", "Parquet; save it as CSV"),
    (0, b"\xd0\xcf\x11\xe0", "a spreadsheet; save it as CSV"),
];

enum Format {
    Arrays(Arrays),
    Text(Table),
    Wav(Wav),
    Mcap(Bag),
}

/// An input file.
pub struct Recording {
    path: PathBuf,
    format: Format,
    flags: ReadFlags,
    /// How it is read is said once, however often it is.
    announced: Once,
}

/// What there is to say about how a file is read.
#[derive(Default)]
pub(super) struct Remarks {
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Recording {
    /// `-` is standard input.
    pub fn open(path: &Path, flags: ReadFlags) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let path = if is_stdin { "/dev/stdin".into() } else { file_at(path)? };
        let opened =
            if is_stdin { stdin::open(flags.may_stream) } else { Span::open(&path).map(|span| (span, None)) };
        let format =
            opened.and_then(|(span, rest)| Format::open(span, rest, &atomic::extension(&path), &flags));
        Ok(Self {
            format: format.map_err(|error| Failure::at(&path, error))?,
            path,
            flags,
            announced: Once::new(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the compiler needs to know of it. Only arrays have shapes of their own.
    pub fn shapes(&self) -> Option<Recorded> {
        let Format::Arrays(arrays) = &self.format else { return None };
        Some(Recorded { file: self.path.display().to_string(), rows: arrays.shapes() })
    }

    /// The rows from the beginning, laid out for `app`. There is at least one.
    pub fn rows(&self, app: &App) -> Result<Rows> {
        let (flags, mut remarks) = (&self.flags, Remarks::default());
        let rows = match &self.format {
            _ if app.inputs.is_empty() && !matches!(self.format, Format::Arrays(_)) => {
                Err(io::Error::other("the app has no live input for it to feed; run without --input"))
            }
            Format::Arrays(arrays) => arrays.rows(app, flags, &mut remarks),
            Format::Text(table) => table.rows(app, flags, &mut remarks),
            Format::Wav(wav) => audio::rows(wav, app, flags, &mut remarks),
            Format::Mcap(bag) => bag.rows(app, flags, &mut remarks),
        };
        self.announced.call_once(|| {
            remarks.notes.iter().for_each(|text| note!("note: {text}"));
            remarks.warnings.iter().for_each(|text| note!("warning: {}: {text}", self.path.display()));
        });
        rows.map_err(|error| Failure::at(&self.path, error))
    }
}

/// The file at `path`, or in it if it is the folder that ROS 2 records a bag into.
fn file_at(path: &Path) -> Result<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return Ok(path.into()) };
    let is_bag = |path: &PathBuf| {
        [".mcap", ".mcap.zstd", ".db3"].iter().any(|end| path.to_string_lossy().ends_with(end))
    };
    let mut bags: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).filter(is_bag).collect();
    match bags.len() {
        0 => Ok(path.into()),
        1 => Ok(bags.remove(0)),
        count => Err(Failure::at(
            path,
            format!("it holds {count} bag files; name one, or join them with `mcap merge`"),
        )),
    }
}

impl Format {
    fn open(mut span: Span, rest: Option<Rest>, extension: &str, flags: &ReadFlags) -> io::Result<Self> {
        let failed = |error| io::Error::other(format!("it cannot be unpacked ({error}); copy it again"));
        if span.bytes(0, 2)? == b"\x1f\x8b" {
            span = Span::copy_of(MultiGzDecoder::new(span.buffered())).map_err(failed)?;
        } else if span.bytes(0, 4)? == zstd::MAGIC {
            span = Span::copy_of(Frames::new(span.buffered())).map_err(failed)?;
        }
        let head = span.bytes(0, 16)?;
        let has = |at: usize, magic: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
        if let Some((_, _, what)) = FOREIGN.iter().find(|(at, magic, _)| has(*at, magic)) {
            Err(io::Error::other(format!("it is {what}")))
        } else if has(0, b"PK\x03") && ["xlsx", "xlsm", "ods", "numbers"].contains(&extension) {
            Err(io::Error::other("it is a spreadsheet; save it as CSV"))
        } else if has(8, b"WAVE") && [b"RIFF", b"RIFX", b"RF64", b"BW64"].iter().any(|magic| has(0, *magic)) {
            flags.allow("a WAV file", "--channel")?;
            Wav::open(&span).map(Self::Wav)
        } else if has(0, mcap::MAGIC) {
            flags.allow("an MCAP file", "--columns --unit --time-column --time-unit --topic")?;
            Bag::open(span).map(Self::Mcap)
        } else if [npy::MAGIC.as_slice(), b"PK\x03", b"PK\x05"].iter().any(|magic| has(0, magic))
            || ["npz", "npy"].contains(&extension)
        {
            flags.allow("NumPy's arrays", "--unit --time-column --time-unit")?;
            Arrays::open(&span).map(Self::Arrays)
        } else if head.is_empty() {
            Err(io::Error::other("the file is empty; record or copy it again"))
        } else if ["wav", "mcap"].contains(&extension) {
            let kind = extension.to_uppercase();
            Err(io::Error::other(format!("it does not start as {kind} files do; save or copy it again")))
        } else {
            flags.allow("a table", "--columns --unit --time-column --time-unit")?;
            Table::open(span, rest).map(Self::Text)
        }
    }
}

/// How the times of a run's steps relate to the recording's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Clock {
    /// Nothing says when its rows were taken.
    None,
    /// A step's time cannot be negative, so it counts from here.
    From { origin_ns: i128 },
}

impl Clock {
    pub const ZERO: Self = Self::From { origin_ns: 0 };
}

/// A recording as a sensor.
pub struct Rows {
    source: Box<dyn Sensor>,
    /// `u64::MAX` if they go on until the source ends. Audio goes on with silence, so this may be raised for it.
    pub(super) ticks: u64,
    given: u64,
    pub(super) clock: Clock,
    pub(super) clip: Option<Clip>,
    /// The usual time between them, if the recording says.
    pub period_ns: Option<u64>,
}

/// Empty rows, a period apart.
struct Metronome {
    time: Duration,
    period: Duration,
}

impl Sensor for Metronome {
    fn read(&mut self, _: &mut [f32]) -> io::Result<Option<Duration>> {
        let next = self.time.saturating_add(self.period);
        Ok(Some(std::mem::replace(&mut self.time, next)))
    }
}

impl Rows {
    pub(super) fn new(source: impl Sensor + 'static, ticks: u64, clock: Clock) -> Self {
        Self { source: Box::new(source), ticks, given: 0, clock, clip: None, period_ns: None }
    }

    /// Endless empty rows, for an app that has no inputs.
    pub fn endless(app: &App) -> Self {
        let period = Duration::from_nanos(app.tick.period_ns.unwrap_or(0));
        let clock = if period.is_zero() { Clock::None } else { Clock::ZERO };
        Self::new(Metronome { time: Duration::ZERO, period }, u64::MAX, clock)
    }

    /// How many there are in all, or `u64::MAX` if that is not known.
    pub fn ticks(&self) -> u64 {
        self.ticks
    }
}

impl Sensor for Rows {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        if self.given == self.ticks {
            return Ok(None);
        }
        self.given += 1;
        match self.source.read(input)? {
            None if self.ticks < u64::MAX => {
                Err(io::Error::other("the input file changed while it was being read"))
            }
            time => Ok(time),
        }
    }
}
