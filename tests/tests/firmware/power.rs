//! The steps of an update on a simulated disk, with the power cut at each write and flush.

use tickwell_disk::sim::SimDisk;
use tickwell_disk::{BLOCK, Disk};
use tickwell_firmware::update::{Area, Package, Phase, Slots};
use tickwell_runtime::{Mode, OnMismatch, Stepper};

const BYTES: usize = 128 << 10;
const STATE: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Kept,
    RolledBack,
    /// Kept, and then taken back by a fleet.
    Reverted,
}

/// Cuts the power at each step of an update, and gives the first cut after which an app has the other's state.
/// A state is one byte over and over: 1 for the old app, and 2 for the new.
fn first_bad_cut([old, new]: &[Package; 2], ending: Ending, deaf: Option<usize>) -> Option<usize> {
    let is_kept = ending == Ending::Kept;
    for cut in 0.. {
        let disks: [SimDisk; 5] = std::array::from_fn(|index| {
            let len = if index < STATE { old.as_bytes().len().max(BYTES) + BLOCK } else { BYTES };
            SimDisk::partition(vec![u8::from(index == STATE); len.next_multiple_of(BLOCK)])
        });
        let open = |disks: &[SimDisk; 5]| Slots::open(disks.clone().map(Area::new), old.signer()).unwrap();
        open(&disks).install(old).unwrap();
        SimDisk::share_power(&disks, cut as u32);
        for (index, disk) in disks.iter().enumerate() {
            disk.state().rng.seed((5 * cut + index) as u64);
            disk.state().ignores_flushes = deaf == Some(index);
        }
        let (mut slots, mut state) = (open(&disks), disks[STATE].clone());
        let mut update = || {
            slots.stage(new.as_bytes().into())?;
            slots.begin_trial()?;
            // The new app's own flush works in any case.
            state.state().ignores_flushes = false;
            state.write(0, &[2; BYTES]).and_then(|()| state.flush())?;
            state.state().ignores_flushes = deaf == Some(STATE);
            assert!(slots.check_revert(&new.id()).is_err() && slots.check_revert(&old.id()).is_err());
            match ending {
                Ending::Kept => slots.keep("good"),
                Ending::RolledBack => slots.roll_back("bad"),
                Ending::Reverted => {
                    slots.keep("good")?;
                    slots.check_revert(&new.id())?;
                    slots.revert("bad after all")
                }
            }
        };
        let is_done = update().is_ok();

        disks.iter().for_each(SimDisk::power_cycle);
        let mut slots = open(&disks);
        if slots.phase() == Phase::Trial {
            slots.roll_back("cut").unwrap();
        }
        let (active, state) = (slots.active(), slots.state().unwrap());
        let is_whole = slots.package(active).is_ok_and(|found| found.id() == [old, new][active].id());
        if !is_whole || state != [1 + active as u8; BYTES] || (is_done && active != usize::from(is_kept)) {
            return Some(cut);
        }
        if is_done {
            break;
        }
    }
    None
}

#[test]
fn an_app_and_its_state_go_together_whenever_the_power_fails_and_every_flush_is_needed() {
    let sandbox = crate::sandbox();
    crate::write_stranger(&sandbox);
    sandbox.run("image keygen key").ok();
    let packages = ["1s", "2s"].map(|trial| {
        sandbox.run(&format!("image sign sum.onnx --key key --trial {trial} -o app.update")).ok();
        Package::verify(sandbox.read("app.update"), None).unwrap()
    });
    for ending in [Ending::Kept, Ending::RolledBack, Ending::Reverted] {
        assert_eq!(first_bad_cut(&packages, ending, None), None);
    }
    for (deaf, ending) in
        [(0, Ending::Kept), (2, Ending::Kept), (STATE, Ending::RolledBack), (4, Ending::RolledBack)]
    {
        assert!(first_bad_cut(&packages, ending, Some(deaf)).is_some(), "part {deaf} needs no flush");
    }
}

#[test]
fn a_rollback_takes_back_the_state_and_not_a_stop() {
    let sandbox = tickwell_tests::Sandbox::new();
    sandbox.write(
        "app.toml",
        "tick.rate_hz = 100\nmode = {}\ninput.x.shape = [1]\nstage.y = 'x'\noutput.y.safe = 0",
    );
    sandbox.run("image keygen key").ok();
    sandbox.run("image sign app.toml --key key -o app.update").ok();
    let package = Package::verify(sandbox.read("app.update"), None).unwrap();
    let areas = ["0", "1", "2", "3", "4"].map(|name| Area::open(&sandbox.path(name), true).unwrap());
    let mut slots = Slots::open(areas, package.signer()).unwrap();
    slots.install(&package).unwrap();
    let bundle = package.bundle().unwrap();
    let start =
        || Stepper::with_store(&bundle, sandbox.path(&STATE.to_string()), OnMismatch::Refuse).unwrap();
    drop(start());
    slots.stage(package.as_bytes().into()).unwrap();
    slots.begin_trial().unwrap();
    let mut trial = start();
    trial.step(std::time::Duration::ZERO, &bundle.input_row()).unwrap();
    trial.stop().unwrap();
    drop(trial);
    slots.roll_back("bad").unwrap();
    let old = start();
    assert_eq!((old.tick(), old.mode()), (0, Some(Mode::Stopped)));
}
