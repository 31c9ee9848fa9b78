//! Internal to tickwell: one step, with its guards and the state ring.
