//! The stored formats. The files of version 1 were made from the manual, with Python and OpenSSL.

use std::os::unix::fs::FileExt;

use super::choice::{self, Choice, Record};
use super::*;

const UPDATE: &[u8] = include_bytes!("version-1.update");
const CHOICE: &[u8] = include_bytes!("version-1.choice");

#[test]
fn an_update_of_version_1_is_read_and_written() {
    let key = SecretKey::parse(&format!("\u{feff}{}\r\n", SecretKey::new([7; 32]).text())).unwrap();
    let terms = Terms {
        source: Source::Link,
        on_mismatch: tickwell_runtime::OnMismatch::Carry,
        trial_ms: 10_000,
        allowed_miss_percent: 0.1,
    };
    let package = Package::verify(UPDATE.into(), PublicKey::parse(&key.public().to_string())).unwrap();
    assert_eq!(
        (package.terms(), package.vectors(), package.bundle_bytes()),
        (terms, &b"vectors"[..], &b"bundle"[..])
    );
    assert_eq!(Package::sign(&key, terms, b"vectors", b"bundle").unwrap().as_bytes(), UPDATE);
}

#[test]
fn no_changed_shortened_or_lengthened_update_is_taken() {
    for at in 0..UPDATE.len() {
        let mut flipped = UPDATE.to_vec();
        flipped[at] ^= 1 << (at % 8);
        assert!(Package::verify(flipped, None).is_err(), "byte {at}");
        assert!(Package::verify(UPDATE[..at].into(), None).is_err(), "{at} bytes");
    }
    assert!(Package::verify([UPDATE, &[0]].concat(), None).is_err());
    assert!(Package::verify(UPDATE.into(), Some(SecretKey::new([8; 32]).public())).is_err());
}

#[test]
fn a_choice_of_version_1_is_read_and_written_and_outlasts_the_loss_of_either_copy() {
    let (file, choice) = (
        tempfile::NamedTempFile::new().unwrap(),
        Choice { active: 1, phase: Phase::Trial, outcome: "kept".into() },
    );
    assert_eq!(choice::CHOICE.encode(9, |block| choice.encode(block)).0, CHOICE);
    let open = || Area::open(file.path(), true).unwrap();
    open().write(CHOICE).unwrap();
    assert_eq!(Record::read(open()).unwrap().choice, choice);
    for (offset, phase) in [(20, Phase::Staged), (20 + (64 << 10), Phase::Settled)] {
        Record::read(open()).unwrap().write(Choice { phase, ..choice.clone() }).unwrap();
        file.as_file().write_all_at(b"rot", offset).unwrap();
        assert_eq!(Record::read(open()).unwrap().choice.phase, phase);
    }
}
