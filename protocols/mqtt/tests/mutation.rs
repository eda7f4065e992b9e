//! Conversations, mutated and split at random, against the adapter and a real core.

use std::sync::Arc;

use lanemq_core::requests::{GetStats, Request};
use lanemq_core::{Broadcast, ClientId, Command, Core, Ending, Restore, Settings, Span, Time};
use lanemq_mqtt::codec::packet::header;
use lanemq_mqtt::codec::wire::Put;
use lanemq_mqtt::{Mqtt, read_content};
use lanemq_runtime::{Adapter, Context, Limits, Turn};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const SEEDS: u64 = 5000;
/// Far above what a few hundred bytes of input can rightly cause.
const MAX_BYTES: usize = 64 << 10;

fn conversation(level: u8) -> Vec<(u8, Vec<u8>)> {
    let properties = |bytes: &[u8]| if level == 5 { [&[bytes.len() as u8], bytes].concat() } else { Vec::new() };
    let text = |text: &str| [&[0, text.len() as u8], text.as_bytes()].concat();
    let rich = properties(b"\x02\0\0\0\x09\x08\0\x01r\x09\0\x01c\x23\0\x01\x26\0\x08group-id\0\x01g");
    let connect = [
        text(if level == 3 { "MQIsdp" } else { "MQTT" }),
        vec![level, 0xCE, 0, 60],
        properties(b"\x21\0\x03\x22\0\x02\x27\0\0\0\x80"),
        text("client"),
        properties(b"\x18\0\0\0\x01"),
        ["will", "gone", "user", "password"].map(text).concat(),
    ];
    let filters = [text("a/#"), vec![2], text("$share/g/+/b"), vec![1], text("$queue/q"), vec![0]];
    vec![
        (0x10, connect.concat()),
        (0x82, [vec![0, 1], properties(b"\x0b\x07"), filters.concat()].concat()),
        (0x35, [text("a/b"), vec![0, 2], rich.clone(), b"retained".into()].concat()),
        (0x62, vec![0, 2]),
        (0x50, vec![0, 1]),
        (0x70, vec![0, 1]),
        (0x32, [text("$queue/q"), vec![0, 3], rich, b"queued".into()].concat()),
        (0x30, [text("a"), properties(b"")].concat()),
        (0x40, vec![0x80, 0]),
        (0xA2, [vec![0, 4], properties(b""), text("$share/g/+/b")].concat()),
        (0xC0, Vec::new()),
        (0xE0, Vec::new()),
    ]
}

/// Most changes keep the framing whole, so that they reach the fields and the packets behind.
fn mutated(mut packets: Vec<(u8, Vec<u8>)>, changes: usize, random: &mut SmallRng) -> Vec<u8> {
    for _ in 0..changes {
        let [one, other] = [(); 2].map(|()| random.random_range(0..packets.len()));
        let (first, body) = &mut packets[one];
        let place = random.random_range(0..=body.len());
        match random.random_range(0..7) {
            0 => *first ^= 1 << random.random_range(0..8),
            1 => body.truncate(place),
            2 => body.insert(place, random.random()),
            3 | 4 => {
                if let Some(byte) = body.get_mut(place) {
                    *byte ^= 1 << random.random_range(0..8);
                }
            }
            5 => packets.swap(one, other),
            _ => packets.insert(other, packets[one].clone()),
        }
    }
    let mut bytes = Vec::new();
    for (first, body) in packets {
        bytes.push(first);
        bytes.varint(if changes > 0 && random.random_ratio(1, 100) {
            random.random_range(0..1 << 28)
        } else {
            body.len()
        });
        bytes.extend(body);
    }
    bytes
}

/// Returns false if there was nothing left to do.
fn exchange(core: &mut Core, client: ClientId, adapter: &mut Mqtt, turn: &mut Turn) -> bool {
    if turn.login.take().is_some() {
        turn.commands.push(Command::LogIn(Box::default()));
        adapter.logged_in(Ok(None), turn);
    }
    adapter.end_turn(turn);
    turn.commands.append(&mut turn.after_write);
    let has_commands = !turn.commands.is_empty();
    for command in turn.commands.drain(..) {
        if let Command::Publish(_, publish) = &command {
            read_content(&publish.envelope);
        }
        core.handle(client, command);
    }
    core.take_batch();
    core.committed();
    core.dispatch();
    while let Some((_, events)) = core.poll_events() {
        for event in Broadcast::expand_all(events) {
            if !turn.is_closing() {
                adapter.handle(event, turn);
            }
        }
    }
    has_commands
}

/// Returns the first byte of each packet that the broker sends, all of which must be whole.
fn play(mut bytes: &[u8], random: &mut SmallRng) -> Vec<u8> {
    let mut core = Restore::new(Settings::default(), Box::new(|_| Err(String::new())), Time::ZERO).finish();
    let client = core.connect(Mqtt::READ_AHEAD);
    let mut turn = Turn::default();
    let mut input = Vec::new();
    let mut adapter = Mqtt::new(Arc::new(Context::new(Limits::default(), read_content)));
    let max_length = random.random_range(1..100);
    while !bytes.is_empty() && !turn.is_closing() {
        let (piece, rest) = bytes.split_at(random.random_range(1..=max_length).min(bytes.len()));
        bytes = rest;
        input.extend_from_slice(piece);
        let comes_to_rest = (0..100).any(|_| {
            let used = adapter.receive(&input, &mut turn);
            input.drain(..used);
            !exchange(&mut core, client, &mut adapter, &mut turn) && used == 0
        });
        assert!(comes_to_rest);
        let stats =
            core.admin(GetStats {}.into(), |_| Default::default()).ok().and_then(GetStats::unpack).expect("figures");
        assert!(turn.output.capacity() < MAX_BYTES && stats.memory.total() < MAX_BYTES as u64);
        core.check_invariants().expect("no input breaks the core");
    }
    core.disconnect(client, Ending::Lost);
    core.advance(Time::ZERO + Span::seconds(60));

    turn.large_bodies.merge_into(&mut turn.output);
    let mut output = &turn.output[..];
    let mut kinds = Vec::new();
    while let Ok(Some((first, start, length))) = header(output) {
        kinds.push(first);
        output = &output[start + length..];
    }
    assert!(output.is_empty());
    kinds
}

#[test]
fn a_sound_conversation_is_answered_however_it_is_split() {
    for seed in 0..300 {
        let random = &mut SmallRng::seed_from_u64(seed);
        let mut packets = conversation(3 + (seed % 3) as u8);
        // These wait for the broker's packets, or leave before them.
        packets.retain(|(first, _)| ![0x40, 0x50, 0x70, 0xE0].contains(first));
        let mut answers = play(&mutated(packets, 0, random), random);
        answers.retain(|first| first >> 4 != 3 && *first != 0xD0);
        assert_eq!(answers, [0x20, 0x90, 0x50, 0x70, 0x40, 0xB0], "seed {seed}");
    }
}

#[test]
fn no_mutation_panics_hangs_or_swells() {
    for seed in 0..SEEDS {
        let outcome = std::panic::catch_unwind(|| {
            let random = &mut SmallRng::seed_from_u64(seed);
            let bytes = mutated(conversation(3 + (seed % 3) as u8), random.random_range(1..5), random);
            play(&bytes, random)
        });
        let answers = outcome.unwrap_or_else(|_| panic!("seed {seed}"));
        assert!(answers.first().is_none_or(|&first| first == 0x20), "seed {seed}: no CONNACK first");
    }
}
