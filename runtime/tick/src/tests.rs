//! The machine, driven by a running sum: `state += input`, `output = [state, 1 / state]`.

extern crate std;
use std::vec::Vec;
use std::{println, vec};

use tickwell_plan::{Frame, Isa, Sizes};

use crate::{Action, Bound, Escalation, Fault, Machine, Policy, Rules};

type Sum = Machine<Vec<f32>, Vec<Bound<Vec<f32>>>>;
const NAN: f32 = f32::NAN;
const INITIAL: f32 = 10.0;
const SAFE: f32 = -1.0;

fn sum(frame: Frame<'_>) -> Result<(), tickwell_plan::Fault> {
    frame.next_state[0] = frame.state[0] + frame.input[0];
    frame.output[0] = frame.next_state[0];
    frame.output[1] = 1.0 / frame.next_state[0];
    Ok(())
}

fn machine(policy: Policy, history: usize) -> Sum {
    let rules = Rules {
        sizes: Sizes { input: 1, output: 2, state: 1, scratch: 0 },
        input_bounds: vec![Bound { span: 0..1, low: vec![-100.0], high: vec![100.0], whole: true }],
        state_bounds: vec![Bound { span: 0..1, low: vec![-50.0], high: vec![50.0], whole: false }],
        policy,
        history,
    };
    Machine::new(vec![NAN; rules.floats()], rules, Isa::baseline(), &[INITIAL], &[SAFE, NAN])
}

fn feed(machine: &mut Sum, input: f32) -> Option<Fault> {
    machine.input_mut()[0] = input;
    machine.step(sum).err().map(|rejection| rejection.fault)
}

fn outputs(policy: Policy, inputs: &[f32]) -> Vec<f32> {
    let mut machine = machine(policy, 8);
    let output = |&input| {
        feed(&mut machine, input);
        machine.output()[0]
    };
    inputs.iter().map(output).collect()
}

fn policy(action: Action) -> Policy {
    Policy { action, rewind_ticks: 2, escalation: None }
}

#[test]
fn each_check_rejects_and_leaves_the_state_alone() {
    let cases = [
        (NAN, Fault::InputNotFinite),
        (f32::NEG_INFINITY, Fault::InputNotFinite),
        (101.0, Fault::InputOutOfRange),
        (0.5, Fault::InputOutOfRange),
        (41.0, Fault::StateOutOfRange),
        (-INITIAL, Fault::OutputNotFinite),
    ];
    let mut machine = machine(Policy::default(), 0);
    for (input, fault) in cases {
        assert_eq!(feed(&mut machine, input), Some(fault), "{input}");
        assert_eq!((machine.state(), machine.output()), (&[INITIAL][..], &[SAFE, 0.0][..]));
    }
    assert_eq!(feed(&mut machine, 40.0), None, "limits are inclusive");
    let overflow = machine.step(|_| Err(tickwell_plan::Fault::IntegerOverflow { kernel: 0 }));
    assert_eq!(overflow.unwrap_err().fault, Fault::Arithmetic);
    let poisoned = machine.step(|frame| {
        frame.next_state[0] = f32::INFINITY;
        Ok(())
    });
    assert_eq!(poisoned.unwrap_err().culprit, Some((0, f32::INFINITY)));
    assert_eq!(machine.state(), [50.0]);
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
    let policy = Policy { escalation, ..policy(Action::Hold) };
    let got = outputs(policy, &[1.0, NAN, NAN, 1.0, NAN, NAN, NAN, 1.0]);
    assert_eq!(got, [11.0, 11.0, 11.0, 12.0, 12.0, 12.0, SAFE, 11.0]);
}

#[test]
fn subnormal_state_is_flushed() {
    let mut machine = machine(Policy::default(), 0);
    let decayed = machine.step(|frame| {
        frame.next_state[0] = f32::MIN_POSITIVE / 2.0;
        Ok(())
    });
    assert_eq!((decayed, machine.state()), (Ok(()), &[0.0][..]));
}

#[test]
fn the_ring_agrees_with_a_list_of_all_states() {
    for seed in 0..200 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let history = random.usize(0..6);
        let (mut machine, mut states) = (machine(Policy::default(), history), vec![INITIAL]);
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
