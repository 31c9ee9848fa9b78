//! A run, a replay and a caller's own loop give the same bits.

use std::io::{self, Write};
use std::process::Stdio;
use std::time::Duration;

use tickwell_runtime::{Bundle, Fault, Options, Pace, Runner, Sensor, Sink, Step, Stepper, replay};
use tickwell_tests::onnx::Graph;
use tickwell_tests::{Outcome, Sandbox};

/// Each tick, with the bits of its output.
#[derive(Debug, Default, PartialEq)]
struct Ticks(Vec<(Step, u32)>);

impl Sink for Ticks {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        self.0.push((*step, output[0].to_bits()));
        Ok(())
    }
}

/// Leaves `dt` alone.
struct Samples(std::vec::IntoIter<(Duration, f32)>, usize);

impl Sensor for Samples {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        Ok(self.0.next().map(|(time, x)| (input[self.1] = x, time).1))
    }
}

/// An app whose `y` is the integral of `x`.
fn integrating(settings: &str) -> (Sandbox, Bundle, usize) {
    let sandbox = Sandbox::new();
    let graph = Graph::default().input("x", &[1]).input("dt", &[1]).input("h_in", &[1]);
    let graph = graph.node("Mul", &["x", "dt"], &["area"]).node("Add", &["area", "h_in"], &["h_out"]);
    sandbox.write(
        "m.onnx",
        graph.node("Identity", &["h_out"], &["y"]).output("y", &[1]).output("h_out", &[1]).bytes(),
    );
    let app = "name = 'integral'\n[model.m]\nfile = 'm.onnx'\nstate = { h_in = 'h_out' }\n[tick]\nrate_hz = 100\n\
               [input.dt]\nquantity = 'dt'\n[output.y]\nsafe = 0.125\nrange = [-0.5, 0.5]\n";
    sandbox.write("app.toml", format!("{app}{settings}"));
    sandbox.run("compile app.toml -o app.bundle").ok();
    let bundle = Bundle::open(sandbox.path("app.bundle")).unwrap();
    let x = bundle.inputs().iter().find(|port| port.name() == "x").unwrap().range().start;
    (sandbox, bundle, x)
}

/// Uneven samples, with gaps, values that are not finite, and values that take `y` out of its range.
fn samples(seed: u64) -> Vec<(Duration, f32)> {
    let (mut random, mut ms) = (fastrand::Rng::with_seed(seed), 0);
    let sample = |_| {
        ms += [10, 10, 10, 10, 10, 10, 7, 12, 15, 400][random.usize(..10)];
        let x = [f32::NAN, 1000.0].get(random.usize(..12)).copied().unwrap_or(random.f32() - 0.5);
        (Duration::from_millis(ms), x)
    };
    (0..300).map(sample).collect()
}

#[test]
fn every_host_gives_the_same_bits_through_faults_and_gaps() {
    let cases = [
        ("pass", "action = 'hold'"),
        ("clamp", "action = 'rewind'\nrewind_ticks = 3"),
        ("reset", "action = 'safe'\nescalate = { after = 2, action = 'reset' }"),
    ];
    for (seed, (gap, fault)) in (0..).zip(cases) {
        let (sandbox, bundle, x) =
            integrating(&format!("[clock]\ngap = {{ over = '50ms', action = '{gap}' }}\n[fault]\n{fault}\n"));
        let (samples, mut stepper, mut own) =
            (samples(seed), Stepper::new(&bundle).unwrap(), Ticks::default());
        for &(time, value) in &samples {
            let mut input = vec![0.0; bundle.input_len()];
            input[x] = value;
            own.write(&stepper.step(time, &input).unwrap(), stepper.output()).unwrap();
        }
        for fault in [Fault::InputNotFinite, Fault::OutputOutOfRange] {
            assert!(own.0.iter().any(|(step, _)| step.fault == Some(fault)), "seed {seed}");
        }

        let (mut options, mut run, mut replayed) = (Options::default(), Ticks::default(), Ticks::default());
        (options.pace, options.record) = (Pace::Max, Some(sandbox.path("flight")));
        let sensor = Samples(samples.clone().into_iter(), x);
        assert!(Runner::new(&bundle, &options).unwrap().run(sensor, &mut run).unwrap().gaps > 0);
        replay(&bundle, &sandbox.path("flight"), &mut replayed).unwrap();
        assert!(run == own && replayed == own, "seed {seed}");

        let text: String = samples.iter().map(|(time, x)| format!("{},{x}\n", time.as_millis())).collect();
        sandbox.write("x.csv", format!("time_ms,x\n{text}"));
        for source in ["--input x.csv", "--sensor stdin,time=ms"] {
            let mut command = sandbox.command(&format!("run app.toml {source} --output y.npz"));
            let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
            child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
            Outcome::from(child.wait_with_output().unwrap()).ok();
            let bits = sandbox.load("y.npz", "y").values().into_iter().map(f32::to_bits);
            assert!(bits.eq(own.0.iter().map(|tick| tick.1)), "seed {seed}, {source}");
        }
    }
}

#[test]
fn a_callers_own_dt_is_used_and_a_gap_can_stop_its_loop() {
    let (_sandbox, bundle, _) = integrating("[clock]\ngap = { over = '50ms', action = 'stop' }\n");
    let (mut stepper, input) = (Stepper::new(&bundle).unwrap(), vec![0.5; bundle.input_len()]);
    assert_eq!((stepper.step(Duration::ZERO, &input).unwrap().fault, stepper.output()[0]), (None, 0.25));
    let step = stepper.step(Duration::from_secs(1), &input).unwrap();
    assert_eq!(
        (step.fault, step.stop, stepper.output()[0], stepper.tick()),
        (Some(Fault::Gap), true, 0.125, 1)
    );
}
