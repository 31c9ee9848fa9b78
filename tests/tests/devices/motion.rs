//! What may become a command: stated safe values, ranges, ramps from rest, and only fresh samples.

use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tickwell_board::Devices;
use tickwell_runtime::{Bundle, Options, Runner, Stepper};
use tickwell_tests::{Outcome, Sandbox, onnx};

use crate::support::{
    Live, SAFE, Wire, echoing, eventually, frame, make_pipe, piped, receive, rows, socket, summing,
};

#[test]
fn an_output_with_no_safe_value_drives_nothing() {
    let sandbox = echoing(
        &[("x", 1)],
        "[sensor.dial]\nkind = 'stdin'\n[actuator.motor]\nkind = 'pipe'\npath = 'out'\n",
    );
    make_pipe(&sandbox, "out");
    let (mut out, words) =
        (Wire::pipe(&sandbox, "out", false), ["`x_seen` has no safe value", "[output.x_seen]"]);
    for line in ["run app.toml --actuate", "run echo.onnx --sensor stdin --actuator pipe:out"] {
        Outcome::from(piped(&sandbox, line, b"1\n")).refused(&words);
    }
    sandbox.run("compile app.toml -o app.bundle").ok();
    let bundle = Bundle::open(sandbox.path("app.bundle")).unwrap();
    let refusal = Devices::new(&bundle).run(Runner::new(&bundle, &Options::default()).unwrap(), &mut ());
    assert!(refusal.unwrap_err().to_string().contains(words[0]));
    assert!(out.received().is_empty());
    Outcome::from(piped(&sandbox, "run app.toml --input -", b"1\n")).ok();
}

/// `y` ramps from -1 towards the sum of `x`, which is motion, by 2 a tick. `count` is a sum too, and is kept.
fn ramping(settings: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let sum = |graph: onnx::Graph, name: &str| {
        let [old, new] = ["in", "out"].map(|side| format!("{name}_{side}"));
        let graph = graph.input(&old, &[1]).node("Add", &["x", &old], &[&new]).output(&new, &[1]);
        graph.node("Identity", &[&new], &[name]).output(name, &[1])
    };
    sandbox.write("m.onnx", sum(sum(onnx::Graph::default().input("x", &[1]), "sum"), "count").bytes());
    let app = "name = 'ramp'\n[model.m]\nfile = 'm.onnx'\nstate = { sum_in = 'sum_out', count_in = 'count_out' }\n\
               [state.count_in]\nkeep = true\n[stage.y]\nkind = 'rate_limit'\nfrom = 'm.sum'\nper_tick = 2\n\
               [output.y]\nsafe = -1\n[output.count]\n";
    sandbox.write("app.toml", format!("{app}{settings}"));
    ["in", "out"].iter().for_each(|name| make_pipe(&sandbox, name));
    sandbox
}

/// Runs on `input`, and gives what the actuator got and the last `count`.
fn drive(sandbox: &Sandbox, flags: &str, input: &str) -> (Vec<f32>, f32) {
    let mut out = Wire::pipe(sandbox, "out", false);
    let line = format!("run app.toml --sensor stdin --actuator pipe:out,timeout=600s --output y.npz {flags}");
    Outcome::from(piped(sandbox, &line, input.as_bytes())).ok();
    (out.values(), *sandbox.load("y.npz", "count").values().last().unwrap())
}

#[test]
fn a_restart_ramps_from_the_safe_value_but_a_run_without_actuators_resumes() {
    let sandbox = ramping("");
    for count in [10.0, 20.0] {
        assert_eq!(
            drive(&sandbox, "--store s --record r", "10\n0\n0\n"),
            (vec![SAFE, 1.0, 3.0, 5.0, SAFE], count)
        );
        sandbox.run("replay app.toml r").ok();
    }
    Outcome::from(piped(&sandbox, "run app.toml --sensor stdin --store s --output y.npz", b"0\n")).ok();
    assert_eq!(sandbox.load("y.npz", "y").values(), [7.0]);
}

#[test]
fn every_fault_action_that_gives_the_safe_value_ramps_from_it_again() {
    let cases = [
        ("action = 'hold'", vec![SAFE, 1.0, 3.0, 5.0, 7.0, SAFE]),
        ("action = 'safe'", vec![SAFE, 1.0, 3.0, SAFE, 1.0, 3.0, SAFE]),
        ("action = 'rewind'\nrewind_ticks = 1", vec![SAFE, 1.0, 3.0, SAFE, 1.0, 3.0, SAFE]),
    ];
    for (fault, sent) in cases {
        let sandbox = ramping(&format!("[fault]\n{fault}\n"));
        assert_eq!(drive(&sandbox, "--record r", "10\n0\nnan\nnan\n10\n0\n"), (sent, 20.0), "{fault}");
        sandbox.run("replay app.toml r").ok();
    }
}

#[test]
fn silence_ends_the_motion_and_the_record_of_that_replays() {
    let sandbox = ramping("");
    let mut out = Wire::pipe(&sandbox, "out", false);
    let run = Live::start(&sandbox, "--sensor pipe:in --actuator pipe:out,timeout=300ms --record r");
    let mut dial = Wire::pipe(&sandbox, "in", true);
    for _ in 0..2 {
        eventually(|| {
            dial.send("100\n");
            (out.values().last() > Some(&4.0)).then_some(())
        });
        out.reaches(&[SAFE]);
    }
    run.stop();
    let sent = out.values();
    assert!(sent.windows(2).all(|pair| pair[0] != SAFE || pair[1] == 1.0), "{sent:?}");
    sandbox.run("replay app.toml r").ok();
}

#[test]
fn a_callers_loop_that_drives_actuators_ramps_from_rest_too() {
    let sandbox = ramping("");
    sandbox.run("compile app.toml -o app.bundle").ok();
    let bundle = Bundle::open(sandbox.path("app.bundle")).unwrap();
    let y = bundle.outputs().iter().find(|port| port.name() == "y").unwrap().range().start;
    let mut stepper = Stepper::new(&bundle).unwrap();
    stepper.drive_actuators(Duration::from_millis(100)).unwrap();
    let step = |ms| {
        stepper.step(Duration::from_millis(ms), &vec![10.0; bundle.input_len()]).unwrap();
        stepper.output()[y]
    };
    assert_eq!([0, 10, 109, 209, 219].map(step), [1.0, 3.0, 5.0, 1.0, 3.0]);
}

#[test]
fn an_output_beyond_its_range_is_never_sent_and_frames_mark_the_safe_value() {
    let sandbox = summing("range = [-1, 5]\n[fault]\naction = 'safe'\n");
    make_pipe(&sandbox, "out");
    let mut out = Wire::pipe(&sandbox, "out", false);
    let line = "run app.toml --sensor stdin,time=ns --actuator pipe:out,format=frames,timeout=600s";
    let summary = Outcome::from(piped(&sandbox, line, b"0,-1\n10,7\n20,5\n")).ok().stdout;
    assert!(summary.contains("an output is out of range (y[0] is 6.0)"), "{summary}");
    let sent = [(0, SAFE), (1, -1.0), (0, SAFE), (20, 5.0), (0, SAFE)];
    assert_eq!(out.received(), sent.map(|(time_ns, value)| frame(time_ns, &[value])).concat());
}

#[test]
fn what_arrived_during_a_stall_never_becomes_a_command() {
    for link in ["udp", "pipe", "serial"] {
        let sandbox = echoing(&[("x", 1)], "[output.x_seen]\nsafe = -1\n");
        let ((motor, motor_port), (_, port)) = (socket(), socket());
        make_pipe(&sandbox, "pipe");
        let terminal = Wire::terminal(&sandbox, "serial");
        let place = if link == "udp" { port.to_string() } else { link.into() };
        let run = Live::start(
            &sandbox,
            &format!("--sensor {link}:{place} --actuator udp:{motor_port},timeout=300ms"),
        );
        let mut wire = if link == "pipe" { Wire::pipe(&sandbox, "pipe", true) } else { terminal };
        let mut send = |line: &str| match link {
            "udp" => _ = motor.send_to(line.as_bytes(), ("127.0.0.1", port)).unwrap(),
            _ => wire.send(line),
        };
        while (send("1\n"), receive(&motor)).1 != b"1.0\n" {}
        run.signal(Signal::STOP);
        run.is_stopped();
        // The newest of them are younger than the timeout, and would make a burst.
        for _ in 0..40 {
            send("2\n");
            std::thread::sleep(Duration::from_millis(10));
        }
        run.signal(Signal::CONT);
        loop {
            match (send("3\n"), &receive(&motor)[..]).1 {
                b"3.0\n" => break,
                message => assert_ne!(message, b"2.0\n", "{link}"),
            }
        }
        assert!(run.stop().stdout.contains("samples dropped"));
    }
}

#[test]
fn a_writer_on_standard_input_is_live_from_before_the_start_and_through_a_stall() {
    for feed in ["--input -", "--sensor stdin"] {
        let sandbox = echoing(&[("x", 1)], "[output.x_seen]\nsafe = -1\n");
        make_pipe(&sandbox, "out");
        let mut out = Wire::pipe(&sandbox, "out", false);
        let mut command = sandbox.command(&format!("run app.toml {feed} --actuator pipe:out,timeout=300ms"));
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let run = Live::of(child, &sandbox);
        let mut send = |line: &str| {
            stdin.write_all(line.as_bytes()).unwrap();
            std::thread::sleep(Duration::from_millis(10));
        };
        for fresh in [1.0, 3.0] {
            run.signal(Signal::STOP);
            run.is_stopped();
            (0..40).for_each(|_| send("2\n"));
            run.signal(Signal::CONT);
            eventually(|| (send(&format!("{fresh}\n")), out.values().contains(&fresh).then_some(())).1);
        }
        assert!(!out.values().contains(&2.0), "{feed}: {:?}", out.values());
    }
}

#[test]
fn under_a_timer_no_sample_is_used_beyond_the_timeout() {
    let sandbox =
        echoing(&[("x", 1)], "[tick]\nrate_hz = 10\n[clock]\nby = 'timer'\n[output.x_seen]\nsafe = -1\n");
    ["in", "out"].iter().for_each(|name| make_pipe(&sandbox, name));
    let line = |keys: &str| format!("run app.toml --ticks 0 --actuator pipe:out --sensor pipe:in,{keys}");
    sandbox.run(&line("rate_hz=4")).exits(0, &["stale after 500 ms"]);
    sandbox.run(&line("rate_hz=1")).refused(&["1 s apart", "`stale_after`"]);
    sandbox.run(&line("rate_hz=1,stale_after=3s")).exits(0, &["stale after 3 s"]);

    // The sample is older than the first release, so only five ticks fall within its 500 ms.
    let mut out = Wire::pipe(&sandbox, "out", false);
    let mut run = Live::start(&sandbox, "--actuator pipe:out --sensor pipe:in");
    let mut dial = Wire::pipe(&sandbox, "in", true);
    dial.send("1\n");
    run.says("went safe", 1);
    let commands = str::from_utf8(out.received()).unwrap().lines().filter(|line| *line == "1.0").count();
    assert!((1..=5).contains(&commands), "{commands}");
}

#[test]
fn a_fast_sensor_never_hurries_an_app_that_takes_no_dt() {
    let sandbox = echoing(&[("x", 1)], "[tick]\nrate_hz = 50\n");
    let text: String = (0..100).map(|at| format!("{},{at}\n", 2 * at)).collect();
    let outcome =
        Outcome::from(piped(&sandbox, "run app.toml --sensor stdin,time=ms --output -", text.as_bytes()))
            .ok();
    assert!(rows(&outcome.stdout).iter().map(|row| row[1]).eq((0..100).step_by(10).map(f64::from)));

    make_pipe(&sandbox, "in");
    let (since, run) = (Instant::now(), Live::start(&sandbox, "--sensor pipe:in --output -"));
    let mut dial = Wire::pipe(&sandbox, "in", true);
    for value in 0..=300 {
        dial.send(format!("{value}\n"));
        std::thread::sleep(Duration::from_millis(1));
    }
    run.gives(|row| row[1] == 300.0);
    let most = since.elapsed().as_millis() / 20 + 2;
    assert!(rows(&run.stop().stdout).len() as u128 <= most);
}

#[test]
fn one_wild_timestamp_is_no_gap() {
    let sandbox =
        echoing(&[("x", 1), ("dt", 1)], "[tick]\nrate_hz = 100\n[input.dt]\nquantity = 'dt'\nunit = 'ms'\n");
    let text = "1000,1\n1010,1\n91020,1\n1030,1\n3,1\n1050,1\n";
    make_pipe(&sandbox, "in");
    let run =
        Live::start(&sandbox, "--sensor pipe:in,time=ms,rate_hz=100,stale_after=600s --output - --ticks 6");
    Wire::pipe(&sandbox, "in", true).send(text);
    let from_stdin = piped(&sandbox, "run app.toml --sensor stdin,time=ms --output -", text.as_bytes());
    for outcome in [run.wait().ok(), Outcome::from(from_stdin).ok()] {
        assert!(rows(&outcome.stdout).iter().map(|row| row[2]).eq([10.0; 6]), "{}", outcome.stdout);
    }
}

#[test]
fn no_command_follows_from_implausible_units() {
    let sandbox =
        echoing(&[("accel", 3)], "[input.accel]\nquantity = 'acceleration'\n[output.accel_seen]\nsafe = 0\n");
    make_pipe(&sandbox, "out");
    let text: String = (0..300).map(|at| format!("{},0,0,1\n", 10 * at)).collect();
    let run = |keys: &str| {
        let (mut out, line) =
            (Wire::pipe(&sandbox, "out", false), "run app.toml --actuator pipe:out,timeout=600s");
        let outcome =
            Outcome::from(piped(&sandbox, &format!("{line} --sensor stdin,time=ms{keys}"), text.as_bytes()));
        (outcome, str::from_utf8(out.received()).unwrap().lines().any(|line| line != "0.0,0.0,0.0"))
    };
    let ((refused, has_moved), (accepted, has_moved_in_g)) = (run(""), run(",units=g"));
    refused.refused(&[",units=g`"]);
    accepted.ok();
    assert!(!has_moved && has_moved_in_g);
}
