//! Standard input as a recording. A table on a pipe may never end, so it is judged by its start.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::text::Table;
use super::{Span, mcap, zstd};

/// The start is looked at again after this long, or after this much more of it.
const ROUND: Duration = Duration::from_millis(500);
const ROUND_BYTES: usize = 1 << 20;
/// It is enough with this many rows, or after this many rounds with fewer.
const ROWS: usize = 8;
const SLOW_ROUNDS: u32 = 4;
/// The first row must come within this much.
const START_BYTES: usize = 8 << 20;
/// How the formats start that are only read whole.
const WHOLE: [&[u8]; 9] =
    [b"\x1f\x8b", zstd::MAGIC, mcap::MAGIC, b"PK\x03", b"\x93NUMPY", b"RIFF", b"RIFX", b"RF64", b"BW64"];

/// What is still to come.
pub type Rest = Box<dyn Read + Send>;

/// The standard library's handle has a buffer, which `poll` cannot see.
pub fn stdin() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

/// Whether a WAV file is redirected to it.
pub fn is_stdin_wav() -> bool {
    let mut kind = [0; 4];
    stdin().and_then(|file| file.read_exact_at(&mut kind, 8)).is_ok() && kind == *b"WAVE"
}

/// All of standard input or, if it `may_stream`, the first whole lines of a table and the rest.
pub fn open(may_stream: bool) -> io::Result<(Span, Option<Rest>)> {
    let mut file = stdin()?;
    if file.metadata()?.is_file() {
        let position = file.stream_position()?;
        return Ok((Span::whole(file)?.part(position, u64::MAX), None));
    }
    let (mut start, mut slow_rounds) = (Vec::new(), 0);
    loop {
        if !gather(&mut file, &mut start)? {
            return Ok((Span::copy_of(&start[..])?, None));
        } else if !may_stream || WHOLE.iter().any(|magic| start.starts_with(magic)) {
            return Ok((Span::copy_of(Cursor::new(start).chain(file))?, None));
        }
        let end = memchr::memrchr2(b'\n', b'\r', &start).map_or(0, |last| last + 1);
        let lines = Span::copy_of(&start[..end])?;
        let rows = Table::open(lines.clone(), None).map_or(0, |table| table.sampled_rows());
        slow_rounds += u32::from(rows > 0);
        if rows >= ROWS || slow_rounds == SLOW_ROUNDS {
            return Ok((lines, Some(Box::new(Cursor::new(start.split_off(end)).chain(file)))));
        } else if start.len() > START_BYTES {
            return Err(io::Error::other(format!(
                "its first {START_BYTES} bytes are not rows of numbers; give it as a file, or as a --sensor"
            )));
        }
    }
}

/// Adds a round's worth to `bytes`, and says whether more may come.
fn gather(file: &mut File, bytes: &mut Vec<u8>) -> io::Result<bool> {
    let (since, most, mut block) = (Instant::now(), bytes.len() + ROUND_BYTES, vec![0; 64 << 10]);
    while let Some(left) = ROUND.checked_sub(since.elapsed()).filter(|_| bytes.len() < most) {
        let left = Timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos() as _ };
        if rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&*file, PollFlags::IN)], Some(&left)))? > 0 {
            match file.read(&mut block)? {
                0 => return Ok(false),
                count => bytes.extend_from_slice(&block[..count]),
            }
        }
    }
    Ok(true)
}
