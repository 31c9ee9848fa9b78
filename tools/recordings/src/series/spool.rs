//! A feed's samples in a nameless file, so that they are parsed once however often they are read, and can be sorted.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use tickwell_board::cell::Stamp;

use super::feed::{Open, Sample, Samples};
use crate::bytes::{BUFFER_BYTES, Extent};

/// What precedes each row.
type Head = [u64; 6];

pub struct Spool {
    file: BufWriter<File>,
    row_len: usize,
}

fn failed(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!(
        "its samples cannot be kept in a temporary file ({error}); set TMPDIR to a folder with room"
    ))
}

impl Spool {
    pub fn new(row_len: usize) -> io::Result<Self> {
        Ok(Self {
            file: BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile().map_err(failed)?),
            row_len,
        })
    }

    pub fn push(
        &mut self,
        Sample { stamp, logged_ns, given, number }: Sample,
        row: &[f32],
    ) -> io::Result<()> {
        let (count, kind) =
            stamp.map_or((0, 0), |stamp| (stamp.billionths, 1 + u64::from(stamp.is_calendar)));
        let head: Head = [count as u64, (count >> 64) as u64, kind, logged_ns, given, number];
        let parts = [bytemuck::cast_slice(&head), bytemuck::cast_slice(row)];
        parts.iter().try_for_each(|part| self.file.write_all(part)).map_err(failed)
    }

    fn extent(self) -> io::Result<Extent> {
        Extent::whole(self.file.into_inner().map_err(failed)?)
    }

    pub fn finish(self) -> io::Result<Open> {
        let (row_len, extent) = (self.row_len, self.extent()?);
        Ok(Box::new(move |_| Ok(Box::new(Spooled { reader: extent.buffered(), row_len }))))
    }

    /// `samples` in the order of `key`, and otherwise as they were. SQLite sorts them, in bounded memory.
    pub fn sorted(
        mut samples: Box<dyn Samples>,
        row_len: usize,
        key: impl Fn(&Sample) -> i64,
    ) -> io::Result<Open> {
        let (mut unsorted, mut sorted, mut row) =
            (Self::new(row_len)?, Self::new(row_len)?, vec![0.0; row_len]);
        let index = rusqlite::Connection::open("").map_err(failed)?;
        index.execute_batch("PRAGMA cache_size = -512; CREATE TABLE keys (key); BEGIN").map_err(failed)?;
        let mut insert = index.prepare("INSERT INTO keys VALUES (?)").map_err(failed)?;
        while let Some(sample) = samples.read(&mut row)? {
            insert.execute([key(&sample)]).map_err(failed)?;
            unsorted.push(sample, &row)?;
        }
        let (unsorted, size) = (unsorted.extent()?, (size_of::<Head>() + 4 * row_len) as u64);
        let mut order = index.prepare("SELECT rowid - 1 FROM keys ORDER BY key, rowid").map_err(failed)?;
        for at in order.query_map([], |found| found.get::<_, i64>(0)).map_err(failed)? {
            let record = unsorted.part(at.map_err(failed)? as u64 * size, size).head(size)?;
            sorted.file.write_all(&record).map_err(failed)?;
        }
        sorted.finish()
    }
}

struct Spooled {
    reader: BufReader<Extent>,
    row_len: usize,
}

impl Samples for Spooled {
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Sample>> {
        if self.reader.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut head = Head::default();
        self.reader.read_exact(bytemuck::cast_slice_mut(&mut head))?;
        self.reader.read_exact(bytemuck::cast_slice_mut(&mut row[..self.row_len]))?;
        let [low, high, kind, logged_ns, given, number] = head;
        let stamp =
            Stamp { billionths: i128::from(high as i64) << 64 | i128::from(low), is_calendar: kind == 2 };
        Ok(Some(Sample { stamp: (kind > 0).then_some(stamp), logged_ns, given, number }))
    }
}
