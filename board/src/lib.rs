//! Internal to tickwell: sensors and boards.
