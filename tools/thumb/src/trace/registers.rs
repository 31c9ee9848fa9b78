//! Gives each value of a trace a register, and writes the instructions.

use std::ops::Range;

use super::{Bank, FLOAT, INTEGER, Node, Trace, Work};
use crate::code::emit;
use crate::routine::{Routine, TEMPORARIES};

/// The registers of a kernel's floats, which outlast any call, and those of a subroutine's.
const KEPT: Range<usize> = 16..32;
const CLOBBERED: Range<usize> = 0..16;
/// A subroutine loads its constants several at a time, into free registers among these.
const BATCHED: Range<usize> = 5..16;

/// The registers that hold a value, each with the last node that reads it.
#[derive(Default)]
struct Taken(Vec<(Bank, usize, usize)>);

impl Taken {
    fn is_free(&self, bank: Bank, register: usize, from: usize) -> bool {
        !self.0.iter().any(|&(b, r, last)| (b, r) == (bank, register) && last >= from)
    }

    /// The longest run of [`BATCHED`] that is free.
    fn longest_run(&self, from: usize) -> Range<usize> {
        let run = |start| {
            start..(start..BATCHED.end).find(|&r| !self.is_free(FLOAT, r, from)).unwrap_or(BATCHED.end)
        };
        BATCHED.map(run).max_by_key(Range::len).unwrap_or_default()
    }
}

/// For each node, the register in which its value or an update of it must be left.
fn wanted(nodes: &[Node], last_uses: &[usize]) -> Vec<Option<usize>> {
    let mut wanted = vec![None; nodes.len()];
    for (id, Node(work, arguments, _)) in nodes.iter().enumerate().rev() {
        match work {
            &Work::Leave(register) => wanted[arguments[0]] = Some(register),
            // A call would spoil a value that was there any sooner, or is needed any later.
            Work::Subroutine(..) if arguments[0] + 1 == id && last_uses[id - 1] == id => {
                wanted[id - 1] = matches!(nodes[id - 1].0, Work::Text(_) | Work::Load(..)).then_some(0);
            }
            Work::Update(_) if last_uses[arguments[0]] == id => wanted[arguments[0]] = wanted[id],
            _ => {}
        }
    }
    wanted
}

impl Routine<'_> {
    /// Writes the instructions for what `body` does.
    pub fn compute(&mut self, body: impl FnOnce(&Trace)) {
        self.compute_in(KEPT, body);
    }

    fn compute_in(&mut self, floats: Range<usize>, body: impl FnOnce(&Trace)) {
        let trace = Trace::default();
        body(&trace);
        let nodes = trace.0.into_inner();
        let last_use = |id: usize| nodes.iter().rposition(|node| node.1.contains(&id)).unwrap_or(id);
        let last_uses: Vec<usize> = (0..nodes.len()).map(last_use).collect();
        let (wanted, mut taken, mut places) =
            (wanted(&nodes, &last_uses), Taken::default(), vec![None; nodes.len()]);
        let constant = |id: usize| match nodes[id] {
            Node(Work::Constant(bits), _, Some(FLOAT)) => Some((id, bits)),
            _ => None,
        };
        for (id, Node(work, arguments, bank)) in nodes.iter().enumerate() {
            if floats == CLOBBERED && constant(id).is_some() && places[id].is_none() {
                let batch: Vec<_> =
                    (id..nodes.len()).filter_map(constant).zip(taken.longest_run(id)).collect();
                // Loading several takes two instructions.
                if let [(_, first), _, _, ..] = batch[..] {
                    self.constants(first, batch.iter().map(|&((_, bits), _)| bits).collect());
                    for ((node, _), register) in batch {
                        places[node] = Some((FLOAT, register));
                        taken.0.push((FLOAT, register, last_uses[node]));
                    }
                }
            }
            if places[id].is_some() {
                continue;
            }
            let (bank, sources) = (
                bank.unwrap_or(FLOAT),
                arguments.iter().filter_map(|&node| places[node]).collect::<Vec<_>>(),
            );
            let free_from = |from: usize| {
                let pool = if bank == INTEGER { TEMPORARIES..12 } else { floats.clone() };
                let free =
                    wanted[id].into_iter().chain(pool).find(|&register| taken.is_free(bank, register, from));
                free.expect("no function has so many values at once")
            };
            let register = match work {
                &Work::Given(register) | &Work::Leave(register) => register,
                Work::Update(_) if last_uses[arguments[0]] == id => sources[0].1,
                // Its first argument is copied before the others are read.
                Work::Update(_) => free_from(id),
                _ => free_from(id + 1),
            };
            self.perform(work, &sources, (bank, register));
            places[id] = Some((bank, register));
            taken.0.push((bank, register, last_uses[id]));
        }
    }

    fn perform(&mut self, work: &Work, arguments: &[(Bank, usize)], (bank, result): (Bank, usize)) {
        match work {
            Work::Given(_) => {}
            &Work::Leave(register) => self.copy(register, arguments[0].1),
            &Work::Constant(bits) if bank == FLOAT => self.constant(result, f32::from_bits(bits)),
            &Work::Constant(bits) => self.code.set(result, bits),
            Work::Text(text) | Work::Update(text) => {
                if matches!(work, Work::Update(_)) {
                    self.copy(result, arguments[0].1);
                }
                let mut text = text.replace("$d", &format!("{bank}{result}"));
                for (at, (bank, register)) in arguments.iter().enumerate() {
                    text = text.replace(&format!("${at}"), &format!("{bank}{register}"));
                }
                self.push(&text);
            }
            &Work::Load(tensor, offset) if bank == FLOAT => self.floats("ld", (tensor, offset), result, 1),
            &Work::Load(tensor, offset) => self.integers(&format!("ldrb r{result}"), (tensor, offset), 1),
            &Work::Store(tensor) => match arguments[0] {
                (FLOAT, register) => self.floats("st", (tensor, 0), register, 1),
                (_, register) => self.integers(&format!("strb r{register}"), (tensor, 0), 1),
            },
            &Work::Subroutine(function, parameter) => {
                let mut callee = Routine::new(self.library, Vec::new());
                callee.compute_in(CLOBBERED, |trace| trace.leave(0, function(trace.given(0), parameter)));
                let call = callee.finish();
                self.copy(0, arguments[0].1);
                self.code.append(call, 1);
                self.copy(result, 0);
            }
            Work::Helper(source, allowance) => {
                arguments.iter().enumerate().for_each(|(at, argument)| self.copy(at, argument.1));
                self.call_helper(source.clone(), *allowance, "");
                self.copy(result, 0);
            }
        }
    }

    fn copy(&mut self, to: usize, from: usize) {
        if to != from {
            emit!(self, "vmov.f32 s{to}, s{from}");
        }
    }
}
