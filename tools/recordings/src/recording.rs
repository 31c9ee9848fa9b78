//! A recording of any format, in one file or several. The format is told from the content.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use tickwell_bundle::{App, Quantity};

use crate::arrays::Arrays;
use crate::audio::{self, Container};
use crate::bag::{self, Storage};
use crate::bytes::{self, Arrival, Bytes, Extent, ZSTD, at, refuse};
use crate::flags::{ReadFlags, Remark};
use crate::rows::{Report, Rows};
use crate::source::Source;
use crate::{extension, npz, series, text};

/// Formats that people bring and tickwell does not read: where their magic number lies, and the remedy.
const FOREIGN: [(usize, &[u8], &str, &str); 16] = [
    (4, b"ftyp", "MP4", audio::CONVERT),
    (0, b"\x1a\x45\xdf\xa3", "Matroska or WebM", audio::CONVERT),
    (0, b"caff\0", "CAF", audio::CONVERT),
    (0, b"riff\x2e\x91", "Wave64", audio::CONVERT),
    (0, b"wvpk", "WavPack", audio::CONVERT),
    (0, b"#!AMR", "AMR", audio::CONVERT),
    (0, b"NIST_1A", "NIST SPHERE", audio::CONVERT),
    (0, b"Creative Voice", "VOC", audio::CONVERT),
    (0, b"\x30\x26\xb2\x75", "WMA", audio::CONVERT),
    (8, b"AVI ", "AVI", audio::CONVERT),
    (8, b"8SVX", "8SVX", audio::CONVERT),
    (0, b"#ROSBAG V", "a ROS 1 bag", "convert it to MCAP with `mcap convert`"),
    (0, b"\x89HDF", "HDF5", "save its arrays with np.savez"),
    (0, b"PAR1\x15", "Parquet", "save it as CSV"),
    (0, b"\xd0\xcf\x11\xe0", "a spreadsheet", "save it as CSV"),
    (30, b"[Content_Types]", "a spreadsheet", "save it as CSV"),
];
/// How the formats start that are only read whole.
const WHOLE: [&[u8]; 6] = [b"\x1f\x8b\x08", ZSTD, mcap::MAGIC, bag::SQLITE, b"PK\x03", npz::MAGIC];
/// How much of a file tells its format.
const HEAD_BYTES: usize = 8 << 10;
/// A pipe's start is looked at again after this long, or after this much more of it.
const ROUND: Duration = Duration::from_millis(500);
const ROUND_BYTES: usize = 1 << 20;
/// A table's is enough with this many rows, or after this many rounds with fewer. The first must come within this much.
const ROWS: usize = 8;
const SLOW_ROUNDS: u32 = 4;
const START_BYTES: usize = 8 << 20;
const SOURCE_FLAGS: &str = "--columns --unit --time-column --time-unit --topic --where";

enum Content {
    Arrays(Arrays),
    Audio(Container, Bytes),
    /// Tables, and files of a bag.
    Series(Vec<Source>, Vec<Storage>),
}

/// What feeds an app in place of its sensors.
pub struct Recording {
    /// As the user gave the first, and every file that is read.
    path: PathBuf,
    files: Vec<PathBuf>,
    content: Content,
    flags: ReadFlags,
    report: Report,
    /// How it is read is said once, however often it is.
    announced: Once,
    arrival: Arrival,
}

impl Recording {
    /// Opens files, and folders that hold a bag or tables. `-` is standard input, which is read to its end first.
    pub fn open(paths: &[PathBuf], flags: ReadFlags, report: fn(Remark)) -> io::Result<Self> {
        let (mut files, mut contents) = (Vec::new(), Vec::new());
        for path in paths {
            let listed = if path == Path::new("-") { vec!["/dev/stdin".into()] } else { files_at(path)? };
            let is_one_of_many = listed.len() > 1;
            for file in listed {
                let name = if paths.len() > 1 || !is_one_of_many {
                    &file
                } else {
                    file.strip_prefix(path).unwrap_or(&file)
                };
                let extent = if path == Path::new("-") { all_of_stdin() } else { Extent::open(&file) };
                match extent
                    .and_then(Extent::unpacked)
                    .and_then(|extent| Content::of(&file, name, extent.into(), false))
                {
                    // A folder of tables may have notes among them.
                    Err(error) if is_one_of_many && !is_bag(&file) => {
                        report(Remark::Note(format!("passing over {}", at(&file, error))))
                    }
                    content => contents.push(content.map_err(|error| at(&file, error))?),
                }
                files.push(file);
            }
        }
        let path =
            if files.len() == 1 { files[0].clone() } else { paths.first().cloned().unwrap_or_default() };
        let content = Content::joined(contents).map_err(|error| at(&path, error))?;
        Ok(Self { path, files, content, flags, report, announced: Once::new(), arrival: Arrival::default() })
    }

    /// Standard input, for one pass by `app`. A table or audio on a pipe is taken as it comes, and judged by its start.
    pub fn stream(app: &App, flags: ReadFlags, report: fn(Remark)) -> io::Result<Self> {
        let (path, arrival) = (PathBuf::from("/dev/stdin"), Arrival::default());
        let listens = matches!(&app.inputs[..], [only] if only.meaning.quantity == Some(Quantity::Audio));
        let open = || {
            let pipe = bytes::stdin()?;
            let bytes = if pipe.metadata()?.is_file() {
                all_of_stdin()?.unpacked()?.into()
            } else {
                start_of(pipe, listens, &arrival)?
            };
            Content::joined(vec![Content::of(&path, &path, bytes, listens)?])
        };
        let content = open().map_err(|error| at(&path, error))?;
        Ok(Self { files: vec![path.clone()], path, content, flags, report, announced: Once::new(), arrival })
    }

    /// What messages call it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Every file that it reads.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The shape of one tick of each array, for the compiler. Only arrays have shapes of their own.
    pub fn shapes(&self) -> Option<BTreeMap<String, Vec<usize>>> {
        if let Content::Arrays(arrays) = &self.content { Some(arrays.shapes()) } else { None }
    }

    /// The rows from the beginning, laid out for `app`. There is at least one.
    pub fn rows(&self, app: &App) -> io::Result<Rows> {
        let mut remarks = Vec::new();
        let rows = self.read(app, &mut remarks);
        self.announced.call_once(|| {
            remarks.into_iter().for_each(|remark| match remark {
                Remark::Warning(text) => (self.report)(Remark::Warning(at(&self.path, text).to_string())),
                note => (self.report)(note),
            });
        });
        let mut rows = rows.map_err(|error| at(&self.path, error))?;
        rows.arrival = self.arrival.clone();
        Ok(rows)
    }

    fn read(&self, app: &App, remarks: &mut Vec<Remark>) -> io::Result<Rows> {
        let flags = &self.flags;
        flags.check(app)?;
        let feeds = match &self.content {
            Content::Arrays(arrays) => {
                flags.allow("NumPy's arrays", "--unit --time-column --time-unit")?;
                vec![arrays.feed(app, flags)?]
            }
            _ if app.inputs.is_empty() => {
                refuse!("the app has no live input for it to feed; run without --input")
            }
            Content::Audio(container, bytes) => {
                flags.allow("audio", "--channel --full-scale")?;
                return audio::rows(*container, bytes, app, flags, remarks);
            }
            Content::Series(sources, _) => {
                flags.allow("a table or a bag", SOURCE_FLAGS)?;
                series::feeds(sources, app, flags)?
            }
        };
        series::rows(feeds, app, flags, self.report, remarks)
    }
}

fn is_bag(path: &Path) -> bool {
    [".mcap", ".db3"]
        .iter()
        .any(|end| path.to_string_lossy().to_lowercase().trim_end_matches(".zstd").ends_with(end))
}

/// The file at `path`; or in that folder, the files of a bag in their order, or else the tables.
fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    let path = if path.ends_with("metadata.yaml") { &path.with_file_name(".") } else { path };
    let Ok(entries) = fs::read_dir(path) else { return Ok(vec![path.into()]) };
    let is_shown = |entry: &fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let all: Vec<PathBuf> = entries.flatten().filter(is_shown).map(|entry| entry.path()).collect();
    let is_table = |path: &Path| ["csv", "tsv", "txt"].contains(&extension(path).as_str());
    let is_wanted: fn(&Path) -> bool = if all.iter().any(|path| is_bag(path)) { is_bag } else { is_table };
    // Playing a packed bag leaves an unpacked copy beside it.
    let is_copied = |path: &PathBuf| extension(path) == "zstd" && all.contains(&path.with_extension(""));
    let mut files: Vec<PathBuf> =
        all.iter().filter(|path| is_wanted(path) && !is_copied(path)).cloned().collect();
    // The parts of a bag differ only in a number, so the shorter name comes first.
    files.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    if files.is_empty() {
        Err(at(path, "the folder holds no bag and no tables; name a file"))
    } else {
        Ok(files)
    }
}

fn all_of_stdin() -> io::Result<Extent> {
    let mut file = bytes::stdin()?;
    if !file.metadata()?.is_file() {
        return Extent::copy_of(file);
    }
    let position = file.stream_position()?;
    Ok(Extent::whole(file)?.part(position, u64::MAX))
}

/// Enough of a pipe to judge it by, and the rest; or all of it, if its format is only read whole.
fn start_of(mut pipe: File, listens: bool, arrival: &Arrival) -> io::Result<Bytes> {
    let (mut start, mut slow_rounds) = (Vec::new(), 0);
    loop {
        // Live audio is not kept waiting: what is not MP3 by its first bytes is judged by a few of them.
        let is_brief = listens && start.first() != Some(&0xff);
        let enough = start.len()
            + if is_brief {
                64
            } else if listens {
                HEAD_BYTES
            } else {
                ROUND_BYTES
            };
        let was_empty = start.is_empty();
        let is_open = bytes::gather(&mut pipe, &mut start, ROUND, enough)?;
        if !is_open || WHOLE.iter().any(|magic| start.starts_with(magic)) {
            return Ok(Extent::copy_of(bytes::after(start, pipe))?.unpacked()?.into());
        } else if listens && (start.len() < 12 || (was_empty && start[0] == 0xff)) {
            continue;
        } else if listens || Container::of(&start[..start.len().min(HEAD_BYTES)]).is_some() {
            return Bytes::piped(&start, arrival.follow_stdin()?);
        }
        let end = memchr::memrchr2(b'\n', b'\r', &start).map_or(0, |last| last + 1);
        let rows = text::rows_in(bytes::after(start[..end].to_vec(), io::empty()));
        slow_rounds += u32::from(rows > 0);
        if rows >= ROWS || slow_rounds == SLOW_ROUNDS {
            // In UTF-16 a line end has a second byte.
            let end = end + usize::from(start.starts_with(b"\xff\xfe") && end % 2 == 1 && end < start.len());
            let rest = bytes::after(start.split_off(end), arrival.follow_stdin()?);
            return Bytes::piped(&start, rest);
        } else if start.len() > START_BYTES {
            refuse!(
                "its first {START_BYTES} bytes are not rows of numbers; give it as a file, or as a --sensor"
            );
        }
    }
}

impl Content {
    /// `name` is what `--source` calls it. If it `may_be_raw`, what has no container is PCM.
    fn of(path: &Path, name: &Path, bytes: Bytes, may_be_raw: bool) -> io::Result<Self> {
        let (head, extension) = (bytes.start.head(HEAD_BYTES as u64)?, extension(path));
        let has = |at: usize, magic: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
        let bag = |file| Ok(Self::Series(Vec::new(), vec![file]));
        if let Some((.., what, remedy)) = FOREIGN.iter().find(|(at, magic, ..)| has(*at, magic)) {
            refuse!("it is {what}; {remedy}")
        } else if is_aac(&head) {
            refuse!("it is AAC; {}", audio::CONVERT)
        } else if has(0, b"PK\x03") && ["xlsx", "xlsm", "ods", "numbers"].contains(&extension.as_str()) {
            refuse!("it is a spreadsheet; save it as CSV")
        } else if has(0, mcap::MAGIC) {
            bag(Storage::Mcap(bytes.start))
        } else if has(0, bag::SQLITE) {
            bag(Storage::sqlite(path, &bytes.start)?)
        } else if [npz::MAGIC, b"PK\x03\x04", b"PK\x05\x06"].iter().any(|it| has(0, it))
            || ["npz", "npy"].contains(&extension.as_str())
        {
            Arrays::open(bytes.start).map(Self::Arrays)
        } else if head.is_empty() {
            refuse!("the file is empty; record or copy it again")
        } else if let Some(container) =
            Container::of(&head).or((extension == "mp3").then_some(Container::Other))
        {
            Ok(Self::Audio(container, bytes))
        } else if ["wav", "mcap", "db3", "flac", "ogg", "aiff"].contains(&extension.as_str()) {
            refuse!("it does not start as {} files do; save or copy it again", extension.to_uppercase())
        } else if may_be_raw {
            Ok(Self::Audio(Container::None, bytes))
        } else {
            Ok(Self::Series(vec![text::open(&name.to_string_lossy(), bytes)?], Vec::new()))
        }
    }

    /// All the contents as one, with the topics of their bag among its sources.
    fn joined(mut contents: Vec<Self>) -> io::Result<Self> {
        if let [Self::Arrays(_) | Self::Audio(..)] = contents[..] {
            return Ok(contents.remove(0));
        }
        let (mut sources, mut bag) = (Vec::new(), Vec::new());
        for content in contents {
            let Self::Series(tables, files) = content else {
                refuse!("only tables and bags are joined; give audio or NumPy's arrays as the one --input");
            };
            sources.extend(tables);
            bag.extend(files);
        }
        match (sources.is_empty(), bag.is_empty()) {
            (true, true) => refuse!("none of its files is a table of numbers"),
            (_, true) => {}
            (_, false) => sources.extend(bag::topics(&bag)?),
        }
        Ok(Self::Series(sources, Vec::new()))
    }
}

/// Whether it starts with a frame of ADTS, whose length leads to another.
fn is_aac(head: &[u8]) -> bool {
    let &[0xff, kind @ (0xf0 | 0xf1 | 0xf8 | 0xf9), rate, high, middle, low, ..] = head else { return false };
    let len = usize::from(high & 3) << 11 | usize::from(middle) << 3 | usize::from(low >> 5);
    len > 6 && head.get(len..len + 3) == Some(&[0xff, kind, rate])
}
