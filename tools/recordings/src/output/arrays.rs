//! Outputs as NumPy's arrays, one for each port.
//!
//! The arrays of an `.npz` file all grow at once, which no archive writer allows. So each has room for a number of rows,
//! before the archive's directory, and a flush rewrites the headers in place. When the room runs out, and at the end,
//! the file is laid out again.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use crc32fast::Hasher;
use tickwell_bundle::{App, Port};
use tickwell_runtime::Step;

use super::{Draft, Format};
use crate::bytes::{BUFFER_BYTES, refuse};
use crate::flags::Remark;
use crate::npz;

/// The room that a run of unknown length starts with, in bytes.
const ROOM_BYTES: u64 = 1 << 20;

struct Array {
    port: Port,
    /// Where its member starts, and its data.
    start: u64,
    data: u64,
    checksum: Hasher,
    pending: Vec<u8>,
}

pub struct Arrays {
    /// Whether it is a `.npy` file.
    is_bare: bool,
    arrays: Vec<Array>,
    /// The rows that there are, that are in the file, and that it has room for.
    rows: u64,
    flushed: u64,
    room: u64,
    directory: u64,
}

/// Little-endian fields, each a value and its width.
fn fields(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, width)| value.to_le_bytes().into_iter().take(width)).collect()
}

impl Array {
    fn row_bytes(&self) -> u64 {
        (self.port.elements() * self.port.dtype.bytes()) as u64
    }

    /// NumPy's header, padded to the one length whatever the count of rows.
    fn header(&self, rows: u64) -> io::Result<Vec<u8>> {
        let of = |rows: usize| {
            npz::header(npz::type_of(self.port.dtype), &[&[rows], &self.port.shape[..]].concat())
        };
        let (mut header, len) = (of(rows as usize)?, of(usize::MAX)?.len());
        header.pop();
        header.resize(len - 1, b' ');
        header.push(b'\n');
        header[8..10].copy_from_slice(&(len as u16 - 10).to_le_bytes());
        Ok(header)
    }

    /// What precedes its data in an archive, and its entry in the directory. Both are zip64, with a fixed date.
    fn member(&self, rows: u64) -> io::Result<[Vec<u8>; 2]> {
        const LONG: (u64, usize) = (u32::MAX as u64, 4);
        let (name, header, mut checksum) =
            (format!("{}.npy", self.port.name).into_bytes(), self.header(rows)?, Hasher::new());
        checksum.update(&header);
        checksum.combine(&self.checksum);
        let size = (header.len() as u64 + rows * self.row_bytes(), 8);
        let (checksum, name_len) = ((checksum.finalize().into(), 4), (name.len() as u64, 2));
        // The version, the flag for UTF-8, the method and the time of day, and the date.
        let shared = fields(&[(45, 2), (1 << 11, 2), (0, 4), (0x21, 2), checksum, LONG, LONG, name_len]);
        let local =
            [b"PK\x03\x04", &shared[..], &[20, 0], &name, &fields(&[(1, 2), (16, 2), size, size]), &header]
                .concat();
        let (rest, sizes) = (
            fields(&[(28, 2), (0, 6), (0, 4), LONG]),
            fields(&[(1, 2), (24, 2), size, size, (self.start, 8)]),
        );
        Ok([local, [b"PK\x01\x02\x2d\0", &shared[..], &rest, &name, &sizes].concat()])
    }
}

impl Arrays {
    pub fn new(app: &App, is_bare: bool, rows: Option<u64>, draft: &mut Draft) -> io::Result<Self> {
        if is_bare && app.outputs.len() != 1 {
            refuse!("a .npy file holds one array, not {}; name the file .npz", app.outputs.len());
        }
        let array = |port: &Port| Array {
            port: port.clone(),
            start: 0,
            data: 0,
            checksum: Hasher::new(),
            pending: Vec::new(),
        };
        let arrays: Vec<Array> = app.outputs.iter().map(|output| array(&output.port)).collect();
        let room = rows.unwrap_or(1 + ROOM_BYTES / arrays.iter().map(Array::row_bytes).sum::<u64>().max(1));
        let mut all = Self { is_bare, arrays, rows: 0, flushed: 0, room: 0, directory: 0 };
        all.lay_out(if is_bare { u64::MAX } else { room }, &draft.file, &draft.file)?;
        Ok(all)
    }

    /// Copies the rows in `from` to `to`, with room for this many.
    fn lay_out(&mut self, room: u64, mut from: &File, mut to: &File) -> io::Result<()> {
        let mut places = Vec::new();
        let mut end = 0_u64;
        for array in &self.arrays {
            let data =
                end + if self.is_bare { array.header(0)?.len() } else { array.member(0)?[0].len() } as u64;
            from.seek(SeekFrom::Start(array.data))?;
            to.seek(SeekFrom::Start(data))?;
            io::copy(&mut from.take(self.flushed * array.row_bytes()), &mut to)?;
            places.push((end, data));
            end = data.saturating_add(room.saturating_mul(array.row_bytes()));
        }
        self.arrays.iter_mut().zip(places).for_each(|(array, place)| (array.start, array.data) = place);
        (self.room, self.directory) = (room, end);
        Ok(())
    }

    fn write_headers(&self, file: &File) -> io::Result<()> {
        if self.is_bare {
            return file.write_all_at(&self.arrays[0].header(self.flushed)?, 0);
        }
        let members =
            self.arrays.iter().map(|array| array.member(self.flushed)).collect::<io::Result<Vec<_>>>()?;
        let mut tail: Vec<u8> = members.iter().flat_map(|member| &member[1]).copied().collect();
        let (count, len) = ((members.len() as u64, 8), tail.len() as u64);
        let long = fields(&[(44, 8), (45, 2), (45, 2), (0, 8), count, count, (len, 8), (self.directory, 8)]);
        let locator = fields(&[(0, 4), (self.directory + len, 8), (1, 4)]);
        let short = fields(&[(0, 4), (u64::MAX, 4), (u64::MAX, 8), (0, 2)]);
        tail.extend([b"PK\x06\x06", &long[..], b"PK\x06\x07", &locator, b"PK\x05\x06", &short].concat());
        self.arrays
            .iter()
            .zip(&members)
            .try_for_each(|(array, member)| file.write_all_at(&member[0], array.start))?;
        file.write_all_at(&tail, self.directory)
    }

    fn move_to_room(&mut self, room: u64, draft: &mut Draft) -> io::Result<()> {
        draft.replace(|from, to| self.lay_out(room, from, to).and_then(|()| self.write_headers(to)))
    }

    fn write_rows(&mut self, draft: &mut Draft) -> io::Result<()> {
        if self.rows > self.room {
            self.move_to_room(2 * self.rows, draft)?;
        }
        for array in &self.arrays {
            draft.file.write_all_at(&array.pending, array.data + self.flushed * array.row_bytes())?;
        }
        for Array { checksum, pending, .. } in &mut self.arrays {
            checksum.update(pending);
            pending.clear();
        }
        self.flushed = self.rows;
        Ok(())
    }
}

impl Format for Arrays {
    fn write(&mut self, draft: &mut Draft, _: &Step, output: &[f32]) -> io::Result<()> {
        if self.arrays.iter().any(|array| array.pending.len() >= BUFFER_BYTES) {
            self.write_rows(draft)?;
        }
        self.arrays
            .iter_mut()
            .for_each(|array| array.pending.extend_from_slice(array.port.span().bytes(output)));
        self.rows += 1;
        Ok(())
    }

    fn flush(&mut self, draft: &mut Draft) -> io::Result<()> {
        self.write_rows(draft)?;
        self.write_headers(&draft.file)
    }

    fn finish(&mut self, draft: &mut Draft) -> io::Result<Vec<Remark>> {
        self.flush(draft)?;
        if !self.is_bare && self.room > self.rows {
            self.move_to_room(self.rows, draft)?;
        }
        Ok(Vec::new())
    }
}
