//! Takes the weights out of a protobuf before it is parsed, so that they can stay in their file.

use std::io;

use prost::{Message, decode_length_delimiter, encode_length_delimiter};
use tickwell_bundle::Blob;
use tract_onnx::pb::TensorProto;
use tract_onnx::pb::tensor_proto::DataType;

/// A smaller tensor is parsed with the rest.
const LEAST_BYTES: usize = 4096;
/// The numbers of `ModelProto.graph`, `GraphProto.initializer`, and `TensorProto.float_data` and `raw_data`.
const GRAPH: usize = 7;
const INITIALIZER: usize = 5;
const FLOAT_DATA: usize = 4;
const RAW_DATA: usize = 9;

/// The model without the data of its large initializers; and for each initializer, the data that it lost.
pub(super) fn split(model: &Blob) -> io::Result<(Vec<u8>, Vec<Option<Blob>>)> {
    let mut stored = Vec::new();
    let mut initializer = |_, tensor: Blob| {
        let (rest, data) = split_tensor(&tensor)?;
        stored.push(data);
        Ok(Some(rest))
    };
    let rest =
        rewrite(model, &[GRAPH], |_, graph| rewrite(&graph, &[INITIALIZER], &mut initializer).map(Some))?;
    Ok((rest, stored))
}

fn split_tensor(tensor: &Blob) -> io::Result<(Vec<u8>, Option<Blob>)> {
    if tensor.size() >= LEAST_BYTES {
        let mut taken = Vec::new();
        let rest = rewrite(tensor, &[FLOAT_DATA, RAW_DATA], |field, data| {
            taken.push((field, data));
            Ok(None)
        })?;
        // A packed list of floats has the same bytes as raw ones.
        let is_float =
            |proto: TensorProto| proto.data_type == DataType::Float as i32 && proto.float_data.is_empty();
        if let [(field, data)] = &taken[..]
            && (*field == RAW_DATA || TensorProto::decode(&rest[..]).is_ok_and(is_float))
        {
            return Ok((rest, Some(data.clone())));
        }
    }
    Ok((tensor.to_vec()?, None))
}

/// A copy of a message, in which each length-delimited field with one of these `numbers` has what `change` gives for it.
fn rewrite(
    message: &Blob,
    numbers: &[usize],
    mut change: impl FnMut(usize, Blob) -> io::Result<Option<Vec<u8>>>,
) -> io::Result<Vec<u8>> {
    let (mut copy, mut rest) = (Vec::new(), message.clone());
    while let Some((key, start, length)) = field(&rest.head(20)?) {
        let Some(body) = rest.slice(start, length) else { break };
        if key & 7 != 2 || !numbers.contains(&(key >> 3)) {
            copy.extend(rest.head(start + length)?);
        } else if let Some(body) = change(key >> 3, body)? {
            [key, body.len()]
                .into_iter()
                .try_for_each(|number| encode_length_delimiter(number, &mut copy))?;
            copy.extend(body);
        }
        rest = rest.slice(start + length, rest.size() - start - length).unwrap_or(Blob::new([]));
    }
    // What is malformed is left for the parser to name.
    copy.extend(rest.to_vec()?);
    Ok(copy)
}

/// The key of the field that `bytes` start with, and where its body starts and how long that is.
fn field(bytes: &[u8]) -> Option<(usize, usize, usize)> {
    let mut rest = bytes;
    let key = decode_length_delimiter(&mut rest).ok()?;
    let length = match key & 7 {
        0 => decode_length_delimiter(&mut rest).map(|_| 0).ok()?,
        1 => 8,
        2 => decode_length_delimiter(&mut rest).ok()?,
        5 => 4,
        _ => return None,
    };
    Some((key, bytes.len() - rest.len(), length))
}
