//! Faults are injected one at a time into a real loop, and each must be given its own cause.
//!
//! No test asserts a time. Each fault is made until the loop has felt it, and is made in several ticks, since the
//! machine may add a delay of its own to any one. All of those ticks that the machine left alone must be right. A busy
//! machine can also starve the thread that reads the kernel's counts, so a run that was not right is tried again.

use std::hint::black_box;
use std::io::Write;
use std::process::Stdio;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use serde_json::{Value, json};
use tickwell_log::trace::Tick;
use tickwell_runtime::SpanProbe;
use tickwell_runtime::{Bundle, Handle, Options, Runner, Sensor, Sink, Step};

use crate::support::{MS, US, eventually, forge, number, report, rows, two_models};

const TICKS: u64 = 21;
const ATTEMPTS: usize = 8;
const SECOND_MODEL: usize = 2;
const LONG: Duration = Duration::from_millis(40);
/// The loops share a core, so they take turns.
static CORE: Mutex<()> = Mutex::new(());

fn is_injected(tick: u64) -> bool {
    tick % 4 == 3
}

/// Gives ones, and calls its function with the count so far ahead of each.
struct Ones<F>(u64, F);

impl<F: FnMut(u64) + Send> Sensor for Ones<F> {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        (self.1)(self.0);
        input.fill(1.0);
        self.0 += 1;
        Ok(Some(Duration::from_millis(self.0)))
    }
}

/// Runs the two models at 100 Hz with a budget that no tick misses, and gives the report's line for each tick.
fn traced<S: Sensor + 'static>(probe: SpanProbe, sensor: impl FnOnce(Handle) -> S) -> Vec<Value> {
    let _turn = CORE.lock().unwrap_or_else(PoisonError::into_inner);
    let sandbox = two_models("tick = { rate_hz = 100, budget = '60s' }");
    sandbox.run("compile app.toml -o b").ok();
    let mut options = Options::default();
    (options.trace, options.ticks) = (Some(sandbox.path("t")), Some(TICKS));
    let mut runner = Runner::new(&Bundle::open(sandbox.path("b")).unwrap(), &options).unwrap();
    runner.set_span_probe(probe);
    let sensor = sensor(runner.handle());
    runner.run(sensor, &mut ()).unwrap();
    let mut ticks = report(&sandbox, "t --worst 100")["worst"].as_array().unwrap().clone();
    ticks.sort_by_key(|tick| number(&tick["tick"]));
    assert_eq!(ticks.len() as u64, TICKS);
    ticks
}

fn probed(probe: SpanProbe) -> Vec<Value> {
    traced(probe, |_| Ones(0, |_| ()))
}

/// Checks the cause and the stage of the injected ticks for which `is_fair`, of which there must be some.
#[track_caller]
fn assert_causes(run: impl Fn() -> Vec<Value>, cause: &str, stage: Value, is_fair: impl Fn(&Value) -> bool) {
    let mut ticks = Vec::new();
    for _ in 0..ATTEMPTS {
        ticks = run();
        ticks.retain(|tick| is_injected(number(&tick["tick"])));
        let fair: Vec<_> = ticks.iter().filter(|tick| is_fair(tick)).collect();
        if !fair.is_empty() && fair.iter().all(|tick| tick["cause"] == cause && tick["stage"] == stage) {
            return;
        }
    }
    panic!("no run gave {cause} in {stage}; the last gave {ticks:#?}");
}

/// Whether the tick woke well in time, and lost little to other programs or to the kernel's moving of pages.
fn was_left_alone(tick: &Value) -> bool {
    number(&tick["wake_ns"]).max(number(&tick["waited_ns"])) < number(&tick["step_ns"]) / 4
        && tick["sensor_late_ns"] == 0
}

/// Without the scheduler's counts, a slow step's cause is unknown.
fn or_unknown(cause: &str) -> &str {
    let counts = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    if counts.split_whitespace().nth(2).is_some_and(|turns| turns != "0") { cause } else { "unknown" }
}

#[test]
fn a_slow_stage_is_named() {
    let probe: SpanProbe = |tick, span| {
        if is_injected(tick) && span == SECOND_MODEL {
            thread::sleep(LONG);
        }
    };
    let is_fair = |tick: &Value| was_left_alone(tick) && tick["page_faults"] == 0;
    assert_causes(|| probed(probe), or_unknown("slow_stage"), json!("second"), is_fair);
}

#[test]
fn page_faults_are_not_blamed_on_their_stage() {
    const BYTES: usize = 1 << 20;
    let probe: SpanProbe = |tick, span| {
        if is_injected(tick) && span == SECOND_MODEL {
            let (access, kind) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            // SAFETY: the mapping is new, and is written only within its length.
            unsafe {
                let fresh = libc::mmap(ptr::null_mut(), BYTES, access, kind, -1, 0);
                assert_ne!(fresh, libc::MAP_FAILED);
                black_box(fresh).cast::<u8>().write_bytes(1, BYTES);
                libc::munmap(fresh, BYTES);
            }
        }
    };
    assert_causes(|| probed(probe), or_unknown("page_fault"), json!("second"), was_left_alone);
}

fn set_policy(policy: i32, priority: i32) -> bool {
    // SAFETY: `sched_param` is plain integers, and the pointer is valid for the call.
    unsafe {
        let mut param: libc::sched_param = mem::zeroed();
        param.sched_priority = priority;
        libc::pthread_setschedparam(libc::pthread_self(), policy, &param) == 0
    }
}

#[test]
fn a_thread_of_higher_priority_on_the_core_is_preemption() {
    static RIVAL: Mutex<Option<thread::Thread>> = Mutex::new(None);
    static IS_WANTED: AtomicBool = AtomicBool::new(false);
    // It starts from the tick thread, and so on its core. It spins only briefly, and ends with its last turn.
    fn rival(is_real_time: mpsc::Sender<bool>) {
        is_real_time.send(set_policy(libc::SCHED_FIFO, 90)).unwrap();
        for _ in (0..TICKS).filter(|&tick| is_injected(tick)) {
            while !IS_WANTED.load(SeqCst) {
                thread::park();
            }
            let start = Instant::now();
            while start.elapsed() < LONG / 2 {}
            IS_WANTED.store(false, SeqCst);
        }
    }
    let probe: SpanProbe = |tick, span| {
        if (tick, span) == (0, 0) {
            let (sender, is_real_time) = mpsc::channel();
            *RIVAL.lock().unwrap() = Some(thread::spawn(move || rival(sender)).thread().clone());
            // Without privileges the rival cannot rise, but the tick thread can sink.
            if !is_real_time.recv().unwrap() {
                assert!(set_policy(libc::SCHED_OTHER, 0) && set_policy(libc::SCHED_IDLE, 0));
            }
        }
        if is_injected(tick) && span == SECOND_MODEL {
            IS_WANTED.store(true, SeqCst);
            RIVAL.lock().unwrap().as_ref().unwrap().unpark();
            while IS_WANTED.load(SeqCst) {
                thread::yield_now();
            }
        }
    };
    // A thread that has sunk may wake late too, so the time need not have gone in one stage.
    let unplaced = |mut tick: Value| {
        tick["stage"].take();
        tick
    };
    let run = || probed(probe).into_iter().map(unplaced).collect::<Vec<_>>();
    let is_fair = |tick: &Value| {
        let wake_ns = number(&tick["wake_ns"]);
        wake_ns < number(&tick["waited_ns"]).max(number(&tick["step_ns"]) / 4) && tick["sensor_late_ns"] == 0
    };
    assert_causes(run, or_unknown("preemption"), Value::Null, is_fair);
}

#[test]
fn a_late_sample_is_blamed_on_the_sensor() {
    let sensor = |run: Handle| {
        Ones(0, move |sample| {
            if is_injected(sample) {
                while run.ticks() < sample {
                    thread::sleep(Duration::from_millis(1));
                }
                thread::sleep(LONG);
            }
        })
    };
    let run = || traced(|_, _| (), sensor);
    assert_causes(run, "late_sensor", Value::Null, |tick| {
        number(&tick["latency_ns"]) < 5 * MS && tick["sensor_late_ns"] != 0
    });
}

#[test]
fn a_silent_pipe_that_is_the_clock_is_a_late_sensor() {
    let sandbox = tickwell_tests::Sandbox::new();
    let mut command = sandbox.command("run demo --sensor stdin --trace t");
    let mut run = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut pipe = run.stdin.take().unwrap();
    pipe.write_all("0,0,9.8,0,0,0\n".repeat(5).as_bytes()).unwrap();
    eventually(|| sandbox.run("trace top t").stdout.contains(" 5 ticks").then_some(()));
    thread::sleep(LONG);
    pipe.write_all(b"0,0,9.8,0,0,0\n").unwrap();
    drop(pipe);
    assert!(run.wait().unwrap().success());
    let last = &rows(&sandbox, "t")[5];
    assert!(
        last[7].parse::<u64>().unwrap() >= 30 * MS && (last[12] == "late_sensor" || last[10] == "1"),
        "{last:?}"
    );
}

#[test]
fn a_slow_sink_shows_in_the_time_to_an_output() {
    static TAKEN: AtomicU64 = AtomicU64::new(0);
    struct Slow;
    impl Sink for Slow {
        fn write(&mut self, _: &Step, _: &[f32]) -> io::Result<()> {
            // Longer than the trace holds a tick back.
            thread::sleep(if TAKEN.fetch_add(1, SeqCst) == 3 { 8 * LONG } else { Duration::ZERO });
            Ok(())
        }
    }
    let _turn = CORE.lock().unwrap_or_else(PoisonError::into_inner);
    let sandbox = two_models("tick = { rate_hz = 1000 }");
    sandbox.run("compile app.toml -o b").ok();
    let mut options = Options::default();
    (options.trace, options.ticks) = (Some(sandbox.path("t")), Some(TICKS));
    let runner = Runner::new(&Bundle::open(sandbox.path("b")).unwrap(), &options).unwrap();
    runner.run(Ones(0, |_| ()), &mut Slow).unwrap();
    assert!(number(&report(&sandbox, "t")["sensor_to_output_ns"]["max"]) >= 8 * LONG.as_nanos() as u64);
}

#[test]
fn each_cause_follows_from_its_evidence_and_none_is_guessed() {
    type Case = (fn(&mut Tick), &'static str, Option<&'static str>);
    let cases: [Case; 12] = [
        (|tick| tick.sensor_late_ns = 3 * MS, "late_sensor", None),
        (|tick| (tick.sensor_late_ns, tick.wake_ns) = (3 * MS, MS), "late_wake_up", None),
        (|tick| tick.wake_ns = MS, "late_wake_up", None),
        (|tick| (tick.wake_ns, tick.page_faults) = (MS, 1), "late_wake_up", None),
        (|tick| (tick.wake_ns, tick.waited_ns) = (MS, 900 * US), "preemption", None),
        (|tick| (tick.spans_ns[1], tick.waited_ns) = (MS, 900 * US), "preemption", Some("first")),
        (|tick| (tick.spans_ns[1], tick.page_faults) = (MS, 2), "page_fault", Some("first")),
        (
            |tick| (tick.wake_ns, tick.waited_ns, tick.throttled) = (50 * MS, 50 * MS, true),
            "throttling",
            None,
        ),
        (|tick| (tick.spans_ns[2], tick.waited_ns) = (MS, 20 * US), "slow_stage", Some("second")),
        (|tick| (tick.spans_ns[2], tick.has_evidence) = (MS, false), "unknown", Some("second")),
        (|tick| (tick.spans_ns[2], tick.wake_ns) = (MS, MS), "unknown", None),
        (|tick| tick.spans_ns.fill(MS), "unknown", None),
    ];
    let sandbox = tickwell_tests::Sandbox::new();
    forge(&sandbox, "t", 100, |tick| cases.get(tick.number as usize).map_or((), |case| case.0(tick)));
    let (report, rows) = (report(&sandbox, "t --worst 12"), rows(&sandbox, "t"));
    for worst in report["worst"].as_array().unwrap() {
        let index = number(&worst["tick"]) as usize;
        assert_eq!(
            (&worst["cause"], &worst["stage"]),
            (&json!(cases[index].1), &json!(cases[index].2)),
            "{worst}"
        );
        assert_eq!(rows[index][12], cases[index].1);
    }
    let causes = json!({"late_sensor": 1, "late_wake_up": 3, "preemption": 2, "page_fault": 1, "throttling": 1, "slow_stage": 1, "unknown": 3});
    assert_eq!((&report["causes"], &report["deadline_misses"]), (&causes, &json!(11)));

    // Where no tick could hold the budget, the stage that takes the most is the cause, whatever the jitter.
    forge(&sandbox, "t", 100, |tick| (tick.spans_ns[2], tick.wake_ns) = (600 * US, tick.number * US));
    let report = crate::support::report(&sandbox, "t");
    assert_eq!(
        (&report["causes"]["slow_stage"], &report["worst"][0]["stage"]),
        (&json!(100), &json!("second"))
    );
}
