//! A region that grows by appending, as a language model's context does, under power cuts and a failing disk.

use fastrand::Rng;
use tickwell_disk::sim::{SimDisk, setting};
use tickwell_disk::{BLOCK, Disk};

use super::App;
use crate::mount::{Mounted, OnMismatch};
use crate::{Checkpoint, Checkpointer, Full, Regions};

const PAGES: usize = 64;
const TICKS: u64 = 150;

/// Most ticks append up to a page and a half, and one in sixteen takes back half of what is there.
fn step(regions: &mut Regions, tick: u64) {
    let mut rng = Rng::with_seed(tick);
    if tick % 16 == 15 {
        return regions.truncate(0, regions.appended(0).len() / 2);
    }
    let mut bytes = vec![0; rng.usize(..3 * BLOCK / 2)];
    rng.fill(&mut bytes);
    regions.append(0, &bytes).unwrap();
}

/// Ticks and checkpoints as the two threads do, until the last tick or a cut. Returns the last durable tick.
fn live(app: &App, disk: &mut SimDisk, mounted: Mounted, regions: &mut Regions, rng: &mut Rng) -> u64 {
    let Mounted { mut volume, image, pages, .. } = mounted;
    let (mut checkpointer, mut channel, buffer) = Checkpointer::new(Checkpoint::default(), pages);
    let (mut idle, mut durable) = (Some(buffer), image.tick);
    for tick in image.tick..TICKS {
        step(regions, tick);
        if let Some(buffer) = idle.take_if(|_| rng.u8(..4) == 0 || tick + 8 >= TICKS) {
            assert!(channel.lend.push(buffer).is_ok());
        }
        checkpointer.offer(regions, |checkpoint| checkpoint.tick = tick + 1);
        let Ok(mut buffer) = channel.returned.pop() else { continue };
        match volume.commit(disk, &app.image(tick + 1), &buffer.pages, buffer.changed.sorted()) {
            Ok(()) => (durable, _) = (tick + 1, buffer.changed.clear()),
            Err(_) if disk.state().fuse == Some(0) => break,
            Err(_) => {}
        }
        idle = Some(buffer);
    }
    durable
}

#[test]
fn power_cuts_leave_exactly_what_had_been_appended_by_the_stored_tick() {
    let app = App::new(5, PAGES);
    let mut regions = Regions::zeroed(&app.catalog.regions).unwrap();
    let mut truth = vec![Vec::new()];
    truth.extend((0..TICKS).map(|tick| {
        step(&mut regions, tick);
        regions.appended(0).to_vec()
    }));
    let (mut cuts, mut seed) = (0, setting("TICKWELL_SEED", 1));
    while cuts < setting("TICKWELL_POWER_CUTS", 4000) / 10 {
        let (mut rng, mut disk, mut durable) = (Rng::with_seed(seed), SimDisk::file(Vec::new()), 0);
        disk.state().rng = rng.fork();
        while durable + 8 < TICKS {
            let mounted = app.mount(&mut disk, OnMismatch::Refuse).unwrap();
            let tick = mounted.image.tick;
            regions = Regions::zeroed(&app.catalog.regions).unwrap();
            regions.restore(&mounted.pages);
            assert!(tick >= durable && app.holds(&mounted.image), "TICKWELL_SEED={seed}");
            assert!(regions.appended(0) == truth[tick as usize], "TICKWELL_SEED={seed}, tick {tick}");
            disk.state().fuse = Some(rng.u32(..60));
            disk.state().fault_rate = rng.choice([0.0, 0.05]).unwrap();
            durable = live(&app, &mut disk, mounted, &mut regions, &mut rng);
            disk.power_cycle();
            disk.state().fault_rate = 0.0;
            cuts += 1;
        }
        seed += 1;
    }
}

#[test]
fn an_append_writes_only_its_own_pages_and_one_too_many_changes_nothing() {
    let (app, mut disk) = (App::new(5, PAGES), SimDisk::file(Vec::new()));
    let (mut volume, mut regions) =
        (app.run(&mut disk, 0).volume, Regions::zeroed(&app.catalog.regions).unwrap());
    let mut checkpoint = |regions: &mut Regions| {
        let mut changed: Vec<_> =
            std::iter::from_fn(|| regions.unsaved.pop()).map(|page| page as u32).collect();
        changed.sort_unstable();
        let before = disk.bytes_written();
        volume.commit(&mut disk, &app.image(1), regions.pages(), &changed).unwrap();
        (disk.bytes_written() - before) as usize / BLOCK
    };
    regions.append(0, &[1; 40 * BLOCK]).unwrap();
    assert_eq!(checkpoint(&mut regions), 41 + 2);
    regions.append(0, b"more").unwrap();
    // The page with the length, the last page, the table and the record.
    assert_eq!(checkpoint(&mut regions), 4);
    assert_eq!(regions.append(0, &[2; 24 * BLOCK]), Err(Full));
    assert!(regions.unsaved.is_empty() && regions.appended(0).ends_with(b"\x01more"));
}
