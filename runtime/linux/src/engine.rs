//! One task's plan joined to a machine. A stepper, the tick thread and a replay all step this.
//!
//! Besides the state, a [`Checkpoint`] gets all else that a later tick depends on: the held output, the streak of
//! faults, and the states that a fault could rewind to. None of it is laid out by the plan.
//! The memories of `recall` stages are too large for a checkpoint, and go beside it as regions.

use std::ops::Range;
use std::time::Duration;

use tickwell_bundle::rules::{Tensors, rules, safe_row};
use tickwell_bundle::{ModeReport, Port, Tensor};
use tickwell_plan::{Frame, Isa};
use tickwell_store::memory::Memories;
use tickwell_store::{Checkpoint, Checkpointer, Regions};
use tickwell_tick::{Action, Begun, Fault, ModeRequest, Outcome, Rejection};

use crate::bundle::{Bundle, pages};
use crate::error::{Error, ErrorKind};
use crate::io::Step;
use crate::modes::refused;
use crate::sys::memory::{Pages, touched_floats};
use crate::sys::team::Team;
use crate::tasks::{Exchange, exchanges};
use crate::trace::Marks;

pub(crate) type Machine = tickwell_tick::Machine<Pages<f32>, Tensors>;

/// Which of a checkpoint's counters is which.
pub(crate) const STREAK: usize = 0;
pub(crate) const REACH: usize = 1;
/// These hold the life cycle, for a replay. A run that resumes goes by the latch alone.
pub(crate) const LIFE: Range<usize> = 2..6;
/// Once in each direction, twice over.
const REHEARSALS: usize = 4;

pub(crate) struct Engine {
    pub(crate) bundle: Bundle,
    pub(crate) machine: Machine,
    pub(crate) memories: Memories,
    pub(crate) exchange: Exchange,
    /// Ticks since the cold start, rejected ones included. Rewinds and resets do not change it.
    pub(crate) tick: u64,
    /// Whether its state came from a store, and not from a cold start.
    pub(crate) resumed: bool,
    /// Why its last tick was rejected, if it was.
    pub(crate) rejection: Option<Rejection>,
    /// The cores that share its steps.
    pub(crate) team: Team,
    /// Whether its next checkpoint is the last of an orderly end.
    pub(crate) is_ending: bool,
    /// The latch that the store has been asked to save.
    offered_latch: u32,
    isa: Isa,
}

impl Engine {
    pub(crate) fn new(bundle: &Bundle) -> Result<Self, Error> {
        Self::with_isa(bundle, bundle.0.isa)
    }

    /// One for each task of an app, joined to each other.
    pub(crate) fn for_tasks(bundle: &Bundle) -> Result<Vec<Self>, Error> {
        let tasks = bundle.tasks().iter().zip(exchanges(bundle.app()));
        let engine = |(task, exchange)| {
            let mut engine = Self { exchange, ..Self::new(task)? };
            bundle.app().modes.iter().for_each(|_| engine.start_from_rest(0, false));
            Ok(engine)
        };
        tasks.map(engine).collect()
    }

    pub(crate) fn with_isa(bundle: &Bundle, isa: Isa) -> Result<Self, Error> {
        let rules = rules(bundle.app(), bundle.0.plan.sizes())?;
        let memory = pages(rules.floats(), "state ring and scratch")?;
        let safe = safe_row(&bundle.0.app, bundle.output_len())?;
        let machine = Machine::new(memory, rules, isa, &bundle.0.initial_state, &safe);
        let memories = Memories::new(&bundle.0.app.memories, isa).map_err(|error| {
            Error::new(
                ErrorKind::System,
                format!("no room for the `recall` stages: {error}; lower their `capacity`"),
            )
        })?;
        Ok(Self {
            bundle: bundle.clone(),
            machine,
            memories,
            exchange: Exchange::default(),
            tick: 0,
            resumed: false,
            rejection: None,
            team: Team::alone(),
            is_ending: false,
            offered_latch: 0,
            isa,
        })
    }

    /// Says that the app drives an actuator with this timeout. Only the main task can be too late for it. Any other
    /// starts again from rest when its readers have had its safe values.
    pub(crate) fn drive(&mut self, timeout_ns: u64) {
        self.machine.drive(if self.exchange.task == 0 { timeout_ns } else { u64::MAX });
    }

    /// Starts a task of an app that has a life cycle, from a store that holds this `latch`.
    pub(crate) fn start_from_rest(&mut self, latch: u64, is_damaged: bool) {
        if self.exchange.task > 0 {
            return self.drive(u64::MAX);
        }
        let has_same_guards = (latch >> 32) as u32 == guards_id(&self.bundle);
        let latch = if has_same_guards { latch as u32 } else { tickwell_tick::without_guard(latch as u32) };
        self.machine.resume_latch(latch, is_damaged);
    }

    /// Changes the mode, for a caller whose next tick comes at once.
    pub(crate) fn request(&mut self, request: ModeRequest) -> Result<(), Error> {
        let answer = self.machine.request(request, None);
        answer.map_err(|refusal| refused(self.bundle.app(), request, refusal, self.machine.mode()))
    }

    pub(crate) fn mode_report(&self) -> Option<ModeReport> {
        Some(self.bundle.app().modes.as_ref()?.report(self.machine.mode()?))
    }

    /// Runs the plan on the calling thread without changing anything.
    pub(crate) fn warm_up(&mut self) {
        for _ in 0..REHEARSALS {
            let run = |frame: Frame<'_>| {
                self.bundle.0.plan.run_asking((self.isa, &self.team), frame, &mut self.memories)
            };
            self.team.step(|| self.machine.rehearse(run));
        }
    }

    #[inline]
    pub(crate) fn set_input(&mut self, row: &[f32]) {
        copy_ports(self.bundle.inputs(), row, self.machine.input_mut());
    }

    /// The rest of a tick that has begun. `marks` times its spans.
    #[inline]
    pub(crate) fn finish_tick(
        &mut self,
        time_ns: u64,
        begun: Begun,
        marks: Option<&mut Marks>,
    ) -> (Step, Outcome) {
        self.finish_tick_on(None, time_ns, begun, marks)
    }

    /// The same, where a row that is `lent` stands for the machine's input.
    #[inline]
    pub(crate) fn finish_tick_on(
        &mut self,
        lent: Option<&[f32]>,
        time_ns: u64,
        begun: Begun,
        mut marks: Option<&mut Marks>,
    ) -> (Step, Outcome) {
        marks.iter_mut().for_each(|marks| marks.begin());
        let plan = &self.bundle.0.plan;
        let run = |frame: Frame<'_>| match &mut marks {
            Some(marks) => marks.run(plan, (self.isa, &self.team), frame, &mut self.memories, self.tick),
            None => plan.run_asking((self.isa, &self.team), frame, &mut self.memories),
        };
        let outcome = self.team.step(|| self.machine.finish_on(lent, begun, run));
        self.memories.conclude(outcome.rejection.is_none());
        self.exchange.conclude(self.machine.output(), self.tick, outcome.result);
        marks.into_iter().for_each(Marks::end);
        let step = Step {
            tick: self.tick,
            time: Duration::from_nanos(time_ns),
            fault: outcome.rejection.map(|rejection| rejection.fault),
            stop: outcome.rejection.is_some_and(|rejection| rejection.action == Action::Stop),
            mode: self.machine.mode().map(|status| status.mode),
        };
        self.rejection = outcome.rejection;
        self.tick = self.tick.saturating_add(1);
        (step, outcome)
    }

    /// Replaces the state with a row of it, and forgets the history.
    pub(crate) fn set_state(&mut self, row: &[f32]) {
        self.machine.replace(|state| copy_ports(self.bundle.state(), row, state));
    }

    fn rewind_ticks(&self) -> usize {
        self.bundle.0.app.fault.rewind_ticks as usize
    }

    /// The loop's own tensors in a stored checkpoint, which lie end to end.
    pub(crate) fn extra(&self) -> Vec<Tensor> {
        let held = self.bundle.outputs().iter().map(|port| (port, "held", 1));
        let history = self.bundle.state().iter().map(|port| (port, "history", self.rewind_ticks()));
        let extra = held.chain(history).filter(|&(.., rows)| rows > 0).map(|(port, kind, rows)| {
            // Each row is padded to whole words, as it is in memory.
            let shape = [rows, port.word_count() * size_of::<f32>() / port.dtype.bytes()];
            Tensor::new(format!("{kind}/{}", port.name), port.dtype, &shape)
        });
        extra.chain(self.exchange.saved()).collect()
    }

    /// How many of their words a tick depends on. The rest are about other tasks, and no part of a flight record.
    pub(crate) fn own_extra(&self) -> usize {
        words(self.bundle.outputs()) + self.rewind_ticks() * words(self.bundle.state())
    }

    /// A new checkpoint of the present.
    pub(crate) fn checkpoint(&self) -> Checkpoint {
        let (state, extra) = (touched_floats(self.bundle.state_len()), touched_floats(self.own_extra()));
        let mut checkpoint = Checkpoint { state, extra, ..Checkpoint::default() };
        self.save(&mut checkpoint);
        checkpoint
    }

    /// Fills a checkpoint of at least the size that [`checkpoint`](Self::checkpoint) makes.
    pub(crate) fn save(&self, checkpoint: &mut Checkpoint) {
        fill(&self.bundle, &self.machine, &self.exchange, self.tick, checkpoint);
    }

    /// What a store takes: the regions, and the means to fill a checkpoint of the same moment.
    #[inline]
    pub(crate) fn saving(&mut self) -> (&mut Regions, impl FnMut(&mut Checkpoint)) {
        (&mut self.memories.regions, |checkpoint: &mut Checkpoint| {
            fill(&self.bundle, &self.machine, &self.exchange, self.tick, checkpoint);
            checkpoint.latch = match self.machine.latch(self.is_ending) {
                0 => 0,
                latch => u64::from(guards_id(&self.bundle)) << 32 | u64::from(latch),
            };
        })
    }

    #[inline]
    pub(crate) fn offer(&mut self, checkpointer: &mut Checkpointer) {
        let latch = self.machine.latch(false);
        if std::mem::replace(&mut self.offered_latch, latch) != latch {
            checkpointer.hurry();
        }
        let (regions, fill) = self.saving();
        checkpointer.offer(regions, fill);
    }

    /// Continues from a checkpoint.
    pub(crate) fn restore(&mut self, checkpoint: &Checkpoint) {
        let (bundle, rewind_ticks) = (&self.bundle, self.rewind_ticks());
        let (held, history) = checkpoint.extra.split_at(words(bundle.outputs()));
        let write_state = |age: usize, state: &mut [f32]| match age {
            0 => copy_ports(bundle.state(), &checkpoint.state, state),
            _ => unpack(bundle.state(), history, rewind_ticks, age - 1, state),
        };
        let reach = checkpoint.counters[REACH].min(rewind_ticks as u64) as usize;
        self.machine.replace(|state| write_state(reach, state));
        (0..reach).rev().for_each(|age| self.machine.push(|state| write_state(age, state)));
        let streak = checkpoint.counters[STREAK].try_into().unwrap_or(u32::MAX);
        self.machine.restore_health(streak, |output| unpack(bundle.outputs(), held, 1, 0, output));
        self.tick = checkpoint.tick;
    }
}

fn fill(bundle: &Bundle, machine: &Machine, exchange: &Exchange, tick: u64, checkpoint: &mut Checkpoint) {
    checkpoint.tick = tick;
    checkpoint.counters[STREAK] = machine.streak().into();
    checkpoint.counters[REACH] = machine.reach() as u64;
    checkpoint.counters[LIFE].copy_from_slice(&machine.life_words());
    copy_ports(bundle.state(), machine.state(), &mut checkpoint.state);
    let mut rest = &mut checkpoint.extra[..];
    let mut put = |port: &Port, row: Option<&[f32]>| {
        let part = rest.split_off_mut(..port.words().len()).expect("the checkpoint was made for this engine");
        match row {
            Some(row) => part.copy_from_slice(&row[port.words()]),
            None => part.fill(0.0),
        }
    };
    bundle.outputs().iter().for_each(|port| put(port, Some(machine.held())));
    for port in bundle.state() {
        for age in 1..=bundle.0.app.fault.rewind_ticks as usize {
            put(port, machine.past(age).filter(|_| age <= machine.reach()));
        }
    }
    exchange.save([tick, machine.streak().into(), machine.reach() as u64], rest);
}

fn guards_id(bundle: &Bundle) -> u32 {
    bundle.app().modes.as_ref().map_or(0, tickwell_bundle::Modes::guards_id)
}

/// How many words `ports` take together.
fn words(ports: &[Port]) -> usize {
    ports.iter().map(|port| port.word_count()).sum()
}

/// Copies each port from one row to another, and leaves the gaps alone.
#[inline]
fn copy_ports(ports: &[Port], from: &[f32], to: &mut [f32]) {
    ports.iter().map(Port::words).for_each(|words| to[words.clone()].copy_from_slice(&from[words]));
}

/// Fills `row` from `packed`, which has `copies` of the first port, then as many of the next, and so on.
fn unpack(ports: &[Port], mut packed: &[f32], copies: usize, copy: usize, row: &mut [f32]) {
    for range in ports.iter().map(Port::words) {
        let len = range.len();
        row[range].copy_from_slice(&packed[copy * len..][..len]);
        packed = &packed[copies * len..];
    }
}

/// Words a rejection, with the tensor and value to blame.
pub(crate) fn describe(bundle: &Bundle, &Rejection { fault, culprit, .. }: &Rejection) -> String {
    let Some(culprit) = culprit else { return fault.to_string() };
    let ports = match fault {
        Fault::StateNotFinite | Fault::StateOutOfRange => bundle.state(),
        Fault::OutputNotFinite | Fault::OutputOutOfRange => bundle.outputs(),
        _ => bundle.inputs(),
    };
    let name = ports[culprit.tensor].name();
    match fault {
        Fault::SensorStale => format!("{fault} (that of {name})"),
        _ => format!("{fault} ({name}[{}] is {})", culprit.element, culprit.value),
    }
}
