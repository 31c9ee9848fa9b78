//! Loop and Scan, which are unrolled: how often they run must be known while compiling.

use tract_onnx::pb::{GraphProto, NodeProto};

use super::call::{Attributes, Outputs, position};
use super::control::subgraph;
use super::tensor::{Item, Tensor, Type};
use super::walk::Walker;
use crate::graph::{Graph, Result, Value, refuse, require};

/// The most iterations of one loop.
const MAX_TRIPS: usize = 10_000;

/// The results of a loop so far.
struct Unrolled {
    carried: Vec<Item>,
    /// For each output that is gathered, its value in every iteration.
    gathered: Vec<Vec<Tensor>>,
}

impl Unrolled {
    fn new(body: &GraphProto, carried: Vec<Item>, other_inputs: usize) -> Result<Self> {
        require!(
            body.input.len() == carried.len() + other_inputs && body.output.len() >= carried.len(),
            "its body's inputs and outputs do not match its own"
        );
        Ok(Self { gathered: vec![Vec::new(); body.output.len() - carried.len()], carried })
    }

    /// Runs the body once. Returns false if a node in it was refused, so that it is reported only once.
    fn step(&mut self, walker: &mut Walker<'_>, body: &GraphProto, arguments: Vec<Item>) -> Result<bool> {
        let mut results = walker.run_graph(body, arguments)?;
        if results.iter().any(|result| matches!(result, Item::Refused)) {
            return Ok(false);
        }
        for (all, result) in self.gathered.iter_mut().zip(results.split_off(self.carried.len())) {
            let Item::Tensor(tensor) = result else { refuse!("it gathers an output that is not a tensor") };
            all.push(tensor);
        }
        self.carried = results;
        Ok(true)
    }

    /// `layout` gives the axis of each gathered output, and whether it runs backwards.
    fn finish(mut self, graph: &mut Graph, layout: impl Fn(usize) -> (i64, bool)) -> Outputs {
        for (index, mut all) in self.gathered.into_iter().enumerate() {
            let Some(first) = all.first().cloned() else {
                refuse!("it never runs, so its outputs have no shape")
            };
            let (axis, reverse) = layout(index);
            if reverse {
                all.reverse();
            }
            let parts = all.iter().map(|tensor| tensor.value(graph)).collect::<Result<Vec<_>>>()?;
            let stacked = graph.stack(&parts, position("axis", axis, first.shape().len() + 1)?)?;
            self.carried.push(Item::Tensor(Tensor::typed(graph, first.ty, stacked)?));
        }
        Ok(self.carried)
    }
}

fn given(inputs: Vec<Option<Item>>) -> Result<Vec<Item>> {
    let Some(items) = inputs.into_iter().collect() else { refuse!("one of its inputs is missing") };
    Ok(items)
}

fn known_number(graph: &mut Graph, item: &Item, what: &str) -> Result<f64> {
    let Item::Tensor(tensor) = item else { refuse!("its {what} is not a tensor") };
    match tensor.doubles(graph)?.as_deref() {
        Some(&[number]) => Ok(number),
        Some(_) => refuse!("its {what} should be one number"),
        None => refuse!("its {what} changes from tick to tick, and must be a constant"),
    }
}

/// `Loop`. Its condition is carried like any other value, ahead of them.
pub(super) fn repeat(walker: &mut Walker<'_>, node: &NodeProto, mut inputs: Vec<Option<Item>>) -> Outputs {
    require!(inputs.len() >= 2, "it has no trip count and no condition");
    let (body, count) = (subgraph(node, "body")?, inputs.remove(0));
    let trips =
        count.map_or(Ok(f64::INFINITY), |count| known_number(&mut walker.graph, &count, "trip count"))?;
    let tests = inputs[0].is_some();
    inputs[0].get_or_insert_with(|| Item::Tensor(Tensor::integers(Type::Bool, &[], [1])));
    let mut unrolled = Unrolled::new(body, given(inputs)?, 1)?;
    for trip in (0..).take_while(|&trip| (trip as f64) < trips) {
        if tests && known_number(&mut walker.graph, &unrolled.carried[0], "condition")? == 0.0 {
            break;
        }
        let may_end = tests || trips <= MAX_TRIPS as f64;
        require!(may_end && trip < MAX_TRIPS, "it runs more than {MAX_TRIPS} times, which is the limit");
        let counter = Item::Tensor(Tensor::integers(Type::I64, &[], [trip as i64]));
        if !unrolled.step(walker, body, [vec![counter], unrolled.carried.clone()].concat())? {
            return Ok(vec![Item::Refused; node.output.len()]);
        }
    }
    Ok(unrolled.finish(&mut walker.graph, |_| (0, false))?.split_off(1))
}

pub(super) fn scan(walker: &mut Walker<'_>, node: &NodeProto, inputs: Vec<Option<Item>>) -> Outputs {
    require!(walker.opset >= 9, "its form in opset 8 is not supported");
    let (body, mut carried, count) =
        (subgraph(node, "body")?, given(inputs)?, node.int("num_scan_inputs", 0));
    require!((1..=carried.len() as i64).contains(&count), "it cannot scan {count} of its inputs");
    let setting = |name: &str, index: usize| {
        node.attribute(name).and_then(|list| list.ints.get(index).copied()).unwrap_or(0)
    };
    let (graph, mut scanned) = (&mut walker.graph, Vec::<(Type, Value, bool)>::new());
    for (index, item) in carried.split_off(carried.len() - count as usize).into_iter().enumerate() {
        let Item::Tensor(tensor) = item else { refuse!("it scans an input that is not a tensor") };
        let axis = position("axis", setting("scan_input_axes", index), tensor.shape().len())?;
        let x =
            tensor.value(graph).and_then(|x| graph.settle(&x)).and_then(|x| graph.move_axis(&x, axis, 0))?;
        scanned.push((tensor.ty, x, setting("scan_input_directions", index) != 0));
    }
    let trips = scanned[0].1.shape()[0];
    require!(scanned.iter().all(|(_, x, _)| x.shape()[0] == trips), "its inputs differ in length");
    require!(trips <= MAX_TRIPS, "it runs more than {MAX_TRIPS} times, which is the limit");
    let mut unrolled = Unrolled::new(body, carried, scanned.len())?;
    for trip in 0..trips {
        let mut arguments = unrolled.carried.clone();
        for (ty, x, reverse) in &scanned {
            let slice = walker.graph.index(x, 0, if *reverse { trips - 1 - trip } else { trip })?;
            arguments.push(Item::Tensor(Tensor::typed(&mut walker.graph, *ty, slice)?));
        }
        if !unrolled.step(walker, body, arguments)? {
            return Ok(vec![Item::Refused; node.output.len()]);
        }
    }
    let layout = |index| (setting("scan_output_axes", index), setting("scan_output_directions", index) != 0);
    unrolled.finish(&mut walker.graph, layout)
}
