//! From a bundle to a board's firmware: what is refused, the constants that it is built with, and its figures.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use tickwell_board::SimulatedImu;
use tickwell_bundle::devices::{Overrun, shortest_timeout_ns};
use tickwell_bundle::text::size_text;
use tickwell_bundle::{App, Bundle, Modes};
use tickwell_cortex_m::checkpoint::Piece;
use tickwell_cortex_m::link::{ORDER, ORDER_BYTES, Timing};
use tickwell_cortex_m::settings::{Clock, IntakeRules};
use tickwell_cortex_m::store::{Geometry, SECTOR_BYTES};
use tickwell_drivers::packet::OVERHEAD_BYTES;
use tickwell_firmware::serial::Description;
use tickwell_firmware::update::Source;
use tickwell_runtime::{OnMismatch, Sensor};
use tickwell_thumb::{CYCLE_MODEL, Program, stack_bytes};

use super::devices::Devices;
use super::profile::Profile;
use super::remote::Described;
use super::state::{self, Layout};
use super::{cargo, file};
use crate::error::{Error, Result};
use crate::observer::Observer;
use crate::signing::check_runs_alone;

const SECOND_NS: u64 = 1_000_000_000;
const YEAR_NS: f64 = 365.25 * 86_400e9;
/// How long the flash lasts at the default interval, at least.
const LIFE_YEARS: f64 = 10.0;
/// What a period must have left after a tick: for the loop's own work, and for a slice of the flash's.
const SPARE_NS: u64 = 100_000;
/// The period that is assumed of a sensor with no rate.
const UNKNOWN_PERIOD_NS: u64 = 8_000_000;
const LEAST_PACKET_BYTES: usize = 512;
const HISTORY_BYTES: usize = 2048;
/// The RAM that any firmware needs besides its buffers, and the stack of a fault in the deepest interrupt.
const LEAST_OWN_RAM: u64 = 4096;
const FAULT_STACK_BYTES: u64 = 320;
/// The demo's motion repeats after 750 samples that are this far apart.
const SIMULATED_STEP: Duration = Duration::from_millis(40);
const SIMULATED_SAMPLES: u32 = 750;

/// What goes into firmware besides the app.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// Whether the app is the demo, which simulates its sensor.
    pub is_demo: bool,
    /// A store whose state the board is to start from.
    pub restore_state: Option<&'a Path>,
    /// What to do with another model's state, in that store or on the board.
    pub on_mismatch: OnMismatch,
}

/// A firmware's figures.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "docs/reference/cortex-m.md has them")]
pub struct Report {
    pub app: String,
    pub board: String,
    pub flash_bytes: u64,
    pub weight_bytes: u64,
    pub flash_limit_bytes: u64,
    pub ram_bytes: u64,
    pub stack_bytes: u64,
    pub ram_limit_bytes: u64,
    pub instructions: u64,
    pub allowed: u64,
    pub cycles: u64,
    pub cycle_model: &'static str,
    pub clock_hz: u64,
    pub budget_share: Option<f64>,
    pub store_bytes: u64,
    pub record_bytes: u64,
    pub interval_ns: u64,
    pub flash_life_years: f64,
}

/// Firmware for one app and one board.
pub struct Firmware {
    /// The file to write.
    pub bytes: Vec<u8>,
    /// Its figures.
    pub report: Report,
}

/// When the ticks come, and how long the things between them take.
struct Pace {
    clock: Clock,
    period_ns: Option<u64>,
    tick_ns: u64,
    pause_ns: u64,
}

impl Firmware {
    /// Refuses an app that does not fit the board, or needs what it lacks.
    pub fn build(
        compiled: &Bundle,
        profile: &Profile,
        options: Options<'_>,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let (app, source) = (compiled.app(), Source::of(compiled.app(), options.is_demo));
        if options.on_mismatch == OnMismatch::Carry && options.restore_state.is_none() {
            return Err(Error::new(
                "a microcontroller cannot carry state over by itself; fetch it with `tickwell image show --save-state`, \
                 and give that as --restore-state",
            ));
        }
        let code = Program::new(compiled).map_err(Error::new)?;
        let devices = Devices::new(app, profile.chip, profile.baud.is_some())?;
        check_runs_alone(app, source)?;
        let bundle = tickwell_runtime::Bundle::try_from(compiled.clone()).map_err(Error::new)?;
        let state = state::resumed(&bundle, options.restore_state, options.on_mismatch)?;
        let layout = Layout::new(app, &state, profile.store)?;
        let pieces = layout.pieces(code.app())?;
        let pace = Pace::new(app, source, &devices, profile, (&code, &layout));
        let buffers = Buffers::new(&bundle, &devices, &pace);
        let least_ram = (code.memory_bytes() + layout.record_bytes + buffers.bytes()) as u64 + LEAST_OWN_RAM;
        check_size(app, profile, "at least ", [code.weight_bytes() as u64, least_ram])?;
        let (interval_ns, flash_life_years) = wear(app, profile, &layout)?;
        pace.check(app, profile)?;

        let (input_len, output_len) = (bundle.input_len(), bundle.output_len());
        let running =
            Description { app: app.clone(), input_len, output_len, is_stored: true, is_typed: true };
        let (board, is_timed) = (profile.name.clone(), pace.clock == Clock::Timer);
        let described =
            Described { running, board, layout, interval_ns, packet_bytes: buffers.packet, is_timed };
        let simulation = (source == Source::Simulation).then(|| simulation(&bundle)).transpose()?;
        let config = config(
            (&described, &pieces),
            profile,
            (&devices, &pace, &buffers),
            simulation,
            options.on_mismatch,
        )?;
        let description = serde_json::to_vec(&described).map_err(Error::new)?;
        let linked = cargo::link(
            profile,
            &code,
            &[("config.rs", config.as_bytes()), ("description.json", &description)],
            observer,
        )?;
        let stack_bytes = u64::from(stack_bytes(&linked.elf).map_err(Error::new)?) + FAULT_STACK_BYTES;
        let (flash_bytes, ram_bytes) = (linked.bytes.len() as u64, linked.static_bytes + stack_bytes);
        check_size(app, profile, "", [flash_bytes, ram_bytes])?;

        let (layout, bound, clock_hz) = (&described.layout, code.bound(), profile.chip.clock_hz());
        let record = options.restore_state.map(|_| layout.record(&state));
        let report = Report {
            app: app.name.clone(),
            board: profile.name.clone(),
            flash_bytes,
            weight_bytes: code.weight_bytes() as u64,
            flash_limit_bytes: profile.room(),
            ram_bytes,
            stack_bytes,
            ram_limit_bytes: profile.ram,
            instructions: bound.instructions,
            allowed: bound.allowed,
            cycles: bound.cycles,
            cycle_model: CYCLE_MODEL,
            clock_hz,
            budget_share: app
                .tick
                .budget_ns
                .or(app.tick.period_ns)
                .map(|budget_ns| bound.share(clock_hz, budget_ns)),
            store_bytes: profile.store,
            record_bytes: layout.record_bytes as u64,
            interval_ns,
            flash_life_years,
        };
        report.warn(source, observer);
        Ok(Self { bytes: file::write(profile, &linked.bytes, layout, record)?, report })
    }
}

impl Report {
    fn warn(&self, source: Source, observer: &dyn Observer) {
        if source == Source::Link {
            let app = &self.app;
            observer.note(&format!("note: `{app}` names no sensor, so the board will wait for rows from `tickwell serial PORT feed`"));
        }
        if self.budget_share.is_some_and(|share| share > 1.0) {
            observer.warning("a tick may take longer than its budget on this board");
        }
        if self.flash_life_years < LIFE_YEARS {
            observer.warning(
                "the flash will wear out within ten years; raise `interval` under [store], or leave it out",
            );
        }
    }
}

fn check_size(app: &App, profile: &Profile, least: &str, [flash, ram]: [u64; 2]) -> Result {
    if flash <= profile.room() && ram <= profile.ram {
        return Ok(());
    }
    let help = match flash > profile.room() {
        true => "try --precision int8, a smaller --state-size, or a smaller model",
        false => "lower the `capacity` of its memories or its `rewind_ticks`, or take a smaller model",
    };
    let [flash, ram, room, all_ram] = [flash, ram, profile.room(), profile.ram].map(size_text);
    Err(Error::new(format!(
        "`{}` does not fit {}: it needs {least}{flash} of flash and {ram} of RAM, and the board has {room} of flash beside \
         its store, and {all_ram} of RAM\nhelp: {help}",
        app.name, profile.name
    )))
}

/// The time between checkpoints, and the years that the flash lasts at that.
fn wear(app: &App, profile: &Profile, layout: &Layout) -> Result<(u64, f64)> {
    let record_bytes = layout.record_bytes;
    let geometry = Geometry::new(record_bytes, SECTOR_BYTES, profile.store as usize).ok_or_else(|| {
        let least = Geometry::least_bytes(record_bytes, SECTOR_BYTES) as u64;
        let [least, store] = [least, profile.store].map(size_text);
        Error::new(format!("the state needs a store of {least}, and has {store}; give a larger --state-size"))
    })?;
    let saves = geometry.records() as f64 * f64::from(profile.erase_cycles);
    let lasting_ns = ((LIFE_YEARS * YEAR_NS / saves).ceil() as u64).next_multiple_of(SECOND_NS);
    let allowed_ns =
        app.store.bytes_per_day.map_or(0.0, |bytes| 86_400e9 * record_bytes as f64 / bytes as f64);
    let interval_ns = app.store.interval_ns.unwrap_or(lasting_ns).max(allowed_ns as u64);
    Ok((interval_ns, saves * interval_ns as f64 / YEAR_NS))
}

impl Pace {
    fn new(
        app: &App,
        source: Source,
        devices: &Devices,
        profile: &Profile,
        (code, layout): (&Program, &Layout),
    ) -> Self {
        let (clock, period_ns) = match (source, app.devices.clock_sensor()) {
            (Source::Link, _) => (Clock::Link, None),
            (_, None) => (Clock::Timer, app.tick.period_ns),
            (_, Some(index)) => {
                let sampled_ns = devices.imu_period_ns.or(app.devices.sensors[index].usual_period_ns(app));
                (Clock::Sensor(index), sampled_ns.max(app.least_period_ns()))
            }
        };
        let ns = |cycles: u64| (cycles as f64 * 1e9 / profile.chip.clock_hz() as f64) as u64;
        // A copy takes less than a cycle a byte, but for finding each tensor.
        let tensors = app.state.len() * (1 + app.fault.rewind_ticks as usize) + app.outputs.len();
        let pause_ns = ns((layout.record_bytes + 100 * tensors).max(8 * LEAST_PACKET_BYTES) as u64);
        Self { clock, period_ns, tick_ns: ns(code.bound().cycles) + devices.bus_ns, pause_ns }
    }

    fn check(&self, app: &App, profile: &Profile) -> Result {
        let (name, board) = (&app.name, &profile.name);
        let needed_ns = self.tick_ns + self.pause_ns + SPARE_NS;
        let [tick, needed, period] =
            [self.tick_ns, needed_ns, self.period_ns.unwrap_or(u64::MAX)].map(Duration::from_nanos);
        if needed > period {
            return Err(Error::new(format!(
                "`{name}` is too slow for {board}: a tick can take {tick:.1?}, or {needed:.1?} with the time to save its \
                 state, and one is due every {period:.1?}\nhelp: lower its rate or its sensor's `rate_hz`, put an IMU on \
                 SPI, or try --precision int8"
            )));
        }
        if 2 * self.tick_ns > u64::from(profile.hang_seconds) * SECOND_NS {
            return Err(Error::new(format!(
                "a tick can take {tick:.1?} on {board}; raise `hang_seconds` in its profile"
            )));
        }
        if self.clock == Clock::Link && profile.baud.is_none() {
            return Err(Error::new(format!(
                "`{name}` names no sensor, and {board} has no link to feed it; give it a `baud`"
            )));
        }
        Ok(())
    }
}

/// The sizes of the firmware's buffers.
struct Buffers {
    packet: usize,
    history: usize,
    frames: usize,
    receive: usize,
    send: usize,
}

impl Buffers {
    fn new(bundle: &tickwell_runtime::Bundle, devices: &Devices, pace: &Pace) -> Self {
        let request = OVERHEAD_BYTES + ORDER.len() + ORDER_BYTES + 8 + 4 * bundle.input_len();
        let entry = Timing::entry_bytes(bundle.output_len());
        // What the line can bring during a tick and the two milliseconds around it, and a burst of frames besides.
        let line = u64::from(devices.baud.unwrap_or(0) / 10) * (pace.tick_ns + 2_000_000) / SECOND_NS;
        let burst = (2 * devices.received_frame).max(256);
        Self {
            packet: request.max(entry).max(LEAST_PACKET_BYTES),
            history: (HISTORY_BYTES / entry).max(2) * entry,
            frames: devices.sample_bytes + devices.sent_frame,
            receive: if devices.received_frame > 0 { line as usize + burst } else { 1 },
            // One that is being sent, a safe value, the first command after that, and the guardian's.
            send: (4 * devices.sent_frame).max(1),
        }
    }

    fn bytes(&self) -> usize {
        self.packet * 25 / 8 + self.history + self.frames + self.receive + self.send
    }
}

/// The simulated IMU's motion, as an expression.
fn simulation(bundle: &tickwell_runtime::Bundle) -> Result<String> {
    let measured = bundle.app().inputs.iter().filter(|input| tickwell_bundle::devices::is_measured(input));
    let words: Vec<_> = measured.flat_map(|input| input.port.words()).collect();
    let (mut samples, mut row) = (Vec::new(), bundle.input_row());
    for time in (0..SIMULATED_SAMPLES).map(|sample| sample * SIMULATED_STEP) {
        let tick = time.div_duration_f64(bundle.period().unwrap_or(SIMULATED_STEP)).round() as u64;
        SimulatedImu::new(bundle, tick).map_err(Error::new)?.read(&mut row)?;
        samples.extend(words.iter().map(|&word| row[word]));
    }
    Ok(format!(
        "Simulation {{ words: &{words:?}, samples: &{samples:?}, step_ns: {} }}",
        SIMULATED_STEP.as_nanos()
    ))
}

/// The text of the firmware's `config` module.
fn config(
    (Described { running, layout, interval_ns, .. }, pieces): (&Described, &[Piece]),
    profile: &Profile,
    (devices, pace, buffers): (&Devices, &Pace, &Buffers),
    simulation: Option<String>,
    on_mismatch: OnMismatch,
) -> Result<String> {
    let (app, Pace { clock, period_ns, pause_ns, .. }) = (&running.app, pace);
    let period_ns = period_ns.unwrap_or(UNKNOWN_PERIOD_NS);
    let actuators =
        if matches!(clock, Clock::Link) || simulation.is_some() { &[] } else { &devices.actuators[..] };
    let overrun = app.devices.clock.overrun.unwrap_or(if *clock == Clock::Timer {
        Overrun::Skip
    } else {
        Overrun::Queue
    });
    let intake = IntakeRules {
        period_ns: app.least_period_ns(),
        stale_ns: app.devices.clock_sensor().map(|index| app.devices.sensors[index].stale_ns(app)),
        timeout_ns: shortest_timeout_ns(app),
    };
    let settings = format!(
        "Settings {{ clock: Clock::{clock:?}, period_ns: {period_ns}, budget_ns: {}, overrun: Overrun::{overrun:?}, \
         intake: {intake:?}, pause_ns: {pause_ns}, output_words: {}, sensors: &[{}], actuators: &[{}], simulation: {} }}",
        app.tick.budget_ns.or(app.tick.period_ns).unwrap_or(u64::MAX),
        running.output_len,
        devices.sensors.join(", "),
        actuators.join(", "),
        simulation.map_or("None".into(), |simulation| format!("Some({simulation})")),
    );
    let banner = format!("`{}` on {}, firmware {}", app.name, profile.name, env!("CARGO_PKG_VERSION"));
    let constants = [
        ("SETTINGS: Settings", settings),
        ("BANNER: &str", format!("{:?}", banner.replace(char::is_control, " "))),
        ("DESCRIPTION: &[u8]", "include_bytes!(\"description.json\")".into()),
        ("BAUDS: [Option<u32>; 2]", format!("{:?}", [profile.baud, devices.baud])),
        ("INVERTED_CHANNELS: u32", devices.inverted.to_string()),
        ("HANG_US: u32", (profile.hang_seconds * 1_000_000).to_string()),
        ("STORE_ADDRESS: u32", profile.store_address().to_string()),
        ("STORE_BYTES: usize", profile.store.to_string()),
        ("IDENTITY: u64", layout.identity.to_string()),
        ("PIECES: &[Piece]", format!("&{pieces:?}")),
        ("GUARDS_ID: u32", app.modes.as_ref().map_or(0, Modes::guards_id).to_string()),
        ("INTERVAL_NS: u64", interval_ns.to_string()),
        ("REPLACES_FOREIGN: bool", (on_mismatch == OnMismatch::Reset).to_string()),
        ("INPUT_WORDS: usize", running.input_len.to_string()),
        ("RECORD_BYTES: usize", layout.record_bytes.to_string()),
        ("PACKET_BYTES: usize", buffers.packet.to_string()),
        ("HISTORY_BYTES: usize", buffers.history.to_string()),
        ("FRAME_BYTES: usize", buffers.frames.to_string()),
        ("RECEIVE_BYTES: usize", buffers.receive.to_string()),
        ("SEND_BYTES: usize", buffers.send.to_string()),
    ];
    let imports = "use tickwell_cortex_m::checkpoint::{Piece, Row::*};\nuse tickwell_cortex_m::settings::{Dtype::*, *};\n\
                   use tickwell_drivers::{gpio::Switch, lsm6dso::Chip::*, pwm::Pulses};\n";
    Ok(constants
        .iter()
        .fold(imports.into(), |text: String, (name, value)| text + &format!("pub const {name} = {value};\n")))
}
