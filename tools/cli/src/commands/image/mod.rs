//! `tickwell image`: building, booting, signing, updating and looking into images.

mod cortex_m;
mod signing;
mod terminal;

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tickwell_bundle::text::size_text;
use tickwell_firmware::serial::{BoardStatus, Request};
use tickwell_firmware::update::{Package, Phase, SlotView, slot_name};
use tickwell_image::cortex_m::{Profile as SmallProfile, Remote};
use tickwell_image::{
    Board, BootOptions, Ingredients, LinkOptions, Profile, ServiceOptions, StateSummary, Updated, is_image,
    is_update, rescue_from,
};
use tickwell_recordings::{AtomicFile, extension};

use self::cortex_m::Given;
pub use self::signing::percent;
use self::signing::{Signed, Signing, Trial};
pub use self::terminal::Terminal;
use crate::{Failure, Result, note, out, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Box<Command>,
}

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one, in a box")]
enum Command {
    /// Write a disk image, or a microcontroller's firmware, that boots straight into an app
    Build {
        /// A profile from `tickwell image boards`, or the file of your own
        #[arg(long, value_name = "NAME")]
        board: PathBuf,
        /// The image to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// A store whose state a microcontroller is to start from
        #[arg(long, value_name = "FILE")]
        restore_state: Option<PathBuf>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        signing: Signing,
        #[command(flatten)]
        ingredients: Given<Ingredients>,
    },
    /// Run an image under QEMU, with its console on standard output
    Boot(BootOptions),
    /// Write a folder that runs an app as a service, for a board that keeps its own Linux
    Service {
        #[command(flatten)]
        options: ServiceOptions,
        #[command(flatten)]
        signing: Signing,
    },
    /// Write a signed update of an app
    Sign {
        /// The update to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        trial: Trial,
        #[command(flatten)]
        signing: Signing,
    },
    /// Put a signed update in a board's idle slot
    Update {
        /// An image, a disk, a service's folder, or a running board's serial port
        board: PathBuf,
        /// What `tickwell image sign` wrote
        update: PathBuf,
        #[command(flatten)]
        link: LinkOptions,
    },
    /// Show a board's slots and state
    Show {
        /// An image, a disk, a service's folder, or a running board's serial port
        board: PathBuf,
        /// Copy the state to a new file, for `tickwell state` and --store
        #[arg(long, value_name = "FILE")]
        save_state: Option<PathBuf>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        link: LinkOptions,
    },
    /// Write a new secret key, and print its public half
    Keygen {
        /// The file to make
        key: PathBuf,
    },
    /// List the built-in profiles, or print one to start your own from
    Boards {
        /// The profile to print
        name: Option<PathBuf>,
    },
}

pub fn run(args: Args) -> Result {
    match *args.command {
        Command::Build { board, output, restore_state, json, signing, ingredients } => {
            match (SmallProfile::find(&board)?, restore_state.as_deref()) {
                (Some(profile), state) => {
                    cortex_m::build(profile, (&output, state, json), &signing, &ingredients)?
                }
                (None, None) => build(&board, &output, json, &signing, &ingredients.0)?,
                (None, Some(_)) => {
                    return Err(Failure::usage("for this board, give --restore-state to `tickwell flash`"));
                }
            }
        }
        Command::Boot(options) => {
            let mut signals = crate::watch::stop_signals()?;
            tickwell_image::boot(&options, io::stdout(), || signals.pending().next().is_some(), &Terminal)?;
        }
        Command::Service { options, signing } => {
            options.check()?;
            options.write(&signing.first_app()?.package, signing.key.as_deref(), &Terminal)?;
            out!("wrote {}; copy it to /opt/tickwell on the board, and there run", options.output.display());
            out!("systemctl enable --now /opt/tickwell/tickwell.service");
        }
        Command::Sign { output, trial, signing } => {
            let Signed { package, files } = signing.sign(&trial)?;
            prepare(&output, is_update, "a signed update", &files)?
                .write(|file| file.write_all(package.as_bytes()))?;
            let (title, key) = (title(&package)?, package.signer().short());
            out!("wrote {}: {title}, signed with the key {key}", output.display());
        }
        Command::Update { board, update: file, link } => update(&board, &file, &link)?,
        Command::Show { board, save_state, json, link } => show(&board, save_state.as_deref(), json, &link)?,
        Command::Keygen { key } => out!("{}", tickwell_image::make_key(&key)?),
        Command::Boards { name: Some(name) } => match SmallProfile::find(&name)? {
            Some(profile) => out!("{}", profile.text.trim_end()),
            None => out!("{}", Profile::find(&name)?.text.trim_end()),
        },
        Command::Boards { name: None } => {
            let large = Profile::built_in()?.into_iter().map(|profile| (profile.name, profile.description));
            let small =
                SmallProfile::built_in()?.into_iter().map(|profile| (profile.name, profile.description));
            large.chain(small).for_each(|(name, description)| out!("{name:16}{description}"))
        }
    }
    Ok(())
}

fn title(package: &Package) -> Result<String> {
    Ok(format!("`{}` {}", package.bundle()?.name(), package.id()))
}

/// A file is replaced only if it is empty or `is_ours`, whatever its name: other systems' images are `.img` too.
fn prepare(path: &Path, is_ours: fn(&Path) -> bool, noun: &str, inputs: &[PathBuf]) -> Result<AtomicFile> {
    let file = AtomicFile::prepare(path, &[&extension(&path.canonicalize().unwrap_or_default())], inputs)?;
    if path.metadata().is_ok_and(|found| found.len() > 0) && !is_ours(path) {
        return Err(Failure::at(path, format!("it is not {noun}, and is not replaced; choose another name")));
    }
    Ok(file)
}

fn is_any_image(path: &Path) -> bool {
    is_image(path) || tickwell_image::cortex_m::is_image(path)
}

/// Keeps the state of an image that is about to be replaced.
fn rescue(image: &Path) -> Result {
    let copies = [("flash", rescue_from(image)?), ("build", tickwell_image::cortex_m::rescue_from(image)?)];
    for (command, copy) in copies.into_iter().filter_map(|(command, copy)| Some((command, copy?))) {
        note!(
            "note: the old image's state is kept; to use it, {command} with --restore-state {}",
            copy.display()
        );
    }
    Ok(())
}

fn write_new(path: &Path, bytes: &[u8]) -> Result {
    let file = OpenOptions::new().write(true).create_new(true).mode(tickwell_disk::OWNER_ONLY).open(path);
    file.and_then(|mut file| file.write_all(bytes)).map_err(|error| Failure::at(path, error))
}

fn build(board: &Path, output: &Path, json: bool, signing: &Signing, ingredients: &Ingredients) -> Result {
    let profile = Profile::find(board)?;
    let Signed { package, mut files } = signing.first_app()?;
    files.extend(ingredients.files());
    let file = prepare(output, is_any_image, "a tickwell image", &files)?.private();
    let image = ingredients.image(&profile, &package, signing.key.as_deref(), &Terminal)?;
    rescue(output)?;
    file.write(|file| file.write_all(&image.bytes))?;
    if json {
        let (app, bytes) = (package.bundle()?.name().to_owned(), image.bytes.len());
        return output::json(
            &serde_json::json!({"app": app, "board": profile.name, "id": package.id(), "bytes": bytes}),
        );
    }
    let size = size_text(image.bytes.len() as u64);
    out!("wrote {}: {} for {}, {size}", output.display(), title(&package)?, profile.name);
    out!("{}; it trusts the key {}", image.contents, package.signer().short());
    Ok(())
}

fn update(board: &Path, file: &Path, link: &LinkOptions) -> Result {
    let (package, updated) = tickwell_image::update(board, file, link, &Terminal)?;
    let title = title(&package)?;
    match updated {
        Updated::Staged(slot) => out!("{title} is in slot {slot}, and has its trial at the next start"),
        Updated::OnTrial => out!("{title} is on trial, and is judged once the link has fed it"),
        Updated::Kept(slot, outcome) => out!("{title} is in slot {slot}, and was {outcome}"),
    }
    Ok(())
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    status: BoardStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<StateSummary>,
}

fn show(board: &Path, save_state: Option<&Path>, json: bool, link: &LinkOptions) -> Result {
    let failed = |error| Failure::at(board, error);
    if tickwell_image::cortex_m::is_image(board) {
        return cortex_m::show_at_rest(board, save_state, json);
    }
    let mut opened = Board::open(board, link, false)?;
    if let Board::Running(client) = &mut opened
        && let Some(remote) = Remote::new(client).map_err(failed)?
    {
        return cortex_m::show_running(board, (&remote, client), save_state, json);
    }
    let report = match opened {
        Board::Running(_) if save_state.is_some() => {
            return Err(Failure::at(board, "it is running; --save-state reads a board at rest"));
        }
        Board::Running(mut client) => {
            Report { status: client.ask(&Request::Show).map_err(failed)?, state: None }
        }
        Board::AtRest { settings, slots, _lock } => {
            let state = slots.state().map_err(failed)?;
            save_state.iter().try_for_each(|path| write_new(path, &state))?;
            let status = BoardStatus {
                board: settings.board,
                overview: slots.overview(),
                health: None,
                drives_actuators: false,
            };
            Report { status, state: Some(StateSummary::of(&state)?) }
        }
    };
    if json {
        return output::json(&report);
    }
    print(&report);
    Ok(())
}

fn print(Report { status: BoardStatus { board, overview, health, .. }, state }: &Report) {
    out!("board     {board}, which trusts the key {}", overview.key.short());
    for (index, slot) in overview.slots.iter().enumerate() {
        let role = match overview.phase {
            _ if overview.active == slot_name(index) => "active",
            Phase::Settled => "idle",
            Phase::Staged => "staged",
            Phase::Trial => "on trial",
        };
        match slot {
            SlotView::App { app, id, .. } => out!("slot {}    {role}: `{app}` {id}", slot_name(index)),
            SlotView::Unusable { unusable } => out!("slot {}    {role}: {unusable}", slot_name(index)),
        }
    }
    overview.last_update.iter().for_each(|outcome| out!("update    {outcome}"));
    health.iter().for_each(|health| out!("health    {health}"));
    match state {
        Some(StateSummary { tick: Some(tick), .. }) => out!("state     at tick {tick}"),
        Some(StateSummary { destroyed: true, .. }) => out!("state     destroyed, so the next start is cold"),
        Some(_) => out!("state     none"),
        None => {}
    }
}
