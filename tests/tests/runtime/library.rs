//! The library, from a program that links it.

use std::hint::black_box;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io, thread};

use tickwell_runtime::{
    Bundle, ErrorKind, Fault, OnMismatch, Options, Pace, Runner, Sensor, Sink, Step, Stepper, replay,
};
use tickwell_tests::{Outcome, Sandbox, binary};

use crate::support::{assert_clean_ticks, eventually, summing};
use crate::{own_loop_example, sensor_example};

/// Runs `test` in a process of its own, where no other test's fork can make its pages fault.
fn alone(test: impl FnOnce()) {
    const MARK: &str = "TICKWELL_TEST_ALONE";
    if env::var_os(MARK).is_some() {
        return test();
    }
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", thread::current().name().unwrap()]).env(MARK, "1").env("TICKWELL_BIN", binary());
    assert!(Outcome::from(again.output().unwrap()).ok().stdout.contains("1 passed"));
}

fn sum_app() -> (Sandbox, Bundle, Options) {
    let sandbox = summing("[tick]\nrate_hz = 2000");
    sandbox.run("compile app.toml -o app.bundle").ok();
    let (bundle, mut options) = (Bundle::open(sandbox.path("app.bundle")).unwrap(), Options::default());
    (options.pace, options.store) = (Pace::Max, Some(sandbox.path("s")));
    (sandbox, bundle, options)
}

/// The count of ticks and the sum in the store.
fn stored(sandbox: &Sandbox, bundle: &Bundle) -> (u64, f32) {
    let stepper = Stepper::with_store(bundle, sandbox.path("s"), OnMismatch::Refuse).unwrap();
    (stepper.tick(), stepper.state()[0])
}

/// Gives ones, and calls `before` with the count so far ahead of each.
struct Ones<F> {
    live: bool,
    count: u64,
    before: F,
}

fn ones<F: FnMut(u64) -> io::Result<()> + Send>(live: bool, before: F) -> Ones<F> {
    Ones { live, count: 0, before }
}

impl<F: FnMut(u64) -> io::Result<()> + Send> Sensor for Ones<F> {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        (self.before)(self.count)?;
        input.fill(1.0);
        self.count += 1;
        Ok(Some(Duration::from_millis(self.count)))
    }

    fn is_live(&self) -> bool {
        self.live
    }
}

struct Taking<F>(F);

impl<F: FnMut(&Step) -> io::Result<()> + Send> Sink for Taking<F> {
    fn write(&mut self, step: &Step, _: &[f32]) -> io::Result<()> {
        self.0(step)
    }
}

#[test]
fn the_examples_run() {
    alone(|| {
        let sandbox = Sandbox::new();
        sandbox.run("compile demo -o head.bundle").ok();
        let (bundle, store) = (sandbox.path("head.bundle"), sandbox.path("head.state"));
        assert_eq!(own_loop_example::run(&bundle, &store).unwrap().0, 1000);
        let (tick, orientation) = own_loop_example::run(&bundle, &store).unwrap();
        let tilt_degrees = 2.0 * orientation[1].hypot(orientation[2]).asin().to_degrees();
        assert!(tick == 2000 && (tilt_degrees - 30.0).abs() < 1.0, "{tick} {orientation:?}");
        let summary = sensor_example::run(&bundle).unwrap();
        assert_eq!(summary.ticks, 500);
        assert_clean_ticks(&serde_json::json!(summary));
    });
}

#[test]
fn a_stepper_rejects_rewinds_and_saves_when_dropped() {
    let (sandbox, bundle, _) = sum_app();
    let mut stepper = Stepper::with_store(&bundle, sandbox.path("s"), OnMismatch::Refuse).unwrap();
    let mut feed = |value| stepper.step(Duration::ZERO, &vec![value; bundle.input_len()]).unwrap().fault;
    assert_eq!([1.0, f32::NAN, 2.0, 4.0].map(&mut feed), [None, Some(Fault::InputNotFinite), None, None]);
    assert_eq!(stepper.step(Duration::ZERO, &[]).unwrap_err().kind(), ErrorKind::Usage);
    assert!(!stepper.rewind(4) && stepper.rewind(1));
    assert_eq!(stepper.output()[0], 7.0);
    drop(stepper);
    assert_eq!(stored(&sandbox, &bundle), (4, 3.0));
}

#[test]
fn a_stepper_checkpoints_on_demand_and_sees_a_lost_store() {
    let (sandbox, bundle, _) = sum_app();
    assert_eq!(Stepper::new(&bundle).unwrap().checkpoint().unwrap_err().kind(), ErrorKind::Usage);
    let mut stepper = Stepper::with_store(&bundle, sandbox.path("s"), OnMismatch::Refuse).unwrap();
    let ones = vec![1.0; bundle.input_len()];
    stepper.step(Duration::ZERO, &ones).unwrap();
    stepper.checkpoint().unwrap();
    assert_eq!(sandbox.run("state show s --json").ok().json()["tick"], 1);
    let report = stepper.store_report().unwrap();
    assert_eq!(
        (stepper.resumed(), report.durable_tick, report.saved, report.trouble),
        (false, 1, None, None)
    );

    std::fs::remove_file(sandbox.path("s")).unwrap();
    stepper.step(Duration::ZERO, &ones).unwrap();
    assert_eq!(stepper.checkpoint().unwrap_err().kind(), ErrorKind::Store);
    assert!(stepper.store_report().unwrap().trouble.unwrap().contains("deleted"));
    let error = stepper.finish().unwrap_err().to_string();
    assert!(error.contains("deleted") && !error.contains("still has"), "{error}");
}

#[test]
fn each_guard_trips_and_the_state_is_saved() {
    static UNTOUCHED: [AtomicU8; 1 << 18] = [const { AtomicU8::new(0) }; 1 << 18];
    let allocate = |tick: u64| drop(black_box((tick == 5).then(|| Box::new(tick))));
    let fault = |_| UNTOUCHED[1 << 17].store(1, Ordering::Relaxed);
    let call = |tick: u64| _ = black_box((tick == 5).then(std::os::unix::process::parent_id));
    let getppid = format!("system call {}", libc::SYS_getppid);
    // A thread needs these to end, and a tick may still not make them.
    fn late<const CALL: libc::c_long>(tick: u64) {
        // SAFETY: with all arguments zero, each of these calls fails and changes nothing.
        _ = (tick == 5).then(|| unsafe { libc::syscall(CALL, 0u64, 0u64, 0u64, 0u64, 0u64, 0u64) });
    }
    let [futex, munmap, madvise, getrusage] =
        [libc::SYS_futex, libc::SYS_munmap, libc::SYS_madvise, libc::SYS_getrusage]
            .map(|n| format!("call {n},"));
    alone(|| {
        let cases = [
            (allocate as fn(u64), "allocator 2 times", 6),
            (fault, "page faults", 50),
            (call, &getppid, 6),
            (late::<{ libc::SYS_futex }>, &futex, 6),
            (late::<{ libc::SYS_munmap }>, &munmap, 6),
            (late::<{ libc::SYS_madvise }>, &madvise, 6),
            (late::<{ libc::SYS_getrusage }>, &getrusage, 6),
        ];
        for (probe, words, ticks) in cases {
            let (sandbox, bundle, mut options) = sum_app();
            options.ticks = Some(50);
            let run = |probe| {
                let mut runner = Runner::new(&bundle, &options).unwrap();
                runner.set_probe(probe);
                runner.run(ones(false, |_| Ok(())), &mut ())
            };
            let error = run(probe).unwrap_err();
            assert!(error.kind() == ErrorKind::Timing && error.to_string().contains(words), "{error}");
            assert_eq!(stored(&sandbox, &bundle), (ticks, ticks as f32));
            assert!(run(|_| {}).unwrap().guarantees.seccomp);
        }
    });
}

#[test]
fn a_failing_or_panicking_sensor_or_sink_ends_the_run_with_the_state_saved() {
    for (panics, in_sink) in [(false, false), (true, false), (false, true), (true, true)] {
        let (sandbox, bundle, options) = sum_app();
        let trip = move |here: bool, count| match here && count == 10 {
            true if panics => panic!("unplugged"),
            true => Err(io::Error::other("unplugged")),
            false => Ok(()),
        };
        let sensor = ones(false, move |count| trip(!in_sink, count));
        let runner = Runner::new(&bundle, &options).unwrap();
        let error = runner.run(sensor, &mut Taking(|step: &Step| trip(in_sink, step.tick))).unwrap_err();
        assert_eq!(error.kind(), if in_sink { ErrorKind::Sink } else { ErrorKind::Sensor });
        assert!(error.to_string().contains("unplugged"), "{error}");
        let ticks = error.summary().unwrap().ticks;
        assert!(if in_sink { ticks > 10 } else { ticks == 10 }, "{ticks}");
        assert_eq!(stored(&sandbox, &bundle), (ticks, ticks as f32));
    }
}

#[test]
fn a_stop_does_not_wait_for_a_blocked_sensor() {
    let (sandbox, bundle, options) = sum_app();
    let runner = Runner::new(&bundle, &options).unwrap();
    let (handle, (_unblock, blocked)) = (runner.handle(), mpsc::channel::<()>());
    let sensor =
        ones(true, move |count| if count < 3 { Ok(()) } else { blocked.recv().map_err(io::Error::other) });
    let mut sink = Taking(|step: &Step| Ok(_ = (step.tick == 2).then(|| handle.stop())));
    assert_eq!(runner.run(sensor, &mut sink).unwrap().ticks, 3);
    assert!(handle.is_finished());
    assert_eq!(handle.store_report().unwrap().durable_tick, 3);
    assert_eq!(stored(&sandbox, &bundle), (3, 3.0));
}

#[test]
fn a_live_run_drops_and_counts_instead_of_waiting() {
    let (sandbox, bundle, mut options) = sum_app();
    (options.pace, options.ticks, options.record) = (Pace::Live, Some(600), Some(sandbox.path("flight")));
    let runner = Runner::new(&bundle, &options).unwrap();
    let (handle, mut written) = (runner.handle(), 0);
    let mut stuck = Taking(|_: &Step| {
        eventually(|| (handle.ticks() == 600).then_some(()));
        written += 1;
        Ok(())
    });
    let bursts = ones(true, |count| {
        Ok(_ = count.is_multiple_of(50).then(|| thread::sleep(Duration::from_micros(200))))
    });
    let summary = runner.run(bursts, &mut stuck).unwrap();
    assert!(summary.dropped_inputs > 0 && summary.dropped_outputs > 0, "{summary}");
    assert_eq!(written + summary.dropped_outputs, 600);
    let replayed = replay(&bundle, &sandbox.path("flight"), &mut ()).unwrap();
    assert_eq!((replayed.ticks, replayed.first_difference), (600, None));
}
