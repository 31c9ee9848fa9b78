//! The figures in Prometheus's text format.

use std::fmt::Write;

use super::report::Figures;

/// The name, kind and meaning of a series that each board has, and its value if the board has one.
type Series = (&'static str, &'static str, &'static str, fn(&Figures) -> Option<f64>);

fn count(value: Option<u64>) -> Option<f64> {
    value.map(|value| value as f64)
}

const SERIES: [Series; 10] = [
    ("up", "gauge", "Whether the board answers, and its app runs.", |it| Some(it.ticks.is_some().into())),
    ("ticks_total", "counter", "Ticks of the main task in this run.", |it| count(it.ticks)),
    ("deadline_misses_total", "counter", "Ticks that ended late.", |it| count(it.deadline_misses)),
    ("overruns_total", "counter", "Releases that a late tick ran over.", |it| count(it.overruns)),
    ("rejected_ticks_total", "counter", "Ticks that were rejected.", |it| count(it.rejected_ticks)),
    ("longest_step_seconds", "gauge", "The main task's longest step.", |it| {
        Some(count(it.longest_step_ns)? / 1e9)
    }),
    ("latency_seconds_total", "counter", "The main task's times from release to commit.", |it| {
        Some(it.latency_ns?.total as f64 / 1e9)
    }),
    ("longest_latency_seconds", "gauge", "The longest of those.", |it| Some(it.latency_ns?.max as f64 / 1e9)),
    ("store_ok", "gauge", "Whether its state is being stored.", |it| it.store_ok.map(f64::from)),
    ("durable_tick", "gauge", "The tick that it would resume at.", |it| count(it.durable_tick)),
];

/// A board's own words, as a label's value.
fn label(text: Option<&str>) -> String {
    let text = text.unwrap_or_default().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    text.replace(char::is_control, " ")
}

/// A page with these boards, which are in the order of their names. Prometheus takes one series of a name, so
/// boards that share theirs are counted, and shown as down.
pub fn metrics(boards: &[Figures], is_connected: bool) -> String {
    let named: Vec<_> = boards.chunk_by(|a, b| a.name == b.name).collect();
    let only =
        |same: &[Figures]| if let [board] = same { board.clone() } else { Figures::away(&same[0].name) };
    let (boards, mut page): (Vec<_>, _) = (named.iter().copied().map(only).collect(), String::new());
    let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, f64)>| {
        _ = writeln!(page, "# HELP tickwell_{name} {help}\n# TYPE tickwell_{name} {kind}");
        samples.iter().for_each(|(labels, value)| _ = writeln!(page, "tickwell_{name}{labels} {value}"));
    };
    let shared = named.iter().filter(|same| same.len() > 1).count() as f64;
    family(
        "router_up",
        "gauge",
        "Whether the router is connected.",
        vec![(String::new(), is_connected.into())],
    );
    family("shared_names", "gauge", "Names that several boards have.", vec![(String::new(), shared)]);
    let info = boards.iter().filter(|board| board.ticks.is_some()).map(|board| {
        let [app, version, mode] =
            [&board.app, &board.version, &board.mode].map(|text| label(text.as_deref()));
        (format!(r#"{{board="{}",app="{app}",version="{version}",mode="{mode}"}}"#, board.name), 1.0)
    });
    family("info", "gauge", "What the board runs.", info.collect());
    for (name, kind, help, value) in SERIES {
        let sample = |board: &Figures| Some((format!(r#"{{board="{}"}}"#, board.name), value(board)?));
        family(name, kind, help, boards.iter().filter_map(sample).collect());
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_boards_words_stay_in_their_label_and_each_name_has_one_series() {
        let board = |name: &str| Figures {
            name: name.into(),
            app: Some("a\\\"} 1\ntickwell_up{board=\"x\"} 0\r".into()),
            ticks: Some(12),
            longest_step_ns: Some(2500),
            latency_ns: Some(tickwell_control::Latencies { total: 24_000, max: 3000 }),
            ..Figures::default()
        };
        let page = metrics(&[board("a"), board("b"), board("b"), Figures::away("c")], true);
        let samples: Vec<_> = page.lines().filter(|line| !line.starts_with('#')).collect();
        let expected = [
            "tickwell_router_up 1",
            "tickwell_shared_names 1",
            r#"tickwell_info{board="a",app="a\\\"} 1\ntickwell_up{board=\"x\"} 0 ",version="",mode=""} 1"#,
            r#"tickwell_up{board="a"} 1"#,
            r#"tickwell_up{board="b"} 0"#,
            r#"tickwell_up{board="c"} 0"#,
            r#"tickwell_ticks_total{board="a"} 12"#,
            r#"tickwell_longest_step_seconds{board="a"} 0.0000025"#,
            r#"tickwell_latency_seconds_total{board="a"} 0.000024"#,
            r#"tickwell_longest_latency_seconds{board="a"} 0.000003"#,
        ];
        assert_eq!(samples, expected);
    }
}
