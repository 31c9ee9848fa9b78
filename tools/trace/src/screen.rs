//! Drawing a live view on the terminal.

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

use crate::wording::time;

const REDRAW: Duration = Duration::from_millis(250);

/// What is shown at one time.
#[derive(Default)]
pub struct Screen {
    /// The text.
    pub lines: Vec<String>,
    /// The longest latency of each tenth of a second, newest first.
    pub bars: Vec<u64>,
    /// A bar above this is red.
    pub budget_ns: Option<u64>,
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
pub fn watch(refresh: &mut dyn FnMut() -> io::Result<Screen>) -> io::Result<()> {
    let mut screen = refresh()?;
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let mut show = || -> io::Result<()> {
        // Dropping it panics if the terminal has gone.
        let mut terminal = mem::ManuallyDrop::new(ratatui::try_init()?);
        // Reading a terminal that has gone spins for ever, so that is left to a thread that nothing waits for.
        let (sender, quit) = mpsc::channel();
        thread::Builder::new().name("keys".into()).spawn(move || _ = sender.send(await_quit()))?;
        while !stop.load(Ordering::Relaxed) {
            terminal.draw(|frame| draw(frame, &screen))?;
            if let Ok(result) = quit.recv_timeout(REDRAW) {
                return result;
            }
            screen = refresh()?;
        }
        Ok(())
    };
    let result = show();
    _ = ratatui::try_restore();
    _ = io::stdout().execute(cursor::Show);
    result
}
