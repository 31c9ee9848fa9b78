//! The report as one page that needs no network and runs no script. Its tables are bounded, and so is its size.

use tickwell_log::trace::{Distribution, Finding};

use crate::analysis::Analysis;
use crate::charts;
use crate::text::{QUANTILES, losses};
use crate::wording::{plain, time};

const STYLE: &str = include_str!("report.css");
const MOST_ROWS: usize = 200;
const KERNELS_SHOWN: usize = 30;
const MOST_CHARS: usize = 240;

/// A user's text, which stays text in an element or an attribute.
fn escaped(text: &str) -> String {
    let entity = |c: char| match c {
        '&' | '<' | '>' | '"' | '\'' => format!("&#{};", c as u32),
        _ => c.into(),
    };
    plain(text, MOST_CHARS).chars().map(entity).collect()
}

/// The same, with what stands between backticks set as code.
fn prose(text: &str) -> String {
    let part = |(index, part): (usize, &str)| match index % 2 {
        0 => part.into(),
        _ => format!("<code>{part}</code>"),
    };
    escaped(text).split('`').enumerate().map(part).collect()
}

fn table(id: &str, head: &str, rows: impl Iterator<Item = String>) -> String {
    let rows: String = rows.take(MOST_ROWS).collect();
    format!("<div class='wide'><table id='{id}'><thead><tr>{head}</thead><tbody>{rows}</tbody></table></div>")
}

fn section(title: &str, body: &str) -> String {
    format!("<section><h2>{title}</h2>{body}</section>\n")
}

/// Percentiles of named parts. With `whole_ns`, each has a bar for its median's share of that.
fn times_table<'a>(
    id: &str,
    rows: impl Iterator<Item = (String, &'a Distribution)>,
    whole_ns: Option<u64>,
) -> String {
    let head: String = QUANTILES.iter().map(|(name, _)| format!("<th class='n'>{name}")).collect();
    let row = |(name, times): (String, &Distribution)| {
        let cell = |&(_, fraction): &(&str, f64)| format!("<td class='n'>{}", time(times.quantile(fraction)));
        let bar = whole_ns.map(|whole_ns| {
            let percent = (100.0 * times.quantile(0.5) as f64 / whole_ns.max(1) as f64).min(100.0);
            format!("<span class='bar' style='width:{percent:.1}%'></span>")
        });
        format!(
            "<tr><th>{}{}{}",
            escaped(&name),
            bar.unwrap_or_default(),
            QUANTILES.iter().map(cell).collect::<String>()
        )
    };
    table(id, &format!("<th>{head}"), rows.filter(|(_, times)| times.count() > 0).map(row))
}

fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let entries: String =
        entries.into_iter().map(|(class, name)| format!("<li class='{class}'>{name}")).collect();
    format!("<ul class='legend'>{entries}</ul>")
}

fn heading(analysis: &Analysis) -> String {
    let (header, misses) = (&analysis.trace.header, analysis.count("deadline_misses"));
    let (app, ticks, setting) = (escaped(&header.app), analysis.count("ticks"), escaped(&analysis.setting()));
    let mut html = format!("<header><h1>{app}</h1><p>{ticks} ticks; {setting}</p></header>\n");
    if ticks > 0 {
        let class = header.budget_ns.map_or("", |_| if misses > 0 { "missed" } else { "held" });
        let causes = analysis
            .ranked_causes()
            .into_iter()
            .map(|(cause, count)| format!("<li>{count} {}", cause.words()));
        let losses =
            losses(|key| analysis.count(key)).into_iter().map(|loss| format!("<li class='also'>{loss}"));
        let (standing, items) = (analysis.standing(), causes.chain(losses).collect::<String>());
        html += &format!("<div id='standing' class='{class}'><p>{standing}</p><ul>{items}</ul></div>\n");
    }
    html.extend(analysis.caveats.iter().map(|caveat| format!("<p class='caveat'>{}</p>\n", escaped(caveat))));
    html
}

fn figures(analysis: &Analysis) -> String {
    let latencies = analysis.latencies();
    let tail = charts::tail(analysis) + &legend(latencies.iter().map(|&(key, name, _)| (key, name)));
    let marks = [("mean", "mean"), ("held", "longest"), ("missed", "with a miss"), ("flush", "store flush")];
    let timeline = charts::timeline(analysis, MOST_ROWS) + &legend(marks);
    let store = [("store write", &analysis.store_writes), ("store flush", &analysis.store_flushes)];
    let rows =
        latencies.iter().map(|&(_, name, times)| (name, times)).chain(analysis.handovers()).chain(store);
    let latency = times_table("latency", rows.map(|(name, times)| (name.into(), times)), None);
    let stages = &analysis.profile.stages;
    let whole_ns = Some(stages.iter().map(|(_, times)| times.quantile(0.5)).sum());
    let stages = times_table("stages", stages.iter().map(|(name, times)| (name.clone(), times)), whole_ns);
    let mut html = format!(
        "<div class='pair'>{}{}{}{}</div>",
        section("Latency by percentile", &tail),
        section("Release to commit, over the run", &timeline),
        section("Latency", &latency),
        section("Stages", &stages),
    );
    let worst = analysis.worst.iter().map(|worst| {
        let (tick, at, latency) = (worst.tick, time(worst.at_ns), time(worst.latency_ns));
        let (class, cause, detail) = (if worst.missed { "missed" } else { "" }, worst.cause.words(), prose(&worst.detail));
        format!("<tr id='tick-{tick}'><td class='n'>{tick}<td class='n'>{at}<td class='n {class}'>{latency}<th>{cause}<td>{detail}")
    });
    let head = "<th class='n'>tick<th class='n'>at<th class='n'>latency<th>cause<th>evidence";
    html.extend((!analysis.worst.is_empty()).then(|| section("Worst ticks", &table("worst", head, worst))));
    let kernels = analysis.kernels();
    let rows = kernels
        .iter()
        .take(KERNELS_SHOWN)
        .map(|&span| (analysis.kernel_name(span), &analysis.profile.spans[span]));
    html.extend(
        (!kernels.is_empty()).then(|| section("Slowest kernels", &times_table("kernels", rows, whole_ns))),
    );
    html
}

fn board(findings: &[Finding]) -> String {
    let row = |Finding { name, found, ok, remedy }: &Finding| {
        let (class, mark, remedy) = match ok {
            Some(true) => ("held", "ok", ""),
            Some(false) => ("missed", "fix", remedy.as_str()),
            None => ("", "unknown", ""),
        };
        let [name, found, remedy] = [name, found, remedy].map(prose);
        format!("<tr><td class='{class}'>{mark}<th>{name}<td>{found}<td>{remedy}")
    };
    section("The board", &table("board", "<th><th>setting<th>found<th>remedy", findings.iter().map(row)))
}

/// The report as one page, which needs no network.
pub fn report(analysis: &Analysis) -> String {
    let header = &analysis.trace.header;
    let task =
        |task: &Analysis| heading(task) + &if task.totals.ticks > 0 { figures(task) } else { String::new() };
    // A page's ids must differ, and the links within each task's part go with them.
    let others = analysis.tasks.iter().enumerate().map(|(index, (_, other))| {
        task(other)
            .replace(" id='", &format!(" id='task{index}-"))
            .replace("href='#", &format!("href='#task{index}-"))
    });
    let tasks: String = [task(analysis)].into_iter().chain(others).collect();
    format!(
        "<!doctype html>\n<html lang='en'><meta charset='utf-8'>\
         <meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <meta name='viewport' content='width=device-width, initial-scale=1'>\
         <title>{}: latency</title>\n<style>\n{STYLE}</style>\n<main>{tasks}{}</main></html>\n",
        escaped(&header.app),
        board(&header.board),
    )
}
