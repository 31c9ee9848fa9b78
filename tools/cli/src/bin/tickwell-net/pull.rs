//! `tickwell fleet pull`.

use std::io;
use std::time::Duration;

use serde_json::json;
use tickwell_cli::fleet::{Pull, Terminal, fetch_to};
use tickwell_firmware::serial::{Carrier, Fetched, Request};
use tickwell_image::Observer;
use tickwell_net::fleet::{Fleet, Remote};

use crate::{Failure, Result, out, output, warning};

/// How long a board may be away in the middle of a file.
const WAIT: Duration = Duration::from_secs(300);
/// A store that is copied while it is written may have no whole checkpoint, and is then copied again.
const STATE_TRIES: usize = 3;

pub fn run(fleet: &Fleet, args: &Pull, json: bool) -> Result {
    let (mut board, failed) = (fleet.board(&args.board), |error| Failure::at(args.board.as_ref(), error));
    if (args.previous || args.crashed) && matches!(args.file, Fetched::Log | Fetched::State) {
        return Err(Failure::usage("only the traces and the flight records of earlier runs are kept"));
    }
    let path =
        args.output.clone().unwrap_or_else(|| format!("{}.{}", args.board, args.file.extensions()[0]).into());
    board.sight().map_err(failed)?;
    board.converse(None);
    let pulled = fetch_to(args.file, &path, |task| match args.file {
        Fetched::State => state(&mut board, args).map_err(failed),
        _ => fetch(&mut board, args, task).map_err(failed),
    });
    _ = board.hang_up();
    pulled?;
    if json {
        return output::json(&json!({ "name": args.board, "file": path }));
    }
    out!("wrote {}", path.display());
    Ok(())
}

fn fetch(board: &mut Remote<'_>, args: &Pull, task: Option<&String>) -> io::Result<Vec<u8>> {
    let &Pull { file, previous, crashed, .. } = args;
    let mut from = |offset: usize| {
        let (task, chunk) = (task.cloned(), Some(Remote::CHUNK_BYTES));
        board.insist::<usize>(
            &Request::Fetch { file, previous, crashed, task, offset: offset as u64, chunk },
            WAIT,
        )
    };
    let (len, mut bytes) = from(0)?;
    let mut advance = Terminal.transfer("fetching", len as u64);
    advance(bytes.len());
    while bytes.len() < len {
        let more = from(bytes.len())?.1;
        if more.is_empty() || bytes.try_reserve(more.len()).is_err() {
            return Err(io::Error::other("the fetch was interrupted; try again"));
        }
        advance(more.len());
        bytes.extend(more);
    }
    Ok(bytes)
}

fn state(board: &mut Remote<'_>, args: &Pull) -> io::Result<Vec<u8>> {
    let saved =
        board.ask::<serde_json::Value>(&Request::Ctl { command: tickwell_control::Request::Checkpoint });
    for _ in 0..STATE_TRIES {
        let bytes = fetch(board, args, None)?;
        let copy = tempfile::NamedTempFile::new()?;
        std::fs::write(&copy, &bytes)?;
        if tickwell_store::memory::read(copy.path()).is_ok() {
            if let Err(error) = saved {
                warning!("this is the last checkpoint, and the app may have learned more since: {error}");
            }
            return Ok(bytes);
        }
    }
    Err(io::Error::other("its store holds no whole checkpoint; `tickwell fleet status` says how that stands"))
}
