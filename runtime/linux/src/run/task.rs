//! One task of a run, before its first tick: its thread, its files, and how its sensors are taken.

use tickwell_bundle::Port;
use tickwell_bundle::devices::is_measured;
use tickwell_bundle::rules::sensor_rule;
use tickwell_tick::{Dt, IntakeRules, OnStale, Overrun};

use super::cadence::Cadence;
use super::inputs::{Feeding, Inputs, Source};
use super::pumps::{Feed, Output};
use super::report;
use super::schedule::{SampleWait, Timer};
use super::thread::{Guards, TickThread};
use super::tick::Ticker;
use crate::error::{Error, ErrorKind};
use crate::io::Sensor;
use crate::options::{CAMERA_PRIORITY, SENSOR_PRIORITY};
use crate::queue::End;
use crate::summary::Summary;
use crate::tasks::thinning;
use crate::{record, trace};

/// How many samples of a live sensor may wait at a release. The second absorbs jitter; more would only
/// add latency.
const LIVE_BACKLOG: usize = 2;

pub(super) struct Task {
    pub(super) thread: TickThread,
    /// What is known before the first tick.
    pub(super) start: Summary,
    pub(super) ticker: Box<Ticker>,
    /// The sink's end of its outputs, if the sink is to have them.
    pub(super) outputs: Option<End<Output>>,
    pub(super) record: Option<record::Writer>,
    pub(super) trace: Option<trace::Plan>,
    /// Each of its sensors, with its queue.
    pub(super) feeds: Vec<(Feed, Box<dyn Sensor>)>,
}

impl Task {
    fn is_main(&self) -> bool {
        self.ticker.engine.exchange.task == 0
    }

    /// The shortest timeout of the actuators, if its outputs go straight to them.
    fn timeout_ns(&self) -> Option<u64> {
        self.ticker.engine.machine.timeout_ns().filter(|_| self.is_main())
    }

    /// Settles whether it takes turns with the other tasks. If it does, only the main task keeps to a timer.
    pub(super) fn set_turns(&mut self, takes_turns: bool) {
        if !takes_turns {
            self.ticker.engine.exchange.set_free();
        } else if !self.is_main() {
            self.ticker.timer = None;
        }
    }

    /// Has one sensor fill all its inputs.
    pub(super) fn feed(&mut self, sensor: Box<dyn Sensor>) {
        let (is_main, is_live, timeout_ns) = (self.is_main(), sensor.is_live(), self.timeout_ns());
        let ticker = &mut *self.ticker;
        let (bundle, app) = (&ticker.engine.bundle, ticker.engine.bundle.app());
        let (mut feed, samples) = Feed::new(bundle, &sensor);
        let may_age =
            !is_live && timeout_ns.is_some() && ticker.timer.is_none() && sensor.origin().arrival.is_some();
        let period_ns = app.least_period_ns().filter(|_| may_age);
        (feed.drops, feed.limit) = (is_live, if may_age { u64::MAX } else { ticker.limit });
        feed.thinning = (!is_main && !is_live).then(|| thinning(app));
        let own = bundle.inputs().iter().filter(|port| !ticker.engine.exchange.fills(port));
        let source = Source::new(samples, feed.flow.clone(), own.map(Port::words).collect());
        let feeding = Feeding {
            clock: Some(0),
            is_live,
            may_age,
            backlog: (is_live && ticker.timer.is_some()).then_some(LIVE_BACKLOG),
            stops_on_overrun: app.devices.clock.overrun == Some(Overrun::Stop),
            intake: IntakeRules { period_ns, stale_ns: None, timeout_ns },
            dt: match (is_main, sensor.gives_dt()) {
                (true, true) => Dt::FromRow,
                (true, false) => Dt::FromTimeIfZero,
                (false, _) => Dt::FromTime,
            },
            ..Feeding::default()
        };
        ticker.inputs = Inputs::new(app, vec![source], feeding);
        self.feeds = vec![(feed, sensor)];
    }

    /// Has it tick at its rate, on nothing but what the other tasks hand it.
    pub(super) fn feed_nothing(&mut self) -> Result<(), Error> {
        let ticker = &mut *self.ticker;
        let (app, exchange) = (ticker.engine.bundle.app(), &ticker.engine.exchange);
        if let Some(input) =
            app.inputs.iter().find(|input| is_measured(input) && !exchange.fills(&input.port))
        {
            let (name, task) = (&input.port.name, &exchange.name);
            let message =
                format!("task `{task}` samples `{name}` on its own clock, so it needs a sensor of its own");
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let is_live = !exchange.takes_turns();
        let timer = app.tick.period_ns.map(|period_ns| Timer { period_ns, spin_ns: app.tick.spin_ns });
        ticker.timer = timer.filter(|_| is_live);
        let stops_on_overrun = app.devices.clock.overrun == Some(Overrun::Stop);
        ticker.inputs =
            Inputs::new(app, Vec::new(), Feeding { is_live, stops_on_overrun, ..Feeding::default() });
        Ok(())
    }

    /// Has it take one sensor for each that the manifest gives it, under the manifest's policies. Its results are
    /// stale after `stale_ns`.
    pub(super) fn feed_devices(
        &mut self,
        sensors: Vec<Box<dyn Sensor>>,
        paced: bool,
        stale_ns: u64,
    ) -> Result<(), Error> {
        let (bundle, timeout_ns) = (self.ticker.engine.bundle.clone(), self.timeout_ns());
        let lifetime_ns = if self.is_main() { timeout_ns } else { Some(stale_ns) };
        let (app, ticker) = (bundle.app(), &mut *self.ticker);
        let (clock, overrun) = (app.devices.clock_sensor(), app.devices.clock.overrun);
        if clock.is_none() && ticker.timer.is_none() {
            let why = "a timer clocks these sensors, so they cannot run at --pace max; name one in `by` under [clock]";
            return Err(Error::new(ErrorKind::Usage, why));
        }
        let is_live = clock.is_none_or(|clock| sensors[clock].is_live());
        ticker.timer = ticker.timer.filter(|_| clock.is_none() || (paced && !is_live));
        let mut sources = Vec::new();
        for (index, (sensor, described)) in sensors.into_iter().zip(&app.devices.sensors).enumerate() {
            let is_clock = clock == Some(index);
            ticker.engine.machine.watch(sensor_rule(app, described, is_clock && !sensor.is_camera())?);
            let (mut feed, samples) = Feed::new(&bundle, &sensor);
            feed.drops = is_live || !is_clock;
            let words = described.measured(app).into_iter().map(|input| input.port.words());
            let mut source = Source::new(samples, feed.flow.clone(), words.collect());
            let may_outlast =
                described.on_stale == OnStale::Keep || Some(described.stale_ns(app)) > lifetime_ns;
            source.starts_timeout = !is_clock && !may_outlast;
            sources.push(source);
            self.feeds.push((feed, sensor));
        }
        let vital: Vec<_> = sources.iter().map(|source| clock.is_none() && source.starts_timeout).collect();
        let cadences = Cadence::choose(app, timeout_ns, &vital);
        sources.iter_mut().zip(cadences).for_each(|(source, cadence)| source.cadence = cadence);
        let stale_ns = clock.map(|clock| app.devices.sensors[clock].stale_ns(app));
        let feeding = Feeding {
            clock,
            is_watched: true,
            is_live,
            may_age: timeout_ns.is_some() && ticker.timer.is_none(),
            backlog: (is_live && overrun == Some(Overrun::Skip)).then_some(1),
            stops_on_overrun: overrun == Some(Overrun::Stop),
            intake: IntakeRules { period_ns: app.least_period_ns(), stale_ns, timeout_ns },
            dt: Dt::FromTime,
        };
        ticker.inputs = Inputs::new(app, sources, feeding);
        Ok(())
    }

    /// Settles how its threads wake each other, and at what priority its sensors' run. `is_crowded` says that a slower
    /// task shares `other_cpus` with them.
    ///
    /// Only the app's own devices are known to sleep between samples, so another sensor keeps its normal priority
    /// unless it has such a task to get past. So does a camera.
    pub(super) fn prioritise(&mut self, other_cpus: &[usize], is_crowded: bool) {
        let (must_pass, ticker) = (is_crowded && self.is_main(), &mut *self.ticker);
        let Feeding { is_live, is_watched, may_age, .. } = ticker.inputs.feeding;
        ticker.is_prompt |= may_age || (is_live && !self.feeds.is_empty());
        let app = ticker.engine.bundle.app();
        let clock = app.devices.clock_sensor().filter(|_| is_watched).map(|at| &app.devices.sensors[at]);
        let period_ns =
            clock.map_or(app.tick.period_ns, |clock| clock.usual_period_ns(app)).max(app.least_period_ns());
        let has_own_core = self.start.guarantees.cpu.is_some_and(|cpu| !other_cpus.contains(&cpu));
        let timer = period_ns.map(|period_ns| Timer { period_ns, spin_ns: app.tick.spin_ns });
        ticker.sample_wait = timer.filter(|_| is_live && has_own_core).map(SampleWait::new);
        for (feed, sensor) in &mut self.feeds {
            feed.rings = ticker.is_prompt;
            let own = SENSOR_PRIORITY - ticker.engine.exchange.task as u8;
            feed.priority = match sensor.is_camera() {
                _ if !sensor.is_live() => None,
                true => must_pass.then_some(CAMERA_PRIORITY),
                false => (must_pass || is_watched).then_some(own),
            };
        }
    }

    /// Gives the tick thread its end of the trace, if there is one.
    pub(super) fn start_trace(&mut self) -> Result<Option<trace::Writer>, Error> {
        let Some(plan) = self.trace.take() else { return Ok(None) };
        let guards = Guards { memory_locked: self.start.guarantees.memory_locked, ..Guards::default() };
        let (ticker, so_far) = (&*self.ticker, report::summary(&self.start, &self.ticker, &guards));
        let Feeding { is_live, is_watched, .. } = ticker.inputs.feeding;
        let is_led = !self.is_main() && ticker.engine.exchange.takes_turns();
        let feeding = trace::Feeding { is_live, is_merged: is_watched, is_led };
        let period_ns = ticker.timer.map(|timer| timer.period_ns);
        let (tracer, writer) = plan.start(ticker.engine.bundle.app(), &so_far, period_ns, feeding)?;
        self.ticker.tracer = Some(tracer);
        Ok(Some(writer))
    }
}
