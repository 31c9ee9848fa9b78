//! The board's end of the link. It only answers, and gives a repeated request the same answer from memory.

use bytemuck::bytes_of;
use embedded_storage::nor_flash::ReadNorFlash;
use tickwell_cortex_m::link::{GREETING, HELLO, ORDER, Order, RefusalCode, Status, Taught, Timing};
use tickwell_cortex_m::settings::Clock;
use tickwell_cortex_m::{Ending, Engine, Machine, Role};
use tickwell_drivers::packet::{Decoder, Kind, Packet};
use tickwell_embedded::tick::recall::{Label, Learned, Lesson, Unlearned};
use tickwell_embedded::tick::{ModeRequest, Refusal};

use crate::config::{DESCRIPTION, INPUT_WORDS, PACKET_BYTES, RECORD_BYTES, SETTINGS};
use crate::flash::Flash;
use crate::interrupts::now_ns;
use crate::saver::Saver;
use crate::tick::{self, between_ticks};
use crate::{app, fault, interrupts, uart};

/// A board goes back to its own app after a recording has been silent for this long.
const REPLAY_TIMEOUT_NS: u64 = 30_000_000_000;
const LESSON_TIMEOUT_NS: u64 = 5_000_000_000;
const NOT_STORED: &str = "the state was not saved; the board's console says why";

/// An answer's body, or why the request is refused.
type Answer = Result<Body, &'static str>;

#[derive(Clone, Copy)]
enum Body {
    Greeting,
    Description,
    /// That many bytes of the buffer.
    Buffer(usize),
}

pub struct Link {
    decoder: Decoder,
    /// That of requests, and that of answers.
    buffers: &'static mut [[u8; PACKET_BYTES]; 2],
    last: Option<(u64, Answer)>,
    /// When the board goes back to its own app, if it is running a recording.
    replay_end_ns: Option<u64>,
}

impl Link {
    pub fn new(buffers: &'static mut [[u8; PACKET_BYTES]; 2]) -> Self {
        Self { decoder: Decoder::default(), buffers, last: None, replay_end_ns: None }
    }

    /// Answers the request that the waiting bytes complete, if they do.
    #[inline(never)]
    pub fn serve(&mut self, saver: &mut Saver) {
        if self.replay_end_ns.is_some_and(|end_ns| now_ns() >= end_ns) {
            fault::restart("a recording");
        }
        let [requests, answers] = &mut *self.buffers;
        let mut bytes = core::iter::from_fn(|| uart::receive(uart::LINK));
        let len = bytes.find_map(|byte| self.decoder.take(byte, requests));
        let Some(Packet { kind: Kind::Request, id, head, body }) =
            len.and_then(|len| Packet::decode(&requests[..len]))
        else {
            return;
        };
        let mut order = None;
        let answer = match (self.last, body) {
            (Some((last, answer)), _) if last == id => answer,
            _ if head == HELLO => Ok(Body::Greeting),
            (_, [byte, rest @ ..]) if head == ORDER => {
                order = Order::from_byte(*byte);
                match order.zip(rest.split_first_chunk()) {
                    Some((order, (number, data))) => obey(
                        order,
                        u64::from_le_bytes(*number),
                        data,
                        answers,
                        saver,
                        &mut self.replay_end_ns,
                    ),
                    None => Err("its firmware does not know this order; build the image again"),
                }
            }
            _ => Err("a Cortex-M board has no updates, files or assistant"),
        };
        self.last = Some((id, answer));
        let (kind, head, body): (_, &[u8], &[u8]) = match answer {
            Ok(Body::Greeting) => (Kind::Answer, GREETING, &[]),
            Ok(Body::Description) => (Kind::Answer, b"null", DESCRIPTION),
            Ok(Body::Buffer(len)) => (Kind::Answer, b"null", &answers[..len]),
            Err(why) => (Kind::Refusal, why.as_bytes(), &[]),
        };
        Packet { kind, id, head, body }.encode(uart::put);
        interrupts::raise();
        match order {
            Some(Order::Crash) => panic!(),
            Some(Order::HardFault) => cortex_m::asm::udf(),
            Some(Order::Hang) => fault::drill_hang(),
            _ => {}
        }
    }
}

/// Carries an order out, and fills `answer`.
#[inline(never)]
fn obey(
    order: Order,
    number: u64,
    data: &[u8],
    answer: &mut [u8],
    saver: &mut Saver,
    replay_end_ns: &mut Option<u64>,
) -> Answer {
    let (is_own_feed, mut granted) = (SETTINGS.clock == Clock::Link, Ok(()));
    match order {
        Order::Describe => return Ok(Body::Description),
        Order::Outputs | Order::Timings => return Ok(Body::Buffer(history(order, number, answer))),
        Order::ReadStore => {
            let len = answer.len().min(RECORD_BYTES);
            let len = len.min((Flash.capacity() as u64).saturating_sub(number) as usize);
            Flash.read(number as u32, &mut answer[..len]).map_err(|_| "that lies outside the store")?;
            return Ok(Body::Buffer(len));
        }
        Order::Feed => {
            replay_end_ns.iter_mut().for_each(|end_ns| *end_ns = now_ns() + REPLAY_TIMEOUT_NS);
            return feed(data, answer).map(Body::Buffer);
        }
        Order::BeginFeed if !is_own_feed => {
            between_ticks(|control| match control.request(ModeRequest::Hold) {
                Err(Refusal::Armed | Refusal::RampingOut) if replay_end_ns.is_none() => {
                    Err("the app is armed; `disarm` it first")
                }
                _ => {
                    // The board restarts after the recording, and such an app would then move unasked.
                    let arms_itself = control.engine.machine().mode_rules().is_some_and(|it| it.is_automatic);
                    if arms_itself && !SETTINGS.actuators.is_empty() {
                        _ = control.request(ModeRequest::Stop);
                    }
                    control.end(Ending::Asked);
                    Ok(())
                }
            })?;
            saver.finish();
            tick::make(Role::Replay, |_| {});
            *replay_end_ns = Some(now_ns() + REPLAY_TIMEOUT_NS);
        }
        Order::EndFeed if !is_own_feed => replay_end_ns.iter_mut().for_each(|end_ns| *end_ns = 0),
        Order::EndFeed if saver.report.is_stored == 0 => {}
        Order::EndFeed | Order::Checkpoint => saver.save().map_err(|_| NOT_STORED)?,
        Order::Rewind => {
            unless_armed(|machine| machine.rewind(number as usize))?
                .then_some(())
                .ok_or("cannot rewind so far: the ring holds at most `rewind_ticks` under [fault]")?;
        }
        Order::Reset if number == 0 => unless_armed(Machine::restart)?,
        Order::Reset => unless_armed(Machine::reset)?,
        Order::Teach => {
            let taught = teach(number, data)?;
            saver.save().map_err(|_| "it was learned, but not stored; the board's console says why")?;
            return Ok(reply(answer, bytes_of(&taught)));
        }
        Order::Mode => {
            let request = *ModeRequest::ALL.get(number as usize).ok_or("there is no such request")?;
            granted = between_ticks(|control| control.request(request));
            let is_latched = matches!(request, ModeRequest::Stop | ModeRequest::Clear);
            if granted.is_ok() && is_latched && (saver.report.is_stored != 0 || replay_end_ns.is_some()) {
                saver.save().map_err(
                    |_| "the mode has changed, but was not stored, so it will not outlast a restart",
                )?;
            }
        }
        Order::Status | Order::BeginFeed | Order::Crash | Order::Hang | Order::HardFault => {}
    }
    let status = between_ticks(|control| Status {
        saving: saver.report,
        refusal: RefusalCode::new(granted),
        ..control.status()
    });
    Ok(reply(answer, bytes_of(&status)))
}

/// Changes the state between two ticks.
fn unless_armed<T>(change: impl FnOnce(&mut Machine) -> T) -> Result<T, &'static str> {
    between_ticks(|control| match control.engine.machine() {
        machine if machine.mode().is_some_and(|status| status.mode.is_armed()) => {
            Err("the app is armed, and another state would make its commands jump; `disarm` it first")
        }
        machine => Ok(change(machine)),
    })
}

fn reply(answer: &mut [u8], bytes: &[u8]) -> Body {
    answer[..bytes.len()].copy_from_slice(bytes);
    Body::Buffer(bytes.len())
}

/// Has a `recall` stage learn the next tick's key. `number` is twice the stage's, and one more to pin the entry.
fn teach(number: u64, label: &[u8]) -> Result<Taught, &'static str> {
    let (memory, pin) = ((number / 2) as usize, number % 2 == 1);
    let label =
        label.try_into().map(Label::Name).or(label.try_into().map(i32::from_le_bytes).map(Label::Number));
    let label =
        label.ok().filter(|_| memory < app::APP.recalls.len()).ok_or("the app has no such `recall` stage")?;
    let tick = between_ticks(|control| {
        control.engine.0.teach(memory, Lesson { label, pin });
        control.engine.0.tick
    });
    let end_ns = now_ns() + LESSON_TIMEOUT_NS;
    while between_ticks(|control| control.engine.0.tick) == tick && now_ns() < end_ns {
        cortex_m::asm::wfi();
    }
    let learned = between_ticks(|control| {
        let learned = control.engine.0.learned();
        // A lesson for no stage takes the place of one that no tick has taken.
        control.engine.0.teach(usize::MAX, Lesson { label, pin });
        learned
    });
    match learned {
        Some(Ok(Learned { id, label, merged })) => Ok(Taught { id, label, merged: merged.into() }),
        Some(Err(Unlearned::Frozen)) => Err("nothing was learned: the memory is frozen"),
        Some(Err(Unlearned::Blank)) => Err("nothing was learned: the key is all zeros"),
        Some(Err(_)) => Err("nothing was learned: the memory has no room for it; raise its `capacity`"),
        None => Err("nothing was learned: no good tick came; check the sensor"),
    }
}

/// Copies the ticks from `first` on, or the newest alone for `u64::MAX`, and gives how many bytes that is.
fn history(order: Order, first: u64, answer: &mut [u8]) -> usize {
    let len = Timing::entry_bytes(if order == Order::Outputs { SETTINGS.output_words } else { 0 });
    between_ticks(|control| {
        let first = if first == u64::MAX { control.engine.tick().saturating_sub(1) } else { first };
        let copies = answer.chunks_exact_mut(len).zip(control.since(first));
        len * copies.map(|(copy, entry)| copy.copy_from_slice(&entry[..len])).count()
    })
}

/// Runs a tick on each sample, as far as the app's policies let it, and gives how many bytes their results have.
fn feed(samples: &[u8], answer: &mut [u8]) -> Result<usize, &'static str> {
    let (sample_bytes, len) = (8 + 4 * INPUT_WORDS, Timing::entry_bytes(SETTINGS.output_words));
    if !samples.len().is_multiple_of(sample_bytes) || samples.len() / sample_bytes > answer.len() / len {
        return Err("the rows do not fit the running app");
    }
    let step = |(sample, result): (&[u8], &mut [u8])| {
        let (time_ns, row) = sample.split_first_chunk()?;
        between_ticks(|control| {
            control.feed(u64::from_le_bytes(*time_ns), row).map(|entry| result.copy_from_slice(entry))
        })
    };
    match samples.chunks(sample_bytes).zip(answer.chunks_exact_mut(len)).map_while(step).count() {
        0 => Err("the app takes no rows now: its policy has stopped it, or the board has started again"),
        count => Ok(count * len),
    }
}
