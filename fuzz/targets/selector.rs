//! Compiles any text as a selector, and runs it on a message.

#![no_main]

use lanemq_core::{Address, Content, Envelope, Format, Property, Time};

fn content(_: &Envelope) -> Content {
    let values =
        [Property::Integer(i64::MIN), Property::Float(f64::NAN), Property::Text("é%_".into()), Property::Bool(true)];
    Content { properties: ["i", "f", "s", "b"].into_iter().map(Into::into).zip(values).collect(), ..Content::default() }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(selector) = lanemq_selector::compile(text, content, |_, _| None) {
        selector.selects(&Envelope::new(
            Address::Queue("q".into()),
            Default::default(),
            Format::PLAIN,
            Default::default(),
            Time(1),
        ));
    }
});
