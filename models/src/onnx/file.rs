//! Reads the protobuf, and the weights that it keeps in other files.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Component, Path};

use prost::Message;
use tickwell_bundle::Blob;
use tract_onnx::pb::{AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto};

use super::model::{Function, Functions, Model, ModelError};
use super::stored::split;
use super::tensor::stored_bytes;

/// The versions of ONNX's operators that the rules were written against.
const OPSETS: RangeInclusive<i64> = 7..=29;
/// The most bytes that tensors may take from side files; several can name the same bytes.
const MAX_EXTERNAL: usize = 1 << 30;
/// `TensorProto.DataLocation.EXTERNAL`.
const EXTERNAL: i32 = 1;

pub(super) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl Model {
    /// `side_file` is asked once for each external weight file, by a relative path without `..`.
    pub fn parse(
        file: &Blob,
        side_file: &mut dyn FnMut(&str) -> io::Result<Blob>,
    ) -> Result<Self, ModelError> {
        let (bytes, mut stored) =
            split(file).map_err(|error| ModelError(format!("cannot read it: {error}")))?;
        let bytes = bytes.as_slice();
        let proto = ModelProto::decode(bytes).map_err(|error| not_onnx(bytes, &error.to_string()))?;
        let ModelProto { graph: Some(mut graph), mut functions, opset_import, metadata_props, .. } = proto
        else {
            return Err(not_onnx(bytes, "it has no graph"));
        };
        if opset_import.is_empty() || graph.output.is_empty() {
            return Err(not_onnx(
                bytes,
                if opset_import.is_empty() { "it names no opset" } else { "it has no outputs" },
            ));
        }
        let standard = opset_import.iter().find(|set| is_standard(&set.domain));
        let opset = standard.map_or(*OPSETS.end(), |set| set.version);
        if !OPSETS.contains(&opset) {
            let (oldest, newest) = OPSETS.into_inner();
            return Err(ModelError(format!(
                "it uses opset {opset}, and tickwell reads {oldest} to {newest}. \
                 Export it with one of those, or convert it with onnx.version_converter"
            )));
        }
        let is_for_one_cpu =
            |node: &&NodeProto| matches!(&*node.domain, "com.microsoft.nchwc" | "com.ms.internal.nhwc");
        if let Some(NodeProto { domain, .. }) = graph.node.iter().find(is_for_one_cpu) {
            return Err(ModelError(format!(
                "ONNX Runtime has optimised it for one CPU (`{domain}`), and reordered its weights for that. \
                 Use the original model, or save it at the level ORT_ENABLE_EXTENDED or below"
            )));
        }
        let mut loader = SideFiles { read: side_file, files: HashMap::new(), taken: 0 };
        stored.resize(graph.initializer.len(), None);
        for (tensor, data) in graph.initializer.iter().zip(&mut stored) {
            *data = loader.find(tensor)?.or(data.take());
        }
        loader.nodes(&mut graph.node)?;
        functions.iter_mut().try_for_each(|function| loader.nodes(&mut function.node))?;
        let skipped = Skipped::decode(bytes).map_err(|error| not_onnx(bytes, &error.to_string()))?;
        let mut by_name = Functions::new();
        for (proto, SkippedInFunction { defaults }) in functions.into_iter().zip(skipped.functions) {
            let key = (proto.domain.clone().unwrap_or_default(), proto.name.clone().unwrap_or_default());
            by_name.entry(key).or_default().push(Function { proto, defaults });
        }
        let metadata = metadata_props.into_iter().map(|entry| (entry.key, entry.value)).collect();
        Ok(Self { graph, stored, functions: by_name, opset, metadata })
    }
}

/// The fields of a `ModelProto` that are newer than tract's definition of it.
#[derive(Message)]
struct Skipped {
    #[prost(message, repeated, tag = "25")]
    functions: Vec<SkippedInFunction>,
}

#[derive(Message)]
struct SkippedInFunction {
    #[prost(message, repeated, tag = "11")]
    defaults: Vec<AttributeProto>,
}

fn not_onnx(bytes: &[u8], detail: &str) -> ModelError {
    ModelError(match bytes {
        [] => "the file is empty. Export or copy the ONNX model again".into(),
        _ if bytes.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer, not the ONNX model itself. Fetch the model with `git lfs pull`".into()
        }
        [b'P', b'K', 3, 4, ..] => {
            "it is a zip archive, such as a PyTorch or Keras checkpoint, not an ONNX model. Export it to ONNX"
                .into()
        }
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
            "it is a TensorFlow Lite model. Convert it to ONNX".into()
        }
        _ if detail.contains("recursion limit") => {
            "its subgraphs are nested more than 30 deep, which is the limit. Flatten them".into()
        }
        _ => {
            // prost lists every message that it was inside before it gives the cause.
            let cause = detail.rsplit(": ").next().unwrap_or(detail);
            format!("it is not an ONNX model, or it is cut short ({cause}). Export or copy the model again")
        }
    })
}

struct SideFiles<'a> {
    read: &'a mut dyn FnMut(&str) -> io::Result<Blob>,
    files: HashMap<String, Blob>,
    taken: usize,
}

impl SideFiles<'_> {
    fn graph(&mut self, graph: &mut GraphProto) -> Result<(), ModelError> {
        graph.initializer.iter_mut().try_for_each(|tensor| self.tensor(tensor))?;
        self.nodes(&mut graph.node)
    }

    fn nodes(&mut self, nodes: &mut [NodeProto]) -> Result<(), ModelError> {
        for attribute in nodes.iter_mut().flat_map(|node| &mut node.attribute) {
            attribute.t.iter_mut().try_for_each(|tensor| self.tensor(tensor))?;
            attribute.g.iter_mut().try_for_each(|graph| self.graph(graph))?;
        }
        Ok(())
    }

    fn tensor(&mut self, tensor: &mut TensorProto) -> Result<(), ModelError> {
        if let Some(data) = self.find(tensor)? {
            tensor.raw_data =
                data.to_vec().map_err(|error| ModelError(format!("tensor `{}`: {error}", tensor.name)))?;
        }
        Ok(())
    }

    /// The tensor's data, if they are in another file.
    fn find(&mut self, tensor: &TensorProto) -> Result<Option<Blob>, ModelError> {
        if tensor.data_location != Some(EXTERNAL) {
            return Ok(None);
        }
        let entry =
            |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        // Exporters on Windows write backslashes.
        let location = entry("location").map_or(String::new(), |location| location.replace('\\', "/"));
        let fail =
            |what: String| ModelError(format!("tensor `{}` is kept in `{location}`, {what}", tensor.name));
        let stays = Path::new(&location)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if location.is_empty() || !stays {
            return Err(fail(
                "which is not inside the model's folder. Save the model with its weights beside it".into(),
            ));
        }
        let file = match self.files.entry(location.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert((self.read)(&location).map_err(|error| {
                fail(format!("which cannot be read: {error}. Put that file beside the model"))
            })?),
        };
        let offset = entry("offset").map_or(Some(0), |text| text.parse().ok());
        let length = entry("length").map_or_else(|| stored_bytes(tensor), |text| text.parse().ok());
        let Some((offset, length)) = offset.zip(length) else {
            return Err(fail("at an offset or a length that is no number. Export the model again".into()));
        };
        let Some(bytes) = file.slice(offset, length) else {
            let size = file.size();
            return Err(fail(format!("{length} bytes at {offset}, but that file has {size}. Copy it again")));
        };
        self.taken += length;
        if self.taken > MAX_EXTERNAL {
            return Err(fail(format!(
                "and passes the limit of {} MiB of weights. Use a smaller model",
                MAX_EXTERNAL >> 20
            )));
        }
        Ok(Some(bytes))
    }
}
