//! The supervisor: one loop that keeps the right app running.
//!
//! | Seen | Done |
//! |---|---|
//! | No runtime | Finish what an update left, and start the active slot |
//! | It ended | Start it again, after a pause that grows; in a trial, roll back first |
//! | It waits for a topic, a bus or a line | Let it; in a trial, roll back after a while |
//! | Its ticks have stopped otherwise | Leave it to the watchdog; kill it if there is none, or if that does nothing |
//! | The app has forgotten something | Erase that from the state that a rollback would bring back |
//! | A trial has lasted | Keep the update, or roll back as soon as the app is disarmed |
//!
//! Once the loop runs, no error ends it.

mod child;
mod helper;
mod interlock;
mod link;
mod orders;
mod trial;
mod watchdog;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tickwell_runtime::Mode;

use self::child::{Child, Liveness, STORE_IS_HELD, is_store_held, wait_for_store};
use self::helper::Helper;
use self::interlock::Asker;
use self::link::Order;
pub use self::trial::judge;
use self::watchdog::Watchdog;
use crate::console::say;
use crate::error::refusal;
use crate::process::now;
use crate::runtime::{Job, Task};
use crate::site::Site;
use crate::update::{Area, Overview, Phase, Slots, Terms, slot_name};

const LOOK: Duration = Duration::from_millis(50);
const HEALTH_INTERVAL: Duration = Duration::from_secs(5);
const FIRST_HEALTH: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long an app may take over its self-test, or to reach its first tick.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// A board that is left in a replay goes back to its sensors after this long.
const FEED_TIMEOUT: Duration = Duration::from_secs(30);

struct Supervisor {
    site: Site,
    slots: Slots,
    watchdog: Arc<Watchdog>,
    child: Option<Child>,
    /// The terms of the update that is running, if one is.
    trial: Option<Terms>,
    /// Why it has failed its trial, while it is still armed.
    failure: Option<String>,
    /// The mode of an app that was held and replaced, which each app starts in until one has been armed.
    rest: Option<Mode>,
    /// Whether the fleet has replaced an app that drove nothing, or the board has started in the middle of an update;
    /// and no app that drives actuators has been armed since.
    is_unattended: bool,
    /// Checking both slots takes time, so it is done once after each change.
    overview: Option<Overview>,
    /// Why no app runs.
    trouble: String,
    pause: Duration,
    start_at: Duration,
    health_at: Duration,
    fed_at: Duration,
    is_hang_reported: bool,
}

pub(super) fn run(site: Site) -> io::Result<()> {
    let is_stopping = Arc::new(AtomicBool::new(false));
    for signal in tickwell_runtime::stop_signals() {
        signal_hook::flag::register(signal, is_stopping.clone())?;
    }
    say!("firmware {} on {}", env!("CARGO_PKG_VERSION"), site.settings.board);
    // A worn card turns read-only, and can still run its app.
    let open = |path| Area::open(path, true).or_else(|_| Area::open(path, false));
    let [choice, a, b, state, undo] = site.parts.each_ref().map(|path| open(path));
    let (orders, ordered) = mpsc::channel();
    let b = b?;
    link::start(&site, b.limit(), orders.clone())?;
    let mut supervisor =
        Supervisor::new(Slots::open([choice?, a?, b, state?, undo?], site.settings.key)?, site);
    let mut helpers = Helper::all(&supervisor.site);
    while !is_stopping.load(Ordering::Relaxed) {
        supervisor.look();
        helpers.iter_mut().for_each(Helper::keep_running);
        if let Ok(Order { request, body, answer }) = ordered.recv_timeout(LOOK) {
            let _ = answer.send(supervisor.carry_out(request, body));
        }
    }
    supervisor.stop();
    supervisor.watchdog.disarm();
    supervisor.site.socket.iter().for_each(|socket| _ = std::fs::remove_file(socket));
    say!("stopped");
    Ok(())
}

impl Supervisor {
    fn new(mut slots: Slots, site: Site) -> Self {
        match slots.mend() {
            Ok(false) => {}
            Ok(true) => say!("warning: the choice of slot was lost, and is now slot A"),
            Err(error) => say!("warning: cannot mend the choice of slot: {error}"),
        }
        // The update itself may be why the board has started again.
        let is_unattended = slots.phase() != Phase::Settled;
        Self {
            watchdog: Arc::new(Watchdog::new(&site.settings)),
            site,
            slots,
            child: None,
            trial: None,
            failure: None,
            rest: None,
            is_unattended,
            overview: None,
            trouble: String::new(),
            pause: FIRST_PAUSE,
            start_at: Duration::ZERO,
            health_at: now() + FIRST_HEALTH,
            fed_at: Duration::ZERO,
            is_hang_reported: false,
        }
    }

    fn look(&mut self) {
        if let Some(why) = self.check_child() {
            self.child = None;
            match self.trial {
                Some(_) => self.roll_back(&why),
                None => self.postpone(why),
            }
        }
        self.judge();
        if self.slots.phase() == Phase::Staged {
            self.try_update();
        }
        if self.child.is_none() && now() >= self.start_at {
            self.start_active(Task::Run);
        }
        if now() >= self.health_at {
            say!("health: {}", self.health());
            if let Err(error) = self.slots.carry_erasures() {
                say!("warning: what the app has forgotten is not yet erased from its copy: {error}");
            }
            self.health_at = now() + HEALTH_INTERVAL;
        }
    }

    fn health(&self) -> String {
        self.child
            .as_ref()
            .map_or(format!("no app runs: {}", self.trouble), |child| child.liveness().health())
    }

    /// Why the runtime is gone, if it is.
    fn check_child(&mut self) -> Option<String> {
        let child = self.child.as_mut()?;
        if let Some(ending) = child.ending() {
            return Some(ending.err().unwrap_or("the run ended".into()));
        }
        let (liveness, hang) =
            (child.liveness(), Duration::from_secs(self.site.settings.hang_seconds.into()));
        if let Some(now) = liveness.status.mode.as_ref().filter(|_| child.task != Task::Replay) {
            self.rest = self.rest.filter(|_| !now.mode.is_armed()).map(|_| now.mode);
            self.is_unattended &= !(liveness.drives_actuators && now.mode.is_armed());
        }
        let is_alive = liveness.alive_at.is_some_and(|at| now().saturating_sub(at) <= hang / 2);
        let since = if self.trial.is_some() { liveness.working_at } else { liveness.alive_at };
        let since = since.or(liveness.first_tick_at);
        let silence = now().saturating_sub(since.unwrap_or(child.started_at));
        let (is_armed, was_reported) = (self.watchdog.is_armed(), self.is_hang_reported);
        self.is_hang_reported = is_armed && !is_alive && silence > hang / 2;
        if self.is_hang_reported && !was_reported {
            say!("ticks have stopped, so the watchdog is not being fed");
        }
        let timeout = since.map_or(START_TIMEOUT, |_| if is_armed { 3 * hang } else { hang });
        if silence > timeout {
            child.kill();
            return Some(format!("there was no tick for {} s", timeout.as_secs()));
        }
        if since.is_some() && now() - child.started_at > LONGEST_PAUSE {
            self.pause = FIRST_PAUSE;
        }
        if child.task == Task::Replay && now() - self.fed_at > FEED_TIMEOUT {
            say!("the link has stopped feeding the app");
            self.stop();
        }
        None
    }

    fn postpone(&mut self, why: String) {
        // The health line repeats it.
        if why != self.trouble || self.pause < LONGEST_PAUSE {
            say!("{why}; starting again in {:.1} s", self.pause.as_secs_f64());
        }
        (self.trouble, self.start_at) = (why, now() + self.pause);
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
    }

    fn job(&self, slot: usize, task: Task) -> Job {
        let Site { settings, scratch, .. } = &self.site;
        let (slot, state) = (self.site.slot(slot).into(), self.site.state().into());
        // A recording drives nothing, and must give what it gives on a workstation.
        let (rest, is_unattended) = (self.rest.filter(|_| task != Task::Replay), self.is_unattended);
        Job { slot, key: settings.key, state, scratch: scratch.clone(), task, rest, is_unattended }
    }

    fn start(&mut self, slot: usize, task: Task) -> io::Result<()> {
        let origin = self.site.origin.take();
        self.child = Some(Child::start(&self.job(slot, task), self.watchdog.clone(), origin)?);
        Ok(())
    }

    fn stop(&mut self) {
        if let Some(child) = self.child.take() {
            self.rest = child.held_in.or(self.rest);
            child.stop();
            self.watchdog.feed_if_armed();
        }
    }

    /// Takes a step of an update, which may take the disk some time.
    fn change(&mut self, step: impl FnOnce(&mut Slots) -> io::Result<()>) -> io::Result<()> {
        self.overview = None;
        if self.child.is_some() {
            return step(&mut self.slots);
        }
        wait_for_store(self.site.state())?;
        step(&mut self.slots).inspect(|()| self.watchdog.feed_if_armed())
    }

    fn start_active(&mut self, task: Task) {
        // A runtime that cannot open the store does without it for the whole of its run.
        if task != Task::Replay && is_store_held(self.site.state()) {
            return self.postpone(STORE_IS_HELD.into());
        }
        if self.slots.phase() == Phase::Trial {
            self.roll_back("its trial was cut short by a reset, a power cut or a stop");
        }
        let task =
            if self.slots.phase() == Phase::Trial && task != Task::Replay { Task::Unstored } else { task };
        if let Err(error) = self.usable_slot().and_then(|slot| self.start(slot, task)) {
            self.postpone(error.to_string());
        }
    }

    /// The active slot or, if that is damaged, the app that was active before it.
    fn usable_slot(&mut self) -> io::Result<usize> {
        let (active, idle) = (self.slots.active(), self.slots.idle());
        let damage = match self.slots.package(active) {
            Ok(package) => {
                say!("starting {} in slot {}", package.id(), slot_name(active));
                return Ok(active);
            }
            Err(error) => format!("slot {} is unusable ({error})", slot_name(active)),
        };
        if self.slots.phase() != Phase::Settled || self.slots.package(idle).is_err() {
            return Err(refusal(format!(
                "{damage}, and there is no other app; send one with `tickwell image update`"
            )));
        }
        say!("warning: {damage}; falling back to slot {}", slot_name(idle));
        self.change(Slots::fall_back).unwrap_or_else(|error| say!("warning: {error}"));
        Ok(idle)
    }

    /// The old app runs on until the new one has passed its self-test.
    fn try_update(&mut self) {
        let idle = self.slots.idle();
        let mut attempt = || {
            let package =
                self.slots.package(idle).map_err(|error| format!("its slot is unusable ({error})"))?;
            say!("trying the update {} in slot {}", package.id(), slot_name(idle));
            self.self_test(idle).map_err(|why| format!("its self-test failed: {why}"))?;
            self.hold(Asker::Local)?;
            self.stop();
            self.change(Slots::begin_trial)
                .and_then(|()| self.start(idle, Task::Trial))
                .map_err(|error| error.to_string())?;
            self.trial = Some(package.terms());
            // So that nobody is told of a trial that cannot start.
            self.child
                .as_mut()
                .and_then(|child| child.wait(START_TIMEOUT, Liveness::has_started))
                .unwrap_or(Ok(()))
        };
        if let Err(why) = attempt() {
            self.roll_back(&why);
            self.release();
        }
        // If the disk takes no writes, the update stays where it is until the board next starts.
        self.slots.ignore_staged();
    }

    fn self_test(&self, slot: usize) -> Result<(), String> {
        let started = Child::start(&self.job(slot, Task::SelfTest), self.watchdog.clone(), None);
        let mut child = started.map_err(|error| error.to_string())?;
        child.wait(START_TIMEOUT, |_| false).unwrap_or_else(|| {
            child.kill();
            Err(format!("it took over {} s", START_TIMEOUT.as_secs()))
        })
    }

    fn judge(&mut self) {
        let Some((terms, child)) = self.trial.as_ref().zip(self.child.as_ref()) else { return };
        let verdict = self.failure.clone().map(Err).or_else(|| trial::verdict(terms, &child.liveness()));
        let Some(verdict) = verdict else { return };
        let keep = |why: String| {
            self.change(|slots| slots.keep(&why)).map(|()| why).map_err(|error| error.to_string())
        };
        match verdict.and_then(keep) {
            Ok(why) => {
                say!("the update is kept: {why}");
                self.trial = None;
            }
            Err(why) if self.hold(Asker::Local).is_ok() => self.roll_back(&why),
            Err(why) => {
                if self.failure.replace(why.clone()).is_none() {
                    say!("the update has failed ({why}), and is rolled back once it is disarmed");
                }
            }
        }
    }

    fn roll_back(&mut self, why: &str) {
        self.failure = None;
        if self.trial.take().is_some() {
            self.stop();
        }
        match self.change(|slots| slots.roll_back(why)) {
            Ok(()) => say!("the update is rolled back: {why}"),
            Err(error) => say!("warning: the update failed ({why}), and cannot be rolled back: {error}"),
        }
    }
}
