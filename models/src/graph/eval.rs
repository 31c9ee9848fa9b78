//! What the nodes that compute on floats mean, element by element, with sums in double precision.
//!
//! The compiler folds constants with it, and tests hold the passes and the kernels to it.

use tickwell_plan::format::{Cell, Combine};
use tickwell_plan::{EXACT_INTEGERS, Op};

use super::{
    Access, Contract, Graph, Kind, Node, NodeId, Recurrent, Result, Step, offsets, refuse, require, row_major,
};

struct Evaluator<'a, 'data> {
    graph: &'a Graph,
    /// Each operand node's elements, in row-major order.
    data: &'a dyn Fn(NodeId) -> &'data [f32],
}

/// The node's elements in row-major order.
pub(crate) fn node<'data>(
    graph: &Graph,
    node: &Node,
    data: &dyn Fn(NodeId) -> &'data [f32],
) -> Result<Vec<f32>> {
    let (evaluator, dims) = (Evaluator { graph, data }, node.dims());
    match &node.kind {
        Kind::Map { source, steps } => {
            steps.iter().try_fold(evaluator.read(source, dims), |x, step| evaluator.step(x, step, dims))
        }
        Kind::Contract(contract) => evaluator.contract(contract, dims),
        Kind::Recurrent(layer) => Ok(evaluator.recurrent(layer, dims)),
        Kind::Lookup { table, index, length } => evaluator.lookup(table, index, *length, dims),
        _ => refuse!("it cannot be computed before the tick"),
    }
}

impl<'data> Evaluator<'_, 'data> {
    /// The operand's data, and its walk over them.
    fn resolve(&self, access: &Access) -> (&'data [f32], i64, Vec<i64>) {
        let space = &self.graph[access.node].space;
        let (start, steps) = space.resolve(access.base, &access.steps, &row_major(&space.dims));
        ((self.data)(access.node), start, steps)
    }

    fn read(&self, access: &Access, extents: &[usize]) -> Vec<f32> {
        let (data, start, steps) = self.resolve(access);
        offsets(start, &steps, extents).into_iter().map(|at| data[at as usize]).collect()
    }

    fn step(&self, mut values: Vec<f32>, step: &Step, dims: &[usize]) -> Result<Vec<f32>> {
        let (f, others) = (step.function, step.other.as_ref().map(|other| self.read(other, dims)));
        for (at, value) in values.iter_mut().enumerate() {
            require!(
                f.op != Op::Exact || value.abs() < EXACT_INTEGERS,
                "the integer {value} is beyond ±2^24"
            );
            let other = others.as_ref().map_or(0.0, |others| others[at]);
            let (x, y) = if step.swapped { (other, *value) } else { (*value, other) };
            *value = f.op.apply(x, y, f.p, f.q);
        }
        Ok(values)
    }

    fn contract(&self, k: &Contract, dims: &[usize]) -> Result<Vec<f32>> {
        let [(a, a_starts, a_terms), (b, b_starts, b_terms)] = [&k.a, &k.b].map(|access| {
            let (data, start, steps) = self.resolve(access);
            (data, offsets(start, &steps, dims), offsets(0, &steps[dims.len()..], &k.depth))
        });
        let combined = |(a_start, b_start): (i64, i64)| {
            let terms = a_terms
                .iter()
                .zip(&b_terms)
                .map(|(i, j)| (a[(a_start + i) as usize], b[(b_start + j) as usize]));
            terms.fold(f64::from(k.combine.identity()), |sum, (x, y)| match k.combine {
                Combine::MulAdd => sum + f64::from(x) * f64::from(y),
                Combine::Product => sum * f64::from(x),
                Combine::Max => Op::Max.apply(sum as f32, x, 0.0, 0.0).into(),
                Combine::Min => Op::Min.apply(sum as f32, x, 0.0, 0.0).into(),
            }) as f32
        };
        let mut out: Vec<f32> = a_starts.into_iter().zip(b_starts).map(combined).collect();
        for addend in &k.addends {
            out.iter_mut().zip(self.read(addend, dims)).for_each(|(sum, x)| *sum += x);
        }
        k.activation.iter().try_fold(out, |x, step| self.step(x, step, dims))
    }

    fn lookup(&self, table: &Access, index: &Access, length: usize, dims: &[usize]) -> Result<Vec<f32>> {
        let (data, start, steps) = self.resolve(table);
        let element = |(start, index): (i64, f32)| {
            require!(
                (-(length as f32)..length as f32).contains(&index),
                "index {index} is outside an axis of {length}"
            );
            Ok(data[(start + (index as i64).rem_euclid(length as i64) * steps[dims.len()]) as usize])
        };
        offsets(start, &steps, dims).into_iter().zip(self.read(index, dims)).map(element).collect()
    }

    fn recurrent(&self, k: &Recurrent, dims: &[usize]) -> Vec<f32> {
        let (batch, units, count) = (dims[1], dims[2], k.cell.gates());
        let gates = self.read(&k.gates, &[k.times(dims), batch, units, count]);
        let (mut hidden, mut extra) =
            (self.read(&k.first_hidden, &dims[1..]), self.read(&k.extra, &dims[1..]));
        let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
        let mut out = Vec::new();
        for gates in gates.chunks(batch * units * count) {
            let previous = hidden.clone();
            for (at, given) in gates.chunks(count).enumerate() {
                let back = |gate: usize| -> f64 {
                    let weights = &k.weights[(gate * units + at % units) * units..][..units];
                    weights
                        .iter()
                        .zip(&previous[at - at % units..])
                        .map(|(&w, &h)| f64::from(w) * f64::from(h))
                        .sum()
                };
                let gate = |gate: usize| f64::from(given[gate]) + back(gate);
                hidden[at] = if k.cell == Cell::Gru {
                    let candidate =
                        (f64::from(given[2]) + sigmoid(gate(1)) * (back(2) + f64::from(extra[at]))).tanh();
                    (1.0 - sigmoid(gate(0))) * candidate + sigmoid(gate(0)) * f64::from(previous[at])
                } else {
                    extra[at] =
                        (sigmoid(gate(2)) * f64::from(extra[at]) + sigmoid(gate(0)) * gate(3).tanh()) as f32;
                    sigmoid(gate(1)) * f64::from(extra[at]).tanh()
                } as f32;
            }
            out.extend(&hidden);
        }
        out.extend(extra.iter().filter(|_| k.cell == Cell::Lstm));
        out
    }
}
