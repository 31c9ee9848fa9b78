//! An actuator's end of a topic.
//!
//! The library keeps every message that a reliable subscriber has not acknowledged, whatever the history's depth, and
//! would send it all after a cut. So a writer that holds a message for longer than the timeout is replaced.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use ros2_client::dds::rustdds::bytes::Bytes;
use ros2_client::dds::rustdds::no_key::DataWriter;
use ros2_client::dds::rustdds::policy::{History, ResourceLimits};
use ros2_client::dds::rustdds::{self, QosPolicyBuilder, StatusEvented, Timestamp};
use tickwell_board::bridge::{Tag, now, scalars};

use super::dds::{Member, Raw, Topic, failure};
use super::template::Template;
use crate::devices::Result;
use crate::devices::actuator::{FLUSH_PATIENCE, Outlet};
use crate::devices::run::{ROUND, tell};

/// The room for messages that are not acknowledged.
const UNACKNOWLEDGED_BYTES: usize = 64 << 20;
/// What the library keeps for each besides its bytes.
const OVERHEAD_BYTES: usize = 256;
/// A subscriber may take this long to acknowledge, however short the timeout is.
const LEAST_PATIENCE: Duration = Duration::from_millis(200);
/// How long the subscribers have to find a new writer before it is used.
const HANDOVER: Duration = Duration::from_millis(200);
/// So many writers in a row outlast the lease of a subscriber that has died.
const USUAL_WRITERS: u64 = 100;

type Writer = Rc<DataWriter<Bytes, Raw>>;

/// What the writer waits for.
enum Wait {
    /// A round to pass, in which the writer that it has replaced sends its last message.
    Pause { _predecessor: Option<Writer> },
    /// Every subscriber's acknowledgement of all that had been written when the wait began.
    Receipt(Pin<Box<dyn Future<Output = ()>>>),
    /// This one to take its place.
    Successor(Writer),
}

pub struct Publisher<'a> {
    wait: Wait,
    waits_since: Duration,
    patience: Duration,
    /// How many writers have been replaced since the last receipt.
    replaced: u64,
    writer: Writer,
    topic: rustdds::Topic,
    member: Member<'a>,
    template: Template,
}

impl<'a> Publisher<'a> {
    pub fn open(topic: &'a Topic, template: Template, timeout: Duration) -> Result<Self> {
        let max_samples = (UNACKNOWLEDGED_BYTES / (template.len() + OVERHEAD_BYTES)).max(2) as i32;
        let limits = ResourceLimits { max_samples, max_instances: 1, max_samples_per_instance: max_samples };
        let qos = QosPolicyBuilder::new().history(History::KeepLast { depth: 1 }).resource_limits(limits);
        let (member, topic) = Member::join(topic, true, qos)?;
        let publisher = member.participant.create_publisher(&member.qos).map_err(failure)?;
        let writer = Rc::new(publisher.create_datawriter_no_key(&topic, None).map_err(failure)?);
        let patience = timeout.max(LEAST_PATIENCE);
        Ok(Self {
            wait: Wait::Pause { _predecessor: None },
            waits_since: now(),
            patience,
            replaced: 0,
            writer,
            topic,
            member,
            template,
        })
    }

    fn drop_backlog(&mut self) -> io::Result<()> {
        let waited = now() - self.waits_since;
        self.wait = match &mut self.wait {
            Wait::Pause { .. } if waited >= ROUND => {
                let writer = self.writer.clone();
                Wait::Receipt(Box::pin(async move { _ = writer.async_wait_for_acknowledgments().await }))
            }
            Wait::Receipt(receipt) => match receipt.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                ready if ready.is_ready() => {
                    self.replaced = 0;
                    Wait::Pause { _predecessor: None }
                }
                _ if waited <= self.patience => return Ok(()),
                _ => {
                    let next = self.writer.publisher().create_datawriter_no_key(&self.topic, None);
                    Wait::Successor(Rc::new(next.map_err(failure)?))
                }
            },
            Wait::Successor(next) if waited >= HANDOVER => {
                self.replaced += 1;
                if self.replaced == USUAL_WRITERS {
                    tell(
                        Tag::Warning,
                        "has a reliable subscriber that acknowledges nothing; check its network and firewall",
                    );
                }
                Wait::Pause { _predecessor: Some(std::mem::replace(&mut self.writer, next.clone())) }
            }
            _ => return Ok(()),
        };
        self.waits_since = now();
        Ok(())
    }
}

impl Outlet for Publisher<'_> {
    fn publish(&mut self, body: &[u8]) -> io::Result<()> {
        let message = self.template.fill(&scalars(body).collect::<Vec<_>>());
        self.writer.write(message.into(), Some(Timestamp::now())).map_err(failure)
    }

    fn has_listener(&mut self) -> io::Result<bool> {
        self.drop_backlog()?;
        if std::iter::from_fn(|| self.writer.try_recv_status()).count() > 0
            || now() >= self.member.next_survey
        {
            self.member.survey()?;
        }
        Ok(!self.member.matched.is_empty())
    }

    fn flush(&mut self) -> io::Result<bool> {
        // Nothing tells when a best-effort message has left the library's thread.
        thread::sleep(ROUND);
        let is_acknowledged = self.writer.wait_for_acknowledgments(FLUSH_PATIENCE).map_err(failure)?;
        Ok(is_acknowledged && !self.member.matched.is_empty())
    }
}
