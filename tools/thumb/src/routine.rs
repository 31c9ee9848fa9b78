//! One kernel's code: counted loops, and loads and stores through a register for each tensor.
//!
//! Tensor `n` of the nest is reached through `rn`. Loops count in the registers up to `r7`, and then in the
//! [frame](crate::frame). `r9` to `r12` and all floating-point registers are for the loops' bodies.

use std::collections::HashMap;
use std::mem::{replace, take};
use std::ops::Range;

use crate::code::{Bound, Code, emit};
use crate::nest::{Axis, merged};
use crate::{frame, position_or_push};

/// The most tensors of a nest.
pub(crate) const MOST_TENSORS: usize = 7;
/// The first register that is free for a loop's body.
pub(crate) const TEMPORARIES: usize = 9;
/// A loop is written out if that takes no more lines than this.
const UNROLLED: usize = 24;
/// The first labels of loops, literals and routines.
const LOOP: usize = 10;
const LITERAL: usize = 100;
const ROUTINE: usize = 1000;

/// What a plan's calls share.
#[derive(Default)]
pub(crate) struct Library {
    /// Each calls only earlier ones.
    routines: Vec<Code>,
    numbers: HashMap<Vec<String>, usize>,
    /// The signature and body of each Rust function that the code calls.
    pub helpers: Vec<String>,
}

impl Library {
    /// The code that calls a routine. Calls of one shape share theirs.
    pub fn call(&mut self, routine: Code) -> Code {
        let mut call = Code { lines: Vec::new(), bound: routine.bound };
        let number = *self.numbers.entry(routine.lines.clone()).or_insert_with(|| {
            self.routines.push(routine);
            self.routines.len() - 1
        });
        emit!(call, "bl {}f", ROUTINE + number);
        call
    }

    /// The text of all the routines, in an order in which every call goes forwards.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let labelled = |(number, code): (usize, &Code)| {
            [vec![format!("{}:", ROUTINE + number)], code.lines.clone()].concat()
        };
        self.routines.iter().enumerate().rev().flat_map(labelled)
    }
}

/// A tensor's register.
#[derive(Clone, Copy)]
struct Pointer {
    /// From the register to the present element. It is added only when an instruction cannot hold it.
    behind: i64,
    /// Whether the innermost loop moves it forwards, so that it pays to step over what is accessed.
    streams: bool,
}

pub(crate) struct Routine<'a> {
    pub library: &'a mut Library,
    pub code: Code,
    /// Of each tensor's elements.
    pub widths: Vec<usize>,
    /// The registers that loops may count in.
    pub counters: Range<usize>,
    pointers: Vec<Pointer>,
    literals: Vec<Vec<u32>>,
    /// How deeply the loops in `code` nest.
    height: usize,
}

impl<'a> Routine<'a> {
    pub fn new(library: &'a mut Library, widths: Vec<usize>) -> Self {
        let (pointers, counters) =
            (vec![Pointer { behind: 0, streams: false }; widths.len()], widths.len()..frame::SCRATCH);
        Self { library, code: Code::default(), widths, counters, pointers, literals: Vec::new(), height: 0 }
    }

    /// The code that calls it.
    pub fn finish(self) -> Code {
        let keeps_link = !self.code.lines.iter().any(|line| line.starts_with("bl ") || line.contains(" lr"));
        let mut code = Code::default();
        if !keeps_link {
            emit!(code, "str lr, [sp, #{}]", frame::LINK);
        }
        code.append(self.code, 1);
        if keeps_link {
            code.push("bx lr")
        } else {
            emit!(code, "ldr pc, [sp, #{}]", frame::LINK)
        }
        code.lines.extend((!self.literals.is_empty()).then(|| ".p2align 2".into()));
        for (label, words) in (LITERAL..).zip(self.literals) {
            code.label(label);
            code.lines.extend(words.iter().map(|bits| format!(".word {bits:#x}")));
        }
        self.library.call(code)
    }

    pub fn push(&mut self, instructions: &str) {
        self.code.push(instructions);
    }

    /// Calls a Rust function, which takes `allowance` instructions at most. `then` takes its result from `r0`.
    pub fn call_helper(&mut self, source: String, allowance: u64, then: &str) {
        let number = position_or_push(&mut self.library.helpers, source);
        emit!(self, "stm sp, {{r0-r3}}; bl <helper_{number}>{then}; ldm sp, {{r0-r3}}");
        self.code.bound += Bound::allowance(allowance);
    }

    pub fn constant(&mut self, register: usize, value: f32) {
        // An instruction holds four bits of a fraction, and three of an exponent.
        if value.to_bits().trailing_zeros() >= 19 && (0.125..32.0).contains(&value.abs()) {
            return emit!(self, "vmov.f32 s{register}, #{value:?}");
        }
        let label = LITERAL + position_or_push(&mut self.literals, vec![value.to_bits()]);
        emit!(self, "vldr s{register}, {label}f");
    }

    /// Sets the registers from `first` on to these bits.
    pub fn constants(&mut self, first: usize, bits: Vec<u32>) {
        let (last, label) = (first + bits.len() - 1, LITERAL + position_or_push(&mut self.literals, bits));
        emit!(self, "adr.w r12, {label}f; vldmia r12, {{s{first}-s{last}}}");
    }

    /// Runs `body` at every point of the axes.
    pub fn each(&mut self, axes: &[Axis], body: &dyn Fn(&mut Self)) {
        match merged(axes).split_first() {
            Some((outer, inner)) => self.repeat(outer, &|routine| routine.each(inner, body)),
            None => body(self),
        }
    }

    /// Runs `body` on each `size` elements of the last axis, and on any that are left over, with their number.
    pub fn each_group(&mut self, outer: &[Axis], last: &Axis, size: usize, body: &dyn Fn(&mut Self, usize)) {
        self.each(outer, &|routine| {
            routine.each(&[last.by(size)], &|routine| body(routine, size));
            if let rest @ 1.. = last.extent % size {
                routine.at(last, last.extent - rest, &|routine| body(routine, rest));
            }
        });
    }

    /// Runs `body` so many elements along an axis.
    pub fn at(&mut self, axis: &Axis, index: usize, body: &dyn Fn(&mut Self)) {
        self.shift(axis, index as i64);
        body(self);
        self.shift(axis, -(index as i64));
    }

    fn shift(&mut self, axis: &Axis, by: i64) {
        self.pointers
            .iter_mut()
            .zip(&axis.strides)
            .for_each(|(pointer, stride)| pointer.behind += stride * by);
    }

    fn repeat(&mut self, axis: &Axis, body: &dyn Fn(&mut Self)) {
        let (before, mut code, height) =
            (self.pointers.clone(), take(&mut self.code), take(&mut self.height));
        for (tensor, &stride) in axis.strides.iter().enumerate() {
            self.pointers[tensor].streams = stride > 0;
            if stride != 0 {
                self.seek(tensor, 0);
            }
        }
        let (entry, mut start) = (self.pointers.clone(), take(&mut self.code));
        body(self);
        let (lines, level) = (self.code.lines.len(), replace(&mut self.height, height));
        if lines * axis.extent <= UNROLLED {
            (self.pointers, self.code) = (before, code);
            return (0..axis.extent).for_each(|index| self.at(axis, index, body));
        }
        // Each turn must find the registers as the first did, but one element further on.
        self.shift(axis, 1);
        for (tensor, pointer) in entry.iter().enumerate() {
            self.seek(tensor, -pointer.behind);
            self.pointers[tensor].streams = before[tensor].streams;
        }
        self.shift(axis, -(axis.extent as i64));
        if let Some(counter) = self.counters.clone().nth(level) {
            start.set(counter, axis.extent as u32);
            emit!(self, "subs r{counter}, #1");
        } else {
            let slot = frame::COUNTERS + 4 * level;
            start.set(12, axis.extent as u32);
            emit!(start, "str r12, [sp, #{slot}]");
            emit!(self, "ldr r12, [sp, #{slot}]; subs r12, #1; str r12, [sp, #{slot}]");
        }
        emit!(self, "bne {}b", LOOP + level);
        code.append(start, 1);
        code.label(LOOP + level);
        code.append(take(&mut self.code), axis.extent);
        (self.code, self.height) = (code, height.max(level + 1));
    }

    /// Makes a tensor's register point so far from its present element.
    pub fn seek(&mut self, tensor: usize, offset: i64) {
        self.code.advance(tensor, replace(&mut self.pointers[tensor].behind, -offset) + offset);
    }

    /// Loads (`ld`) or stores (`st`) neighbouring floats, in the registers from `first` on.
    pub fn floats(&mut self, verb: &str, (tensor, offset): (usize, i64), first: usize, count: usize) {
        let Pointer { behind, streams } = self.pointers[tensor];
        if count == 1 && (behind + offset).abs() <= 1020 && !(streams && behind + offset == 0) {
            return emit!(self, "v{verb}r s{first}, [r{tensor}, #{}]", behind + offset);
        }
        self.seek(tensor, offset);
        let list = if count == 1 { format!("s{first}") } else { format!("s{first}-s{}", first + count - 1) };
        emit!(self, "v{verb}mia r{tensor}{}, {{{list}}}", if streams { "!" } else { "" });
        self.pointers[tensor].behind -= if streams { 4 * count as i64 } else { 0 };
    }

    /// Completes a load or a store of core registers, such as `ldrb r9`, with its address.
    pub fn integers(&mut self, instruction: &str, (tensor, offset): (usize, i64), bytes: i64) {
        if (self.pointers[tensor].behind + offset).abs() > 255 {
            self.seek(tensor, offset);
        }
        match self.pointers[tensor] {
            Pointer { behind, streams: true } if behind + offset == 0 => {
                emit!(self, "{instruction}, [r{tensor}], #{bytes}");
                self.pointers[tensor].behind -= bytes;
            }
            Pointer { behind, .. } => emit!(self, "{instruction}, [r{tensor}, #{}]", behind + offset),
        }
    }
}
