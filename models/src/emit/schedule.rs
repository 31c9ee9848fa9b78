//! Which axis of a job the vectors run along, and about how many cycles that takes.
//!
//! The costs are rough and the same for every CPU. They only have to rank the choices.

mod quantized;

use tickwell_plan::format::{Combine, Form};
use tickwell_plan::{LANES, Op};

pub(super) use self::quantized::moves_weights;
use super::job::{Axis, Job};
use crate::graph::{Contract, Kind, Node};

/// Where the result and a contraction's factors stand among a job's operands.
pub(super) const OUT: usize = 0;
const A: usize = 1;
const B: usize = 2;

/// Starting a kernel's inner loops once.
const RESTART: f64 = 30.0;
/// Cycles from one multiply-add to the next that needs its result.
const LATENCY: f64 = 4.0;

#[derive(Clone, Debug)]
pub(super) struct Schedule {
    pub lane: Axis,
    pub row: Axis,
    /// Innermost first.
    pub outer: Vec<Axis>,
    pub depth: Axis,
    pub taps: Vec<Axis>,
    /// For a contraction: its form, and which operands play `a` and `b`.
    pub form: Form,
    pub factors: [usize; 2],
    pub cost: f64,
}

pub(super) fn best(job: &Job, node: &Node) -> Schedule {
    let rank = node.dims().len();
    let candidates = match &node.kind {
        Kind::Contract(contract) => contractions(job, rank, contract),
        Kind::Quantized(q) => quantized::schedules(job, rank, q),
        Kind::Assemble(_) if job.is_all_bytes() => quantized::translations(job, job.extents.len()),
        Kind::Map { steps, .. } => {
            let work = steps.iter().map(|step| 2.0 + cycles(step.function.op)).sum();
            element_wise(job, job.axes(0..rank, OUT), work).collect()
        }
        Kind::Lookup { .. } => {
            let copied = |s: Schedule| {
                let whole = matches!(s.lane.strides[..], [1, along, 0] if along == 1 || along != 0 && job.walks[A].constant);
                let per_row = s.lane.extent as f64 * if whole { 0.2 } else { 6.0 };
                let cost = s.repeats() * (RESTART + s.row.extent as f64 * (12.0 + per_row));
                Schedule { depth: job.axis(rank), cost, ..s }
            };
            element_wise(job, job.axes(0..rank, OUT), 0.0).map(copied).collect()
        }
        Kind::Vision(k) => {
            let [lane, row, outer, depth] = k.call.axes(job);
            let s = Schedule { row, outer: vec![outer], depth, ..along(job, lane) };
            vec![Schedule { cost: s.vectors() * traffic(job, &s.lane, OUT..=OUT), ..s }]
        }
        Kind::Ask { .. } => vec![Schedule { depth: job.axis(1), ..along(job, job.axis(0)) }],
        Kind::Normalize { axes, .. } => {
            let outer = job.axes((0..rank).filter(|axis| !axes.contains(axis)), OUT);
            let groups: f64 = outer.iter().map(|axis| axis.extent as f64).product();
            let whole =
                |s: Schedule| Schedule { outer: outer.clone(), cost: groups * (3.0 * s.cost + RESTART), ..s };
            element_wise(job, job.axes(axes.iter().copied(), OUT), 2.0).map(whole).collect()
        }
        Kind::Recurrent(_) => {
            let s = Schedule {
                outer: vec![job.axis(0)],
                row: job.axis(1),
                depth: job.axis(3),
                ..along(job, job.axis(2))
            };
            vec![Schedule { cost: s.vectors() * 2.0 * traffic(job, &s.lane, 0..job.walks.len()), ..s }]
        }
        Kind::Assemble(_) | Kind::Choice { .. } if job.is_all_floats() => transfers(job),
        Kind::Assemble(_) | Kind::Choice { .. } | Kind::Convert(_) | Kind::Integer { .. } => by_elements(job),
        Kind::Source { .. } | Kind::Constant(_) | Kind::Integers(_) => Vec::new(),
    };
    candidates
        .into_iter()
        .min_by(|x, y| x.cost.total_cmp(&y.cost))
        .unwrap_or_else(|| along(job, job.unit_axis()))
}

fn along(job: &Job, lane: Axis) -> Schedule {
    let (row, depth) = (job.unit_axis(), job.unit_axis());
    Schedule {
        lane,
        row,
        outer: Vec::new(),
        depth,
        taps: Vec::new(),
        form: Form::Dot,
        factors: [A, B],
        cost: 0.0,
    }
}

impl Schedule {
    pub fn repeats(&self) -> f64 {
        self.outer.iter().map(|axis| axis.extent as f64).product()
    }

    fn vectors(&self) -> f64 {
        self.repeats() * (self.row.extent * self.lane.extent.div_ceil(LANES)) as f64
    }

    fn tap_count(&self) -> f64 {
        self.taps.iter().map(|axis| axis.extent as f64).product()
    }

    /// Takes the longest outer axis that `fits` as the rows.
    fn with_rows(mut self, fits: impl Fn(&Axis) -> bool) -> Self {
        let longest = (0..self.outer.len())
            .rev()
            .filter(|&i| fits(&self.outer[i]))
            .max_by_key(|&i| self.outer[i].extent);
        if let Some(index) = longest {
            self.row = self.outer.remove(index);
        }
        self
    }
}

/// Each axis in turn as the lanes, with the others outside.
fn lane_choices(job: &Job, axes: Vec<Axis>) -> impl Iterator<Item = Schedule> {
    (0..axes.len().max(1)).map(move |index| {
        let mut outer = axes.clone();
        let lane = if outer.is_empty() { job.unit_axis() } else { outer.remove(index) };
        Schedule { outer, ..along(job, lane) }
    })
}

/// Loading or storing one vector of each of these operands.
fn traffic(job: &Job, lane: &Axis, operands: impl Iterator<Item = usize>) -> f64 {
    let scattered = |operand: usize| !job.walks[operand].constant && !matches!(lane.strides[operand], 0 | 1);
    operands.map(|operand| if scattered(operand) { 20.0 + lane.extent.min(LANES) as f64 } else { 1.0 }).sum()
}

/// Per vector.
fn cycles(op: Op) -> f64 {
    match op {
        Op::Div | Op::Sqrt => 10.0,
        Op::Exp | Op::Sigmoid | Op::Tanh | Op::Silu | Op::Elu | Op::Ln => 16.0,
        Op::Erf | Op::Gelu | Op::Softplus | Op::Power => 32.0,
        _ => 1.0,
    }
}

fn element_wise(job: &Job, axes: Vec<Axis>, work: f64) -> impl Iterator<Item = Schedule> {
    lane_choices(job, axes).map(move |s| {
        let s = s.with_rows(|_| true);
        Schedule {
            cost: s.repeats() * RESTART + s.vectors() * (work + traffic(job, &s.lane, 0..job.walks.len())),
            ..s
        }
    })
}

/// The kernels for other types than `f32` start afresh on each row, and vectorise only what is contiguous.
fn by_elements(job: &Job) -> Vec<Schedule> {
    let costed = |s: Schedule| {
        let per_lane: f64 = s.lane.strides.iter().map(|&stride| if stride == 1 { 0.4 } else { 1.5 }).sum();
        Schedule { cost: s.repeats() * (2.0 * RESTART + s.lane.extent as f64 * per_lane), ..s }
            .with_rows(|_| true)
    };
    lane_choices(job, job.axes(0..job.extents.len(), OUT)).map(costed).collect()
}

fn transfers(job: &Job) -> Vec<Schedule> {
    let choices = lane_choices(job, job.axes(0..job.extents.len(), OUT))
        .flat_map(|s| [s.clone().with_rows(|_| true), s.with_rows(|axis| axis.strides[A] == 1)]);
    let cost = |s: &Schedule| {
        let elements = s.repeats() * (s.row.extent * s.lane.extent) as f64;
        match (s.lane.strides[OUT], s.lane.strides[A], s.row.strides[A]) {
            (1, source, _) if source == 0 || source == 1 || job.walks[A].constant => 2.5 * s.vectors(),
            (1, -1 | 2, _) if s.lane.extent >= LANES => 5.0 * s.vectors(),
            (1, _, 1) if s.row.extent.min(s.lane.extent) >= 4 => 0.5 * elements,
            _ => 1.2 * elements,
        }
    };
    choices.map(|s| Schedule { cost: 0.3 * RESTART * s.repeats() + cost(&s), ..s }).collect()
}

fn contractions(job: &Job, rank: usize, contract: &Contract) -> Vec<Schedule> {
    let summed = job.axes(rank..job.extents.len(), A);
    let with_depth = |s: &Schedule, index: Option<usize>| {
        let mut taps = summed.clone();
        Schedule {
            depth: index.map_or_else(|| job.unit_axis(), |index| taps.remove(index)),
            taps,
            ..s.clone()
        }
    };
    let longest = (0..summed.len()).rev().max_by_key(|&index| summed[index].extent);
    let mut candidates = Vec::new();
    for s in lane_choices(job, job.axes(0..rank, OUT)) {
        let orders: &[_] = if contract.combine == Combine::MulAdd { &[[A, B], [B, A]] } else { &[[A, B]] };
        candidates.extend(
            orders.iter().filter_map(|&factors| tiled(job, with_depth(&s, longest), factors, contract)),
        );
        let depths = (0..summed.len()).map(Some).chain(summed.is_empty().then_some(None));
        candidates.extend(depths.map(|index| dot(job, with_depth(&s, index))));
    }
    candidates
}

/// The epilogue, per vector.
fn finishing(job: &Job, lane: &Axis) -> f64 {
    traffic(job, lane, std::iter::once(OUT).chain(B + 1..job.walks.len()))
}

fn tiled(job: &Job, s: Schedule, [a, b]: [usize; 2], contract: &Contract) -> Option<Schedule> {
    let form = match s.lane.strides[a] {
        _ if s.lane.extent == 1 || !(job.walks[b].constant || s.lane.strides[b] == 1) => return None,
        0 if contract.combine == Combine::MulAdd => Form::Broadcast,
        1 if !job.walks[a].constant => Form::Lanewise,
        _ => return None,
    };
    let mut s = Schedule { form, factors: [a, b], ..s }.with_rows(|axis| axis.strides[b] == 0);
    // The loops that keep the same weights go inside, where the kernel joins short runs of rows.
    s.outer.sort_by_key(|axis| axis.strides[b] != 0);
    // A depthwise filter is fastest with its depth along its rows, which then share their loads.
    let slides = |axis: &Axis| {
        matches!(axis.extent, 3 | 5) && [1, 2].map(|step| step * axis.strides[a]).contains(&s.row.strides[a])
    };
    if form == Form::Lanewise
        && let Some(index) = s.taps.iter().position(slides)
    {
        std::mem::swap(&mut s.depth, &mut s.taps[index]);
    }
    let finishing = finishing(job, &s.lane);
    let (rows, width) = (s.row.extent.min(6) as f64, s.lane.extent.div_ceil(LANES).min(4) as f64);
    // An epilogue that gathers or scatters takes tiles of four rows and one vector.
    let strided = finishing > 20.0;
    let (rows, width) = if strided { (rows.min(4.0), 1.0) } else { (rows, width) };
    let loads = if form == Form::Broadcast { 0.5 * rows + width } else { rows * width + width };
    // A filter that goes over the same vectors again for each of its results finds them in a further cache.
    let again = form == Form::Lanewise && s.outer.iter().any(|axis| axis.strides[a] == 0);
    let loads = if again { 2.5 * loads } else { loads };
    let per_term = (rows * width).max(loads).max(LATENCY) / (rows * width);
    let per_vector = s.tap_count() * (s.depth.extent as f64 * per_term + 4.0 / (rows * width)) + finishing;
    // A last vector that is at most half full is computed as a half.
    let halves = !strided && rows > 2.0 && (1..=LANES / 2).contains(&(s.lane.extent % LANES));
    let vectors = s.vectors() - if halves { 0.35 * s.repeats() * s.row.extent as f64 } else { 0.0 };
    Some(Schedule {
        cost: 3.0 * RESTART * s.repeats() + vectors * (per_vector + RESTART / (rows * width)),
        ..s
    })
}

fn dot(job: &Job, s: Schedule) -> Schedule {
    let s = s.with_rows(|_| true);
    let results = s.repeats() * (s.row.extent * s.lane.extent) as f64;
    let per_tap =
        4.0 + s.depth.extent.div_ceil(LANES) as f64 * (1.0 + traffic(job, &s.depth, [A, B].into_iter()));
    let cost = results * (4.0 + s.tap_count() * per_tap) + s.vectors() * (RESTART + finishing(job, &s.lane));
    Schedule { cost: cost + RESTART * s.repeats(), ..s }
}
