//! The background: whatever may take long, and so runs while the loop has nothing to do.

use tickwell_cortex_m::link::Status;
use tickwell_cortex_m::settings::Imu;
use tickwell_cortex_m::{Ending, Engine};
use tickwell_drivers::lsm6dso::{self, Lsm6dso, Rate};
use tickwell_embedded::Halt;

use crate::board::Board;
use crate::config::{BANNER, PACKET_BYTES, RECORD_BYTES, SETTINGS};
use crate::console::say;
use crate::interrupts::now_ns;
use crate::link::Link;
use crate::saver::Saver;
use crate::tick::{self, between_ticks};
use crate::{chip, fault, uart};

/// How often the loop is looked at, a lost IMU is tried, and the health line is printed.
const LOOK_NS: u64 = 2_000_000;
const REOPEN_NS: u64 = 100_000_000;
const HEALTH_NS: u64 = 5_000_000_000;
/// An app that its policy has stopped starts again after this long.
const PAUSE_NS: u64 = 1_000_000_000;

/// A time that comes round.
#[derive(Default)]
struct Every(u64);

impl Every {
    fn is_due(&mut self, interval_ns: u64) -> bool {
        let now_ns = now_ns();
        (now_ns - self.0 >= interval_ns).then(|| self.0 = now_ns).is_some()
    }
}

pub fn run() -> ! {
    type Buffers = ([u8; RECORD_BYTES], [[u8; PACKET_BYTES]; 2]);
    let (record, packets) = cortex_m::singleton!(: Buffers = ([0; RECORD_BYTES], [[0; PACKET_BYTES]; 2]))
        .expect("this runs once");
    say(BANNER);
    let (mut saver, mut link) = (Saver::resume(record), Link::new(packets));
    tick::start();
    let [mut look, mut reopen, mut health] = <[Every; 3]>::default();
    let (mut ended_ns, mut has_warned) = (None, false);
    loop {
        link.serve(&mut saver);
        if look.is_due(LOOK_NS) {
            let (tick, latch, ending, closed) = between_ticks(|control| {
                (
                    *control.engine.tick(),
                    control.engine.machine().latch(false),
                    control.ending(),
                    control.closed_imu(),
                )
            });
            saver.keep_up(tick, latch);
            if let Some(ending) = ending {
                let since_ns = *ended_ns.get_or_insert_with(|| {
                    saver.finish();
                    now_ns()
                });
                if now_ns() - since_ns > PAUSE_NS {
                    fault::restart(reason(ending));
                }
            }
            if let Some((index, imu)) = closed.filter(|_| reopen.is_due(REOPEN_NS)) {
                has_warned = !open(index, imu, has_warned);
            }
            if health.is_due(HEALTH_NS) {
                print_health(&saver);
            }
        }
        cortex_m::interrupt::free(|_| {
            if uart::received(uart::LINK) == 0 {
                cortex_m::asm::wfi();
            }
        });
    }
}

fn reason(ending: Ending) -> &'static str {
    match ending {
        Ending::Halt(Halt::Gap { .. }) => "a gap between samples, as its policy says",
        Ending::Halt(Halt::Overrun) => "an overrun, as its policy says",
        Ending::Halt(_) => "a stale sensor, as its policy says",
        Ending::Fault => "a rejected tick, as its policy says",
        Ending::Asked => "a recording",
    }
}

/// Starts an IMU and hands it to the loop. Says whether that worked.
#[inline(never)]
fn open(index: usize, imu: Imu, has_warned: bool) -> bool {
    let Some(bus) = chip::open_bus(imu.address) else { return false };
    let why = match Lsm6dso::start(bus, Board, Rate::at_least(imu.rate_hz), imu.chip) {
        Ok(driver) => {
            between_ticks(|control| control.install(index, driver));
            say("sensor `").text(SETTINGS.sensors[index].name).text("` has started");
            return true;
        }
        Err(lsm6dso::Error::SlowBus(_)) => "its bus is too slow; lower `rate_hz`, or use SPI",
        Err(lsm6dso::Error::Moving) => "it is moving; hold it still, or give `chip`",
        Err(_) => "no LSM6DSO answers; check the wiring and the address",
    };
    if !has_warned {
        say("warning: sensor `").text(SETTINGS.sensors[index].name).text("`: ").text(why);
    }
    false
}

#[inline(never)]
fn print_health(saver: &Saver) {
    let Status { tick, counts, mode, .. } = between_ticks(|control| control.status());
    let mut line = say("health: tick ").number(tick);
    if let Some(status) = mode.get() {
        line = line.text(", ").text(status.mode.name());
    }
    let figures = [
        (counts.deadline_misses, " missed"),
        (counts.rejected_ticks, " rejected"),
        (counts.dropped_inputs, " samples lost"),
        (u64::from(counts.longest_step_ns / 1000), " us the longest step"),
    ];
    for (figure, words) in figures {
        line = line.text(", ").number(figure).text(words);
    }
    match saver.report {
        report if report.is_stored == 0 => line.text(", NOT stored"),
        report if report.failed > 0 => line
            .text(", stored to tick ")
            .number(report.durable_tick)
            .text(", FAILED saves: ")
            .number(report.failed),
        report => line.text(", stored to tick ").number(report.durable_tick),
    };
}
