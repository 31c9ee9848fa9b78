//! ONNX Runtime on one thread, with every input and output bound to a buffer beforehand.
//!
//! A timed tick is one call of the C API's `RunWithBinding`. Inputs and state are copied outside it.

use std::ptr;

use anyhow::{Context, Result, anyhow, bail};
use indexmap::IndexMap;
use ort::AsPointer;
use ort::environment::Environment;
use ort::memory::Allocator;
use ort::session::{IoBinding, Session};
use ort::value::{DynTensor, Outlet, TensorElementType};
use tickwell_runtime::{Bundle, Dtype};

use super::{Engine, Input, Source};
use crate::case::Case;

pub struct OnnxRuntime {
    binding: IoBinding,
    session: Session,
    /// The inputs that the model declares.
    pub inputs: Vec<Input>,
    buffers: Vec<DynTensor>,
    outputs: IndexMap<String, DynTensor>,
    started: bool,
}

impl OnnxRuntime {
    /// `bundle` gives the shapes, and the layout of a row. `row` is run once, to learn the outputs' shapes.
    pub fn load(environment: &Environment, case: &Case, bundle: &Bundle, row: &[f32]) -> Result<Self> {
        let builder =
            Session::builder(environment)?.with_intra_threads(1).and_then(|b| b.with_inter_threads(1));
        let mut session = builder.map_err(|error| anyhow!("{error}"))?.commit_from_file(&case.model)?;
        let described = session.inputs().iter().map(|input| describe(input, case, bundle));
        let inputs = described.collect::<Result<Vec<_>>>()?;

        let (mut binding, mut buffers) = (session.create_binding()?, Vec::new());
        for input in &inputs {
            let mut buffer = DynTensor::new(&Allocator::default(), element(input.dtype), &input.shape[..])?;
            match &input.source {
                Source::Live(span) => write(&mut buffer, &super::floats(*span, row))?,
                _ => write(&mut buffer, &input.initial())?,
            }
            binding.bind_input(&input.name, &buffer)?;
            buffers.push(buffer);
        }

        let feeds: Vec<_> = inputs.iter().map(|input| input.name.as_str()).zip(&buffers).collect();
        let mut outputs = IndexMap::new();
        for (name, value) in &session.run(feeds)? {
            let mut buffer =
                DynTensor::new(&Allocator::default(), *value.data_type(), value.shape().clone())?;
            binding.bind_output(name, &mut buffer)?;
            outputs.insert(name.to_owned(), buffer);
        }
        Ok(Self { binding, session, inputs, buffers, outputs, started: false })
    }
}

impl Engine for OnnxRuntime {
    fn prepare(&mut self, row: &[f32]) -> Result<()> {
        for (input, buffer) in self.inputs.iter().zip(&mut self.buffers) {
            match &input.source {
                Source::Live(span) => write(buffer, &super::floats(*span, row))?,
                Source::State(output) if self.started => write(buffer, &read(&self.outputs[output])?)?,
                _ => {}
            }
        }
        self.started = true;
        Ok(())
    }

    fn step(&mut self, _row: &[f32]) -> Result<()> {
        // `Session::run_binding` would add allocations of its own, to return the outputs.
        let run = ort::api().RunWithBinding;
        // SAFETY: the binding is this session's, its buffers are alive and unborrowed, and null options are
        // allowed. The status is handed over once.
        unsafe {
            Ok(ort::Error::result_from_status(run(
                self.session.ptr().cast_mut(),
                ptr::null(),
                self.binding.ptr(),
            ))?)
        }
    }

    fn output(&self, name: &str) -> Result<Vec<f32>> {
        read(self.outputs.get(name).with_context(|| format!("no output `{name}`"))?)
    }
}

fn describe(declared: &Outlet, case: &Case, bundle: &Bundle) -> Result<Input> {
    let name = declared.name().to_owned();
    let dtype = [Dtype::F32, Dtype::I32, Dtype::I64, Dtype::Bool]
        .into_iter()
        .find(|&dtype| Some(element(dtype)) == declared.dtype().tensor_type())
        .with_context(|| format!("the input `{name}` is {}, which this cannot feed", declared.dtype()))?;
    let (shape, source) = if let Some(port) = bundle.inputs().iter().find(|port| port.name() == name) {
        (port.shape().to_vec(), Source::Live(port.span()))
    } else if let Some(port) = bundle.state().iter().find(|port| port.name() == name) {
        let output = case.state.get(&name).with_context(|| format!("add `{name}` to the case's `state`"))?;
        (port.shape().to_vec(), Source::State(output.clone()))
    } else {
        // An input that is not pinned either is one that the model never reads.
        let value = case.constants.get(&name).map_or(Some(0.0), |value| {
            value.as_bool().map(f32::from).or(value.as_f64().map(|value| value as f32))
        });
        let sizes = declared.dtype().tensor_shape().into_iter().flat_map(|shape| shape.iter());
        let sizes = sizes.map(|&size| usize::try_from(size).unwrap_or(1)).collect();
        let value = value.with_context(|| format!("the constant `{name}` must be one number or boolean"))?;
        (case.shapes.get(&name).cloned().unwrap_or(sizes), Source::Constant(value))
    };
    Ok(Input { name, dtype, shape, source })
}

fn element(dtype: Dtype) -> TensorElementType {
    match dtype {
        Dtype::I32 => TensorElementType::Int32,
        Dtype::I64 => TensorElementType::Int64,
        Dtype::Bool => TensorElementType::Bool,
        _ => TensorElementType::Float32,
    }
}

fn write(tensor: &mut DynTensor, values: &[f32]) -> Result<()> {
    fn fill<T>(slots: &mut [T], values: &[f32], convert: impl Fn(f32) -> T) {
        slots.iter_mut().zip(values).for_each(|(slot, &value)| *slot = convert(value));
    }
    match *tensor.data_type() {
        TensorElementType::Int32 => fill(tensor.try_extract_tensor_mut()?.1, values, |value| value as i32),
        TensorElementType::Int64 => fill(tensor.try_extract_tensor_mut()?.1, values, |value| value as i64),
        TensorElementType::Bool => fill(tensor.try_extract_tensor_mut()?.1, values, |value| value != 0.0),
        _ => fill(tensor.try_extract_tensor_mut()?.1, values, |value| value),
    }
    Ok(())
}

fn read(tensor: &DynTensor) -> Result<Vec<f32>> {
    Ok(match tensor.data_type() {
        TensorElementType::Float32 => tensor.try_extract_tensor()?.1.to_vec(),
        TensorElementType::Int32 => tensor.try_extract_tensor::<i32>()?.1.iter().map(|&v| v as f32).collect(),
        TensorElementType::Int64 => tensor.try_extract_tensor::<i64>()?.1.iter().map(|&v| v as f32).collect(),
        TensorElementType::Bool => tensor.try_extract_tensor::<bool>()?.1.iter().map(|&v| v.into()).collect(),
        other => bail!("an output is {other}, which this cannot read"),
    })
}
