//! A bundle's plan joined to a machine. A stepper, the tick thread and a replay all step this.
//!
//! Besides the state, a [`Checkpoint`] gets all else that a later tick depends on: the held output, the streak of
//! faults, and the states that a fault could rewind to. None of it is laid out by the plan.
//! The memories of `recall` stages are too large for a cut, and go beside it as regions.

use std::time::Duration;

use tickwell_plan::Isa;
use tickwell_store::memory::{self, Memories};
use tickwell_store::{Checkpoint, Checkpointer, Regions, Schema, Store, StoreReport};
use tickwell_tick::{Action, Fault, Machine, Rejection};

use crate::bundle::{copy_ports, elements, pages};
use crate::rules::{Limits, rules, safe_row};
use crate::sys::memory::{Pages, touched_floats};
use crate::trace::Marks;
use crate::{Bundle, Error, ErrorKind, Port, Step};

/// Which of a cut's counters is which.
pub(crate) const STREAK: usize = 0;
pub(crate) const REACH: usize = 1;
/// The NaN that stands in a row for the values of a stale sensor.
pub(crate) const STALE: f32 = f32::from_bits(0x7fc5_7a1e);
/// Once in each direction, twice over.
const REHEARSALS: usize = 4;

pub(crate) struct Engine {
    pub(crate) bundle: Bundle,
    pub(crate) machine: Machine<Pages<f32>, Limits>,
    pub(crate) memories: Memories,
    /// Ticks since the cold start, rejected ones included. Rewinds and resets do not change it.
    pub(crate) tick: u64,
    /// Whether its state came from a store, and not from a cold start.
    pub(crate) resumed: bool,
    isa: Isa,
}

impl Engine {
    pub(crate) fn new(bundle: &Bundle) -> Result<Self, Error> {
        Self::with_isa(bundle, bundle.0.isa)
    }

    pub(crate) fn with_isa(bundle: &Bundle, isa: Isa) -> Result<Self, Error> {
        let rules = rules(bundle);
        let memory = pages(rules.floats(), "state ring and scratch")?;
        let safe = safe_row(&bundle.0.app, bundle.output_len());
        let machine = Machine::new(memory, rules, isa, &bundle.0.initial_state, &safe);
        let memories = Memories::new(&bundle.0.app.memories, isa).map_err(|error| {
            Error::new(
                ErrorKind::System,
                format!("no room for the `recall` stages: {error}; lower their `capacity`"),
            )
        })?;
        Ok(Self { bundle: bundle.clone(), machine, memories, tick: 0, resumed: false, isa })
    }

    /// Runs the plan on the calling thread without changing anything.
    pub(crate) fn warm_up(&mut self) {
        for _ in 0..REHEARSALS {
            self.machine.rehearse(|frame| self.bundle.0.plan.run_asking(self.isa, frame, &mut self.memories));
        }
    }

    #[inline]
    pub(crate) fn set_input(&mut self, row: &[f32]) {
        copy_ports(self.bundle.inputs(), row, self.machine.input_mut());
    }

    /// One tick, on the input last set.
    #[inline]
    pub(crate) fn step(&mut self, time: Duration) -> (Step, Option<Rejection>) {
        self.step_marked(time, None)
    }

    /// The same, and has `marks` time its spans.
    #[inline]
    pub(crate) fn step_marked(
        &mut self,
        time: Duration,
        mut marks: Option<&mut Marks>,
    ) -> (Step, Option<Rejection>) {
        marks.iter_mut().for_each(|marks| marks.begin());
        let plan = &self.bundle.0.plan;
        let rejection = self
            .machine
            .step(|frame| match &mut marks {
                Some(marks) => marks.run(plan, self.isa, frame, &mut self.memories, self.tick),
                None => plan.run_asking(self.isa, frame, &mut self.memories),
            })
            .err();
        self.memories.conclude(rejection.is_none());
        marks.into_iter().for_each(Marks::end);
        let rejection = rejection.map(|rejection| match (rejection.fault, rejection.culprit) {
            (Fault::InputNotFinite, Some((_, value))) if value.to_bits() == STALE.to_bits() => {
                Rejection { fault: Fault::SensorStale, ..rejection }
            }
            _ => rejection,
        });
        let step = Step {
            tick: self.tick,
            time,
            fault: rejection.map(|rejection| rejection.fault),
            stop: rejection.is_some_and(|rejection| rejection.action == Action::Stop),
        };
        self.tick = self.tick.saturating_add(1);
        (step, rejection)
    }

    /// Replaces the state with a row of it, and forgets the history.
    pub(crate) fn set_state(&mut self, row: &[f32]) {
        self.machine.replace(|state| copy_ports(self.bundle.state(), row, state));
    }

    fn rewind_ticks(&self) -> usize {
        self.bundle.0.app.fault.rewind_ticks as usize
    }

    /// What a store needs to know about this engine's cuts.
    pub(crate) fn schema(&self) -> Schema {
        let held = self.bundle.outputs().iter().map(|port| (port, "held", 1));
        let history = self.bundle.state().iter().map(|port| (port, "history", self.rewind_ticks()));
        let mut end = 0;
        let extra = held.chain(history).filter(|&(.., rows)| rows > 0).map(|(port, kind, rows)| {
            let (name, shape) = (format!("{kind}/{}", port.name()), vec![rows, port.range().len()]);
            let extra = Port::new(name, port.dtype(), &shape, end);
            end += extra.elements();
            extra
        });
        Schema {
            app: self.bundle.name().to_owned(),
            model: self.bundle.0.app.model_id.to_string(),
            state: self.bundle.state().to_vec(),
            extra: extra.collect(),
            regions: memory::specs(&self.bundle.0.app.memories),
        }
    }

    /// A new cut of the present.
    pub(crate) fn cut(&self) -> Checkpoint {
        let extra = elements(self.bundle.outputs()) + self.rewind_ticks() * elements(self.bundle.state());
        let (state, extra) = (touched_floats(self.bundle.state_len()), touched_floats(extra));
        let mut cut = Checkpoint { tick: 0, counters: Default::default(), state, extra };
        self.save(&mut cut);
        cut
    }

    /// Fills a cut of the size that [`cut`](Self::cut) makes.
    pub(crate) fn save(&self, cut: &mut Checkpoint) {
        fill(&self.bundle, &self.machine, self.tick, cut);
    }

    /// What a store takes: the regions, and the means to fill a cut of the same moment.
    #[inline]
    pub(crate) fn saving(&mut self) -> (&mut Regions, impl FnOnce(&mut Checkpoint)) {
        (&mut self.memories.regions, |cut: &mut Checkpoint| fill(&self.bundle, &self.machine, self.tick, cut))
    }

    #[inline]
    pub(crate) fn offer(&mut self, tap: &mut Checkpointer) {
        let (regions, fill) = self.saving();
        tap.offer(regions, fill);
    }

    /// Takes the last checkpoint, and closes the store.
    pub(crate) fn finish(&mut self, store: Store, tap: Checkpointer) -> StoreReport {
        let (regions, fill) = self.saving();
        store.finish(tap, regions, fill)
    }

    /// Continues from a cut.
    pub(crate) fn restore(&mut self, cut: &Checkpoint) {
        let (bundle, rewind_ticks) = (&self.bundle, self.rewind_ticks());
        let (held, history) = cut.extra.split_at(elements(bundle.outputs()));
        let write_state = |age: usize, state: &mut [f32]| match age {
            0 => copy_ports(bundle.state(), &cut.state, state),
            _ => unpack(bundle.state(), history, rewind_ticks, age - 1, state),
        };
        let reach = cut.counters[REACH].min(rewind_ticks as u64) as usize;
        self.machine.replace(|state| write_state(reach, state));
        (0..reach).rev().for_each(|age| self.machine.push(|state| write_state(age, state)));
        let streak = cut.counters[STREAK].try_into().unwrap_or(u32::MAX);
        self.machine.restore_health(streak, |output| unpack(bundle.outputs(), held, 1, 0, output));
        self.tick = cut.tick;
    }
}

fn fill(bundle: &Bundle, machine: &Machine<Pages<f32>, Limits>, tick: u64, cut: &mut Checkpoint) {
    cut.tick = tick;
    cut.counters[STREAK] = machine.streak().into();
    cut.counters[REACH] = machine.reach() as u64;
    copy_ports(bundle.state(), machine.state(), &mut cut.state);
    let mut rest = &mut cut.extra[..];
    let mut put = |port: &Port, row: Option<&[f32]>| {
        let part = rest.split_off_mut(..port.range().len()).expect("the cut was made for this engine");
        match row {
            Some(row) => part.copy_from_slice(&row[port.range()]),
            None => part.fill(0.0),
        }
    };
    bundle.outputs().iter().for_each(|port| put(port, Some(machine.held())));
    for port in bundle.state() {
        for age in 1..=bundle.0.app.fault.rewind_ticks as usize {
            put(port, machine.past(age).filter(|_| age <= machine.reach()));
        }
    }
}

/// Fills `row` from `packed`, which has `copies` of the first port, then as many of the next, and so on.
pub(crate) fn unpack(ports: &[Port], mut packed: &[f32], copies: usize, copy: usize, row: &mut [f32]) {
    for range in ports.iter().map(Port::range) {
        let len = range.len();
        row[range].copy_from_slice(&packed[copy * len..][..len]);
        packed = &packed[copies * len..];
    }
}

/// Words a rejection, with the tensor and value to blame.
pub(crate) fn describe(bundle: &Bundle, rejection: &Rejection) -> String {
    let ports = match rejection.fault {
        Fault::InputNotFinite | Fault::InputOutOfRange | Fault::SensorStale => bundle.inputs(),
        Fault::OutputNotFinite => bundle.outputs(),
        _ => bundle.state(),
    };
    let culprit = rejection.culprit.and_then(|(at, value)| {
        let port = ports.iter().find(|port| port.range().contains(&at))?;
        Some(match rejection.fault {
            Fault::SensorStale => format!(" (that of {})", port.name()),
            _ => format!(" ({}[{}] is {value:?})", port.name(), at - port.range().start),
        })
    });
    format!("{}{}", rejection.fault, culprit.unwrap_or_default())
}
