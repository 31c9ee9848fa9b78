//! `kind = "zenoh"`. Payloads pass through as they are, since the run reads and writes a link's formats itself.

use std::io;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use tickwell_board::bridge::{Setup, Side, Tag, Zenoh, now};
use zenoh::key_expr::KeyExpr;
use zenoh::liveliness::LivelinessToken;
use zenoh::matching::MatchingStatus;
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};
use zenoh::{Config, Session, Wait};

use super::actuator::{self, FLUSH_PATIENCE, Outlet};
use super::run::{self, Absence, ROUND};
use super::{Failure, Result, Serve, refuse};
use crate::session::{self, Options, Role, Tls, failure};
use crate::tcp;

/// Far more than a line or a frame may have.
const PAYLOAD_BYTES: usize = 16 << 20;
/// As often as any other device is opened again.
const RETRY: &str = "{ period_init_ms: 100, period_max_ms: 100, period_increase_factor: 1 }";
/// In Zenoh's lease of 10 s. Only sending shows that a link is cut, and a sensor sends nothing else.
const KEEP_ALIVES: &str = "100";
/// How long a device that listens may stay after its run, for the actuators that connect to it.
const LINGER: Duration = Duration::from_secs(1);

pub fn check<'a>(keys: &'a Zenoh, setup: &'a Setup) -> Result<Serve<'a>> {
    let Ok(key) = KeyExpr::try_from(keys.key.clone()) else {
        refuse!("key", "`{}` is no Zenoh key; write words between slashes, such as robot/imu", keys.key);
    };
    if key.is_wild() && matches!(setup.side, Side::Actuator { .. }) {
        refuse!("key", "`{key}` would send commands to every key that it matches; name one");
    }
    for (name, addresses) in [("connect", &keys.connect), ("listen", &keys.listen)] {
        for address in addresses {
            tickwell_firmware::net::check_endpoint(address).map_err(|why| Failure(name, why))?;
        }
    }
    let [ca, cert, secret] = keys.tls.clone().map(|path| path.map(PathBuf::from));
    let tls = Tls { ca, cert, key: secret };
    tls.check(&keys.connect, &keys.listen).map_err(|why| Failure("", why.into()))?;
    Ok(Box::new(move |channel| {
        // TCP would deliver all that it held during a cut, as if it were new.
        if let Some(ns) = keys.life_ns {
            tcp::give_up_after(Duration::from_nanos(ns));
        }
        let link = Link::open(Options { connect: keys.connect.clone(), listen: keys.listen.clone(), tls })?;
        match setup.side {
            Side::Sensor => subscribe(link, &key),
            Side::Actuator { timeout_ns, .. } => {
                let (was_unheard, absence) = (Arc::default(), Absence::new());
                let mut outlet = Publishing { link, key, publisher: None, was_unheard, absence };
                let served = actuator::serve(channel, &mut outlet, timeout_ns);
                outlet.link.close();
                served
            }
        }
    }))
}

/// A session that may still wait for its router.
struct Link {
    opening: Receiver<io::Result<Session>>,
    session: Option<Session>,
    config: Config,
    role: Role,
    addresses: String,
    /// The key of the liveliness token that each actuator of this run holds.
    token_key: String,
    token: Option<LivelinessToken>,
}

/// Ends a session that is lost, and opens one. A client waits for its router on a thread.
fn begin(config: Config, role: Role, lost: Option<Session>) -> io::Result<Receiver<io::Result<Session>>> {
    let (opened, opening) = mpsc::channel();
    let open = move || {
        lost.into_iter().for_each(|session| _ = session.close().wait());
        _ = opened.send(session::open(config));
    };
    // An address that cannot be listened on is an error at the start.
    if role == Role::Client {
        std::thread::Builder::new().spawn(open)?;
    } else {
        open();
    }
    Ok(opening)
}

impl Link {
    fn open(options: Options) -> Result<Self> {
        let role = match (options.connect.is_empty(), options.listen.is_empty()) {
            (_, false) => Role::Router,
            (false, true) => Role::Client,
            (true, true) => Role::Peer,
        };
        let mut config: Config = options.config(role)?;
        for (key, value) in [
            ("connect/retry", RETRY),
            ("connect/timeout_ms", "-1"),
            ("connect/exit_on_failure", "false"),
            ("transport/link/tx/keep_alive", KEEP_ALIVES),
        ] {
            config.insert_json5(key, value).map_err(failure)?;
        }
        let opening = begin(config.clone(), role, None)?;
        let (addresses, token_key) = (options.connect.join(" or "), format!("tickwell/run/{}", parent_id()));
        Ok(Self { opening, session: None, config, role, addresses, token_key, token: None })
    }

    /// The session, if it has opened since this was last asked.
    fn newly_open(&mut self) -> io::Result<Option<&Session>> {
        // A router refuses a session's return for as long as it holds the old connection, so a new one takes over.
        if self.role == Role::Client && self.session.is_some() && !self.is_connected() {
            self.opening = begin(self.config.clone(), self.role, self.session.take())?;
        }
        Ok(self.opening.try_recv().ok().transpose()?.map(|session| &*self.session.insert(session)))
    }

    fn is_connected(&self) -> bool {
        self.role == Role::Router || self.session.as_ref().is_some_and(session::is_connected)
    }

    fn nobody(&self) -> String {
        match self.addresses.as_str() {
            "" => "has found no Zenoh router or peer; give it an address in `connect`".into(),
            addresses if addresses.contains("tls/") => format!(
                "has no Zenoh connection at {addresses}, and waits for one; if something listens there, check `tls_ca`, \
                 that its certificate names that host, and whether it asks for a `tls_cert`"
            ),
            addresses => format!("has no Zenoh connection at {addresses}, and waits for one"),
        }
    }

    /// How many of the run's actuators hold a token, if the network answers.
    fn count_actuators(&self) -> Option<usize> {
        let query = self.session.as_ref()?.liveliness().get(&self.token_key).timeout(FLUSH_PATIENCE);
        query.wait().ok()?.iter().try_fold(0, |count, reply| reply.result().is_ok().then_some(count + 1))
    }

    fn close(mut self) {
        self.token = None;
        // Other actuators' last safe values may have to pass through this end.
        let (deadline, mut is_needed) = (now() + LINGER, self.role == Role::Router);
        while is_needed && now() < deadline {
            is_needed = self.count_actuators() != Some(0);
            // Also after the last token has gone, since that news can overtake a message.
            std::thread::sleep(ROUND);
        }
        self.session.iter().for_each(|session| _ = session.close().wait());
    }
}

fn subscribe(mut link: Link, key: &KeyExpr<'static>) -> Result {
    // On Zenoh's own thread, which spares a wake-up.
    let pass_on = |sample: zenoh::sample::Sample| match sample.payload() {
        payload if payload.len() > PAYLOAD_BYTES => {
            run::tell(Tag::Malformed, &format!("a payload of over {PAYLOAD_BYTES} bytes"));
        }
        payload => run::sample(now(), &payload.to_bytes()),
    };
    let subscribe = |link: &mut Link| {
        let declare =
            |session: &Session| session.declare_subscriber(key).callback(pass_on).background().wait();
        link.newly_open()?.map_or(Ok(()), |session| declare(session).map_err(failure))
    };
    subscribe(&mut link)?;
    run::tell(Tag::Ready, "");
    let mut absence = Absence::new();
    while run::goes_on() {
        subscribe(&mut link)?;
        absence.update(link.is_connected(), || link.nobody());
        std::thread::sleep(ROUND);
    }
    link.close();
    Ok(())
}

struct Publishing {
    link: Link,
    key: KeyExpr<'static>,
    publisher: Option<Publisher<'static>>,
    /// Raised when its last subscriber leaves. The next may come within a round.
    was_unheard: Arc<AtomicBool>,
    absence: Absence,
}

impl Outlet for Publishing {
    fn publish(&mut self, body: &[u8]) -> io::Result<()> {
        self.publisher.as_ref().map_or(Ok(()), |publisher| publisher.put(body).wait().map_err(failure))
    }

    fn has_listener(&mut self) -> io::Result<bool> {
        if let Some(session) = self.link.newly_open()?.cloned() {
            let token = session.liveliness().declare_token(&self.link.token_key);
            self.link.token = Some(token.wait().map_err(failure)?);
            // A command waits for no batch, and behind no other traffic.
            let publisher =
                session.declare_publisher(self.key.clone()).express(true).priority(Priority::RealTime);
            let publisher = publisher.congestion_control(CongestionControl::Drop).wait().map_err(failure)?;
            let was_unheard = self.was_unheard.clone();
            let note = move |status: MatchingStatus| _ = was_unheard.fetch_or(!status.matching(), Relaxed);
            publisher.matching_listener().callback(note).background().wait().map_err(failure)?;
            self.publisher = Some(publisher);
        }
        self.publisher.take_if(|_| self.link.session.is_none());
        let status = self.publisher.as_ref().map(|publisher| publisher.matching_status().wait());
        let is_matched = status.transpose().map_err(failure)?.is_some_and(|status| status.matching());
        self.absence.update(is_matched, || match self.link.is_connected() {
            true => format!("has no subscriber to {}, and stays at its safe value", self.key),
            false => self.link.nobody(),
        });
        Ok(is_matched)
    }

    fn was_unheard(&mut self) -> bool {
        self.was_unheard.swap(false, Relaxed)
    }

    fn flush(&mut self) -> io::Result<bool> {
        // Nothing acknowledges a message, but a router's answer shows that the link outlived it.
        Ok(self.has_listener()? && (self.link.role != Role::Client || self.link.count_actuators().is_some()))
    }
}
