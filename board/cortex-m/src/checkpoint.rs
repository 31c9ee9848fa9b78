//! The body of a record: all that a later tick depends on, in the order that a workstation's store has it.
//!
//! That order goes by the tensors' names, so firmware from a better compiler resumes the same record.

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};

use crate::board::Engine;

/// The start of a body.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Counters {
    /// How many ticks have run.
    pub tick: u64,
    /// How many in a row were rejected.
    pub streak: u32,
    /// How far a fault would rewind.
    pub reach: u32,
}

/// One tensor of a body.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// The row that it is in.
    pub row: Row,
    /// Its first word there.
    pub offset: usize,
    /// How many words it has.
    pub words: usize,
}

/// A row of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Row {
    /// The state, this many good ticks ago.
    State(usize),
    /// The last good output.
    Held,
}

/// Fills `body` with the counters, the `pieces`, and the memories of `recall` stages.
pub fn fill(engine: &mut impl Engine, pieces: &[Piece], mut body: &mut [u8]) {
    let mut next = |len| body.split_off_mut(..len).expect("the body was made for this app");
    let (tick, machine) = (*engine.tick(), engine.machine());
    let counters = Counters { tick, streak: machine.streak(), reach: machine.reach() as u32 };
    next(size_of::<Counters>()).copy_from_slice(bytes_of(&counters));
    for &Piece { row, offset, words } in pieces {
        let row = match row {
            Row::State(age) => machine.past(age).filter(|_| age <= machine.reach()),
            Row::Held => Some(machine.held()),
        };
        match row {
            Some(row) => next(4 * words).copy_from_slice(cast_slice(&row[offset..][..words])),
            None => next(4 * words).fill(0),
        }
    }
    for index in 0.. {
        let Some(memory) = engine.recall(index) else { break };
        next(memory.len()).copy_from_slice(memory);
    }
}

/// Continues from a body that [`fill`] made.
pub fn restore(engine: &mut impl Engine, pieces: &[Piece], body: &[u8]) {
    let (counters, tensors) = body.split_at(size_of::<Counters>());
    let Counters { tick, streak, reach } = pod_read_unaligned(counters);
    let unpack = |wanted: Row, into: &mut [f32]| {
        let mut rest = tensors;
        for &Piece { row, offset, words } in pieces {
            let bytes = rest.split_off(..4 * words).expect("the body was made for this app");
            if row == wanted {
                cast_slice_mut(&mut into[offset..][..words]).copy_from_slice(bytes);
            }
        }
    };
    let (machine, reach) = (engine.machine(), reach as usize);
    machine.replace(|state| unpack(Row::State(reach), state));
    (0..reach).rev().for_each(|age| machine.push(|state| unpack(Row::State(age), state)));
    machine.restore_health(streak, |output| unpack(Row::Held, output));
    *engine.tick() = tick;
    let mut memories = &tensors[pieces.iter().map(|piece| 4 * piece.words).sum()..];
    for index in 0.. {
        let Some(memory) = engine.recall(index) else { break };
        memory.copy_from_slice(memories.split_off(..memory.len()).expect("the body was made for this app"));
    }
}

/// The tick count in a body.
pub fn tick(body: &[u8]) -> u64 {
    pod_read_unaligned::<Counters>(&body[..size_of::<Counters>()]).tick
}
