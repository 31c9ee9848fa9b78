//! What a training framework says of a robot's policy in the model's metadata.
//!
//! The keys are those of mjlab's exporter, and of the Isaac Lab projects that share them. Each value is a list between
//! commas, and a list inside one has semicolons.

use std::collections::BTreeMap;

use crate::problem::At;
use crate::stages::Names;

type Metadata = BTreeMap<String, String>;

/// Each list of numbers has one for every joint.
pub(super) struct Policy {
    pub joints: Names,
    pub pose: Vec<f32>,
    /// The stiffness and the damping.
    pub gains: Option<[Vec<f32>; 2]>,
    /// One for all joints, or one for each. `None` if the metadata does not settle what an action means.
    pub action_scale: Option<Vec<f32>>,
    pub terms: Vec<Term>,
}

/// A part of the observation. It is clipped, scaled and then remembered. `None` is what the metadata leaves out.
pub(super) struct Term {
    pub name: String,
    pub source: Option<Source>,
    pub clip: Option<[f32; 2]>,
    pub scale: Option<Vec<f32>>,
    /// Ticks, with the present one.
    pub history: Option<usize>,
}

/// What the frameworks' own locomotion tasks mean by a term's name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    LinearVelocity,
    AngularVelocity,
    Gravity,
    VelocityCommand,
    JointOffsets,
    JointVelocities,
    LastAction,
}

impl Policy {
    /// `None` if the metadata describes no policy, and an error if it cannot be used.
    pub fn read(metadata: &Metadata) -> Option<Result<Self, String>> {
        metadata.contains_key("joint_names").then(|| Self::parse(metadata))
    }

    fn parse(metadata: &Metadata) -> Result<Self, String> {
        let joints = names(metadata, "joint_names")?;
        let by_joint =
            |key: &str, counts: &[usize]| match metadata.get(key).map(|text| numbers(key, text, ',')) {
                Some(Ok(values)) if !counts.contains(&values.len()) => {
                    Err(format!("`{key}` has {} values, for {} joints", values.len(), joints.len()))
                }
                values => values.transpose(),
            };
        let each = &[joints.len()];
        let pose = by_joint("default_joint_pos", each)?.ok_or("it has no `default_joint_pos`")?;
        let gains = by_joint("joint_stiffness", each)?.zip(by_joint("joint_damping", each)?).map(Into::into);
        // Such keys as `action_offset` and `action_clip` come from tasks whose actions mean something else.
        let is_usual = metadata.keys().all(|key| !key.starts_with("action_") || key == "action_scale");
        let action_scale = by_joint("action_scale", &[1, joints.len()])?.filter(|_| is_usual);
        Ok(Self { terms: terms(metadata)?, joints, pose, gains, action_scale })
    }

    /// The elements that a term has on one tick.
    pub fn width(&self, term: &Term) -> Option<usize> {
        use Source::*;
        let is_joints = |source| matches!(source, JointOffsets | JointVelocities | LastAction);
        term.source.map(|source| if is_joints(source) { self.joints.len() } else { 3 })
    }
}

fn terms(metadata: &Metadata) -> Result<Vec<Term>, String> {
    let names = names(metadata, "observation_names")?;
    let by_term = |key: &str| -> Result<Vec<Option<Vec<f32>>>, String> {
        let Some(text) = metadata.get(key) else { return Ok(vec![None; names.len()]) };
        match text.split(',').count() {
            count if count == names.len() => {
                text.split(',').map(|own| numbers(key, own, ';').map(Some)).collect()
            }
            count => Err(format!("`{key}` has {count} entries, for {} observations", names.len())),
        }
    };
    let (scales, clips) = (by_term("observation_terms_scale")?, by_term("observation_terms_clip")?);
    let lengths = [by_term("observation_terms_history_length")?, by_term("observation_history_lengths")?];
    let flattened = by_term("observation_terms_flatten_history_dim")?;
    let commands = metadata.get("command_names").map_or("", |names| names.trim());
    let term = |(at, name): (usize, &String)| {
        let mut stated = lengths.iter().filter_map(|all| all[at].as_ref()).map(|length| match length[..] {
            [ticks] if ticks.fract() == 0.0 && (0.0..=65536.0).contains(&ticks) => {
                Ok(ticks.max(1.0) as usize)
            }
            _ => Err(format!("the history of `{name}` is not a number of ticks")),
        });
        let history = stated.next().transpose()?;
        if stated.next().transpose()?.is_some_and(|other| Some(other) != history) {
            return Err(format!("it gives `{name}` two lengths of history"));
        } else if history > Some(1) && flattened[at].as_deref() == Some(&[0.0]) {
            return Err(format!("the history of `{name}` is not flattened, so its layout is not known"));
        }
        let clip = clips[at].as_deref().map(<[f32; 2]>::try_from).transpose();
        let clip = clip.map_err(|_| format!("the clip of `{name}` is not two numbers"))?;
        let source = match name.as_str() {
            "base_lin_vel" => Some(Source::LinearVelocity),
            "base_ang_vel" => Some(Source::AngularVelocity),
            "projected_gravity" => Some(Source::Gravity),
            "velocity_commands" => Some(Source::VelocityCommand),
            "command" if matches!(commands, "twist" | "base_velocity") => Some(Source::VelocityCommand),
            "joint_pos" | "joint_pos_rel" => Some(Source::JointOffsets),
            "joint_vel" | "joint_vel_rel" => Some(Source::JointVelocities),
            "actions" | "last_action" => Some(Source::LastAction),
            _ => None,
        };
        Ok(Term { name: name.clone(), source, clip, scale: scales[at].clone(), history })
    };
    names.iter().enumerate().map(term).collect()
}

fn names(metadata: &Metadata, key: &str) -> Result<Names, String> {
    let text = metadata.get(key).ok_or_else(|| format!("it has no `{key}`"))?;
    if text.starts_with('[') {
        return Err(format!("`{key}` is not a plain list between commas"));
    }
    let names = At::option(text.split(',').map(|name| name.trim().into()).collect());
    Names::new(names).map_err(|problem| format!("in `{key}`, {}", problem.message))
}

fn numbers(key: &str, text: &str, separator: char) -> Result<Vec<f32>, String> {
    let is_usable = |number: &f32| number.is_finite() || number.is_infinite() && key.ends_with("clip");
    let numbers = text.split(separator).map(|number| number.trim().parse().ok().filter(is_usable));
    numbers.collect::<Option<_>>().ok_or_else(|| format!("`{key}` holds something other than finite numbers"))
}
