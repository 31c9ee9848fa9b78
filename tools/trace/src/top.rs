//! A live view of a run. It follows the trace's file, so watching costs the run nothing.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{io, mem};

use tickwell_control::{Reply, Request, Status, ask};
use tickwell_log::trace::{Event, Tick, Totals, Trace};

use crate::analysis::{ModeChange, Worst, latencies};
use crate::cause::Profile;
use crate::screen::{self, Screen};
use crate::text::{losses, standing, table_head, table_row, worst_head, worst_row};
use crate::wording::plain;

const DIGITS: u8 = 2;
const SECOND_NS: u64 = 1_000_000_000;
const BAR_NS: u64 = SECOND_NS / 10;
/// More than a terminal has columns.
const BARS: usize = 1000;
const LATE_TICKS: usize = 8;

/// A live view of a run.
pub struct Top(Box<dyn FnMut() -> io::Result<Screen>>);

impl Top {
    /// Of the run that writes `trace`.
    pub fn of_trace(trace: Trace) -> Self {
        let mut others: Vec<_> =
            trace.others().into_iter().filter_map(|(_, trace)| trace).map(TraceView::new).collect();
        let mut view = TraceView::new(trace);
        Self(Box::new(move || {
            let mut screen = view.refresh()?;
            for task in &mut others {
                screen.lines.extend([String::new()].into_iter().chain(task.refresh()?.lines));
            }
            Ok(screen)
        }))
    }

    /// Of the app at a control socket, which errors call `name`. Only its counts are shown if it keeps no trace.
    pub fn of_app(socket: PathBuf, name: PathBuf) -> io::Result<Self> {
        if let Some(trace) = status(&socket, &name)?.trace {
            return Trace::open(trace.as_ref()).map(Self::of_trace);
        }
        Ok(Self(Box::new(move || {
            let hint = "Start the app with --trace FILE to see its latencies, and why it misses.";
            let text = format!("{}\n\n{hint}", status(&socket, &name)?);
            Ok(Screen { lines: text.lines().map(|line| plain(line, 200)).collect(), ..Screen::default() })
        })))
    }

    /// The view as it is now.
    pub fn text(&mut self) -> io::Result<String> {
        Ok(self.0()?.lines.join("\n"))
    }

    /// Takes over the terminal until the user quits, or the terminal has gone.
    pub fn watch(&mut self) -> io::Result<()> {
        screen::watch(&mut self.0)
    }
}

fn status(socket: &Path, name: &Path) -> io::Result<Box<Status>> {
    match ask(socket, name, &Request::Status).map_err(io::Error::other)? {
        Reply::Status(status) => Ok(status),
        _ => Err(io::Error::other(format!("{}: that is not an app's control socket", name.display()))),
    }
}

struct TraceView {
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
    mode: Option<ModeChange>,
}

impl TraceView {
    fn new(trace: Trace) -> Self {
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
            mode: None,
        }
    }

    /// Reads what has been written since the last call, and says whether the run has ended in order.
    fn catch_up(&mut self) -> io::Result<bool> {
        let budget_ns = self.trace.header.budget_ns;
        let scan = self.trace.scan(self.next_frame, |event| {
            let at_ns = self.trace.since_start(event.at_ns());
            if matches!(event, Event::Tick(_)) && at_ns / SECOND_NS > self.second {
                self.second = at_ns / SECOND_NS;
                self.last = Some(mem::replace(&mut self.present, Totals::new(DIGITS)));
            }
            self.all.add(&event, budget_ns);
            self.present.add(&event, budget_ns);
            self.mode = ModeChange::of(&self.trace, &event).or(self.mode.take());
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

    fn refresh(&mut self) -> io::Result<Screen> {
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
        lines.extend(self.mode.iter().map(ModeChange::headline));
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
