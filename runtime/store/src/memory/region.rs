//! A memory as a region of the store.

use std::ops::Range;

use tickwell_bundle::Recall;
use tickwell_tick::recall::Bytes;

use crate::regions::Regions;
use crate::schema::RegionSpec;

/// The regions of an app's memories, in the same order.
pub fn specs(memories: &[Recall]) -> Vec<RegionSpec> {
    let spec = |Recall { name, layout, .. }: &Recall| RegionSpec {
        name: name.clone(),
        bytes: layout.shape().bytes() as u64,
        recall: Some(*layout),
    };
    memories.iter().map(spec).collect()
}

/// One of the regions.
pub(super) struct Region<'a>(pub &'a mut Regions, pub usize);

impl Bytes for Region<'_> {
    fn all(&self) -> &[u8] {
        self.0.region(self.1)
    }

    fn change(&mut self, span: Range<usize>) -> &mut [u8] {
        self.0.region_mut(self.1, span)
    }
}
