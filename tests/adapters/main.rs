//! Seeded property tests: whatever a client sends, and however it is split, no adapter panics,
//! hangs or allocates without bound, and the next client is served as usual.

mod amqp091_conversation;
mod conversations;
mod openwire_conversation;
mod rig;

use std::alloc::System;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rig::{PROTOCOLS, Protocol, Rig};

/// An allocation past this aborts the tests.
#[global_allocator]
static ALLOCATOR: cap::Cap<System> = cap::Cap::new(System, 96 << 20);

const EDGE_BYTES: [u8; 12] = [0, 1, 2, 0x40, 0x7F, 0x80, 0xB0, 0xC0, 0xD0, 0xD1, 0xF0, 0xFF];

fn split<'a>(mut bytes: &'a [u8], random: &mut SmallRng) -> Vec<&'a [u8]> {
    let max_length = [1, 7, 100, 5000][random.random_range(0..4)] + bytes.len() / 1000;
    std::iter::from_fn(|| bytes.split_off(..random.random_range(1..=max_length).min(bytes.len().max(1)))).collect()
}

fn mutate(frames: &mut Vec<Vec<u8>>, random: &mut SmallRng) {
    let one = random.random_range(0..frames.len());
    let other = random.random_range(0..frames.len());
    let at = random.random_range(0..frames[one].len());
    match random.random_range(0..10) {
        0 => frames.swap(one, other),
        1 => frames.insert(other, frames[one].clone()),
        2 => {
            frames.remove(one);
        }
        3 => frames[one].insert(at, random.random()),
        4 => frames[one].truncate(at + 1),
        5 | 6 => frames[one][at] = EDGE_BYTES.choose(random).copied().unwrap_or(0),
        _ => frames[one][at] ^= 1 << random.random_range(0..8),
    }
}

fn assert_is_served(rig: &mut Rig, protocol: Protocol, random: &mut SmallRng) {
    let frames = conversations::of(protocol, "untouched");
    let reads: Vec<_> = frames.iter().flat_map(|frame| split(frame, random)).collect();
    let turn = rig.play(protocol, reads.into_iter());
    assert_eq!(turn.fault, None, "{protocol:?}");
    assert!(String::from_utf8_lossy(&turn.output).contains(conversations::BODY), "{protocol:?} got no message");
}

fn survives_mutations(protocol: Protocol) {
    let seeds = std::env::var("LANEMQ_SEEDS").ok().and_then(|seeds| seeds.parse().ok()).unwrap_or(500);
    let mut faults = 0;
    for seed in 0..seeds {
        let random = &mut SmallRng::seed_from_u64(seed);
        let mut rig = Rig::default();
        for _ in 0..4 {
            let mut frames = conversations::of(protocol, "q");
            for _ in 0..random.random_range(1..4) {
                mutate(&mut frames, random);
            }
            faults += u64::from(rig.play(protocol, split(&frames.concat(), random).into_iter()).fault.is_some());
        }
        for reader in PROTOCOLS {
            rig.play(reader, conversations::of(reader, "q").iter().map(Vec::as_slice));
        }
        assert_is_served(&mut rig, protocol, random);
    }
    assert!(faults > seeds / 2 && faults < 4 * seeds, "{faults} faults: the mutations are too mild or too wild");
}

#[test]
fn amqp_survives_mutated_input() {
    survives_mutations(Protocol::Amqp);
}

#[test]
fn amqp091_survives_mutated_input() {
    survives_mutations(Protocol::Amqp091);
}

#[test]
fn mqtt_survives_mutated_input() {
    survives_mutations(Protocol::Mqtt);
}

#[test]
fn openwire_survives_mutated_input() {
    survives_mutations(Protocol::OpenWire);
}

#[test]
fn stomp_survives_mutated_input() {
    survives_mutations(Protocol::Stomp);
}

#[test]
fn tcp_survives_mutated_input() {
    survives_mutations(Protocol::Tcp);
}

#[test]
fn deep_nesting_anywhere_in_an_amqp_frame_is_survived() {
    let lists = (0..6000).fold(vec![0x40], |inner, _| {
        [&[0xD0][..], &(inner.len() as u32 + 4).to_be_bytes(), &[0, 0, 0, 1], &inner].concat()
    });
    let descriptors = [vec![0; 30_000], vec![0x40; 30_001]].concat();
    let endless_array = vec![0xF0, 0, 0, 0, 5, 0xFF, 0xFF, 0xFF, 0xFF, 0x40];
    let random = &mut SmallRng::seed_from_u64(1);
    let valid = conversations::of(Protocol::Amqp, "q");
    for nested in [lists, descriptors, endless_array] {
        for index in 3..valid.len() {
            // In place of each section's value, and of each performative's fields.
            for at in (8..valid[index].len() - 2).filter(|&at| valid[index][at..].starts_with(&[0, 0x53])) {
                let mut frames = valid.clone();
                let mut rig = Rig::default();
                frames[index].splice(at + 3.., nested.clone());
                lanemq_amqp::codec::frames::set_length(&mut frames[index], 0);
                frames.truncate(index + 1);
                rig.play(Protocol::Amqp, frames.iter().map(Vec::as_slice));
                rig.play(Protocol::Tcp, conversations::of(Protocol::Tcp, "q").iter().map(Vec::as_slice));
                assert_is_served(&mut rig, Protocol::Amqp, random);
            }
        }
    }
}

/// `LANEMQ_CORPUS_DIR` keeps the conversations, as starting points for the fuzz targets.
#[test]
fn valid_input_is_served_however_it_is_split() {
    for protocol in PROTOCOLS {
        for seed in 0..100 {
            assert_is_served(&mut Rig::default(), protocol, &mut SmallRng::seed_from_u64(seed));
        }
        if let Some(corpus) = std::env::var_os("LANEMQ_CORPUS_DIR") {
            let directory = std::path::Path::new(&corpus).join(format!("{protocol:?}").to_lowercase());
            std::fs::create_dir_all(&directory).unwrap();
            std::fs::write(directory.join("conversation"), conversations::of(protocol, "q").concat()).unwrap();
        }
    }
}
