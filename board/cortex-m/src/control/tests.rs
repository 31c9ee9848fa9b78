use tickwell_drivers::frame;
use tickwell_drivers::gpio::Switch;
use tickwell_drivers::lsm6dso::{Chip, Rate};
use tickwell_drivers::pwm::Pulses;
use tickwell_tick::{FaultPolicy, IntakeRules, OnStale};

use super::model::{INPUT, Model, OUTPUT, Sum};
use super::*;
use crate::checkpoint::{self, Piece, Row};
use crate::settings::{self, Simulation, Target};

const MS: u64 = 1_000_000;
const SAFE_FRAME: [u8; 20] = [0xff; 20];
/// Their values are the sum itself, and the lamp is on from 3.
const FRAMES: settings::Actuator = settings::Actuator {
    device: Target::Frames(1, &SAFE_FRAME),
    places: &[(OUTPUT, 0)],
    timeout_ns: 50 * MS,
};
const SERVO: settings::Actuator = settings::Actuator {
    device: Target::Pwm(0, Pulses { period_ns: 1000, range: [0.0, 1000.0], pulse_ns: [0, 1000] }, 0.0),
    ..FRAMES
};
const LAMP: settings::Actuator = settings::Actuator {
    device: Target::Gpio(0, Switch { threshold: 2.5, active_low: false }, 0.0),
    timeout_ns: 500 * MS,
    ..FRAMES
};
/// Its values arrive in halves.
const SENSOR: settings::Sensor = settings::Sensor {
    name: "in",
    device: Source::Frames(1),
    feeds: &[(INPUT, 0.5)],
    usual_period_ns: Some(10 * MS),
    stated_period_ns: None,
    stale_ns: 50 * MS,
    starts_timeout: false,
};
/// Every sample is 1.
const TIMED: Settings = Settings {
    clock: Clock::Timer,
    period_ns: 10 * MS,
    budget_ns: 5 * MS,
    overrun: Overrun::Skip,
    intake: IntakeRules { period_ns: None, stale_ns: Some(50 * MS), timeout_ns: Some(50 * MS) },
    pause_ns: MS,
    output_words: 1,
    sensors: &[],
    actuators: &[FRAMES, SERVO, LAMP],
    simulation: Some(Simulation { words: &[0], samples: &[1.0], step_ns: MS }),
};
const CLOCKED: Settings = Settings {
    clock: Clock::Sensor(0),
    overrun: Overrun::Queue,
    sensors: &[SENSOR],
    simulation: None,
    ..TIMED
};

struct Rig<const S: usize> {
    board: Model,
    control: Control<'static, Model, Sum, S, 3>,
    wake_ns: u64,
}

impl<const S: usize> Rig<S> {
    fn new(settings: &'static Settings, policy: FaultPolicy, role: Role) -> Self {
        let board = Model(Box::leak(Box::default()));
        board.0.settings.set(Some(settings));
        let is_clock = settings.clock != Clock::Timer;
        let rule = |_| {
            Some(SensorRule {
                stale_ns: 50 * MS,
                on_stale: OnStale::Fault,
                is_clock,
                input: 0,
                ages: Default::default(),
            })
        };
        let buffers =
            Buffers { frames: vec![0; 100].leak(), history: vec![0; 8 * Timing::entry_bytes(1)].leak() };
        Self {
            board,
            control: Control::new((settings, rule), board, Sum::new(board, policy), buffers, role),
            wake_ns: 0,
        }
    }

    fn running(settings: &'static Settings) -> Self {
        Self::new(settings, FaultPolicy::default(), Role::Run)
    }

    /// Polls as the alarm would, until just before that millisecond.
    fn run_to(&mut self, ms: u64) {
        let now_ns = &self.board.0.now_ns;
        while self.wake_ns < ms * MS {
            now_ns.set(now_ns.get().max(self.wake_ns));
            self.wake_ns = self.control.poll();
        }
        now_ns.set(now_ns.get().max(ms * MS));
    }

    fn receive(&self, time_ms: u64, value: f32) {
        let mut bytes = [0; frame::len(3)];
        frame::encode(time_ms * MS, &[value, 0.0, 0.0], &mut bytes);
        self.board.0.received.borrow_mut().extend(bytes);
    }

    /// The frames that were sent since the last call: each value, or `None` for the safe one.
    fn sent(&self) -> Vec<Option<f32>> {
        let value = |bytes: Vec<u8>| frame::find(&bytes, 1).and_then(|_| frame::values(&bytes).next());
        self.board.0.sent.take().into_iter().map(value).collect()
    }

    fn timings(&self) -> Vec<Timing> {
        self.control
            .since(0)
            .map(|entry| bytemuck::pod_read_unaligned(&entry[..size_of::<Timing>()]))
            .collect()
    }
}

#[test]
fn the_timer_keeps_to_its_grid_and_skips_what_a_long_tick_overruns() {
    let mut rig = Rig::<0>::running(&TIMED);
    for (step_ms, until_ms) in [(1, 25), (24, 35), (1, 75)] {
        rig.board.0.step_ns.set(step_ms * MS);
        rig.run_to(until_ms);
    }
    let releases: Vec<_> = rig.timings().iter().map(|timing| timing.release_ns / MS).collect();
    assert_eq!(releases, [0, 10, 20, 30, 60, 70]);
    let counts = rig.control.status().counts;
    assert_eq!((counts.overruns, counts.deadline_misses, counts.worst.tick), (2, 1, 3));
    rig.run_to(105);
    assert!(rig.timings().iter().map(|timing| timing.tick).eq(1..9), "the history has the last eight");

    let mut rig = Rig::<0>::running(&Settings { overrun: Overrun::Stop, ..TIMED });
    rig.board.0.step_ns.set(11 * MS);
    rig.run_to(50);
    assert_eq!(
        (rig.control.ending(), rig.sent()),
        (Some(Ending::Halt(Halt::Overrun)), vec![None, Some(1.0), None])
    );
}

#[test]
fn frames_among_noise_drive_every_actuator_and_silence_ends_in_the_safe_values() {
    let mut rig = Rig::<1>::running(&CLOCKED);
    for sample in 1..=3 {
        rig.board.0.received.borrow_mut().extend(b"\xa5\x5a\x03\x00noise");
        rig.receive(1000 + 10 * sample, 2.0);
        rig.run_to(10 * sample);
    }
    assert_eq!(rig.sent(), [None, Some(1.0), Some(2.0), Some(3.0)]);
    assert!(rig.timings().iter().map(|timing| timing.time_ns / MS).eq([1010, 1020, 1030]));
    assert!(rig.board.0.is_high.get() && rig.control.status().counts.dropped_inputs == 3);

    rig.run_to(200);
    assert_eq!(rig.sent(), [None, None], "at the timeout, and again 100 ms later");
    let (safe_ns, duty) = rig.board.0.duties.borrow()[4];
    assert!(duty == 0 && (69 * MS..=70 * MS).contains(&safe_ns), "{safe_ns}");
    rig.receive(1200, 2.0);
    rig.run_to(210);
    assert_eq!(rig.sent(), [Some(1.0)], "the state starts from rest");
}

#[test]
fn a_backlog_never_becomes_a_command() {
    let mut rig = Rig::<1>::running(&CLOCKED);
    rig.receive(1, 2.0);
    rig.board.0.step_ns.set(80 * MS);
    rig.run_to(1);
    rig.board.0.step_ns.set(0);
    (1..8).for_each(|sample| rig.receive(1 + 10 * sample, 200.0));
    rig.run_to(90);
    rig.receive(91, 4.0);
    rig.run_to(100);
    assert_eq!(rig.sent().into_iter().flatten().collect::<Vec<_>>(), [2.0]);
    assert_eq!(rig.control.status().counts.dropped_inputs, 7);
}

#[test]
fn the_guardian_acts_at_the_timeout_of_a_tick_that_hangs_and_no_command_jumps_after_it() {
    let mut rig = Rig::<0>::running(&TIMED);
    rig.run_to(25);
    rig.board.0.step_ns.set(45 * MS);
    rig.run_to(31);
    assert!(!rig.board.0.is_high.get(), "not even to the actuator whose own timeout is longer");
    rig.board.0.step_ns.set(0);
    rig.run_to(95);
    let duties: Vec<_> = rig.board.0.duties.take().into_iter().map(|(ns, duty)| (ns / MS, duty)).collect();
    assert_eq!(duties, [(0, 0), (0, 1), (10, 2), (20, 3), (70, 0), (75, 0), (80, 1), (90, 2)]);
}

#[test]
fn a_bad_sample_is_held_or_stops_the_run_as_the_policy_says() {
    let cases = [
        (Action::Hold, vec![None, Some(1.0), Some(1.0), Some(2.0)], None),
        (Action::Safe, vec![None, Some(1.0), None, Some(1.0)], None),
        (Action::Stop, vec![None, Some(1.0), None, None], Some(Ending::Fault)),
    ];
    for (action, sent, ending) in cases {
        let mut rig = Rig::<1>::new(&CLOCKED, FaultPolicy { action, ..FaultPolicy::default() }, Role::Run);
        for (sample, value) in (1..).zip([2.0, f32::NAN, 2.0]) {
            rig.receive(10 * sample, value);
            rig.run_to(10 * sample);
        }
        assert_eq!((rig.sent(), rig.control.ending()), (sent, ending));
        assert_eq!((rig.control.status().counts.fault_tick, rig.timings()[1].fault), (1, 1));
    }
}

#[test]
fn a_slow_line_skips_commands_but_not_the_safe_value() {
    let mut rig =
        Rig::<1>::new(&CLOCKED, FaultPolicy { action: Action::Safe, ..FaultPolicy::default() }, Role::Run);
    rig.board.0.is_sending.set(true);
    for (sample, value) in (1..).zip([2.0, 2.0, f32::NAN, f32::NAN]) {
        rig.receive(10 * sample, value);
        rig.run_to(10 * sample);
    }
    assert_eq!(rig.sent(), [None, Some(1.0), None]);
}

#[test]
fn an_imu_that_is_lost_goes_stale_until_the_background_has_opened_it_again() {
    const IMU: Imu =
        Imu { address: None, rate_hz: 104.0, chip: Some(Chip::Lsm6dso), is_acceleration: &[true] };
    const SENSORS: &[settings::Sensor] = &[settings::Sensor {
        device: Source::Imu(IMU),
        feeds: &[(INPUT, 1.0)],
        starts_timeout: true,
        ..SENSOR
    }];
    let mut rig = Rig::<1>::running(&Settings { sensors: SENSORS, simulation: None, ..TIMED });
    let mut registers = [0; 64];
    // Its identity, a sample that is ready, and 2,048 counts along x, which is 1 g.
    (registers[0x0f], registers[0x1e], registers[0x29]) = (0x6c, 0b11, 0x08);
    for round in 0..2 {
        rig.board.0.imu.replace(Some(registers));
        let (index, imu) = rig.control.closed_imu().unwrap();
        rig.control.install(
            index,
            Lsm6dso::start(rig.board, rig.board, Rate::at_least(imu.rate_hz), imu.chip).unwrap(),
        );
        rig.run_to(300 * round + 125);
        assert_eq!(rig.sent().into_iter().flatten().next(), Some(9.801002));
        rig.board.0.imu.replace(None);
        rig.run_to(300 * round + 300);
        assert_eq!((rig.sent().pop(), rig.timings()[7].fault), (Some(None), 7));
    }
}

#[test]
fn the_background_gets_the_loop_only_where_a_copy_fits_before_the_next_release() {
    let mut rig = Rig::<0>::running(&TIMED);
    for (until_ms, has_slack) in [(8, true), (9, false), (11, true)] {
        rig.run_to(until_ms);
        assert_eq!(rig.control.has_slack(false), has_slack, "at {until_ms} ms");
    }
}

#[test]
fn a_recording_drives_nothing_and_a_checkpoint_continues_it_inside_a_burst_of_faults() {
    let escalation = Some(tickwell_tick::Escalation { after: 2, action: Action::Rewind });
    let policy = FaultPolicy { action: Action::Hold, rewind_ticks: 2, escalation };
    let pieces = [Row::State(0), Row::Held, Row::State(1), Row::State(2)].map(|row| Piece {
        row,
        offset: 0,
        words: 1,
    });
    let feed = |rig: &mut Rig<1>, values: &[f32]| -> Vec<f32> {
        let output = |value: &f32| {
            let entry = rig.control.feed(0, &value.to_le_bytes()).unwrap();
            f32::from_le_bytes(*entry.last_chunk().unwrap())
        };
        values.iter().map(output).collect()
    };
    let [mut first, mut second] = [(); 2].map(|()| Rig::<1>::new(&CLOCKED, policy, Role::Replay));
    assert_eq!(feed(&mut first, &[1.0, 2.0, 4.0, f32::NAN]), [1.0, 3.0, 7.0, 7.0]);
    first.control.engine.memory = *b"kept";
    let mut body = [0; 16 + 16 + 4];
    checkpoint::fill(&mut first.control.engine, &pieces, &mut body);
    checkpoint::restore(&mut second.control.engine, &pieces, &body);
    assert_eq!((second.control.status().tick, &second.control.engine.memory), (4, b"kept"));
    assert_eq!(second.control.engine.machine().held(), [7.0]);
    for rig in [&mut first, &mut second] {
        assert_eq!(feed(rig, &[f32::NAN, 8.0]), [0.0, 9.0], "the second fault rewinds to the sum of 1");
        rig.run_to(50);
        assert!(rig.sent().iter().all(Option::is_none));
    }
    assert!(Rig::<1>::running(&CLOCKED).control.feed(0, &[]).is_none(), "a live loop takes no rows");
}
