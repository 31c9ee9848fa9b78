//! Sends each message straight back: the baseline of `tests/interop/round_trip.py`.
//!
//! `echo ros2` copies `/echo_in` to `/echo_out`, and `echo zenoh ADDRESS` copies `echo/in` to `echo/out`. `echo can FOLDER`
//! copies frames from the simulated bus `echo_in` there to `echo_out`.

use std::error::Error;
use std::io::Read;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use ros2_client::dds::rustdds::policy::Reliability;
use ros2_client::dds::rustdds::{
    self, CDRDeserializerAdapter, DomainParticipant, QosPolicyBuilder, TopicKind,
};
use socket2::{Domain, SockAddr, Socket, Type};
use tickwell_net::session::{self, Options, Role};
use zenoh::Wait;

type Result = std::result::Result<(), Box<dyn Error + Send + Sync>>;

/// A bridge's.
const PRIORITY: i32 = 68;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn on_dds() -> Result {
    let (participant, lossy) = (DomainParticipant::new(0)?, QosPolicyBuilder::new().best_effort().build());
    let max_blocking_time = rustdds::Duration::from_millis(100);
    let reliable = QosPolicyBuilder::new().reliability(Reliability::Reliable { max_blocking_time }).build();
    let topic = |name: &str, qos| {
        participant.create_topic(name.into(), "std_msgs::msg::dds_::Float64_".into(), qos, TopicKind::NoKey)
    };
    let (subscriber, publisher) =
        (participant.create_subscriber(&lossy)?, participant.create_publisher(&reliable)?);
    let reader = subscriber.create_simple_datareader_no_key::<f64, CDRDeserializerAdapter<f64>>(
        &topic("rt/echo_in", &lossy)?,
        None,
    )?;
    let writer = publisher.create_datawriter_no_key_cdr::<f64>(&topic("rt/echo_out", &reliable)?, None)?;
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        reader.set_waker(Some(waker.clone()));
        while let Some(message) = reader.try_take_one()? {
            writer.write(message.sample, None)?;
        }
        reader.drain_read_notifications();
        thread::park();
    }
}

fn on_zenoh(address: String) -> Result {
    let session =
        session::open(Options { connect: vec![address], ..Options::default() }.config(Role::Client)?)?;
    let publisher = session.declare_publisher("echo/out").express(true).wait()?;
    let echo = move |sample: zenoh::sample::Sample| _ = publisher.put(sample.payload().clone()).wait();
    session.declare_subscriber("echo/in").callback(echo).background().wait()?;
    thread::sleep(Duration::MAX);
    Ok(())
}

fn on_can(folder: String) -> Result {
    let connect = |name| {
        let socket = Socket::new(Domain::UNIX, Type::SEQPACKET, None)?;
        socket.connect(&SockAddr::unix(format!("{folder}/{name}"))?).map(|()| socket)
    };
    let (mut from, to, mut frame) = (connect("echo_in")?, connect("echo_out")?, [0; libc::CANFD_MTU]);
    while let len @ 1.. = from.read(&mut frame)? {
        to.send(&frame[..len])?;
    }
    Ok(())
}

fn main() -> Result {
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority: PRIORITY }) };
    match (std::env::args().nth(1).as_deref(), std::env::args().nth(2)) {
        (Some("ros2"), None) => on_dds(),
        (Some("zenoh"), Some(address)) => on_zenoh(address),
        (Some("can"), Some(folder)) => on_can(folder),
        _ => Err("usage: echo ros2 | echo zenoh ADDRESS | echo can FOLDER".into()),
    }
}
