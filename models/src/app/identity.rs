//! The identity that ties stored state to its model.
//!
//! Stores outlive releases, so what is hashed here is fixed for good; `docs/bundle-format.md` gives
//! the bytes. The plan, the precision, shapes, file names and every setting are left out: none of
//! them changes what the state means, and the store compares the shapes of state itself.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use tickwell_bundle::ModelId;

use crate::onnx::Feed;

pub(super) fn model_id<'a>(
    model: &[u8],
    side_files: impl Iterator<Item = &'a [u8]>,
    inputs: &BTreeMap<String, (Vec<usize>, Feed)>,
) -> ModelId {
    let mut hash = Sha256::new();
    let mut record = |fields: &[&[u8]]| {
        for field in fields {
            hash.update((field.len() as u64).to_le_bytes());
            hash.update(field);
        }
    };
    record(&[b"model", model]);
    side_files.for_each(|bytes| record(&[b"side", bytes]));
    for (name, (_, feed)) in inputs {
        match feed {
            Feed::Live => {}
            Feed::State(output) => record(&[b"state", name.as_bytes(), output.as_bytes()]),
            Feed::Const(values) => {
                let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
                record(&[b"const", name.as_bytes(), &bytes]);
            }
        }
    }
    ModelId(hash.finalize().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn never_changes() {
        let inputs = BTreeMap::from([
            ("h".into(), (vec![2], Feed::State("hn".into()))),
            ("sr".into(), (vec![], Feed::Const(vec![16000.0]))),
            ("x".into(), (vec![3], Feed::Live)),
        ]);
        // Worked out from the specification, with Python's hashlib.
        assert_eq!(
            model_id(b"abc", [b"de".as_slice()].into_iter(), &inputs).to_string(),
            "2dd0c8295a7e0202e80f74ba19aefc9025008665ac5815ed309a6842c83deae2"
        );
    }
}
