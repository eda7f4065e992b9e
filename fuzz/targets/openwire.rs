//! Plays any bytes as an OpenWire connection.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| lanemq_fuzz::play(lanemq_fuzz::Protocol::OpenWire, input));
