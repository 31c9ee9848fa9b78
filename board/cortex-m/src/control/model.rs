//! A board whose time passes only when it is told to, and an app that adds its samples up.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;

use embedded_hal::delay::DelayNs;
use embedded_hal::{digital, pwm};
use tickwell_drivers::lsm6dso::{Clock, Registers};
use tickwell_plan::{Dtype, Isa, Sizes, Span};
use tickwell_tick::{FaultPolicy, Halt, Moment, Outcome, Rules, TensorRule};

use crate::settings::Settings;
use crate::{Board, Engine, Machine, make_safe};

pub const INPUT: Span = Span { dtype: Dtype::F32, offset: 0, elements: 3 };
pub const OUTPUT: Span = Span { dtype: Dtype::F32, offset: 0, elements: 1 };

#[derive(Default)]
pub struct World {
    pub now_ns: Cell<u64>,
    /// How long a step takes.
    pub step_ns: Cell<u64>,
    pub received: RefCell<VecDeque<u8>>,
    pub sent: RefCell<Vec<Vec<u8>>>,
    pub is_sending: Cell<bool>,
    /// Each duty that the PWM output was given, in thousandths, with its time.
    pub duties: RefCell<Vec<(u64, u16)>>,
    pub is_high: Cell<bool>,
    /// The IMU's registers, unless it is unplugged.
    pub imu: RefCell<Option<[u8; 64]>>,
    pub settings: Cell<Option<&'static Settings>>,
    guard_ns: Cell<Option<u64>>,
    has_guarded: Cell<bool>,
}

#[derive(Clone, Copy)]
pub struct Model(pub &'static World);

impl Model {
    /// Lets time pass, in which the guardian may act.
    fn pass(self, ns: u64) {
        let end_ns = self.0.now_ns.get() + ns;
        if let Some(guard_ns) = self.0.guard_ns.get().filter(|&guard_ns| guard_ns <= end_ns) {
            self.0.now_ns.set(guard_ns);
            self.0.settings.get().unwrap().actuators.iter().for_each(|actuator| make_safe(self, actuator));
            self.0.has_guarded.set(true);
        }
        self.0.now_ns.set(end_ns);
    }
}

impl DelayNs for Model {
    fn delay_ns(&mut self, ns: u32) {
        self.pass(ns.into());
    }
}

impl Clock for Model {
    fn now_ns(&mut self) -> u64 {
        self.0.now_ns.get()
    }
}

impl Board for Model {
    type Bus = Self;

    fn receive(self, _: u8) -> Option<u8> {
        self.0.received.borrow_mut().pop_front()
    }

    fn received(self, _: u8) -> usize {
        self.0.received.borrow().len()
    }

    fn send(self, _: u8, bytes: &[u8]) -> bool {
        self.0.sent.borrow_mut().push(bytes.into());
        true
    }

    fn is_sending(self, _: u8) -> bool {
        self.0.is_sending.get()
    }

    fn pin(self, _: u8) -> impl digital::OutputPin<Error = Infallible> {
        self
    }

    fn pwm(self, _: u8) -> impl pwm::SetDutyCycle<Error = Infallible> {
        self
    }

    fn guard(self, deadline_ns: u64) {
        self.0.guard_ns.set(Some(deadline_ns));
    }

    fn stand_down(self) -> bool {
        self.0.guard_ns.set(None);
        self.0.has_guarded.take()
    }
}

impl digital::ErrorType for Model {
    type Error = Infallible;
}

impl digital::OutputPin for Model {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.0.is_high.set(false);
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.0.is_high.set(true);
        Ok(())
    }
}

impl pwm::ErrorType for Model {
    type Error = Infallible;
}

impl pwm::SetDutyCycle for Model {
    fn max_duty_cycle(&self) -> u16 {
        1000
    }

    fn set_duty_cycle(&mut self, duty: u16) -> Result<(), Infallible> {
        self.0.duties.borrow_mut().push((self.0.now_ns.get(), duty));
        Ok(())
    }
}

impl Registers for Model {
    type Error = ();

    fn read(&mut self, first: u8, bytes: &mut [u8]) -> Result<(), ()> {
        bytes.copy_from_slice(&self.0.imu.borrow().ok_or(())?[first.into()..][..bytes.len()]);
        Ok(())
    }

    fn write(&mut self, _: u8, _: u8) -> Result<(), ()> {
        self.0.imu.borrow().map(drop).ok_or(())
    }
}

/// Its state and its output are the sum of the first values of its samples.
pub struct Sum {
    board: Model,
    machine: Machine,
    tick: u64,
    pub memory: [u8; 4],
}

impl Sum {
    pub fn new(board: Model, policy: FaultPolicy) -> Self {
        let tensors = |span| &*vec![TensorRule { span, range: None, is_kept: false, ramp: None }].leak();
        let rules = Rules {
            sizes: Sizes { input: 3, state: 1, output: 1, scratch: 0 },
            inputs: tensors(INPUT),
            state: tensors(OUTPUT),
            outputs: tensors(OUTPUT),
            policy,
            history: policy.rewind_ticks as usize,
            gap: None,
            dt: Default::default(),
            first_dt_ns: 0,
            modes: None,
        };
        let machine = Machine::new(vec![0.0; rules.floats()].leak(), rules, Isa::baseline(), &[0.0], &[0.0]);
        Self { board, machine, tick: 0, memory: [0; 4] }
    }
}

impl Engine for Sum {
    fn machine(&mut self) -> &mut Machine {
        &mut self.machine
    }

    fn tick(&mut self) -> &mut u64 {
        &mut self.tick
    }

    fn step(&mut self, moment: Moment) -> Result<Outcome, Halt> {
        let begun = self.machine.begin(moment)?;
        self.board.pass(self.board.0.step_ns.get());
        self.tick += 1;
        Ok(self.machine.finish(begun, |frame| {
            frame.next_state[0] = frame.state[0] + frame.input[0];
            frame.output[0] = frame.next_state[0];
            Ok(())
        }))
    }

    fn recall(&mut self, index: usize) -> Option<&mut [u8]> {
        (index == 0).then_some(&mut self.memory)
    }
}
