//! The calls that sum: contractions, normalisation and recurrent layers.
//!
//! Up to 16 sums stay in `s0` to `s15` while their terms go by. They are neighbouring results, or, where the vector
//! kernels sum along their lanes, those 16 lanes. Either way each sees the terms that it sees there, in that order.

use tickwell_plan::format::{
    Call, Cell, Combine, Contract, Form, Map, Normalize, Operand, Recurrent, Region, Step, Tap,
};
use tickwell_plan::{LANES, Op, Precision};

use super::{DEPTH, Generator, LANE, ROW, Result, TIME, add_taps};
use crate::Refusal;
use crate::code::emit;
use crate::nest::{Axis, Nest, Tensor, merged};
use crate::routine::Routine;
use crate::trace::{self, Float, vector::V};

/// The tensors of every nest here start with the result and the two factors.
const OUT: usize = 0;
const A: usize = 1;
const B: usize = 2;
/// So many elements of each factor are loaded at once, into the registers after the sums.
const LOADED: usize = 8;
/// So many terms of a long product go into one turn of its loop.
const TERMS: usize = 4;

/// The instructions that take the floats in two registers into a sum.
type Term<'a> = &'a dyn Fn(usize, usize, usize) -> String;

fn term(combine: Combine, sum: usize, a: usize, b: usize) -> String {
    // Of equal values the sum stays, and a NaN on either side gives one.
    let pick = |beyond: &str| {
        let choice =
            format!("it {beyond}; vmov{beyond}.f32 s{sum}, s{a}; it vs; vaddvs.f32 s{sum}, s{sum}, s{a}");
        format!("vcmp.f32 s{a}, s{sum}; vmrs APSR_nzcv, fpscr; {choice}")
    };
    match combine {
        Combine::MulAdd => format!("vfma.f32 s{sum}, s{a}, s{b}"),
        Combine::Max => pick("gt"),
        Combine::Min => pick("mi"),
        Combine::Product => format!("vmul.f32 s{sum}, s{sum}, s{a}"),
    }
}

/// How many neighbouring results to sum at once: a divisor if there is a large one, so that one routine does all.
fn tile_width(extent: usize) -> usize {
    (LOADED.min(extent)..=LANES)
        .rev()
        .find(|width| extent.is_multiple_of(*width))
        .unwrap_or(LANES.min(extent))
}

impl Routine<'_> {
    fn start_sums(&mut self, count: usize, value: f32) {
        self.code.set(12, value.to_bits());
        (0..count).step_by(2).for_each(|sum| emit!(self, "vmov s{sum}, s{}, r12, r12", sum + 1));
    }

    /// Loads or stores the registers from `first` on, as `count` elements along an axis from `start` on.
    fn along(
        &mut self,
        verb: &str,
        tensor: usize,
        axis: &Axis,
        start: usize,
        (first, count): (usize, usize),
    ) {
        let place = |index: usize| (tensor, (start + index) as i64 * axis.strides[tensor]);
        if self.widths[tensor] == 4 && axis.strides[tensor] == 4 {
            return self.floats(verb, place(0), first, count);
        }
        // Packed halves start on a word if a tile has an even number. Each word is read before it is overwritten.
        if self.widths[tensor] == 2 && axis.strides[tensor] == 2 && axis.extent.is_multiple_of(2) {
            self.floats(verb, place(0), first + count / 2, count / 2);
            for at in 0..count {
                emit!(
                    self,
                    "vcvt{}.f32.f16 s{}, s{}",
                    ["b", "t"][at % 2],
                    first + at,
                    first + (count + at) / 2
                );
            }
            return;
        }
        for (index, register) in (first..first + count).enumerate() {
            let (load, widen) = match self.widths[tensor] {
                1 => ("ldrsb r12", "vcvt.f32.s32"),
                2 => ("ldrh r12", "vcvtb.f32.f16"),
                _ => {
                    self.floats(verb, place(index), register, 1);
                    continue;
                }
            };
            self.integers(load, place(index), self.widths[tensor] as i64);
            emit!(self, "vmov s{register}, r12; {widen} s{register}, s{register}");
        }
    }

    /// Gives one term to each of the sums along an axis. A nest with no second factor has the first for it.
    fn add_terms(&mut self, sums: &Axis, term: Term<'_>) {
        let factors = A..self.widths.len().min(B + 1);
        let register = |tensor: usize, sum: usize| {
            LANES + (tensor - A) * LOADED + if sums.strides[tensor] == 0 { 0 } else { sum % LOADED }
        };
        for start in (0..sums.extent).step_by(LOADED) {
            let count = LOADED.min(sums.extent - start);
            for tensor in factors.clone() {
                match sums.strides[tensor] {
                    0 if start > 0 => {}
                    0 => self.along("ld", tensor, sums, 0, (register(tensor, 0), 1)),
                    _ => self.along("ld", tensor, sums, start, (register(tensor, 0), count)),
                }
            }
            (start..start + count)
                .for_each(|sum| self.push(&term(sum, register(A, sum), register(factors.end - 1, sum))));
        }
    }

    /// Computes and stores the neighbouring results along `tile`, over the `summed` axes.
    fn tile(&mut self, summed: &[Axis], tile: &Axis, combine: Combine) {
        self.start_sums(tile.extent, combine.identity());
        let add = |routine: &mut Self| routine.add_terms(tile, &|sum, a, b| term(combine, sum, a, b));
        let is_plain = |tensor: usize| self.widths[tensor] == 4 && matches!(tile.strides[tensor], 0 | 4);
        match merged(summed).split_last() {
            Some((last, outer))
                if combine == Combine::MulAdd && is_plain(A) && is_plain(B) && last.extent >= 2 * TERMS =>
            {
                self.each_group(outer, last, TERMS, &|routine, count| {
                    (0..count).for_each(|at| routine.at(last, at, &add))
                });
            }
            _ => self.each(summed, &add),
        }
        self.along("st", OUT, tile, 0, (0, tile.extent));
    }

    /// Sums over the axes as a vector does whose lanes run along the last. Returns how many lanes got a term.
    fn lanes(&mut self, axes: &[Axis], start: f32, term: Term<'_>) -> usize {
        let (last, outer) = axes.split_last().expect("there is an axis to sum over");
        self.start_sums(last.extent.min(LANES), start);
        self.each_group(outer, last, LANES, &|routine, count| {
            routine.add_terms(&last.with_extent(count), term)
        });
        last.extent.min(LANES)
    }

    /// Joins the lanes into `s0`, in rounds that each pair those so far apart.
    fn fold(&mut self, lanes: usize, rounds: [usize; 4], combine: Combine) {
        let mut left: Vec<usize> = (0..lanes).collect();
        for apart in rounds {
            for lane in left.extract_if(.., |lane| *lane & apart != 0).collect::<Vec<_>>() {
                match combine {
                    Combine::MulAdd => emit!(self, "vadd.f32 s{0}, s{0}, s{lane}", lane - apart),
                    _ => self.push(&term(combine, lane - apart, lane, lane)),
                }
            }
        }
    }
}

impl Generator {
    /// The sums are stored, and the epilogue is a map over them.
    pub(super) fn contract(&mut self, call: &Call, k: &Contract, taps: &[Tap]) -> Result {
        let width = k.precision.bytes();
        if width < 4 && k.b.region != Region::Weights {
            return Err(Refusal("it multiplies by narrow weights that are no constants".into()));
        }
        let operands = [(k.out, 4), (k.a, 4), (k.b, width)];
        let operands = &operands[..if k.combine == Combine::MulAdd { 3 } else { 2 }];
        let mut nest = self.nest(call, operands);
        nest.axes[DEPTH].strides[OUT] = 0;
        let tap =
            |tap: &Tap| [0, 4 * i64::from(tap.a), width as i64 * i64::from(tap.b)][..operands.len()].to_vec();
        add_taps(&mut nest, taps.iter().map(tap).collect())?;
        match k.form {
            Form::Dot => self.dot(nest, k.combine)?,
            Form::Broadcast => self.tiles(without_strips(nest)?, k.combine)?,
            Form::Lanewise => self.tiles(nest, k.combine)?,
        }
        let step = |function, other| Step { function, swapped: 0, other };
        let scale = (k.scaled != 0).then(|| step(Op::Mul.into(), k.scale));
        let addends = [k.first_addend, k.second_addend].map(|addend| step(Op::Add.into(), addend));
        let activation = (k.activation.op != Op::Identity).then(|| step(k.activation, k.slope));
        let steps: Vec<Step> = scale
            .into_iter()
            .chain(addends.into_iter().take(k.addend_count as usize))
            .chain(activation)
            .collect();
        if steps.is_empty() {
            Ok(())
        } else {
            self.chain(call, &Map { out: k.out, source: k.out }, &steps, trace::activation)
        }
    }

    /// Lays tiles along the axis on which a term takes the fewest instructions.
    fn tiles(&mut self, mut nest: Nest, combine: Combine) -> Result {
        let cost = |at: usize| {
            let (axis, width) = (&nest.axes[at], tile_width(nest.axes[at].extent));
            let loads = |tensor: usize| match (axis.strides[tensor], &nest.tensors[tensor]) {
                (0, Tensor { width: bytes, .. }) => {
                    if *bytes == 4 {
                        1
                    } else {
                        3
                    }
                }
                (_, Tensor { width: 1 | 2, .. }) => 3 * width,
                (4, _) | (_, Tensor { region: Region::Weights, .. }) => width.div_ceil(LOADED),
                (stride, _) => width + width.min(width * stride.unsigned_abs() as usize / 512),
            };
            (2 + (A..nest.tensors.len()).map(loads).sum::<usize>()) * 1000 / width
        };
        let best = (0..DEPTH).rev().min_by_key(|&at| cost(at)).unwrap_or(LANE);
        nest.axes[best..DEPTH].rotate_left(1);
        nest.tiled(LANE, tile_width(nest.axes[LANE].extent)).into_iter().try_for_each(|part| {
            self.run(part, |routine, axes| {
                let (tile, axes) = axes.split_last().expect("the nest is tiled");
                routine.each(&axes[..DEPTH], &|routine| routine.tile(&axes[DEPTH..], tile, combine));
            })
        })
    }

    fn dot(&mut self, nest: Nest, combine: Combine) -> Result {
        self.run(nest, |routine, axes| {
            routine.each(&axes[..DEPTH], &|routine| {
                let lanes =
                    routine.lanes(&axes[DEPTH..], combine.identity(), &|sum, a, b| term(combine, sum, a, b));
                routine.fold(lanes, [1, 2, 4, 8], combine);
                // A lane with no term would have added 0, which turns −0 into 0.
                let adds_zero = lanes < LANES && combine == Combine::MulAdd;
                routine.compute(|trace| {
                    trace.store(OUT, if adds_zero { trace.given(0) + 0.0 } else { trace.given(0) })
                });
            });
        })
    }

    /// Three nests: for the means, for the scales, and for the result.
    pub(super) fn normalize(&mut self, call: &Call, k: &Normalize) -> Result {
        const MEAN: usize = 2;
        const SCALE: usize = 3;
        let (mut nest, outer) = (self.flat_nest(call, &[(k.out, 4), (k.source, 4)]), [0, 1, TIME]);
        let means = if k.centred == 0 {
            nest.add(Tensor::constant(vec![0; 4], 4), &[])
        } else {
            self.add_spare(&mut nest, &outer, 0)
        };
        self.add_spare(&mut nest, &outer, means);
        let count = (nest.axes[ROW].extent * nest.axes[LANE].extent) as f32;
        let mut moment = |tensors: &[usize], term: Term<'_>, finish: &dyn Fn(Float<'_>) -> Float<'_>| {
            self.run(nest.pick(tensors, 0..DEPTH), |routine, axes| {
                routine.each(&axes[..ROW], &|routine| {
                    let lanes = routine.lanes(&axes[ROW..], 0.0, term);
                    routine.fold(lanes, [8, 4, 1, 2], Combine::MulAdd);
                    routine.compute(|trace| trace.store(OUT, finish(trace.given(0) / count)));
                });
            })
        };
        if k.centred != 0 {
            moment(&[MEAN, A], &|sum, x, _| format!("vadd.f32 s{sum}, s{sum}, s{x}"), &|mean| mean)?;
        }
        // The mean is in the first of its registers, and the last is free.
        let square = |sum, x, mean| {
            format!("vsub.f32 s31, s{x}, s{mean}; vmul.f32 s31, s31, s31; vadd.f32 s{sum}, s{sum}, s31")
        };
        moment(&[SCALE, A, MEAN], &square, &|variance| {
            V::splat(variance.simd, 1.0) / (variance + k.epsilon).sqrt()
        })?;
        self.run(nest, |routine, axes| routine.map(axes, &|load| (load(A) - load(MEAN)) * load(SCALE)))
    }

    /// Each step multiplies a spare copy of the hidden vector into spare floats, and then takes each unit through the cell.
    pub(super) fn recurrent(&mut self, call: &Call, k: &Recurrent) -> Result {
        const GIVEN: usize = 3;
        const EXTRA: usize = 4;
        const HIDDEN: usize = 5;
        const SCALE: usize = 6;
        let operands =
            [k.gates, k.extra, k.hidden, k.scale, k.first_hidden, k.last_cell].map(|operand| (operand, 4));
        let mut layer = self.nest(call, &operands);
        [1, 3, 4, 5].into_iter().for_each(|timeless| layer.axes[TIME].strides[timeless] = 0);
        let products = self.add_spare(&mut layer, &[DEPTH, LANE], 0);
        self.add_spare(&mut layer, &[ROW, LANE], products);
        let [gates, extra, hidden, scale, first_hidden, last_cell, back, previous] =
            std::array::from_fn(|at| at);
        self.copy(layer.pick(&[previous, first_hidden], [ROW, LANE]))?;
        if k.cell == Cell::Lstm {
            self.copy(layer.pick(&[last_cell, extra], [ROW, LANE]))?;
        }
        let carried = if k.cell == Cell::Lstm { last_cell } else { extra };
        let tensors = [back, previous, back, gates, carried, hidden, scale];
        let is_scaled = k.precision != Precision::F32;
        let mut nest = layer.pick(&tensors[..SCALE + usize::from(is_scaled)], [ROW, TIME, LANE, DEPTH]);
        // Only the gates' share and the scales differ from gate to gate.
        nest.axes[3].strides[EXTRA..SCALE].fill(0);
        let (units, bytes) = (layer.axes[LANE].extent, k.precision.bytes() as i64);
        let width = (1..=LANES).rev().find(|width| products.is_multiple_of(*width)).unwrap_or(1);
        let axis = |extent: usize, [out, a, b]: [i64; 3]| Axis {
            extent,
            strides: [out, a, b, 0, 0, 0, 0][..nest.tensors.len()].to_vec(),
        };
        let by_product = axis(products, [4, 0, bytes]);
        let loops = [
            by_product.by(width),
            axis(units, [0, 4, bytes * products as i64]),
            by_product.with_extent(width),
        ];
        nest.axes.iter_mut().for_each(|axis| axis.strides[B] = 0);
        nest.axes.extend(loops);
        let weights = Operand { offset: k.weights, ..Operand::UNUSED };
        nest.tensors[B] = self.nest(call, &[(weights, bytes as usize)]).tensors.remove(0);
        nest.gather(B, |indices| {
            let (product, from) = (indices[4] * width + indices[6], indices[5]);
            let (gate, unit) = (product / units, product % units);
            let first = unit / LANES * LANES;
            let within = (from * k.cell.gates() + gate) * LANES.min(units - first) + unit - first;
            (first * products + within) as i64 * bytes
        })?;
        self.run(nest, |routine, axes| {
            let [row, time, unit, gate, tiles, depth, tile] = axes else {
                unreachable!("they were listed above")
            };
            let cell = |trace: &trace::Trace| {
                let load =
                    |tensor: usize, index: usize| trace.load(tensor, index as i64 * gate.strides[tensor]);
                let product =
                    |index| if is_scaled { load(OUT, index) * load(SCALE, index) } else { load(OUT, index) };
                let (given, back): (Vec<_>, Vec<_>) =
                    (0..gate.extent).map(|index| (load(GIVEN, index), product(index))).unzip();
                let next = if k.cell == Cell::Gru {
                    trace::gru(&given, &back, load(EXTRA, 0), load(A, 0))
                } else {
                    let (next, cell) = trace::lstm(&given, &back, load(EXTRA, 0));
                    trace.store(EXTRA, cell);
                    next
                };
                [A, HIDDEN].into_iter().for_each(|tensor| trace.store(tensor, next));
            };
            routine.each(&[row.clone(), time.clone()], &|routine| {
                routine.each(std::slice::from_ref(tiles), &|routine| {
                    routine.tile(std::slice::from_ref(depth), tile, Combine::MulAdd)
                });
                routine.each(std::slice::from_ref(unit), &|routine| routine.compute(cell));
            });
        })
    }
}

/// Gives `b` one stride along the lanes, where the plan has one for each vector and another within it.
fn without_strips(mut nest: Nest) -> Result<Nest> {
    let (Axis { extent, ref strides }, width) = (nest.axes[LANE].clone(), nest.tensors[B].width as i64);
    let (stride, place) = (strides[B], nest.place(B));
    nest.axes[LANE].strides[B] = width;
    if stride != width && extent > LANES {
        if nest.tensors[B].region != Region::Weights {
            return Err(Refusal("it multiplies by a live tensor that lies in strips".into()));
        }
        nest.gather(B, |indices| place(indices) + (indices[LANE] % LANES) as i64 * (width - stride))?;
    }
    Ok(nest)
}
