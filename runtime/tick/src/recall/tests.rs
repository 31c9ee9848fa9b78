//! The memory against brute force in `f64`, and each rule of learning.

extern crate std;

use core::ops::Range;
use std::vec::Vec;
use std::{format, vec};

use fastrand::Rng;
use tickwell_plan::Precision;

use super::*;

struct Plain(Vec<u64>);

impl Bytes for Plain {
    fn all(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }

    fn change(&mut self, span: Range<usize>) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.0)[span]
    }
}

const POLICY: Policy =
    Policy { top: 2, temperature: 0.1, threshold: None, merge: None, novelty: None, evict: true, pin: false };
const SMALL: Shape =
    Shape { capacity: 3, key_len: 1, value_len: 1, encoding: Precision::F32, metric: Metric::L2 };

struct Rig {
    recall: Recall,
    bytes: Plain,
    work: Vec<f32>,
}

impl Rig {
    fn new(shape: Shape, policy: Policy, isa: Isa) -> Self {
        let recall = Recall::new(shape, policy, isa, 1);
        Self { bytes: Plain(vec![0; shape.bytes() / 8]), work: vec![0.0; recall.floats()], recall }
    }

    fn small(policy: Policy) -> Self {
        Self::new(SMALL, policy, Isa::baseline())
    }

    fn memory(&mut self) -> TableMut<'_> {
        TableMut { shape: self.recall.shape, bytes: &mut self.bytes }
    }

    fn ask(&mut self, teach: bool, label: f32, key: &[f32], value: &[f32]) -> Option<Vec<f32>> {
        self.recall.question(&mut self.work).copy_from_slice(&[&[teach.into(), label], key, value].concat());
        let table = Table { shape: self.recall.shape, bytes: self.bytes.all() };
        self.recall.answer(&table, &mut self.work).map(<[f32]>::to_vec)
    }

    fn commit(&mut self, lesson: Option<Lesson>) -> Result<Learned, Unlearned> {
        let memory = &mut TableMut { shape: self.recall.shape, bytes: &mut self.bytes };
        self.recall.commit(memory, &mut self.work, lesson.as_ref())
    }

    /// A tick of a small memory, whose value is ten times its key.
    fn tick(&mut self, key: f32, label: i32, lesson: Option<Lesson>) -> Result<Learned, Unlearned> {
        self.ask(label >= 0, label as f32, &[key], &[10.0 * key]).unwrap();
        self.commit(lesson)
    }

    fn keys(&mut self) -> Vec<f32> {
        let memory = self.memory();
        let table = memory.table();
        let used = (0..table.records().len()).filter(|&slot| table.records()[slot].id != 0);
        used.flat_map(|slot| table.key(slot)).collect()
    }
}

fn pinning(label: i32) -> Option<Lesson> {
    Some(Lesson { label: Label::Number(label), pin: true })
}

fn brute_score(metric: Metric, a: &[f32], b: &[f32]) -> f64 {
    let sum =
        |term: fn(f64, f64) -> f64| a.iter().zip(b).map(|(&a, &b)| term(a.into(), b.into())).sum::<f64>();
    match metric {
        Metric::Cosine => sum(|a, b| a * b) / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt(),
        Metric::L2 => sum(|a, b| (a - b) * (a - b)).sqrt(),
    }
}

/// Teaches, evict and forgets at random, checks every answer, and returns them all.
fn random_life(seed: u64, isa: Isa) -> Vec<f32> {
    let mut rng = Rng::with_seed(seed);
    let shape = Shape {
        capacity: rng.choice([1, 7, 64, 65, 300]).unwrap(),
        key_len: rng.choice([2, 3, 16, 17, 100]).unwrap(),
        value_len: rng.usize(..3),
        encoding: Precision::ALL[seed as usize % 3],
        metric: [Metric::Cosine, Metric::L2][seed as usize / 3 % 2],
    };
    let top = rng.choice([1, 3, MAX_TOP]).unwrap();
    let size = rng.choice([1e-9, 1.0, 1e9]).unwrap();
    let unit = if shape.metric == Metric::L2 { f64::from(size) * (shape.key_len as f64).sqrt() } else { 1.0 };
    let temperature = unit as f32 / 4.0;
    let mut rig = Rig::new(shape, Policy { top, temperature, ..POLICY }, isa);
    let (mut answers, context) = (Vec::new(), format!("seed {seed}, {shape:?}"));
    // How far a held element may be from the taught one, and how close a call the integer search may miss.
    let (rounding, slack) = [(0.0, 1e-6), (5e-4, 1e-6), (4e-3, 1e-3)][shape.encoding as usize];
    for _ in 0..shape.capacity * 3 / 2 + 8 {
        let mut noise = |len| (0..len).map(|_| (rng.f32() * 2.0 - 1.0) * size).collect::<Vec<_>>();
        let (key, value) = (noise(shape.key_len), noise(shape.value_len));
        let answer = rig.ask(rng.u8(..8) > 0, rng.u8(..5).into(), &key, &value).unwrap();
        let table = Table { shape, bytes: rig.bytes.all() };
        let used = table.records().iter().enumerate().filter(|(_, record)| record.id != 0);
        let score = |slot| brute_score(shape.metric, &table.key(slot).collect::<Vec<_>>(), &key);
        let mut all: Vec<_> = used.map(|(slot, record)| (score(slot), record, slot)).collect();
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        if shape.metric == Metric::Cosine {
            all.reverse();
        }
        let (mut total, mut mean, ids) = (0.0, vec![0.0; shape.value_len], &answer[1 + 2 * top..]);
        for place in 0..top {
            let (label, score, id) = (answer[1 + place], f64::from(answer[1 + top + place]), ids[place]);
            let Some(&(due, ..)) = all.get(place) else {
                assert_eq!((label, score, id), (-1.0, -1.0, 0.0), "{context}");
                continue;
            };
            let (own, record, slot) = all.iter().find(|(_, record, _)| record.id == id as u64).unwrap();
            assert!((own - due).abs() <= slack * unit && (own - score).abs() <= 1e-6 * unit, "{context}");
            assert!(label == record.label as f32 && !ids[..place].contains(&id), "{context}");
            let weight = (-(own - all[0].0).abs() / f64::from(temperature)).exp();
            total += weight;
            mean.iter_mut().zip(table.value(*slot)).for_each(|(sum, &part)| *sum += weight * f64::from(part));
        }
        for (sum, &given) in mean.iter().zip(&answer[1 + 3 * top..]) {
            let right = if total == 0.0 { 0.0 } else { sum / total };
            assert!((right - f64::from(given)).abs() <= 1e-4 * f64::from(size), "{context}");
        }
        assert_eq!(answer[0], answer[1], "{context}");
        answers.extend(answer);
        if let Ok(Learned { id, merged: false, .. }) = rig.commit(None) {
            let table = Table { shape, bytes: rig.bytes.all() };
            let slot = table.records().iter().position(|record| record.id == id).unwrap();
            assert!(
                table.key(slot).zip(&key).all(|(held, x)| (held - x).abs() <= rounding * size),
                "{context}"
            );
            assert_eq!(table.value(slot), value, "{context}");
            if rng.u8(..8) == 0 {
                rig.memory().forget(&Choice::Id(rng.u64(1..=id)), u64::MAX, 1);
            }
        }
    }
    answers
}

#[test]
fn it_returns_what_brute_force_returns_on_every_instruction_set() {
    let sets = ["avx512", "avx2", "neon", "sse", "scalar"].map(|name| Isa::detect().narrowed(name));
    for seed in 0..90 {
        let answers = sets.map(|isa| isa.map(|isa| random_life(seed, isa)));
        let mut fused = answers[..3].iter().flatten();
        assert!(fused.clone().all(|other| Some(other) == answers.iter().flatten().next()), "seed {seed}");
        assert!(fused.all(|answer| answer.iter().all(|value| value.is_finite())), "seed {seed}");
    }
}

#[test]
fn long_int8_keys_do_not_overflow() {
    let shape =
        Shape { key_len: 65_536, value_len: 0, encoding: Precision::Int8, metric: Metric::Cosine, ..SMALL };
    let mut rig = Rig::new(shape, POLICY, Isa::detect());
    let ones = vec![3e38; shape.key_len];
    let mixed: Vec<f32> = (0..shape.key_len).map(|at| if at % 4 == 0 { -1.0 } else { 1.0 }).collect();
    for (label, key) in [(0.0, &mixed), (1.0, &ones)] {
        rig.ask(true, label, key, &[]).unwrap();
        rig.commit(None).unwrap();
    }
    let answer = rig.ask(false, -1.0, &ones, &[]).unwrap();
    assert!(answer[0] == 1.0 && answer[3] > 0.9999 && (answer[4] - 0.5).abs() < 1e-4, "{answer:?}");
}

#[test]
fn the_entry_that_was_used_longest_ago_gives_way_unless_it_is_pinned() {
    let mut rig = Rig::small(Policy { threshold: Some(0.5), ..POLICY });
    rig.tick(1.0, -1, pinning(0)).unwrap();
    rig.tick(2.0, 0, None).unwrap();
    rig.tick(3.0, 0, None).unwrap();
    assert_eq!(rig.tick(2.1, -1, None), Err(Unlearned::Unasked));
    assert_eq!(rig.tick(4.0, 0, None).unwrap().id, 4);
    assert_eq!(rig.keys(), [1.0, 2.0, 4.0]);
    rig.tick(5.0, -1, pinning(0)).unwrap();
    rig.tick(6.0, -1, pinning(0)).unwrap();
    assert_eq!((rig.tick(7.0, -1, pinning(0)), rig.keys()), (Err(Unlearned::Full), vec![1.0, 5.0, 6.0]));

    let mut rig = Rig::small(Policy { evict: false, ..POLICY });
    let learned = [1.0, 2.0, 3.0, 4.0].map(|key| rig.tick(key, 0, None).is_ok());
    assert_eq!(learned, [true, true, true, false]);
    assert_eq!(rig.memory().forget(&Choice::Id(2), u64::MAX, 9), 1);
    assert_eq!((rig.tick(4.0, 0, None).unwrap().id, rig.keys()), (4, vec![1.0, 4.0, 3.0]));
}

#[test]
fn a_nonce_outlasts_use_and_has_no_say_in_eviction_even_as_the_clock_goes_round() {
    for clock in (1 << 42) - 9..=1 << 42 {
        let mut rig = Rig::small(Policy { threshold: Some(0.1), ..POLICY });
        rig.memory().header().clock = clock;
        for (key, bits) in [(1.0, 0), (2.0, Nonce::MAX), (3.0, 1 << 31)] {
            let record = Record::new(0, false, Nonce::from_bits(bits));
            rig.memory().insert(record, &[0; NAME_BYTES], &[key], &[key], false).unwrap();
        }
        rig.tick(2.0, 0, None).unwrap();
        assert_eq!(rig.memory().table().records()[1].nonce().bits(), Nonce::MAX);
        rig.tick(1.0, -1, None).unwrap_err();
        for (key, left) in [(4.0, [1.0, 2.0, 4.0]), (5.0, [1.0, 5.0, 4.0]), (6.0, [6.0, 5.0, 4.0])] {
            rig.tick(key, 0, None).unwrap();
            assert_eq!(rig.keys(), left, "from {clock}");
        }
    }
}

#[test]
fn a_thousand_copies_of_a_memory_give_their_next_entry_a_thousand_nonces() {
    let next = |seed| Nonce::draw(seed, 7).with_label_of(Nonce::draw(0, 0)).bits();
    assert_eq!((0..1000).map(next).collect::<std::collections::HashSet<_>>().len(), 1000);
}

#[test]
fn near_duplicates_merge_and_another_label_corrects() {
    let mut rig = Rig::small(Policy { top: 1, merge: Some(0.5), ..POLICY });
    rig.tick(1.0, 7, None).unwrap();
    assert_eq!(rig.tick(1.5, 7, None), Ok(Learned { id: 1, label: 7, merged: true }));
    assert_eq!(rig.ask(false, -1.0, &[0.0], &[0.0]).unwrap(), [7.0, 7.0, 1.25, 1.0, 15.0]);
    assert_eq!((rig.tick(1.0, -1, pinning(8)).unwrap().label, rig.keys()), (8, vec![1.0]));
    assert_eq!(rig.tick(1.0, 9, None), Err(Unlearned::Pinned));
    assert_eq!((rig.tick(1.5, 8, None).unwrap().merged, rig.keys()), (true, vec![1.0]));
    for &encoding in Precision::ALL {
        let mut rig = Rig::new(Shape { encoding, ..SMALL }, POLICY, Isa::baseline());
        assert_eq!([0.3, 0.3, 0.3, 0.31].map(|key| rig.tick(key, 0, None).unwrap().id), [1, 1, 1, 2]);
    }
}

#[test]
fn novelty_learns_unasked_and_a_name_keeps_its_number() {
    let mut rig = Rig::small(Policy { novelty: Some(1.0), ..POLICY });
    assert_eq!([0.0, 0.9, 1.1].map(|key| rig.tick(key, -1, None).is_ok()), [true, false, true]);
    rig.tick(9.0, 4, None).unwrap();
    let cup = Label::Name([b'c'; NAME_BYTES]);
    let lesson = Some(Lesson { label: cup, pin: false });
    assert_eq!(rig.tick(0.0, -1, lesson), Ok(Learned { id: 1, label: 5, merged: true }));
    assert_eq!(rig.tick(1.1, -1, lesson).unwrap().label, 5);
    rig.tick(9.0, 5, None).unwrap();
    let limits = [(1, 9), (9, 1), (9, 9)];
    assert_eq!(limits.map(|(newest, most)| rig.memory().forget(&Choice::Label(cup), newest, most)), [1; 3]);
    assert!(rig.bytes.all()[size_of::<Header>()..].iter().all(|&byte| byte == 0));
}

#[test]
fn bad_questions_have_no_answer_and_a_frozen_memory_does_not_change() {
    let mut rig = Rig::new(Shape { metric: Metric::Cosine, ..SMALL }, POLICY, Isa::baseline());
    for (label, key, value) in
        [(0.5, 1.0, 1.0), (2e7, 1.0, 1.0), (0.0, f32::NAN, 1.0), (0.0, 1.0, f32::INFINITY)]
    {
        assert_eq!(rig.ask(true, label, &[key], &[value]), None);
    }
    assert_eq!(rig.tick(0.0, 0, None), Err(Unlearned::Blank));
    rig.tick(1.0, 0, None).unwrap();
    rig.memory().header().frozen = 1;
    let before = rig.bytes.0.clone();
    assert_eq!(rig.tick(-1.0, 1, None), Err(Unlearned::Frozen));
    assert!(rig.bytes.0 == before);
}
