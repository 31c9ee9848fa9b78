//! The deepest that a linked firmware's stack can get, from its machine code.
//!
//! A function's frame is all that any of its instructions take from the stack pointer. Its depth is that and the
//! deepest of the functions that it calls or jumps to. A call through a register may reach any function whose address
//! is in the firmware's data or is built in its code.

use std::collections::{BTreeMap, BTreeSet};

use elf::abi::{SHF_ALLOC, SHF_EXECINSTR, STT_FUNC};
use elf::endian::LittleEndian;
use elf::{ElfBytes, ParseError};

use crate::Refusal;

/// What the core pushes for an exception, with the floating-point registers and a word to align them.
const EXCEPTION_FRAME: u32 = 108;
/// The most that a function loses by aligning its frame: a vector's size.
const REALIGNMENT: u32 = 64;

#[derive(Default)]
struct Function {
    name: String,
    /// `None` if it depends on a register.
    frame: Option<u32>,
    /// The addresses that it calls, and those that it jumps to.
    calls: Vec<u32>,
    jumps: Vec<u32>,
    calls_through_register: bool,
}

#[derive(Default)]
struct Firmware {
    functions: BTreeMap<u32, Function>,
    /// Every word that may be a function's address.
    words: BTreeSet<u32>,
    vectors: Vec<u32>,
}

/// The most bytes of stack that the firmware in an unstripped ELF file can use: from its reset, through one interrupt, and
/// through a fault in that. So it holds if no interrupt has a higher priority than another.
pub fn stack_bytes(elf: &[u8]) -> Result<u32, Refusal> {
    let firmware =
        Firmware::read(elf).map_err(|error| Refusal(format!("the firmware is no ELF file: {error}")))?;
    let [_, reset, handlers @ ..] = &firmware.vectors[..] else {
        return Err(Refusal("the firmware has no section `.vector_table`".into()));
    };
    let (mut known, handlers) =
        (BTreeMap::new(), BTreeSet::from_iter(handlers.iter().filter(|&&address| address != 0)));
    let mut depths: Vec<u32> =
        handlers.into_iter().map(|&handler| firmware.depth(handler, &mut known)).collect::<Result<_, _>>()?;
    depths.sort_unstable();
    Ok(firmware.depth(*reset, &mut known)? + 2 * EXCEPTION_FRAME + depths.iter().rev().take(2).sum::<u32>())
}

impl Firmware {
    fn read(bytes: &[u8]) -> Result<Self, ParseError> {
        let (elf, mut firmware) = (ElfBytes::<LittleEndian>::minimal_parse(bytes)?, Self::default());
        // From each of these addresses on lies code, or data.
        let mut is_code = BTreeMap::new();
        // Quantised weights hold every small number, and no address.
        let mut weights = Vec::new();
        for (symbols, names) in elf.symbol_table()?.into_iter() {
            for symbol in symbols {
                let (address, name) = (symbol.st_value as u32 & !1, names.get(symbol.st_name as usize)?);
                if symbol.st_symtype() == STT_FUNC {
                    firmware.functions.insert(
                        address,
                        Function { name: name.into(), frame: Some(0), ..Default::default() },
                    );
                } else if name.contains("3APP7WEIGHTS") {
                    weights.push(address..address + symbol.st_size as u32);
                } else if (name.starts_with("$t") || name.starts_with("$d")) && address > 0 {
                    is_code.insert((symbol.st_shndx, address), name.starts_with("$t"));
                }
            }
        }
        let (words, table) = (
            |bytes: &[u8]| {
                bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect::<Vec<_>>()
            },
            elf.section_header_by_name(".vector_table")?,
        );
        for (index, section) in (0..).zip(elf.section_headers().into_iter().flatten()) {
            let (start, bytes) = (section.sh_addr as u32, elf.section_data(&section)?.0);
            if Some(section) == table {
                firmware.vectors = words(bytes);
            } else if section.sh_flags & u64::from(SHF_EXECINSTR) != 0 {
                let (mut at, mut low_halves) = (0, [0; 16]);
                while at + 2 <= bytes.len() {
                    let half = |at: usize| {
                        bytes.get(at..at + 2).map_or(0, |half| u32::from(half[0]) | u32::from(half[1]) << 8)
                    };
                    let (address, first, second) = (start + at as u32, half(at), half(at + 2));
                    let is_code = is_code
                        .range((index, 0)..=(index, address))
                        .next_back()
                        .is_some_and(|(_, &code)| code);
                    if is_code {
                        firmware.decode(address, first, second, &mut low_halves);
                    } else {
                        firmware.words.insert(first | second << 16);
                    }
                    at += if is_code && first >= 0xe800 { 4 } else { 2 };
                }
            } else if section.sh_flags & u64::from(SHF_ALLOC) != 0 {
                let is_other =
                    |(address, _): &(u32, u32)| !weights.iter().any(|weights| weights.contains(address));
                firmware
                    .words
                    .extend((start..).step_by(4).zip(words(bytes)).filter(is_other).map(|(_, word)| word));
            }
        }
        // Nothing calls the reset handler, whatever number looks like its address.
        firmware.vectors.get(1).into_iter().for_each(|reset| _ = firmware.words.remove(reset));
        Ok(firmware)
    }

    /// Notes what an instruction does to the stack and the flow. `low_halves` are what `movw` last put in each register.
    fn decode(&mut self, address: u32, first: u32, second: u32, low_halves: &mut [u32; 16]) {
        let Some((_, function)) = self.functions.range_mut(..=address).next_back() else { return };
        let mut take = |bytes: Option<u32>| {
            function.frame = function.frame.zip(bytes).map(|(frame, more)| frame.saturating_add(more))
        };
        let target = |offset: u32, bits: u32| {
            (address + 4).wrapping_add_signed((offset << (32 - bits)).cast_signed() >> (32 - bits))
        };
        let (sign, j1, j2) = (first >> 10 & 1, second >> 13 & 1, second >> 11 & 1);
        let far = target(
            sign << 24
                | (1 ^ j1 ^ sign) << 23
                | (1 ^ j2 ^ sign) << 22
                | (first & 0x3ff) << 12
                | (second & 0x7ff) << 1,
            25,
        );
        let near =
            target(sign << 20 | j2 << 19 | j1 << 18 | (first & 0x3f) << 12 | (second & 0x7ff) << 1, 21);
        let (immediate, result) =
            (sign << 11 | (second >> 12 & 7) << 8 | second & 0xff, (second >> 8 & 15) as usize);
        let (is_data, is_branch) = (second & 0x8000 == 0, first & 0xf800 == 0xf000 && second & 0x8000 != 0);
        match first {
            // push, push.w, vpush, and str or strd that step the stack pointer down.
            0xb400..=0xb5ff => take(Some(4 * (first & 0x1ff).count_ones())),
            0xe92d => take(Some(4 * second.count_ones())),
            0xed2d | 0xed6d | 0xe96d => take(Some(4 * (second & 0xff))),
            0xf84d if second & 0xf00 == 0xd00 => take(Some(second & 0xff)),
            // sub sp, with each kind of immediate, and with a register.
            0xb080..=0xb0ff => take(Some(4 * (first & 0x7f))),
            0xf1ad | 0xf5ad if is_data && result == 13 && immediate >= 0x400 => {
                take(Some((0x80 | immediate & 0x7f).rotate_right(immediate >> 7)))
            }
            0xf1ad | 0xf2ad | 0xf6ad if is_data && result == 13 => take(Some(immediate)),
            0xebad if result == 13 => take(None),
            _ if first & 0xff87 == 0x4485 => take(None),
            // mov sp
            _ if first & 0xff87 == 0x4685 => take(Some(REALIGNMENT)),
            // bx and blx, but for a return.
            0x4700..=0x47ff => function.calls_through_register |= first != 0x4770,
            0xe000..=0xe7ff => function.jumps.push(target((first & 0x7ff) << 1, 12)),
            _ if is_branch && second & 0x5000 == 0x5000 => function.calls.push(far),
            _ if is_branch && second & 0x5000 == 0x1000 => function.jumps.push(far),
            _ if is_branch && first & 0x380 != 0x380 => function.jumps.push(near),
            // movw and movt
            _ if is_data && first & 0xfbf0 == 0xf240 => low_halves[result] = (first & 15) << 12 | immediate,
            _ if is_data && first & 0xfbf0 == 0xf2c0 => {
                _ = self.words.insert(((first & 15) << 12 | immediate) << 16 | low_halves[result])
            }
            _ => {}
        }
    }

    /// Of the function that holds an address. `known` has `None` for those that are on the way to it.
    fn depth(&self, address: u32, known: &mut BTreeMap<u32, Option<u32>>) -> Result<u32, Refusal> {
        let owner = |address: u32| self.functions.range(..=address).next_back();
        let (&start, function) = owner(address)
            .ok_or_else(|| Refusal("the firmware has lost its symbols; do not strip it".into()))?;
        let unbounded =
            |why: &str| Refusal(format!("the stack has no bound, since `{}` {why}", function.name));
        if let Some(depth) = known.get(&start) {
            return depth.ok_or_else(|| unbounded("may call itself"));
        }
        known.insert(start, None);
        let is_outside = |&&target: &&u32| owner(target).is_some_and(|(&other, _)| other != start);
        let direct = function
            .calls
            .iter()
            .filter(|call| is_outside(call) || **call == start)
            .chain(function.jumps.iter().filter(is_outside));
        let indirect = self
            .functions
            .keys()
            .filter(|&other| function.calls_through_register && self.words.contains(&(other | 1)));
        let below =
            direct.chain(indirect).try_fold(0, |most, &callee| Ok(self.depth(callee, known)?.max(most)))?;
        let depth =
            function.frame.ok_or_else(|| unbounded("has a frame of no fixed size"))?.saturating_add(below);
        known.insert(start, Some(depth));
        Ok(depth)
    }
}
