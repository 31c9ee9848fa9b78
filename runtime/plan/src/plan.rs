//! A verified plan, and the loop that runs its calls.

use fearless_simd::Simd;
use stable_deref_trait::StableDeref;

use crate::SLACK;
use crate::format::{Call, Header, Kind, Region, Skip, TypedLookup};
use crate::isa::{Isa, with_simd};
use crate::kernels::ask::Oracle;
use crate::kernels::cores::{Cores, OneCore, Shared};
use crate::kernels::{self, Memory};
use crate::verify::{self, HEADER_WORDS, Invalid, Proof};

/// The memory that a plan needs, in words, without [`SLACK`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// All inputs.
    pub input: usize,
    /// All outputs.
    pub output: usize,
    /// One copy of the state.
    pub state: usize,
    /// The arena.
    pub scratch: usize,
}

/// The memory of one run. For speed, align each slice and the plan's words to 64 bytes.
#[derive(Debug)]
pub struct Frame<'a> {
    /// The inputs.
    pub input: &'a [f32],
    /// The state before the tick.
    pub state: &'a [f32],
    /// Receives the state after it. The gaps between tensors are left as they are.
    pub next_state: &'a mut [f32],
    /// Receives the outputs. The gaps between tensors are left as they are.
    pub output: &'a mut [f32],
    /// Carries nothing from one run to the next.
    pub scratch: &'a mut [f32],
    /// Flip this on every tick. Each layer then starts with the weights that it read last, which
    /// are the likeliest to be in cache. Results do not depend on it.
    pub backwards: bool,
}

/// Why a run gave no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A slice of the frame is shorter than its size and slack.
    ShortBuffer,
    /// An index that was computed from the inputs lies outside its tensor.
    IndexOutOfRange {
        /// The call that met it.
        kernel: u32,
    },
    /// An integer was divided by zero, or a number does not fit the type that it is needed in.
    IntegerOverflow {
        /// The call that computed it.
        kernel: u32,
    },
    /// A memory gave no answer.
    Unanswered {
        /// The call that asked.
        kernel: u32,
    },
}

/// A verified plan. `W` owns or borrows its words.
#[derive(Debug)]
pub struct Plan<W> {
    words: W,
    proof: Proof,
}

impl<W: StableDeref<Target = [u32]>> Plan<W> {
    /// Checks that `words` are a plan whose calls all stay inside their regions.
    pub fn verify(words: W) -> Result<Self, Invalid> {
        Ok(Self { proof: verify::plan(&words)?, words })
    }

    /// The memory that it needs.
    pub fn sizes(&self) -> Sizes {
        let Header { input, output, state, scratch, .. } = self.proof.header;
        Sizes {
            input: input as usize,
            output: output as usize,
            state: state as usize,
            scratch: scratch as usize,
        }
    }

    /// How many words of its input a run may read: the input's size, and slack if a vector kernel reads near
    /// its end. A row that is this long can be lent to a run where it lies.
    pub fn input_reach(&self) -> usize {
        self.proof.input_reach
    }

    /// What it was made from.
    pub fn words(&self) -> &[u32] {
        &self.words
    }

    /// How many kernel calls a run makes.
    pub fn kernels(&self) -> usize {
        self.proof.kernels
    }

    /// The size of its weights.
    pub fn weight_bytes(&self) -> usize {
        size_of_val(&self.words[self.proof.header.weights_at as usize..])
    }

    /// Computes one tick.
    pub fn run(&self, isa: Isa, frame: Frame<'_>) -> Result<(), Fault> {
        run(&self.words, &self.proof, (isa, &OneCore), frame, &mut (), None)
    }

    /// As [`Self::run`], for a plan that may ask memories, and with its large calls divided between cores.
    pub fn run_asking(
        &self,
        on: (Isa, &dyn Cores),
        frame: Frame<'_>,
        oracle: &mut dyn Oracle,
    ) -> Result<(), Fault> {
        run(&self.words, &self.proof, on, frame, oracle, None)
    }

    /// As [`Self::run_asking`], and calls `done` with a kernel's index once it has finished or been skipped: first
    /// for kernel 0, and then for the one that `done` last returned.
    pub fn run_observed(
        &self,
        on: (Isa, &dyn Cores),
        frame: Frame<'_>,
        oracle: &mut dyn Oracle,
        done: &mut dyn FnMut(usize) -> usize,
    ) -> Result<(), Fault> {
        run(&self.words, &self.proof, on, frame, oracle, Some(done))
    }
}

type Observer<'a> = Option<&'a mut dyn FnMut(usize) -> usize>;

/// Not generic, so that the kernels are compiled once, here. `words` and `proof` come from a `Plan`.
/// A microcontroller runs generated code instead, so its build compiles them only if it does call this.
#[cfg_attr(not(target_os = "none"), inline(never))]
#[cfg_attr(target_os = "none", inline)]
fn run(
    words: &[u32],
    proof: &Proof,
    (isa, cores): (Isa, &dyn Cores),
    frame: Frame<'_>,
    oracle: &mut dyn Oracle,
    done: Observer<'_>,
) -> Result<(), Fault> {
    let header = &proof.header;
    let fits = |slice: &[f32], size: u32| slice.len() >= size as usize + SLACK;
    if !(frame.input.len() >= proof.input_reach
        && fits(frame.state, header.state)
        && fits(frame.next_state, header.state)
        && fits(frame.output, header.output)
        && fits(frame.scratch, header.scratch))
    {
        return Err(Fault::ShortBuffer);
    }
    let mut regions = [core::ptr::null_mut(); Region::ALL.len()];
    regions[Region::Input as usize] = frame.input.as_ptr().cast_mut();
    regions[Region::State as usize] = frame.state.as_ptr().cast_mut();
    regions[Region::Weights as usize] = words[header.weights_at as usize..].as_ptr().cast_mut().cast();
    regions[Region::NextState as usize] = frame.next_state.as_mut_ptr();
    regions[Region::Output as usize] = frame.output.as_mut_ptr();
    regions[Region::Scratch as usize] = frame.scratch.as_mut_ptr();
    let memory =
        Memory { regions, backwards: frame.backwards, halves: isa.halves, dot_product: isa.dot_product };
    let code = &words[HEADER_WORDS..][..header.code as usize];
    let cores = Some(cores).filter(|cores| cores.count() > 1);
    // SAFETY: the code was verified against the header, each region has the header's length and its
    // slack, and the frame's borrows last until this returns.
    with_simd!(isa, simd => unsafe { run_calls(simd, code, &memory, cores, oracle, done) })
}

/// # Safety
/// `code` is verified, and `memory` is as large as its header says.
unsafe fn run_calls<S: Simd>(
    simd: S,
    code: &[u32],
    memory: &Memory,
    cores: Option<&dyn Cores>,
    oracle: &mut dyn Oracle,
    mut done: Observer<'_>,
) -> Result<(), Fault> {
    let mut code = Decoder(code);
    let (mut kernel, mut awaited) = (0, 0);
    let check = |succeeded: bool, fault: Fault| succeeded.then_some(()).ok_or(fault);
    while !code.0.is_empty() {
        let (overflow, stray_index) = (Fault::IntegerOverflow { kernel }, Fault::IndexOutOfRange { kernel });
        let mut next = kernel + 1;
        // SAFETY: the verifier has decoded the same words in the same way, and checked each call's operands.
        unsafe {
            let (words, call): (_, &Call) = (code.0, code.one());
            let divided = cores.and_then(|cores| run_parts(simd, words, memory, cores));
            match call.kind {
                _ if divided.is_some() => {
                    let (len, succeeded) = divided.unwrap_or_default();
                    code.0 = &words[len..];
                    check(succeeded, overflow)?;
                }
                Kind::Skip => {
                    let skip: &Skip = code.one();
                    if !kernels::are_met(memory, code.list(call.list)) {
                        code.0 = &code.0[skip.words as usize..];
                        next += skip.calls;
                    }
                }
                Kind::Transfer => kernels::transfer(simd, memory, call, code.one()),
                Kind::Contract => kernels::contract(simd, memory, call, code.one(), code.list(call.list)),
                Kind::Recurrent => kernels::recurrent(simd, memory, call, code.one()),
                Kind::ByteProduct => kernels::byte_product(simd, memory, call, code.one()),
                Kind::Quantize => check(kernels::quantize(simd, memory, call, code.one()), overflow)?,
                Kind::Translate => kernels::translate(simd, memory, call, code.one(), code.list(call.list)),
                Kind::Normalize => kernels::normalize(simd, memory, call, code.one()),
                Kind::Warp => kernels::warp(simd, memory, call, code.one()),
                Kind::Suppress => kernels::suppress(memory, call, code.one()),
                Kind::Map => {
                    check(kernels::map(simd, memory, call, code.one(), code.list(call.list)), overflow)?;
                }
                Kind::Ask => {
                    check(kernels::ask(memory, call, code.one(), oracle), Fault::Unanswered { kernel })?
                }
                Kind::Lookup => check(kernels::lookup(memory, call, 4, code.one()), stray_index)?,
                Kind::TypedLookup => {
                    let k: &TypedLookup = code.one();
                    check(kernels::lookup(memory, call, k.dtype.bytes(), &k.lookup), stray_index)?;
                }
                Kind::Convert => check(kernels::convert(simd, memory, call, code.one()), overflow)?,
                Kind::Integer => check(kernels::integer(simd, memory, call, code.one()), overflow)?,
            }
        }
        if let Some(done) = &mut done {
            for finished in kernel as usize..next as usize {
                if finished == awaited {
                    awaited = done(awaited);
                }
            }
        }
        kernel = next;
    }
    Ok(())
}

/// Runs the first call of `code` on several cores, as [`kernels::parts::divide`] says.
///
/// # Safety
/// As for [`run_calls`].
#[inline(never)]
unsafe fn run_parts<S: Simd>(
    simd: S,
    code: &[u32],
    memory: &Memory,
    cores: &dyn Cores,
) -> Option<(usize, bool)> {
    // SAFETY: parts write different elements, and no call reads what it writes at another point of its nest.
    let memory = unsafe { Shared::new(memory) };
    kernels::parts::divide(code, cores, &|part| {
        // SAFETY: a part is a call whose nest lies within that of a verified one.
        unsafe { run_calls(simd, part, memory.get(), None, &mut (), None) }.is_ok()
    })
}

/// Reads verified code in place.
struct Decoder<'a>(&'a [u32]);

impl<'a> Decoder<'a> {
    /// # Safety
    /// The next words are `count` valid `T`s, and `T` is made of words.
    #[inline(always)]
    unsafe fn list<T>(&mut self, count: u32) -> &'a [T] {
        let (words, rest) = self.0.split_at(count as usize * size_of::<T>() / 4);
        self.0 = rest;
        // SAFETY: the caller's promise.
        unsafe { core::slice::from_raw_parts(words.as_ptr().cast(), count as usize) }
    }

    /// # Safety
    /// As for [`Self::list`].
    #[inline(always)]
    unsafe fn one<T>(&mut self) -> &'a T {
        // SAFETY: the caller's promise.
        unsafe { &self.list(1)[0] }
    }
}
