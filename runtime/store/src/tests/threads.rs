//! The tick side and the store thread together, on a disk that hangs, stalls and fails.

use std::thread;
use std::time::{Duration, Instant};

use tickwell_bundle::{Dtype, Port, StoreSettings};
use tickwell_disk::sim::SimDisk;
use tickwell_disk::{BLOCK, Blocks};

use crate::{
    Checkpoint, Checkpointer, Client, Opened, Options, RegionSpec, Regions, Schema, Store, StoreReport,
};

const PAGES: usize = 64;
const OFTEN: Duration = Duration::from_millis(1);
const NEVER: Duration = Duration::from_secs(3600);
/// Only a hung test waits this long.
const AGES: Duration = Duration::from_secs(60);

fn port(name: &str, offset: usize) -> Port {
    Port::new(name, Dtype::F32, &[2], offset)
}

fn schema() -> Schema {
    Schema {
        app: "sample".into(),
        model: "aaaa".into(),
        state: vec![port("h", 0), port("c", 4)],
        extra: vec![port("held", 0)],
        regions: vec![RegionSpec { name: "memory".into(), bytes: (PAGES * BLOCK) as u64, recall: None }],
    }
}

fn checkpoint_at(tick: u64) -> Checkpoint {
    let x = (tick % 1000) as f32;
    Checkpoint {
        tick,
        counters: [tick; 8],
        latch: tick,
        state: vec![x, -x, 0.0, 0.0, 2.0 * x, 1.0],
        extra: vec![x, 3.0],
    }
}

fn open_as(disk: &SimDisk, schema: &Schema, interval: Duration, patience: Duration) -> (Opened, Regions) {
    let settings =
        StoreSettings { interval_ns: Some(interval.as_nanos() as u64), ..StoreSettings::default() };
    let options = Options { settings, ..Options::default() };
    let mut regions = Regions::zeroed(&schema.regions).unwrap();
    let first = (checkpoint_at(0), &mut regions);
    let opened = Store::open_on(
        Box::new(disk.clone()),
        "S".as_ref(),
        schema.sorted(),
        (first.0, first.1, &mut []),
        &options,
        patience,
    );
    (opened.unwrap(), regions)
}

/// A loop in which every tick writes its count into one page of the region.
struct Loop {
    store: Store,
    client: Client,
    checkpointer: Checkpointer,
    regions: Regions,
    tick: u64,
}

impl Loop {
    /// Checks that the state and the region are from one tick.
    fn open(disk: &SimDisk, interval: Duration, patience: Duration) -> Self {
        let (Opened { store, checkpointer, checkpoint, .. }, regions) =
            open_as(disk, &schema(), interval, patience);
        assert_eq!(checkpoint, checkpoint_at(checkpoint.tick));
        for tick in checkpoint.tick.saturating_sub(PAGES as u64 - 1)..=checkpoint.tick {
            assert_eq!(regions.region(0)[tick as usize % PAGES * BLOCK..][..8], tick.to_le_bytes());
        }
        Self { client: store.client(), store, checkpointer, regions, tick: checkpoint.tick }
    }

    fn step(&mut self) {
        self.tick += 1;
        let at = self.tick as usize % PAGES * BLOCK;
        self.regions.region_mut(0, at..at + 8).copy_from_slice(&self.tick.to_le_bytes());
        self.checkpointer.offer(&mut self.regions, |checkpoint| *checkpoint = checkpoint_at(self.tick));
    }

    fn step_until(&mut self, done: impl Fn(&StoreReport) -> bool) {
        let start = Instant::now();
        while !done(&self.client.report()) {
            assert!(start.elapsed() < AGES, "{:?}", self.client.report());
            self.step();
            thread::sleep(Duration::from_micros(50));
        }
    }

    /// Makes a request from another thread, and ticks until it is answered.
    fn ask<T: Send + 'static>(&mut self, request: fn(Client) -> T) -> T {
        let client = self.client.clone();
        let asking = thread::spawn(move || request(client));
        self.step_until(|_| asking.is_finished());
        asking.join().unwrap()
    }

    fn finish(mut self) -> StoreReport {
        self.store
            .finish(self.checkpointer, &mut self.regions, |checkpoint| *checkpoint = checkpoint_at(self.tick))
    }
}

#[test]
fn the_last_state_is_saved_and_an_idle_run_writes_nothing() {
    let disk = SimDisk::file(Vec::new());
    let mut run = Loop::open(&disk, NEVER, AGES);
    (0..500).for_each(|_| run.step());
    let report = run.finish();
    assert!(
        report.saved == Some(true) && report.durable_tick == 500 && report.checkpoints_written == 1,
        "{report:?}"
    );
    disk.power_cycle();
    let idle = Loop::open(&disk, NEVER, AGES).finish();
    assert!(
        idle.saved == Some(true) && idle.durable_tick == 500 && idle.checkpoints_written == 0,
        "{idle:?}"
    );
}

#[test]
fn state_is_found_by_name_when_the_plan_moves_it() {
    let disk = SimDisk::file(Vec::new());
    let mut run = Loop::open(&disk, NEVER, AGES);
    run.step();
    run.finish();
    let moved = Schema { state: vec![port("c", 0), port("h", 2)], ..schema() };
    assert_eq!(open_as(&disk, &moved, NEVER, AGES).0.checkpoint.state[..4], [2.0, 1.0, 1.0, -1.0]);
    let other_loop = Schema { extra: vec![port("history", 0)], ..schema() };
    let checkpoint = open_as(&disk, &other_loop, NEVER, AGES).0.checkpoint;
    assert_eq!(
        checkpoint,
        Checkpoint { tick: 1, latch: 1, state: checkpoint_at(1).state, ..checkpoint_at(0) }
    );
}

#[test]
fn a_hung_disk_costs_checkpoints_and_no_ticks() {
    let disk = SimDisk::file(Vec::new());
    let mut run = Loop::open(&disk, OFTEN, Duration::from_millis(100));
    let hang = disk.gate.lock().unwrap();
    let flushes = disk.state().flushes_begun;
    run.step_until(|report| report.checkpoints_skipped >= 20 && disk.state().flushes_begun > flushes);
    (0..100_000).for_each(|_| run.step());
    assert!(run.ask(|client| client.checkpoint()).unwrap_err().to_string().contains("did not answer"));
    let report = run.finish();
    assert!(
        report.saved == Some(false) && report.last_error.is_some() && report.loss_window_ms >= 200,
        "{report:?}"
    );
    assert_eq!((report.durable_tick, report.checkpoints_written), (0, 0));
    drop(hang);
}

#[test]
fn a_checkpoint_that_comes_after_the_last_has_that_ones_outcome() {
    for (failing_flushes, expected) in [(0, Some(100)), (100, None)] {
        let disk = SimDisk::file(Vec::new());
        let mut run = Loop::open(&disk, NEVER, AGES);
        (0..100).for_each(|_| run.step());
        disk.state().failing_flushes = failing_flushes;
        let client = run.client.clone();
        run.finish();
        assert_eq!(client.checkpoint().ok(), expected);
    }
}

#[test]
fn a_request_that_times_out_is_dropped_unless_it_has_begun() {
    let disk = SimDisk::file(Vec::new());
    let mut run = Loop::open(&disk, NEVER, Duration::from_millis(500));
    while run.ask(|client| client.save_snapshot("ada")).is_err() {}
    let hang = disk.gate.lock().unwrap();
    let begun = run.ask(|client| client.save_snapshot("bo")).unwrap_err().to_string();
    assert!(begun.contains("may still take effect"), "{begun}");
    for error in [run.ask(|client| client.save_snapshot("cy")).err(), run.client.delete_snapshot("ada").err()]
    {
        assert!(error.unwrap().to_string().contains("was dropped"));
    }
    assert!(run.client.report().trouble.unwrap().contains("stalled"));
    drop(hang);
    while run.ask(|client| client.checkpoint()).is_err() || run.client.report().trouble.is_some() {}
    let names: Vec<_> = run.client.snapshots().unwrap().into_iter().map(|snapshot| snapshot.name).collect();
    assert_eq!(names, ["ada", "bo"]);
}

#[test]
fn a_stall_is_survived_and_shows_in_the_loss_window() {
    let disk = SimDisk::file(Vec::new());
    let mut run = Loop::open(&disk, OFTEN, AGES);
    disk.state().stall_rate = 1.0;
    run.step_until(|report| report.checkpoints_written > 0);
    disk.state().stall_rate = 0.0;
    let report = run.finish();
    assert!(
        report.saved == Some(true) && report.checkpoints_skipped >= 500 && report.loss_window_ms >= 500,
        "{report:?}"
    );
}

#[test]
fn after_a_failed_flush_everything_is_written_again() {
    for seed in 0..20 {
        let disk = SimDisk::file(Vec::new());
        let mut run = Loop::open(&disk, NEVER, AGES);
        (0..100).for_each(|_| run.step());
        disk.state().rng.seed(seed);
        disk.state().failing_flushes = 2;
        assert!(run.ask(|client| client.checkpoint()).is_err());
        assert_eq!(run.client.report().durable_tick, 0);
        assert!(run.client.report().trouble.unwrap().contains("failing"));
        let (tick, report) = (run.tick, run.finish());
        assert!(
            report.saved == Some(true) && report.checkpoints_failed == 2 && report.trouble.is_none(),
            "{report:?}"
        );
        disk.power_cycle();
        assert_eq!(Loop::open(&disk, NEVER, AGES).tick, tick);
    }
}

#[test]
fn durable_tick_survives_a_cut_at_any_moment() {
    let disk = SimDisk::file(Vec::new());
    let mut promised = 0;
    for life in 0..100 {
        let mut run = Loop::open(&disk, OFTEN, AGES);
        assert!(run.tick >= promised, "life {life}");
        disk.state().fault_rate = 0.02;
        disk.state().fuse = Some(life % 25);
        run.step_until(|_| disk.state().fuse == Some(0));
        run.step();
        let report = run.finish();
        assert!(report.saved == Some(false), "life {life}");
        promised = report.durable_tick;
        disk.power_cycle();
        disk.state().fault_rate = 0.0;
    }
    assert!(promised > 0);
}

#[test]
fn requests_are_answered_once_they_are_durable() {
    let disk = SimDisk::file(Vec::new());
    let mut run = Loop::open(&disk, NEVER, AGES);
    let saved = run.ask(|client| client.save_snapshot("ada")).unwrap();
    run.ask(|client| client.save_snapshot("bo")).unwrap();
    run.client.delete_snapshot("bo").unwrap();
    let asked_at = run.tick;
    let checkpoint = run.ask(|client| client.checkpoint()).unwrap();
    assert!(checkpoint > asked_at);
    assert!(run.client.save_snapshot(&"n".repeat(65)).unwrap_err().to_string().contains("1 to 64 bytes"));
    drop(run);
    disk.power_cycle();
    let run = Loop::open(&disk, NEVER, AGES);
    assert_eq!((run.tick, run.client.snapshots().unwrap().len()), (checkpoint, 1));
    assert_eq!(run.client.load_snapshot("ada").unwrap(), checkpoint_at(saved));
    assert!(run.client.load_snapshot("bo").unwrap_err().to_string().contains("choose one of `ada`"));
}

#[test]
fn an_offer_copies_a_few_pages_more_than_its_tick_changed() {
    let (mut checkpointer, mut channel, buffer) =
        Checkpointer::new(checkpoint_at(0), Blocks::zeroed(PAGES * BLOCK));
    let regions = &mut Regions::zeroed(&schema().regions).unwrap();
    regions.region_mut(0, 0..PAGES * BLOCK).fill(1);
    checkpointer.offer(regions, |_| panic!("no checkpoint is wanted"));
    assert!(channel.lend.push(buffer).is_ok());
    let mut offers = 0;
    while channel.returned.is_empty() {
        // Twenty pages change in every tick, and the copy still gains eight.
        offers += 1;
        regions.region_mut(0, 0..20 * BLOCK).fill(offers);
        checkpointer.offer(regions, |_| {});
    }
    assert_eq!(usize::from(offers), PAGES / 8);
    assert!(*channel.returned.pop().unwrap().pages == *regions.region(0));
}
