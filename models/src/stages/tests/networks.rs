//! Random networks of stages, with shared signals, loops and several outputs, against a plain interpreter.
//!
//! Here state feeds state and one signal reaches several sinks, which models seldom ask of the emitter.

use fastrand::Rng;

use super::*;

const TICKS: usize = 9;

/// A stage over flat signals. Signal 0 is the input, and signal `n` comes from stage `n - 1`.
#[derive(Debug)]
enum Node {
    Select(Vec<usize>),
    Slice(usize, usize),
    Join(usize),
    Scale,
    Clamp,
    RateLimit {
        from_first: bool,
    },
    Previous,
    /// The `previous` of a signal that comes later.
    Loop(usize),
    Window(usize),
    History {
        other: usize,
        length: usize,
        from_first: bool,
    },
    OverlapAdd(usize),
}

struct Network {
    /// Each with the signal that it reads.
    nodes: Vec<(usize, Node)>,
    widths: Vec<usize>,
}

impl Network {
    fn new(random: &mut Rng) -> Self {
        let mut network = Self { nodes: Vec::new(), widths: vec![random.usize(1..40)] };
        for _ in 0..random.usize(2..12) {
            network.grow(random);
        }
        // A loop may take any later signal of its width.
        for (index, (from, node)) in network.nodes.iter_mut().enumerate() {
            if let Node::Loop(width) = node {
                let fitting = (index + 1..network.widths.len()).filter(|&at| network.widths[at] == *width);
                *from = random.choice(fitting.collect::<Vec<_>>()).unwrap();
            }
        }
        network
    }

    fn grow(&mut self, random: &mut Rng) {
        let [from, other] = [(); 2].map(|()| random.usize(..self.widths.len()));
        let (width, both, from_first) =
            (self.widths[from], self.widths[from] + self.widths[other], random.bool());
        let (start, small) = (random.usize(..width), random.usize(1..5));
        let part = random.usize(1..=width - start);
        let (node, width) = match random.usize(..11) {
            0 => (Node::Select((0..part).map(|_| random.usize(..width)).collect()), part),
            1 => (Node::Slice(start, start + part), part),
            2 => (Node::Join(other), both),
            3 => (Node::Scale, width),
            4 => (Node::Clamp, width),
            5 => (Node::RateLimit { from_first }, width),
            6 => (Node::Previous, width),
            7 => (Node::Loop(width), width),
            8 => (Node::Window(width + small * start), width + small * start),
            9 => (Node::History { other, length: small, from_first }, small * both),
            _ => (Node::OverlapAdd(part), part),
        };
        if width <= 500 {
            self.nodes.push((from, node));
            self.widths.push(width);
        }
    }

    /// The signals that no later stage reads, and some others, even twice.
    fn outputs(&self, random: &mut Rng) -> Vec<usize> {
        let is_read = |signal: usize| {
            self.nodes[signal..].iter().any(|(from, node)| *from == signal && !matches!(node, Node::Loop(_)))
        };
        let unread = (0..self.widths.len()).filter(|&signal| !is_read(signal));
        unread.chain((0..random.usize(..3)).map(|_| random.usize(..self.widths.len()))).collect()
    }

    fn manifest(&self, outputs: &[usize]) -> String {
        let fill = |from_first: &bool| if *from_first { "fill = 'first'" } else { "fill = 'zero'" };
        let mut text = format!("input.s0.shape = [{}]\n", self.widths[0]);
        for (index, (from, node)) in self.nodes.iter().enumerate() {
            let keys = match node {
                Node::Select(indices) => format!("'select', indices = {indices:?}"),
                Node::Slice(start, end) => format!("'select', slice = [{start}, {end}]"),
                Node::Join(_) => "'join'".into(),
                Node::Scale => "'scale', multiply = -0.5, add = 0.25".into(),
                Node::Clamp => "'clamp', range = [-0.5, 0.25]".into(),
                Node::RateLimit { from_first } => {
                    format!("'rate_limit', per_tick = 0.25, {}", fill(from_first))
                }
                Node::Previous => "'previous'".into(),
                Node::Loop(width) => format!("'previous', shape = [{width}]"),
                Node::Window(size) => format!("'window', size = {size}"),
                Node::History { length, from_first, .. } => {
                    format!("'history', layout = 'term', length = {length}, {}", fill(from_first))
                }
                Node::OverlapAdd(hop) => format!("'overlap_add', hop = {hop}"),
            };
            let from = match node {
                Node::Join(other) | Node::History { other, .. } => format!("['s{from}', 's{other}']"),
                _ => format!("'s{from}'"),
            };
            text += &format!("stage.s{} = {{ from = {from}, kind = {keys} }}\n", index + 1);
        }
        text.extend(
            outputs.iter().enumerate().map(|(at, signal)| format!("output.y{at}.from = 's{signal}'\n")),
        );
        text
    }

    /// Every signal at every tick, worked out from the whole past rather than from state.
    fn interpret(&self, input: &Rows) -> Vec<Rows> {
        let mut signals = vec![Rows::new(); self.widths.len()];
        signals[0] = input.clone();
        for tick in 0..input.len() {
            for index in 1..signals.len() {
                let row = self.row(&signals, index, tick);
                signals[index].push(row);
            }
        }
        signals
    }

    fn row(&self, signals: &[Rows], index: usize, tick: usize) -> Vec<f64> {
        let (from, node) = &self.nodes[index - 1];
        let past = |signal: usize, ago: usize, from_first: bool| match tick.checked_sub(ago) {
            None if !from_first => vec![0.0; self.widths[signal]],
            then => signals[signal][then.unwrap_or(0)].clone(),
        };
        let now = || past(*from, 0, false);
        match *node {
            Node::Select(ref indices) => indices.iter().map(|&at| signals[*from][tick][at]).collect(),
            Node::Slice(start, end) => now()[start..end].into(),
            Node::Join(other) => [now(), past(other, 0, false)].concat(),
            Node::Scale => now().iter().map(|x| 0.25 - 0.5 * x).collect(),
            Node::Clamp => now().iter().map(|x| x.clamp(-0.5, 0.25)).collect(),
            Node::RateLimit { from_first: true } if tick == 0 => now(),
            Node::RateLimit { .. } => {
                now().iter().zip(past(index, 1, false)).map(|(x, y)| x.clamp(y - 0.25, y + 0.25)).collect()
            }
            Node::Previous | Node::Loop(_) => past(*from, 1, false),
            Node::Window(size) => frames(&signals[*from], size).swap_remove(tick),
            Node::History { other, length, from_first } => {
                let term = |signal| (0..length).rev().flat_map(move |ago| past(signal, ago, from_first));
                term(*from).chain(term(other)).collect()
            }
            Node::OverlapAdd(hop) => {
                let part = |at: usize, ago: usize| signals[*from][tick - ago].get(at + ago * hop);
                (0..hop).map(|at| (0..=tick).filter_map(|ago| part(at, ago)).sum()).collect()
            }
        }
    }
}

#[test]
fn random_networks_equal_their_definition() {
    let cases = std::env::var("TICKWELL_CASES").map_or(200, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let mut random = Rng::with_seed(seed);
        let network = Network::new(&mut random);
        let (outputs, input) = (network.outputs(&mut random), noise(TICKS, network.widths[0]));
        let (text, signals) = (network.manifest(&outputs), network.interpret(&input));
        let row = |tick: usize| outputs.iter().flat_map(|&signal| signals[signal][tick].clone()).collect();
        let what = format!("seed {seed}:\n{text}");
        let bundle = compile(&text, &Options::default()).unwrap_or_else(|error| panic!("{what}{error}"));
        assert_close(&step(&bundle, &input), &(0..TICKS).map(row).collect(), 1e-5, &what);
    }
}
