//! One bounded change to a memory, which fits between two ticks, and its bytes in a flight record.

use std::fmt;

use tickwell_tick::recall::{Choice, LABELS, Label, Lesson, NAME_BYTES, Name, Shape, TableMut};

/// An edit erases about this much at most.
const FORGET_BYTES: usize = 64 << 10;

/// What to do to a memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EditKind {
    /// Have the next tick learn its key.
    Teach(Lesson),
    /// Erase some of the chosen entries: at least one, if any has an id up to this one.
    Forget(Choice, u64),
    /// Stop learning, or with `false` go on.
    Freeze(bool),
}

/// One kind on one memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edit {
    /// Which of the app's memories.
    pub memory: usize,
    /// What to do to it.
    pub kind: EditKind,
}

/// What an edit did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Edited {
    /// How many entries it erased.
    pub erased: usize,
    /// The id that the memory gave last.
    pub last_id: u64,
}

impl EditKind {
    /// Does it, unless it is for a tick to do.
    pub(crate) fn apply(&self, table: &mut TableMut<'_>) -> Edited {
        let mut erased = 0;
        let most = |shape: Shape| (FORGET_BYTES / shape.entry_bytes()).max(1);
        match self {
            Self::Forget(choice, newest) => erased = table.forget(choice, *newest, most(table.shape)),
            Self::Freeze(frozen) => table.header().frozen = (*frozen).into(),
            Self::Teach(_) => {}
        }
        Edited { erased, last_id: table.table().header().last_id }
    }
}

/// A whole number is a label itself, and any other text a name for one.
pub fn parse_label(text: &str) -> Result<Label, String> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        let number = text.parse().ok().filter(|number| (0..LABELS).contains(number));
        let wrong = || format!("{text} cannot be a label; give a number from 0 to {}, or a name", LABELS - 1);
        return number.map(Label::Number).ok_or_else(wrong);
    }
    if text.trim().is_empty() || text.len() > NAME_BYTES || text.contains(char::is_control) {
        return Err(format!(
            "{text:?} cannot be a label; give 1 to {NAME_BYTES} bytes with no control characters"
        ));
    }
    let mut name = [0; NAME_BYTES];
    name[..text.len()].copy_from_slice(text.as_bytes());
    Ok(Label::Name(name))
}

/// The text of a name.
pub(crate) fn text(name: &Name) -> String {
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

impl Edit {
    /// Its length in a flight record.
    pub const BYTES: usize = 24 + NAME_BYTES;

    /// The verb, the memory, a number, the newest id to forget, and a name.
    pub fn encode(&self) -> [u8; Self::BYTES] {
        let none = [0; NAME_BYTES];
        let labelled = |verb, label| match label {
            Label::Number(number) => (verb, number as u64, none),
            Label::Name(name) => (verb, 0, name),
        };
        let (verb, number, name): (u32, u64, Name) = match self.kind {
            EditKind::Teach(Lesson { label, pin }) => labelled(pin.into(), label),
            EditKind::Forget(Choice::Label(label), _) => labelled(2, label),
            EditKind::Forget(Choice::Id(id), _) => (3, id, none),
            EditKind::Forget(Choice::All, _) => (4, 0, none),
            EditKind::Freeze(frozen) => (5, frozen.into(), none),
        };
        let mut bytes = [0; Self::BYTES];
        bytes[..8].copy_from_slice([verb, self.memory as u32].map(u32::to_le_bytes).as_flattened());
        bytes[8..16].copy_from_slice(&number.to_le_bytes());
        if let EditKind::Forget(_, newest) = self.kind {
            bytes[16..24].copy_from_slice(&newest.to_le_bytes());
        }
        bytes[24..].copy_from_slice(&name);
        bytes
    }

    /// `None` unless it is an edit of one of so many memories.
    pub fn decode(bytes: &[u8], memories: usize) -> Option<Self> {
        let (verb, rest) = bytes.split_first_chunk()?;
        let (memory, rest) = rest.split_first_chunk()?;
        let (number, rest) = rest.split_first_chunk()?;
        let (newest, name) = rest.split_first_chunk()?;
        let forget = |choice| EditKind::Forget(choice, u64::from_le_bytes(*newest));
        let (number, name) = (u64::from_le_bytes(*number), Name::try_from(name).ok()?);
        let label = match name[0] {
            0 => (number < LABELS as u64).then_some(Label::Number(number as i32)),
            _ => Some(Label::Name(name)),
        };
        let kind = match u32::from_le_bytes(*verb) {
            verb @ (0 | 1) => EditKind::Teach(Lesson { label: label?, pin: verb == 1 }),
            2 => forget(Choice::Label(label?)),
            3 => forget(Choice::Id(number)),
            4 => forget(Choice::All),
            5 => EditKind::Freeze(number != 0),
            _ => return None,
        };
        let memory = u32::from_le_bytes(*memory) as usize;
        (memory < memories).then_some(Self { memory, kind })
    }
}

/// As the command spells it.
impl fmt::Display for EditKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |label: &Label| match label {
            Label::Number(number) => number.to_string(),
            Label::Name(name) => text(name).replace(char::is_control, " "),
        };
        match self {
            Self::Teach(Lesson { label, pin: false }) => write!(f, "teach {}", word(label)),
            Self::Teach(Lesson { label, pin: true }) => write!(f, "teach {} --pin", word(label)),
            Self::Forget(Choice::Label(label), _) => write!(f, "memory forget --label {}", word(label)),
            Self::Forget(Choice::Id(id), _) => write!(f, "memory forget --id {id}"),
            Self::Forget(Choice::All, _) => f.write_str("memory reset"),
            Self::Freeze(true) => f.write_str("memory freeze"),
            Self::Freeze(false) => f.write_str("memory freeze --off"),
        }
    }
}
