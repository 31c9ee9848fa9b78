//! The proof that makes the kernels' unchecked accesses sound.
//!
//! An operand's address is affine in the loop indices, so its extremes lie at the corners of the
//! nest. Each kernel's operands are checked over the axes that the kernel walks for them, and the
//! strides that its vector loads assume are checked too.

use core::fmt;

use bytemuck::CheckedBitPattern;

use crate::format::{
    AXES, Ask, Call, Combine, Contract, DEPTH, Form, Header, Kind, LANE, Lookup, MAX_STEPS, Map, Normalize,
    OUTER, Operand, ROW, Recurrent, Region, Step, Tap, Transfer,
};
use crate::tensor::Precision;
use crate::{SLACK, VERSION};

pub(crate) const HEADER_WORDS: usize = size_of::<Header>() / 4;

/// No region has more floats than this, so that offsets fit in 32 bits even for byte-wide weights.
const MAX_REGION: u32 = 1 << 29;
/// No call has more loop iterations than this, so that every run ends.
const MAX_WORK: u64 = 1 << 38;

/// Why words are not a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalid {
    /// It is in another version of the format.
    Version {
        /// That version.
        found: u32,
    },
    /// Its header does not describe its words.
    Header,
    /// A call is malformed or leaves its memory.
    Kernel {
        /// Which one.
        index: u32,
    },
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version { found } => {
                write!(f, "the plan has format {found}, and this build runs format {VERSION}")
            }
            Self::Header => f.write_str("the plan's header does not match its length"),
            Self::Kernel { index } => {
                write!(f, "kernel call {index} is malformed or reaches outside its memory")
            }
        }
    }
}

impl core::error::Error for Invalid {}

/// Returns the header and the number of calls.
pub(crate) fn plan(words: &[u32]) -> Result<(Header, usize), Invalid> {
    let mut reader = Reader(words);
    let header: Header = *reader.one().ok_or(Invalid::Header)?;
    if header.version != VERSION {
        return Err(Invalid::Version { found: header.version });
    }
    let weights =
        words.len().checked_sub(header.weights_at as usize).and_then(|rest| rest.checked_sub(SLACK));
    let weights = weights.and_then(|length| u32::try_from(length).ok()).ok_or(Invalid::Header)?;
    let lengths = [header.input, header.state, weights, header.state, header.output, header.scratch];
    if lengths.iter().any(|&length| length > MAX_REGION)
        || HEADER_WORDS as u64 + u64::from(header.code) > u64::from(header.weights_at)
    {
        return Err(Invalid::Header);
    }
    reader.0 = &reader.0[..header.code as usize];
    let mut index = 0;
    while !reader.0.is_empty() {
        call(&mut reader, lengths).ok_or(Invalid::Kernel { index })?;
        index += 1;
    }
    Ok((header, index as usize))
}

struct Reader<'a>(&'a [u32]);

impl<'a> Reader<'a> {
    fn list<T: CheckedBitPattern>(&mut self, count: u32) -> Option<&'a [T]> {
        let (words, rest) = self.0.split_at_checked((count as usize).checked_mul(size_of::<T>() / 4)?)?;
        self.0 = rest;
        bytemuck::checked::try_cast_slice(words).ok()
    }

    fn one<T: CheckedBitPattern>(&mut self) -> Option<&'a T> {
        self.list(1)?.first()
    }
}

fn call(reader: &mut Reader<'_>, lengths: [u32; 6]) -> Option<()> {
    let call: &Call = reader.one()?;
    let work =
        call.extents.iter().try_fold(u64::from(call.list.max(1)), |work, &n| work.checked_mul(n.into()))?;
    if !(1..=MAX_WORK).contains(&work) || call.extents.iter().any(|&extent| extent > MAX_REGION) {
        return None;
    }
    let nest = Nest { extents: call.extents, lengths };
    let sound = match call.kind {
        Kind::Transfer => reader.one().map(|k: &Transfer| nest.writes(&k.out) && nest.reads(&k.source))?,
        Kind::Normalize => reader.one().map(|k: &Normalize| nest.writes(&k.out) && nest.reads(&k.source))?,
        Kind::Lookup => reader
            .one()
            .map(|k: &Lookup| nest.writes(&k.out) && nest.reads(&k.table) && nest.reads(&k.index))?,
        Kind::Ask => reader.one().map(|k: &Ask| nest.writes(&k.out) && nest.reads(&k.source))?,
        Kind::Map => nest.map(reader.one()?, reader.list(call.list)?),
        Kind::Contract => nest.contract(reader.one()?, reader.list(call.list)?),
        Kind::Recurrent => nest.recurrent(reader.one()?),
    };
    sound.then_some(())
}

struct Nest {
    extents: [u32; AXES],
    /// By [`Region`], in floats.
    lengths: [u32; 6],
}

impl Nest {
    /// Whether the operand, moved by `shift` elements, stays in its region over the whole nest.
    /// With 29-bit extents and 32-bit strides the sums cannot overflow 128 bits.
    fn holds(&self, operand: &Operand, shift: i32, precision: Precision) -> bool {
        let start = i128::from(operand.offset) + i128::from(shift);
        let spans =
            || operand.strides.iter().zip(self.extents).map(|(&s, n)| i128::from(s) * i128::from(n - 1));
        let lowest = start + spans().filter(|&span| span < 0).sum::<i128>();
        let highest = start + spans().filter(|&span| span > 0).sum::<i128>();
        lowest >= 0 && highest < self.elements(operand.region, precision)
    }

    fn elements(&self, region: Region, precision: Precision) -> i128 {
        i128::from(self.lengths[region as usize]) * (4 / precision.bytes()) as i128
    }

    fn reads(&self, operand: &Operand) -> bool {
        self.holds(operand, 0, Precision::F32)
    }

    fn writes(&self, operand: &Operand) -> bool {
        matches!(operand.region, Region::NextState | Region::Output | Region::Scratch) && self.reads(operand)
    }

    fn map(&self, k: &Map, steps: &[Step]) -> bool {
        steps.len() <= MAX_STEPS
            && self.writes(&k.out)
            && self.reads(&k.source)
            && steps.iter().all(|step| self.reads(&step.other))
    }

    fn contract(&self, k: &Contract, taps: &[Tap]) -> bool {
        let b_is_shared = k.b.strides[LANE] == 1 && k.b.strides[ROW] == 0;
        let form_fits = match k.form {
            Form::Broadcast => k.combine == Combine::MulAdd && k.a.strides[LANE] == 0 && b_is_shared,
            Form::Lanewise => k.a.strides[LANE] == 1 && (b_is_shared || k.combine != Combine::MulAdd),
            Form::Dot => true,
        };
        form_fits
            && (k.precision == Precision::F32 || k.form == Form::Broadcast)
            && k.activation.op.is_activation()
            && k.addend_count <= 2
            && self.writes(&k.out)
            && [&k.scale, &k.slope, &k.first_addend, &k.second_addend]
                .into_iter()
                .all(|operand| self.reads(operand))
            && taps
                .iter()
                .all(|tap| self.holds(&k.a, tap.a, Precision::F32) && self.holds(&k.b, tap.b, k.precision))
    }

    fn recurrent(&self, k: &Recurrent) -> bool {
        let (units, gates) = (i128::from(self.extents[LANE]), k.cell.gates());
        self.extents[DEPTH] as usize == gates
            && self.extents[OUTER + 1..DEPTH].iter().all(|&extent| extent == 1)
            && i128::from(k.weights) + units * units * gates as i128
                <= self.elements(Region::Weights, k.precision)
            && [&k.scale, &k.gates, &k.first_hidden, &k.extra].into_iter().all(|operand| self.reads(operand))
            && self.writes(&k.hidden)
            && self.writes(&k.last_cell)
    }
}
