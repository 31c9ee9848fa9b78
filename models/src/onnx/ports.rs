//! The model's inputs and outputs, and their places in the plan's regions.

use std::collections::HashSet;

use tickwell_bundle::{Dtype, Port};
use tickwell_plan::format::Region;
use tickwell_plan::{LANES, Sizes};
use tract_onnx::pb::tensor_shape_proto::dimension;
use tract_onnx::pb::{ValueInfoProto, type_proto};

use super::tensor::{Item, Tensor, Type};
use super::walk::{Walker, needed_nodes, reads};
use super::{Binding, Declared, Feed, Model, ModelError};
use crate::graph::{self, Graph, Refusal, checked_elements, refuse, require};

impl Model {
    /// Without those that an initializer feeds.
    pub fn inputs(&self) -> Vec<Declared> {
        let outputs = || self.graph.output.iter().map(|output| output.name.as_str());
        let nodes =
            needed_nodes(&self.graph.node, outputs()).unwrap_or_else(|_| self.graph.node.iter().collect());
        let read: HashSet<&str> = nodes.into_iter().flat_map(reads).chain(outputs()).collect();
        let mut seen: HashSet<&str> =
            self.graph.initializer.iter().map(|tensor| tensor.name.as_str()).collect();
        let fed = self.graph.input.iter().filter(|input| seen.insert(&input.name));
        fed.map(|input| declared(input, read.contains(input.name.as_str()))).collect()
    }

    pub fn outputs(&self) -> Vec<Declared> {
        let mut seen = HashSet::new();
        self.graph
            .output
            .iter()
            .filter(|output| seen.insert(&output.name))
            .map(|output| declared(output, true))
            .collect()
    }
}

fn tensor_type(info: &ValueInfoProto) -> Option<&type_proto::Tensor> {
    let type_proto::Value::TensorType(tensor) = info.r#type.as_ref()?.value.as_ref()?;
    Some(tensor)
}

fn element_type(info: &ValueInfoProto) -> graph::Result<Type> {
    let Some(tensor) = tensor_type(info) else { refuse!("it is not a tensor") };
    Type::from_code(tensor.elem_type.into())
}

fn declared(info: &ValueInfoProto, read: bool) -> Declared {
    let fixed = |value: &Option<dimension::Value>| match value {
        Some(dimension::Value::DimValue(extent)) => usize::try_from(*extent).ok(),
        _ => None,
    };
    let shape = tensor_type(info).and_then(|tensor| tensor.shape.as_ref());
    Declared {
        name: info.name.clone(),
        dtype: element_type(info).and_then(dtype).ok(),
        shape: shape.map(|shape| shape.dim.iter().map(|dim| fixed(&dim.value)).collect()),
        read,
    }
}

fn dtype(ty: Type) -> graph::Result<Dtype> {
    Ok(match ty {
        Type::Float => Dtype::F32,
        Type::Bool => Dtype::Bool,
        Type::Integer { bits: ..32, .. } | Type::Integer { bits: 32, signed: true } => Dtype::I32,
        Type::Integer { .. } => Dtype::I64,
        Type::Double => refuse!("it is in double precision; export the model in float32"),
    })
}

/// Ports start on cache lines, so that a producer that writes into one is aligned.
fn end(ports: &[Port]) -> usize {
    ports.last().map_or(0, |last| last.offset + last.elements())
}

fn append(ports: &mut Vec<Port>, name: &str, ty: Type, shape: &[usize]) -> graph::Result<usize> {
    require!(
        checked_elements(shape)? > 0,
        "its shape {shape:?} holds no elements; give it a fixed, non-empty shape"
    );
    let offset = end(ports).next_multiple_of(LANES);
    ports.push(Port { name: name.to_owned(), dtype: dtype(ty)?, shape: shape.to_vec(), offset });
    Ok(offset)
}

pub(super) fn sizes(inputs: &[Port], outputs: &[Port], state: &[Port]) -> Sizes {
    Sizes { input: end(inputs), output: end(outputs), state: end(state), scratch: 0 }
}

/// Gives the walker the model's inputs, and returns the input and the state ports.
pub(super) fn feed(
    model: &Model,
    binding: &Binding,
    walker: &mut Walker<'_>,
) -> Result<(Vec<Port>, Vec<Port>), ModelError> {
    let (mut inputs, mut state, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for info in model.graph.input.iter().filter(|info| seen.insert(&info.name)) {
        let Some((shape, feed)) = binding.inputs.get(&info.name) else { continue };
        let graph = &mut walker.graph;
        let tensor = element_type(info).and_then(|ty| {
            let (ports, region) = match feed {
                Feed::Const(values) => return pinned(graph, ty, shape, values),
                Feed::Live => (&mut inputs, Region::Input),
                Feed::State(_) => (&mut state, Region::State),
            };
            let value = graph.source(shape, region, append(ports, &info.name, ty, shape)?)?;
            Tensor::typed(graph, ty, value)
        });
        let tensor =
            tensor.map_err(|Refusal(reason)| ModelError(format!("input `{}`: {reason}", info.name)))?;
        walker.define(&info.name, Item::Tensor(tensor));
    }
    Ok((inputs, state))
}

fn pinned(graph: &mut Graph, ty: Type, shape: &[usize], values: &[f64]) -> graph::Result<Tensor> {
    let count = checked_elements(shape)?;
    require!(
        values.len() == 1 || values.len() == count,
        "{} values do not fill its shape {shape:?}",
        values.len()
    );
    if let Some((least, greatest)) = ty.range()
        && let Some(value) =
            values.iter().find(|x| x.fract() != 0.0 || !(least as f64..=greatest as f64).contains(x))
    {
        refuse!("{value} is not a {ty}; pin it to a whole number from {least} to {greatest}");
    }
    Tensor::from_doubles(graph, ty, shape, values.iter().copied().cycle().take(count).collect())
}

/// Sends each of the model's results to the state that it feeds, or else to an output port.
pub(super) fn drain(
    model: &Model,
    binding: &Binding,
    graph: &mut Graph,
    results: &[Item],
    state: &[Port],
) -> Result<Vec<Port>, ModelError> {
    let (mut outputs, mut seen, mut unfed) = (Vec::new(), HashSet::new(), state.len());
    for (info, result) in model.graph.output.iter().zip(results).filter(|(info, _)| seen.insert(&info.name)) {
        let feeds = |port: &&Port| matches!(&binding.inputs[&port.name].1, Feed::State(output) if *output == info.name);
        let fed: Vec<&Port> = state.iter().filter(feeds).collect();
        unfed -= fed.len();
        graph.origin = info.name.as_str().into();
        send(graph, &info.name, result, &fed, &mut outputs)
            .map_err(|Refusal(reason)| ModelError(format!("output `{}`: {reason}", info.name)))?;
    }
    if unfed > 0 {
        return Err(ModelError(
            "a state is fed by an output that the model does not have; check the state pairs".into(),
        ));
    }
    Ok(outputs)
}

fn send(
    graph: &mut Graph,
    name: &str,
    result: &Item,
    fed: &[&Port],
    outputs: &mut Vec<Port>,
) -> graph::Result<()> {
    let Item::Tensor(tensor) = result else {
        refuse!("it is a sequence; export the model with tensors as its outputs")
    };
    let (value, shape) = (tensor.value(graph)?, tensor.shape());
    if fed.is_empty() {
        return graph.sink(&value, Region::Output, append(outputs, name, tensor.ty, shape)?);
    }
    for Port { name: input, shape: wanted, dtype: kind, offset } in fed {
        require!(
            shape.iter().filter(|&&n| n != 1).eq(wanted.iter().filter(|&&n| n != 1)),
            "its shape is {shape:?}, so it cannot feed the state `{input}` of shape {wanted:?}. \
             Pair another output with it, or give `{input}` the shape that comes back"
        );
        require!(
            dtype(tensor.ty)? == *kind,
            "it is a {} and the state `{input}` is not. Pair another output with it",
            tensor.ty
        );
        graph.sink(&value, Region::NextState, *offset)?;
    }
    Ok(())
}
