//! The life cycle, around a plan whose command is its input, and whose state counts its ticks.

use super::*;
use crate::ModeRequest::{Arm, Clear, Disarm, Hold, Release, Stop};

/// The words of the input: the wanted command, two buttons, and whether each guard fails.
const WANTED: usize = 0;
const ARM: usize = 1;
const CLEAR: usize = 2;
/// It stops while armed; it disarms; it stops in any mode.
const TILT: usize = 3;
const DEAD_MAN: usize = 4;
const BUTTON: usize = 5;
/// Whether another task has no result.
const LATE: usize = 6;
const MODE: usize = 7;
const PERIOD: u64 = 10;

const MODES: ModeRules = ModeRules {
    input: MODE,
    checks: 3,
    guards: 3,
    stops: 0b101,
    watched: [0b100, 0b111, 0b111, 0],
    ramp_in_ns: 40,
    ramp_out_ns: 40,
    timeout_ns: 100,
    wait_ns: 30,
    is_automatic: false,
    stops_after_crash: true,
};

/// Its outputs are a command with ramps, one without, and the count.
fn plan(frame: Frame<'_>) -> Result<(), tickwell_plan::Fault> {
    let (input, count) = (frame.input, frame.state[0] + 1.0);
    frame.next_state[0] = count;
    frame.output[..5].copy_from_slice(&[input[WANTED], input[WANTED], count, input[ARM], input[CLEAR]]);
    (TILT..=BUTTON).for_each(|guard| frame.output[guard + 3] = 1.0 - input[guard]);
    frame.output[5] = 1.0 - input[LATE];
    Ok(())
}

struct Robot {
    machine: Sum,
    ns: u64,
}

impl Robot {
    fn new(modes: ModeRules, action: Action) -> Self {
        let range = || Some([vec![-100.0], vec![100.0]]);
        let rule = |offset, range, ramp| TensorRule { span: word(offset), range, is_kept: false, ramp };
        let rules = Rules {
            sizes: Sizes { input: 9, output: 9, state: 1, scratch: 0 },
            inputs: (0..MODE).map(|offset| rule(offset, None, None)).collect(),
            state: vec![rule(0, None, None)],
            outputs: vec![
                rule(0, range(), Some(Ramp { blends_in: true, to_safe_ns: 40 })),
                rule(1, None, Some(Ramp::default())),
                rule(2, None, None),
            ],
            dt: [].into(),
            first_dt_ns: PERIOD,
            modes: Some(modes),
            ..rules(policy(action), 2)
        };
        let safe = [2.0, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
        let mut machine = Machine::new(vec![NAN; rules.floats()], rules, Isa::baseline(), &[0.0], &safe);
        machine.input_mut()[WANTED] = 10.0;
        Self { machine, ns: 0 }
    }

    fn running(action: Action) -> Self {
        let mut robot = Self::new(MODES, action);
        robot.machine.request(Arm, None).unwrap();
        assert_eq!((robot.commands(), robot.mode()), ([2.0, 4.0, 6.0, 8.0, 10.0], Mode::Running));
        robot
    }

    fn set(&mut self, word: usize, value: f32) -> &mut Self {
        self.machine.input_mut()[word] = value;
        self
    }

    fn tick(&mut self) -> Command {
        self.ns += PERIOD;
        let begun = self.machine.begin(at(self.ns)).unwrap();
        self.machine.finish(begun, plan).command
    }

    /// The mode after one more tick.
    fn next(&mut self) -> Mode {
        self.tick();
        self.mode()
    }

    fn commands<const N: usize>(&mut self) -> [f32; N] {
        [(); N].map(|()| (self.tick(), self.machine.output()[0]).1)
    }

    fn ask(&mut self, request: ModeRequest) -> Result<(), Refusal> {
        self.machine.request(request, Some(self.ns))
    }

    fn mode(&self) -> Mode {
        self.machine.mode().unwrap().mode
    }

    fn why(&self) -> (Mode, ModeCause) {
        (self.mode(), self.machine.mode().unwrap().cause)
    }
}

#[test]
fn arming_starts_from_rest_and_ramps_in_and_disarming_ramps_out() {
    let mut robot = Robot::new(MODES, Action::Hold);
    assert_eq!(robot.ask(Arm), Err(Refusal::NoGoodTick));
    assert_eq!(
        ([robot.tick(), robot.tick()], &robot.machine.output()[..3]),
        ([Command::Rest; 2], &[2.0, 2.0, 2.0][..])
    );
    robot.ask(Arm).unwrap();
    assert_eq!((robot.tick(), &robot.machine.output()[..3]), (Command::First, &[2.0, 10.0, 1.0][..]));
    assert_eq!((robot.tick(), &robot.machine.input()[MODE..]), (Command::Next, &[1.0, 0.25][..]));
    assert_eq!((robot.commands(), &robot.machine.input()[MODE..]), ([6.0, 8.0, 10.0], &[2.0, 1.0][..]));
    assert_eq!(robot.ask(Hold), Err(Refusal::Armed));
    robot.set(WANTED, 50.0).ask(Disarm).unwrap();
    assert_eq!((robot.tick(), &robot.machine.output()[..2]), (Command::Next, &[8.0, 2.0][..]));
    assert_eq!([robot.ask(Arm), robot.ask(Hold)], [Err(Refusal::RampingOut); 2]);
    assert_eq!((robot.commands(), robot.tick()), ([6.0, 4.0, 2.0], Command::Rest));
    assert_eq!(
        [Hold, Arm, Release, Arm].map(|it| robot.ask(it)),
        [Ok(()), Err(Refusal::Held), Ok(()), Ok(())]
    );
}

#[test]
fn only_a_new_press_arms() {
    type Lapse = fn(&mut Robot);
    let lapses: [Lapse; 5] = [
        |_| {},
        |robot| _ = (robot.tick(), robot.set(WANTED, NAN).tick(), robot.set(WANTED, 1.0)),
        |robot| _ = (robot.tick(), robot.ns += 100),
        |robot| _ = (robot.tick(), robot.ask(Stop), robot.set(ARM, 1.0).tick(), robot.ask(Clear)),
        |robot| _ = (robot.set(TILT, 1.0).tick(), robot.set(ARM, 1.0).tick(), robot.set(TILT, 0.0)),
    ];
    for (case, lapse) in lapses.into_iter().enumerate() {
        let mut robot = Robot::new(MODES, Action::Hold);
        lapse(&mut robot);
        assert_eq!([robot.set(ARM, 1.0).next(), robot.next()], [Mode::Disarmed; 2], "case {case}");
        assert_eq!([0.0, 1.0].map(|arm| robot.set(ARM, arm).next()), [Mode::Disarmed, Mode::RampingIn]);
    }
}

#[test]
fn one_press_never_both_clears_and_arms() {
    let mut robot = Robot::new(ModeRules { is_automatic: true, ..MODES }, Action::Hold);
    robot.ask(Stop).unwrap();
    let modes = [0.0, 1.0, 1.0, 0.0, 1.0].map(|press| robot.set(ARM, press).set(CLEAR, press).next());
    assert_eq!(modes, [Mode::Stopped, Mode::Disarmed, Mode::Disarmed, Mode::Disarmed, Mode::RampingIn]);
}

#[test]
fn a_guard_acts_on_its_own_tick_even_if_that_is_rejected() {
    for wanted in [50.0, 101.0] {
        let mut robot = Robot::running(Action::Hold);
        assert_eq!(
            robot.set(WANTED, wanted).set(DEAD_MAN, 1.0).set(TILT, 1.0).commands(),
            [8.0, 6.0, 4.0, 2.0]
        );
        assert_eq!(
            (robot.why(), robot.ask(Arm)),
            ((Mode::Stopped, ModeCause::Guard(0)), Err(Refusal::Stopped))
        );
        robot.set(WANTED, 1.0).ask(Clear).unwrap();
        assert_eq!((robot.next(), robot.ask(Arm)), (Mode::Disarmed, Err(Refusal::Guard(0))));
        assert_eq!(
            (robot.set(BUTTON, 1.0).next(), robot.ask(Clear)),
            (Mode::Stopped, Err(Refusal::Guard(2)))
        );
    }
    let mut robot = Robot::running(Action::Hold);
    robot.set(DEAD_MAN, 1.0).commands::<5>();
    assert_eq!(robot.set(DEAD_MAN, 0.0).commands(), [2.0; 3]);
    assert_eq!(robot.why(), (Mode::Disarmed, ModeCause::Guard(1)));
}

#[test]
fn arming_takes_effect_on_the_next_tick_or_never() {
    type Trouble = fn(&mut Robot);
    let troubles: [(Trouble, ModeCause); 4] = [
        (|robot| _ = robot.set(TILT, 1.0), ModeCause::Guard(0)),
        (|robot| _ = robot.set(WANTED, NAN), ModeCause::Fault),
        (|robot| robot.ns += 100, ModeCause::Timeout),
        (|robot| robot.machine.check_timeout(robot.ns + 50), ModeCause::Timeout),
    ];
    for (trouble, cause) in troubles {
        let mut robot = Robot::new(MODES, Action::Hold);
        robot.machine.drive(50);
        robot.tick();
        robot.ask(Arm).unwrap();
        trouble(&mut robot);
        assert_eq!((robot.tick(), robot.why()), (Command::Rest, (Mode::Disarmed, cause)));
        assert_eq!(robot.set(TILT, 0.0).set(WANTED, 1.0).commands(), [2.0; 3]);
    }
}

#[test]
fn faults_hold_ramp_out_or_time_out() {
    let mut robot = Robot::running(Action::Hold);
    assert_eq!((robot.set(WANTED, NAN).commands(), robot.mode()), ([10.0; 9], Mode::Running));
    assert_eq!((robot.commands(), robot.why()), ([2.0], (Mode::Disarmed, ModeCause::Timeout)));
    for action in [Action::Safe, Action::Reset, Action::Rewind] {
        let mut robot = Robot::running(action);
        assert_eq!(robot.set(WANTED, NAN).commands(), [8.0, 6.0]);
        assert_eq!(robot.set(WANTED, 50.0).commands(), [4.0, 2.0, 2.0]);
        assert_eq!(robot.why(), (Mode::Disarmed, ModeCause::Fault));
    }
    let mut robot = Robot::running(Action::Stop);
    assert_eq!((robot.set(WANTED, NAN).commands(), robot.why()), ([2.0], (Mode::Stopped, ModeCause::Fault)));
}

#[test]
fn the_ramp_waits_a_while_for_other_tasks_and_their_silence_disarms() {
    let mut robot = Robot::new(MODES, Action::Hold);
    robot.set(LATE, 1.0).machine.request(Arm, None).unwrap();
    assert_eq!((robot.commands(), robot.set(LATE, 0.0).commands()), ([2.0; 3], [2.0, 4.0, 6.0, 8.0, 10.0]));
    assert_eq!(
        (robot.set(LATE, 1.0).commands(), robot.set(LATE, 0.0).commands()),
        ([8.0], [6.0, 4.0, 2.0, 2.0])
    );
    robot.set(LATE, 1.0).ask(Arm).unwrap();
    assert_eq!((robot.commands(), robot.why()), ([2.0; 4], (Mode::Disarmed, ModeCause::Task)));
}

#[test]
fn an_automatic_app_arms_again_after_a_timeout_but_not_after_a_decision() {
    let mut robot = Robot::new(ModeRules { is_automatic: true, ..MODES }, Action::Hold);
    assert_eq!([1.0, 0.0].map(|tilt| robot.set(TILT, tilt).next()), [Mode::Disarmed, Mode::RampingIn]);
    assert_eq!(robot.commands(), [2.0, 4.0]);
    robot.ns += 100;
    assert_eq!(robot.commands(), [2.0, 2.0, 4.0]);
    robot.ask(Disarm).unwrap();
    assert_eq!((robot.commands::<9>()[8], robot.mode()), (2.0, Mode::Disarmed));
}

#[test]
fn an_app_that_is_only_timed_does_its_work_and_never_moves() {
    let mut robot = Robot::new(ModeRules { is_automatic: true, ..MODES }, Action::Hold);
    robot.machine.feign_running();
    assert_eq!([0.0, 1.0, 1.0].map(|arm| robot.set(ARM, arm).tick()), [Command::Rest; 3]);
    assert_eq!((&robot.machine.input()[MODE..], robot.machine.output()[0]), (&[2.0, 1.0][..], 2.0));
    assert_eq!([robot.ask(Release), robot.ask(Arm)], [Err(Refusal::Held); 2]);
}

#[test]
fn a_stop_and_whatever_may_have_hidden_one_outlast_a_restart() {
    let resumed = |modes, latch, is_damaged| {
        let mut robot = Robot::new(modes, Action::Hold);
        robot.machine.resume_latch(latch, is_damaged);
        robot.why()
    };
    let (mut robot, fresh) = (Robot::running(Action::Hold), (Mode::Disarmed, ModeCause::Start));
    let (lenient, armed) = (ModeRules { stops_after_crash: false, ..MODES }, robot.machine.latch(false));
    assert_eq!(resumed(MODES, robot.machine.latch(true), false), fresh);
    assert_eq!(resumed(MODES, armed, false), (Mode::Stopped, ModeCause::Crash));
    assert_eq!(resumed(MODES, 0, true), (Mode::Stopped, ModeCause::Damage));
    assert_eq!(resumed(lenient, armed, true), fresh);
    robot.set(TILT, 1.0).tick();
    assert_eq!(resumed(lenient, robot.machine.latch(true), false), (Mode::Stopped, ModeCause::Guard(0)));
    assert_ne!(Robot::new(ModeRules { is_automatic: true, ..MODES }, Action::Hold).machine.latch(false), 0);
}

/// Whatever happens, an actuator moves only while armed or ramping out, by no more than a ramp allows, unless it
/// goes to its safe value. A machine that is restored from the words of another gives the same outputs.
#[test]
fn no_sequence_of_events_makes_a_command_jump() {
    for seed in 0..300 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let modes = ModeRules { is_automatic: random.bool(), ..MODES };
        let action = [Action::Hold, Action::Safe, Action::Reset][random.usize(..3)];
        let (mut robot, mut twin) = (Robot::new(modes, action), Robot::new(modes, action));
        let (mut watchdog, mut position) = (Watchdog::new(50), 2.0_f32);
        robot.machine.drive(50);
        for _ in 0..300 {
            match random.u8(..40) {
                0..6 => _ = robot.ask(ModeRequest::ALL[random.usize(..6)]),
                6 => robot.ns += 60,
                7 => (position, ()) = (2.0, watchdog.rest()),
                _ => {}
            }
            robot.set(WANTED, if random.u8(..12) == 0 { [NAN, 101.0][random.usize(..2)] } else { 10.0 });
            (ARM..MODE).for_each(|word| _ = robot.set(word, (random.u8(..40) == 0).into()));
            robot.ns += PERIOD;
            let (machine, ns) = (&mut robot.machine, robot.ns);
            if watchdog.deadline_ns().is_some_and(|deadline_ns| ns >= deadline_ns) {
                (position, ()) = (2.0, watchdog.rest());
            }
            let begun = machine.begin(at(ns)).unwrap();
            let before = machine.mode().unwrap();
            twin.machine.restore_life(machine.life_words());
            twin.machine.restore_health(machine.streak(), |held| held.copy_from_slice(machine.held()));
            twin.machine.input_mut()[..MODE].copy_from_slice(&machine.input()[..MODE]);
            let (command, recorded) =
                (machine.finish(begun, plan).command, twin.machine.begin_recorded(ns, None));
            twin.machine.finish(recorded, plan);
            assert_eq!(
                (&twin.machine.output()[..2], twin.machine.mode()),
                (&machine.output()[..2], machine.mode())
            );
            let sent = match watchdog.judge(command, ns, ns, false) {
                Reaction::Send => machine.output()[0],
                Reaction::SendSafe => 2.0,
                Reaction::Interrupt => (machine.interrupt(machine.motion()), position).1,
                Reaction::Ignore => position,
            };
            assert!(sent == 2.0 || (sent - position).abs() <= 2.001, "{position} to {sent}");
            assert!(sent <= position || before.mode.is_armed());
            position = sent;
        }
    }
}

#[test]
fn a_ramp_of_no_length_still_waits_for_the_other_tasks() {
    let mut robot = Robot::new(ModeRules { ramp_in_ns: 0, ..MODES }, Action::Hold);
    robot.set(LATE, 1.0).machine.request(Arm, None).unwrap();
    assert_eq!((robot.commands(), &robot.machine.input()[MODE..]), ([2.0; 2], &[1.0, 0.0][..]));
    assert_eq!((robot.set(LATE, 0.0).commands(), robot.mode()), ([2.0, 10.0], Mode::Running));

    let mut alone = Robot::new(ModeRules { ramp_in_ns: 0, wait_ns: 0, ..MODES }, Action::Hold);
    alone.machine.request(Arm, None).unwrap();
    assert_eq!((alone.commands(), alone.mode()), ([10.0], Mode::Running));
}
