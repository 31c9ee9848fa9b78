//! The store's tests, and the small app that they share.
//!
//! The app's whole state follows from its tick count, so any mix of two checkpoints shows.

mod appending;
mod damage;
mod fuzz;
mod learning;
mod mounting;
mod power;
mod threads;
mod types;

use tickwell_bundle::{Dtype, Tensor};
use tickwell_disk::sim::{SimDisk, setting};
use tickwell_disk::{BLOCK, Blocks, DynDisk};

use super::error::Cause;
use super::mount::{Mounted, OnMismatch, Spec, mount};
use super::schema::{Catalog, Image, RegionSpec};
use super::snapshots::Snapshots;

fn tensor(name: &str, shape: &[usize]) -> Tensor {
    Tensor { name: name.into(), dtype: Dtype::F32, shape: shape.into() }
}

#[derive(Clone, PartialEq)]
struct App {
    catalog: Catalog,
    generations: u32,
    snapshots: u32,
}

impl App {
    fn new(words: usize, pages: usize) -> Self {
        let region = RegionSpec { name: "memory".into(), bytes: (pages * BLOCK) as u64, recall: None };
        let catalog = Catalog {
            app: "sample".into(),
            model: "aaaa".into(),
            state: vec![tensor("c", &[2, 3]), tensor("h", &[words])],
            extra: vec![tensor("held", &[3])],
            regions: if pages == 0 { vec![] } else { vec![region] },
        };
        Self { catalog, generations: 3, snapshots: 2 }
    }

    fn image(&self, tick: u64) -> Image {
        let values = (0..self.catalog.words()).map(|i| (tick * (i as u64 + 1) % 65_521) as f32).collect();
        Image { tick, counters: Some(std::array::from_fn(|i| tick * i as u64)), latch: 0, values }
    }

    /// Whether `image` is what this app holds at that tick.
    fn holds(&self, image: &Image) -> bool {
        let mut right = self.image(image.tick);
        if image.counters.is_none() {
            right.counters = None;
            right.values[self.catalog.state.iter().map(Tensor::elements).sum()..].fill(0.0);
        }
        *image == right
    }

    fn mount(&self, disk: &mut DynDisk, on_mismatch: OnMismatch) -> Result<Mounted, Cause> {
        let (catalog, initial) = (&self.catalog, &self.image(0));
        mount(
            disk,
            &Spec { catalog, initial, generations: self.generations, snapshots: self.snapshots, on_mismatch },
        )
    }

    /// Checkpoints ticks 1 to `ticks`, each of which changes one page, and saves snapshot `ada` at tick 2.
    fn run(&self, disk: &mut DynDisk, ticks: u64) -> Mounted {
        let mut mounted = self.mount(disk, OnMismatch::Refuse).unwrap();
        for tick in 1..=ticks {
            mounted.pages = self.pages(tick);
            let changed = tick.checked_rem((mounted.pages.len() / BLOCK) as u64).map(|page| page as u32);
            mounted.volume.commit(disk, &self.image(tick), &mounted.pages, changed.as_slice()).unwrap();
            if tick == 2 {
                let mut snapshots = Snapshots::read(disk, &mounted.volume.layout);
                snapshots.save(disk, &mounted.volume, "ada", &self.image(tick)).unwrap();
            }
        }
        mounted
    }

    /// The region after `ticks` ticks of [`Self::run`].
    fn pages(&self, ticks: u64) -> Blocks {
        let mut pages = Blocks::zeroed(self.catalog.regions.iter().map(|region| region.bytes as usize).sum());
        for tick in 1..=ticks {
            if let Some(page) = (tick as usize).checked_rem(pages.len() / BLOCK) {
                pages[page * BLOCK..][..BLOCK].fill(tick as u8);
            }
        }
        pages
    }

    /// The bytes of a store after [`Self::run`].
    fn stored(&self, ticks: u64) -> Vec<u8> {
        let mut disk = SimDisk::file(Vec::new());
        self.run(&mut disk, ticks);
        disk.bytes()
    }
}

/// The message of a refusal.
fn refusal<T>(result: Result<T, Cause>) -> String {
    result.err().expect("a refusal").at("S".as_ref()).to_string()
}
