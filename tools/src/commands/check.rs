//! `tickwell check`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> crate::Result {
    Err(crate::Failure::new("`tickwell check` is not built yet"))
}
