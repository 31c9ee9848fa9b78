//! The path from a sensor to an actuator. No test here needs anything to happen soon.

use std::net::UdpSocket;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use tickwell_board::{ActuatorDriver, Devices, SensorDriver};
use tickwell_runtime::{Bundle, Options, Runner, Sink, Step};
use tickwell_tests::{Outcome, Sandbox};

use crate::support::{Live, SAFE, echoing, receive, rows, socket, summing};

const SLOW: Duration = Duration::from_millis(20);
const TICKS: u64 = 4;

struct Dial;

impl SensorDriver for Dial {
    fn read(&mut self, values: &mut [f32]) -> io::Result<bool> {
        thread::sleep(2 * SLOW);
        values[0] = 1.0;
        Ok(true)
    }
}

/// Each write takes this long, and is then reported.
struct Motor(Duration, Sender<f32>);

impl ActuatorDriver for Motor {
    fn write(&mut self, values: &[f32]) -> io::Result<()> {
        thread::sleep(self.0);
        self.1.send(values[0]).map_err(io::Error::other)
    }
}

/// Keeps the trace open after the last tick, until both motors have had their first safe value and their last.
struct Linger(Receiver<f32>);

impl Sink for Linger {
    fn write(&mut self, step: &Step, _: &[f32]) -> io::Result<()> {
        if step.tick + 1 == TICKS {
            self.0.iter().filter(|&value| value == SAFE).nth(3);
        }
        Ok(())
    }
}

#[test]
fn the_summary_and_the_trace_count_until_the_slowest_actuator_has_written() {
    let motor = "{ kind = 'driver', timeout = '60s' }";
    let sandbox =
        summing(&format!("[sensor.dial]\nkind = 'driver'\n[actuator]\nquick = {motor}\nslow = {motor}"));
    sandbox.run("compile app.toml -o app.bundle").ok();
    let (bundle, mut options) = (Bundle::open(sandbox.path("app.bundle")).unwrap(), Options::default());
    (options.ticks, options.trace) = (Some(TICKS), Some(sandbox.path("t")));
    let mut devices = Devices::new(&bundle);
    devices.sensor("dial", || Ok(Dial)).unwrap();
    let (report, written) = mpsc::channel();
    for (name, delay, report) in [("quick", Duration::ZERO, report.clone()), ("slow", SLOW, report)] {
        devices.actuator(name, move || Ok(Motor(delay, report.clone()))).unwrap();
    }
    let summary = devices.run(Runner::new(&bundle, &options).unwrap(), &mut Linger(written)).unwrap();
    let slow = summary.actuators[1].sensor_to_actuator_ns.unwrap();
    assert!(slow.p50 >= SLOW.as_nanos() as u64, "{summary}");
    let slowest = summary.actuators.iter().map(|actuator| actuator.sensor_to_actuator_ns.unwrap().max).max();
    let traced = sandbox.run("trace report t --json").ok().json()["sensor_to_output_ns"]["max"].as_u64();
    assert_eq!(traced, slowest, "{summary}");
}

/// Runs `line` to its end, and meanwhile sends a sample to each of `ports` every few milliseconds.
fn fed(sandbox: &Sandbox, line: &str, ports: &[u16]) -> Outcome {
    let (mut run, (ours, _)) = (sandbox.command(line).spawn().unwrap(), socket());
    while run.try_wait().unwrap().is_none() {
        ports.iter().for_each(|&port| _ = ours.send_to(b"1", ("127.0.0.1", port)));
        thread::sleep(Duration::from_millis(5));
    }
    run.wait_with_output().unwrap().into()
}

#[test]
fn check_judges_the_time_from_the_sensor_to_the_actuator() {
    let (sandbox, (_ours, our_port), (_, port)) = (summing(""), socket(), socket());
    let check = |flags: &str| {
        let line =
            format!("check app.toml --seconds 0.1 --budget 60s --json --sensor udp:{port},stale_after=60s");
        fed(&sandbox, &format!("{line} {flags}"), &[port])
    };
    let late = check(&format!("--actuator udp:{our_port},timeout=60s --latency 1ns"));
    let late = late.exits(3, &["outputs left over 1 ns after their samples"]).json();
    let (path, actuator) = (&late["sensor_to_output"], &late["actuators"][0]);
    assert!(late["deadline_misses"] == 0 && path["late"] == actuator["outputs"], "{late}");
    assert_eq!(path["worst_ns"], actuator["sensor_to_actuator_ns"]["max"]);

    crate::support::make_pipe(&sandbox, "unread");
    let unread = check("--actuator pipe:unread,timeout=60s");
    assert!(unread.status != Some(0) && unread.json()["sensor_to_output"]["outputs"] == 0, "{unread:?}");
}

#[test]
fn a_timer_that_follows_its_sensors_keeps_its_times() {
    let ((_ours, our_port), (_, a), (_, b)) = (socket(), socket(), socket());
    let sensor = |name, port| {
        format!("[sensor.{name}]\nkind = 'udp'\nport = {port}\nfeeds = '{name}'\nstale_after = '9s'\n")
    };
    let settings = format!(
        "[tick]\nrate_hz = 200\n[output.a_seen]\nsafe = 0\n{}{}[actuator.m]\nkind = 'udp'\nport = {our_port}\ntimeout = '60s'",
        sensor("a", a),
        sensor("b", b)
    );
    let outcome =
        fed(&echoing(&[("a", 1), ("b", 1)], &settings), "run app.toml --ticks 60 --output -", &[a, b]);
    let periods: Vec<_> =
        rows(&outcome.exits(0, &["0 allocations"]).stdout).iter().map(|row| row[0] * 200.0).collect();
    assert!(periods.iter().all(|n| (n - n.round()).abs() < 1e-6), "{periods:?}");
    assert!(periods.len() == 60 && periods.is_sorted_by(|a, b| a < b), "{periods:?}");
}

/// A file in /proc of the run's thread that has this name.
fn of_thread(run: &Live<'_>, name: &str, file: &str) -> String {
    let mut threads =
        fs::read_dir(format!("/proc/{}/task", run.pid())).unwrap().map(|thread| thread.unwrap().path());
    let thread =
        threads.find(|path| fs::read_to_string(path.join("comm")).is_ok_and(|own| own.trim() == name));
    fs::read_to_string(thread.unwrap().join(file)).unwrap()
}

/// A sum between two sockets, once a first sample has come back from it; our socket; and the sensor's port.
fn answering<'a>(sandbox: &'a Sandbox, flags: &str) -> (Live<'a>, UdpSocket, u16) {
    let ((ours, our_port), (_, port)) = (socket(), socket());
    let run =
        Live::start(sandbox, &format!("--sensor udp:{port} --actuator udp:{our_port},timeout=60s {flags}"));
    ours.send_to(b"1", ("127.0.0.1", port)).unwrap();
    while receive(&ours) != b"1.0\n" {}
    (run, ours, port)
}

#[test]
fn no_thread_on_the_path_polls() {
    let (sandbox, since) = (summing(""), Instant::now());
    let (run, ..) = answering(&sandbox, "");
    thread::sleep(Duration::from_millis(300));
    for name in ["sensor", "tick", "actuator", "output"] {
        let status = of_thread(&run, name, "status");
        let sleeps = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")).unwrap();
        let most = 100 + since.elapsed().as_millis();
        assert!(sleeps.trim().parse::<u128>().unwrap() < most, "{name}: {sleeps}");
    }
    run.stop();
}

#[test]
#[ignore = "needs CAP_SYS_NICE and CAP_IPC_LOCK"]
fn every_thread_on_the_path_is_real_time_and_a_strict_tick_may_wake_them() {
    let sandbox = summing("");
    let (run, ours, port) = answering(&sandbox, "--strict");
    for sum in 2..20 {
        ours.send_to(b"1", ("127.0.0.1", port)).unwrap();
        assert_eq!(receive(&ours), format!("{sum}.0\n").as_bytes());
    }
    let priority = |name| of_thread(&run, name, "stat").split(' ').nth(39).unwrap().to_owned();
    assert_eq!(["tick", "actuator", "sensor"].map(priority), ["80", "70", "69"]);
    assert!(run.stop().stdout.contains("seccomp"));
}
