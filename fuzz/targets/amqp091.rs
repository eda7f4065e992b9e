//! Plays any bytes as an AMQP 0-9-1 connection.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| lanemq_fuzz::play(lanemq_fuzz::Protocol::Amqp091, input));
