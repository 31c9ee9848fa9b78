//! Hands tract one node, as a model of its own, and lowers the decluttered graph that comes back.
//!
//! Floats go in as bare shapes, even the constants: tract's rewrites take a number near 0 or 1 for
//! that number, and would drop an epsilon. So do the integers that a node computes on, so that
//! constants and live values share one arithmetic. Shapes, axes and indices go in whole. Models repeat
//! themselves, so its answers are kept.

use std::collections::HashMap;
use std::rc::Rc;

use prost::Message;
use tract_onnx::Onnx;
use tract_onnx::model::ParsingContext;
use tract_onnx::pb::{ModelProto, NodeProto};
use tract_onnx::tract_hir::internal::{self as hir, *};

use super::call::{Call, Outputs};
use super::tensor::{Body, Item, Tensor, Type};
use super::{lower, vet};
use crate::graph::{Graph, Refusal, Result, refuse};

/// A constant with more elements than this is a weight or a table, and no shape.
const SMALL: usize = 64;

/// Whether tract is given the values of a node's constant integers. It always gets the axes of a reduction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Integers {
    Shown,
    Hidden,
}

pub(super) struct Bridge {
    onnx: Onnx,
    model: ModelProto,
    answers: HashMap<Question, Rc<TypedModel>>,
}

/// All that tract's answer depends on.
#[derive(PartialEq, Eq, Hash)]
struct Question {
    opset: i64,
    /// The node without its names.
    node: Vec<u8>,
    inputs: Vec<(Type, Vec<usize>, Option<Vec<i64>>)>,
}

impl Question {
    /// `None` if a constant is not worth keeping.
    fn new(call: &Call<'_>, inputs: &[Tensor], constants: &[Option<hir::Tensor>]) -> Option<Self> {
        let blank = |names: &[String]| names.iter().map(|name| "x".repeat(name.len().min(1))).collect();
        let (input, output) = (blank(&call.node.input), blank(&call.node.output));
        let node =
            NodeProto { name: String::new(), doc_string: String::new(), input, output, ..call.node.clone() };
        let describe = |(input, constant): (&Tensor, &Option<hir::Tensor>)| {
            let data = match (&input.body, constant) {
                (_, None) => None,
                (Body::Integers(_, data), _) if data.len() <= SMALL => Some(data.to_vec()),
                _ => return None,
            };
            Some((input.ty, input.shape().to_vec(), data))
        };
        let inputs = inputs.iter().zip(constants).map(describe).collect::<Option<_>>()?;
        Some(Self { opset: call.opset, node: node.encode_to_vec(), inputs })
    }
}

impl From<TractError> for Refusal {
    fn from(error: TractError) -> Self {
        let cause = error.root_cause().to_string();
        Self(if cause.contains("unify") {
            "the types or shapes of its inputs do not suit it".into()
        } else {
            cause.split_whitespace().take(40).collect::<Vec<_>>().join(" ")
        })
    }
}

impl Bridge {
    pub fn new() -> Self {
        Self { onnx: tract_onnx::onnx(), model: ModelProto::default(), answers: HashMap::new() }
    }

    pub fn run(&mut self, call: &mut Call<'_>, integers: Integers) -> Outputs {
        let given = (0..call.inputs.len()).filter(|&index| call.has(index));
        let inputs = given.map(|index| call.tensor(index)).collect::<Result<Vec<_>>>()?;
        vet::node(call)?;
        let results = self.lower(call, &inputs, integers).map_err(|Refusal(reason)| {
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

    fn lower(&mut self, call: &mut Call<'_>, inputs: &[Tensor], integers: Integers) -> Result<Vec<Tensor>> {
        // A node that is folded whole meets no rewrite, and some need their floats to give a shape.
        let folds = call.is_known() && inputs.first().is_some_and(|first| first.ty != Type::Float);
        let data = if call.node.op_type.starts_with("Reduce") { 1 } else { inputs.len() };
        let constant = |(index, input): (usize, &Tensor)| match input.ty {
            Type::Integer { .. } if integers == Integers::Hidden && index < data && input.elements() > 0 => {
                Ok(None)
            }
            _ => to_tract(call.graph, input, folds),
        };
        let constants = inputs.iter().enumerate().map(constant).collect::<Result<Vec<_>>>()?;
        let live = inputs.iter().zip(&constants).filter(|(_, constant)| constant.is_none());
        let sources: Vec<Tensor> = live.map(|(input, _)| input.clone()).collect();
        let question = Question::new(call, inputs, &constants);
        if let Some(answer) = question.as_ref().and_then(|question| self.answers.get(question)) {
            return lower::model(call.graph, answer, &sources);
        }
        let answer = Rc::new(self.declutter(call, inputs, constants)?);
        self.answers.extend(question.map(|question| (question, answer.clone())));
        lower::model(call.graph, &answer, &sources)
    }

    fn declutter(
        &self,
        call: &Call<'_>,
        inputs: &[Tensor],
        constants: Vec<Option<hir::Tensor>>,
    ) -> Result<TypedModel> {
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
        let (mut model, mut wires) = (InferenceModel::default(), Vec::new());
        for (index, (input, constant)) in inputs.iter().zip(constants).enumerate() {
            wires.push(if let Some(constant) = constant {
                model.add_const(index.to_string(), constant)?
            } else {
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
        Ok(if folded { typed } else { typed.into_decluttered()? })
    }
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

/// `None` for what tract is to see only the shape of.
fn to_tract(graph: &mut Graph, tensor: &Tensor, folds: bool) -> Result<Option<hir::Tensor>> {
    Ok(match &tensor.body {
        Body::Value(value) if value.elements() > if folds { SMALL } else { 0 } => None,
        Body::Value(value) => {
            graph.known(value)?.map(|data| hir::Tensor::from_shape(value.shape(), &data)).transpose()?
        }
        Body::Doubles(shape, data) => Some(hir::Tensor::from_shape(shape, data)?),
        Body::Integers(shape, data) => {
            Some(hir::Tensor::from_shape(shape, data)?.cast_to_dt(datum_type(tensor.ty)?)?.into_owned())
        }
    })
}
