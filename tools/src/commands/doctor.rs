//! `tickwell doctor`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> crate::Result {
    Err(crate::Failure::new("`tickwell doctor` is not built yet"))
}
