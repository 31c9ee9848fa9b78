//! What an app has learned: its `recall` memories as it runs, and those and its `adapt` layers in a store.
//!
//! `live` is the tick thread's. `change` says once what each command does, to a running app or to a store.

mod change;
mod edit;
mod live;
mod stored;
mod worst;

use std::ops::Range;

use tickwell_bundle::{App, Metric, Recall, RecallLayout};
use tickwell_tick::recall::{self, Bytes, Habits, Shape, Table};

pub use self::change::{Change, Changed};
pub(crate) use self::change::{Learners, Place, only, parse_label};
pub(crate) use self::edit::{Action, Edit, Edited};
pub(crate) use self::live::{Memories, Teaching};
pub use self::stored::{
    Entry, Layer, Memory, Stored, Taught, change, import_entries, import_layer, read, refresh,
};
pub use self::worst::{WorstCase, worst_case};
use crate::store::{RegionSpec, Regions};

/// Of a layout that has been checked.
fn shape(layout: &RecallLayout) -> Shape {
    let RecallLayout { capacity, key_len, value_len, .. } = *layout;
    let metric = match layout.metric {
        Metric::Cosine => recall::Metric::Cosine,
        Metric::L2 => recall::Metric::L2,
    };
    Shape { capacity, key_len, value_len, encoding: layout.precision, metric }
}

fn habits(&Recall { top, temperature, threshold, merge, novelty, evict, pin, .. }: &Recall) -> Habits {
    Habits { top, temperature, threshold, merge, novelty, evicts: evict, pins: pin }
}

pub(crate) fn spec(Recall { name, layout, .. }: &Recall) -> RegionSpec {
    RegionSpec { name: name.clone(), bytes: shape(layout).bytes() as u64, recall: Some(*layout) }
}

/// The regions of an app: one for each memory, in the same order.
pub(crate) fn specs(app: &App) -> Vec<RegionSpec> {
    app.memories.iter().map(spec).collect()
}

fn table(regions: &Regions, index: usize, shape: Shape) -> Table<'_> {
    Table { shape, bytes: regions.region(index) }
}

/// One of the regions.
struct Region<'a>(&'a mut Regions, usize);

impl Bytes for Region<'_> {
    fn all(&self) -> &[u8] {
        self.0.region(self.1)
    }

    fn change(&mut self, span: Range<usize>) -> &mut [u8] {
        self.0.region_mut(self.1, span)
    }
}
