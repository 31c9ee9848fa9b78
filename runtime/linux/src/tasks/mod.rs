//! What passes between an app's tasks: their latest results, and in a repeatable run the turn to tick.
//!
//! Each task owns an [`Exchange`]. In a live run a result is published as soon as its tick ends, and a reader takes
//! whichever is latest. A repeatable run does the same, but only when [`Turns`] says that it is time. Nothing here
//! allocates, locks or waits once it is made, and an app of one task has nothing to exchange.

mod inbox;
mod turns;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use tickwell_bundle::{App, Dtype, Port, Tensor};
use tickwell_tick::{Begun, Command, Halt, Intake, IntakeRules, Moment, OnStaleResult, Reading, Stamp};

use self::inbox::{Inbox, Message};
use self::turns::Turns;
use crate::engine::Machine;
use crate::latest::{Publisher, latest};

/// How many numbers [`Exchange::save`] adds to a checkpoint, besides the results.
const SAVED_NUMBERS: usize = 8;

/// One task's end of all that it shares with the others.
#[derive(Default)]
pub(crate) struct Exchange {
    /// The task's number and name.
    pub(crate) task: usize,
    pub(crate) name: String,
    /// For each task, how often its results have been withdrawn. One from an earlier epoch is not used.
    epochs: Arc<[AtomicU64]>,
    /// This task's, as it last saw it.
    epoch: u64,
    inboxes: Vec<Inbox>,
    outboxes: Vec<Publisher<Message>>,
    /// The outputs that other tasks read.
    given: Vec<Port>,
    /// The latest result that was published, and the one after it.
    sent: Message,
    draft: Message,
    /// When the sample behind the draft was taken, if there is a draft.
    drafted_ns: Option<u64>,
    /// The same for the tick that has begun.
    sampled_ns: u64,
    turns: Option<Turns>,
}

/// An end for each task of `app`, whose tasks take turns unless they are [set free](Exchange::set_free).
pub(crate) fn exchanges(app: &App) -> Vec<Exchange> {
    if app.tasks.is_empty() {
        return vec![Exchange::default()];
    }
    let epochs: Arc<[_]> = (0..app.task_count()).map(|_| AtomicU64::new(0)).collect();
    let end = |(task, turns): (usize, Turns)| {
        let own = app.task(task).outputs.len();
        let given: Vec<_> = app.planned(task).outputs.drain(own..).map(|output| output.port).collect();
        let (sent, draft, epochs) = (Message::of(&given), Message::of(&given), epochs.clone());
        Exchange {
            task,
            name: app.task_name(task).into(),
            epochs,
            given,
            sent,
            draft,
            turns: Some(turns),
            ..Exchange::default()
        }
    };
    let mut ends: Vec<_> = Turns::of(app).into_iter().enumerate().map(end).collect();
    for handover in &app.handovers {
        let giver = &mut ends[handover.from];
        let (outbox, results) = latest(|| Message::of(&giver.given));
        giver.outboxes.push(outbox);
        let inbox = Inbox::new(app, handover, &giver.given, results);
        ends[handover.to].inboxes.push(inbox);
    }
    ends
}

/// What thins recorded samples to the rate of a task beside the main one. No block of audio may be left out.
pub(crate) fn thinning(task: &App) -> Intake {
    let has_audio = task.inputs.iter().any(|input| input.meaning.sample_rate_hz.is_some());
    Intake::new(IntakeRules {
        period_ns: task.tick.period_ns.filter(|_| !has_audio),
        ..IntakeRules::default()
    })
}

impl Exchange {
    /// Whether the app has no other task.
    #[inline]
    pub(crate) fn is_alone(&self) -> bool {
        self.epochs.is_empty()
    }

    /// How many other tasks the app has.
    pub(crate) fn others(&self) -> usize {
        self.epochs.len().saturating_sub(1)
    }

    /// Whether another task's results fill this input.
    pub(crate) fn fills(&self, input: &Port) -> bool {
        self.inboxes.iter().any(|inbox| inbox.fills(input))
    }

    /// Whether the tasks take turns.
    #[inline]
    pub(crate) fn takes_turns(&self) -> bool {
        self.turns.is_some()
    }

    /// Lets the task tick by the host's clock, and wait for no other. Results from an earlier run are of unknown age.
    pub(crate) fn set_free(&mut self) {
        (self.turns, self.drafted_ns, self.sent.stamp) = (None, None, None);
        self.publish_sent();
    }

    /// Publishes the draft if its time has come, and says whether none is left.
    #[inline]
    pub(crate) fn publish(&mut self) -> bool {
        let Some(sampled_ns) = self.drafted_ns else { return true };
        if self.turns.as_mut().is_some_and(|turns| !turns.may_publish(sampled_ns)) {
            return false;
        }
        std::mem::swap(&mut self.sent, &mut self.draft);
        self.drafted_ns = None;
        self.publish_sent();
        true
    }

    fn publish_sent(&mut self) {
        for outbox in &mut self.outboxes {
            outbox.get_mut().copy_from(&self.sent);
            outbox.publish();
        }
    }

    /// Says that the task has no sample from before `time_ns`, and whether it may tick on one of that time now.
    #[inline]
    pub(crate) fn may_tick(&mut self, time_ns: u64) -> bool {
        self.publish() && self.turns.as_mut().is_none_or(|turns| turns.may_tick(time_ns))
    }

    /// For a task that takes turns and has no sensor: the time of its next tick, if it may run that now.
    pub(crate) fn timer_turn(&mut self) -> Option<u64> {
        self.publish().then(|| self.turns.as_mut()?.timer_turn())?
    }

    /// Says that the task has no more samples, once its last result is out.
    pub(crate) fn retire(&mut self) {
        if self.publish() {
            self.turns.iter_mut().for_each(Turns::retire);
        }
    }

    /// Whether the tasks take turns, and the main one has asked for its first.
    pub(crate) fn has_begun(&self) -> bool {
        self.turns.as_ref().is_some_and(|turns| turns.shift_ns().is_some())
    }

    /// For the main task, after its last tick: whether the others have begun all theirs up to that time.
    pub(crate) fn wind_up(&mut self) -> bool {
        self.turns.as_mut().is_none_or(Turns::wind_up)
    }

    /// Whether the tasks take turns, and those with sensors of their own have all retired.
    pub(crate) fn have_samples_ended(&self) -> bool {
        self.turns.as_ref().is_some_and(Turns::have_samples_ended)
    }

    /// Whether a first result has come from each task that this one cannot do without.
    #[inline]
    pub(crate) fn has_started(&mut self) -> bool {
        self.takes_turns() || self.inboxes.iter_mut().all(Inbox::has_started)
    }

    /// Keeps every result so far from being read again.
    pub(crate) fn withdraw(&mut self) {
        self.epoch = self.epochs.get(self.task).map_or(0, |epoch| epoch.fetch_add(1, AcqRel) + 1);
        for message in [&mut self.sent, &mut self.draft] {
            message.stamp = None;
            message.values.fill(0.0);
        }
    }

    /// [`Machine::begin`], and then the other tasks' results into the row of inputs. A new one is taken only if
    /// `may_take` says so, once it has come.
    ///
    /// Where actuators are driven, a task whose readers have had its safe values starts again from rest, and they
    /// pass over its results until it has. So no command jumps.
    #[inline]
    pub(crate) fn begin(
        &mut self,
        machine: &mut Machine,
        moment: Moment,
        may_take: impl Fn() -> bool,
    ) -> Result<Begun, Halt> {
        if self.is_alone() {
            return machine.begin(moment);
        }
        let epoch = self.epochs[self.task].load(Acquire);
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            machine.interrupt(machine.motion());
        }
        let now_ns;
        (self.sampled_ns, now_ns) =
            self.turns.as_ref().map_or((moment.due_ns, moment.now_ns), |turns| turns.times(moment.time_ns));
        let begun = machine.begin(moment).and_then(|begun| {
            Ok(Begun { stale: begun.stale.or(self.read(machine, now_ns, may_take)?), ..begun })
        });
        self.turns.iter_mut().for_each(|turns| turns.begin(self.sampled_ns));
        begun
    }

    /// Gives an input that the tick needs and has no result for.
    #[inline]
    fn read(
        &mut self,
        machine: &mut Machine,
        now_ns: u64,
        may_take: impl Fn() -> bool,
    ) -> Result<Option<usize>, Halt> {
        let (drives, mut lacking) = (machine.restarts_from_rest(), None);
        if drives && self.task == 0 && machine.is_at_rest() {
            self.epochs[1..].iter().for_each(|epoch| _ = epoch.fetch_add(1, AcqRel));
        }
        for inbox in &mut self.inboxes {
            let epoch = &self.epochs[inbox.from];
            match inbox.read(machine.input_mut(), now_ns, epoch, &may_take) {
                Reading::Result { .. } => continue,
                Reading::Expired if inbox.on_stale() == OnStaleResult::Stop => {
                    return Err(machine.halt(Halt::StaleResult(inbox.from)));
                }
                Reading::Expired if drives && inbox.from > self.task => _ = epoch.fetch_add(1, AcqRel),
                Reading::Expired | Reading::Withdrawn | Reading::Absent => {}
            }
            lacking = lacking.or(inbox.needed);
        }
        Ok(lacking)
    }

    /// Hands on what the tick of this number gave. A held output is no new result, so the last one goes on ageing.
    #[inline]
    pub(crate) fn conclude(&mut self, output: &[f32], tick: u64, command: Command) {
        if self.outboxes.is_empty() || command == Command::Held {
            return;
        }
        let stamp = Stamp { tick, sampled_ns: self.sampled_ns, epoch: self.epoch };
        self.draft.stamp = (command != Command::Safe).then_some(stamp);
        self.draft.pack(&self.given, output);
        self.drafted_ns = Some(self.sampled_ns);
        self.publish();
    }

    /// The results that the last tick was the first to read, each with its task.
    #[inline]
    pub(crate) fn newly_read(&self) -> impl Iterator<Item = (usize, Stamp)> {
        self.inboxes.iter().filter_map(|inbox| Some((inbox.from, inbox.newly_read?)))
    }

    /// How often the result of task `from` has gone stale here.
    pub(crate) fn stalls(&self, from: usize) -> u64 {
        self.inboxes.iter().filter(|inbox| inbox.from == from).map(|inbox| inbox.stalls).sum()
    }

    /// The tensors that [`save`](Self::save) writes, in its order.
    pub(crate) fn saved(&self) -> Vec<Tensor> {
        let numbers = (!self.is_alone())
            .then(|| Tensor::new(format!("task/{}", self.name), Dtype::I64, &[SAVED_NUMBERS]));
        let results = ["sent", "unsent"].into_iter().flat_map(|kind| {
            self.given
                .iter()
                .map(move |port| Tensor::new(format!("{kind}/{}", port.name), port.dtype, &port.shape))
        });
        numbers.into_iter().chain(results).collect()
    }

    /// Writes the task's own `counts`, and the results that are on their way, so that a repeatable run goes on as if
    /// it had not stopped. It writes as much as `words` has room for.
    pub(crate) fn save(&self, counts: [u64; 3], words: &mut [f32]) {
        let (sent, draft) = (self.sent.stamp, self.draft.stamp);
        let times = [
            self.turns.as_ref().and_then(Turns::saved_ns),
            sent.map(|stamp| stamp.tick),
            sent.map(|stamp| stamp.sampled_ns),
            draft.map(|stamp| stamp.tick),
            self.drafted_ns,
        ];
        // Zero stands for none, as it does wherever a store has dropped the loop's own tensors.
        let times = times.map(|n| n.filter(|_| self.takes_turns()).map_or(0, |n| n.wrapping_add(1)));
        let numbers = [&counts[..], &times].into_iter().flat_map(bytemuck::cast_slice::<u64, f32>);
        let saved = numbers.chain(&self.sent.values).chain(&self.draft.values);
        words.iter_mut().zip(saved).for_each(|(word, value)| *word = *value);
    }

    /// The reverse of [`save`](Self::save), which gives the counts back.
    pub(crate) fn restore(&mut self, words: &[f32]) -> [u64; 3] {
        let (numbers, results) = words.split_at(2 * SAVED_NUMBERS);
        let numbers: [u64; SAVED_NUMBERS] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(numbers));
        let [tick, streak, reach, times @ ..] = numbers;
        let [turns_ns, sent_tick, sent_ns, draft_tick, drafted_ns] = times.map(|n| n.checked_sub(1));
        let stamp = |(tick, sampled_ns)| Stamp { tick, sampled_ns, epoch: 0 };
        (self.sent.stamp, self.draft.stamp) =
            (sent_tick.zip(sent_ns).map(stamp), draft_tick.zip(drafted_ns).map(stamp));
        self.drafted_ns = drafted_ns;
        let values = self.sent.values.iter_mut().chain(&mut self.draft.values);
        values.zip(results).for_each(|(value, word)| *value = *word);
        self.turns.iter_mut().zip(turns_ns).for_each(|(turns, time_ns)| turns.resume(time_ns));
        self.publish_sent();
        [tick, streak, reach]
    }
}
