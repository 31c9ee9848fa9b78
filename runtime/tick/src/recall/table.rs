//! The bytes of an associative memory, as docs/formats/store.md gives them. All zeros is an empty one.
//!
//! A slot is in use if its record has an id, and exactly then its scale is not zero.

use core::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut, from_bytes, from_bytes_mut};
use tickwell_plan::LANES;
use tickwell_plan::Precision;

use super::code::Code;
use super::nonce::Nonce;

/// Slots are laid out and searched in blocks of this many.
pub(super) const BLOCK: usize = 64;
/// The label of an entry that has none.
pub const NO_LABEL: i32 = -1;
/// The longest name, in bytes.
pub const NAME_BYTES: usize = 64;
const HEADER_BYTES: usize = 64;
/// A record holds this many of the clock's bits, which go round in 70 years at 1 kHz.
const CLOCK_BITS: u32 = 42;
const CLOCK_MASK: u64 = (1 << CLOCK_BITS) - 1;

/// UTF-8, padded with zeros.
pub type Name = [u8; NAME_BYTES];

/// How keys are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    /// The cosine of their angle.
    Cosine,
    /// Their Euclidean distance.
    L2,
}

/// All that decides what a memory's bytes mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The most entries.
    pub capacity: usize,
    /// Elements in a key.
    pub key_len: usize,
    /// Elements in a value, which may be none.
    pub value_len: usize,
    /// How keys are held.
    pub encoding: Precision,
    /// How they are compared.
    pub metric: Metric,
}

/// What a memory knows about itself.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The id that was given last.
    pub last_id: u64,
    /// Rises with each use of an entry.
    pub clock: u64,
    /// No slot from here on is in use.
    pub extent: u32,
    /// How many slots are.
    pub count: u32,
    /// Above every label so far.
    pub next_label: u32,
    /// Not 0 while ticks change nothing.
    pub frozen: u32,
}

/// The bookkeeping of one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    /// From 1, and never given twice.
    pub id: u64,
    /// The clock's low bits when it was last taught or recalled. Above them are its nonce's high 22.
    pub used: u64,
    /// Its label, or [`NO_LABEL`].
    pub label: i32,
    /// How many lessons it holds.
    pub taught: u32,
    /// How often it was the best match.
    pub recalled: u32,
    /// Bit 0 is set if it is never evicted. The others are the low 31 of its [`Nonce`].
    pub flags: u32,
}

impl Record {
    /// That of an entry with one lesson, which is yet to be given its id.
    pub fn new(label: i32, pinned: bool, nonce: Nonce) -> Self {
        let mut record = Self { label, taught: 1, ..Self::zeroed() };
        record.mark(pinned, nonce);
        record
    }

    pub(super) fn mark(&mut self, pinned: bool, nonce: Nonce) {
        self.flags = (nonce.bits() as u32) << 1 | u32::from(pinned);
        self.used = nonce.bits() >> 31 << CLOCK_BITS | self.used & CLOCK_MASK;
    }

    /// Whether it is never evicted.
    pub fn is_pinned(&self) -> bool {
        self.flags & 1 != 0
    }

    /// What tells it from other entries that have had its id.
    pub fn nonce(&self) -> Nonce {
        Nonce::from_bits(self.used >> CLOCK_BITS << 31 | u64::from(self.flags >> 1))
    }

    /// Least for a free slot, and greatest for the entry that was used at `clock`.
    fn recency(&self, clock: u64) -> u64 {
        if self.id == 0 { 0 } else { !clock.wrapping_sub(self.used) & CLOCK_MASK }
    }
}

/// The arrays after the header, in their order. Each has an element for every slot.
#[derive(Clone, Copy)]
enum Column {
    Records,
    Scales,
    Norms,
    Names,
    Values,
    Keys,
}

impl Shape {
    pub(super) fn slots(&self) -> usize {
        self.capacity.next_multiple_of(BLOCK)
    }

    /// Elements in a key's row, with its padding.
    pub(super) fn row_len(&self) -> usize {
        self.key_len.next_multiple_of(LANES)
    }

    fn widths(&self) -> [usize; 6] {
        [size_of::<Record>(), 4, 4, NAME_BYTES, 4 * self.value_len, self.row_len() * self.encoding.bytes()]
    }

    /// The bytes of one entry.
    pub fn entry_bytes(&self) -> usize {
        self.widths().iter().sum()
    }

    /// The bytes of the whole memory.
    pub fn bytes(&self) -> usize {
        HEADER_BYTES + self.slots() * self.entry_bytes()
    }

    /// The bytes of keys that a search of the full memory reads.
    pub fn key_bytes(&self) -> usize {
        self.span(Column::Keys, 0..self.slots()).len()
    }

    fn span(&self, column: Column, slots: Range<usize>) -> Range<usize> {
        let widths = self.widths();
        let start = HEADER_BYTES + self.slots() * widths[..column as usize].iter().sum::<usize>();
        start + slots.start * widths[column as usize]..start + slots.end * widths[column as usize]
    }
}

/// A memory's bytes, to read. They are aligned to a cache line, and as long as the shape says.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    /// What they mean.
    pub shape: Shape,
    /// The bytes.
    pub bytes: &'a [u8],
}

impl<'a> Table<'a> {
    /// Its header.
    pub fn header(&self) -> &'a Header {
        from_bytes(&self.bytes[..size_of::<Header>()])
    }

    fn column<T: Pod>(&self, column: Column, slots: Range<usize>) -> &'a [T] {
        cast_slice(&self.bytes[self.shape.span(column, slots)])
    }

    /// The records of the slots up to the last that is in use.
    pub fn records(&self) -> &'a [Record] {
        self.column(Column::Records, 0..self.shape.capacity.min(self.header().extent as usize))
    }

    /// An entry's name, which is all zeros if it has none.
    pub fn name(&self, slot: usize) -> &'a Name {
        from_bytes(self.column(Column::Names, slot..slot + 1))
    }

    /// An entry's value.
    pub fn value(&self, slot: usize) -> &'a [f32] {
        self.column(Column::Values, slot..slot + 1)
    }

    /// An entry's key, as exactly as it is held.
    pub fn key(&self, slot: usize) -> impl Iterator<Item = f32> + use<'a> {
        let (encoding, scale) = (self.shape.encoding, self.scales(slot..slot + 1)[0]);
        let row = self.keys::<u8>(slot..slot + 1).chunks_exact(encoding.bytes());
        row.take(self.shape.key_len).map(move |bytes| Code { encoding, scale }.decode(bytes))
    }

    pub(super) fn keys<T: Pod>(&self, slots: Range<usize>) -> &'a [T] {
        self.column(Column::Keys, slots)
    }

    pub(super) fn scales(&self, slots: Range<usize>) -> &'a [f32] {
        self.column(Column::Scales, slots)
    }

    /// For the cosine, 1 over the length of the unscaled row; for L2, the square of the key's length.
    pub(super) fn norms(&self, slots: Range<usize>) -> &'a [f32] {
        self.column(Column::Norms, slots)
    }
}

/// Bytes whose changes their owner keeps track of.
pub trait Bytes {
    /// All of them.
    fn all(&self) -> &[u8];
    /// Some of them, to change.
    fn change(&mut self, span: Range<usize>) -> &mut [u8];
}

/// A memory's bytes, to change.
pub struct TableMut<'a> {
    /// What they mean.
    pub shape: Shape,
    /// The bytes.
    pub bytes: &'a mut dyn Bytes,
}

/// Which entries are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// Every one.
    All,
    /// The one with this id.
    Id(u64),
    /// Those with this label.
    Label(Label),
}

/// A label as a person gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// The number that ticks output.
    Number(i32),
    /// A name that stands for one. It is not empty.
    Name(Name),
}

impl Choice {
    /// Whether it means the entry in `slot`.
    pub fn includes(&self, table: &Table<'_>, slot: usize) -> bool {
        let record = &table.records()[slot];
        record.id != 0
            && match self {
                Self::All => true,
                Self::Id(id) => record.id == *id,
                Self::Label(Label::Number(label)) => record.label == *label,
                Self::Label(Label::Name(name)) => table.name(slot) == name,
            }
    }
}

impl TableMut<'_> {
    /// The same, to read.
    pub fn table(&self) -> Table<'_> {
        Table { shape: self.shape, bytes: self.bytes.all() }
    }

    /// Its header.
    pub fn header(&mut self) -> &mut Header {
        from_bytes_mut(self.bytes.change(0..size_of::<Header>()))
    }

    fn cell<T: Pod>(&mut self, column: Column, slot: usize) -> &mut [T] {
        cast_slice_mut(self.bytes.change(self.shape.span(column, slot..slot + 1)))
    }

    /// Marks an entry as the most recently used, and gives its record.
    pub(super) fn touch(&mut self, slot: usize) -> &mut Record {
        let header = self.header();
        header.clock = header.clock.saturating_add(1);
        let clock = header.clock;
        let record: &mut Record = &mut self.cell(Column::Records, slot)[0];
        record.used = record.used & !CLOCK_MASK | clock & CLOCK_MASK;
        record
    }

    pub(super) fn set_label(&mut self, slot: usize, label: i32, name: &Name) {
        let header = self.header();
        header.next_label = header.next_label.max(u32::try_from(label).map_or(0, |label| label + 1));
        self.cell::<Record>(Column::Records, slot)[0].label = label;
        self.cell(Column::Names, slot).copy_from_slice(name);
    }

    pub(super) fn set_value(&mut self, slot: usize, value: &[f32]) {
        self.cell(Column::Values, slot).copy_from_slice(value);
    }

    pub(super) fn set_key(&mut self, slot: usize, key: &[f32]) {
        let code = Code::of(self.shape.encoding, key);
        let mut squares = 0.0;
        for (bytes, &value) in self.cell::<u8>(Column::Keys, slot).chunks_mut(code.encoding.bytes()).zip(key)
        {
            let held = f64::from(code.encode(value, bytes));
            squares += held * held;
        }
        let scale = f64::from(code.scale);
        self.cell(Column::Scales, slot)[0] = code.scale;
        self.cell(Column::Norms, slot)[0] = match self.shape.metric {
            Metric::Cosine if squares == 0.0 => 0.0,
            Metric::Cosine => libm::sqrt(1.0 / squares) as f32,
            Metric::L2 => (squares * scale * scale) as f32,
        };
    }

    /// A free slot, or else, if it may `evict`, that of the unpinned entry which was used longest ago.
    fn vacancy(&self, evict: bool) -> Option<usize> {
        let table = self.table();
        let (records, &Header { count, clock, .. }) = (table.records(), table.header());
        if count as usize >= records.len() && records.len() < self.shape.capacity {
            return Some(records.len());
        }
        let open = records.iter().enumerate().filter(|(_, r)| !r.is_pinned() && (evict || r.id == 0));
        open.min_by_key(|(_, record)| record.recency(clock)).map(|(slot, _)| slot)
    }

    /// The next entry gets the id after `id`. The caller sees to it that none is given twice.
    pub fn set_last_id(&mut self, id: u64) {
        self.header().last_id = id;
    }

    /// Adds an entry with finite numbers, and returns its id, or `None` if there is no room.
    /// The id and the time of use in `record` are not read.
    pub fn insert(
        &mut self,
        record: Record,
        name: &Name,
        key: &[f32],
        value: &[f32],
        evict: bool,
    ) -> Option<u64> {
        let slot = self.vacancy(evict)?;
        let is_free = self.table().records().get(slot).is_none_or(|old| old.id == 0);
        let header = self.header();
        header.last_id = header.last_id.saturating_add(1);
        header.count = header.count.saturating_add(is_free.into());
        header.extent = header.extent.max(slot as u32 + 1);
        let id = header.last_id;
        self.cell(Column::Records, slot)[0] = Record { id, ..record };
        self.touch(slot);
        self.set_label(slot, record.label, name);
        self.set_key(slot, key);
        self.set_value(slot, value);
        Some(id)
    }

    /// Overwrites at most `most` of the chosen entries with zeros, and says how many. None has an id over `newest`.
    pub fn forget(&mut self, choice: &Choice, newest: u64, most: usize) -> usize {
        use Column::*;
        let mut erased = 0;
        for slot in (0..self.table().records().len()).rev() {
            let table = self.table();
            if erased < most && table.records()[slot].id <= newest && choice.includes(&table, slot) {
                for column in [Records, Scales, Norms, Names, Values, Keys] {
                    self.cell::<u8>(column, slot).fill(0);
                }
                erased += 1;
            }
        }
        if erased > 0 {
            let last = self.table().records().iter().rposition(|record| record.id != 0);
            let header = self.header();
            header.extent = last.map_or(0, |last| last as u32 + 1);
            header.count = header.count.saturating_sub(erased as u32);
        }
        erased
    }
}
