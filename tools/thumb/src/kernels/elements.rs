//! The calls that go element by element.

use tickwell_plan::Op;
use tickwell_plan::format::{
    Ask, Call, Convert, Function, Integer, Lookup, Map, Operand, Step, Transfer, Typed,
};

use super::{DEPTH, Generator, LANE, Result};
use crate::code::emit;
use crate::nest::{Axis, Nest, merged};
use crate::routine::{MOST_TENSORS, Routine};
use crate::trace::{self, Float, Trace};
use crate::{allowance, frame, position_or_push};

/// The most floats that one instruction of a copy moves.
const BLOCK: usize = 16;
/// So many neighbours go through a short map together, each tensor's in four registers of its own from `s0` on.
const GROUP: usize = 4;
/// The most operations in such a map.
const SHORT: usize = 10;

/// Computes one element of a map, given the means to load each tensor's.
type Element<'f> = &'f dyn for<'a> Fn(&dyn Fn(usize) -> Float<'a>) -> Float<'a>;

impl Routine<'_> {
    /// Computes tensor 0 of a nest of floats.
    pub(super) fn map(&mut self, axes: &[Axis], element: Element<'_>) {
        let (loops, trial) = (merged(axes), Trace::default());
        element(&|tensor| trial.load(tensor, 0));
        let groups = |(last, _): &(&Axis, _)| last.strides[0] == 4 && trial.is_short(SHORT);
        let Some((last, outer)) = loops.split_last().filter(groups) else {
            return self.each(axes, &|routine| {
                routine.compute(|trace| trace.store(0, element(&|tensor| trace.load(tensor, 0))))
            });
        };
        // Tensor 0 is loaded only if the map works in place.
        let is_held = |&tensor: &usize| trial.loads(tensor) && matches!(last.strides[tensor], 0 | 4);
        let held: Vec<usize> = (0..self.widths.len()).filter(is_held).take(3).collect();
        self.each_group(outer, last, GROUP, &|routine, count| {
            for (first, &tensor) in (GROUP..).step_by(GROUP).zip(&held) {
                routine.floats("ld", (tensor, 0), first, if last.strides[tensor] == 0 { 1 } else { count });
            }
            routine.compute(|trace| {
                for index in 0..count {
                    let load = |tensor: usize| match held.iter().position(|&other| other == tensor) {
                        Some(at) => trace.given(GROUP * (1 + at) + index * last.strides[tensor] as usize / 4),
                        None => trace.load(tensor, index as i64 * last.strides[tensor]),
                    };
                    trace.leave(index, element(&load));
                }
            });
            routine.floats("st", (0, 0), 0, count);
        });
    }

    /// Copies an element to tensor 0. `load` completes an instruction with the address of the bytes at an offset.
    fn copy_element(&mut self, load: impl Fn(&mut Self, &str, i64, i64)) {
        let (suffix, bytes) = [("b", 1), ("h", 2), ("", 4)][self.widths[0].ilog2().min(2) as usize];
        for offset in (0..self.widths[0] as i64).step_by(4) {
            load(self, &format!("ldr{suffix} r12"), offset, bytes);
            self.integers(&format!("str{suffix} r12"), (0, offset), bytes);
        }
    }
}

impl Generator {
    pub(super) fn transfer(&mut self, call: &Call, k: &Transfer) -> Result {
        self.copy(self.flat_nest(call, &[(k.out, 4), (k.source, 4)]))
    }

    /// Copies the nest's second tensor to its first.
    pub(super) fn copy(&mut self, nest: Nest) -> Result {
        self.run(nest, |routine, axes| match merged(axes).split_last() {
            Some((run, outer)) if routine.widths[0] == 4 && run.strides == [4, 4] => {
                routine.each_group(outer, run, BLOCK, &|routine, count| {
                    routine.floats("ld", (1, 0), 0, count);
                    routine.floats("st", (0, 0), 0, count);
                });
            }
            _ => routine.each(axes, &|routine| {
                routine
                    .copy_element(|routine, load, offset, bytes| routine.integers(load, (1, offset), bytes));
            }),
        })
    }

    pub(super) fn map(&mut self, call: &Call, k: &Map, steps: &[Step]) -> Result {
        self.chain(call, k, steps, trace::apply)
    }

    /// A map, whose steps `apply` computes. One with too many tensors goes through its result in parts.
    pub(super) fn chain(
        &mut self,
        call: &Call,
        k: &Map,
        steps: &[Step],
        apply: for<'a> fn(Function, Float<'a>, Float<'a>) -> Float<'a>,
    ) -> Result {
        let (mut operands, mut others) = (vec![(k.out, 4)], Vec::new());
        let source = position_or_push(&mut operands, (k.source, 4));
        for step in steps {
            if step.function.op.is_binary() && operands.len() == MOST_TENSORS {
                break;
            }
            others
                .push(step.function.op.is_binary().then(|| position_or_push(&mut operands, (step.other, 4))));
        }
        let element: Element<'_> = &|load| {
            steps.iter().zip(&others).fold(load(source), |x, (step, other)| {
                let y = other.map_or(x, load);
                if step.swapped == 0 { apply(step.function, x, y) } else { apply(step.function, y, x) }
            })
        };
        self.run(self.flat_nest(call, &operands), |routine, axes| routine.map(axes, element))?;
        match &steps[others.len()..] {
            [] => Ok(()),
            rest => self.chain(call, &Map { source: k.out, ..*k }, rest, apply),
        }
    }

    pub(super) fn lookup(&mut self, call: &Call, k: &Lookup, width: usize) -> Result {
        let only_table = |mut operand: Operand| {
            operand.strides[tickwell_plan::format::DEPTH] = 0;
            operand
        };
        let nest = self.nest(call, &[(only_table(k.out), width), (k.table, width), (only_table(k.index), 4)]);
        self.run(nest, |routine, axes| {
            routine.code.set(10, axes[DEPTH].extent as u32);
            routine.code.set(11, axes[DEPTH].strides[1] as u32);
            routine.each(&axes[..DEPTH], &|routine| {
                routine.seek(1, 0);
                routine.floats("ld", (2, 0), 0, 1);
                emit!(routine, "vcmp.f32 s0, #0; vmrs APSR_nzcv, fpscr; bvs {}b", frame::FAILED);
                routine.push("vcvt.s32.f32 s0, s0; vmov r9, s0; it mi; addmi r9, r10");
                emit!(routine, "cmp r9, r10; bhs {}b; mla r9, r9, r11, r1", frame::FAILED);
                routine.copy_element(|routine, load, offset, _| emit!(routine, "{load}, [r9, #{offset}]"));
            });
        })
    }

    /// The question is copied to spare floats, where the answer then takes its place.
    pub(super) fn ask(&mut self, call: &Call, k: &Ask) -> Result {
        let mut nest = self.nest(call, &[(k.out, 4), (k.source, 4)]);
        let (asked, answered) =
            (self.add_spare(&mut nest, &[DEPTH], 0), self.add_spare(&mut nest, &[LANE], 0));
        self.copy(nest.pick(&[2, 1], [DEPTH]))?;
        let source = format!(
            "(floats: &mut [f32; {}], memories: &mut tickwell_embedded::Memories<'_>) -> bool \
             {{ memories.ask({}, floats, {asked}, {answered}) }}",
            asked.max(answered),
            k.memory
        );
        self.run(nest.pick(&[2], []), |routine, _| {
            emit!(routine, "ldr r1, [sp, #{}]", frame::MEMORIES);
            // The step's allowance covers the memories.
            routine.call_helper(source, 0, "; cmp r0, #0");
            emit!(routine, "mov r0, #2; beq {}b", frame::END);
        })?;
        self.copy(nest.pick(&[0, 3], [LANE]))
    }

    pub(super) fn convert(&mut self, call: &Call, k: &Convert) -> Result {
        let (out, source) = (k.out.dtype, k.source.dtype);
        if out == source {
            return self.copy(self.typed_nest(call, &[k.out, k.source]));
        }
        let body = format!("convert_element((Dtype::{out:?}, out), (Dtype::{source:?}, x))");
        self.in_rust(call, &[k.out, k.source], &body, allowance::typed(Op::Identity, &[out, source]))
    }

    pub(super) fn integer(&mut self, call: &Call, k: &Integer) -> Result {
        let (op, dtypes @ [out, x, y]) = (k.op, [k.out.dtype, k.x.dtype, k.y.dtype]);
        let body = format!(
            "integer_element(Op::{op:?}, (Dtype::{out:?}, out), [(Dtype::{x:?}, x), (Dtype::{y:?}, _y)])"
        );
        self.in_rust(call, &[k.out, k.x, k.y], &body, allowance::typed(op, &dtypes))
    }

    pub(super) fn typed_nest(&self, call: &Call, operands: &[Typed]) -> Nest {
        self.flat_nest(
            call,
            &operands.iter().map(|typed| (typed.operand, typed.dtype.bytes())).collect::<Vec<_>>(),
        )
    }

    /// Calls one of the plan's own functions with the addresses of each point's elements.
    fn in_rust(&mut self, call: &Call, operands: &[Typed], body: &str, allowance: u64) -> Result {
        let source = format!(
            "(out: *mut u8, x: *const u8, _y: *const u8) -> bool {{ use tickwell_embedded::*; unsafe {{ {body} }} }}"
        );
        self.run(self.typed_nest(call, operands), |routine, axes| {
            routine.each(axes, &|routine| {
                (0..operands.len()).for_each(|tensor| routine.seek(tensor, 0));
                routine.call_helper(source.clone(), allowance, "; cmp r0, #0");
                emit!(routine, "beq {}b", frame::FAILED);
            });
        })
    }
}
