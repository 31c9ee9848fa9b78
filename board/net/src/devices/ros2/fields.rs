//! Which fields of a message the values of a device are.
//!
//! [`bind`] decides that from a message's names, as a bag's reader does. Before there is a message, [`foresee`] asks
//! the same of names that it makes up from the definition.

use std::collections::HashSet;

use tickwell_board::bridge::Carried;
use tickwell_board::columns::Header;
use tickwell_board::ros::VALUES;
use tickwell_board::ros::schema::{Count, Field, Kind};
use tickwell_bundle::text::quoted;

use crate::devices::{Failure, Result, refuse};

/// Marks a joint that is only known by its place.
const NAMELESS: &str = "#";

/// The list of strings that names the elements of a message's other lists.
pub fn joint_list(fields: &[Field]) -> Option<&Field> {
    let is_names = |field: &&Field| matches!((&field.kind, field.count), (Kind::Text, Count::Listed(_)));
    fields.iter().filter(is_names).find(|field| ["name", "joint_names"].contains(&field.name.as_str()))
}

/// The joints that `names` such as `position.knee` speak of, each once and in order.
pub fn joints_among(fields: &[Field], names: &[String]) -> Vec<String> {
    let (lists, _) = example(fields, &|_, is_numbers| if is_numbers { vec![".".into()] } else { indices(1) });
    let joint = |name: &'_ String| {
        let mut lists = lists.iter().filter(|list| list.ends_with('.'));
        lists.find_map(|list| name.strip_prefix(list)).map(String::from)
    };
    let mut seen = HashSet::new();
    names.iter().filter_map(joint).filter(|joint| seen.insert(joint.clone())).collect()
}

/// What is made up for a list whose length only a message tells: given its path, and whether it holds numbers, the
/// endings of its elements' names.
type Elements<'a> = &'a dyn Fn(&str, bool) -> Vec<String>;

fn indices(len: usize) -> Vec<String> {
    (0..len.min(VALUES)).map(|index| format!("[{index}]")).collect()
}

fn add_numbers(fields: &[Field], path: &str, elements: Elements<'_>, names: &mut Vec<String>) {
    for field in fields.iter().filter(|field| field.is_kept && !matches!(field.kind, Kind::Text)) {
        let path = format!("{path}{}", field.name);
        let endings = match field.count {
            Count::One => vec![String::new()],
            Count::Fixed(len) => indices(len),
            Count::Listed(_) => elements(&path, !matches!(field.kind, Kind::Message(_))),
        };
        for ending in endings {
            match &field.kind {
                _ if names.len() > VALUES => return,
                Kind::Message(inner) => add_numbers(inner, &format!("{path}{ending}."), elements, names),
                _ => names.push(format!("{path}{ending}")),
            }
        }
    }
}

/// The names in a made-up message, and how many of them, from the first, are numbers.
fn example(fields: &[Field], elements: Elements<'_>) -> (Vec<String>, usize) {
    let mut names = Vec::new();
    add_numbers(fields, "", elements, &mut names);
    let numbers = names.len();
    names.extend(joint_list(fields).map(|list| format!("{}[0]", list.name)));
    (names, numbers)
}

/// The elements of a list that is all of `port`.
fn whole_list(fields: &[Field], Carried { input, .. }: &Carried) -> Vec<String> {
    match (joint_list(fields), &input.meaning.columns[..]) {
        (None, _) => indices(input.port.elements()),
        (Some(_), []) => (0..input.port.elements()).map(|index| format!(".{NAMELESS}{index}")).collect(),
        (Some(_), joints) => joints.iter().map(|joint| format!(".{joint}")).collect(),
    }
}

/// The names that one of a port's `fields` stands for.
fn foresee_entry(fields: &[Field], port: &Carried, entry: &str, is_alone: bool) -> Result<Vec<String>> {
    let elements = |path: &str, is_numbers: bool| match entry.strip_prefix(path) {
        Some("") if is_numbers && is_alone => whole_list(fields, port),
        Some("") if is_alone => {
            let within = |name: &&String| name.starts_with(&format!("{path}["));
            let each = example(fields, &|_, _| indices(1)).0.iter().filter(within).count();
            indices(port.input.port.elements() / each.max(1))
        }
        Some(joint) if is_numbers && joint.starts_with('.') && joint_list(fields).is_some() => {
            vec![joint.into()]
        }
        Some(rest) if rest.starts_with('[') => {
            let index = rest[1..].split(']').next().unwrap_or_default();
            let (end, beyond) = index.split_once(':').map_or((index, 1), |(_, end)| (end, 0));
            indices(end.parse::<usize>().ok().filter(|&end| end <= VALUES).map_or(1, |end| end + beyond))
        }
        _ => indices(1),
    };
    let (names, numbers) = example(fields, &elements);
    let Ok(columns) = Header::new(&names[..numbers]).several(entry, &port.input) else {
        refuse!(
            "fields",
            "the message has no number `{entry}`; its fields are {}",
            listing(&names[..numbers])
        );
    };
    Ok(columns.into_iter().map(|column| names[column].clone()).collect())
}

/// Fields for a message to the user, with each list or vector as one.
fn listing(names: &[String]) -> String {
    let stem = |name: &'_ String| -> String {
        let name =
            name.strip_suffix(']').and_then(|name| name.rsplit_once('[')).map_or(&**name, |parts| parts.0);
        name.rsplit_once('.').filter(|parts| parts.1.len() == 1).map_or(name, |parts| parts.0).into()
    };
    let mut stems: Vec<String> = names.iter().filter(|name| !name.starts_with("header.")).map(stem).collect();
    stems.dedup();
    quoted(stems.iter().map(String::as_str))
}

/// The names of the port's values, if they were chosen or tell by themselves.
fn find(names: &[String], port: &Carried) -> Result<Option<Vec<String>>> {
    let header = Header::new(names);
    let mut sets = header
        .candidates(&port.input, port.chosen.as_deref())
        .map_err(|why| Failure("fields", why.to_string()))?;
    if sets.len() > 1 {
        let (name, sets) = (&port.input.port.name, header.listing(sets.concat()));
        refuse!("fields", "it is ambiguous which of {sets} are `{name}`; choose in `fields`");
    }
    Ok(sets.pop().map(|set| set.into_iter().map(|column| names[column].clone()).collect()))
}

/// Joins what was `found` for each port. If nothing was, the ports take all the `numbers` among `names` in order.
fn settle(
    found: Vec<Option<Vec<String>>>,
    names: &[String],
    numbers: usize,
    ports: &[Carried],
) -> Result<Vec<String>> {
    let mut data: Vec<usize> = (0..numbers).filter(|&at| !names[at].starts_with("header.")).collect();
    let (mut all, needed) = (Vec::new(), ports.iter().map(|port| port.input.port.elements()).sum::<usize>());
    let may_deal = needed == data.len() && found.iter().all(Option::is_none);
    let mut taken = HashSet::new();
    for (Carried { input, chosen, .. }, found) in ports.iter().zip(found) {
        let (name, count) = (&input.port.name, input.port.elements());
        let own = match found {
            Some(own) => own,
            None if may_deal => {
                let dealt = Header::new(names).dealt(input, data.drain(..count).collect())?;
                dealt.into_iter().map(|column| names[column].clone()).collect()
            }
            None => refuse!(
                "fields",
                "it is not clear which of its {} numbers are the {count} of `{name}`; choose in `fields`, among {}",
                data.len(),
                listing(&names[..numbers])
            ),
        };
        if own.len() != count {
            refuse!(
                "fields",
                "`{name}` has {count} values, and is given {}: {}",
                own.len(),
                quoted(own.iter().map(String::as_str))
            );
        } else if !taken.insert(own[0].clone()) && chosen.is_none() {
            refuse!("fields", "`{}` fits `{name}` and another; choose in `fields`", own[0]);
        }
        all.extend(own);
    }
    Ok(all)
}

/// The name of each of the ports' values, among those that messages have had. The first `numbers` are not strings.
pub fn bind(names: &[String], numbers: usize, ports: &[Carried]) -> Result<Vec<String>> {
    settle(ports.iter().map(|port| find(names, port)).collect::<Result<_>>()?, names, numbers, ports)
}

/// As [`bind`], before any message. If it `may_wait` for one, it gives nothing where only the lengths of lists can tell.
pub fn foresee(fields: &[Field], ports: &[Carried], may_wait: bool) -> Result<Vec<String>> {
    let find = |port: &Carried| match &port.chosen {
        Some(entries) => {
            let each = entries.iter().map(|entry| foresee_entry(fields, port, entry, entries.len() == 1));
            Ok(Some(each.collect::<Result<Vec<_>>>()?.concat()))
        }
        None => {
            let elements =
                |_: &str, is_numbers| if is_numbers { whole_list(fields, port) } else { indices(1) };
            find(&example(fields, &elements).0, port)
        }
    };
    let found = ports.iter().map(find).collect::<Result<Vec<_>>>()?;
    let [fixed, with_one] = [0, 1].map(|len| example(fields, &|_, _| indices(len)).1);
    if may_wait && with_one > fixed {
        return Ok(Vec::new());
    }
    // A message that is just one list, as a `Float32MultiArray` is, takes the length of the ports.
    let needed = ports.iter().map(|port| port.input.port.elements()).sum();
    let is_array = with_one == fixed + 1
        && example(fields, &|_, _| Vec::new()).0.iter().all(|it| it.starts_with("header."));
    let (names, numbers) = example(fields, &|_, _| indices(if is_array { needed } else { 1 }));
    if with_one > fixed && !is_array && found.iter().all(Option::is_none) {
        let name = &ports[0].input.port.name;
        refuse!(
            "fields",
            "it is not clear which fields `{name}` is; choose in `fields`, among {}",
            listing(&names[..numbers])
        );
    }
    let by_place = |name: String| match name.split_once(&format!(".{NAMELESS}")) {
        Some((list, index)) => format!("{list}[{index}]"),
        None => name,
    };
    Ok(settle(found, &names, numbers, ports)?.into_iter().map(by_place).collect())
}
