//! Ed25519 keys, and their text.

use std::fmt;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::bytes::hex;

const PUBLIC: &str = "tickwell-public-key-1:";
const SECRET: &str = "tickwell-secret-key-1:";

fn parse(text: &str, prefix: &str) -> Option<[u8; 32]> {
    let digits = text.trim_start_matches('\u{feff}').trim().strip_prefix(prefix)?.chars();
    let digits = digits.map(|c| c.to_digit(16)).collect::<Option<Vec<_>>>().filter(|all| all.len() == 64)?;
    Some(std::array::from_fn(|at| (digits[2 * at] * 16 + digits[2 * at + 1]) as u8))
}

/// What a board checks updates and orders with. It displays as its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PublicKey(pub(super) [u8; 32]);

impl PublicKey {
    /// From the text of a public key.
    pub fn parse(text: &str) -> Option<Self> {
        parse(text, PUBLIC).map(Self)
    }

    /// Enough of it to tell it from another.
    pub fn short(&self) -> String {
        hex(&self.0[..4])
    }

    /// Whether `signature` is this key's.
    pub fn verifies(&self, message: &[u8], signature: &[u8; 64]) -> bool {
        let signature = Signature::from_bytes(signature);
        VerifyingKey::from_bytes(&self.0).is_ok_and(|key| key.verify_strict(message, &signature).is_ok())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PUBLIC}{}", hex(&self.0))
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

impl TryFrom<String> for PublicKey {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or(format!("a key is `{PUBLIC}` and 64 hexadecimal digits"))
    }
}

/// What updates and orders are signed with.
pub struct SecretKey(SigningKey);

impl SecretKey {
    /// From 32 random bytes.
    pub fn new(seed: [u8; 32]) -> Self {
        Self(SigningKey::from_bytes(&seed))
    }

    /// From the text of a secret key.
    pub fn parse(text: &str) -> Option<Self> {
        parse(text, SECRET).map(Self::new)
    }

    /// What a key file holds.
    pub fn text(&self) -> String {
        format!("{SECRET}{}", hex(self.0.as_bytes()))
    }

    /// Its other half.
    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    /// The secret that boards enrolled under `name` share with this key's holder. It tells nothing of the key.
    pub fn secret_for(&self, name: &str) -> String {
        let parts: [&[u8]; 3] = [b"tickwell board secret 1", name.as_bytes(), self.0.as_bytes()];
        hex(&parts.into_iter().fold(Sha256::new(), Sha256::chain_update).finalize())
    }

    /// Each use has messages of its own form, so that no signature can pass for another use's.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}
