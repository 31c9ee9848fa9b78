//! An actuator: the commands that reach it, and its safe value in between.

use tickwell_drivers::frame;
use tickwell_plan::{Dtype, Span};
use tickwell_tick::{Command, Reaction, Watchdog};

use crate::board::Board;
use crate::settings::{self, Target};

/// The safe value is sent again and again, since a frame can be lost, but no more often than this.
const LEAST_REPEAT_NS: u64 = 100_000_000;

/// Gives an actuator its safe value. This needs nothing of the loop, so a fault's handler can call it.
pub fn make_safe(board: impl Board, actuator: &settings::Actuator) {
    match actuator.device {
        Target::Frames(uart, safe) => _ = board.send(uart, safe),
        Target::Pwm(channel, pulses, safe) => _ = pulses.write(&mut board.pwm(channel), safe),
        Target::Gpio(line, switch, safe) => _ = switch.write(&mut board.pin(line), safe),
    }
}

/// What a tick gave.
#[derive(Clone, Copy)]
pub(crate) struct Output<'a> {
    pub command: Command,
    pub row: &'a [f32],
    pub time_ns: u64,
    pub due_ns: u64,
}

pub(crate) struct Actuator {
    settings: &'static settings::Actuator,
    watchdog: Watchdog,
    /// When the safe value is sent again, unless commands drive it.
    repeat_ns: u64,
    is_safe: bool,
}

impl Actuator {
    pub fn new(settings: &'static settings::Actuator) -> Self {
        Self { settings, watchdog: Watchdog::new(settings.timeout_ns), repeat_ns: 0, is_safe: true }
    }

    /// When it times out, if commands drive it.
    pub fn deadline_ns(&self) -> Option<u64> {
        self.watchdog.deadline_ns()
    }

    /// When it is to [`rest`](Self::rest).
    pub fn due_ns(&self) -> u64 {
        self.deadline_ns().unwrap_or(self.repeat_ns)
    }

    /// Gives it its safe value, from which only the first command of a motion takes it.
    pub fn rest(&mut self, board: impl Board, now_ns: u64) {
        self.watchdog.rest();
        self.send_safe(board, now_ns);
    }

    fn send_safe(&mut self, board: impl Board, now_ns: u64) {
        make_safe(board, self.settings);
        (self.is_safe, self.repeat_ns) = (true, now_ns + self.settings.timeout_ns.max(LEAST_REPEAT_NS));
    }

    /// Sends what follows from a tick's output. Says whether the motion must be interrupted.
    pub fn take(&mut self, board: impl Board, output: Output<'_>, now_ns: u64, scratch: &mut [u8]) -> bool {
        // A line that is slower than the ticks leaves some out, but never the change to the safe value.
        let is_busy = matches!(self.settings.device, Target::Frames(uart, _) if board.is_sending(uart));
        let may_skip = is_busy && (self.is_safe || matches!(output.command, Command::Next | Command::Held));
        match self.watchdog.judge(output.command, output.due_ns, now_ns, may_skip) {
            Reaction::Send if self.send(board, output, scratch) => self.is_safe = false,
            Reaction::Send => self.rest(board, now_ns),
            Reaction::SendSafe => self.send_safe(board, now_ns),
            Reaction::Interrupt => return true,
            Reaction::Ignore => {}
        }
        false
    }

    fn send(&self, board: impl Board, Output { row, time_ns, .. }: Output<'_>, scratch: &mut [u8]) -> bool {
        let places = self.settings.places;
        let value = |&(span, at): &(Span, usize)| match span.dtype {
            Dtype::F32 => row[span.offset + at],
            _ => span.get(row, at).to_f64() as f32,
        };
        match self.settings.device {
            Target::Frames(uart, safe) => {
                // A time of 0 marks a safe value.
                frame::encode_from(time_ns.max(1), places.iter().map(value), &mut scratch[..safe.len()]);
                board.send(uart, &scratch[..safe.len()])
            }
            Target::Pwm(channel, pulses, _) => {
                pulses.write(&mut board.pwm(channel), value(&places[0])).is_ok()
            }
            Target::Gpio(line, switch, _) => switch.write(&mut board.pin(line), value(&places[0])).is_ok(),
        }
    }
}
