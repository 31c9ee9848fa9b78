//! Power cuts, kills and disk faults at random moments, against a model of what has been promised.
//!
//! A device lives many lives on one disk. After each, the store must open, and hold the last
//! acknowledged state or one that was being written; the same goes for every snapshot.
//! `TICKWELL_POWER_CUTS` sets how many cuts, and `TICKWELL_SEED` the first device.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tickwell_disk::sim::{SimDisk, Site};
use tickwell_disk::{BLOCK, Disk};

use super::{App, setting, tensor};
use crate::error::Cause;
use crate::mount::{Mounted, OnMismatch};
use crate::offline::{import_disk, reset_disk};
use crate::snapshots::Snapshots;

const LIVES: usize = 24;
const NAMES: [&str; 3] = ["ada", "bo", "cy"];

/// How many power cuts fell in each kind of work.
type Tally = BTreeMap<&'static str, u64>;

/// A broken promise.
type Verdict<T = ()> = Result<T, String>;

macro_rules! promise {
    ($kept:expr, $($broken:tt)*) => {
        if !$kept {
            return Err(format!($($broken)*));
        }
    };
}

struct Device {
    rng: Rng,
    disk: SimDisk,
    app: App,
    /// For each tick count that has been written, the tick in which each page last changed.
    history: Vec<Vec<u64>>,
    /// The tick counts that a restart may find.
    allowed: BTreeSet<u64>,
    /// The same for each snapshot, where `None` is its absence.
    allowed_snapshots: [BTreeSet<Option<u64>>; NAMES.len()],
    /// The app that last opened the store, if no change of label has been begun since.
    settled: Option<App>,
    formatted: bool,
}

fn page_for(tick: u64, page: usize) -> [u64; BLOCK / 8] {
    [tick * (page as u64 * 1000 + 1); BLOCK / 8]
}

impl Device {
    fn new(seed: u64, removed: Option<Site>) -> Self {
        let mut rng = Rng::with_seed(seed);
        // Now and then enough pages for a second page of the table.
        let pages = if rng.u8(..64) == 0 { 520 } else { rng.usize(..3) * rng.usize(..5) };
        let app = App::new(rng.choice([1, 900, 2500]).unwrap(), pages);
        // The smallest partition here has room for one volume and not always for two.
        let size = (rng.choice([64, 200]).unwrap() + 5 * (pages + 2)) * BLOCK;
        let kind = rng.u8(..8);
        let mut disk = match kind {
            0 => SimDisk::partition(vec![0; size]),
            1 => SimDisk::partition(vec![0xFF; size]),
            2 => SimDisk::partition(rng.choice([b"not ours", b"TICKWELL"]).unwrap().repeat(size / 8)),
            _ => SimDisk::file(Vec::new()),
        };
        disk.state().rng = rng.fork();
        disk.state().removed = removed;
        if kind == 2 {
            reset_disk(&mut disk, true).unwrap();
            disk.power_cycle();
        }
        let allowed_snapshots = NAMES.map(|_| [None].into());
        let history = vec![vec![0; pages]];
        Self {
            rng,
            disk,
            app,
            history,
            allowed: [0].into(),
            allowed_snapshots,
            settled: None,
            formatted: false,
        }
    }

    fn run(&mut self, tally: &mut Tally) -> Verdict {
        for _ in 0..LIVES {
            let longest = self.rng.choice([4, 16, 64]).unwrap();
            self.disk.state().fuse = Some(self.rng.u32(..longest));
            self.disk.state().fault_rate = self.rng.choice([0.0, 0.0, 0.02, 0.1]).unwrap();
            let during = self.live()?;
            // One life in five ends with a kill, which leaves the writes in the cache.
            if self.rng.u8(..5) > 0 {
                self.disk.power_cycle();
                *tally.entry(during).or_default() += 1;
            }
        }
        self.disk.state().fuse = None;
        self.disk.state().fault_rate = 0.0;
        self.rot()
    }

    /// Returns what it was doing when it stopped.
    fn live(&mut self) -> Verdict<&'static str> {
        let on_mismatch = self.update();
        let Some(mut mounted) = self.open(on_mismatch)? else {
            return Ok(match &self.settled {
                _ if !self.formatted => "first formatting",
                Some(_) => "recovery",
                None => "a change of schema, or recovery from one",
            });
        };
        let mut snapshots = self.check_snapshots(&mounted)?;
        let (mut versions, mut changed) =
            (self.history[mounted.image.tick as usize].clone(), BTreeSet::new());
        for _ in 0..self.rng.u8(..10) {
            let (during, done) = match self.rng.u8(..40) {
                0 => return Ok(self.reset()),
                1 | 2 if self.allowed.len() == 1 => return Ok(self.import()),
                3..14 => ("a snapshot", self.snapshot(&mounted, &mut snapshots)),
                _ => ("a checkpoint", self.checkpoint(&mut mounted, &mut versions, &mut changed)),
            };
            if !done && self.disk.state().fuse == Some(0) {
                return Ok(during);
            }
        }
        Ok("rest")
    }

    /// Sometimes installs another model or other settings.
    fn update(&mut self) -> OnMismatch {
        match self.rng.u8(..16) {
            0 => self.app.generations = self.rng.u32(2..=4),
            1 => self.app.catalog.extra = vec![tensor("held", &[self.rng.usize(1..5)])],
            2 => self.app.catalog.model = self.rng.u8(..3).to_string(),
            3 => {
                self.app.catalog.model = self.rng.u8(..3).to_string();
                self.allow_emptiness();
                return OnMismatch::Reset;
            }
            // An update that was cut short is rolled back.
            4 => self.app = self.settled.clone().unwrap_or(self.app.clone()),
            _ => {}
        }
        OnMismatch::Carry
    }

    fn allow_emptiness(&mut self) {
        self.allowed.insert(0);
        self.allowed_snapshots.iter_mut().for_each(|allowed| allowed.extend([None]));
    }

    /// `None` if the disk failed or lost power.
    fn open(&mut self, on_mismatch: OnMismatch) -> Verdict<Option<Mounted>> {
        let settled = self.settled.is_some();
        self.settled.take_if(|app| *app != self.app);
        let mounted = match self.app.mount(&mut self.disk, on_mismatch) {
            Ok(mounted) => mounted,
            Err(Cause::Io(_)) => return Ok(None),
            // A partition with no room for the move: the user gives the state up.
            Err(Cause::TooSmall { .. }) if self.disk.is_fixed() => {
                self.reset();
                return Ok(None);
            }
            Err(cause) => return Err(format!("it does not open: {cause:?}")),
        };
        let tick = mounted.image.tick;
        promise!(self.allowed.contains(&tick), "found tick {tick}, and promised one of {:?}", self.allowed);
        promise!(self.is_whole(&mounted), "the state of tick {tick} is mixed");
        let lone_label = mounted.warnings.iter().any(|warning| warning.contains("label"));
        promise!(!(settled && lone_label), "the store was opened with only one durable label");
        self.allowed = [tick].into();
        self.settled = Some(self.app.clone());
        self.formatted = true;
        Ok(Some(mounted))
    }

    fn is_whole(&self, mounted: &Mounted) -> bool {
        let versions = self.history[mounted.image.tick as usize].iter().enumerate();
        let mut pages = mounted.pages.chunks(BLOCK).zip(versions);
        self.app.holds(&mounted.image)
            && pages.all(|(bytes, (page, &tick))| bytes == bytemuck::bytes_of(&page_for(tick, page)))
    }

    fn check_snapshots(&mut self, mounted: &Mounted) -> Verdict<Snapshots> {
        let layout = &mounted.volume.layout;
        let snapshots = Snapshots::read(&mut self.disk, layout);
        for (name, allowed) in NAMES.iter().zip(&mut self.allowed_snapshots) {
            let image = snapshots.load(&mut self.disk, layout, name).ok();
            let tick = image.as_ref().map(|image| image.tick);
            promise!(allowed.contains(&tick), "snapshot {name} is {tick:?}, and promised one of {allowed:?}");
            promise!(image.is_none_or(|image| self.app.holds(&image)), "snapshot {name} is mixed");
            *allowed = [tick].into();
        }
        Ok(snapshots)
    }

    /// A tick count that has never been used, with these pages.
    fn next_tick(&mut self, versions: &[u64]) -> u64 {
        self.history.push(versions.to_vec());
        self.history.len() as u64 - 1
    }

    /// Notes that `tick` was being written, and whether that was acknowledged.
    fn attempted(&mut self, tick: u64, done: bool) -> bool {
        self.allowed.retain(|_| !done);
        self.allowed.insert(tick);
        done
    }

    fn checkpoint(
        &mut self,
        mounted: &mut Mounted,
        versions: &mut [u64],
        changed: &mut BTreeSet<u32>,
    ) -> bool {
        for _ in 0..self.rng.usize(..=versions.len().min(4)) {
            // Counted from the end, so that the last page of the table is reached.
            let page = versions.len() - 1 - self.rng.usize(..versions.len().min(16));
            versions[page] = self.history.len() as u64;
            mounted.pages[page * BLOCK..][..BLOCK]
                .copy_from_slice(bytemuck::bytes_of(&page_for(versions[page], page)));
            changed.insert(page as u32);
        }
        let tick = self.next_tick(versions);
        let pages: Vec<_> = changed.iter().copied().collect();
        let done =
            mounted.volume.commit(&mut self.disk, &self.app.image(tick), &mounted.pages, &pages).is_ok();
        changed.retain(|_| !done);
        self.attempted(tick, done)
    }

    fn snapshot(&mut self, mounted: &Mounted, snapshots: &mut Snapshots) -> bool {
        let which = self.rng.usize(..NAMES.len());
        let tick = (self.rng.u8(..3) > 0).then(|| self.next_tick(&[]));
        let result = match tick {
            Some(tick) => {
                snapshots.save(&mut self.disk, &mounted.volume, NAMES[which], &self.app.image(tick))
            }
            None => snapshots.delete(&mut self.disk, &mounted.volume.layout, NAMES[which]),
        };
        match result {
            Ok(()) => self.allowed_snapshots[which] = [tick].into(),
            Err(Cause::Io(_)) => self.allowed_snapshots[which].extend([tick]),
            Err(_) => {}
        }
        result.is_ok()
    }

    fn import(&mut self) -> &'static str {
        let versions = self.history[*self.allowed.first().unwrap() as usize].clone();
        let tick = self.next_tick(&versions);
        let mut values = self.app.image(tick).values;
        values.truncate(self.app.catalog.state_words());
        let done = import_disk(&mut self.disk, None, Some(tick), |_| Ok(values)).is_ok();
        self.attempted(tick, done);
        "an import"
    }

    fn reset(&mut self) -> &'static str {
        self.settled = None;
        self.allow_emptiness();
        if reset_disk(&mut self.disk, true).is_ok() {
            self.allowed = [0].into();
            self.allowed_snapshots = NAMES.map(|_| [None].into());
        }
        "a reset"
    }

    /// Ends a device's days: the sound disk must open, and then one byte of it goes bad.
    fn rot(&mut self) -> Verdict {
        let mut opened = self.open(OnMismatch::Carry)?;
        if opened.is_none() {
            opened = self.open(OnMismatch::Carry)?;
        }
        let newest = opened.ok_or("it does not open on a sound disk")?.image.tick;
        let at = self.rng.usize(..self.disk.size().unwrap() as usize);
        self.disk.flip(at, self.rng.u8(1..));
        match self.app.mount(&mut self.disk, OnMismatch::Refuse) {
            Ok(mounted) => {
                promise!(self.is_whole(&mounted), "rot at byte {at} gave a mixed state");
                promise!(
                    mounted.image.tick == newest || !mounted.warnings.is_empty(),
                    "rot at {at} went unsaid"
                );
            }
            Err(cause) => promise!(matches!(cause, Cause::Damaged(_)), "rot at byte {at} gave {cause:?}"),
        }
        Ok(())
    }
}

/// Runs devices until there have been `cuts` power cuts. Also returns the flushes that were reached.
fn simulate(cuts: u64, removed: Option<Site>) -> Verdict<(Tally, BTreeSet<Site>)> {
    let (mut tally, mut sites) = (Tally::new(), BTreeSet::new());
    let mut seed = setting("TICKWELL_SEED", 1);
    while tally.values().sum::<u64>() < cuts {
        let mut device = Device::new(seed, removed);
        device.run(&mut tally).map_err(|broken| format!("with TICKWELL_SEED={seed}, {broken}"))?;
        sites.append(&mut device.disk.state().sites);
        seed += 1;
    }
    Ok((tally, sites))
}

#[test]
fn power_cuts_never_break_a_promise() {
    let (tally, _) = simulate(setting("TICKWELL_POWER_CUTS", 4000), None).unwrap();
    println!("{} power cuts, during: {tally:#?}", tally.values().sum::<u64>());
    assert_eq!(tally.len(), 8, "some kind of work was never cut");
}

#[test]
fn removing_any_flush_breaks_a_promise() {
    let (_, sites) = simulate(1000, None).unwrap();
    // Opening, five of labels, a new volume, a checkpoint, an import, and two of snapshots.
    assert_eq!(sites.len(), 11, "{sites:#?}");
    for site in sites {
        let broken = simulate(20_000, Some(site)).err();
        println!("without the flush at {site}: {broken:?}");
        assert!(broken.is_some(), "nothing needs the flush at {site}");
    }
}
