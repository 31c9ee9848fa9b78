//! Which outputs reach one actuator, and when it gets its safe value instead.
//!
//! Only the first command of a motion, while it is still in time, takes an actuator from its safe value.
//! So however the ticks and the actuator come to disagree, the command after a safe value never jumps.

use crate::step::Command;

/// What an actuator does with a tick's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    /// It is sent as a command.
    Send,
    /// The safe value is sent.
    SendSafe,
    /// Nothing is sent.
    Ignore,
    /// Nothing is sent, and the host must [`interrupt`](crate::Machine::interrupt) its motion.
    Interrupt,
}

/// The timeout of one actuator. Its times are on the host's clock.
#[derive(Clone, Copy, Debug)]
pub struct Watchdog {
    timeout_ns: u64,
    deadline_ns: Option<u64>,
}

impl Watchdog {
    /// For an actuator that is at its safe value.
    pub fn new(timeout_ns: u64) -> Self {
        Self { timeout_ns, deadline_ns: None }
    }

    /// When the safe value is due, if commands drive the actuator.
    pub fn deadline_ns(&self) -> Option<u64> {
        self.deadline_ns
    }

    /// Says that the actuator has been given its safe value, or is lost.
    pub fn rest(&mut self) {
        self.deadline_ns = None;
    }

    /// Judges the output of a tick that was due at `due_ns`. One that `may_skip` gives way to a newer one.
    pub fn judge(&mut self, command: Command, due_ns: u64, now_ns: u64, may_skip: bool) -> Reaction {
        let deadline_ns = due_ns.saturating_add(self.timeout_ns);
        let is_driven = self.deadline_ns.is_some_and(|deadline_ns| now_ns < deadline_ns);
        match command {
            Command::Rest if self.deadline_ns.take().is_some() || !may_skip => Reaction::SendSafe,
            Command::Rest => Reaction::Ignore,
            _ if now_ns >= deadline_ns => Reaction::Ignore,
            Command::Next if !is_driven => Reaction::Interrupt,
            Command::Next | Command::Held | Command::Safe if may_skip || !is_driven => Reaction::Ignore,
            Command::Held => Reaction::Send,
            Command::Safe => Reaction::SendSafe,
            Command::First | Command::Next => {
                self.deadline_ns = Some(deadline_ns);
                Reaction::Send
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_first_command_in_time_leaves_the_safe_value() {
        let cases = [
            (Command::Next, 0, 1, Reaction::Interrupt, None),
            (Command::Held, 10, 11, Reaction::Ignore, None),
            (Command::First, 20, 120, Reaction::Ignore, None),
            (Command::First, 120, 121, Reaction::Send, Some(220)),
            (Command::Next, 130, 131, Reaction::Send, Some(230)),
            (Command::Held, 140, 141, Reaction::Send, Some(230)),
            (Command::Safe, 150, 151, Reaction::SendSafe, Some(230)),
            // The tick was in time by its own clock, but its output is not.
            (Command::Next, 229, 230, Reaction::Interrupt, Some(230)),
        ];
        let mut watchdog = Watchdog::new(100);
        for (command, due_ns, now_ns, reaction, deadline_ns) in cases {
            assert_eq!(watchdog.judge(command, due_ns, now_ns, false), reaction, "at {now_ns}");
            assert_eq!(watchdog.deadline_ns(), deadline_ns);
        }
        assert_eq!(watchdog.judge(Command::First, 300, 301, true), Reaction::Send);
        assert_eq!(watchdog.judge(Command::Next, 310, 311, true), Reaction::Ignore);
        let rests = [true, true, false].map(|may_skip| watchdog.judge(Command::Rest, 320, 321, may_skip));
        assert_eq!(rests, [Reaction::SendSafe, Reaction::Ignore, Reaction::SendSafe]);
        assert_eq!(watchdog.judge(Command::Next, 330, 331, false), Reaction::Interrupt);
    }
}
