//! Loop nests over tensors, in bytes, and the packing of constants in the order that a nest reads them.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use tickwell_plan::format::Region;

use crate::Refusal;

/// More than the flash of any microcontroller.
const MOST_WEIGHT_BYTES: usize = 64 << 20;

/// One loop.
#[derive(Clone, Debug)]
pub(crate) struct Axis {
    pub extent: usize,
    /// For each tensor of the nest.
    pub strides: Vec<i64>,
}

impl Axis {
    /// An axis that takes `step` of these at a time, as long as so many are left.
    pub fn by(&self, step: usize) -> Self {
        Self { extent: self.extent / step, strides: self.strides.iter().map(|s| s * step as i64).collect() }
    }

    pub fn with_extent(&self, extent: usize) -> Self {
        Self { extent, ..self.clone() }
    }
}

/// The same walk in as few loops as will do.
pub(crate) fn merged(axes: &[Axis]) -> Vec<Axis> {
    let mut loops: Vec<Axis> = Vec::new();
    for axis in axes.iter().filter(|axis| axis.extent != 1) {
        let continues = |outer: &mut Axis| outer.strides == axis.by(axis.extent).strides;
        let outer = loops.pop_if(continues).map_or(1, |outer| outer.extent);
        loops.push(axis.with_extent(outer * axis.extent));
    }
    loops
}

/// The loops, outermost first, that visit these offsets. `None` if they are no grid.
pub(crate) fn grid(mut offsets: Vec<Vec<i64>>) -> Option<Vec<Axis>> {
    let step = |from: &[i64], to: &[i64]| from.iter().zip(to).map(|(from, to)| to - from).collect::<Vec<_>>();
    let mut axes = Vec::new();
    while let [first, second, ..] = &offsets[..] {
        let strides = step(first, second);
        let is_even = |run: &[Vec<i64>]| run.windows(2).all(|pair| step(&pair[0], &pair[1]) == strides);
        let divides =
            |&extent: &usize| offsets.len().is_multiple_of(extent) && offsets.chunks(extent).all(is_even);
        let extent = (2..=offsets.len()).rev().find(divides)?;
        offsets = offsets.into_iter().step_by(extent).collect();
        axes.insert(0, Axis { extent, strides });
    }
    Some(axes)
}

/// Where a tensor's first element lies.
#[derive(Clone)]
pub(crate) struct Tensor {
    pub region: Region,
    /// What the region holds, if it is the weights and they are yet to be packed.
    pub constants: Rc<[u8]>,
    pub offset: i64,
    /// Of an element.
    pub width: usize,
}

impl Tensor {
    pub fn constant(bytes: Vec<u8>, width: usize) -> Self {
        Self { region: Region::Weights, constants: bytes.into(), offset: 0, width }
    }

    /// The bytes of a constant's element, which lies so far from its first.
    pub fn element(&self, offset: i64) -> &[u8] {
        &self.constants[(self.offset + offset) as usize..][..self.width]
    }
}

/// Tensors and the loops over them, outermost first.
#[derive(Clone)]
pub(crate) struct Nest {
    pub tensors: Vec<Tensor>,
    pub axes: Vec<Axis>,
}

impl Nest {
    /// Adds a tensor that is dense along these axes, and the same along the others. Returns its elements.
    pub fn add(&mut self, tensor: Tensor, axes: &[usize]) -> usize {
        self.axes.iter_mut().for_each(|axis| axis.strides.push(0));
        self.tensors.push(tensor);
        self.make_dense(self.tensors.len() - 1, axes)
    }

    pub fn make_dense(&mut self, tensor: usize, axes: &[usize]) -> usize {
        axes.iter().rev().fold(1, |elements: usize, &axis| {
            self.axes[axis].strides[tensor] = (elements * self.tensors[tensor].width) as i64;
            elements * self.axes[axis].extent
        })
    }

    /// Only these tensors, over only these axes.
    pub fn pick(&self, tensors: &[usize], axes: impl IntoIterator<Item = usize>) -> Self {
        let axis = |at: usize| Axis {
            extent: self.axes[at].extent,
            strides: tensors.iter().map(|&tensor| self.axes[at].strides[tensor]).collect(),
        };
        let tensors = tensors.iter().map(|&tensor| self.tensors[tensor].clone()).collect();
        Self { tensors, axes: axes.into_iter().map(axis).collect() }
    }

    pub fn shift(&mut self, by: &[i64]) {
        self.tensors.iter_mut().zip(by).for_each(|(tensor, by)| tensor.offset += by);
    }

    /// Cuts an axis into tiles: a nest of the whole ones, and one of the rest. In each, the axis counts the tiles, and
    /// a new last axis runs within a tile.
    pub fn tiled(&self, at: usize, width: usize) -> Vec<Self> {
        let (axis, mut whole, mut rest) = (&self.axes[at], self.clone(), self.clone());
        whole.axes[at] = axis.by(width);
        whole.axes.push(axis.with_extent(width));
        let covered = (axis.extent / width * width) as i64;
        rest.shift(&axis.strides.iter().map(|stride| stride * covered).collect::<Vec<_>>());
        rest.axes[at].extent = 1;
        rest.axes.push(axis.with_extent(axis.extent % width));
        [whole, rest].into_iter().filter(|nest| nest.axes.iter().all(|axis| axis.extent > 0)).collect()
    }

    /// The bytes of its region between which a tensor lies.
    pub fn reach(&self, tensor: usize) -> Range<i64> {
        let Tensor { offset, width, .. } = self.tensors[tensor];
        let spans = self.axes.iter().map(|axis| axis.strides[tensor] * (axis.extent as i64 - 1));
        spans.fold(offset..offset + width as i64, |reach, span| {
            reach.start + span.min(0)..reach.end + span.max(0)
        })
    }

    /// Replaces a constant by one that is dense in the order of the axes. `place` gives an element's offset from its indices.
    pub fn gather(&mut self, tensor: usize, place: impl Fn(&[usize]) -> i64) -> Result<(), Refusal> {
        let moving: Vec<usize> =
            (0..self.axes.len()).filter(|&at| self.axes[at].strides[tensor] != 0).collect();
        let (elements, old) = (self.make_dense(tensor, &moving), &self.tensors[tensor]);
        within_flash(elements.saturating_mul(old.width))?;
        let (mut bytes, mut indices) = (Vec::new(), vec![0; self.axes.len()]);
        for _ in 0..elements {
            bytes.extend(old.element(place(&indices)));
            for &at in moving.iter().rev() {
                indices[at] = (indices[at] + 1) % self.axes[at].extent;
                if indices[at] > 0 {
                    break;
                }
            }
        }
        self.tensors[tensor] = Tensor::constant(bytes, old.width);
        Ok(())
    }

    /// The offset of a tensor's element, from its indices.
    pub fn place(&self, tensor: usize) -> impl Fn(&[usize]) -> i64 + use<> {
        let strides: Vec<i64> = self.axes.iter().map(|axis| axis.strides[tensor]).collect();
        move |indices| indices.iter().zip(&strides).map(|(&index, stride)| index as i64 * stride).sum()
    }
}

fn within_flash(bytes: usize) -> Result<(), Refusal> {
    let why = || {
        format!(
            "its weights pass {} MiB, which is more than a microcontroller holds",
            MOST_WEIGHT_BYTES >> 20
        )
    };
    if bytes <= MOST_WEIGHT_BYTES { Ok(()) } else { Err(Refusal(why())) }
}

/// The bytes that stay in flash. Each constant is there once, and starts on a word.
#[derive(Default)]
pub(crate) struct Weights {
    pub bytes: Vec<u8>,
    offsets: HashMap<Rc<[u8]>, usize>,
}

impl Weights {
    /// Takes in the nest's constants, in the order that it reads them.
    pub fn pack(&mut self, nest: &mut Nest) -> Result<(), Refusal> {
        for index in 0..nest.tensors.len() {
            if nest.tensors[index].region == Region::Weights {
                nest.gather(index, nest.place(index))?;
                let tensor = &mut nest.tensors[index];
                tensor.offset = *self.offsets.entry(tensor.constants.clone()).or_insert_with(|| {
                    let start = self.bytes.len();
                    self.bytes.extend(tensor.constants.iter());
                    self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
                    start
                }) as i64;
            }
        }
        within_flash(self.bytes.len())
    }
}

#[test]
fn the_taps_of_a_window_become_its_loops() {
    let taps = |offsets: &[i64]| grid(offsets.iter().map(|&offset| vec![offset]).collect());
    let loops: Vec<_> =
        taps(&[5, 6, 7, 15, 16, 17]).unwrap().iter().map(|axis| (axis.extent, axis.strides[0])).collect();
    assert_eq!(loops, [(2, 10), (3, 1)]);
    assert!(taps(&[0, 1, 5]).is_none());
}
