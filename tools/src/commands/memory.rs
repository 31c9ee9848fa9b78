//! `tickwell memory`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> crate::Result {
    Err(crate::Failure::new("`tickwell memory` is not built yet"))
}
