//! The live side of `run`: which devices take part.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use tickwell_bundle::App;
use tickwell_bundle::devices::Place;
use tickwell_bundle::text::duration_text;
use tickwell_models::{attach_flags, with_pictures};
use tickwell_recordings::{Streamed, stdin};

use crate::target::Loaded;
use crate::{Failure, Result, note};

/// How many safe values are shown.
const SHOWN: usize = 8;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct DeviceFlags {
    /// A sensor, in place of the app's: serial:/dev/ttyUSB0, udp:9000, pipe:PATH, stdin, camera:/dev/video0, iio:PATH, lsm6dso:/dev/i2c-1, ros2:/TOPIC, zenoh:KEY or can:can0
    #[arg(long = "sensor", value_name = "KIND:WHERE[,KEY=VALUE]", help_heading = "Devices")]
    sensors: Vec<String>,
    /// An actuator, in place of the app's: serial:PATH, udp:9001, pipe:PATH, pwm:PATH, gpio:PATH, ros2:/TOPIC, zenoh:KEY or can:can0
    #[arg(long = "actuator", value_name = "KIND:WHERE[,KEY=VALUE]", help_heading = "Devices")]
    actuators: Vec<String>,
    /// Drive the app's actuators even from --input or the simulated IMU
    #[arg(long, help_heading = "Devices")]
    actuate: bool,
    /// `--output -`
    #[arg(skip)]
    pub writes_stdout: bool,
}

impl DeviceFlags {
    /// Refuses a recording beside a sensor.
    pub fn allow_input(&self, input: &[PathBuf]) -> Result {
        if !input.is_empty() && !self.sensors.is_empty() {
            return Err(Failure::usage(
                "--input and --sensor both feed the app; keep one, or use --sensor stdin",
            ));
        }
        Ok(())
    }

    /// Takes over an output that is `-`, and so no file.
    pub fn take_stdout(&mut self, output: &mut Option<PathBuf>, json: bool) -> Result {
        self.writes_stdout = output.take_if(|path| path == Path::new("-")).is_some();
        if self.writes_stdout && json {
            return Err(Failure::usage("--output - and --json both need standard output; keep one"));
        }
        Ok(())
    }

    /// Whether the flags name something to feed the app.
    pub fn feeds(&self) -> bool {
        !self.sensors.is_empty()
    }

    /// Whether standard input feeds `app` as a recording would, rather than as a device.
    pub fn replays_stdin(&self, app: &App) -> bool {
        let is_file = || stdin().and_then(|file| file.metadata()).is_ok_and(|file| file.is_file());
        tickwell_board::reads_stdin(app) && is_file()
    }

    /// Leaves the app with just the devices that take part in this run, and compiles it for what its cameras give.
    pub fn choose(&self, loaded: &mut Loaded, has_recording: bool) -> Result {
        let mut app = loaded.bundle.app().clone();
        if self.writes_stdout && Streamed::is_pcm(&app) && io::stdout().is_terminal() {
            return Err(Failure::usage(
                "--output - gives PCM for this app; pipe it to a player, such as aplay",
            ));
        }
        if has_recording {
            (app.devices.sensors, app.devices.clock.by) = (Vec::new(), None);
            app.tasks.iter_mut().for_each(|task| task.clock.by = None);
        }
        attach_flags(&mut app, &self.sensors, &self.actuators, tickwell_board::check)
            .map_err(Failure::new)?;
        let is_replay = match &app.devices.sensors[..] {
            [] => has_recording || !app.inputs.is_empty(),
            _ => self.replays_stdin(&app),
        };
        if is_replay && !self.actuate && self.actuators.is_empty() && !app.devices.actuators.is_empty() {
            note!(
                "note: no live sensor feeds this run, so the app's actuators are left alone; --actuate drives them"
            );
            app.devices.actuators.clear();
        }
        let pictures = tickwell_board::camera_pictures(&app);
        if !pictures
            .iter()
            .all(|(name, given)| app.pictures().any(|own| (&own.0.name, own.1) == (name, *given)))
        {
            loaded.bundle = with_pictures(&loaded.bundle, pictures.into_iter().collect())?;
            let clocks: Vec<_> = app.tasks.into_iter().map(|task| task.clock).collect();
            app = App { devices: app.devices, store: app.store, ..loaded.bundle.app().clone() };
            app.tasks.iter_mut().zip(clocks).for_each(|(task, clock)| task.clock = clock);
            loaded.bundle = loaded.bundle.with_app(&app)?;
        }
        if app != *loaded.bundle.app() {
            loaded.bundle = loaded.bundle.with_app(&app)?;
        }
        Ok(())
    }
}

/// A line for each of the app's sensors and actuators.
pub fn describe(app: &App) -> Vec<String> {
    let devices = &app.devices;
    let sensors = devices.sensors.iter().enumerate().map(|(index, sensor)| {
        let (task, own_index) = app.sensor_in_task(index);
        let of_task =
            app.other_task(sensor.task).map(|task| format!(" of task {}", task.name)).unwrap_or_default();
        let is_clock = task.devices.clock_sensor() == Some(own_index);
        let clock = if is_clock { format!(", and is the clock{of_task}") } else { of_task };
        let (feeds, stale) = (sensor.feeds.join(", "), duration_text(sensor.stale_ns(&task)));
        let device = tickwell_board::describe(app, Place::Sensor(index));
        format!("sensor    {}: {device}; feeds {feeds}{clock}; stale after {stale}", sensor.name)
    });
    let actuators = devices.actuators.iter().enumerate().map(|(index, actuator)| {
        let values = actuator.values(app);
        let mut safe: Vec<_> = values.iter().take(SHOWN).map(|(_, safe)| safe.to_string()).collect();
        safe.extend((values.len() > SHOWN).then(|| "...".into()));
        let (name, device, safe) =
            (&actuator.name, tickwell_board::describe(app, Place::Actuator(index)), safe.join(", "));
        let element = actuator.element.map(|element| format!(", element {element}")).unwrap_or_default();
        let (from, timeout) = (actuator.from.join(", "), duration_text(actuator.watchdog_ns(app)));
        format!("actuator  {name}: {device}; takes {from}{element}; safe at {safe} after {timeout}")
    });
    let modes = app.modes.iter().map(|modes| {
        let arming = if modes.is_automatic { "arms itself" } else { "waits to be armed" };
        let (ramp, timeout) = (duration_text(modes.ramp_in_ns), duration_text(modes.rules(app).timeout_ns));
        let guards: String = modes.guards.iter().map(|guard| format!("; guard {}", guard.name)).collect();
        format!(
            "modes     {arming}; ramps in over {ramp}; disarms after {timeout} without a good tick{guards}"
        )
    });
    sensors.chain(actuators).chain(modes).collect()
}
