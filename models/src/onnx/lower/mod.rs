//! Lowers tract's decluttered operations to the graph. One that has no case here is refused.

mod element_wise;
mod movement;
mod reduction;

use std::collections::HashMap;

use tract_onnx::tract_core::internal::{self as tract, Datum, DatumType, OutletId, TypedModel, TypedNode};

use super::tensor::{Tensor, Type};
use crate::graph::{Graph, Refusal, Result, Value, checked_elements, refuse, require};

/// One operation, with its inputs.
struct Core<'a> {
    graph: &'a mut Graph,
    node: &'a TypedNode,
    inputs: Vec<Tensor>,
    /// Of the first output, as tract has inferred them.
    ty: Type,
    shape: Vec<usize>,
}

impl Core<'_> {
    fn value(&mut self, index: usize) -> Result<Value> {
        self.inputs[index].value(self.graph)
    }
}

/// `sources` are the model's inputs, in order.
pub(super) fn model(graph: &mut Graph, model: &TypedModel, sources: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut known: HashMap<OutletId, Tensor> =
        model.inputs.iter().copied().zip(sources.iter().cloned()).collect();
    for node in model.eval_order()?.into_iter().map(|id| model.node(id)) {
        if known.contains_key(&OutletId::new(node.id, 0)) {
            continue;
        }
        let constants: Option<Vec<_>> =
            node.outputs.iter().map(|output| output.fact.konst.as_ref()).collect();
        let results = match constants {
            Some(constants) => {
                constants.into_iter().map(|tensor| from_tract(graph, tensor)).collect::<Result<_>>()?
            }
            None => operation(graph, node, node.inputs.iter().map(|input| known[input].clone()).collect())?,
        };
        known.extend(
            results.into_iter().enumerate().map(|(slot, tensor)| (OutletId::new(node.id, slot), tensor)),
        );
    }
    Ok(model.outputs.iter().map(|outlet| known[outlet].clone()).collect())
}

fn operation(graph: &mut Graph, node: &TypedNode, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let fact = &node.outputs[0].fact;
    let Some(shape) = fact.shape.as_concrete() else {
        refuse!("the shape of its result depends on the data")
    };
    let mut core = Core { graph, node, inputs, ty: element_type(fact.datum_type)?, shape: shape.to_vec() };
    let families = [movement::lower, element_wise::lower, reduction::lower];
    let values = families.into_iter().find_map(|lower| lower(&mut core).transpose());
    let values =
        values.ok_or_else(|| Refusal(format!("it needs {}, which has no kernel", node.op.name())))??;
    // tract's inference is an independent check of every case here.
    require!(
        values.len() == node.outputs.len(),
        "{} gave too few results, which is a bug in tickwell",
        node.op.name()
    );
    let typed = |(value, output): (Value, &tract_onnx::tract_core::model::Outlet<_>)| {
        let tract_onnx::prelude::TypedFact { shape, datum_type, .. } = &output.fact;
        require!(
            shape.as_concrete() == Some(value.shape()),
            "{} gave a wrong shape, which is a bug in tickwell",
            node.op.name()
        );
        Tensor::typed(graph, element_type(*datum_type)?, value)
    };
    values.into_iter().zip(&node.outputs).map(typed).collect()
}

fn element_type(datum: DatumType) -> Result<Type> {
    Ok(match datum {
        DatumType::F16 | DatumType::F32 => Type::Float,
        DatumType::F64 => Type::Double,
        DatumType::Bool => Type::Bool,
        DatumType::TDim => Type::I64,
        _ if datum.is_integer() => {
            Type::Integer { bits: 8 * datum.size_of() as u32, signed: datum.is_signed() }
        }
        _ => refuse!("the element type {datum:?} is not supported"),
    })
}

fn from_tract(graph: &mut Graph, tensor: &tract::Tensor) -> Result<Tensor> {
    fn elements<T: Datum>(tensor: &tract::Tensor) -> Result<Vec<T>> {
        Ok(tensor.cast_to::<T>()?.try_as_plain_ram()?.as_slice::<T>()?.to_vec())
    }
    graph.spend(checked_elements(tensor.shape())?)?;
    Ok(match element_type(tensor.datum_type())? {
        Type::Float => Tensor::float(graph.constant(tensor.shape(), elements::<f32>(tensor)?)?),
        Type::Double => Tensor::from_doubles(graph, Type::Double, tensor.shape(), elements(tensor)?)?,
        ty => Tensor::integers(ty, tensor.shape(), elements::<i64>(tensor)?),
    })
}
