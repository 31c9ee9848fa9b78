//! The tickwell command.

fn main() {}
