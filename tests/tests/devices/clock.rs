//! What releases ticks, several sensors at once, and the policies for gaps, stale sensors and overruns.

use rustix::process::Signal;
use tickwell_tests::{Outcome, Sandbox};

use crate::support::{Live, Wire, echoing, eventually, make_pipe, piped, rows, summing};

/// Its rows are the time, `a`, `b` and the age of `b`.
fn two_sensors(clock: &str, b: &str) -> Sandbox {
    let settings = format!(
        "{clock}\n[input.age]\nquantity = 'age'\n[fault]\naction = 'safe'\n\
         [sensor.first]\nkind = 'pipe'\npath = 'a'\nfeeds = 'a'\nstale_after = '600s'\n\
         [sensor.second]\nkind = 'pipe'\npath = 'b'\nfeeds = ['b', 'age']\n{b}"
    );
    let sandbox = echoing(&[("a", 1), ("b", 1), ("age", 1)], &settings);
    ["a", "b"].iter().for_each(|name| make_pipe(&sandbox, name));
    sandbox
}

const TIMER: &str = "[tick]\nrate_hz = 100";

fn wires(sandbox: &Sandbox) -> [Wire; 2] {
    ["a", "b"].map(|name| Wire::pipe(sandbox, name, true))
}

#[test]
fn a_timer_takes_each_sensors_latest_sample_with_its_age() {
    let sandbox = two_sensors(TIMER, "stale_after = '20ms'\non_stale = 'keep'");
    let run = Live::start(&sandbox, "--output -");
    let [mut a, mut b] = wires(&sandbox);
    a.send("1\n");
    b.send("10\n");
    run.gives(|row| row[1..3] == [1.0, 10.0]);
    a.send("2\n3\n");
    run.gives(|row| row[1..3] == [3.0, 10.0] && row[3] > 0.2);
    b.send("20\n");
    run.gives(|row| row[2] == 20.0);

    let rows = rows(&run.stop().exits(0, &[" 0 rejected", "0 allocations"]).stdout);
    assert_eq!(rows[0][..3], [0.0, 1.0, 10.0], "no tick comes before every sensor's first sample");
    assert!(rows.iter().all(|row| (row[0] * 100.0 - (row[0] * 100.0).round()).abs() < 1e-6));
    assert!(rows.windows(2).all(|pair| pair[0][2] != pair[1][2] || pair[0][3] < pair[1][3]), "{rows:?}");
}

#[test]
fn a_sensor_that_is_the_clock_gives_a_tick_a_sample() {
    let sandbox = two_sensors("[clock]\nby = 'first'", "stale_after = '600s'");
    let run = Live::start(&sandbox, "--output - --ticks 4");
    let [mut a, mut b] = wires(&sandbox);
    b.send("10\n");
    a.send("1\n");
    run.gives(|row| row[1] == 1.0);
    a.send("2\n3\n4\n");
    let rows = rows(&run.wait().ok().stdout);
    assert_eq!(
        rows.iter().map(|row| [row[1], row[2]]).collect::<Vec<_>>(),
        [1.0, 2.0, 3.0, 4.0].map(|a| [a, 10.0])
    );
}

#[test]
fn a_stale_sensor_is_a_fault_until_it_speaks_again() {
    let sandbox = two_sensors(TIMER, "stale_after = '100ms'");
    let run = Live::start(&sandbox, "--output - --record flight.rec");
    let [mut a, mut b] = wires(&sandbox);
    a.send("1\n");
    b.send("10\n");
    run.gives(|row| row[1..] == [0.0; 3]);
    eventually(|| {
        b.send("20\n");
        rows(&String::from_utf8(sandbox.read("stdout")).unwrap())
            .iter()
            .any(|row| row[1..3] == [1.0, 20.0])
            .then_some(())
    });
    run.stop().exits(0, &["ticks stale"]);
    sandbox.run("replay app.toml flight.rec").ok();
}

#[test]
fn a_stale_sensor_can_end_the_run() {
    let sandbox = two_sensors(TIMER, "stale_after = '50ms'\non_stale = 'stop'");
    let run = Live::start(&sandbox, "");
    let mut wires = wires(&sandbox);
    wires.iter_mut().for_each(|wire| wire.send("1\n"));
    run.wait().refused(&["`on_stale`", "sensor `second`"]);
}

const GAPPED: &[u8] = b"0,1\n10,1\n510,1\n520,1\n";

fn after_gap(sandbox: &Sandbox) -> Outcome {
    piped(sandbox, "run app.toml --sensor stdin,time=ms --pace max --output -", GAPPED).into()
}

fn column(outcome: &Outcome, at: usize) -> Vec<f64> {
    rows(&outcome.stdout).iter().map(|row| row[at]).collect()
}

#[test]
fn a_gap_is_passed_on_clamped_reset_or_fatal() {
    let gap = |action| format!("[clock]\ngap = {{ over = '50ms', action = '{action}' }}\n");
    for (action, dt) in [("pass", 500.0), ("clamp", 50.0), ("reset", 50.0)] {
        let settings = gap(action) + "[tick]\nrate_hz = 100\n[input.dt]\nquantity = 'dt'\nunit = 'ms'\n";
        let outcome = after_gap(&echoing(&[("x", 1), ("dt", 1)], &settings)).exits(0, &["1 gaps"]);
        assert_eq!(column(&outcome, 0), [0.0, 0.01, 0.51, 0.52]);
        assert_eq!(column(&outcome, 2), [10.0, 10.0, dt, 10.0], "{action}");
    }
    assert_eq!(column(&after_gap(&summing(&gap("clamp"))).ok(), 1), [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(column(&after_gap(&summing(&gap("reset"))).ok(), 1), [1.0, 2.0, 1.0, 2.0]);
    assert_eq!(column(&after_gap(&summing(&gap("stop"))).refused(&["`gap`", "0.51 s"]), 1), [1.0, 2.0]);
}

#[test]
fn a_stated_rate_times_lines_that_come_in_a_burst() {
    let sandbox = summing("");
    make_pipe(&sandbox, "in");
    let run = Live::start(&sandbox, "--sensor pipe:in,rate_hz=50,stale_after=600s --output - --ticks 3");
    Wire::pipe(&sandbox, "in", true).send("1\n1\n1\n");
    assert_eq!(column(&run.wait().ok(), 0), [0.0, 0.02, 0.04]);
}

#[test]
fn skipping_an_overrun_always_reaches_the_newest_sample() {
    let sandbox = echoing(&[("x", 1)], "[clock]\noverrun = 'skip'\n");
    make_pipe(&sandbox, "in");
    let run = Live::start(&sandbox, "--sensor pipe:in --output -");
    let mut wire = Wire::pipe(&sandbox, "in", true);
    wire.send((1..=200).map(|x| format!("{x}\n")).collect::<String>());
    run.gives(|row| row[1] == 200.0);
    let outcome = run.stop();
    let seen = column(&outcome, 1);
    assert!(seen.is_sorted() && seen.len() < 200, "{seen:?}");
    outcome.exits(0, &[&format!("200 samples, {} unused", 200 - seen.len())]);
}

#[test]
fn an_overrun_can_end_the_run() {
    let sandbox = summing("[tick]\nrate_hz = 10\n[clock]\nby = 'timer'\noverrun = 'stop'\n");
    make_pipe(&sandbox, "in");
    let run = Live::start(&sandbox, "--sensor pipe:in,on_stale=keep --output -");
    let mut wire = Wire::pipe(&sandbox, "in", true);
    wire.send("1\n");
    run.gives(|_| true);
    // Held up for several periods, as by a stalled CPU.
    run.signal(Signal::STOP);
    std::thread::sleep(std::time::Duration::from_millis(400));
    run.signal(Signal::CONT);
    run.wait().exits(3, &["`overrun`"]);
}
