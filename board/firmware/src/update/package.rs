//! A signed update: a bundle, its self-test vectors, and the terms on which it is kept. A slot holds one too.
//!
//! Nothing but the header is parsed before the signature has been checked.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tickwell_bundle::App;
use tickwell_runtime::{Bundle, OnMismatch};

use super::area::Area;
use super::key::{PublicKey, SecretKey};
use crate::bytes::{field, hex};
use crate::error::refusal;

/// The first bytes of every update.
pub const PACKAGE_MAGIC: [u8; 8] = *b"TWUPDATE";
/// The longest update.
pub const PACKAGE_BYTES: u64 = 1 << 30;
const VERSION: u32 = 1;
const SIGNER_AT: usize = 32;
const SIGNATURE_AT: usize = 64;
const HEADER_BYTES: usize = 128;

/// What feeds an app on a board.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The sensors of its manifest.
    Sensors,
    /// The simulated IMU.
    Simulation,
    /// Nothing, since it has no input.
    Timer,
    /// Rows from the serial link.
    Link,
}

impl Source {
    /// What feeds `app`.
    pub fn of(app: &App, is_demo: bool) -> Self {
        match () {
            () if !app.devices.sensors.is_empty() => Self::Sensors,
            () if is_demo => Self::Simulation,
            () if app.inputs.is_empty() => Self::Timer,
            () => Self::Link,
        }
    }
}

/// How an app is run and judged. `docs/formats/image.md` has each key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "the manual has them")]
pub struct Terms {
    pub source: Source,
    pub on_mismatch: OnMismatch,
    pub trial_ms: u64,
    pub allowed_miss_percent: f64,
}

impl Terms {
    /// Only a trial may discard a state, since only there can that be undone.
    pub fn on_mismatch_outside_trial(&self) -> OnMismatch {
        if self.on_mismatch == OnMismatch::Reset { OnMismatch::Refuse } else { self.on_mismatch }
    }
}

/// An update whose signature is sound.
pub struct Package {
    bytes: Vec<u8>,
    digest: [u8; 32],
    terms: Terms,
    vectors: Range<usize>,
}

fn digest(bytes: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(&bytes[..SIGNATURE_AT]).chain_update(&bytes[HEADER_BYTES..]).finalize().into()
}

fn damaged(how: &str) -> io::Error {
    refusal(format!("it is damaged: {how}; get another copy"))
}

/// Where the terms, the vectors and the bundle end.
fn ends(head: &[u8]) -> io::Result<[usize; 3]> {
    if head.starts_with(b"TWBUNDLE") {
        return Err(refusal("it is an unsigned bundle; sign it with `tickwell image sign`"));
    }
    if !head.starts_with(&PACKAGE_MAGIC) {
        return Err(refusal("it is not a signed update; make one with `tickwell image sign`"));
    }
    if head.len() < HEADER_BYTES {
        return Err(damaged("it ends inside its header"));
    }
    let version = u32::from_le_bytes(field(head, 8));
    if version != VERSION {
        return Err(refusal(format!(
            "it is damaged, or has version {version}, which needs a later tickwell"
        )));
    }
    let terms = HEADER_BYTES as u64 + u64::from(u32::from_le_bytes(field(head, 12)));
    let vectors = terms.saturating_add(u64::from_le_bytes(field(head, 16)));
    match vectors.saturating_add(u64::from_le_bytes(field(head, 24))) {
        end @ ..=PACKAGE_BYTES => Ok([terms, vectors, end].map(|end| end as usize)),
        _ => Err(damaged("its header gives a length of over 1 GiB")),
    }
}

impl Package {
    /// Signs a bundle file. The same parts always give the same bytes.
    pub fn sign(key: &SecretKey, terms: Terms, vectors: &[u8], bundle: &[u8]) -> io::Result<Self> {
        let terms = serde_json::to_vec(&terms)?;
        if (HEADER_BYTES + terms.len() + vectors.len() + bundle.len()) as u64 > PACKAGE_BYTES {
            return Err(refusal("the app is over an update's limit of 1 GiB"));
        }
        let mut bytes = PACKAGE_MAGIC.to_vec();
        bytes.extend([VERSION, terms.len() as u32].into_iter().flat_map(u32::to_le_bytes));
        bytes.extend([vectors.len() as u64, bundle.len() as u64].into_iter().flat_map(u64::to_le_bytes));
        bytes.extend(key.public().0);
        bytes.resize(HEADER_BYTES, 0);
        [&terms, vectors, bundle].iter().for_each(|part| bytes.extend_from_slice(part));
        let signature = key.sign(&digest(&bytes));
        bytes[SIGNATURE_AT..HEADER_BYTES].copy_from_slice(&signature);
        Self::verify(bytes, Some(key.public()))
    }

    /// Checks an update against the key that it names, which must be `trusted` if that is given.
    pub fn verify(bytes: Vec<u8>, trusted: Option<PublicKey>) -> io::Result<Self> {
        let [terms_end, vectors_end, end] = ends(&bytes)?;
        if bytes.len() != end {
            return Err(damaged(&format!("it has {} bytes, and its header says {end}", bytes.len())));
        }
        let (signer, digest) = (PublicKey(field(&bytes, SIGNER_AT)), digest(&bytes));
        if !signer.verifies(&digest, &field(&bytes, SIGNATURE_AT)) {
            return Err(damaged("its signature does not match"));
        }
        if let Some(trusted) = trusted.filter(|&trusted| trusted != signer) {
            let (signer, trusted) = (signer.short(), trusted.short());
            return Err(refusal(format!(
                "it is signed with the key {signer}, and the board trusts only {trusted}; \
                 sign it with the --key that the image was built with"
            )));
        }
        let terms = serde_json::from_slice(&bytes[HEADER_BYTES..terms_end])
            .map_err(|error| refusal(format!("its terms are not understood ({error}); upgrade tickwell")))?;
        Ok(Self { bytes, digest, terms, vectors: terms_end..vectors_end })
    }

    /// Reads and checks the contents of a slot.
    pub fn read(slot: &Area, trusted: PublicKey) -> io::Result<Self> {
        let bytes = slot.read(HEADER_BYTES)?;
        if bytes.iter().all(|&byte| byte == 0) {
            return Err(refusal("it is empty"));
        }
        if !bytes.starts_with(&PACKAGE_MAGIC) {
            return Err(refusal("it holds no signed app"));
        }
        Self::verify(slot.read(ends(&bytes)?[2])?, Some(trusted))
    }

    /// The whole file.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Enough of its hash to tell it from another.
    pub fn id(&self) -> String {
        hex(&self.digest[..6])
    }

    /// The key that it is signed with.
    pub fn signer(&self) -> PublicKey {
        PublicKey(field(&self.bytes, SIGNER_AT))
    }

    /// How it is run and judged.
    pub fn terms(&self) -> Terms {
        self.terms
    }

    /// For [`self_test`](super::self_test).
    pub fn vectors(&self) -> &[u8] {
        &self.bytes[self.vectors.clone()]
    }

    /// The bundle file.
    pub fn bundle_bytes(&self) -> &[u8] {
        &self.bytes[self.vectors.end..]
    }

    /// The app, ready to run.
    pub fn bundle(&self) -> io::Result<Bundle> {
        Bundle::from_bytes(self.bundle_bytes()).map_err(refusal)
    }
}
