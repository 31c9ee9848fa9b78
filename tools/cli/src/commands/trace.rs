//! `tickwell trace`: report on a trace, export it, compare two, or watch one grow.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use tickwell_bundle::text::duration_ns;
use tickwell_control::socket_for;
use tickwell_recordings::{AtomicFile, refuse_precious};
use tickwell_trace::{
    Analysis, Comparison, Format, GATES, Limits, Top, Trace, export, html_report, text_report,
};

use crate::{Failure, Result, note, out, output, warning};

#[derive(clap::Args)]
#[command(after_help = "`tickwell run` and `tickwell demo` write a trace with --trace FILE.")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the latencies, and the cause of each of the worst ticks
    Report(ReportArgs),
    /// Convert a trace for Perfetto, or to CSV
    Export(ExportArgs),
    /// Compare two traces, and exit with 3 if the second is worse
    Diff(DiffArgs),
    /// Watch a running app
    Top(TopArgs),
}

#[derive(clap::Args)]
struct ReportArgs {
    /// The trace
    file: PathBuf,
    /// Print one JSON object, with the keys of a run's summary
    #[arg(long)]
    json: bool,
    /// Also write the report as one page, which needs no network
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// How many of the worst ticks to list
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(..=100_000))]
    worst: u32,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("format").required(true).multiple(true))]
struct ExportArgs {
    /// The trace
    file: PathBuf,
    /// Write Perfetto's protobuf format
    #[arg(long, value_name = "OUT", group = "format")]
    perfetto: Option<PathBuf>,
    /// Write a row for each tick; `-` is standard output
    #[arg(long, value_name = "OUT", group = "format")]
    csv: Option<PathBuf>,
    /// Leave out what came before this time in the run, such as 90s
    #[arg(long, value_name = "TIME", value_parser = duration_ns)]
    from: Option<u64>,
    /// Leave out what came after this time in the run
    #[arg(long, value_name = "TIME", value_parser = duration_ns)]
    to: Option<u64>,
}

#[derive(clap::Args)]
struct DiffArgs {
    /// The trace to compare with
    before: PathBuf,
    /// The trace to judge
    after: PathBuf,
    /// What may fail the comparison
    #[arg(long, value_delimiter = ',', default_value = "p50,p99,misses", value_parser = GATES)]
    gate: Vec<String>,
    /// By how much a figure may grow
    #[arg(long, value_name = "PERCENT", default_value = "20%", value_parser = fraction)]
    tolerance: f64,
    /// Growth of no more than this is never a regression
    #[arg(long, value_name = "TIME", default_value = "250ns", value_parser = duration_ns)]
    floor: u64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("app").required(true))]
struct TopArgs {
    /// The trace that the app is writing
    #[arg(group = "app")]
    file: Option<PathBuf>,
    /// Or the app's store
    #[arg(long, value_name = "PATH", group = "app")]
    store: Option<PathBuf>,
    /// Or its socket
    #[arg(long, value_name = "PATH", group = "app")]
    control: Option<PathBuf>,
    /// Print the view once, as it is when standard output is no terminal
    #[arg(long)]
    once: bool,
}

/// A percentage, with or without its sign, as a fraction.
pub fn fraction(text: &str) -> std::result::Result<f64, String> {
    let percent = text.trim_end_matches('%').trim().parse::<f64>().ok();
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    percent.map(|percent| percent / 100.0).ok_or("expected a percentage, such as 10%".into())
}

pub fn run(Args { command }: Args) -> Result {
    match command {
        Command::Report(args) => report(args),
        Command::Export(args) => convert(args),
        Command::Diff(args) => compare(args),
        Command::Top(args) => watch(args),
    }
}

fn warn(path: &Path, caveats: &[String]) {
    caveats.iter().for_each(|caveat| warning!("{}: {caveat}", path.display()));
}

pub fn write_html(page: &AtomicFile, analysis: &Analysis) -> Result {
    Ok(page.write(|out| out.write_all(html_report(analysis).as_bytes()))?)
}

fn report(ReportArgs { file, json, html, worst }: ReportArgs) -> Result {
    let trace = Trace::open(&file)?;
    let page = html
        .map(|path| AtomicFile::prepare(&path, &["html", "htm"], std::slice::from_ref(&file)))
        .transpose()?;
    let analysis = Analysis::new(trace, worst as usize)?;
    warn(&file, &analysis.caveats);
    if json {
        output::json(&analysis.json())?
    } else {
        out!("{}", text_report(&analysis))
    }
    page.map_or(Ok(()), |page| write_html(&page, &analysis))
}

fn convert(ExportArgs { file, perfetto, csv, from, to }: ExportArgs) -> Result {
    let window = from.unwrap_or(0)..=to.unwrap_or(u64::MAX);
    if window.is_empty() {
        return Err(Failure::usage("--from is later than --to"));
    }
    let trace = Trace::open(&file)?;
    if let Some((perfetto, csv)) = perfetto.as_ref().zip(csv.clone()) {
        refuse_precious(perfetto, &[csv])?;
    }
    let mut outputs = Vec::new();
    for (path, extensions, format) in
        [(perfetto, ["pftrace", "perfetto-trace"], Format::Perfetto), (csv, ["csv", "txt"], Format::Csv)]
    {
        let Some(path) = path else { continue };
        let is_printed = matches!(format, Format::Csv) && path.as_os_str() == "-";
        let output =
            (!is_printed).then(|| AtomicFile::prepare(&path, &extensions, std::slice::from_ref(&file)));
        outputs.push((output.transpose()?, path, format));
    }
    let mut caveats = Vec::new();
    for (output, path, format) in outputs {
        let mut ticks = 0;
        let mut write = |out: &mut dyn Write| -> io::Result<()> {
            (ticks, caveats) = export(&trace, format, &window, out)?;
            Ok(())
        };
        if let Some(output) = output {
            output.write(|out| write(out))?;
            note!("wrote {ticks} ticks to {}", path.display());
        } else {
            write(&mut BufWriter::new(output::Data))?;
        }
    }
    warn(&file, &caveats);
    Ok(())
}

fn compare(DiffArgs { before, after, gate, tolerance, floor, json }: DiffArgs) -> Result {
    let analyse = |path| {
        let analysis = Analysis::new(Trace::open(path)?, 0)?;
        if analysis.count("ticks") == 0 {
            return Err(Failure::at(path, "the trace holds no ticks; record another"));
        }
        warn(path, &analysis.caveats);
        Ok(analysis)
    };
    let limits = Limits { gates: gate, tolerance, floor_ns: floor };
    let comparison = Comparison::new(&analyse(&before)?, &analyse(&after)?, &limits);
    comparison.warnings.iter().for_each(output::warn);
    if json {
        output::json(&comparison)?
    } else {
        out!("{comparison}")
    }
    match &comparison.regressions()[..] {
        [] => Ok(()),
        worse => Err(Failure::timing(format!("{} is worse in {}", after.display(), worse.join(", ")))),
    }
}

fn watch(TopArgs { file, store, control, once }: TopArgs) -> Result {
    let mut top = match (file, store, control.unwrap_or_default()) {
        (Some(file), ..) => Top::of_trace(Trace::open(&file)?),
        (_, Some(store), _) => Top::of_app(socket_for(&store)?, store)?,
        (.., control) => Top::of_app(control.clone(), control)?,
    };
    if once || !io::stdout().is_terminal() { output::text(&(top.text()? + "\n")) } else { Ok(top.watch()?) }
}
