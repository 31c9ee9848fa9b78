//! The flags with which a run keeps a trace.

use std::path::PathBuf;

use tickwell_bundle::text::size_bytes;
use tickwell_runtime::Options;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct TraceFlags {
    /// Keep a trace of every tick's timing, for `tickwell trace`
    #[arg(long, value_name = "FILE", help_heading = "Trace")]
    pub trace: Option<PathBuf>,
    /// The most that the trace may take; its oldest ticks then give way [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = size_bytes, requires = "trace", help_heading = "Trace")]
    trace_limit: Option<u64>,
    /// Time each kernel, and not only each stage
    #[arg(long, requires = "trace", help_heading = "Trace")]
    trace_kernels: bool,
    /// Keep only the ticks around each missed deadline, and the totals of all
    #[arg(long, requires = "trace", help_heading = "Trace")]
    trace_misses: bool,
}

impl TraceFlags {
    pub fn apply(&self, options: &mut Options) {
        options.trace = self.trace.clone();
        options.trace_limit_bytes = self.trace_limit.unwrap_or(options.trace_limit_bytes);
        (options.trace_kernels, options.trace_misses_only) = (self.trace_kernels, self.trace_misses);
    }
}
