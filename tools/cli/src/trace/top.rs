//! A live view of a run. It follows the trace's file, so watching costs the run nothing.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, mem, thread};

use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::{ExecutableCommand, cursor};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Style};
use ratatui::widgets::{Block, Borders, Paragraph, Sparkline, SparklineBar};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tickwell_runtime::internal::{Reply, Request, ask};

use super::analysis::{Worst, latencies};
use super::cause::Profile;
use super::format::{Event, Tick, Totals};
use super::text::{losses, standing, table_head, table_row, worst_head, worst_row};
use super::{Trace, plain, time};
use crate::Result;

const REDRAW: Duration = Duration::from_millis(250);
const DIGITS: u8 = 2;
const SECOND_NS: u64 = 1_000_000_000;
const BAR_NS: u64 = SECOND_NS / 10;
/// More than a terminal has columns.
const BARS: usize = 1000;
const LATE_TICKS: usize = 8;

/// What is shown at one time.
#[derive(Default)]
pub struct Screen {
    pub lines: Vec<String>,
    /// The longest latency of each tenth of a second, newest first.
    bars: Vec<u64>,
    budget_ns: Option<u64>,
}

pub trait View {
    fn refresh(&mut self) -> Result<Screen>;
}

/// The counts of a run that keeps no trace.
pub struct StatusView {
    pub socket: PathBuf,
    pub name: PathBuf,
}

impl View for StatusView {
    fn refresh(&mut self) -> Result<Screen> {
        let Reply::Status(status) = ask(&self.socket, &self.name, &Request::Status)? else {
            return Ok(Screen::default());
        };
        let text =
            format!("{status}\n\nStart the app with --trace FILE to see its latencies, and why it misses.");
        Ok(Screen { lines: text.lines().map(|line| plain(line, 200)).collect(), ..Screen::default() })
    }
}

pub struct TraceView {
    trace: Trace,
    next_frame: u64,
    all: Totals,
    /// The second that the newest tick lies in, its totals, and those of the one before.
    second: u64,
    present: Totals,
    last: Option<Totals>,
    profile: Profile,
    /// Each tenth of a second that had a tick, and its longest latency.
    bars: VecDeque<(u64, u64)>,
    late: VecDeque<Tick>,
}

impl TraceView {
    pub fn new(trace: Trace) -> Self {
        Self {
            profile: Profile::new(&trace.header),
            trace,
            next_frame: 0,
            all: Totals::new(DIGITS),
            second: 0,
            present: Totals::new(DIGITS),
            last: None,
            bars: VecDeque::new(),
            late: VecDeque::new(),
        }
    }

    /// Reads what has been written since the last call, and says whether the run has ended in order.
    fn catch_up(&mut self) -> Result<bool> {
        let budget_ns = self.trace.header.budget_ns;
        let scan = self.trace.scan(self.next_frame, |event| {
            let at_ns = self.trace.since_start(event.at_ns());
            if matches!(event, Event::Tick(_)) && at_ns / SECOND_NS > self.second {
                self.second = at_ns / SECOND_NS;
                self.last = Some(mem::replace(&mut self.present, Totals::new(DIGITS)));
            }
            self.all.add(&event, budget_ns);
            self.present.add(&event, budget_ns);
            let Event::Tick(tick) = event else { return };
            self.profile.add(&tick);
            match self.bars.front_mut() {
                Some((bar, longest_ns)) if *bar == at_ns / BAR_NS => {
                    *longest_ns = tick.latency_ns().max(*longest_ns)
                }
                _ => self.bars.push_front((at_ns / BAR_NS, tick.latency_ns())),
            }
            self.bars.truncate(BARS);
            if tick.missed(budget_ns) || tick.sensor_late_ns > 0 {
                self.late.push_front(tick);
                self.late.truncate(LATE_TICKS);
            }
        })?;
        self.next_frame = scan.next_frame;
        let Some(trailer) = scan.trailer else { return Ok(false) };
        self.all = trailer.totals;
        Ok(trailer.summary.is_some())
    }
}

impl View for TraceView {
    fn refresh(&mut self) -> Result<Screen> {
        let is_live = self.trace.is_live();
        let has_ended = self.catch_up()?;
        let (header, all) = (&self.trace.header, &self.all);
        let state = if has_ended {
            "ended"
        } else if is_live {
            "running"
        } else if all.ticks == 0 {
            "not running"
        } else {
            "killed, or truncated"
        };
        let mut lines = vec![format!("{}: {} ticks; {state}", plain(&header.app, 60), all.ticks)];
        if all.ticks > 0 {
            lines.push(standing(header.budget_ns, all.deadline_misses, all.ticks, all.latency.quantile(1.0)));
        }
        lines.push(
            losses(|key| all.keyed().find(|&(name, _)| name == key).map_or(0, |(_, count)| count)).join(", "),
        );
        let last = self.last.as_ref().filter(|last| !header.misses_only && last.ticks > 0);
        for (title, totals) in last.map(|last| ("last second", last)).into_iter().chain([("whole run", all)])
        {
            lines.push(table_head(title));
            let rows = latencies(totals, header.period_ns.is_some());
            lines.extend(rows.into_iter().map(|(_, name, times)| table_row(name, times)));
        }
        if !self.late.is_empty() {
            let judge = self.profile.judge(header);
            lines.extend([String::new(), worst_head("late ticks")]);
            lines.extend(self.late.iter().map(|tick| worst_row(&Worst::new(&self.trace, &judge, tick))));
        }
        let bars = self.bars.iter().map(|&(_, longest_ns)| longest_ns).collect();
        Ok(Screen { lines, bars, budget_ns: header.budget_ns })
    }
}

fn draw(frame: &mut ratatui::Frame<'_>, Screen { lines, bars, budget_ns }: &Screen) {
    let height = if bars.is_empty() { 0 } else { (frame.area().height / 4).min(9) };
    let parts = [Constraint::Fill(1), Constraint::Length(height), Constraint::Length(1)];
    let [text, chart, help] = Layout::vertical(parts).areas(frame.area());
    frame.render_widget(Paragraph::new(lines.join("\n")), text);
    let shown = &bars[..bars.len().min(chart.width.into())];
    let top_ns = budget_ns.or(shown.iter().copied().max()).unwrap_or(0).max(1);
    let bar = |&ns: &u64| {
        let colour =
            if budget_ns.is_some_and(|budget_ns| ns > budget_ns) { Color::Red } else { Color::Green };
        // Even the shortest shows.
        let eighths =
            (ns.min(top_ns) as f64 / top_ns as f64 * 8.0 * f64::from(height.saturating_sub(1))).ceil();
        SparklineBar::from(eighths as u64).style(Some(Style::new().fg(colour)))
    };
    let title = format!("longest of each 100 ms, up to {} ", time(top_ns));
    let block = Block::new().borders(Borders::TOP).title(title);
    let most = 8 * u64::from(height.saturating_sub(1));
    frame.render_widget(
        Sparkline::default().block(block).max(most.max(1)).data(shown.iter().rev().map(bar)),
        chart,
    );
    frame.render_widget(Paragraph::new("q quits"), help);
}

fn await_quit() -> io::Result<()> {
    let is_quit = |key: KeyEvent| match key.code {
        KeyCode::Char('c') => key.modifiers.contains(KeyModifiers::CONTROL),
        code => matches!(code, KeyCode::Char('q' | 'Q') | KeyCode::Esc),
    };
    while !event::read()?.as_key_press_event().is_some_and(is_quit) {}
    Ok(())
}

/// Takes over the terminal until the user quits, or the terminal has gone.
pub fn watch(view: &mut dyn View) -> Result {
    let mut screen = view.refresh()?;
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let mut show = || -> Result {
        // Dropping it panics if the terminal has gone.
        let mut terminal = mem::ManuallyDrop::new(ratatui::try_init()?);
        // Reading a terminal that has gone spins for ever, so that is left to a thread that nothing waits for.
        let (sender, quit) = mpsc::channel();
        thread::Builder::new().name("keys".into()).spawn(move || _ = sender.send(await_quit()))?;
        while !stop.load(Ordering::Relaxed) {
            terminal.draw(|frame| draw(frame, &screen))?;
            if let Ok(result) = quit.recv_timeout(REDRAW) {
                return Ok(result?);
            }
            screen = view.refresh()?;
        }
        Ok(())
    };
    let result = show();
    _ = ratatui::try_restore();
    _ = io::stdout().execute(cursor::Show);
    result
}
