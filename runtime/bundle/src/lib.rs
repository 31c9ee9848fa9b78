//! Internal to tickwell: the description of an app, and the bundle file that holds it.

mod port;

pub use port::{Dtype, KernelInfo, Port};
