//! An actuator's bridge, on any network.
//!
//! Commands go out only while something listens, and only in time. After either has failed, none does until the run
//! has sent its safe values, so that it starts from rest. The last message is always the safe one.

use std::io;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tickwell_board::bridge::{BEAT, Channel, Tag, now};

use super::Result;
use super::run::{ROUND, tell};

/// A new listener may find this end later than it was found. For this long, the safe values go out on each beat.
const GREETING: Duration = Duration::from_secs(2);

/// How long opening waits to find a listener.
const FIRST_LISTENER: Duration = Duration::from_secs(1);

/// How long the end waits for word that the last message has arrived.
pub const FLUSH_PATIENCE: Duration = Duration::from_millis(500);

/// An open actuator.
pub trait Outlet {
    /// Sends a payload or a list of scalars, as the run gave it.
    fn publish(&mut self, body: &[u8]) -> io::Result<()>;

    /// Whether anything would get it. This is asked about once a round.
    fn has_listener(&mut self) -> io::Result<bool> {
        Ok(true)
    }

    /// Whether it has been without a listener since this was last asked. This is asked before each command.
    fn was_unheard(&mut self) -> bool {
        false
    }

    /// Gives the last message the time to arrive. Says whether it has, as far as the network can tell.
    fn flush(&mut self) -> io::Result<bool> {
        self.has_listener()
    }

    /// Whether the last message had to wait for the network.
    fn is_congested(&self) -> bool {
        false
    }
}

struct Actuator<'a> {
    outlet: &'a mut dyn Outlet,
    safe: Vec<u8>,
    /// Whether the last message was a command.
    is_driven: bool,
    /// Since when it takes commands, if it does.
    heard_since: Option<Duration>,
    /// Whether the run has sent safe values since its last command.
    is_run_at_rest: bool,
    next_look: Duration,
    next_beat: Duration,
}

impl Actuator<'_> {
    fn rest(&mut self) -> io::Result<()> {
        self.is_driven = false;
        self.outlet.publish(&self.safe)
    }

    fn stop_commands(&mut self) -> io::Result<()> {
        self.heard_since = None;
        tell(Tag::Unheard, "");
        self.rest()
    }

    /// Says whether it has just begun to take commands, and so owes its listener the safe values.
    fn may_begin(&mut self) -> io::Result<bool> {
        let begins = self.heard_since.is_none() && self.outlet.has_listener()? && self.is_run_at_rest;
        if begins {
            self.heard_since = Some(now());
            tell(Tag::Heard, "");
        }
        Ok(begins)
    }

    fn look_around(&mut self) -> io::Result<()> {
        self.next_look = now() + ROUND;
        if self.heard_since.is_some() && !self.outlet.has_listener()? {
            self.stop_commands()?;
        } else if self.may_begin()? {
            self.rest()?;
        }
        if now() >= self.next_beat {
            self.next_beat = now() + BEAT;
            tell(if self.heard_since.is_some() { Tag::Heard } else { Tag::Unheard }, "");
            if !self.is_driven && self.heard_since.is_some_and(|since| now() - since < GREETING) {
                self.rest()?;
            }
        }
        Ok(())
    }

    fn obey(&mut self, tag: Option<Tag>, channel: &Channel, timeout: Duration) -> io::Result<()> {
        let has_newer =
            || poll(&mut [PollFd::new(channel, PollFlags::IN)], Some(&Timespec::default())) == Ok(1);
        if self.outlet.was_unheard() && self.heard_since.is_some() {
            self.stop_commands()?;
        }
        self.is_run_at_rest &= tag != Some(Tag::Command);
        match tag {
            Some(Tag::Command)
                if self.heard_since.is_none() || (self.outlet.is_congested() && has_newer()) => {}
            Some(Tag::Command) if now().saturating_sub(channel.time) > timeout => {
                tell(Tag::Warning, "had its bridge held up for longer than its timeout, and went safe");
                self.stop_commands()?;
            }
            Some(Tag::Command) => {
                self.is_driven = true;
                self.outlet.publish(&channel.body)?;
                // The library sends from a thread of its own, which has this one's priority and often its core.
                std::thread::yield_now();
            }
            Some(Tag::Safe) => {
                self.safe.clone_from(&channel.body);
                self.is_run_at_rest = true;
                self.may_begin()?;
                self.rest()?;
                tell(Tag::Done, "");
            }
            Some(Tag::Rest) => self.rest()?,
            _ => {}
        }
        // A look after each command would hold up the library's thread, which has that command to send.
        if tag != Some(Tag::Command) || now() >= self.next_look { self.look_around() } else { Ok(()) }
    }
}

/// Returns when the run and its guardian have both gone, or the device fails.
pub fn serve(mut channel: Channel, outlet: &mut dyn Outlet, timeout_ns: u64) -> Result {
    let mut actuator = Actuator {
        outlet,
        safe: Vec::new(),
        is_driven: false,
        heard_since: None,
        is_run_at_rest: false,
        next_look: Duration::ZERO,
        next_beat: Duration::ZERO,
    };
    // A listener that is there already must not count as lost on the first ticks, which would disarm the app.
    let deadline = now() + FIRST_LISTENER;
    while !actuator.outlet.has_listener()? && now() < deadline {
        std::thread::sleep(ROUND);
    }
    tell(Tag::Ready, "");
    let mut served = Ok(());
    while served.is_ok()
        && let Ok(tag) = channel.receive(ROUND)
    {
        served = actuator.obey(tag, &channel, Duration::from_nanos(timeout_ns));
    }
    let rested = if actuator.is_driven { actuator.rest() } else { Ok(()) };
    let has_arrived = actuator.outlet.flush();
    if served.and(rested).and(has_arrived)? {
        tell(Tag::Done, "");
    } else {
        tell(
            Tag::Warning,
            "ends with no subscriber, or with one that its last safe value may not have reached",
        );
    }
    Ok(())
}
