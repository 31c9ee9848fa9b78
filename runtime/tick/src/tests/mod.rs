//! The machine, driven by a running sum: `state += input`, `output = [state, 1 / state]`, beside a
//! count of good ticks that stands for what is learned.

extern crate std;
use std::vec::Vec;
use std::{println, vec};

use tickwell_plan::{Dtype, Frame, Isa, Sizes, Span};

use crate::*;

mod modes;

type Sum = Machine<Vec<f32>, Vec<TensorRule<Vec<f32>>>>;
const NAN: f32 = f32::NAN;
const INITIAL: f32 = 10.0;
const SAFE: f32 = -1.0;

fn sum(frame: Frame<'_>) -> Result<(), tickwell_plan::Fault> {
    frame.next_state[0] = frame.state[0] + frame.input[0];
    frame.next_state[1] = frame.state[1] + 1.0;
    frame.output[0] = frame.next_state[0];
    frame.output[1] = 1.0 / frame.next_state[0];
    Ok(())
}

fn word(offset: usize) -> Span {
    Span { dtype: Dtype::F32, offset, elements: 1 }
}

/// Its inputs are the term, `dt` and an age. The second word of its state is kept.
fn rules(policy: FaultPolicy, history: usize) -> Rules<Vec<TensorRule<Vec<f32>>>> {
    let rule = |offset, limit: Option<f32>, is_kept| TensorRule {
        span: word(offset),
        range: limit.map(|limit| [vec![-limit], vec![limit]]),
        is_kept,
        ramp: None,
    };
    Rules {
        sizes: Sizes { input: 3, output: 2, state: 2, scratch: 0 },
        inputs: vec![rule(0, Some(100.0), false), rule(1, None, false), rule(2, None, false)],
        state: vec![rule(0, Some(50.0), false), rule(1, None, true)],
        outputs: vec![rule(0, None, false), rule(1, Some(1.0), true)],
        policy,
        history,
        gap: None,
        dt: [TimeInput { span: word(1), unit_ns: 1.0 }].into(),
        first_dt_ns: 10,
        modes: None,
    }
}

fn start(rules: Rules<Vec<TensorRule<Vec<f32>>>>) -> Sum {
    Machine::new(vec![NAN; rules.floats()], rules, Isa::baseline(), &[INITIAL, 0.0], &[SAFE, 0.0])
}

fn machine(policy: FaultPolicy, history: usize) -> Sum {
    start(rules(policy, history))
}

fn at(ns: u64) -> Moment {
    Moment { time_ns: ns, due_ns: ns, now_ns: ns, dt: Dt::FromTime }
}

fn tick(machine: &mut Sum, ns: u64, input: f32) -> Outcome {
    machine.input_mut()[0] = input;
    let begun = machine.begin(at(ns)).unwrap();
    machine.finish(begun, sum)
}

fn feed(machine: &mut Sum, input: f32) -> Option<Fault> {
    tick(machine, 0, input).rejection.map(|rejection| rejection.fault)
}

fn outputs(policy: FaultPolicy, inputs: &[f32]) -> Vec<f32> {
    let mut machine = machine(policy, 8);
    let output = |&input| {
        feed(&mut machine, input);
        machine.output()[0]
    };
    inputs.iter().map(output).collect()
}

fn policy(action: Action) -> FaultPolicy {
    FaultPolicy { action, rewind_ticks: 2, escalation: None }
}

#[test]
fn each_check_rejects_and_leaves_the_state_alone() {
    let cases = [
        (NAN, Fault::InputNotFinite),
        (f32::NEG_INFINITY, Fault::InputNotFinite),
        (101.0, Fault::InputOutOfRange),
        (-9.5, Fault::OutputOutOfRange),
        (41.0, Fault::StateOutOfRange),
        (-INITIAL, Fault::OutputNotFinite),
    ];
    let mut machine = machine(FaultPolicy::default(), 0);
    for (input, fault) in cases {
        assert_eq!(feed(&mut machine, input), Some(fault), "{input}");
        assert_eq!((machine.state(), machine.output()), (&[INITIAL, 0.0][..], &[SAFE, 0.0][..]));
    }
    assert_eq!(feed(&mut machine, 40.0), None, "limits are inclusive");
    let overflow =
        machine.finish(Begun::default(), |_| Err(tickwell_plan::Fault::IntegerOverflow { kernel: 0 }));
    assert_eq!(overflow.rejection.unwrap().fault, Fault::Arithmetic);
    let poisoned = machine.finish(Begun::default(), |frame| {
        frame.next_state[0] = f32::INFINITY;
        Ok(())
    });
    assert_eq!(
        poisoned.rejection.unwrap().culprit,
        Some(Culprit { tensor: 0, element: 0, value: f32::INFINITY.into() })
    );
    assert_eq!(machine.state(), [50.0, 1.0]);
}

#[test]
fn each_action_does_what_it_says() {
    let inputs = [1.0, 1.0, 1.0, NAN, NAN, 1.0, NAN, 1.0];
    let cases = [
        (Action::Hold, [11.0, 12.0, 13.0, 13.0, 13.0, 14.0, 14.0, 15.0]),
        (Action::Safe, [11.0, 12.0, 13.0, SAFE, SAFE, 14.0, SAFE, 15.0]),
        (Action::Rewind, [11.0, 12.0, 13.0, SAFE, SAFE, 12.0, SAFE, 12.0]),
        (Action::Reset, [11.0, 12.0, 13.0, SAFE, SAFE, 11.0, SAFE, 11.0]),
    ];
    for (action, want) in cases {
        assert_eq!(outputs(policy(action), &inputs), want, "{action:?}");
    }
}

#[test]
fn an_output_without_a_safe_value_is_held() {
    let mut machine = machine(policy(Action::Safe), 2);
    feed(&mut machine, 6.0);
    feed(&mut machine, -16.0);
    assert_eq!(machine.output(), [SAFE, 1.0 / 16.0]);
}

#[test]
fn escalation_counts_only_faults_in_a_row() {
    let escalation = Some(Escalation { after: 3, action: Action::Reset });
    let policy = FaultPolicy { escalation, ..policy(Action::Hold) };
    let got = outputs(policy, &[1.0, NAN, NAN, 1.0, NAN, NAN, NAN, 1.0]);
    assert_eq!(got, [11.0, 11.0, 11.0, 12.0, 12.0, 12.0, SAFE, 11.0]);
}

#[test]
fn subnormal_state_is_flushed() {
    let mut machine = machine(FaultPolicy::default(), 0);
    let decayed = machine.finish(Begun::default(), |frame| {
        frame.next_state[0] = f32::MIN_POSITIVE / 2.0;
        Ok(())
    });
    assert_eq!((decayed.rejection, machine.state()[0]), (None, 0.0));
}

#[test]
fn the_ring_agrees_with_a_list_of_all_states() {
    for seed in 0..200 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let history = random.usize(0..6);
        let (mut machine, mut states) = (machine(FaultPolicy::default(), history), vec![INITIAL]);
        for _ in 0..100 {
            let (input, ticks) = (random.i8(-60..=60).into(), random.usize(0..8));
            match random.u8(0..8) {
                0 => {
                    let held = ticks < states.len();
                    assert_eq!(machine.rewind(ticks), held);
                    states.truncate(states.len() - if held { ticks } else { 0 });
                }
                1 => machine.rehearse(sum),
                _ if feed(&mut machine, input).is_none() => states.push(states[states.len() - 1] + input),
                _ => {}
            }
            states.drain(..states.len().saturating_sub(history + 1));
            let held: Vec<f32> = (0..=machine.depth()).rev().map(|n| machine.past(n).unwrap()[0]).collect();
            assert_eq!(held, states);
        }
    }
}

#[test]
fn dt_comes_from_the_times_unless_the_row_has_it() {
    let mut machine = machine(FaultPolicy::default(), 0);
    let cases = [
        (100, Dt::FromTimeIfZero, 0.0, 10.0),
        (103, Dt::FromTimeIfZero, 0.0, 3.0),
        (107, Dt::FromTimeIfZero, 5.0, 5.0),
        (112, Dt::FromRow, 0.0, 0.0),
        (118, Dt::FromTime, 5.0, 6.0),
    ];
    for (ns, dt, given, expected) in cases {
        machine.input_mut()[1] = given;
        machine.begin(Moment { dt, ..at(ns) }).unwrap();
        assert_eq!(machine.input()[1], expected, "at {ns}");
    }
}

#[test]
fn a_gap_is_passed_clamped_reset_or_fatal() {
    let gapped = |action| {
        let mut machine =
            start(Rules { gap: Some(Gap { over_ns: 50, action }), ..rules(policy(Action::Hold), 2) });
        _ = [0, 50].map(|ns| tick(&mut machine, ns, 1.0));
        machine
    };
    for (action, dt, sum) in
        [(GapAction::Pass, 51.0, 13.0), (GapAction::Clamp, 50.0, 13.0), (GapAction::Reset, 50.0, 11.0)]
    {
        let mut machine = gapped(action);
        tick(&mut machine, 101, 1.0);
        assert_eq!((machine.input()[1], machine.state(), machine.gaps()), (dt, &[sum, 3.0][..], 1));
    }
    let mut machine = gapped(GapAction::Stop);
    assert_eq!(machine.begin(at(101)), Err(Halt::Gap { length_ns: 51, time_ns: 101 }));
    assert_eq!((machine.output()[0], machine.state()[0]), (SAFE, 12.0));
}

#[test]
fn a_stale_sensor_is_a_fault_is_kept_or_halts() {
    let watching = |on_stale| {
        let mut machine = machine(FaultPolicy::default(), 0);
        let ages = [TimeInput { span: word(2), unit_ns: 1.0 }].into();
        machine.watch(SensorRule { stale_ns: 30, on_stale, is_clock: false, input: 0, ages });
        machine.hear(0, 0);
        assert_eq!(tick(&mut machine, 30, 1.0).rejection, None);
        machine
    };
    let mut machine = watching(OnStale::Fault);
    assert_eq!(tick(&mut machine, 40, 1.0).rejection.unwrap().fault, Fault::SensorStale);
    machine.hear(0, 45);
    assert_eq!((tick(&mut machine, 50, 1.0).rejection, machine.input()), (None, &[1.0, 20.0, 5.0][..]));
    assert!(machine.stalls().eq([1]));
    assert_eq!(tick(&mut watching(OnStale::Keep), 40, 1.0).rejection, None);
    assert_eq!(watching(OnStale::Stop).check_sensors(31), Err(Halt::Stale(0)));
}

#[test]
fn motion_starts_again_whenever_the_actuators_have_been_safe_and_learning_stays() {
    type Cause = fn(&mut Sum) -> u64;
    let causes: [(Action, Cause); 6] = [
        (Action::Hold, |_| 110),
        (Action::Hold, |machine| [60, 110].map(|ns| (tick(machine, ns, NAN), 120))[1].1),
        (Action::Safe, |machine| (tick(machine, 20, NAN), 30).1),
        (Action::Stop, |machine| (tick(machine, 20, NAN), 30).1),
        (Action::Hold, |machine| (machine.interrupt(machine.motion()), 30).1),
        (Action::Hold, |machine| (machine.drive(100), 30).1),
    ];
    for (case, (action, cause)) in causes.into_iter().enumerate() {
        let mut machine = machine(policy(action), 2);
        machine.drive(100);
        assert_eq!([0, 10].map(|ns| tick(&mut machine, ns, 1.0).command), [Command::First, Command::Next]);
        let (motion, ns) = (machine.motion(), cause(&mut machine));
        assert_eq!(tick(&mut machine, ns, 1.0).command, Command::First, "case {case}");
        assert_eq!((machine.state(), machine.input()[1]), (&[INITIAL + 1.0, 3.0][..], 10.0), "case {case}");
        machine.interrupt(motion);
        assert_eq!(tick(&mut machine, ns + 99, 1.0).command, Command::Next, "case {case}");
    }
}

#[test]
fn what_is_held_after_a_timeout_is_the_safe_value() {
    let mut machine = machine(policy(Action::Hold), 2);
    machine.drive(100);
    tick(&mut machine, 0, 1.0);
    assert_eq!((tick(&mut machine, 99, NAN).command, machine.output()[0]), (Command::Held, 11.0));
    assert_eq!((tick(&mut machine, 100, NAN).command, machine.output()[0]), (Command::Safe, SAFE));
}

#[test]
fn a_lent_row_is_checked_and_read_where_it_lies() {
    let mut machine = machine(FaultPolicy::default(), 0);
    for (term, is_good) in [(2.0, true), (NAN, false), (101.0, false)] {
        let row = [term, 1.0, 0.0];
        let outcome = machine.finish_on(Some(&row), Begun::default(), |frame| {
            assert_eq!(frame.input.as_ptr(), row.as_ptr());
            sum(frame)
        });
        assert_eq!(outcome.rejection.is_none(), is_good, "{term}");
    }
    assert_eq!((machine.state()[0], machine.input()[0]), (INITIAL + 2.0, 0.0));
}
