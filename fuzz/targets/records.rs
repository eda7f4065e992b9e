//! Decodes any bytes as a stored batch of records.

#![no_main]

use lanemq_core::Seq;
use lanemq_store::codec::{batch, block, fact, merge::merge};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = batch::take(input, &mut Default::default());
    let _ = merge(&[input]);
    let _ = block::each_placement(Seq(1), input, drop);
    if let Ok(envelopes) = block::Envelopes::parse(Seq(1), input) {
        for place in (1..9).filter_map(|seq| envelopes.place_of(Seq(seq))) {
            let _ = envelopes.envelope_at(place);
        }
    }
    let Some((key, value)) = input.first().and_then(|&length| input.split_at_checked(length.into())) else { return };
    if let Ok(read) = fact::take(key, value) {
        assert_eq!(fact::take(&fact::key(&read), &fact::value(&read)), Ok(read));
    }
});
