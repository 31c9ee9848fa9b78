//! An app's state, between a workstation's store and a record in a board's flash.

use std::path::Path;

use bytemuck::{bytes_of, pod_read_unaligned};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tickwell_bundle::{App, Port, Tensor};
use tickwell_cortex_m::checkpoint::{Counters, Piece, Row};
use tickwell_cortex_m::store::{HEADER_BYTES, seal, unseal};
use tickwell_runtime::{Bundle, OnMismatch, Stepper};
use tickwell_store::{Catalog, Whole, offline};

use crate::error::{Error, Result, at};

/// What a firmware's records mean.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Layout {
    pub catalog: Catalog,
    pub identity: u64,
    pub record_bytes: usize,
    pub store_bytes: u64,
}

/// A state that has come from a board.
#[derive(Debug)]
pub struct Stored(Whole);

impl Stored {
    /// The tick that the board would resume at.
    pub fn tick(&self) -> u64 {
        self.0.tick
    }

    /// The file of a store that holds it.
    pub fn to_store(&self) -> Result<Vec<u8>> {
        let file = tempfile::NamedTempFile::new()?;
        self.0.write(file.path()).map_err(Error::new)?;
        Ok(std::fs::read(file)?)
    }
}

/// The state that a workstation would start the app from: that of the store at `from`, or else the initial one.
pub(super) fn resumed(bundle: &Bundle, from: Option<&Path>, on_mismatch: OnMismatch) -> Result<Whole> {
    let copy = tempfile::NamedTempFile::new()?;
    if let Some(from) = from {
        from.metadata().map_err(at(from))?;
        if !offline::copy(from, copy.path()).map_err(Error::new)? {
            return Err(Error::at(from, "it holds no state"));
        }
    }
    let blame = |error: tickwell_runtime::Error| {
        let names = [copy.path(), from.unwrap_or(copy.path())].map(|path| path.display().to_string());
        Error::new(error.to_string().replace(&names[0], &names[1]))
    };
    Stepper::with_store(bundle, copy.path(), on_mismatch).and_then(Stepper::finish).map_err(blame)?;
    Whole::read(copy.path()).map_err(Error::new)
}

impl Layout {
    /// The identity covers all that gives a record its meaning and its place, and the ranges that its state is in.
    pub fn new(app: &App, state: &Whole, store_bytes: u64) -> Result<Self> {
        let ranges =
            std::collections::BTreeMap::from_iter(app.state.iter().map(|it| (&it.port.name, &it.range)));
        let Catalog { model, state: tensors, extra, regions, .. } = &state.catalog;
        let meaning =
            serde_json::to_vec(&(model, tensors, extra, regions, ranges, store_bytes)).map_err(Error::new)?;
        let identity = pod_read_unaligned(&Sha256::digest(meaning)[..8]);
        let record_bytes = HEADER_BYTES + size_of::<Counters>() + state.bytes.len();
        Ok(Self { catalog: state.catalog.clone(), identity, record_bytes, store_bytes })
    }

    /// Where each tensor of a record lies in the machine's rows.
    pub fn pieces(&self, app: &App) -> Result<Vec<Piece>> {
        let (state, outputs) =
            (|| app.state.iter().map(|it| &it.port), || app.outputs.iter().map(|it| &it.port));
        let place = |row, name: &str, ports: &mut dyn Iterator<Item = &Port>| {
            let port = ports.filter(|port| port.name == name).last();
            let piece = port.map(|port| Piece { row, offset: port.offset, words: port.word_count() });
            piece.ok_or_else(|| Error::new(format!("a microcontroller cannot store `{name}`")))
        };
        let of_extra = |tensor: &Tensor| match tensor.name.split_once('/') {
            Some(("history", name)) => {
                (1..=tensor.shape[0]).map(|age| place(Row::State(age), name, &mut state())).collect()
            }
            _ => {
                vec![place(Row::Held, tensor.name.strip_prefix("held/").unwrap_or_default(), &mut outputs())]
            }
        };
        let own = self.catalog.state.iter().map(|tensor| place(Row::State(0), &tensor.name, &mut state()));
        own.chain(self.catalog.extra.iter().flat_map(of_extra)).collect()
    }

    pub fn record(&self, state: &Whole) -> Vec<u8> {
        let [streak, reach, ..] = state.counters.map(|count| count.min(u32::MAX.into()) as u32);
        let counters = Counters { tick: state.tick, streak, reach };
        let mut record = [&[0; HEADER_BYTES], bytes_of(&counters), &state.bytes].concat();
        seal(&mut record, 0, self.identity, state.latch);
        record
    }

    /// `None` unless the record is whole, and of this layout.
    pub fn state(&self, record: &[u8]) -> Option<Stored> {
        let latch = unseal(record, self.identity)?;
        let (counters, bytes) = record[HEADER_BYTES..].split_at_checked(size_of::<Counters>())?;
        let Counters { tick, streak, reach } = pod_read_unaligned(counters);
        let counters = std::array::from_fn(|at| [streak, reach].get(at).map_or(0, |&count| count.into()));
        Some(Stored(Whole { catalog: self.catalog.clone(), tick, counters, latch, bytes: bytes.into() }))
    }
}
