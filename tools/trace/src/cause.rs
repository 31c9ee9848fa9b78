//! Why a tick was slow.
//!
//! A tick is compared with the run's medians, and the cause is whatever explains most of its excess. What the
//! kernel counted comes first, since a stage that was interrupted is not slow. Where nothing explains most of
//! it, the cause is unknown.

use tickwell_log::trace::{Distribution, Header, Tick};

use crate::wording::{plain, time};

/// Medians need no more, and a trace may have thousands of spans.
const SPAN_DIGITS: u8 = 2;
const NAME_CHARS: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    LateSensor,
    LateWakeUp,
    Preemption,
    PageFault,
    Throttling,
    SlowStage,
    Unknown,
}

impl Cause {
    pub const ALL: [Self; 7] = [
        Self::LateSensor,
        Self::LateWakeUp,
        Self::Preemption,
        Self::PageFault,
        Self::Throttling,
        Self::SlowStage,
        Self::Unknown,
    ];

    /// Its name in JSON and CSV.
    pub fn key(self) -> &'static str {
        ["late_sensor", "late_wake_up", "preemption", "page_fault", "throttling", "slow_stage", "unknown"]
            [self as usize]
    }

    pub fn words(self) -> &'static str {
        ["late sensor", "late wake-up", "preemption", "page fault", "throttling", "slow stage", "unknown"]
            [self as usize]
    }
}

/// The distributions of a step's parts.
pub struct Profile {
    wake: Distribution,
    pub spans: Vec<Distribution>,
    /// In the order of their first spans.
    pub stages: Vec<(String, Distribution)>,
    stage_of_span: Vec<usize>,
    sums: Vec<u64>,
}

impl Profile {
    pub fn new(header: &Header) -> Self {
        let mut stages: Vec<(String, Distribution)> = Vec::new();
        let stage_of = |span: &tickwell_log::trace::Span| {
            stages.iter().rposition(|(name, _)| *name == span.stage).unwrap_or_else(|| {
                stages.push((span.stage.clone(), Distribution::new(SPAN_DIGITS)));
                stages.len() - 1
            })
        };
        let stage_of_span = header.spans.iter().map(stage_of).collect();
        Self {
            wake: Distribution::new(SPAN_DIGITS),
            spans: vec![Distribution::new(SPAN_DIGITS); header.spans.len()],
            sums: vec![0; stages.len()],
            stages,
            stage_of_span,
        }
    }

    pub fn add(&mut self, tick: &Tick) {
        self.wake.add(tick.wake_ns);
        // A rejected tick may have skipped the stages.
        if tick.rejection > 0 {
            return;
        }
        for ((all, &stage), &ns) in self.spans.iter_mut().zip(&self.stage_of_span).zip(&tick.spans_ns) {
            all.add(ns);
            self.sums[stage] += ns;
        }
        self.stages.iter_mut().zip(&mut self.sums).for_each(|((_, all), sum)| all.add(std::mem::take(sum)));
    }

    /// A judge that takes the medians so far as usual.
    pub fn judge<'a>(&self, header: &'a Header) -> Judge<'a> {
        let spans_ns: Vec<_> = self.spans.iter().map(|all| all.quantile(0.5)).collect();
        let usual = Tick { wake_ns: self.wake.quantile(0.5), spans_ns, ..Tick::default() };
        Judge { header, usual, stage_of_span: self.stage_of_span.clone(), stages: self.stages.len() }
    }
}

pub struct Judge<'a> {
    header: &'a Header,
    usual: Tick,
    stage_of_span: Vec<usize>,
    stages: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub cause: Cause,
    /// The span in which most of the time went, if it went in the step.
    pub span: Option<usize>,
    /// Whether the budget is too short even for a usual tick.
    is_chronic: bool,
}

fn is_most(part: u64, whole: u64) -> bool {
    part > 0 && part >= whole - whole / 3
}

impl Judge<'_> {
    /// Whether the tick needs explaining.
    pub fn is_late(&self, tick: &Tick) -> bool {
        tick.missed(self.header.budget_ns) || tick.sensor_late_ns > 0
    }

    pub fn verdict(&self, tick: &Tick) -> Verdict {
        // Then a tick that is much like the others is judged by its whole time.
        let is_chronic =
            self.usual.missed(self.header.budget_ns) && tick.latency_ns() < 2 * self.usual.latency_ns();
        let over = |ns: u64, usual_ns: u64| if is_chronic { ns } else { ns.saturating_sub(usual_ns) };
        let span_excess = |span: usize| over(tick.spans_ns[span], self.usual.spans_ns[span]);
        let mut by_stage = vec![0; self.stages];
        self.stage_of_span.iter().enumerate().for_each(|(span, &stage)| by_stage[stage] += span_excess(span));
        let (stage, stage_ns) =
            by_stage.iter().copied().enumerate().max_by_key(|&(_, ns)| ns).unwrap_or_default();
        let spans = (0..tick.spans_ns.len()).filter(|&span| self.stage_of_span[span] == stage);
        let (wake_ns, step_ns) = (over(tick.wake_ns, self.usual.wake_ns), by_stage.iter().sum());
        let excess_ns = wake_ns + step_ns;
        let is_in_step = is_most(step_ns, excess_ns);
        let cause = if tick.sensor_late_ns > excess_ns && !tick.missed(self.header.budget_ns) {
            Cause::LateSensor
        } else if tick.throttled {
            Cause::Throttling
        } else if tick.waited_ns > 0 && tick.waited_ns >= excess_ns / 2 {
            Cause::Preemption
        } else if is_most(wake_ns, excess_ns) {
            Cause::LateWakeUp
        } else if is_in_step && is_chronic {
            Cause::SlowStage
        } else if is_in_step && tick.page_faults > 0 {
            Cause::PageFault
        } else if is_in_step && tick.has_evidence && is_most(stage_ns, step_ns) {
            Cause::SlowStage
        } else {
            Cause::Unknown
        };
        let is_placed =
            is_in_step && cause != Cause::LateSensor && (is_chronic || is_most(stage_ns, step_ns));
        Verdict { cause, span: spans.max_by_key(|&span| span_excess(span)).filter(|_| is_placed), is_chronic }
    }

    /// The evidence for a verdict, in words.
    pub fn explain(&self, tick: &Tick, Verdict { cause, span, is_chronic }: Verdict) -> String {
        let place = span.map(|span| {
            let (named, stage) = (&self.header.spans[span], self.stage_of_span[span]);
            let of_stage = |tick: &Tick| {
                let spans = tick.spans_ns.iter().zip(&self.stage_of_span).filter(|&(_, &of)| of == stage);
                time(spans.map(|(ns, _)| ns).sum())
            };
            let node = named.nodes.first().or(named.kernel.as_ref());
            let node = node.map(|node| format!(", most at {}", plain(node, NAME_CHARS))).unwrap_or_default();
            let name = plain(&named.stage, NAME_CHARS);
            format!("`{name}` took {} (usually {}){node}", of_stage(tick), of_stage(&self.usual))
        });
        let woke = || format!("woke {} late", time(tick.wake_ns));
        let counted = match cause {
            Cause::LateSensor => return format!("its sample came {} late", time(tick.sensor_late_ns)),
            Cause::LateWakeUp => return format!("{} (usually {})", woke(), time(self.usual.wake_ns)),
            Cause::SlowStage if is_chronic => "even a usual tick is over the budget".into(),
            Cause::SlowStage => return place.unwrap_or_default(),
            Cause::Throttling => "the kernel withheld the core".into(),
            Cause::Preemption => format!("waited {} for its core", time(tick.waited_ns)),
            Cause::PageFault if tick.page_faults == 1 => "1 fault".into(),
            Cause::PageFault => format!("{} faults", tick.page_faults),
            Cause::Unknown if place.is_some() => "the kernel's counts are missing".into(),
            Cause::Unknown => {
                return format!(
                    "no one part explains it; {}, and stepped for {}",
                    woke(),
                    time(tick.step_ns())
                );
            }
        };
        format!("{counted}; {}", place.unwrap_or_else(woke))
    }
}
