//! One topic on DDS, as undecoded CDR, and why nothing matches it if nothing does.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;
use std::{env, fs, io};

use ros2_client::dds::rustdds::bytes::Bytes;
use ros2_client::dds::rustdds::no_key::{Decode, DeserializerAdapter, SerializerAdapter};
use ros2_client::dds::rustdds::policy::{
    DataRepresentation, Durability, History, Reliability, XCDR_DATA_REPRESENTATION, XCDR2_DATA_REPRESENTATION,
};
use ros2_client::dds::rustdds::{
    self, DomainParticipant, DomainParticipantBuilder, GUID, QosPolicies, QosPolicyBuilder, RTPSEntity,
    RepresentationIdentifier as Encoding, Timestamp, TopicKind,
};
use ros2_client::{MessageTypeName, Name};
use tickwell_board::bridge::{Ros2, Tag, now};
use tickwell_board::ros::schema::canonical;
use tickwell_bundle::text::suggest;

use crate::devices::run::{self, Absence, ROUND};
use crate::devices::{Failure, Result, refuse};

/// How often the other ends are listed again, besides whenever one comes or goes.
const SURVEY: Duration = Duration::from_millis(500);
/// Samples that may wait for the bridge.
const DEPTH: i32 = 256;

pub fn failure(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("DDS: {error}"))
}

/// Passes messages on as bytes. Those that are read get their header back, which names their encoding.
#[derive(Clone)]
pub struct Raw;

impl DeserializerAdapter<Vec<u8>> for Raw {
    type Error = Infallible;
    type Decoded = Vec<u8>;

    fn supported_encodings() -> &'static [Encoding] {
        &[Encoding::CDR_LE, Encoding::CDR_BE, Encoding::XCDR2_LE, Encoding::XCDR2_BE]
    }

    fn transform_decoded(bytes: Vec<u8>) -> Vec<u8> {
        bytes
    }
}

impl Decode<'_, Vec<u8>> for Raw {
    type Error = Infallible;

    fn decode_bytes(self, bytes: &[u8], encoding: Encoding) -> std::result::Result<Vec<u8>, Infallible> {
        Ok([&encoding.to_bytes(), &[0, 0], bytes].concat())
    }
}

impl SerializerAdapter<Bytes> for Raw {
    type Error = Infallible;

    fn output_encoding() -> Encoding {
        Encoding::CDR_LE
    }

    fn to_bytes(bytes: &Bytes) -> std::result::Result<Bytes, Infallible> {
        Ok(bytes.clone())
    }
}

pub struct Topic {
    /// As ROS spells it, from the root.
    name: String,
    /// As DDS spells it.
    kind: String,
    is_reliable: Option<bool>,
    domain: Option<u32>,
}

impl Topic {
    pub fn new(keys: &Ros2) -> Result<Self> {
        let name = format!("/{}", keys.topic.strip_prefix('/').unwrap_or(&keys.topic));
        if Name::parse(&name).is_err() || name.contains(['~', '{']) || !name.is_ascii() {
            refuse!(
                "topic",
                "`{}` is no topic; write letters, digits and `_` between slashes, as in /imu/data",
                keys.topic
            );
        }
        let kind = canonical(&keys.kind);
        let Some((package, kind)) =
            kind.split_once('/').filter(|parts| !parts.0.is_empty() && !parts.1.contains('/'))
        else {
            refuse!("type", "`type` needs its package too, as in sensor_msgs/msg/Imu");
        };
        let kind = MessageTypeName::new(package, kind).dds_msg_type();
        Ok(Self { name, kind, is_reliable: keys.is_reliable, domain: keys.domain })
    }

    fn domain(&self) -> Result<u16> {
        let text = env::var("ROS_DOMAIN_ID").unwrap_or_default();
        let domain = self.domain.or(if text.is_empty() { Some(0) } else { text.trim().parse().ok() });
        let domain = domain.filter(|&domain| domain <= 232).map(|domain| domain as u16);
        domain.ok_or_else(|| {
            Failure("", format!("ROS_DOMAIN_ID is `{text}`; set it to a number from 0 to 232"))
        })
    }
}

/// Another participant's reader or writer.
struct End {
    guid: GUID,
    topic: String,
    kind: String,
    qos: QosPolicies,
}

/// This process's part in the domain, and what it knows of the others.
pub struct Member<'a> {
    topic: &'a Topic,
    pub participant: DomainParticipant,
    pub qos: QosPolicies,
    is_publisher: bool,
    /// Those at the other end that it can talk to.
    pub matched: Vec<GUID>,
    pub next_survey: Duration,
    absence: Absence,
    addresses: Option<String>,
}

/// Changes when this machine's addresses do.
fn addresses() -> Option<String> {
    fs::read_to_string("/proc/self/net/fib_trie").ok()
}

impl<'a> Member<'a> {
    pub fn join(
        topic: &'a Topic,
        is_publisher: bool,
        qos: QosPolicyBuilder,
    ) -> Result<(Self, rustdds::Topic)> {
        // These defaults match every other end, whether it is reliable or not.
        let reliability = match topic.is_reliable.unwrap_or(is_publisher) {
            true => Reliability::Reliable { max_blocking_time: rustdds::Duration::from_millis(100) },
            false => Reliability::BestEffort,
        };
        let (mut qos, addresses) =
            (qos.reliability(reliability).durability(Durability::Volatile).build(), addresses());
        if !is_publisher {
            let value = vec![XCDR_DATA_REPRESENTATION, XCDR2_DATA_REPRESENTATION];
            qos = qos.with_data_representation(DataRepresentation { value });
        }
        let mut builder = DomainParticipantBuilder::new(topic.domain()?);
        let is_set =
            |name, values: &[&str]| env::var(name).is_ok_and(|value| values.contains(&value.as_str()));
        if is_set("ROS_LOCALHOST_ONLY", &["1"])
            || is_set("ROS_AUTOMATIC_DISCOVERY_RANGE", &["LOCALHOST", "OFF"])
        {
            builder = builder.with_only_networks([Ipv4Addr::LOCALHOST]);
        }
        let participant = builder.build().map_err(failure)?;
        let own =
            participant.create_topic(format!("rt{}", topic.name), topic.kind.clone(), &qos, TopicKind::NoKey);
        let (matched, next_survey, absence) = (Vec::new(), Duration::ZERO, Absence::new());
        Ok((
            Self { topic, participant, qos, is_publisher, matched, next_survey, absence, addresses },
            own.map_err(failure)?,
        ))
    }

    /// The readers if this publishes, and else the writers, on all of ROS's topics.
    fn others(&self) -> Vec<End> {
        let end = |guid, topic: &String, kind: &String, qos| {
            Some(End { guid, topic: format!("/{}", topic.strip_prefix("rt/")?), kind: kind.clone(), qos })
        };
        if self.is_publisher {
            let readers =
                self.participant.discovered_readers().into_iter().map(|it| it.subscription_topic_data);
            readers.filter_map(|it| end(it.key(), it.topic_name(), it.type_name(), it.qos())).collect()
        } else {
            let writers =
                self.participant.discovered_writers().into_iter().map(|it| it.publication_topic_data);
            writers.filter_map(|it| end(it.key, &it.topic_name, &it.type_name, it.qos())).collect()
        }
    }

    /// What keeps this from talking to another end on its topic.
    fn mismatch(&self, other: &End) -> Option<String> {
        // The library itself would match them whatever their types.
        if other.kind != self.topic.kind {
            let kind = other.kind.replace("::dds_::", "/").replace("::", "/");
            return Some(format!(
                "has the type {}; give that as `type`",
                kind.trim_end_matches('_').escape_debug()
            ));
        }
        let (offered, asked) =
            if self.is_publisher { (&self.qos, &other.qos) } else { (&other.qos, &self.qos) };
        Some(match format!("{:?}", offered.compliance_failure_wrt(asked)?).to_lowercase().as_str() {
            "reliability" => "differs in its reliability; leave `qos` out".into(),
            policy => format!("needs another {policy} than ROS's default; change its QoS"),
        })
    }

    pub fn survey(&mut self) -> io::Result<()> {
        self.next_survey = now() + SURVEY;
        let (all, name, domain) = (self.others(), &self.topic.name, self.participant.domain_id());
        let own = || all.iter().filter(|other| other.topic == *name);
        self.matched = own().filter(|other| self.mismatch(other).is_none()).map(|other| other.guid).collect();
        // A participant announces only the addresses that it started with, and DHCP may be later than that.
        if self.matched.is_empty() && addresses() != self.addresses {
            return Err(io::Error::other("this machine's addresses have changed"));
        }
        let (role, mismatch) = (
            ["publisher", "subscriber"][usize::from(self.is_publisher)],
            own().find_map(|it| self.mismatch(it)),
        );
        // An id starts with its library's number.
        let is_like_ours = |guid: GUID| guid.to_bytes()[..2] == self.participant.guid().to_bytes()[..2];
        self.absence.update(!self.matched.is_empty(), || match mismatch {
            Some(why) => format!("matches nothing: the {role} on {name} {why}"),
            // The app's other devices are there in any domain.
            None if all.iter().all(|it| is_like_ours(it.guid)) => {
                format!("finds no {role} on {name} in domain {domain}; check ROS_DOMAIN_ID, the topic's name and the network")
            }
            None => {
                let names: std::collections::BTreeSet<_> = all.iter().map(|it| it.topic.escape_debug().to_string()).collect();
                let help = suggest(name, "topics that have one", names.iter().map(String::as_str));
                format!("finds no {role} on {name} in domain {domain}; {help}")
            }
        });
        Ok(())
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Gives each message to `take` with its arrival, or only the newest of those that wait, until the run ends.
pub fn subscribe(topic: &Topic, only_newest: bool, take: &mut dyn FnMut(&[u8], Duration)) -> Result {
    let history = History::KeepLast { depth: if only_newest { 2 } else { DEPTH } };
    let (mut member, own) = Member::join(topic, false, QosPolicyBuilder::new().history(history))?;
    let subscriber = member.participant.create_subscriber(&member.qos).map_err(failure)?;
    let reader = subscriber.create_simple_datareader_no_key::<Vec<u8>, Raw>(&own, None).map_err(failure)?;
    let (waker, mut strangers) = (Waker::from(Arc::new(Unpark(thread::current()))), Vec::new());
    run::tell(Tag::Ready, "");
    while run::goes_on() {
        if now() >= member.next_survey {
            member.survey()?;
            strangers.clear();
        }
        reader.set_waker(Some(waker.clone()));
        let mut taken = reader.try_take_one_with(Raw);
        while only_newest && let Ok(Some(newer)) = reader.try_take_one_with(Raw) {
            taken = Ok(Some(newer));
        }
        match taken {
            Ok(Some(message)) => {
                let writer = message.writer_guid;
                if !member.matched.contains(&writer) && !strangers.contains(&writer) {
                    member.survey()?;
                    strangers.push(writer);
                }
                let waited = Timestamp::now().duration_since(message.receive_instant).to_nanoseconds();
                if member.matched.contains(&writer) {
                    take(&message.sample, now().saturating_sub(Duration::from_nanos(waited.max(0) as u64)));
                }
            }
            Ok(None) => {
                reader.drain_read_notifications();
                thread::park_timeout(ROUND);
            }
            Err(_) => _ = run::tell(Tag::Malformed, "a message that is not plain CDR"),
        }
    }
    Ok(())
}
