//! `tickwell image`: building, booting, signing, updating and looking into images.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use tickwell_firmware::serial::{CHUNK_BYTES, Client, Request, Showing};
use tickwell_firmware::update::{PACKAGE_MAGIC, Package, Phase, SlotView, Source, slot_name};
use tickwell_models::internal::units::size_text;

use crate::atomic::{AtomicFile, Kind};
use crate::image::assemble::{self, Ingredients};
use crate::image::board::{Baud, Board, StateCopy};
use crate::image::profile::{Arch, BUILT_IN, Profile};
use crate::image::signing::{self, Signed, Signing, Trial};
use crate::image::{Transfer, at, disk, firmware, qemu};
use crate::{Failure, Result, note, out};

const IMAGE: Kind = Kind::Marked { noun: "a tickwell image", at: disk::MARK.0, mark: disk::MARK.1 };
const UPDATE: Kind = Kind::Marked { noun: "a signed update", at: 0, mark: &PACKAGE_MAGIC };
const TRIAL_POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Box<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a disk image that boots straight into an app
    Build {
        /// A profile from `tickwell image boards`, or the file of your own
        #[arg(long, value_name = "NAME")]
        board: PathBuf,
        /// The image to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        signing: Signing,
        #[command(flatten)]
        ingredients: Ingredients,
    },
    /// Run an image under QEMU, with its console on standard output
    Boot(qemu::Args),
    /// Write a folder that runs an app as a service, for a board that keeps its own Linux
    Service {
        /// The board's architecture
        #[arg(long)]
        arch: Arch,
        /// The folder to make
        #[arg(short, long, value_name = "DIR")]
        output: PathBuf,
        /// The board's serial port for the link, such as /dev/ttyGS0
        #[arg(long, value_name = "PORT")]
        link: Option<PathBuf>,
        /// A static firmware binary [default: built from this command's sources, and cached]
        #[arg(long, value_name = "FILE")]
        firmware: Option<PathBuf>,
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
        baud: Baud,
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
        baud: Baud,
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
        Command::Build { board, output, signing, ingredients } => {
            build(&board, &output, &signing, &ingredients)?
        }
        Command::Boot(args) => qemu::run(args)?,
        Command::Service { arch, output, link, firmware, signing } => {
            if fs::read_dir(&output).map_or(output.exists(), |mut entries| entries.next().is_some()) {
                let why =
                    "it exists, and is not replaced; choose another name, or use `tickwell image update`";
                return Err(Failure::at(&output, why));
            }
            let package = signing.first_app()?.package;
            assemble::service(&output, &firmware::find(arch, firmware.as_deref())?, link, &package)?;
            out!("wrote {}; copy it to /opt/tickwell on the board, and there run", output.display());
            out!("systemctl enable --now /opt/tickwell/tickwell.service");
        }
        Command::Sign { output, trial, signing } => {
            let Signed { package, files } = signing.sign(&trial)?;
            AtomicFile::prepare_as(UPDATE, &output, &files)?
                .write(|file| file.write_all(package.as_bytes()))?;
            out!(
                "wrote {}: {}, signed with the key {}",
                output.display(),
                title(&package)?,
                package.signer().short()
            );
        }
        Command::Update { board, update: file, baud } => update(&board, &file, baud)?,
        Command::Show { board, save_state, json, baud } => show(&board, save_state.as_deref(), json, baud)?,
        Command::Keygen { key } => out!("{}", signing::make_key(&key)?),
        Command::Boards { name: Some(name) } => out!("{}", Profile::find(&name)?.text.trim_end()),
        Command::Boards { name: None } => {
            for (name, text) in BUILT_IN {
                out!("{name:16}{}", Profile::parse(name, text.as_bytes())?.description);
            }
        }
    }
    Ok(())
}

fn title(package: &Package) -> Result<String> {
    Ok(format!("`{}` {}", package.bundle()?.name(), package.id()))
}

fn build(board: &Path, output: &Path, signing: &Signing, ingredients: &Ingredients) -> Result {
    let profile = Profile::find(board)?;
    let Signed { package, mut files } = signing.first_app()?;
    files.extend(ingredients.files());
    let file = AtomicFile::prepare_as(IMAGE, output, &files)?;
    let image = ingredients.image(&profile, &package)?;
    file.write(|file| file.write_all(&image.bytes))?;
    let size = size_text(image.bytes.len() as u64);
    out!("wrote {}: {} for {}, {size}", output.display(), title(&package)?, profile.name);
    out!("{}; it trusts the key {}", image.contents, package.signer().short());
    Ok(())
}

fn update(board: &Path, file: &Path, baud: Baud) -> Result {
    // What no board would take is refused before this one is touched.
    let package = signing::read_update(file, None)?;
    match Board::open(board, baud, true)? {
        Board::Running(mut client) => {
            update_running(&mut client, &package).map_err(|failure| Failure::at(board, failure.message))
        }
        Board::AtRest { settings, mut slots, _lock } => {
            let package = Package::verify(package.as_bytes().into(), Some(settings.key)).map_err(at(file))?;
            let state = StateCopy::new(&slots.state().map_err(at(board))?)?;
            if !state.is_destroyed() {
                state.check_suits(
                    &package,
                    package.terms().on_mismatch,
                    slots.state_limit(),
                    "sign the update with --on-mismatch carry or reset",
                )?;
            }
            slots.stage(package.as_bytes().into()).map_err(at(file))?;
            out!(
                "{} is in slot {}, and has its trial at the next start",
                title(&package)?,
                slot_name(slots.idle())
            );
            Ok(())
        }
    }
}

fn update_running(client: &mut Client, package: &Package) -> Result {
    let before = client.ask::<Showing>(&Request::Show)?.overview;
    // The board checks all this again, but an upload can take minutes.
    Package::verify(package.as_bytes().into(), Some(before.key)).map_err(at(Path::new("the update")))?;
    let mut transfer = Transfer::new("sending", package.as_bytes().len() as u64);
    for (offset, chunk) in (0..).step_by(CHUNK_BYTES).zip(package.as_bytes().chunks(CHUNK_BYTES)) {
        client.tell(&Request::Upload { offset }, chunk)?;
        transfer.advance(chunk.len());
    }
    drop(transfer);
    client.tell(&Request::Stage, &[])?;
    note!("waiting for its self-test and its trial of {:?}", Duration::from_millis(package.terms().trial_ms));
    loop {
        let overview = client.ask::<Showing>(&Request::Show)?.overview;
        let outcome = overview.last_update.unwrap_or_default();
        match overview.phase {
            Phase::Settled => {
                let active = &overview.slots[usize::from(overview.active == 'B')];
                let is_ours = matches!(active, SlotView::App { id, .. } if *id == package.id());
                if !is_ours || !outcome.starts_with("kept") {
                    return Err(Failure::new(format!("the update was {outcome}")));
                }
                out!("{} is in slot {}, and was {outcome}", title(package)?, overview.active);
                return Ok(());
            }
            Phase::Trial if package.terms().source == Source::Link => {
                out!("{} is on trial, and is judged once the link has fed it", title(package)?);
                return Ok(());
            }
            _ => std::thread::sleep(TRIAL_POLL),
        }
    }
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    showing: Showing,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<State>,
}

#[derive(Serialize)]
struct State {
    tick: Option<u64>,
    destroyed: bool,
}

fn show(board: &Path, save_state: Option<&Path>, json: bool, baud: Baud) -> Result {
    let report = match (Board::open(board, baud, false)?, save_state) {
        (Board::Running(_), Some(_)) => {
            return Err(Failure::at(board, "it is running; --save-state reads a board at rest"));
        }
        (Board::Running(mut client), None) => {
            Report { showing: client.ask(&Request::Show).map_err(at(board))?, state: None }
        }
        (Board::AtRest { settings, slots, _lock }, _) => {
            let bytes = slots.state().map_err(at(board))?;
            if let Some(path) = save_state {
                fs::File::create_new(path).and_then(|mut file| file.write_all(&bytes)).map_err(at(path))?;
            }
            let copy = StateCopy::new(&bytes)?;
            let state = Some(State { tick: copy.tick(), destroyed: copy.is_destroyed() });
            Report {
                showing: Showing { board: settings.board, overview: slots.overview(), health: None },
                state,
            }
        }
    };
    if json {
        out!("{}", serde_json::to_string(&report)?)
    } else {
        print(&report)
    }
    Ok(())
}

fn print(Report { showing: Showing { board, overview, health }, state }: &Report) {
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
        Some(State { tick: Some(tick), .. }) => out!("state     at tick {tick}"),
        Some(State { destroyed: true, .. }) => out!("state     destroyed, so the next start is cold"),
        Some(_) => out!("state     none"),
        None => {}
    }
}
