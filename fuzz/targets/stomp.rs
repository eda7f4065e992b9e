//! Plays any bytes as a STOMP connection.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| lanemq_fuzz::play(lanemq_fuzz::Protocol::Stomp, input));
