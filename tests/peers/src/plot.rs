//! The results as an SVG dot plot: a row for each model, and speed against ONNX Runtime on a logarithmic axis.
//!
//! It has no background and only middle tones, so it reads on light and dark pages. Series differ in shape as
//! well as in colour.

use crate::measure::{Figures, Measured};

const WIDTH: f64 = 720.0;
const ROW: f64 = 24.0;
/// The edges of the plotting area.
const LEFT: f64 = 160.0;
const RIGHT: f64 = 640.0;
const TOP: f64 = 76.0;
const INK: &str = "#747e8a";
const BLUE: &str = "#2f81f7";

struct Series {
    name: &'static str,
    /// An element centred on the origin.
    marker: &'static str,
    figures: fn(&Measured) -> Option<&Figures>,
}

/// Later ones are drawn over earlier ones.
const SERIES: [Series; 4] = [
    Series {
        name: "tract",
        marker: r##"<path d="M0-6 6 0 0 6-6 0z" fill="#d9730d"/>"##,
        figures: |case| case.tract.as_ref().ok(),
    },
    Series {
        name: "tickwell",
        marker: r##"<circle r="5.5" fill="#2f81f7"/>"##,
        figures: |case| Some(&case.tickwell),
    },
    Series {
        name: "f16 weights",
        marker: r##"<circle r="4.5" fill="none" stroke="#1a9e8f" stroke-width="1.6"/>"##,
        figures: |case| Some(&case.f16),
    },
    Series {
        name: "int8 weights",
        marker: r##"<path d="M-4-4 4 4M-4 4 4-4" stroke="#a371f7" stroke-width="1.8"/>"##,
        figures: |case| Some(&case.int8),
    },
];

impl Series {
    fn mark(&self, x: f64, y: f64) -> String {
        format!(r#"<g transform="translate({x:.1} {y})">{}</g>"#, self.marker)
    }
}

pub fn svg(cases: &[Measured]) -> String {
    let mut cases: Vec<_> = cases.iter().collect();
    cases.sort_by(|a, b| b.speed(&b.tickwell).total_cmp(&a.speed(&a.tickwell)));
    let speeds = cases
        .iter()
        .flat_map(|case| SERIES.iter().filter_map(|series| Some(case.speed((series.figures)(case)?))));
    let (low, high) = speeds.map(f64::log2).fold((0.0, 1.0), |(low, high), x| (x.min(low), x.max(high)));
    let (low, high) = (low - 0.15, high + 0.15);
    let x = |speed: f64| LEFT + (RIGHT - LEFT) * (speed.log2() - low) / (high - low);
    let bottom = TOP + ROW * cases.len() as f64;

    let mut parts = header(bottom + 28.0);
    for power in low.ceil() as i32..=high.floor() as i32 {
        let speed = 2f64.powi(power);
        let (x, opacity) = (x(speed), if power == 0 { 1.0 } else { 0.25 });
        parts.push(format!(r#"<path d="M{x:.1} {TOP}V{bottom}" stroke="{INK}" opacity="{opacity}"/>"#));
        parts.push(text(x, bottom + 18.0, "middle", &format!("{speed}×")));
    }
    parts.push(text(x(1.0), TOP - 6.0, "middle", "ONNX Runtime"));
    parts.push(text(WIDTH - 8.0, TOP - 6.0, "end", "tickwell"));
    for (row, case) in cases.iter().enumerate() {
        let (y, speed) = (TOP + ROW * (row as f64 + 0.5), case.speed(&case.tickwell));
        parts.push(text(LEFT - 12.0, y + 4.5, "end", &case.name));
        parts.push(text(WIDTH - 8.0, y + 4.5, "end", &format!("{speed:.1}×")));
        parts.push(format!(r#"<path d="M{LEFT} {y}H{RIGHT}" stroke="{INK}" opacity="0.15"/>"#));
        parts.push(format!(
            r#"<path d="M{:.1} {y}H{:.1}" stroke="{BLUE}" stroke-width="3"/>"#,
            x(1.0),
            x(speed)
        ));
        let mark = |series: &Series| Some(series.mark(x(case.speed((series.figures)(case)?)), y));
        parts.extend(SERIES.iter().filter_map(mark));
    }
    parts.join("\n") + "\n</svg>\n"
}

/// The opening tag, the title and the legend.
fn header(height: f64) -> Vec<String> {
    let title = "Speed of a tick against ONNX Runtime, on one core (further right is faster)";
    let size = format!(r#"width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}""#);
    let style = format!(r#"font-family="sans-serif" font-size="13" fill="{INK}""#);
    let mut parts = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>"#),
        format!("<title>{title}</title>"),
        format!(r#"<g font-weight="bold">{}</g>"#, text(WIDTH / 2.0, 18.0, "middle", title)),
    ];
    let mut x = LEFT + 20.0;
    for series in &SERIES {
        parts.extend([series.mark(x, 39.5), text(x + 12.0, 44.0, "start", series.name)]);
        x += 44.0 + 7.0 * series.name.len() as f64;
    }
    parts
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}
