//! The calls on quantised tensors. Their sums are exact integers, so any order gives the same bits.
//!
//! Products use `smlad`, which multiplies two pairs of 16 bits and adds both to a sum.

use tickwell_plan::format::{
    self, ByteProduct, Call, Decoded, Form, Operand, Panel, Quantize, Region, Table, Translate, Typed,
};
use tickwell_plan::{Dtype, LANES, Op};

use super::{DEPTH, Generator, LANE, Result, add_taps};
use crate::code::emit;
use crate::nest::{Axis, Tensor};
use crate::routine::Routine;
use crate::{Refusal, frame};

/// The tensors of a product.
const OUT: usize = 0;
const A: usize = 1;
const ZERO: usize = 2;
const RECORD: usize = 3;
/// So many lanes are summed at once, in the registers from `SUMS` on.
const TILE: usize = 4;
const SUMS: usize = 5;

/// All that a tile reads, in that order: each lane's bias and total; at each step the offsets, each with its weights;
/// and each lane's scale and shift.
fn record(form: Form, panel: &[u32], steps: usize, lanes: std::ops::Range<usize>) -> Vec<u32> {
    let head: Panel = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&panel[..Panel::WORDS]));
    let offsets = panel[Panel::WORDS..][..2 * steps].chunks(if form == Form::Lanewise { 2 } else { 1 });
    let terms = offsets.zip(panel[Panel::weights_at(steps)..].chunks(LANES));
    let starts = lanes.clone().flat_map(|lane| [head.bias[lane], head.total[lane]].map(i32::cast_unsigned));
    let terms = terms.flat_map(|(offsets, weights)| [offsets, &weights[lanes.clone()]].concat());
    starts
        .chain(terms)
        .chain(lanes.clone().flat_map(|lane| [head.scale[lane], head.shift[lane]].map(f32::to_bits)))
        .collect()
}

impl Routine<'_> {
    /// Loads a word of the record into `r11`, and the next into `r12` if there are two.
    fn words(&mut self, at: usize, count: usize) {
        self.integers(
            if count == 1 { "ldr r11" } else { "ldrd r11, r12" },
            (RECORD, 4 * at as i64),
            4 * count as i64,
        );
    }

    /// Four bytes of `a` times four weights of each lane. Even and odd bytes are widened apart.
    fn add_quad(&mut self, at: usize, lanes: usize) {
        self.words(at, 1);
        emit!(self, "ldr r10, [r{A}, r11]; uxtb16 r9, r10; uxtb16 r10, r10, ror #8");
        for lane in 0..lanes {
            if lane % 2 == 0 {
                self.words(at + 1 + lane, (lanes - lane).min(2));
            }
            let (sum, weights) = (SUMS + lane, 11 + lane % 2);
            emit!(self, "sxtb16 lr, r{weights}; smlad r{sum}, r9, lr, r{sum}");
            emit!(self, "sxtb16 lr, r{weights}, ror #8; smlad r{sum}, r10, lr, r{sum}");
        }
    }

    /// Each lane's own byte at two offsets, times its two weights.
    fn add_pairs(&mut self, at: usize, lanes: usize) {
        self.words(at, 2);
        emit!(
            self,
            "ldr r11, [r{A}, r11]; ldr r12, [r{A}, r12]; pkhbt r9, r11, r12, lsl #16; pkhtb r10, r12, r11, asr #16"
        );
        for lane in 0..lanes {
            if lane % 2 == 0 {
                self.words(at + 2 + lane, (lanes - lane).min(2));
            }
            let (sum, bytes, weights) = (SUMS + lane, 9 + lane / 2, 11 + lane % 2);
            emit!(
                self,
                "uxtb16 lr, r{bytes}{}; smlad r{sum}, lr, r{weights}, r{sum}",
                ["", ", ror #8"][lane % 2]
            );
        }
    }

    fn byte_tile(&mut self, k: &ByteProduct, steps: usize, tile: &Axis) {
        let lanes = tile.extent;
        self.integers("ldrb r9", (ZERO, 0), 1);
        for lane in 0..lanes {
            self.words(2 * lane, 2);
            emit!(self, "mls r{}, r12, r9, r11", SUMS + lane);
        }
        self.seek(A, 0);
        let words = if k.form == Form::Lanewise { 2 + lanes } else { 2 * (1 + lanes) };
        let step = Axis { extent: steps, strides: vec![0, 0, 0, 4 * words as i64] };
        self.at(&Axis { extent: 1, strides: vec![0, 0, 0, 8] }, lanes, &|routine| {
            routine.each(std::slice::from_ref(&step), &|routine| match k.form {
                Form::Lanewise => routine.add_pairs(0, lanes),
                _ => [0, 1 + lanes].into_iter().for_each(|at| routine.add_quad(at, lanes)),
            });
        });
        for lane in 0..lanes {
            self.at(&Axis { extent: 1, strides: vec![tile.strides[OUT], 0, 0, 8] }, lane, &|routine| {
                if k.out.dtype == Dtype::I32 {
                    return routine.integers(&format!("str r{}", SUMS + lane), (OUT, 0), 4);
                }
                routine.floats("ld", (RECORD, 4 * (2 * lanes + steps * words) as i64), 1, 2);
                emit!(routine, "vmov s0, r{}; vcvt.f32.s32 s0, s0; vfma.f32 s2, s0, s1", SUMS + lane);
                routine.compute(|trace| match k.out.dtype {
                    Dtype::U8 => trace.store_byte(OUT, trace.given(2), k.encoding.zero as u8),
                    _ => trace.store(OUT, trace.given(2)),
                });
            });
        }
    }
}

impl Generator {
    pub(super) fn byte_product(&mut self, call: &Call, k: &ByteProduct) -> Result {
        if k.a.region == Region::Weights {
            return Err(Refusal("it has a quantised product of two constants".into()));
        }
        let zero = Operand { strides: [0; format::AXES], ..k.zero };
        let nest = self.flat_nest(call, &[(k.out.operand, k.out.dtype.bytes()), (k.a, 1), (zero, 1)]);
        let steps = call.extents[format::DEPTH] as usize;
        let (pitch, mut first) = (4 * Panel::pitch(k.form, steps) as usize, 0);
        for mut part in nest.tiled(LANE, TILE) {
            let (tiles, lanes, mut records) = (part.axes[LANE].extent, part.axes[DEPTH].extent, Vec::new());
            for _ in 0..tiles {
                let panel = &self.constants[4 * k.panels.offset as usize + first / LANES * pitch..][..pitch];
                let panel: Vec<u32> = panel.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
                records.extend(record(k.form, &panel, steps, first % LANES..first % LANES + lanes));
                first += lanes;
            }
            part.add(
                Tensor::constant(bytemuck::cast_slice(&records).to_vec(), 4 * records.len() / tiles),
                &[LANE],
            );
            self.run(part, |routine, axes| {
                routine.counters.end = SUMS;
                routine.each(&axes[..DEPTH], &|routine| routine.byte_tile(k, steps, &axes[DEPTH]));
                routine.code.append(frame::find_scratch(), 1);
            })?;
        }
        if k.out.dtype == Dtype::U8 { self.look_up(call, k.out.operand, k.encoding.table) } else { Ok(()) }
    }

    pub(super) fn quantize(&mut self, call: &Call, k: &Quantize) -> Result {
        let operands = [Typed { dtype: Dtype::U8, operand: k.out }, k.x.source, k.y.source];
        let nest = self.typed_nest(call, &operands[..if k.op == Op::Identity { 2 } else { 3 }]);
        self.run(nest, |routine, axes| {
            routine.each(axes, &|routine| {
                routine.compute(|trace| {
                    let load = |tensor, Decoded { source, zero, scale }| match source.dtype {
                        Dtype::F32 => trace.load(tensor, 0),
                        _ => (trace.load_byte(tensor) - zero) * scale,
                    };
                    let x = load(1, k.x);
                    let y = if k.op == Op::Identity { x } else { load(2, k.y) };
                    let steps = crate::trace::apply(k.op.into(), x, y) / k.scale;
                    trace.effect(
                        format!("vcmp.f32 $0, #0; vmrs APSR_nzcv, fpscr; bvs {}b", frame::FAILED),
                        &[steps],
                    );
                    trace.store_byte(OUT, steps, k.encoding.zero as u8);
                });
            });
        })?;
        self.look_up(call, k.out, k.encoding.table)
    }

    /// Passes a call's result through its table, in place.
    fn look_up(&mut self, call: &Call, out: Operand, table: Table) -> Result {
        let mut flat = *call;
        flat.extents[format::DEPTH] = 1;
        if table.used == 0 {
            Ok(())
        } else {
            self.translate(&flat, &Translate { table, out, source: out }, &[0])
        }
    }

    pub(super) fn translate(&mut self, call: &Call, k: &Translate, taps: &[i32]) -> Result {
        let mut nest = self.nest(call, &[(k.out, 1), (k.source, 1)]);
        nest.axes[DEPTH].strides[OUT] = 0;
        add_taps(&mut nest, taps.iter().map(|&tap| vec![0, tap.into()]).collect())?;
        if k.table.used != 0 {
            nest.add(Tensor::constant(k.table.entries.to_vec(), 256), &[]);
        }
        self.run(nest, |routine, axes| {
            routine.each(&axes[..DEPTH], &|routine| {
                if axes[DEPTH..].iter().all(|axis| axis.extent == 1) {
                    routine.integers("ldrb r9", (1, 0), 1);
                } else {
                    routine.code.set(9, 0);
                    routine.each(&axes[DEPTH..], &|routine| {
                        routine.integers("ldrb r10", (1, 0), 1);
                        routine.push("usub8 r11, r10, r9; sel r9, r10, r9");
                    });
                }
                if k.table.used != 0 {
                    routine.push("ldrb r9, [r2, r9]");
                }
                routine.integers("strb r9", (OUT, 0), 1);
            });
        })
    }
}
