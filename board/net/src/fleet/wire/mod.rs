//! The fleet's messages, and why each can be believed.
//!
//! | Threat | Defence |
//! |---|---|
//! | A stranger, or a stolen board, commands a board | The fleet's key signs each request, and no board has it |
//! | A roll call is replayed | It reads nothing. A report takes an inquiry, which has all of a command's defences |
//! | A command is turned on another board | The signature covers the board's [`Address`] |
//! | It is replayed, or held back | It names a recent moment on the board's own clock, and is obeyed once |
//! | The same, after a reboot | The address holds a number that is drawn at each start |
//! | An answer is forged, or an old one replayed | It is sealed with the board's secret, to that one request |
//! | The router reads along | Commands and answers are encrypted with that secret |

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::digest::{Context, SHA256};
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tickwell_firmware::hex;
use tickwell_firmware::net::{BoardKey, MAC, check_name};
use tickwell_firmware::serial::Request;
use tickwell_firmware::update::{PublicKey, SecretKey};

/// How long a moment on a board's clock is good for.
pub(super) const LIFETIME: Duration = Duration::from_secs(30);
/// The longest message that either end takes.
pub(super) const MESSAGE_BYTES: usize = 4 << 20;
const CONTEXT: &[u8] = b"tickwell fleet 1";
// A message's first byte.
const ROLL_CALL: u8 = 1;
const COMMAND: u8 = 2;
const ANSWER: u8 = 3;
const INQUIRY: u8 = 4;

/// Random, and so different for each message.
pub(super) type Salt = [u8; 16];

pub(super) fn salt() -> Salt {
    generate(&SystemRandom::new()).expect("the kernel has random bytes").expose()
}

/// The Zenoh key under which a fleet's boards are.
pub(super) fn root(fleet: PublicKey) -> String {
    format!("tickwell/fleet/{}", fleet.short())
}

/// One start of one board's agent. It displays as the end of its Zenoh key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub(super) name: String,
    pub(super) instance: String,
}

impl Address {
    pub(super) fn new(name: String) -> Self {
        Self { name, instance: hex(&salt()) }
    }

    /// From a key that an answer came under.
    pub(super) fn parse(key: &str) -> Option<Self> {
        let (rest, instance) = key.rsplit_once('/')?;
        let name = check_name(rest.rsplit_once('/')?.1).ok().filter(|name| !name.contains(MAC))?;
        is_hex(instance, 32).then(|| Self { name, instance: instance.into() })
    }

    /// Whether a board that was enrolled as `enrolled` may go by this name.
    fn suits(&self, enrolled: &str) -> bool {
        enrolled.split_once(MAC).map_or(self.name == enrolled, |(start, end)| {
            self.name
                .strip_prefix(start)
                .and_then(|rest| rest.strip_suffix(end))
                .is_some_and(|mac| is_hex(mac, 12))
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name, self.instance)
    }
}

fn is_hex(text: &str, len: usize) -> bool {
    text.len() == len && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The head of a command.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Command {
    /// Requests that go on from each other, as the parts of an upload do, name the same one.
    pub(super) conversation: Option<String>,
    /// With none, the conversation ends.
    pub(super) request: Option<Request>,
}

/// The head of an answer.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Answer<T> {
    /// The time since the agent started, for the next command to name.
    pub(super) clock_ms: u64,
    pub(super) outcome: Result<T, String>,
}

/// Each message has a key of its own, so the nonce can be 0.
fn cipher(secret: &str, kind: u8, salt: &Salt) -> (LessSafeKey, Nonce) {
    let key =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), &[&[kind], &salt[..]].concat());
    let key = UnboundKey::new(&CHACHA20_POLY1305, key.as_ref()).expect("both have 32 bytes");
    (LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12]))
}

fn seal((key, nonce): (LessSafeKey, Nonce), about: &[u8], head: &impl Serialize, body: &[u8]) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(head).expect("a head has only text for keys");
    bytes.push(b'\n');
    bytes.extend_from_slice(body);
    key.seal_in_place_append_tag(nonce, Aad::from(about), &mut bytes)
        .expect("it is far below the cipher's limit");
    bytes
}

fn unseal<T: DeserializeOwned>(
    (key, nonce): (LessSafeKey, Nonce),
    about: &[u8],
    sealed: &[u8],
) -> Option<(T, Vec<u8>)> {
    let mut bytes = sealed.to_vec();
    let plain = key.open_in_place(nonce, Aad::from(about), &mut bytes).ok()?;
    let (head, body) = plain.split_at(plain.iter().position(|&byte| byte == b'\n')? + 1);
    Some((serde_json::from_slice(head).ok()?, body.into()))
}

/// What is signed. A roll call is addressed to nobody.
fn signed(to: Option<&Address>, message: &[u8]) -> Vec<u8> {
    let mut hash = Context::new(&SHA256);
    hash.update(format!("{}\n", to.map(Address::to_string).unwrap_or_default()).as_bytes());
    hash.update(message);
    [CONTEXT, hash.finish().as_ref()].concat()
}

fn sign(key: &SecretKey, to: Option<&Address>, mut message: Vec<u8>) -> Vec<u8> {
    message.extend(key.sign(&signed(to, &message)));
    message
}

/// Asks every board that hears it for a [`Ticket`].
pub(super) fn roll_call(key: &SecretKey, salt: &Salt) -> Vec<u8> {
    sign(key, None, [&[ROLL_CALL], &salt[..]].concat())
}

/// What the operator needs to command a board. Each answer renews it.
#[derive(Clone, Debug)]
pub(super) struct Ticket {
    pub(super) address: Address,
    enrolled: String,
    clock_ms: u64,
}

impl Ticket {
    pub(super) fn command(&self, key: &SecretKey, salt: &Salt, head: &Command, body: &[u8]) -> Vec<u8> {
        let sealed = seal(cipher(&key.secret_for(&self.enrolled), COMMAND, salt), &[], head, body);
        self.message(key, COMMAND, salt, &sealed)
    }

    /// Asks the board for its report, within `patience`.
    pub(super) fn inquiry(&self, key: &SecretKey, salt: &Salt, patience: Duration) -> Vec<u8> {
        self.message(key, INQUIRY, salt, &(patience.min(LIFETIME / 2).as_millis() as u16).to_le_bytes())
    }

    fn message(&self, key: &SecretKey, kind: u8, salt: &Salt, rest: &[u8]) -> Vec<u8> {
        sign(key, Some(&self.address), [&[kind], &salt[..], &self.clock_ms.to_le_bytes(), rest].concat())
    }
}

/// An answer's new ticket, its head or the board's refusal, and its body.
pub(super) type Opened<T> = (Ticket, Result<T, String>, Vec<u8>);

/// Opens what came from `address`, if that board made it in answer to the request with the salt `asked`.
pub(super) fn open_answer<T: DeserializeOwned>(
    key: &SecretKey,
    address: Address,
    asked: &Salt,
    message: &[u8],
) -> Option<Opened<T>> {
    let (salt, rest) = message.strip_prefix(&[ANSWER])?.split_first_chunk()?;
    let (&len, rest) = rest.split_first()?;
    let (enrolled, sealed) = rest.split_at_checked(len.into())?;
    let enrolled = str::from_utf8(enrolled).ok().filter(|enrolled| address.suits(enrolled))?;
    let about = [asked, address.to_string().as_bytes()].concat();
    let (Answer { clock_ms, outcome }, body) =
        unseal(cipher(&key.secret_for(enrolled), ANSWER, salt), &about, sealed)?;
    Some((Ticket { address, enrolled: enrolled.into(), clock_ms }, outcome, body))
}

/// A board's end.
#[derive(Clone)]
pub(super) struct Identity {
    pub(super) key: BoardKey,
    pub(super) address: Address,
}

/// The moment and the salt of each command or inquiry that was obeyed, for as long as that moment is good.
#[derive(Default)]
pub(super) struct Obeyed(BTreeSet<(u64, Salt)>);

pub(super) fn is_command(message: &[u8]) -> bool {
    message.first() == Some(&COMMAND)
}

impl Identity {
    /// The salt and the rest of a message of this kind that the fleet's key has signed.
    fn verify<'a>(&self, kind: u8, to: Option<&Address>, message: &'a [u8]) -> Option<(&'a Salt, &'a [u8])> {
        let (message, signature) = message.split_last_chunk()?;
        let parts = message.strip_prefix(&[kind])?.split_first_chunk();
        parts.filter(|_| self.key.fleet.verifies(&signed(to, message), signature))
    }

    pub(super) fn open_roll_call(&self, message: &[u8]) -> Option<Salt> {
        self.verify(ROLL_CALL, None, message).map(|(salt, _)| *salt)
    }

    /// As [`Self::verify`], for a message to this board that is to be obeyed now, at `clock_ms`. Or says why it is not.
    fn admit<'a>(
        &self,
        kind: u8,
        message: &'a [u8],
        clock_ms: u64,
        Obeyed(obeyed): &mut Obeyed,
    ) -> Result<(&'a Salt, &'a [u8]), &'static str> {
        let verified = self.verify(kind, Some(&self.address), message);
        let (salt, (moment, rest)) = verified
            .and_then(|(salt, rest)| Some((salt, rest.split_first_chunk()?)))
            .ok_or("the fleet's key has not signed it for this board")?;
        let (moment, oldest) =
            (u64::from_le_bytes(*moment), clock_ms.saturating_sub(LIFETIME.as_millis() as u64));
        *obeyed = obeyed.split_off(&(oldest, [0; 16]));
        if !(oldest..=clock_ms).contains(&moment) {
            return Err("it is out of date");
        }
        if !obeyed.insert((moment, *salt)) {
            return Err("it has been obeyed once already");
        }
        Ok((salt, rest))
    }

    /// Gives its salt and its patience.
    pub(super) fn open_inquiry(
        &self,
        message: &[u8],
        clock_ms: u64,
        obeyed: &mut Obeyed,
    ) -> Option<(Salt, Duration)> {
        let (salt, rest) = self.admit(INQUIRY, message, clock_ms, obeyed).ok()?;
        Some((*salt, Duration::from_millis(u16::from_le_bytes(*rest.first_chunk()?).into())))
    }

    pub(super) fn open_command(
        &self,
        message: &[u8],
        clock_ms: u64,
        obeyed: &mut Obeyed,
    ) -> Result<(Salt, Command, Vec<u8>), &'static str> {
        let (salt, sealed) = self.admit(COMMAND, message, clock_ms, obeyed)?;
        let (head, body) = unseal(cipher(&self.key.secret, COMMAND, salt), &[], sealed)
            .ok_or("it is of a later release, or the board's key is damaged")?;
        Ok((*salt, head, body))
    }

    pub(super) fn answer<T: Serialize>(&self, asked: &Salt, head: &Answer<T>, body: &[u8]) -> Vec<u8> {
        let (salt, about) = (salt(), [asked, self.address.to_string().as_bytes()].concat());
        let (sealed, enrolled) =
            (seal(cipher(&self.key.secret, ANSWER, &salt), &about, head, body), &self.key.name);
        [&[ANSWER], &salt[..], &[enrolled.len() as u8], enrolled.as_bytes(), &sealed].concat()
    }
}

#[cfg(test)]
mod tests;
