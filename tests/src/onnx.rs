//! Tiny ONNX models, built in memory.

use prost::Message;
use tract_onnx::pb::attribute_proto::AttributeType;
pub use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::tensor_shape_proto::{Dimension, dimension};
use tract_onnx::pb::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, StringStringEntryProto,
    TensorProto, TensorShapeProto, TypeProto, ValueInfoProto, type_proto,
};

/// In a shape, a symbolic dimension.
pub const ANY: i64 = -1;

/// A graph at opset 17.
#[derive(Clone, Default)]
pub struct Graph(pub GraphProto);

/// `y = h_out = x + h_in`, all of shape 1 x `width`: each output is the sum of the inputs so far.
pub fn accumulator(width: i64) -> Graph {
    (Graph::default().input("x", &[1, width]).input("h_in", &[1, width]))
        .node("Add", &["x", "h_in"], &["h_out"])
        .node("Identity", &["h_out"], &["y"])
        .output("y", &[1, width])
        .output("h_out", &[1, width])
}

fn declared(name: &str, dtype: DataType, shape: &[i64]) -> ValueInfoProto {
    let dimension = |(axis, &size)| {
        let value = match size {
            ANY => dimension::Value::DimParam(format!("n{axis}")),
            size => dimension::Value::DimValue(size),
        };
        Dimension { value: Some(value), ..Dimension::default() }
    };
    let shape = TensorShapeProto { dim: shape.iter().enumerate().map(dimension).collect() };
    let tensor = type_proto::Tensor { elem_type: dtype as i32, shape: Some(shape) };
    let r#type = TypeProto { value: Some(type_proto::Value::TensorType(tensor)), ..TypeProto::default() };
    ValueInfoProto { name: name.into(), r#type: Some(r#type), ..ValueInfoProto::default() }
}

impl Graph {
    /// Adds a float input.
    pub fn input(self, name: &str, shape: &[i64]) -> Self {
        self.typed_input(name, DataType::Float, shape)
    }

    /// Adds an input.
    pub fn typed_input(mut self, name: &str, dtype: DataType, shape: &[i64]) -> Self {
        self.0.input.push(declared(name, dtype, shape));
        self
    }

    /// Adds a float output.
    pub fn output(self, name: &str, shape: &[i64]) -> Self {
        self.typed_output(name, DataType::Float, shape)
    }

    /// Adds an output.
    pub fn typed_output(mut self, name: &str, dtype: DataType, shape: &[i64]) -> Self {
        self.0.output.push(declared(name, dtype, shape));
        self
    }

    /// Adds float weights.
    pub fn weights(self, name: &str, shape: &[i64], values: &[f32]) -> Self {
        self.initializer(name, shape, TensorProto { float_data: values.into(), ..TensorProto::default() })
    }

    /// Adds float weights that lie in the side file `location`.
    pub fn external_weights(self, name: &str, shape: &[i64], location: &str) -> Self {
        let external_data = vec![StringStringEntryProto { key: "location".into(), value: location.into() }];
        self.initializer(
            name,
            shape,
            TensorProto { external_data, data_location: Some(1), ..TensorProto::default() },
        )
    }

    fn initializer(mut self, name: &str, shape: &[i64], data: TensorProto) -> Self {
        let data_type = DataType::Float as i32;
        self.0.initializer.push(TensorProto { name: name.into(), dims: shape.into(), data_type, ..data });
        self
    }

    /// Adds a node, named `make_` and its first output.
    pub fn node(mut self, operator: &str, inputs: &[&str], outputs: &[&str]) -> Self {
        let names = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        self.0.node.push(NodeProto {
            name: format!("make_{}", outputs[0]),
            op_type: operator.into(),
            input: names(inputs),
            output: names(outputs),
            ..NodeProto::default()
        });
        self
    }

    /// Gives the last node an integer attribute.
    pub fn with(mut self, name: &str, i: i64) -> Self {
        let attribute =
            AttributeProto { name: name.into(), r#type: AttributeType::Int as i32, i, ..Default::default() };
        self.0.node.last_mut().expect("a node").attribute.push(attribute);
        self
    }

    /// The model's file.
    pub fn bytes(&self) -> Vec<u8> {
        self.bytes_with(&[])
    }

    /// The model's file, with this metadata.
    pub fn bytes_with(&self, metadata: &[(&str, &str)]) -> Vec<u8> {
        let entry =
            |&(key, value): &(&str, &str)| StringStringEntryProto { key: key.into(), value: value.into() };
        let metadata_props = metadata.iter().map(entry).collect();
        let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 17 }];
        let graph = Some(GraphProto { name: "test".into(), ..self.0.clone() });
        ModelProto { ir_version: 8, opset_import, graph, metadata_props, ..ModelProto::default() }
            .encode_to_vec()
    }
}
