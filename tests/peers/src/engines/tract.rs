//! tract, optimised, with one run state that is used again on every tick.
//!
//! It is given fixed shapes and constants, and told to ignore the shapes that the file declares and to take
//! recurrent state from the inputs on every call. A timed tick is one `run`; its inputs are made outside it.

use std::path::Path;

use anyhow::{Context, Result};
use tickwell_runtime::Dtype;
use tract_onnx::prelude::*;
use tract_onnx::tract_core::ops::gru_seq::GruSeq;
use tract_onnx::tract_core::ops::konst::Const;
use tract_onnx::tract_core::ops::scan::Scan;
use tract_onnx::tract_hir::infer::InferenceFact;

use super::{Engine, Input, Source};

pub struct Tract {
    state: TypedSimpleState,
    /// The inputs that are not constant, in the order that tract takes them.
    inputs: Vec<Input>,
    output_names: Vec<String>,
    prepared: TVec<TValue>,
    /// Empty before the first tick.
    outputs: TVec<TValue>,
}

impl Tract {
    pub fn load(path: &Path, declared: &[Input]) -> Result<Self> {
        let onnx = tract_onnx::onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
        let graph = onnx.proto_model_for_path(path)?.graph.context("the model has no graph")?;
        let output_names = graph.output.into_iter().map(|output| output.name).collect();

        let mut model = onnx.model_for_path(path)?;
        let (mut inputs, mut outlets) = (Vec::new(), Vec::new());
        for input in declared {
            let (node, initial) = (model.node_id_by_name(&input.name)?, tensor(input, &input.initial())?);
            if let Source::Constant(_) = input.source {
                model.set_outlet_fact(node.into(), initial.clone().into())?;
                model.node_mut(node).op = Box::new(Const::new(initial.into())?);
            } else {
                model.set_outlet_fact(node.into(), InferenceFact::dt_shape_from_tensor(&initial))?;
                outlets.push(node.into());
                inputs.push(input.clone());
            }
        }
        model.set_input_outlets(&outlets)?;

        let mut model = model.into_typed()?;
        forget_between_calls(&mut model);
        // Decluttering lifts the taken branch out of an `If`, with any recurrence in it.
        model.declutter()?;
        forget_between_calls(&mut model);
        let state = model.into_optimized()?.into_runnable()?.spawn()?;
        Ok(Self { state, inputs, output_names, prepared: tvec![], outputs: tvec![] })
    }

    fn result(&self, name: &str) -> Option<&TValue> {
        self.outputs.get(self.output_names.iter().position(|output| output == name)?)
    }
}

/// By default a recurrence carries its own state from call to call, and ignores what it is fed.
fn forget_between_calls(model: &mut TypedModel) {
    for node in model.nodes_mut() {
        if let Some(scan) = node.op_as_mut::<Scan>() {
            scan.reset_every_turn = true;
        } else if let Some(gru) = node.op_as_mut::<GruSeq>() {
            gru.reset_every_turn = true;
        }
    }
}

fn tensor(input: &Input, values: &[f32]) -> Result<Tensor> {
    let floats = Tensor::from_shape(&input.shape, values)?;
    let datum = match input.dtype {
        Dtype::I32 => DatumType::I32,
        Dtype::I64 => DatumType::I64,
        Dtype::Bool => DatumType::Bool,
        _ => return Ok(floats),
    };
    Ok(floats.cast_to_dt(datum)?.into_owned())
}

impl Engine for Tract {
    fn prepare(&mut self, row: &[f32]) -> Result<()> {
        let feed = |input: &Input| {
            let fed_back = if let Source::State(output) = &input.source { self.result(output) } else { None };
            Ok(match (fed_back, &input.source) {
                (Some(state), _) => state.clone(),
                (None, Source::Live(span)) => tensor(input, &super::floats(*span, row))?.into(),
                (None, _) => tensor(input, &input.initial())?.into(),
            })
        };
        self.prepared = self.inputs.iter().map(feed).collect::<Result<_>>()?;
        // tract works in place on a tensor only if nothing else holds it.
        self.outputs.clear();
        Ok(())
    }

    fn step(&mut self, _row: &[f32]) -> Result<()> {
        self.outputs = self.state.run(std::mem::take(&mut self.prepared))?;
        Ok(())
    }

    fn output(&self, name: &str) -> Result<Vec<f32>> {
        let floats = self.result(name).with_context(|| format!("no output `{name}`"))?.cast_to::<f32>()?;
        Ok(floats.to_plain_array_view::<f32>()?.iter().copied().collect())
    }
}
