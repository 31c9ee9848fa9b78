//! Whatever stops or kills a run, its actuators go to their safe values.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::UdpSocket;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{env, thread};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process_group, prlimit};
use tickwell_board::{ActuatorDriver, Devices, SafeWrite};
use tickwell_runtime::{Bundle, Options, Runner};
use tickwell_tests::Sandbox;

use crate::support::{
    Live, SAFE, Wire, eventually, frame, guardians, has_ended, make_pipe, receive, socket, summing,
};

/// A run whose one actuator, on UDP, has just been sent a command.
fn moving<'a>(sandbox: &'a Sandbox, flags: &str) -> (Live<'a>, Wire, UdpSocket) {
    let (motor, port) = socket();
    make_pipe(sandbox, "in");
    let run = Live::start(sandbox, &format!("--sensor pipe:in --actuator udp:{port},{flags}"));
    let mut dial = Wire::pipe(sandbox, "in", true);
    dial.send("5\n");
    while receive(&motor) != b"5.0\n" {}
    (run, dial, motor)
}

#[test]
fn a_signal_that_kills_the_run_or_its_group_gives_the_safe_value_at_once() {
    for signal in
        [Signal::KILL, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::XCPU, Signal::ABORT, Signal::SYS]
    {
        let sandbox = summing("");
        let (run, _dial, motor) = moving(&sandbox, "timeout=600s --store s");
        let (pid, guardians) = (Pid::from_raw(run.pid() as i32).unwrap(), guardians(run.pid()));
        assert_eq!(guardians.len(), 1);
        prlimit(Some(pid), Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        kill_process_group(pid, signal).unwrap();
        assert_eq!(receive(&motor), b"-1.0\n", "{signal:?}");
        eventually(|| has_ended(guardians[0]).then_some(()));
    }
}

#[test]
fn a_stopped_run_is_made_safe_again_and_again_and_comes_back_from_rest() {
    for signal in [Signal::STOP, Signal::TSTP] {
        let sandbox = summing("");
        let (run, mut dial, motor) = moving(&sandbox, "timeout=1s");
        kill_process_group(Pid::from_raw(run.pid() as i32).unwrap(), signal).unwrap();
        assert_eq!([receive(&motor), receive(&motor)], [b"-1.0\n"; 2]);
        run.signal(Signal::CONT);
        let command = eventually(|| {
            dial.send("2\n");
            Some(receive(&motor)).filter(|message| message != b"-1.0\n")
        });
        assert_eq!(command, b"2.0\n");
        run.stop().exits(0, &["went safe"]);
    }
}

#[test]
fn every_kind_of_actuator_has_a_guardian_that_holds_nothing_else() {
    let sandbox = summing(
        "[actuator.port]\nkind = 'serial'\npath = 'port'\nformat = 'frames'\ntimeout = '600s'\n\
         [actuator.pipe]\nkind = 'pipe'\npath = 'out'\ntimeout = '600s'\n\
         [actuator.servo]\nkind = 'pwm'\npath = 'chip'\nchannel = 0\nperiod = '20ms'\nrange = [-1, 1]\n\
         pulse = ['500us', '2ms']\ntimeout = '600s'\n",
    );
    ["period", "duty_cycle", "enable"]
        .iter()
        .for_each(|name| sandbox.write(&format!("chip/pwm0/{name}"), "0\n"));
    ["in", "out"].iter().for_each(|name| make_pipe(&sandbox, name));
    let (mut port, mut pipe) = (Wire::terminal(&sandbox, "port"), Wire::pipe(&sandbox, "out", false));
    let run = Live::start(&sandbox, "--sensor pipe:in,time=ns --store s");
    let mut dial = Wire::pipe(&sandbox, "in", true);
    dial.send("7,1\n");
    let mut reach = |values: &[f32], frames: &[Vec<u8>], pulse: &[u8]| {
        pipe.reaches(values);
        eventually(|| {
            (port.received() == frames.concat() && sandbox.read("chip/pwm0/duty_cycle") == pulse)
                .then_some(())
        });
    };
    reach(&[SAFE, 1.0], &[frame(0, &[SAFE]), frame(7, &[1.0])], b"2000000\n");

    let guardians = guardians(run.pid());
    assert_eq!(guardians.len(), 3);
    for guardian in &guardians {
        assert_eq!(fs::read_dir(format!("/proc/{guardian}/fd")).unwrap().count(), 3);
    }
    run.signal(Signal::KILL);
    reach(&[SAFE, 1.0, SAFE], &[frame(0, &[SAFE]), frame(7, &[1.0]), frame(0, &[SAFE])], b"500000\n");
    eventually(|| guardians.iter().all(|&guardian| has_ended(guardian)).then_some(()));
}

#[test]
#[ignore = "needs CAP_SYS_NICE and CAP_IPC_LOCK"]
fn a_guardian_cannot_be_starved_and_ends_with_its_run() {
    let sandbox = summing("");
    let (run, _dial, _motor) = moving(&sandbox, "timeout=600s");
    let guardian = guardians(run.pid())[0];
    let [stat, status] =
        ["stat", "status"].map(|name| fs::read_to_string(format!("/proc/{guardian}/{name}")).unwrap());
    // Its real-time priority, and SCHED_FIFO.
    assert_eq!(stat.split(' ').skip(39).take(2).collect::<Vec<_>>(), ["99", "1"]);
    assert!(status.lines().any(|line| line.starts_with("VmLck") && !line.ends_with(" 0 kB")), "{status}");
    run.stop();
    assert!(has_ended(guardian));
}

/// A program's own driver, whose write of a command never returns.
struct Stuck(UdpSocket);

impl ActuatorDriver for Stuck {
    fn write(&mut self, values: &[f32]) -> io::Result<()> {
        self.0.send(format!("{values:?}").as_bytes())?;
        if values != [SAFE] {
            thread::sleep(std::time::Duration::MAX);
        }
        Ok(())
    }

    fn safe_write(&self, _: &[f32]) -> io::Result<Option<SafeWrite>> {
        SafeWrite::bytes(&self.0, "brake").map(Some)
    }
}

#[test]
fn a_programs_own_driver_is_guarded_through_a_blocked_write_and_a_kill() {
    const PORT: &str = "TICKWELL_TEST_MOTOR";
    if let Ok(port) = env::var(PORT) {
        let bundle = Bundle::open("app.bundle").unwrap();
        let mut devices = Devices::new(&bundle);
        let open = move || {
            let (socket, _) = socket();
            socket.connect(format!("127.0.0.1:{port}")).map(|()| Stuck(socket))
        };
        devices.actuator("motor", open).unwrap();
        panic!("{:?}", devices.run(Runner::new(&bundle, &Options::default()).unwrap(), &mut ()));
    }
    let (sandbox, (motor, port)) =
        (summing("[sensor.dial]\nkind = 'pipe'\npath = 'in'\n[actuator.motor]\nkind = 'driver'\n"), socket());
    make_pipe(&sandbox, "in");
    sandbox.run("compile app.toml -o app.bundle").ok();
    let mut program = Command::new(env::current_exe().unwrap());
    program.args(["--exact", thread::current().name().unwrap()]).env(PORT, port.to_string());
    program
        .current_dir(sandbox.path(""))
        .stdout(Stdio::piped())
        .stderr(File::create(sandbox.path("stderr")).unwrap());
    let mut child = program.process_group(0).spawn().unwrap();
    let mut output = child.stdout.take().unwrap();
    let run = Live::of(child, &sandbox);
    let mut dial = Wire::pipe(&sandbox, "in", true);
    eventually(|| {
        dial.send("5\n");
        (receive(&motor) != b"[-1.0]").then_some(())
    });
    assert_eq!(receive(&motor), b"brake");
    let guardian = guardians(run.pid())[0];
    drop(run);
    eventually(|| has_ended(guardian).then_some(()));
    output.read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(receive(&motor), b"brake");
}
