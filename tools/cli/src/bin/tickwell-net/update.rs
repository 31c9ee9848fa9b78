//! `tickwell fleet update` and `rollback`.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;
use serde_json::json;
use tickwell_cli::fleet::{Reach, Update};
use tickwell_cli::knowledge;
use tickwell_control::Listener;
use tickwell_firmware::serial::Carrier;
use tickwell_firmware::update::{Package, Source};
use tickwell_image::read_update;
use tickwell_net::fleet::{Documents, Fate, Fleet, Remote, Rollout, Sighting, take_back};
use tickwell_trace::plain;

use crate::{Failure, Result, find, note, out, output, sibling};

/// The share of deadlines that may be missed after documents alone, as in a trial by default.
const MISS_PERCENT: f64 = 0.1;
const LINE_CHARS: usize = 400;

fn say(line: &str) {
    note!("{}", plain(line, LINE_CHARS));
}

fn names(boards: impl IntoIterator<Item = Sighting>) -> Vec<String> {
    let mut names: Vec<_> = boards.into_iter().map(|board| board.name().to_owned()).collect();
    names.dedup();
    names
}

/// Refuses an update that no board could be trusted with from afar.
fn read(fleet: &Fleet, path: &Path) -> Result<Package> {
    let package = read_update(path, Some(fleet.key()))?;
    let bundle = package.bundle()?;
    match package.terms().source {
        Source::Link => Err(Failure::at(
            path,
            "its app has no sensors, so its trial would never end; name them in its manifest",
        )),
        Source::Sensors | Source::Timer
            if !bundle.app().devices.actuators.is_empty() && bundle.app().modes.is_none() =>
        {
            Err(Failure::at(
                path,
                "its app drives actuators and has no [mode], so it would move at once, and could never be \
                 disarmed to be replaced; add [mode] to its manifest",
            ))
        }
        _ => Ok(package),
    }
}

/// Runs `tickwell fs import` on a socket that leads to the board. It sends only what the board lacks.
fn import(
    board: &mut Remote<'_>,
    source: &Path,
    destination: &str,
    is_interrupted: &AtomicBool,
) -> io::Result<()> {
    let (folder, mut messages) = (tempfile::tempdir()?, tempfile::tempfile()?);
    let socket = folder.path().join("board");
    let listener = Listener::bind(&socket)?;
    let mut command = sibling::command(knowledge::PROGRAM)?;
    command.args(["fs", "--fs"]).arg(socket).args(["import", "--"]).arg(source).arg(destination);
    // In a group of its own, it does not take Ctrl-C for a board's failure.
    let spawned = command.process_group(0).stdout(Stdio::null()).stderr(messages.try_clone()?).spawn();
    let mut child = spawned.map_err(|error| io::Error::other(sibling::missing(&command, &error).message))?;
    let relayed =
        board.relay(&listener, &mut || !is_interrupted.load(Relaxed) && matches!(child.try_wait(), Ok(None)));
    _ = child.kill();
    let (status, mut text) = (child.wait()?, String::new());
    relayed?;
    messages.rewind().and_then(|()| messages.read_to_string(&mut text))?;
    text.lines().filter_map(|line| line.strip_prefix("warning: ")).for_each(output::warn);
    let error = text.lines().find_map(|line| line.strip_prefix("error: "));
    if status.success() { Ok(()) } else { Err(io::Error::other(error.unwrap_or("the import failed"))) }
}

/// A flag that Ctrl-C raises. A second one ends the process at once.
fn interruption() -> io::Result<Arc<AtomicBool>> {
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in tickwell_runtime::stop_signals() {
        signal_hook::flag::register_conditional_default(signal, is_interrupted.clone())?;
        signal_hook::flag::register(signal, is_interrupted.clone())?;
    }
    Ok(is_interrupted)
}

pub fn run(fleet: &Fleet, args: &Update, json: bool) -> Result {
    let update = args.update.as_deref().map(|path| read(fleet, path)).transpose()?;
    let source =
        args.documents.as_deref().map(|path| path.canonicalize().map_err(|error| Failure::at(path, error)));
    let importer = source.transpose()?.zip(args.to.as_deref());
    let names = names(find(fleet, &args.reach.patterns)?);
    if names.is_empty() {
        return Err(Failure::new("there is no board to update"));
    }
    let is_interrupted = &*interruption()?;
    let importer =
        importer.map(|(source, to)| move |board: &mut Remote<'_>| import(board, &source, to, is_interrupted));
    let own_limit = update.as_ref().map(|update| update.terms().allowed_miss_percent);
    let rollout = Rollout {
        fleet,
        boards: &args.reach.patterns,
        update: update.as_ref(),
        documents: importer.as_ref().map(|importer| importer as Documents<'_>),
        first: args.first as usize,
        at_once: args.reach.at_once.into(),
        observe: args.observe,
        wait: args.reach.wait,
        allow_failures: args.allow_failures,
        allow_misses: args.allow_misses.or(own_limit).unwrap_or(MISS_PERCENT),
        is_interrupted,
        say: &say,
    };
    let (is_stopped, fates) = rollout.run(&names)?;
    report(update.as_ref(), is_stopped, &fates, json)?;
    let behind = fates.values().filter(|fate| !fate.is_done()).count();
    check_none_stranded(&fates)?;
    match (is_stopped, behind) {
        (true, _) if fates.values().any(|fate| matches!(fate, Fate::Current | Fate::Unwell(_))) => {
            Err(Failure::new(
                "the rollout has stopped, and each board that it switched is rolled back; \
             for those that had the update already, use `tickwell fleet rollback`",
            ))
        }
        (true, _) if update.is_some() => {
            Err(Failure::new("the rollout has stopped, and each board that it switched is rolled back"))
        }
        (true, _) => Err(Failure::new("the rollout has stopped")),
        (false, _) if is_interrupted.load(Relaxed) => Err(Failure::new(
            "the rollout was interrupted, and only the boards that had passed keep the update; \
             the same command goes on with the rest",
        )),
        (false, 0) => Ok(()),
        (false, _) => {
            let may_go_on = fates.values().any(|fate| matches!(fate, Fate::Waiting(_)));
            let remedy =
                if may_go_on { "; the same command goes on with those that had to wait" } else { "" };
            Err(Failure::new(format!("{behind} of {} boards were not updated{remedy}", fates.len())))
        }
    }
}

pub fn roll_back(fleet: &Fleet, path: &Path, reach: &Reach, json: bool) -> Result {
    let update = read_update(path, Some(fleet.key()))?;
    let may_run_it = |board: &Sighting| board.report.is_busy || board.figures().version == Some(update.id());
    let names = names(find(fleet, &reach.patterns)?.into_iter().filter(may_run_it));
    let fates = take_back(fleet, &names, &update.id(), (reach.at_once.into(), reach.wait), &say);
    report(Some(&update), false, &fates, json)?;
    check_none_stranded(&fates)
}

fn check_none_stranded(fates: &BTreeMap<String, Fate>) -> Result {
    match fates.values().filter(|fate| matches!(fate, Fate::Stranded(_))).count() {
        0 => Ok(()),
        count => Err(Failure::new(format!(
            "{count} of the boards may still run the update; for any that was away or armed, use `tickwell fleet rollback` later"
        ))),
    }
}

#[derive(Serialize)]
struct Device<'a> {
    name: &'a str,
    #[serde(flatten)]
    fate: &'a Fate,
}

fn report(update: Option<&Package>, is_stopped: bool, fates: &BTreeMap<String, Fate>, json: bool) -> Result {
    if json {
        let devices: Vec<_> = fates.iter().map(|(name, fate)| Device { name, fate }).collect();
        return output::json(
            &json!({ "update": update.map(Package::id), "stopped": is_stopped, "devices": devices }),
        );
    }
    let mut alike = BTreeMap::<_, Vec<&str>>::new();
    fates.iter().for_each(|(name, fate)| alike.entry(fate.to_string()).or_default().push(name));
    for (fate, names) in alike {
        out!("{} {}\n    {}", names.len(), plain(&fate, LINE_CHARS), names.join(" "));
    }
    if fates.is_empty() {
        out!("no board that answers runs that update");
    }
    Ok(())
}
