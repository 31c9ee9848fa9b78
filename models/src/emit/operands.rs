//! A job's operands as the executor takes them. Constants are packed in the order that they are read.

use std::ops::Range;

use tickwell_plan::LANES;
use tickwell_plan::format::{DEPTH, LANE, OUTER, OUTER_AXES, Operand, ROW, Region};

use super::job::{Axis, Job};
use super::schedule::Schedule;
use crate::graph::{Data, Result, checked_elements, offsets};

/// A scheduled job, over some of its lanes, as a list of axes: those of a call, then loops that
/// the compiler unrolls into further calls, then taps.
pub(super) struct Nest<'a> {
    pub job: &'a Job,
    pub axes: Vec<Axis>,
    pub unrolled: Range<usize>,
    pub taps: Range<usize>,
    /// The first of the job's lanes that it covers.
    first_lane: usize,
    /// The axis that steps from one run of lanes to the next, and all the lanes of the job.
    panels: Option<(usize, Axis)>,
}

/// An operand with a stride for each axis of a [`Nest`].
#[derive(Clone, Debug)]
pub(super) struct Bound {
    pub region: Region,
    pub offset: i64,
    pub strides: Vec<i64>,
}

/// Elements of a constant that are read at a time.
const BAND: usize = 1 << 20;

/// A new order for a constant. Rows of `width` elements run along its innermost axis.
pub(super) struct Packing {
    pub strides: Vec<i64>,
    pub width: usize,
    /// For each row, an offset in the data and the first lane of its panel.
    starts: Vec<(i64, usize)>,
    /// The offset of each lane.
    along: Vec<i64>,
    /// The most elements in a row, without its padding.
    length: usize,
}

impl Packing {
    pub fn size(&self) -> usize {
        self.starts.len() * self.width
    }

    /// Writes the constant into `values`, one band of it after another.
    pub fn fill(&self, data: &Data, values: &mut [f32]) -> Result<()> {
        let mut spans = vec![None; self.along.len()];
        for first in (0..data.len()).step_by(BAND) {
            let band = &data.read(first..data.len().min(first + BAND))?[..];
            for (row, &(start, lane)) in values.chunks_mut(self.width).zip(&self.starts) {
                let along = &self.along[lane..self.along.len().min(lane + self.length)];
                let start = start - first as i64;
                let span = || {
                    along.iter().fold((i64::MAX, i64::MIN), |(low, high), &at| (low.min(at), high.max(at)))
                };
                let (low, high) = *spans[lane].get_or_insert_with(span);
                if start + high >= 0 && start + low < band.len() as i64 {
                    for (value, at) in row.iter_mut().zip(along) {
                        // An offset before the band wraps round to one beyond it.
                        *value = *band.get((start + at) as usize).unwrap_or(value);
                    }
                }
            }
        }
        Ok(())
    }
}

impl<'a> Nest<'a> {
    pub fn new(job: &'a Job, schedule: &Schedule) -> Self {
        Self::with_outer(job, schedule, OUTER_AXES)
    }

    /// `count` panels of `width` lanes, from `first_lane`. The panels are the outermost loop.
    pub fn panels(job: &'a Job, schedule: &Schedule, first_lane: usize, width: usize, count: usize) -> Self {
        let mut nest = Self::with_outer(job, schedule, OUTER_AXES - 1);
        let strides = schedule.lane.strides.iter().map(|stride| stride * width as i64).collect();
        nest.axes[DEPTH - 1] = Axis { extent: count, strides, loops: Vec::new() };
        nest.axes[LANE].extent = width;
        Self { first_lane, panels: Some((DEPTH - 1, schedule.lane.clone())), ..nest }
    }

    fn with_outer(job: &'a Job, schedule: &Schedule, most: usize) -> Self {
        let mut outer = schedule.outer.clone();
        let mut unrolled = Vec::new();
        while outer.len() > most {
            let shortest = (0..outer.len()).min_by_key(|&index| outer[index].extent).unwrap_or(0);
            unrolled.push(outer.remove(shortest));
        }
        outer.resize(OUTER_AXES, job.unit_axis());
        let (lane, row, depth) = (schedule.lane.clone(), schedule.row.clone(), schedule.depth.clone());
        let taps = DEPTH + 1 + unrolled.len();
        let axes = [vec![lane, row], outer, vec![depth], unrolled, schedule.taps.clone()].concat();
        Self { job, unrolled: DEPTH + 1..taps, taps: taps..axes.len(), axes, first_lane: 0, panels: None }
    }

    pub fn extents(&self, axes: Range<usize>) -> Vec<usize> {
        self.axes[axes].iter().map(|axis| axis.extent).collect()
    }

    /// An operand that is computed during the tick, in a buffer that starts at word `start`.
    pub fn live(&self, operand: usize, (region, start): (Region, usize)) -> Bound {
        let skipped = self.first_lane as i64 * self.axes[LANE].strides[operand];
        let strides = self.axes.iter().map(|axis| axis.strides[operand]).collect();
        let walk = &self.job.walks[operand];
        Bound { region, offset: (start * 4 / walk.dtype.bytes()) as i64 + walk.offset + skipped, strides }
    }

    /// Packs a constant with `inner` innermost, the summed axes next, and the rest as their loops
    /// nest. It leaves out the axes that do not move it; but for `inner`, if it must be `dense`.
    /// `in_strips`, each vector of lanes has all its terms together, ahead of the next vector's.
    pub fn packing(&self, operand: usize, inner: usize, dense: bool, in_strips: bool) -> Result<Packing> {
        let in_strips = in_strips && self.axes[LANE].extent > LANES;
        let moves = |&axis: &usize| self.axes[axis].extent > 1 && self.axes[axis].strides[operand] != 0;
        let nesting = [DEPTH].into_iter().chain(self.taps.clone()).chain([LANE, ROW]).chain(OUTER..DEPTH);
        let kept = |axis: &usize| if *axis == inner { in_strips } else { moves(axis) };
        let order: Vec<usize> = nesting.chain(self.unrolled.clone()).filter(kept).collect();
        let length = if dense || moves(&inner) { self.axes[inner].extent } else { 1 };
        let length = if in_strips { LANES } else { length };
        // Whole cache lines, where that costs little: an unaligned vector is two loads.
        let pads = inner == LANE && length > 2 && !order.is_empty();
        let width = if pads { length.next_multiple_of(LANES) } else { length };
        let mut strides = vec![0; self.axes.len()];
        strides[inner] = i64::from(dense || length > 1);
        let mut size = width;
        for &axis in &order {
            let unit = if axis == inner { LANES } else { 1 };
            strides[axis] = (size / unit) as i64;
            size = checked_elements(&[size / width, self.axes[axis].extent.div_ceil(unit)])? * width;
        }
        checked_elements(&[size / LANES])?;
        let mut starts = vec![(self.job.walks[operand].offset, self.first_lane)];
        for &axis in order.iter().rev() {
            let steps: Vec<(i64, usize)> = match &self.panels {
                _ if axis == inner => {
                    (0..self.axes[axis].extent).step_by(LANES).map(|lane| (0, lane)).collect()
                }
                Some((panels, _)) if *panels == axis => {
                    (0..self.axes[axis].extent).map(|panel| (0, panel * self.axes[LANE].extent)).collect()
                }
                _ => {
                    self.job.offsets_along(&self.axes[axis], operand).into_iter().map(|at| (at, 0)).collect()
                }
            };
            starts = starts
                .iter()
                .flat_map(|start| steps.iter().map(move |by| (start.0 + by.0, start.1 + by.1)))
                .collect();
        }
        let along = self
            .job
            .offsets_along(self.panels.as_ref().map_or(&self.axes[inner], |(_, lanes)| lanes), operand);
        Ok(Packing { strides, width, starts, along, length })
    }
}

impl Bound {
    /// The operand in each of the calls that the nest is unrolled into.
    pub fn in_calls(&self, nest: &Nest<'_>) -> Vec<Operand> {
        // A value that does not fit is beyond every region, and fails verification.
        let strides = std::array::from_fn(|axis| match nest.axes[axis].extent {
            1 if axis != LANE => 0,
            _ => i32::try_from(self.strides[axis]).unwrap_or(i32::MAX),
        });
        let starts =
            offsets(self.offset, &self.strides[nest.unrolled.clone()], &nest.extents(nest.unrolled.clone()));
        let operand = |start| Operand {
            region: self.region,
            offset: u32::try_from(start).unwrap_or(u32::MAX),
            strides,
        };
        starts.into_iter().map(operand).collect()
    }

    pub fn at_taps(&self, nest: &Nest<'_>) -> Vec<i64> {
        // The first tap axis is the innermost.
        let (mut strides, mut extents) =
            (self.strides[nest.taps.clone()].to_vec(), nest.extents(nest.taps.clone()));
        strides.reverse();
        extents.reverse();
        offsets(0, &strides, &extents)
    }
}
