//! `tickwell image` for a microcontroller.

use std::io::Write;
use std::path::Path;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, FromArgMatches};
use serde_json::json;
use tickwell_bundle::text::{duration_text, size_text};
use tickwell_firmware::serial::Client;
use tickwell_image::Ingredients;
use tickwell_image::cortex_m::{self, Firmware, Options, Profile, Remote, Report, Stored};
use tickwell_models::is_demo;

use super::signing::Signing;
use super::{Terminal, is_any_image, prepare, write_new};
use crate::{Failure, Result, note, out, output};

/// Some flags, and the names of those that were given.
pub struct Given<T>(pub T, Vec<String>);

impl<T: Args> FromArgMatches for Given<T> {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        let all = T::augment_args(clap::Command::new(""));
        let is_given = |flag: &&clap::Arg| {
            matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        let names = all.get_arguments().filter(is_given).filter_map(|flag| flag.get_long().map(String::from));
        Ok(Self(T::from_arg_matches(matches)?, names.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> std::result::Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl<T: Args> Args for Given<T> {
    fn augment_args(command: clap::Command) -> clap::Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        T::augment_args_for_update(command)
    }
}

pub fn build(
    profile: Profile,
    (output, restore_state, json): (&Path, Option<&Path>, bool),
    signing: &Signing,
    Given(ingredients, flags): &Given<Ingredients>,
) -> Result {
    if let Some(flag) = flags.iter().find(|flag| *flag != "state-size") {
        return Err(Failure::usage(format!(
            "--{flag} is only for a board that runs Linux, and {} does not",
            profile.name
        )));
    }
    let profile = profile.with_store(ingredients.state_size())?;
    let (mut loaded, on_mismatch) = signing.unsigned()?;
    loaded.files.extend(restore_state.map(Path::to_path_buf));
    let file = prepare(output, is_any_image, "a tickwell image", &loaded.files)?.private();
    let options = Options { is_demo: is_demo(&loaded.bundle), restore_state, on_mismatch };
    let Firmware { bytes, report } = Firmware::build(&loaded.bundle, &profile, options, &Terminal)?;
    super::rescue(output)?;
    file.write(|file| file.write_all(&bytes))?;
    if json {
        return output::json(&report);
    }
    out!("wrote {}: `{}` for {}", output.display(), report.app, report.board);
    print(&report);
    if cortex_m::is_uf2(output) {
        note!("hold BOOTSEL while you plug the board in, and copy the file to the drive that appears");
    }
    Ok(())
}

fn print(report: &Report) {
    let Report { instructions, allowed, cycles, cycle_model, flash_life_years: years, .. } = report;
    let [flash, room, weights] =
        [report.flash_bytes, report.flash_limit_bytes, report.weight_bytes].map(size_text);
    let [ram, all_ram, stack] = [report.ram_bytes, report.ram_limit_bytes, report.stack_bytes].map(size_text);
    let [record, store] = [report.record_bytes, report.store_bytes].map(size_text);
    out!("flash     {flash} of {room}, with {weights} of weights");
    out!("RAM       {ram} of {all_ram}, with a stack of at most {stack}");
    out!("tick      at most {instructions} instructions, of which {allowed} are a measured allowance");
    out!("cycles    at most {cycles}, with {cycle_model}");
    if let Some(share) = report.budget_share {
        out!("budget    {:.0}% of it at {} MHz", 100.0 * share, report.clock_hz / 1_000_000);
    }
    let (interval, digits) = (duration_text(report.interval_ns), if *years < 10.0 { 2 } else { 0 });
    out!(
        "state     {record} every {interval}, which wears its {store} of flash out in {years:.digits$} years"
    );
}

pub fn show_at_rest(image: &Path, save_state: Option<&Path>, json: bool) -> Result {
    let (board, app, state) = cortex_m::stored_in(image)?;
    if let Some(path) = save_state {
        save(
            path,
            state.as_ref().ok_or_else(|| Failure::at(image, "it holds no state, since it has never run"))?,
        )?;
    }
    let tick = state.map(|state| state.tick());
    if json {
        return output::json(&json!({"board": board, "app": app, "state": {"tick": tick}}));
    }
    out!("board     {board}\napp       {app}");
    out!("state     {}", tick.map_or("none".into(), |tick| format!("at tick {tick}")));
    Ok(())
}

pub fn show_running(
    port: &Path,
    (remote, client): (&Remote, &mut Client),
    save_state: Option<&Path>,
    json: bool,
) -> Result {
    let failed = |error| Failure::at(port, error);
    if let Some(path) = save_state {
        save(path, &remote.state(client).map_err(failed)?)?;
    }
    let (status, (board, app)) = (remote.status(client).map_err(failed)?, remote.names());
    if json {
        let tick = status.store.as_ref().map(|store| store.durable_tick);
        return output::json(&json!({"board": board, "app": app, "state": {"tick": tick}, "status": status}));
    }
    out!("board     {board}\n{status}");
    Ok(())
}

fn save(path: &Path, state: &Stored) -> Result {
    write_new(path, &state.to_store()?)
}
