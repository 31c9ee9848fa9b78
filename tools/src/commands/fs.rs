//! `tickwell fs`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> crate::Result {
    Err(crate::Failure::new("`tickwell fs` is not built yet"))
}
