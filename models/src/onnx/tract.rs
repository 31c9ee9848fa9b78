//! Hands tract one node, as a model of its own, and lowers the decluttered graph that comes back.
//!
//! Live tensors and weights go in as bare shapes. Only small constants go in whole, which is all
//! that tract needs to infer shapes and to fold the arithmetic that exporters do on them.

use tract_onnx::Onnx;
use tract_onnx::model::ParsingContext;
use tract_onnx::pb::ModelProto;
use tract_onnx::tract_hir::internal::{self as hir, *};

use super::call::{Attributes, Call, Outputs, position};
use super::lower;
use super::tensor::{Body, Item, Tensor, Type};
use crate::graph::{self, Graph, Refusal, Result, broadcast_shapes, checked_elements, refuse};

/// A constant of floats with more elements than this is a weight.
const SMALL: usize = 64;

pub(super) struct Bridge {
    onnx: Onnx,
    model: ModelProto,
}

impl From<TractError> for Refusal {
    fn from(error: TractError) -> Self {
        Self(error.root_cause().to_string().split_whitespace().take(40).collect::<Vec<_>>().join(" "))
    }
}

impl Bridge {
    pub fn new() -> Self {
        Self { onnx: tract_onnx::onnx(), model: ModelProto::default() }
    }

    pub fn run(&self, call: &mut Call<'_>) -> Outputs {
        let given = (0..call.inputs.len()).filter(|&index| call.has(index));
        let inputs = given.map(|index| call.tensor(index)).collect::<Result<Vec<_>>>()?;
        check_growth(call, &inputs)?;
        let results = self.lower(call, &inputs).map_err(|Refusal(reason)| {
            let shapes: Vec<String> =
                inputs.iter().map(|input| format!("{} {:?}", input.ty, input.shape())).collect();
            Refusal(format!("{reason}; its inputs are {}", shapes.join(", ")))
        })?;
        let mut results = results.into_iter().map(Item::Tensor);
        let wanted = call
            .node
            .output
            .iter()
            .map(|name| if name.is_empty() { Some(Item::Refused) } else { results.next() });
        Ok(wanted.map_while(|item| item).collect())
    }

    fn lower(&self, call: &mut Call<'_>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let context = ParsingContext {
            onnx_operator_set_version: call.opset,
            framework: &self.onnx,
            model: &self.model,
            parent_graphs: Vec::new(),
            model_dir: None,
            template: InferenceModel::default(),
        };
        let Some(build) = self.onnx.op_register.0.get(&call.node.op_type) else {
            refuse!("the operator is not supported")
        };
        let (mut model, mut wires, mut sources) = (InferenceModel::default(), Vec::new(), Vec::new());
        for (index, input) in inputs.iter().enumerate() {
            wires.push(if let Some(constant) = to_tract(call.graph, input)? {
                model.add_const(index.to_string(), constant)?
            } else {
                sources.push(input.clone());
                model.add_source(
                    index.to_string(),
                    InferenceFact::dt_shape(datum_type(input.ty)?, input.shape()),
                )?
            });
        }
        let facts = call.node.output.iter().filter(|name| !name.is_empty()).map(|_| InferenceFact::default());
        let id = model.add_node("node", build(&context, call.node)?.0, facts.collect())?;
        wires
            .into_iter()
            .enumerate()
            .try_for_each(|(slot, wire)| model.add_edge(wire, InletId::new(id, slot)))?;
        let outlets: Vec<OutletId> =
            (0..model.node(id).outputs.len()).map(|slot| OutletId::new(id, slot)).collect();
        model.select_output_outlets(&outlets)?;
        let typed = model.into_typed()?;
        let folded = typed
            .outputs
            .iter()
            .all(|&outlet| typed.outlet_fact(outlet).is_ok_and(|fact| fact.konst.is_some()));
        lower::model(call.graph, &if folded { typed } else { typed.into_decluttered()? }, &sources)
    }
}

/// tract builds a constant before it looks at its size, so bound what a node can make of small inputs.
fn check_growth(call: &mut Call<'_>, inputs: &[Tensor]) -> Result<()> {
    let node = call.node;
    let mut numbers = |index: usize| -> Result<Vec<f64>> {
        let Some(input) = inputs.get(index) else { refuse!("input {index} is missing") };
        input.doubles(call.graph)?.ok_or_else(|| call.not_constant(index))
    };
    let sizes = |numbers: Vec<f64>| numbers.into_iter().map(|size| size as usize).collect::<Vec<_>>();
    let first = inputs.first().map_or(&[][..], Tensor::shape);
    let bound = match node.op_type.as_str() {
        "Expand" => broadcast_shapes(first, &sizes(numbers(1)?))?,
        "Tile" => sizes(numbers(1)?)
            .iter()
            .zip(first)
            .map(|(times, extent)| times.saturating_mul(*extent))
            .collect(),
        "OneHot" => [first, &sizes(numbers(1)?)].concat(),
        "HannWindow" | "HammingWindow" | "BlackmanWindow" => sizes(numbers(0)?),
        "MelWeightMatrix" => sizes([numbers(0)?, numbers(1)?].concat()),
        "Range" => match [numbers(0)?, numbers(1)?, numbers(2)?].concat().as_slice() {
            &[start, limit, delta] if delta != 0.0 => sizes(vec![(limit - start) / delta]),
            _ => refuse!("it needs a start, a limit and a step that is not 0"),
        },
        "Reshape" | "Slice" | "Split" | "Squeeze" | "Unsqueeze" | "TopK" | "CumSum" | "Trilu" => {
            (1..inputs.len()).try_for_each(|index| numbers(index).map(drop))?;
            Vec::new()
        }
        "Gather" if inputs.len() == 2 => {
            let axis = position("axis", node.int("axis", 0), first.len())?;
            [&first[..axis], inputs[1].shape(), &first[axis + 1..]].concat()
        }
        _ => inputs
            .iter()
            .try_fold(Vec::new(), |all, input| broadcast_shapes(&all, input.shape()))
            .unwrap_or_default(),
    };
    checked_elements(&bound).map(drop)
}

fn datum_type(ty: Type) -> Result<DatumType> {
    Ok(match ty {
        Type::Float => DatumType::F32,
        Type::Double => DatumType::F64,
        Type::Bool => DatumType::Bool,
        Type::Integer { bits: 8, signed } => [DatumType::U8, DatumType::I8][usize::from(signed)],
        Type::Integer { bits: 16, signed } => [DatumType::U16, DatumType::I16][usize::from(signed)],
        Type::Integer { bits: 32, signed } => [DatumType::U32, DatumType::I32][usize::from(signed)],
        Type::Integer { bits: 64, signed } => [DatumType::U64, DatumType::I64][usize::from(signed)],
        Type::Integer { .. } => refuse!("{ty} can only be cast or dequantised"),
    })
}

pub(super) fn element_type(datum: DatumType) -> Result<Type> {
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

/// `None` for what tract is to see only the shape of.
fn to_tract(graph: &mut Graph, tensor: &Tensor) -> Result<Option<hir::Tensor>> {
    Ok(match &tensor.body {
        Body::Value(value) if value.elements() > SMALL => None,
        Body::Value(value) => {
            graph.known(value)?.map(|data| hir::Tensor::from_shape(value.shape(), &data)).transpose()?
        }
        Body::Doubles(shape, data) => Some(hir::Tensor::from_shape(shape, data)?),
        Body::Integers(shape, data) => {
            Some(hir::Tensor::from_shape(shape, data)?.cast_to_dt(datum_type(tensor.ty)?)?.into_owned())
        }
    })
}

pub(super) fn from_tract(graph: &mut Graph, tensor: &hir::Tensor) -> graph::Result<Tensor> {
    fn elements<T: Datum>(tensor: &hir::Tensor) -> Result<Vec<T>> {
        Ok(tensor.cast_to::<T>()?.try_as_plain_ram()?.as_slice::<T>()?.to_vec())
    }
    graph.spend(checked_elements(tensor.shape())?)?;
    Ok(match element_type(tensor.datum_type())? {
        Type::Float => Tensor::float(graph.constant(tensor.shape(), elements::<f32>(tensor)?)?),
        Type::Double => Tensor::from_doubles(graph, Type::Double, tensor.shape(), elements(tensor)?)?,
        ty => Tensor::integers(ty, tensor.shape(), elements::<i64>(tensor)?),
    })
}
