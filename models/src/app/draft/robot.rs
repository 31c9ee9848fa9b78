//! The manifest for a robot's policy, from its metadata: raw joint states in, and targets and gains out.
//!
//! Whatever the metadata does not settle is written as `?`, which does not compile.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use tickwell_bundle::shape::elements;

use super::policy::{Policy, Source, Term};
use super::{Draft, plain, string};
use crate::onnx::Declared;

/// How many names or numbers go on a line.
const NAMES_A_LINE: usize = 3;
const NUMBERS_A_LINE: usize = 10;
const HEAD: &str = "\
# Written from the metadata of the policy's export. Observations mean what their names mean in the framework's own
# locomotion tasks, so compare them with your task. `tickwell inspect` checks this file.";
const ORDER: &str = "\
# They are in the policy's order, whatever the inputs' is. For a robot with another, give each output that list as its
# `columns`, take it from a stage such as \"target[motors]\", and put its safe values in that order.";
const MODE: &str = r#"
# Nothing moves until the app is armed. The target then starts from the measured pose.
[mode]
ramp_in = "1s"

[fault]
action = "hold"
escalate = { after = 5, action = "safe" }
"#;

pub(super) struct Robot<'a> {
    draft: &'a Draft<'a>,
    policy: Policy,
    observation: &'a Declared,
    actions: &'a Declared,
    /// Of each term, on one tick.
    widths: Vec<Option<usize>>,
}

/// With every open dimension at 1.
fn count(port: &Declared) -> Option<usize> {
    elements(&port.shape.as_ref()?.iter().map(|size| size.unwrap_or(1)).collect::<Vec<_>>())
}

/// The port with this name, or else the only one.
fn port<'a>(ports: impl Iterator<Item = &'a Declared>, name: &str) -> Result<&'a Declared, String> {
    let ports: Vec<_> = ports.collect();
    let found = ports.iter().find(|port| port.name == name || ports.len() == 1);
    found.copied().ok_or_else(|| format!("none of the model's ports is called `{name}`"))
}

impl<'a> Robot<'a> {
    /// An error says why the metadata does not fit the model.
    pub fn new(draft: &'a Draft<'a>, mut policy: Policy) -> Result<Self, String> {
        let (observation, actions) = (port(draft.live(), "obs")?, port(draft.given(), "actions")?);
        if let Some(count) = count(actions).filter(|&count| count != policy.joints.len()) {
            return Err(format!(
                "it names {} joints, and the model has {count} actions",
                policy.joints.len()
            ));
        }
        let mut widths: Vec<_> = policy.terms.iter().map(|term| policy.width(term)).collect();
        let known = policy
            .terms
            .iter()
            .zip(&widths)
            .filter_map(|(term, width)| Some((*width)? * term.history.unwrap_or(1)));
        let (known, wanted) = (known.sum::<usize>(), count(observation));
        let open: Vec<usize> = (0..widths.len()).filter(|&at| widths[at].is_none()).collect();
        match (&open[..], wanted, policy.terms.iter().all(|term| term.history.is_some())) {
            // There is then no room for a history.
            ([], Some(wanted), _) if wanted == known => {
                policy.terms.iter_mut().for_each(|term| _ = term.history.get_or_insert(1));
            }
            ([], Some(wanted), true) => {
                return Err(format!("its observations have {known} elements, and the model takes {wanted}"));
            }
            (&[at], Some(wanted), true) => {
                let (rest, ticks) = (wanted.saturating_sub(known), policy.terms[at].history.unwrap_or(1));
                widths[at] = (rest > 0 && rest % ticks == 0).then_some(rest / ticks);
            }
            _ => {}
        }
        Ok(Self { draft, policy, observation, actions, widths })
    }

    pub fn write(&self, text: &mut String, file: &str, rate_hz: Option<f64>) -> fmt::Result {
        let name = &self.draft.name;
        writeln!(text, "{HEAD}\nname = {}\n\n[tick]", string(name))?;
        match rate_hz {
            Some(rate_hz) => writeln!(text, "rate_hz = {rate_hz}")?,
            None => writeln!(text, "rate_hz = \"?\" # as in training: 1 / (timestep * decimation)")?,
        }
        let joints = list(self.policy.joints.iter().map(|joint| string(joint)), NAMES_A_LINE);
        writeln!(text, "\n[names]\njoints = {joints}")?;
        self.inputs(text)?;
        self.observations(text)?;
        writeln!(text, "\n[model.{name}]\nfile = {}", string(file))?;
        writeln!(text, "feed = {{ {} = \"observation\" }}", super::key(&self.observation.name))?;
        if self.draft.given().count() > 1 {
            writeln!(text, "outputs = [{}]", string(&self.actions.name))?;
        }
        self.draft.state(text)?;
        self.outputs(text)?;
        text.write_str(MODE)
    }

    fn inputs(&self, text: &mut String) -> fmt::Result {
        writeln!(text, "\n[input.joint_pos] # for a robot with another order, see the outputs too")?;
        writeln!(text, "columns = \"joints\"")?;
        let mut written = BTreeSet::new();
        for (term, width) in self.policy.terms.iter().zip(&self.widths) {
            let table = match term.source {
                Some(Source::JointOffsets | Source::LastAction) => continue,
                Some(Source::JointVelocities) => "[input.joint_vel]\ncolumns = \"joints\"".into(),
                Some(Source::Gravity) => {
                    "[input.orientation] # w, x, y, z\nquantity = \"orientation\"".into()
                }
                Some(Source::AngularVelocity) => {
                    "[input.gyro] # in the base's frame\nquantity = \"angular_rate\"".into()
                }
                Some(Source::LinearVelocity) => {
                    "[input.base_lin_vel] # in the base's frame\nshape = [3]\nunit = \"m/s\"".into()
                }
                Some(Source::VelocityCommand) => {
                    "[input.command] # in m/s and rad/s\ncolumns = [\"forward\", \"left\", \"turn\"]".into()
                }
                None => format!(
                    "[input.{}] # your task's own term: feed it as training computed it, before its clip and scale\n{}",
                    word(term),
                    width.map_or("shape = [\"?\"] # its number of elements".into(), |width| format!(
                        "shape = [{width}]"
                    ))
                ),
            };
            if written.insert(table.clone()) {
                writeln!(text, "\n{table}")?;
            }
        }
        Ok(())
    }

    fn observations(&self, text: &mut String) -> fmt::Result {
        let (actions, joints) =
            (format!("{}.{}", self.draft.name, self.actions.name), self.policy.joints.len());
        writeln!(text, "\n[stage]\npose = {}", by_joint(&self.policy.pose))?;
        writeln!(text, "action = {{ kind = \"reshape\", from = {}, shape = [{joints}] }}", string(&actions))?;
        if self.policy.terms.iter().any(|term| term.source == Some(Source::LastAction)) {
            writeln!(text, "last_action = {{ kind = \"previous\", from = \"action\", shape = [{joints}] }}")?;
        }
        let mut parts = Vec::new();
        for term in &self.policy.terms {
            let mut stage = format!("obs_{}", word(term));
            let remark =
                if term.scale.is_none() { " # its scale in training, or 1; add any clip too" } else { "" };
            writeln!(text, "{stage} = \"{}\"{remark}", formula(term))?;
            if term.history != Some(1) {
                let length = term.history.map_or("\"?\"".into(), |ticks| ticks.to_string());
                let remark = if term.history.is_none() { " # its history in training, or 1" } else { "" };
                writeln!(
                    text,
                    "{stage}_history = {{ kind = \"history\", from = \"{stage}\", length = {length} }}{remark}"
                )?;
                stage += "_history";
            }
            parts.push(stage);
        }
        writeln!(text, "observation = \"\"\"{}\"\"\"", list(parts.into_iter(), NAMES_A_LINE))
    }

    fn outputs(&self, text: &mut String) -> fmt::Result {
        let Policy { pose, gains, action_scale, .. } = &self.policy;
        match action_scale.as_deref() {
            Some([scale]) => writeln!(text, "\n[stage.wanted]\nexpr = \"pose + {scale} * action\"")?,
            Some(scales) => {
                writeln!(text, "\n[stage.wanted]\nexpr = \"\"\"pose + action * {}\"\"\"", numbers(scales))?
            }
            None => writeln!(
                text,
                "\n[stage.wanted]\nexpr = \"?\" # the joints' targets, as in pose + 0.25 * action"
            )?,
        }
        writeln!(text, "\n[stage.target]\nkind = \"ramp_in\"\nfrom = \"wanted\"\nstart = \"joint_pos\"")?;
        let unknown = || "\"?\" # as in training, such as named([40, 40], joints)".to_owned();
        let [stiffness, damping] =
            gains.as_ref().map_or([unknown(), unknown()], |gains| gains.each_ref().map(|it| by_joint(it)));
        writeln!(text, "\n[stage.stiffness]\nexpr = {stiffness}\n\n[stage.damping]\nexpr = {damping}")?;
        writeln!(
            text,
            "\n# Each motor needs all three: its torque is stiffness * (target - joint_pos) - damping * joint_vel."
        )?;
        writeln!(text, "# At their safe values it only damps.\n{ORDER}")?;
        writeln!(text, "[output.target]\ncolumns = \"joints\"\nsafe = {}", numbers(pose))?;
        writeln!(text, "\n[output.stiffness]\ncolumns = \"joints\"\nsafe = 0")?;
        writeln!(
            text,
            "\n[output.damping]\ncolumns = \"joints\"\nsafe = {}",
            gains.as_ref().map_or("\"?\"".into(), |gains| numbers(&gains[1]))
        )
    }
}

/// A term's name, as an expression can spell it.
fn word(term: &Term) -> String {
    let word = plain(&term.name).replace('-', "_");
    if word.starts_with(|c: char| c.is_ascii_alphabetic()) { word } else { format!("_{word}") }
}

fn formula(term: &Term) -> String {
    let value = match term.source {
        Some(Source::LinearVelocity) => "base_lin_vel",
        Some(Source::AngularVelocity) => "gyro",
        Some(Source::Gravity) => "gravity(orientation)",
        Some(Source::VelocityCommand) => "command",
        Some(Source::JointOffsets) => "(joint_pos[joints] - pose)",
        Some(Source::JointVelocities) => "joint_vel[joints]",
        Some(Source::LastAction) => "last_action",
        None => &word(term),
    };
    let value = match term.clip {
        Some([low, high]) if low.is_finite() || high.is_finite() => format!("clamp({value}, {low}, {high})"),
        _ => value.into(),
    };
    match term.scale.as_deref() {
        None => format!("{value} * ?"),
        Some([1.0]) => value,
        Some([scale]) => format!("{value} * {scale}"),
        Some(scales) => format!("{value} * {scales:?}"),
    }
}

fn list(items: impl Iterator<Item = String>, a_line: usize) -> String {
    let lines = items.collect::<Vec<_>>().chunks(a_line).map(|line| line.join(", ")).collect::<Vec<_>>();
    if let [only] = &lines[..] { format!("[{only}]") } else { format!("[\n  {},\n]", lines.join(",\n  ")) }
}

fn numbers(values: &[f32]) -> String {
    list(values.iter().map(|value| format!("{value:?}")), NUMBERS_A_LINE)
}

fn by_joint(values: &[f32]) -> String {
    format!("\"\"\"named({}, joints)\"\"\"", numbers(values))
}
