//! Operations that only move elements. None of them adds a node, but for a gather by live indices.

use super::{
    Access, Graph, Kind, Result, Space, Value, broadcast_shapes, checked_elements, offsets, require,
    row_major,
};

impl Graph {
    /// The general view: the result's axis `k` walks `walks[k] = (axis, step)` of `value`, from the
    /// coordinates `start`. The caller keeps every walk inside the value.
    pub fn restride(
        &mut self,
        value: &Value,
        shape: &[usize],
        start: &[usize],
        walks: &[(usize, i64)],
    ) -> Result<Value> {
        if checked_elements(shape)? == 0 {
            return Ok(Value::empty(shape));
        }
        let along = |strides: &[i64]| {
            let base: i64 = start.iter().zip(strides).map(|(&at, stride)| at as i64 * stride).sum();
            let steps = walks.iter().zip(shape).map(|(&(axis, step), &extent)| match step {
                _ if step == 0 || extent == 1 => 0,
                _ => strides[axis] * step,
            });
            (base, steps.collect::<Vec<_>>())
        };
        if let Some(access) = value.as_view() {
            let (base, steps) = along(&access.steps);
            return Ok(Value::view(shape, Access { node: access.node, base: access.base + base, steps }));
        }
        let (base, steps) = along(&row_major(value.shape()));
        self.pick(value, shape, offsets(base, &steps, shape).into_iter().map(|position| position as usize))
    }

    /// The elements at these row-major positions.
    pub fn pick(
        &mut self,
        value: &Value,
        shape: &[usize],
        positions: impl Iterator<Item = usize>,
    ) -> Result<Value> {
        checked_elements(shape)?;
        let elements = self.list(value)?;
        self.unlist(shape, &positions.map(|position| elements[position]).collect::<Vec<_>>())
    }

    /// The same tensor as one view, so that walking it many times is cheap.
    pub fn settle(&mut self, value: &Value) -> Result<Value> {
        if value.elements() == 0 {
            Ok(value.clone())
        } else {
            Ok(Value::view(value.shape(), self.stored(value)?))
        }
    }

    pub fn reshape(&mut self, value: &Value, shape: &[usize]) -> Result<Value> {
        require!(
            checked_elements(shape)? == value.elements(),
            "shape {:?} cannot become {shape:?}",
            value.shape()
        );
        if value.shape() == shape {
            return Ok(value.clone());
        }
        if let Some(access) = value.as_view()
            && let Some(steps) = reshaped_steps(value.shape(), &access.steps, shape)
        {
            return Ok(Value::view(shape, Access { steps, ..*access }));
        }
        if value.shape().iter().filter(|&&n| n != 1).eq(shape.iter().filter(|&&n| n != 1)) {
            // Axes of length 1 take no bits, so the codes stay as they are.
            return Ok(Value::from_pieces(shape, value.pieces()));
        }
        let elements = self.list(value)?;
        self.unlist(shape, &elements)
    }

    /// Axis `k` of the result is axis `order[k]` of `value`.
    pub fn transpose(&mut self, value: &Value, order: &[usize]) -> Result<Value> {
        let is_permutation =
            order.len() == value.rank() && (0..order.len()).all(|axis| order.contains(&axis));
        require!(is_permutation, "axes {order:?} are no order of the {} axes of its input", value.rank());
        let shape: Vec<usize> = order.iter().map(|&axis| value.shape()[axis]).collect();
        self.restride(value, &shape, &[], &order.iter().map(|&axis| (axis, 1)).collect::<Vec<_>>())
    }

    pub fn move_axis(&mut self, value: &Value, from: usize, to: usize) -> Result<Value> {
        let mut order: Vec<usize> = (0..value.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(value, &order)
    }

    /// `count` elements along `axis`, `step` apart.
    pub fn stride(
        &mut self,
        value: &Value,
        axis: usize,
        first: usize,
        count: usize,
        step: i64,
    ) -> Result<Value> {
        let (mut shape, mut start) = (value.shape().to_vec(), vec![0; value.rank()]);
        let last = first as i128 + (count as i128 - 1) * i128::from(step);
        let inside = first < shape[axis] && (0..shape[axis] as i128).contains(&last);
        require!(count == 0 || inside, "a slice reaches outside axis {axis} of shape {shape:?}");
        if count == shape[axis] && step == 1 {
            return Ok(value.clone());
        }
        (shape[axis], start[axis]) = (count, first);
        let walks: Vec<_> = (0..shape.len()).map(|k| (k, if k == axis { step } else { 1 })).collect();
        self.restride(value, &shape, &start, &walks)
    }

    pub fn slice(&mut self, value: &Value, axis: usize, range: std::ops::Range<usize>) -> Result<Value> {
        self.stride(value, axis, range.start, range.len(), 1)
    }

    /// One index along `axis`, which is dropped.
    pub fn index(&mut self, value: &Value, axis: usize, at: usize) -> Result<Value> {
        let slice = self.slice(value, axis, at..at + 1)?;
        self.splice_axes(&slice, axis..axis + 1, &[])
    }

    /// Reshapes some neighbouring axes into others.
    pub fn splice_axes(
        &mut self,
        value: &Value,
        axes: std::ops::Range<usize>,
        into: &[usize],
    ) -> Result<Value> {
        let mut shape = value.shape().to_vec();
        shape.splice(axes, into.iter().copied());
        self.reshape(value, &shape)
    }

    pub fn broadcast(&mut self, value: &Value, shape: &[usize]) -> Result<Value> {
        require!(
            broadcast_shapes(value.shape(), shape)? == shape,
            "shape {:?} does not fit {shape:?}",
            value.shape()
        );
        if value.shape() == shape {
            return Ok(value.clone());
        }
        let walk = |axis: usize| match (axis + value.rank()).checked_sub(shape.len()) {
            Some(own) if value.shape()[own] != 1 => (own, 1),
            _ => (0, 0),
        };
        self.restride(value, shape, &[], &(0..shape.len()).map(walk).collect::<Vec<_>>())
    }

    pub fn fill(&mut self, shape: &[usize], element: f32) -> Result<Value> {
        let scalar = self.scalar(element)?;
        self.broadcast(&scalar, shape)
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        require!(
            parts.first().is_some_and(|first| axis < first.rank()),
            "there is nothing to join on axis {axis}"
        );
        let mut shape = parts[0].shape().to_vec();
        for part in &parts[1..] {
            let fits = part.rank() == shape.len()
                && (0..shape.len()).all(|k| k == axis || part.shape()[k] == shape[k]);
            require!(
                fits,
                "shapes {:?} and {:?} cannot be joined on axis {axis}",
                parts[0].shape(),
                part.shape()
            );
            shape[axis] += part.shape()[axis];
        }
        let (mut start, mut placed) = (vec![0; shape.len()], Vec::new());
        for part in parts {
            placed.push((part.clone(), start.clone()));
            start[axis] += part.shape()[axis];
        }
        self.weave(&shape, &placed, &vec![1; shape.len()])
    }

    /// A tensor made of parts that cover it once, each from its own start and `spacing` apart.
    pub fn weave(
        &mut self,
        shape: &[usize],
        parts: &[(Value, Vec<usize>)],
        spacing: &[usize],
    ) -> Result<Value> {
        checked_elements(shape)?;
        let units = Space::new(shape).units;
        let strides: Vec<i64> =
            units.iter().zip(spacing).map(|(unit, &apart)| unit.saturating_mul(apart as i64)).collect();
        let mut pieces = Vec::new();
        for (part, start) in parts {
            let space = Space::new(part.shape());
            for mut piece in part.pieces() {
                (piece.to_base, piece.to_steps) = space.resolve(piece.to_base, &piece.to_steps, &strides);
                piece.to_base += start.iter().zip(&units).map(|(&at, unit)| at as i64 * unit).sum::<i64>();
                pieces.push(piece);
            }
        }
        self.spend(pieces.len() * 16)?;
        Ok(Value::from_pieces(shape, pieces))
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        require!(parts.iter().all(|part| axis <= part.rank()), "there is no axis {axis} to stack on");
        let parts =
            parts.iter().map(|part| self.splice_axes(part, axis..axis, &[1])).collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
    }

    /// Adds copies of the one-element `filler` at the ends of an axis, or cuts it where negative.
    pub fn pad(
        &mut self,
        value: &Value,
        axis: usize,
        (before, after): (i64, i64),
        filler: &Value,
    ) -> Result<Value> {
        let length = value.shape()[axis] as i64;
        let total = length.saturating_add(before).saturating_add(after);
        require!(total >= 0, "its pads cut more than the length of axis {axis}");
        let (start, end) =
            (before.saturating_neg().clamp(0, length), length.saturating_add(after).clamp(0, length));
        let kept = self.slice(value, axis, start as usize..end.max(start) as usize)?;
        let filler = self.reshape(filler, &[])?;
        let mut shape = kept.shape().to_vec();
        let mut border = |graph: &mut Self, length: i64| {
            shape[axis] = length as usize;
            graph.broadcast(&filler, &shape)
        };
        let lead = before.clamp(0, total);
        let parts =
            [border(self, lead)?, kept.clone(), border(self, total - lead - kept.shape()[axis] as i64)?];
        self.concat(&parts, axis)
    }

    /// The given indices along `axis`, which are in range.
    pub fn take(&mut self, value: &Value, axis: usize, indices: &[usize]) -> Result<Value> {
        let step = if let [first, second, ..] = indices { *second as i64 - *first as i64 } else { 1 };
        if indices.windows(2).all(|pair| pair[1] as i64 - pair[0] as i64 == step) {
            return self.stride(value, axis, indices.first().map_or(0, |&first| first), indices.len(), step);
        }
        let mut shape = value.shape().to_vec();
        let length = std::mem::replace(&mut shape[axis], indices.len());
        let (count, inner) = (checked_elements(&shape)?, shape[axis + 1..].iter().product::<usize>());
        let source = |at: usize| {
            let (outer, index) = (at / inner / indices.len(), indices[at / inner % indices.len()]);
            (outer * length + index) * inner + at % inner
        };
        self.pick(value, &shape, (0..count).map(source))
    }

    /// ONNX's Gather: `axis` gives way to the axes of `index`, whose values need not be known.
    pub fn gather(&mut self, value: &Value, axis: usize, index: &Value) -> Result<Value> {
        let after = value.rank() - axis - 1;
        let shape = [&value.shape()[..axis], index.shape(), &value.shape()[axis + 1..]].concat();
        let index = self.splice_axes(index, index.rank()..index.rank(), &vec![1; after])?;
        let index = self.broadcast(&index, &shape)?;
        let mut table = self.stored(value)?;
        let step = table.steps[axis];
        table.steps.splice(axis..=axis, vec![0; shape.len() - axis - after]);
        table.steps.push(step);
        self.lookup(table, value.shape()[axis], &index)
    }

    /// ONNX's GatherElements: the index replaces the coordinate on `axis`.
    pub fn gather_elements(&mut self, value: &Value, axis: usize, index: &Value) -> Result<Value> {
        let inside = |k: usize| k == axis || index.shape()[k] <= value.shape()[k];
        require!(
            index.rank() == value.rank() && (0..index.rank()).all(inside),
            "its indices' shape exceeds its data's"
        );
        let mut table = self.stored(value)?;
        let step = std::mem::take(&mut table.steps[axis]);
        table
            .steps
            .iter_mut()
            .zip(index.shape())
            .filter(|(_, extent)| **extent == 1)
            .for_each(|(step, _)| *step = 0);
        table.steps.push(step);
        self.lookup(table, value.shape()[axis], index)
    }

    fn lookup(&mut self, table: Access, length: usize, index: &Value) -> Result<Value> {
        if index.elements() == 0 {
            return Ok(index.clone());
        }
        let kind = Kind::Lookup { table, index: self.access(index)?, length };
        self.compute(index.shape(), kind)
    }
}

/// The steps of a reshaped view, unless the reshape joins axes that are not evenly spaced.
fn reshaped_steps(from: &[usize], steps: &[i64], to: &[usize]) -> Option<Vec<i64>> {
    let mut old = from.iter().zip(steps).rev().filter(|(extent, _)| **extent > 1);
    let mut new = vec![0; to.len()];
    // What is left of the run of evenly spaced elements that new axes are being cut from.
    let (mut left, mut step) = (1, 0);
    for (new, &extent) in new.iter_mut().zip(to).rev().filter(|(_, extent)| **extent > 1) {
        while left % extent != 0 {
            let (&more, &next) = old.next()?;
            if left == 1 {
                step = next;
            } else if next != step * left as i64 {
                return None;
            }
            left *= more;
        }
        *new = step;
        (left, step) = (left / extent, step * extent as i64);
    }
    Some(new)
}
