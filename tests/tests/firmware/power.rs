//! The steps of an update on a simulated disk, with the power cut at each write and flush.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use tickwell_firmware::update::{Area, Package, Phase, Slots};

const BYTES: usize = 128 << 10;
const STATE: usize = 3;

#[derive(Clone, Default)]
struct Part {
    /// What is read, and what is durable.
    copies: Rc<RefCell<[Vec<u8>; 2]>>,
    /// Writes and flushes that the whole disk has left.
    fuel: Rc<Cell<usize>>,
    ignores_flushes: bool,
}

impl Part {
    fn burn(&self) -> io::Result<()> {
        self.fuel.get().checked_sub(1).map(|left| self.fuel.set(left)).ok_or(io::ErrorKind::BrokenPipe.into())
    }

    /// Each sector that was not flushed lands or not.
    fn cut(&self, random: &mut fastrand::Rng) {
        let [seen, durable] = &mut *self.copies.borrow_mut();
        for (seen, durable) in seen.chunks_mut(512).zip(durable.chunks_mut(512)) {
            if random.bool() { seen.copy_from_slice(durable) } else { durable.copy_from_slice(seen) }
        }
    }
}

impl Area for Part {
    fn len(&self) -> io::Result<u64> {
        Ok(self.copies.borrow()[0].len() as u64)
    }

    fn limit(&self) -> Option<u64> {
        self.len().ok()
    }

    fn resize(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        bytes.copy_from_slice(&self.copies.borrow()[0][offset as usize..][..bytes.len()]);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.burn()
            .map(|()| self.copies.borrow_mut()[0][offset as usize..][..bytes.len()].copy_from_slice(bytes))
    }

    fn flush(&self) -> io::Result<()> {
        let [seen, durable] = &mut *self.copies.borrow_mut();
        self.burn().map(|()| (!self.ignores_flushes).then(|| durable.copy_from_slice(seen))).map(drop)
    }
}

/// Cuts the power at each step of an update, and gives the first cut after which an app has the other's state.
/// A state is one byte over and over: 1 for the old app, and 2 for the new.
fn first_bad_cut([old, new]: &[Package; 2], is_kept: bool, deaf: Option<usize>) -> Option<usize> {
    for cut in 0.. {
        let (fuel, mut random) = (Rc::new(Cell::new(usize::MAX)), fastrand::Rng::with_seed(cut as u64));
        let mut parts: [Part; 5] = std::array::from_fn(|index| {
            let bytes = vec![
                u8::from(index == STATE);
                if index < STATE { old.as_bytes().len().max(BYTES) + 99 } else { BYTES }
            ];
            Part {
                copies: Rc::new([bytes.clone(), bytes].into()),
                fuel: fuel.clone(),
                ignores_flushes: false,
            }
        });
        Slots::open(parts.clone(), old.signer()).unwrap().install(old).unwrap();
        deaf.inspect(|&index| parts[index].ignores_flushes = true);
        fuel.set(cut);
        let mut slots = Slots::open(parts.clone(), old.signer()).unwrap();
        let mut update = || {
            slots.stage(new.as_bytes().into())?;
            slots.begin_trial()?;
            let state = Part { ignores_flushes: false, ..parts[STATE].clone() };
            state.write(0, &[2; BYTES]).and_then(|()| state.flush())?;
            if is_kept { slots.keep("good") } else { slots.roll_back("bad") }
        };
        let is_done = update().is_ok();

        parts.iter().for_each(|part| part.cut(&mut random));
        fuel.set(usize::MAX);
        let mut slots = Slots::open(parts.clone(), old.signer()).unwrap();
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
    assert_eq!(first_bad_cut(&packages, true, None), None);
    assert_eq!(first_bad_cut(&packages, false, None), None);
    for (deaf, is_kept) in [(0, true), (2, true), (STATE, false), (4, false)] {
        assert!(first_bad_cut(&packages, is_kept, Some(deaf)).is_some(), "part {deaf} needs no flush");
    }
}
