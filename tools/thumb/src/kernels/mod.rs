//! From a plan's calls to code. Each call becomes one nest or a few, and each nest a [`Routine`].
//!
//! The plan has been verified, and a nest visits only elements that its call's did.

mod elements;
mod quantized;
mod sums;

use std::ops::Range;
use std::rc::Rc;

use bytemuck::CheckedBitPattern;
use tickwell_plan::format::{self, Call, Condition, Header, Kind, Operand, Region, Skip, TypedLookup};

use crate::code::{Bound, Code, emit};
use crate::nest::{Axis, Nest, Tensor, Weights, grid};
use crate::routine::{Library, Routine};
use crate::{Refusal, frame};

type Result<T = ()> = std::result::Result<T, Refusal>;

/// The axes of [`Generator::nest`]. Two more plain loops come first.
const TIME: usize = 2;
const ROW: usize = 3;
const LANE: usize = 4;
const DEPTH: usize = 5;
/// Of the conditions that are wanted both ways, so many are tried each way. Any others count as met.
const MOST_CHOICES: usize = 12;

/// A plan as code.
pub(crate) struct Generated {
    pub code: Code,
    pub helpers: Vec<String>,
    pub weights: Vec<u8>,
    /// The plan's scratch, and what the code needs after it, in words.
    pub scratch: usize,
}

#[derive(Default)]
struct Generator {
    state: Vec<(Range<usize>, usize)>,
    constants: Rc<[u8]>,
    calls: Code,
    library: Library,
    weights: Weights,
    /// The words of the plan's own scratch, and the most that a call has needed after it.
    scratch: usize,
    spare: usize,
    /// Where each value lies that a `Skip` has tested, until a call may have changed it.
    tested: Vec<Option<(Region, i64)>>,
    /// For each `Skip`, what it wants of those values, and the cost of its calls.
    skips: Vec<(Vec<(usize, bool)>, Bound)>,
}

struct Reader<'a>(&'a [u32]);

impl<'a> Reader<'a> {
    fn list<T: CheckedBitPattern>(&mut self, count: u32) -> &'a [T] {
        let words;
        (words, self.0) = self.0.split_at(count as usize * size_of::<T>() / 4);
        bytemuck::checked::cast_slice(words)
    }

    fn one<T: CheckedBitPattern>(&mut self) -> &'a T {
        &self.list(1)[0]
    }
}

/// `words` are a plan that verifies. `state` has the words of each tensor of state, and where the code is to have it start.
pub(crate) fn generate(words: &[u32], state: Vec<(Range<usize>, usize)>) -> Result<Generated> {
    let mut reader = Reader(words);
    let header: &Header = reader.one();
    let constants = bytemuck::cast_slice(&words[header.weights_at as usize..]).into();
    let scratch = header.scratch as usize;
    let mut generator = Generator { state, constants, scratch, ..Generator::default() };
    generator.calls(Reader(reader.list(header.code)))?;
    let skipped = generator.worst_of_skips();
    generator.calls.bound += skipped;
    Ok(Generated {
        code: frame::around(generator.calls, &generator.library),
        helpers: generator.library.helpers,
        weights: generator.weights.bytes,
        scratch: scratch + generator.spare,
    })
}

impl Generator {
    fn calls(&mut self, mut words: Reader<'_>) -> Result {
        let lacks = |what: &str| Err(Refusal(format!("it {what}, which only a Linux board can do")));
        while !words.0.is_empty() {
            let call: &Call = words.one();
            match call.kind {
                Kind::Skip => {
                    let (skip, conditions): (&Skip, _) = (words.one(), words.list(call.list));
                    self.skip(conditions, Reader(words.list(skip.words)))
                }
                Kind::Transfer => self.transfer(call, words.one()),
                Kind::Map => self.map(call, words.one(), words.list(call.list)),
                Kind::Contract => self.contract(call, words.one(), words.list(call.list)),
                Kind::Recurrent => self.recurrent(call, words.one()),
                Kind::Normalize => self.normalize(call, words.one()),
                Kind::Lookup => self.lookup(call, words.one(), 4),
                Kind::TypedLookup => {
                    let k: &TypedLookup = words.one();
                    self.lookup(call, &k.lookup, k.dtype.bytes())
                }
                Kind::Ask => self.ask(call, words.one()),
                Kind::Convert => self.convert(call, words.one()),
                Kind::Integer => self.integer(call, words.one()),
                Kind::ByteProduct => self.byte_product(call, words.one()),
                Kind::Quantize => self.quantize(call, words.one()),
                Kind::Translate => self.translate(call, words.one(), words.list(call.list)),
                Kind::Warp => lacks("samples a camera's picture"),
                Kind::Suppress => lacks("does non-maximum suppression"),
            }?;
        }
        Ok(())
    }

    /// A call's nest, over operands whose elements have these widths.
    fn nest(&self, call: &Call, operands: &[(Operand, usize)]) -> Nest {
        let tensor = |&(Operand { region, offset, .. }, width): &(Operand, usize)| Tensor {
            region,
            constants: self.constants.clone(),
            offset: i64::from(offset) * width as i64,
            width,
        };
        let axis = |at: usize| Axis {
            extent: call.extents[at] as usize,
            strides: operands
                .iter()
                .map(|(operand, width)| i64::from(operand.strides[at]) * *width as i64)
                .collect(),
        };
        let order = (0..format::DEPTH).rev().chain([format::DEPTH]);
        Nest { tensors: operands.iter().map(tensor).collect(), axes: order.map(axis).collect() }
    }

    /// The same without the depth.
    fn flat_nest(&self, call: &Call, operands: &[(Operand, usize)]) -> Nest {
        let mut nest = self.nest(call, operands);
        nest.axes.truncate(DEPTH);
        nest
    }

    /// Adds floats to a nest that last only for this call, `after` so many others. Returns where they end.
    fn add_spare(&mut self, nest: &mut Nest, axes: &[usize], after: usize) -> usize {
        let (constants, offset) = (Rc::default(), 4 * (self.scratch + after) as i64);
        let end = after + nest.add(Tensor { region: Region::Scratch, constants, offset, width: 4 }, axes);
        self.spare = self.spare.max(end);
        end
    }

    /// Points a register at each tensor.
    fn point_at(&mut self, nest: &mut Nest) -> Result {
        self.weights.pack(nest)?;
        for (register, tensor) in nest.tensors.iter().enumerate() {
            let offset = match tensor.region {
                Region::State | Region::NextState => {
                    tensor.offset - self.state_moved(nest.reach(register))?
                }
                _ => tensor.offset,
            };
            if tensor.region == Region::Scratch {
                emit!(self.calls, "addw r{register}, r{}, #{}", frame::SCRATCH, offset & 0xfff);
                self.calls.advance(register, offset & !0xfff);
            } else {
                emit!(self.calls, "ldr r{register}, [sp, #{}]", frame::REGIONS + 4 * tensor.region as usize);
                self.calls.advance(register, offset);
            }
        }
        Ok(())
    }

    /// How far the tensor of state that holds these bytes has moved towards the start of its row.
    fn state_moved(&self, bytes: Range<i64>) -> Result<i64> {
        let holds = |(words, _): &&(Range<usize>, usize)| {
            4 * words.start as i64 <= bytes.start && bytes.end <= 4 * words.end as i64
        };
        let (words, to) = self
            .state
            .iter()
            .find(holds)
            .ok_or_else(|| Refusal("a call reaches across its tensors of state".into()))?;
        Ok(4 * (words.start as i64 - *to as i64))
    }

    /// Calls the routine that `write` makes for a nest. It gets the axes as they are once the constants are packed.
    fn run(&mut self, mut nest: Nest, write: impl FnOnce(&mut Routine<'_>, &[Axis])) -> Result {
        self.point_at(&mut nest)?;
        for value in &mut self.tested {
            value.take_if(|&mut (region, byte)| {
                (0..nest.tensors.len())
                    .any(|at| nest.tensors[at].region == region && nest.reach(at).contains(&byte))
            });
        }
        let mut routine =
            Routine::new(&mut self.library, nest.tensors.iter().map(|tensor| tensor.width).collect());
        write(&mut routine, &nest.axes);
        self.calls.append(routine.finish(), 1);
        Ok(())
    }

    fn skip(&mut self, conditions: &[Condition], calls: Reader<'_>) -> Result {
        let mut wants = Vec::new();
        for &Condition { wanted, value } in conditions {
            let once = Call { kind: Kind::Skip, list: 0, extents: [1; format::AXES] };
            self.point_at(&mut self.nest(&once, &[(value, 4)]))?;
            // Without its sign, either zero has no bit set.
            let unmet = if wanted == 0 { "bne" } else { "beq" };
            emit!(self.calls, "ldr r0, [r0]; lsls r0, #1; {unmet} {}f", frame::SKIPPED);
            let place = Some((value.region, 4 * i64::from(value.offset)));
            wants.push((crate::position_or_push(&mut self.tested, place), wanted != 0));
        }
        let before = std::mem::take(&mut self.calls.bound);
        self.calls(calls)?;
        self.calls.label(frame::SKIPPED);
        self.skips.push((wants, std::mem::replace(&mut self.calls.bound, before)));
        Ok(())
    }

    /// The most that the calls under `Skip`s take. The two sides of a choice never both run.
    fn worst_of_skips(&self) -> Bound {
        let is_wanted = |want| self.skips.iter().any(|(wants, _)| wants.contains(&want));
        let is_choice = |&value: &usize| is_wanted((value, true)) && is_wanted((value, false));
        let choices: Vec<usize> = (0..self.tested.len()).filter(is_choice).take(MOST_CHOICES).collect();
        let cost = |outcomes: usize| {
            let is_unmet = |&(value, wanted): &(usize, bool)| {
                choices
                    .iter()
                    .position(|&choice| choice == value)
                    .is_some_and(|bit| (outcomes >> bit & 1 == 1) != wanted)
            };
            let made = self.skips.iter().filter(|(wants, _)| !wants.iter().any(is_unmet));
            made.fold(Bound::default(), |sum, (_, cost)| sum + *cost)
        };
        (0..1 << choices.len()).map(cost).fold(Bound::default(), Bound::max)
    }
}

/// Puts loops over a call's taps before its depth. Each tap has an offset, in bytes, for each tensor.
fn add_taps(nest: &mut Nest, taps: Vec<Vec<i64>>) -> Result {
    // The other loops are five, the depth and a tile.
    let loops = grid(taps.clone()).filter(|loops| !taps.is_empty() && loops.len() + 7 <= frame::MOST_LOOPS);
    let loops =
        loops.ok_or_else(|| Refusal("it sums over a window that is no grid of 8 axes or fewer".into()))?;
    nest.shift(&taps[0]);
    nest.axes.splice(DEPTH..DEPTH, loops);
    Ok(())
}
