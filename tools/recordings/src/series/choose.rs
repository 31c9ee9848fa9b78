//! Decides which table or topic feeds each input. One that fits them all is preferred, and a tie is refused.

use std::collections::BTreeMap;
use std::io;

use tickwell_board::ros;
use tickwell_bundle::text::quoted;
use tickwell_bundle::{App, Input, Quantity};

use super::feed::Feed;
use crate::bytes::refuse;
use crate::columns::{self, Header, LISTED, TimeColumn, Trend, is_measured};
use crate::flags::{Filter, ReadFlags, pasteable};
use crate::source::{Cell, Source};

/// How many rows are searched for the names of sensors.
const LABELLED_ROWS: usize = 256;

pub fn feeds(sources: &[Source], app: &App, flags: &ReadFlags) -> io::Result<Vec<Feed>> {
    // Inputs go together if the user said the same of where they come from.
    let mut groups = BTreeMap::<_, Vec<&Input>>::new();
    for input in app.inputs.iter().filter(|input| is_measured(input)) {
        let filter = |Filter { column, value }: &Filter| match column.split_once(':') {
            Some((name, column)) if app.inputs.iter().any(|input| input.port.name == name) => {
                (name == input.port.name).then(|| (column.to_string(), value.clone()))
            }
            _ => Some((column.clone(), value.clone())),
        };
        let filters: Vec<_> = flags.filters.iter().filter_map(filter).collect();
        groups.entry((flags.topic_of(input).map(|topic| &topic.name), filters)).or_default().push(input);
    }
    if groups.is_empty() {
        groups.insert(Default::default(), Vec::new());
    }
    let (mut feeds, is_divided) = (Vec::new(), groups.len() > 1);
    let intervals: Vec<&Input> =
        app.inputs.iter().filter(|input| !is_measured(input) && !is_divided).collect();
    for ((pinned, filters), inputs) in &groups {
        let shared = flags.topic.iter().filter(|topic| topic.input.is_none()).map(|topic| &topic.name);
        let names: Vec<&String> = pinned.map_or_else(|| shared.collect(), |name| vec![name]);
        let is_chosen = pinned.is_some() || (is_divided && !filters.is_empty());
        let group = Group { inputs, intervals: &intervals, flags, is_chosen };
        feeds.extend(group.feeds(&narrowed(sources, &names, filters)?)?);
    }
    Ok(feeds)
}

fn flag(source: &Source) -> &'static str {
    if source.kind.is_some() { "--topic" } else { "--source" }
}

/// A line of help for each source, with the flag that chooses it for the app or for one input.
fn options<'a>(sources: impl Iterator<Item = &'a Source>, input: Option<&Input>) -> String {
    let lead = input.map_or(String::new(), |input| format!("{}=", input.port.name));
    let option = |it: &Source| {
        format!(
            "\nhelp: for {}, give {} {}",
            it.described(),
            flag(it),
            pasteable(&format!("{lead}{}", it.name))
        )
    };
    sources.take(LISTED).map(option).collect()
}

/// The sources with any of these names, or all if there are none, and of their records those with these values.
fn narrowed(sources: &[Source], names: &[&String], filters: &[(String, String)]) -> io::Result<Vec<Source>> {
    let is_called = |it: &Source, name: &str| it.name.trim_start_matches('/') == name.trim_start_matches('/');
    if let Some(name) = names.iter().find(|name| !sources.iter().any(|source| is_called(source, name))) {
        refuse!("it has no topic or file `{name}`{}", options(sources.iter(), None));
    }
    let is_named = |source: &&Source| names.is_empty() || names.iter().any(|name| is_called(source, name));
    let mut sources: Vec<Source> = sources.iter().filter(is_named).cloned().collect();
    for (column, value) in filters {
        let mut errors = Vec::new();
        for source in &mut sources {
            match Header::new(&source.headers[0]).chosen(column) {
                Ok(column) => source.filters.push((column, value.clone())),
                Err(error) => errors.push(error),
            }
        }
        if errors.len() == sources.len() {
            return Err(errors.remove(0));
        }
    }
    Ok(sources)
}

/// A table whose rows each name their sensor, as `ACC` or `gyro`, as a source for each of them.
fn by_label(source: &Source) -> io::Result<Vec<Source>> {
    let (mut records, mut labels) = ((source.open)(false)?, std::collections::BTreeSet::new());
    for _ in 0..LABELLED_ROWS {
        if !records.advance()? {
            break;
        }
        labels.extend((0..source.numbers).filter_map(|column| match records.cell(column) {
            Cell::Text(text, _) if columns::quantity(text).is_some() => Some((column, text.to_string())),
            _ => None,
        }));
    }
    let part = |label: (usize, String)| Source {
        name: label.1.clone(),
        filters: source.filters.iter().cloned().chain([label]).collect(),
        ..source.clone()
    };
    Ok(labels.into_iter().take(LISTED).map(part).collect())
}

/// What one source has for the inputs of a group.
struct Offer<'a> {
    source: &'a Source,
    names: &'a [String],
    time: Option<TimeColumn>,
    /// The columns of each input.
    found: Vec<Option<Vec<usize>>>,
    /// Whether they go by their order.
    is_dealt: bool,
    /// Why some input has none.
    error: Option<io::Error>,
}

impl Offer<'_> {
    /// How well it feeds an input: 0 for not at all, 1 with zeros, which may stand for nothing, and else 2.
    fn worth(&self, input: usize) -> u8 {
        let worth = |&column: &usize| match self.source.trends[column] {
            Trend::Blank => 0,
            Trend::Zero => 1,
            _ => 2,
        };
        self.found[input].iter().flatten().map(worth).max().unwrap_or(0)
    }
}

struct Group<'a> {
    inputs: &'a [&'a Input],
    /// The inputs of time, which a source may hold.
    intervals: &'a [&'a Input],
    flags: &'a ReadFlags,
    /// Whether the user chose their source.
    is_chosen: bool,
}

impl Group<'_> {
    fn feeds(&self, sources: &[Source]) -> io::Result<Vec<Feed>> {
        let mut offers: Vec<Offer<'_>> = sources.iter().map(|it| self.offer(it, sources.len() > 1)).collect();
        let all = || 0..self.inputs.len();
        if let [only] = &mut offers[..] {
            if let Some(error) = only.error.take() {
                return Err(error);
            } else if all().all(|input| {
                only.found[input].is_some() && (only.source.kind.is_none() || only.worth(input) > 0)
            }) {
                return Ok(vec![self.feed(only, all())?]);
            }
            let parts = if only.source.kind.is_none() { by_label(only.source)? } else { Vec::new() };
            return if parts.len() > 1 { self.feeds(&parts) } else { Err(self.unfed(&offers)) };
        }
        // Names are better than order; but for an input that has no names, an array is better than any other message.
        let is_plain = self.inputs.iter().all(|input| input.meaning.is_empty());
        let rank = |offer: &Offer<'_>, input| match offer.worth(input) {
            0 => None,
            worth => Some((!offer.is_dealt, offer.source.is_unnamed == is_plain, worth)),
        };
        let best = |input| {
            let most = offers.iter().filter_map(|offer| rank(offer, input)).max();
            (0..offers.len()).filter(|&at| most.is_some() && rank(&offers[at], input) == most).collect()
        };
        let best: Vec<Vec<usize>> = all().map(best).collect();
        let whole: Vec<usize> =
            (0..offers.len()).filter(|at| best.iter().all(|best| best.contains(at))).collect();
        let help = |among: &[usize], input| options(among.iter().map(|&at| offers[at].source), input);
        match (&whole[..], all().find(|&input| best[input].len() > 1)) {
            (&[only], _) => Ok(vec![self.feed(&offers[only], all())?]),
            ([_, _, ..], _) => refuse!("it is ambiguous what feeds the app{}", help(&whole, None)),
            _ if best.iter().any(Vec::is_empty) => Err(self.unfed(&offers)),
            (_, Some(at)) => {
                let input = self.inputs[at];
                refuse!("it is ambiguous what feeds `{}`{}", input.port.name, help(&best[at], Some(input)))
            }
            (_, None) => (0..offers.len())
                .filter(|&at| best.contains(&vec![at]))
                .map(|at| self.feed(&offers[at], all().filter(|&input| best[input] == [at])))
                .collect(),
        }
    }

    /// By the first reading of the header that finds the most. One of `several` sources may go by its own name too.
    fn offer<'a>(&self, source: &'a Source, several: bool) -> Offer<'a> {
        let read = |names: &'a Vec<String>| {
            let mut offer =
                Offer { source, names, time: None, found: Vec::new(), is_dealt: false, error: None };
            offer.error = self.fill(&mut offer, several).err();
            offer.found.resize(self.inputs.len(), None);
            offer
        };
        let found = |offer: &Offer<'_>| offer.found.iter().flatten().count();
        let better = |best, next| if found(&next) > found(&best) { next } else { best };
        source.headers[1..].iter().map(read).fold(read(&source.headers[0]), better)
    }

    fn fill(&self, offer: &mut Offer<'_>, several: bool) -> io::Result<()> {
        let (source, header) = (offer.source, Header::new(offer.names));
        if let Some(why) = &source.unreadable {
            refuse!("in {}, {why}", source.described());
        }
        offer.time = header.time(source.numbers, &source.trends, self.flags)?;
        let stem = source.name.rsplit_once('.').map_or(&*source.name, |parts| parts.0);
        let labelled: Vec<String> =
            offer.names.iter().filter(|_| several).map(|it| format!("{stem} {it}")).collect();
        // What a robot was told to do is not what it measured, though `/cmd_vel` has an `angular.x`.
        let is_command = several && columns::words(stem).iter().any(|it| it == "cmd" || it == "command");
        let mut failure = Ok(());
        for input in self.inputs {
            if is_command
                && matches!(input.meaning.quantity, Some(Quantity::Acceleration | Quantity::AngularRate))
            {
                offer.found.push(None);
                continue;
            }
            let is_sought = !source.is_unnamed || self.flags.columns_of(input).is_some();
            let found = if is_sought { header.find(input, self.flags) } else { Ok(None) };
            let found = found.map_err(|error| failure = Err(error)).ok().flatten();
            offer.found.push(found.or_else(|| Header::new(&labelled).find(input, self.flags).ok()?));
        }
        // A source that is named after an input holds just that.
        let namesake =
            self.inputs.iter().position(|it| several && stem.rsplit('/').next() == Some(&it.port.name));
        let dealt = namesake.map_or(0..self.inputs.len(), |at| at..at + 1);
        let needed: usize = self.inputs[dealt.clone()].iter().map(|input| input.port.elements()).sum();
        let mut first = 0;
        if source.is_unnamed && source.kind.is_none() && self.flags.time_column.is_none() {
            offer.time = match (source.numbers.saturating_sub(needed), &source.trends[..]) {
                (2, [Trend::Counts, Trend::Whole | Trend::Fine, ..]) => Some(1),
                (1.., [trend, ..]) if trend.rises() => Some(0),
                _ => None,
            }
            .inspect(|&column| first = column)
            .map(|column| header.time_at(column));
        }
        let is_time =
            |at: usize| offer.time.as_ref().is_some_and(|it| it.column == at || it.nanoseconds == Some(at));
        let mut data: Vec<usize> =
            (first..source.numbers).filter(|&at| !is_time(at) && !header.is_index(at)).collect();
        // Named columns that match no name may be anything, unless the app has one input and says nothing of it.
        let is_plain = matches!(self.inputs, [only] if only.meaning.is_empty());
        let may_deal = source.is_unnamed || is_plain || self.is_chosen || namesake.is_some();
        if failure.is_ok() && may_deal && needed == data.len() && offer.found.iter().all(Option::is_none) {
            offer.is_dealt = namesake.is_none();
            for at in dealt {
                let columns = data.drain(..self.inputs[at].port.elements()).collect();
                offer.found[at] = Some(header.dealt(self.inputs[at], columns)?);
            }
        }
        failure
    }

    fn feed(&self, offer: &Offer<'_>, inputs: impl Iterator<Item = usize>) -> io::Result<Feed> {
        let (header, mut bindings) = (Header::new(offer.names), Vec::<columns::Binding>::new());
        let mut found: Vec<_> = inputs.map(|at| (self.inputs[at], offer.found[at].clone())).collect();
        for &input in self.intervals {
            let is_derived = offer.source.is_unnamed
                || (input.meaning.quantity == Some(Quantity::Dt) && offer.time.is_some());
            if !is_derived || self.flags.columns_of(input).is_some() {
                found.push((input, header.find(input, self.flags)?));
            }
        }
        for (input, columns) in found.into_iter().filter_map(|(input, columns)| Some((input, columns?))) {
            let (name, rival) = (&input.port.name, bindings.iter().find(|it| it.columns[0].0 == columns[0]));
            if let (Some(rival), None) = (rival, self.flags.columns_of(input)) {
                let (columns, rival) = (header.listing(columns), &rival.input.port.name);
                refuse!("{columns} fit both `{rival}` and `{name}`; choose with --columns {name}=NAMES");
            }
            let mut binding = header.bind(input, &columns, self.flags)?;
            if offer.source.kind.as_deref().is_some_and(ros::is_in_si) {
                binding.assume_si();
            }
            bindings.push(columns::Binding { is_dealt: offer.is_dealt, ..binding });
        }
        Ok(Feed::new(
            offer.source.clone(),
            offer.names.into(),
            bindings,
            offer.time.clone(),
            self.flags.has_rate,
        ))
    }

    /// Says which inputs nothing feeds, what there is, and what could.
    fn unfed(&self, offers: &[Offer<'_>]) -> io::Error {
        let is_unfed = |&at: &usize| offers.iter().all(|offer| offer.worth(at) == 0);
        let unfed: Vec<&Input> = (0..self.inputs.len()).filter(is_unfed).map(|at| self.inputs[at]).collect();
        let described: Vec<String> =
            offers.iter().take(LISTED).map(|offer| offer.source.described()).collect();
        let found = match offers {
            [only] if only.source.is_unnamed => format!("its {} columns have no names", only.source.numbers),
            [only] if only.found.iter().all(Option::is_some) => {
                format!("{} marks it as not given", described[0])
            }
            [only] => {
                format!("found {}", quoted(only.names[..only.source.numbers].iter().map(String::as_str)))
            }
            _ => format!("found {}", described.join(", ")),
        };
        let names = quoted(unfed.iter().map(|input| input.port.name.as_str()));
        let help: String = unfed.iter().map(|input| fitting_fields(input, offers)).collect();
        let unread = |Offer { source, .. }: &Offer<'_>| {
            Some(format!("\nnote: in `{}`, {}", source.name, source.unreadable.as_ref()?))
        };
        let unread: String = offers.iter().filter_map(unread).take(LISTED).collect();
        io::Error::other(format!("no columns feed {names}; {found}{unread}{help}"))
    }
}

/// Help with each field that has as many numbers as `input`.
fn fitting_fields(input: &Input, offers: &[Offer<'_>]) -> String {
    let (name, count, mut help) = (&input.port.name, input.port.elements(), Vec::new());
    for Offer { source, names, .. } in offers.iter().filter(|offer| offer.source.kind.is_some()) {
        let mut fields = BTreeMap::<&str, usize>::new();
        for name in &names[..source.numbers] {
            *fields
                .entry(name.rfind(['.', '[']).filter(|_| count > 1).map_or(name, |end| &name[..end]))
                .or_default() += 1;
        }
        for (field, _) in
            fields.into_iter().filter(|field| field.1 == count && !field.0.starts_with("header"))
        {
            let value = pasteable(&format!("{name}={}:{field}", source.name));
            help.push(format!("\nhelp: for `{field}` of {}, give --topic {value}", source.described()));
        }
    }
    match offers {
        _ if !help.is_empty() => help[..help.len().min(LISTED / 3)].concat(),
        [_] => columns::usual_names(input),
        _ => format!(
            "\nhelp: for `{name}`, give {} {name}=NAME, or {name}=NAME:COLUMNS",
            flag(offers[0].source)
        ),
    }
}
