//! The loop: when to run the step, on which samples, and who gets its results.
//!
//! The alarm calls [`Control::poll`], which says when it is to be called next. The background has the loop only
//! between two polls, and only when no tick is near.

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;

use tickwell_drivers::lsm6dso::Lsm6dso;
use tickwell_tick::{
    Action, Admission, Dt, Halt, Intake, ModeRequest, Moment, Offer, Overrun, Refusal, SensorRule,
};

use crate::actuator::{Actuator, Output};
use crate::board::{Board, Engine};
use crate::history::History;
use crate::link::{Counts, ModeCode, Status, Timing};
use crate::sensor::{Sample, Sensor};
use crate::settings::{Clock, Imu, Settings, Source};

/// The longest time between polls while a sensor is read, and otherwise.
const SENSOR_POLL_NS: u64 = 1_000_000;
const IDLE_POLL_NS: u64 = 10_000_000;
/// The least, but for a release of the timer. It is what the background needs to get on with a checkpoint.
const LEAST_POLL_NS: u64 = 125_000;

/// The loop's own memory.
#[derive(Debug)]
pub struct Buffers<'a> {
    /// Room for a frame of each sensor, and then for the longest of an actuator.
    pub frames: &'a mut [u8],
    /// Room for the latest ticks.
    pub history: &'a mut [u8],
}

/// What a loop is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It runs the app on its own clock.
    Run,
    /// It runs a recording that comes over the link, and drives nothing.
    Replay,
}

/// Why a loop runs no more ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// A policy for time says so.
    Halt(Halt),
    /// The policy for faults does.
    Fault,
    /// The background does.
    Asked,
}

/// An app with its `S` sensors and `A` actuators.
pub struct Control<'a, B: Board, E, const S: usize, const A: usize> {
    /// The app.
    pub engine: E,
    settings: &'static Settings,
    board: B,
    clock: Clock,
    sensors: [Sensor<'a, B>; S],
    actuators: [Actuator; A],
    scratch: &'a mut [u8],
    intake: Intake,
    history: History<'a>,
    counts: Counts,
    ending: Option<Ending>,
    /// When the first tick was due, and when the next is expected.
    first_ns: Option<u64>,
    next_ns: u64,
    has_just_ticked: bool,
}

impl<'a, B: Board, E: Engine, const S: usize, const A: usize> Control<'a, B, E, S, A> {
    /// A loop that has yet to be polled. `engine` has its stored state, and `rule` gives that of each sensor.
    pub fn new(
        (settings, rule): (&'static Settings, impl Fn(usize) -> Option<SensorRule>),
        mut board: B,
        mut engine: E,
        Buffers { mut frames, history }: Buffers<'a>,
        role: Role,
    ) -> Self {
        let (clock, now_ns) =
            (if role == Role::Replay { Clock::Link } else { settings.clock }, board.now_ns());
        if clock != Clock::Link {
            (0..S).filter_map(rule).for_each(|rule| engine.machine().watch(rule));
            settings.actuators.iter().for_each(|actuator| engine.machine().drive(actuator.timeout_ns));
        }
        Self {
            engine,
            settings,
            board,
            clock,
            sensors: core::array::from_fn(|index| Sensor::new(&settings.sensors[index], &mut frames, now_ns)),
            actuators: core::array::from_fn(|index| Actuator::new(&settings.actuators[index])),
            scratch: frames,
            intake: Intake::new(settings.intake),
            history: History::new(history, settings.output_words),
            counts: Counts::default(),
            ending: None,
            first_ns: None,
            next_ns: 0,
            has_just_ticked: false,
        }
    }

    /// Does all that is due, and gives the time at which more will be.
    pub fn poll(&mut self) -> u64 {
        let (board, now_ns) = (self.board, self.board.now_ns());
        self.has_just_ticked = false;
        for actuator in self.actuators.iter_mut().filter(|actuator| now_ns >= actuator.due_ns()) {
            actuator.rest(board, now_ns);
        }
        let mut wake_ns = now_ns + IDLE_POLL_NS;
        if self.clock != Clock::Link && self.ending.is_none() {
            self.actuators.iter().filter_map(Actuator::deadline_ns).min().inspect(|&ns| board.guard(ns));
            match self.run(now_ns) {
                Ok(at_ns) => wake_ns = wake_ns.min(at_ns),
                Err(halt) => self.end(Ending::Halt(halt)),
            }
        }
        self.stand_down();
        self.actuators.iter().map(Actuator::due_ns).fold(wake_ns, u64::min)
    }

    fn run(&mut self, now_ns: u64) -> Result<u64, Halt> {
        let have_others_started = self.collect(now_ns)?;
        match self.clock {
            Clock::Sensor(clock) => self.follow(clock, have_others_started, now_ns),
            _ if have_others_started => self.pace(now_ns),
            _ => Ok(now_ns + SENSOR_POLL_NS),
        }
    }

    /// Takes in the latest sample of each sensor but the clock, and says whether each has given one.
    fn collect(&mut self, now_ns: u64) -> Result<bool, Halt> {
        let (machine, mut have_started) = (self.engine.machine(), true);
        for (index, sensor) in self.sensors.iter_mut().enumerate() {
            if self.clock == Clock::Sensor(index) {
                sensor.peek(self.board, now_ns).inspect(|_| machine.hear(index, now_ns));
                continue;
            }
            while let Some(sample) = sensor.peek(self.board, now_ns) {
                sensor.take(machine.input_mut());
                machine.hear(index, sample.arrival_ns);
                if !sensor.has_newer(self.board) {
                    break;
                }
            }
            have_started &= sensor.taken_ns.is_some();
        }
        machine.check_timeout(now_ns);
        machine.check_sensors(now_ns).map(|()| have_started)
    }

    /// Ticks if the timer's release has come. Its grid starts at the first call.
    fn pace(&mut self, now_ns: u64) -> Result<u64, Halt> {
        let period_ns = self.settings.period_ns;
        if self.first_ns.is_none() {
            (self.first_ns, self.next_ns) = (Some(now_ns), now_ns);
        }
        if now_ns >= self.next_ns {
            let release_ns = self.next_ns;
            if let Some(simulation) = &self.settings.simulation {
                simulation
                    .fill(self.engine.tick().wrapping_mul(period_ns), self.engine.machine().input_mut());
            }
            let time_ns = release_ns - self.first_ns.unwrap_or(release_ns);
            self.tick(time_ns, Some(release_ns), release_ns)?;
            let overruns = (self.board.now_ns() - release_ns) / period_ns;
            self.counts.overruns += overruns;
            self.next_ns += (overruns + 1) * period_ns;
            if overruns > 0 && self.settings.overrun == Overrun::Stop {
                return Err(Halt::Overrun);
            }
        }
        // Reading a sensor takes time, so none is read just before a release.
        let between_ns = self.board.now_ns() + SENSOR_POLL_NS;
        Ok(if S > 0 && between_ns + SENSOR_POLL_NS <= self.next_ns { between_ns } else { self.next_ns })
    }

    /// Ticks if the sensor that is the clock has a sample for it.
    fn follow(&mut self, clock: usize, have_others_started: bool, now_ns: u64) -> Result<u64, Halt> {
        let Settings { period_ns, sensors, .. } = *self.settings;
        let mut wake_ns = now_ns + (period_ns / 8).min(SENSOR_POLL_NS);
        if !have_others_started {
            self.pass_over_backlog(clock, now_ns);
        } else if let Some(Sample { time_ns, arrival_ns, .. }) = self.admit(clock, now_ns)? {
            self.sensors[clock].take(self.engine.machine().input_mut());
            (self.first_ns, self.next_ns) = (self.first_ns.or(Some(arrival_ns)), now_ns + period_ns);
            self.tick(time_ns, None, arrival_ns)?;
            wake_ns = match sensors[clock].device {
                // Its bus is slow, and it has no news until most of a period has passed.
                Source::Imu(imu) => now_ns + (0.75e9 / imu.rate_hz as f32) as u64,
                Source::Frames(_) => now_ns,
            };
        }
        Ok(wake_ns.max(self.board.now_ns() + LEAST_POLL_NS))
    }

    /// Leaves the newest sample of a sensor, and gives how many came before it.
    fn pass_over_backlog(&mut self, index: usize, now_ns: u64) -> u64 {
        let (sensor, mut count) = (&mut self.sensors[index], 0);
        while sensor.has_newer(self.board) && sensor.oldest.take().is_some() {
            sensor.peek(self.board, now_ns);
            count += 1;
        }
        count
    }

    /// Passes over the clock's samples until one is to run.
    fn admit(&mut self, clock: usize, now_ns: u64) -> Result<Option<Sample>, Halt> {
        // What piled up before the first tick is no fault of the loop's.
        let (is_running, overrun) = (self.first_ns.is_some(), self.settings.overrun);
        if overrun == Overrun::Skip {
            self.counts.dropped_inputs += self.pass_over_backlog(clock, now_ns) * u64::from(is_running);
        }
        let sensor = &mut self.sensors[clock];
        while let Some(sample) = sensor.oldest {
            let (stamp_ns, has_newer) =
                (sample.is_self_timed.then_some(sample.time_ns), sensor.has_newer(self.board));
            match self
                .intake
                .admit(Offer { stamp_ns, arrival_ns: Some(sample.arrival_ns), has_newer }, now_ns)
            {
                Admission::Run => return Ok(Some(sample)),
                Admission::Wait => break,
                Admission::Late if is_running && overrun == Overrun::Stop => return Err(Halt::Overrun),
                Admission::Late => self.counts.dropped_inputs += u64::from(is_running),
                Admission::Surplus => {}
            }
            sensor.oldest = None;
            if has_newer {
                sensor.peek(self.board, now_ns);
            }
        }
        Ok(None)
    }

    /// One tick on the inputs as they stand, and the actuators' part in it.
    fn tick(&mut self, time_ns: u64, release_ns: Option<u64>, due_ns: u64) -> Result<(), Halt> {
        let timing_out = self.sensors.iter().filter(|sensor| sensor.settings.starts_timeout);
        let due_ns = timing_out.filter_map(|sensor| sensor.taken_ns).fold(due_ns, u64::min);
        let now_ns = self.board.now_ns();
        self.step(Moment { time_ns, due_ns, now_ns, dt: Dt::FromTime }, release_ns)
    }

    /// One tick on a row from the link, which is as long as the machine's. Gives its entry in the history.
    pub fn feed(&mut self, time_ns: u64, row: &[u8]) -> Option<&[u8]> {
        if self.clock != Clock::Link || self.ending.is_some() {
            return None;
        }
        bytemuck::cast_slice_mut(self.engine.machine().input_mut())[..row.len()].copy_from_slice(row);
        let (tick, dt) = (*self.engine.tick(), Dt::FromTimeIfZero);
        if let Err(halt) = self.step(Moment { time_ns, due_ns: time_ns, now_ns: time_ns, dt }, None) {
            self.end(Ending::Halt(halt));
        }
        self.history.since(tick).next()
    }

    fn step(&mut self, moment: Moment, release_ns: Option<u64>) -> Result<(), Halt> {
        let (tick, start_ns) = (*self.engine.tick(), self.board.now_ns());
        let outcome = self.engine.step(moment)?;
        let (commit_ns, is_live) = (self.board.now_ns(), self.clock != Clock::Link);
        let is_interrupted = self.stand_down();
        let (machine, Moment { time_ns, due_ns, .. }) = (self.engine.machine(), moment);
        let mut must_interrupt = false;
        for actuator in self.actuators.iter_mut().filter(|_| is_live && !is_interrupted) {
            let output =
                Output { command: outcome.command, row: machine.output(), time_ns, due_ns: machine.due_ns() };
            must_interrupt |= actuator.take(self.board, output, commit_ns, self.scratch);
        }
        if must_interrupt {
            machine.interrupt(machine.motion());
        }

        let short = |ns: u64| ns.min(u32::MAX.into()) as u32;
        let release_ns = release_ns.unwrap_or(start_ns);
        let timing = Timing {
            tick,
            time_ns,
            release_ns,
            wake_ns: short(start_ns - release_ns),
            age_ns: if is_live { short(start_ns.saturating_sub(due_ns)) } else { 0 },
            step_ns: short(commit_ns - start_ns),
            output_ns: short(self.board.now_ns() - commit_ns),
            fault: outcome.rejection.map_or(0, |rejection| rejection.fault as u32 + 1),
            mode: ModeCode::new(machine.mode()),
        };
        self.history.push(&timing, machine.output());
        self.counts.add(&timing, self.settings.budget_ns);
        self.has_just_ticked = true;
        if outcome.rejection.is_some_and(|rejection| rejection.action == Action::Stop) {
            self.end(Ending::Fault);
        }
        Ok(())
    }

    /// Calls the guardian off. If it has acted, every actuator is at its safe value, and the motion is over.
    fn stand_down(&mut self) -> bool {
        let has_acted = self.board.stand_down();
        if has_acted {
            self.rest();
        }
        has_acted
    }

    fn rest(&mut self) {
        let (now_ns, machine) = (self.board.now_ns(), self.engine.machine());
        self.actuators.iter_mut().for_each(|actuator| actuator.rest(self.board, now_ns));
        machine.interrupt(machine.motion());
    }

    /// Runs no more ticks, and leaves the actuators at their safe values.
    pub fn end(&mut self, ending: Ending) {
        if let Ending::Halt(halt) = *self.ending.get_or_insert(ending) {
            self.engine.machine().halt(halt);
        }
        self.rest();
    }

    /// Changes the app's mode.
    pub fn request(&mut self, request: ModeRequest) -> Result<(), Refusal> {
        let now_ns = (self.clock != Clock::Link).then(|| self.board.now_ns());
        self.engine.machine().request(request, now_ns)
    }

    /// Why it has ended, if it has.
    pub fn ending(&self) -> Option<Ending> {
        self.ending
    }

    /// Whether the background may have the loop now, without making a tick late.
    ///
    /// One that `has_waited` through a poll which ticked gets its turn, since there never is more time than then.
    pub fn has_slack(&mut self, has_waited: bool) -> bool {
        let Settings { period_ns, pause_ns, .. } = *self.settings;
        let now_ns = self.board.now_ns();
        let is_silent = self.clock != Clock::Timer && now_ns > self.next_ns + period_ns;
        let is_idle = self.first_ns.is_none() || self.ending.is_some() || is_silent;
        is_idle || now_ns + pause_ns < self.next_ns || (has_waited && self.has_just_ticked)
    }

    /// The number and the settings of an IMU that has yet to be opened, or was lost. That takes too long for a poll.
    pub fn closed_imu(&self) -> Option<(usize, Imu)> {
        let mut sensors = self.sensors.iter().enumerate().filter(|_| self.clock != Clock::Link);
        sensors.find_map(|(index, sensor)| Some((index, sensor.closed_imu()?)))
    }

    /// Hands over such an IMU, now that it runs.
    pub fn install(&mut self, index: usize, driver: Lsm6dso<B::Bus, B>) {
        self.sensors[index].install(driver);
    }

    /// How the run stands, but for its store.
    pub fn status(&mut self) -> Status {
        let lost: u64 = self.sensors.iter().map(|sensor| sensor.lost).sum();
        let counts = Counts { dropped_inputs: self.counts.dropped_inputs + lost, ..self.counts };
        let (tick, machine) = (*self.engine.tick(), self.engine.machine());
        let (streak, depth, mode) = (machine.streak(), machine.depth() as u32, ModeCode::new(machine.mode()));
        Status { tick, streak, depth, mode, counts, ..Status::default() }
    }

    /// The [`Timing`] and the outputs of each tick from `tick` on that is still known.
    pub fn since(&self, tick: u64) -> impl Iterator<Item = &[u8]> {
        self.history.since(tick)
    }
}
