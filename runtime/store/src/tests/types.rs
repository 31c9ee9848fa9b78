//! Tensors in their own types, and stores from before there were any.

use tickwell_bundle::{Dtype, Scalar, Tensor};
use tickwell_disk::sim::SimDisk;
use tickwell_disk::superblock::seal;
use tickwell_disk::{BLOCK, put};

use super::App;
use crate::format::{FIRST_BASE, LABEL_OFFSETS};
use crate::mount::OnMismatch;
use crate::offline::{Contents, Which, export_disk, import_disk};

fn typed(types: [Dtype; 2]) -> App {
    let mut app = App::new(5, 2);
    app.catalog.state = vec![Tensor::new("c", types[0], &[2, 3]), Tensor::new("h", types[1], &[5])];
    app
}

/// A store as it was written when every element was an `f32`: `c` is declared as `i32`, and `h` as `i64`.
fn untyped_store() -> SimDisk {
    let mut bytes = include_bytes!("version-1.store").to_vec();
    let text = serde_json::to_vec(&typed([Dtype::I32, Dtype::I64]).catalog).unwrap();
    (0..2).for_each(|copy| put(&mut bytes, FIRST_BASE as usize + copy * BLOCK, &text));
    let checksum = crc32fast::hash(&bytes[FIRST_BASE as usize..][..BLOCK]);
    for label in LABEL_OFFSETS.map(|offset| offset as usize) {
        put(&mut bytes, label + 52, checksum.to_le_bytes());
        seal(&mut bytes[label..][..BLOCK]);
    }
    SimDisk::file(bytes)
}

fn values(disk: &mut SimDisk, which: Which<'_>) -> Vec<Scalar> {
    let Contents { catalog, values, .. } = export_disk(disk, which).unwrap();
    catalog.state_spans().flat_map(|(_, span)| span.values(&values)).collect()
}

fn expected(tick: i64) -> Vec<Scalar> {
    (1..=11).map(|n| Scalar::Int(tick * n)).collect()
}

#[test]
fn integers_that_were_held_as_floats_are_migrated_whenever_the_power_fails() {
    // The model's `c` is bytes, which used to be declared as `i32`.
    let app = App { generations: 2, snapshots: 1, ..typed([Dtype::U8, Dtype::I64]) };
    for fuse in 0.. {
        let mut disk = untyped_store();
        disk.state().rng.seed(fuse.into());
        disk.state().fuse = Some(fuse);
        let result = app.mount(&mut disk, OnMismatch::Refuse);
        disk.power_cycle();
        assert_eq!(values(&mut disk, Which::Newest), expected(4), "cut {fuse}");
        assert_eq!(values(&mut disk, Which::Snapshot("ada")), expected(2), "cut {fuse}");
        if let Ok(mounted) = result {
            assert!(mounted.warnings.is_empty() && mounted.image.counters.is_some());
            assert!(*mounted.pages == *app.pages(4));
            return assert_eq!(export_disk(&mut disk, Which::Newest).unwrap().catalog, app.catalog);
        }
    }
}

#[test]
fn an_integer_that_no_float_holds_is_imported_into_an_untyped_store_exactly() {
    let (mut disk, large) = (untyped_store(), Scalar::Int((1 << 60) + 1));
    let with_large = |catalog: &crate::Catalog| {
        let mut words = vec![0.0; catalog.state_words()];
        catalog.state_spans().last().unwrap().1.set(&mut words, 4, large).unwrap();
        Ok(words)
    };
    import_disk(&mut disk, None, None, with_large).unwrap();
    assert_eq!(values(&mut disk, Which::Newest)[10], large);
    assert_eq!(values(&mut disk, Which::Snapshot("ada")), expected(2));
}

#[test]
fn the_rewind_history_of_a_narrowed_tensor_gains_its_padding() {
    let (mut old, mut new) = (App::new(5, 0), App::new(5, 0));
    old.catalog.extra = vec![Tensor::new("history/c", Dtype::I32, &[2, 3])];
    new.catalog.extra = vec![Tensor::new("history/c", Dtype::U8, &[2, 4])];
    let mut image = old.image(1);
    image.values[11..].copy_from_slice(&[1, 2, 3, 4, 5, 6].map(f32::from_bits));
    let converted = old.catalog.convert(&image, &new.catalog, &new.image(0));
    assert_eq!(bytemuck::cast_slice::<f32, u8>(&converted.values[11..]), [1, 2, 3, 0, 4, 5, 6, 0]);
    assert!(converted.counters.is_some());
}
