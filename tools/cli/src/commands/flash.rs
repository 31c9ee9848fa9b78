//! `tickwell flash`: writes an image to a card or disk, after asking.

use std::io::{self, BufRead, Read};

use tickwell_image::{Flash, FlashOptions};
use tickwell_recordings::refuse_precious;

use super::image::Terminal;
use crate::{Failure, Result, note, out};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: FlashOptions,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub fn run(Args { options, yes }: Args) -> Result {
    if options.device.is_file() {
        refuse_precious(&options.device, std::slice::from_ref(&options.image))?;
    }
    let flash = Flash::prepare(&options, &Terminal)?;
    note!("{}", flash.losses());
    if !yes {
        confirm()?;
    }
    let title = flash.title.clone();
    flash.write(&Terminal)?;
    out!("flashed and verified {}: {title}", options.device.display());
    Ok(())
}

fn confirm() -> Result {
    note!("Type yes to go on:");
    let mut answer = String::new();
    let _ = io::stdin().lock().take(100).read_line(&mut answer);
    match answer.trim().eq_ignore_ascii_case("yes") {
        true => Ok(()),
        false => Err(Failure::new("nothing was written; answer yes, or give --yes")),
    }
}
