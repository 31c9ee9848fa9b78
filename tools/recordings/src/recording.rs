//! A recording of any format, in one file or several. The format is told from the content.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use tickwell_bundle::picture::Picture;
use tickwell_bundle::{App, Quantity};

use crate::arrays::{Arrays, unfed};
use crate::audio::{self, Container};
use crate::bag::{self, Storage};
use crate::bytes::{self, Arrival, Bytes, Extent, ZSTD, at, refuse};
use crate::columns::is_measured;
use crate::flags::{ReadFlags, Remark};
use crate::folder::{Listing, is_bag};
use crate::pictures::{self, Footage, stills, video};
use crate::rows::{Report, Rows};
use crate::series::Feed;
use crate::source::Source;
use crate::{extension, npz, series, text};

/// Formats that people bring and tickwell does not read: where their magic number lies, and the remedy.
const FOREIGN: [(usize, &[u8], &str, &str); 12] = [
    (0, b"caff\0", "CAF", audio::CONVERT),
    (0, b"riff\x2e\x91", "Wave64", audio::CONVERT),
    (0, b"wvpk", "WavPack", audio::CONVERT),
    (0, b"#!AMR", "AMR", audio::CONVERT),
    (0, b"NIST_1A", "NIST SPHERE", audio::CONVERT),
    (0, b"Creative Voice", "VOC", audio::CONVERT),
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
    /// A video, or a folder of pictures.
    Footage(Box<Footage>),
    /// One picture. Several make one series.
    Still(PathBuf),
}

/// What feeds an app in place of its sensors.
pub struct Recording {
    /// As the user gave the first, and every file that is read.
    path: PathBuf,
    files: Vec<PathBuf>,
    content: Content,
    footage: Vec<Footage>,
    flags: ReadFlags,
    /// `flags`, with what the sensors of a manifest add to them.
    followed: OnceLock<ReadFlags>,
    report: Report,
    /// How it is read is said once for each app or task, however often it is.
    announced: Mutex<BTreeSet<String>>,
    arrival: Arrival,
}

impl Recording {
    /// Opens files, and folders that hold a bag, tables or pictures. `-` is standard input, which is read to its end first.
    pub fn open(paths: &[PathBuf], flags: ReadFlags, report: fn(Remark)) -> io::Result<Self> {
        let (mut files, mut contents) = (Vec::new(), Vec::new());
        for path in paths {
            let Listing { files: listed, stills, strays } = if path == Path::new("-") {
                Listing::of_file("/dev/stdin".as_ref())
            } else {
                Listing::at(path)?
            };
            let is_one_of_many = listed.len() > 1 || !stills.is_empty();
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
                    // A folder of tables or pictures may have notes among them.
                    Err(error) if is_one_of_many && !is_bag(&file) => {
                        report(Remark::Note(format!("passing over {}", at(&file, error))))
                    }
                    content => contents.push(content.map_err(|error| at(&file, error))?),
                }
                files.push(file);
            }
            if !stills.is_empty() {
                files.extend_from_slice(&stills);
                contents
                    .push(Content::Footage(stills::footage(&path.to_string_lossy(), stills, strays).into()));
            }
        }
        let path =
            if files.len() == 1 { files[0].clone() } else { paths.first().cloned().unwrap_or_default() };
        let (content, footage) = Content::joined(contents).map_err(|error| at(&path, error))?;
        Ok(Self {
            path,
            files,
            content,
            footage,
            flags,
            followed: OnceLock::new(),
            report,
            announced: Mutex::default(),
            arrival: Arrival::default(),
        })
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
        let (content, footage) = open().map_err(|error| at(&path, error))?;
        Ok(Self {
            files: vec![path.clone()],
            path,
            content,
            footage,
            flags,
            followed: OnceLock::new(),
            report,
            announced: Mutex::default(),
            arrival,
        })
    }

    /// If it is a bag, has it feed each input as the `ros2` sensors of `app` would, unless a flag says otherwise.
    pub fn follow_sensors(&self, app: &App) {
        if matches!(&self.content, Content::Series(sources, _) if sources.iter().any(|it| it.kind.is_some()))
        {
            self.followed.get_or_init(|| self.flags.with_sensors(app));
        }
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

    /// What it gives the picture input of this name, for the compiler, if it has footage.
    pub fn picture(&self, input: &str) -> io::Result<Option<Picture>> {
        let own = || {
            pictures::choose(&self.footage, input, &self.flags)?
                .index()?
                .picture
                .clone()
                .map_err(io::Error::other)
        };
        (!self.footage.is_empty()).then(own).transpose().map_err(|error| at(&self.path, error))
    }

    /// The rows from the beginning, laid out for `app`. There is at least one.
    pub fn rows(&self, app: &App) -> io::Result<Rows> {
        let mut remarks = Vec::new();
        let rows = self.read(app, &mut remarks);
        if self.announced.lock().unwrap_or_else(PoisonError::into_inner).insert(app.name.clone()) {
            remarks.into_iter().for_each(|remark| match remark {
                Remark::Warning(text) => (self.report)(Remark::Warning(at(&self.path, text).to_string())),
                note => (self.report)(note),
            });
        }
        let mut rows = rows.map_err(|error| at(&self.path, error))?;
        rows.arrival = self.arrival.clone();
        Ok(rows)
    }

    fn read(&self, app: &App, remarks: &mut Vec<Remark>) -> io::Result<Rows> {
        self.flags.check(app)?;
        let (flags, takes_pictures) =
            (self.followed.get().unwrap_or(&self.flags), app.pictures().next().is_some());
        match (&self.content, &self.footage[..]) {
            (_, [_, ..]) if takes_pictures => {
                flags.allow("pictures", SOURCE_FLAGS)?;
                let others = |app: &App, flags: &ReadFlags| self.feeds(app, flags);
                pictures::rows(&self.footage, app, flags, others, self.report, remarks)
            }
            (Content::Audio(..) | Content::Series(..), []) if takes_pictures => {
                refuse!(
                    "it holds no pictures; give a video, a folder of JPEG or PNG files, or a bag with an image topic"
                )
            }
            (Content::Series(sources, _), [footage, ..]) if sources.is_empty() => {
                refuse!("{}", footage.otherwise)
            }
            (Content::Audio(container, bytes), _) if !app.inputs.is_empty() => {
                flags.allow("audio", "--channel --full-scale")?;
                audio::rows(*container, bytes, app, flags, remarks)
            }
            _ => series::rows(self.feeds(app, flags)?, app, flags, self.report, remarks),
        }
    }

    /// The feeds that arrays, tables or topics give.
    fn feeds(&self, app: &App, flags: &ReadFlags) -> io::Result<Vec<Feed>> {
        match &self.content {
            Content::Arrays(arrays) => {
                flags.allow("NumPy's arrays", "--unit --time-column --time-unit")?;
                Ok(vec![arrays.feed(app, flags)?])
            }
            _ if app.inputs.is_empty() => {
                refuse!("the app has no live input for it to feed; run without --input")
            }
            Content::Series(sources, _) if !sources.is_empty() => {
                flags.allow("a table or a bag", SOURCE_FLAGS)?;
                series::feeds(sources, app, flags)
            }
            _ => {
                let ports: Vec<_> =
                    app.inputs.iter().filter(|it| is_measured(it)).map(|it| &it.port).collect();
                refuse!("{}", unfed(app, &ports, "give a table, a bag or an .npz file as a further --input"))
            }
        }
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
        } else if let Some(footage) = video::footage(path, name, &head) {
            Ok(Self::Footage(footage.into()))
        } else if stills::is_still(&head) || stills::is_named(path) {
            Ok(Self::Still(path.into()))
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

    /// All the contents as one, with the topics of their bag among its sources; and beside that, all footage.
    fn joined(all: Vec<Self>) -> io::Result<(Self, Vec<Footage>)> {
        let (mut sources, mut bag, mut footage, mut stills, mut whole) =
            (vec![], vec![], vec![], vec![], vec![]);
        for content in all {
            match content {
                Self::Series(tables, files) => {
                    sources.extend(tables);
                    bag.extend(files);
                }
                Self::Footage(one) => footage.push(*one),
                Self::Still(path) => stills.push(path),
                Self::Arrays(_) | Self::Audio(..) => whole.push(content),
            }
        }
        if let Some(name) = stills.first().map(|first| first.to_string_lossy().into_owned()) {
            footage.push(stills::footage(&name, stills, Vec::new()));
        }
        if !bag.is_empty() {
            let topics = bag::topics(&bag)?;
            footage.extend(bag::footage(&topics, &bag));
            sources.extend(topics);
        }
        match (whole.pop(), sources.is_empty()) {
            (None, true) if footage.is_empty() => refuse!("none of its files is a table of numbers"),
            (None, _) => Ok((Self::Series(sources, Vec::new()), footage)),
            (Some(only), true) if whole.is_empty() => Ok((only, footage)),
            _ => refuse!("only tables and bags are joined; give audio or NumPy's arrays as the one --input"),
        }
    }
}

/// Whether it starts with a frame of ADTS, whose length leads to another.
fn is_aac(head: &[u8]) -> bool {
    let &[0xff, kind @ (0xf0 | 0xf1 | 0xf8 | 0xf9), rate, high, middle, low, ..] = head else { return false };
    let len = usize::from(high & 3) << 11 | usize::from(middle) << 3 | usize::from(low >> 5);
    len > 6 && head.get(len..len + 3) == Some(&[0xff, kind, rate])
}
