//! Putting a signed update on a board, at rest or running.

use std::io;
use std::path::Path;
use std::time::Duration;

use tickwell_firmware::serial::{BoardStatus, CHUNK_BYTES, Client, Request};
use tickwell_firmware::update::{Package, Phase, SlotView, Source, slot_name};

use crate::board::{Board, LinkOptions, StateCopy};
use crate::error::{Result, at};
use crate::observer::Observer;
use crate::signing::read_update;

const TRIAL_POLL: Duration = Duration::from_millis(250);

/// How far an update got.
pub enum Updated {
    /// It is in this slot of a board at rest, and has its trial at the next start.
    Staged(char),
    /// It is judged once the link has fed it.
    OnTrial,
    /// It passed its trial in this slot, for this reason.
    Kept(char, String),
}

/// Puts the update in `file` on `board`. One that a running board rolls back is an error.
pub fn update(
    board: &Path,
    file: &Path,
    link: &LinkOptions,
    observer: &dyn Observer,
) -> Result<(Package, Updated)> {
    // What no board would take is refused before this one is touched.
    let package = read_update(file, None)?;
    let updated = match Board::open(board, link, true)? {
        Board::Running(mut client) => send(&mut client, &package, observer).map_err(at(board))?,
        Board::AtRest { settings, mut slots, _lock } => {
            Package::verify(package.as_bytes().into(), Some(settings.key)).map_err(at(file))?;
            let state = StateCopy::new(&slots.state().map_err(at(board))?)?;
            if !state.is_destroyed() {
                let remedy = "sign the update with --on-mismatch carry or reset";
                state.check_suits(&package, package.terms().on_mismatch, slots.state_limit(), remedy)?;
            }
            slots.stage(package.as_bytes().into()).map_err(at(file))?;
            Updated::Staged(slot_name(slots.idle()))
        }
    };
    Ok((package, updated))
}

fn send(client: &mut Client, package: &Package, observer: &dyn Observer) -> io::Result<Updated> {
    let (bytes, trusted) = (package.as_bytes(), client.ask::<BoardStatus>(&Request::Show)?.overview.key);
    // The board checks all this again, but an upload can take minutes.
    Package::verify(bytes.into(), Some(trusted))
        .map_err(|error| io::Error::other(format!("the update: {error}")))?;
    let mut advance = observer.transfer("sending", bytes.len() as u64);
    for (offset, chunk) in (0..).step_by(CHUNK_BYTES).zip(bytes.chunks(CHUNK_BYTES)) {
        client.tell(&Request::Upload { offset }, chunk)?;
        advance(chunk.len());
    }
    drop(advance);
    client.tell(&Request::Stage, &[])?;
    let trial = Duration::from_millis(package.terms().trial_ms);
    observer.note(&format!("waiting for its self-test and its trial of {trial:?}"));
    loop {
        let overview = client.ask::<BoardStatus>(&Request::Show)?.overview;
        let (outcome, active) =
            (overview.last_update.unwrap_or_default(), &overview.slots[usize::from(overview.active == 'B')]);
        let is_kept =
            outcome.starts_with("kept") && matches!(active, SlotView::App { id, .. } if *id == package.id());
        match overview.phase {
            Phase::Settled if is_kept => return Ok(Updated::Kept(overview.active, outcome)),
            Phase::Settled => return Err(io::Error::other(format!("the update was {outcome}"))),
            Phase::Trial if package.terms().source == Source::Link => return Ok(Updated::OnTrial),
            _ => std::thread::sleep(TRIAL_POLL),
        }
    }
}
