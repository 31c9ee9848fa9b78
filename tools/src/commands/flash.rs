//! `tickwell flash`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> crate::Result {
    Err(crate::Failure::new("`tickwell flash` is not built yet"))
}
