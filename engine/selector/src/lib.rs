//! JMS message selectors, for messages of any protocol.
//!
//! This crate is internal to lanemq and has no stable API.

pub mod broker_properties;
mod evaluate;
mod expression;
mod fields;
mod lexer;
mod like;
mod parser;

use std::cell::Cell;
use std::sync::Arc;

use lanemq_core::{Envelope, Property, ReadContent, Selector};

use expression::Expression;
use fields::ContentFields;
pub use fields::{Fields, SelectInPlace};

/// With this before it, a selector reads text as a number or a truth value wherever it meets one, as in ActiveMQ.
pub const CONVERT_TEXT_PREFIX: &str = "convert_string_expressions:";

/// A selector has to be short, because the core runs it on every message that it could match.
const MAX_LENGTH: usize = 16 << 10;
/// A selector may read this many bytes of one message. A long one could otherwise take minutes on a large message.
const MAX_READ: usize = 32 << 20;

struct Compiled {
    expression: Expression,
    converts_text: bool,
    read_content: ReadContent,
    select_in_place: SelectInPlace,
}

/// A message is read with `read_content`, unless `select_in_place` knows its format.
pub fn compile(
    text: &str,
    read_content: ReadContent,
    select_in_place: SelectInPlace,
) -> Result<Arc<dyn Selector>, String> {
    if text.len() > MAX_LENGTH {
        return Err(format!("it is longer than {MAX_LENGTH} bytes"));
    }
    let unprefixed = text.strip_prefix(CONVERT_TEXT_PREFIX);
    let expression = parser::parse(lexer::tokens(unprefixed.unwrap_or(text))?)?;
    Ok(Arc::new(Compiled { expression, converts_text: unprefixed.is_some(), read_content, select_in_place }))
}

impl Compiled {
    fn matches(&self, envelope: &Envelope, fields: &dyn Fields) -> bool {
        let bytes_read = Cell::new(0);
        let field = |name: &str| {
            if bytes_read.get() > MAX_READ {
                return Property::Null;
            }
            let value = fields::of_envelope(envelope, name).unwrap_or_else(|| fields.get(name));
            bytes_read.set(bytes_read.get() + fields.cost(&value));
            value
        };
        let scope = evaluate::Scope { field: &field, converts_text: self.converts_text };
        evaluate::truth(&self.expression, scope) == Some(true) && bytes_read.get() <= MAX_READ
    }
}

impl Selector for Compiled {
    fn selects(&self, envelope: &Envelope) -> bool {
        match (self.select_in_place)(envelope, &|fields| self.matches(envelope, fields)) {
            Some(is_selected) => is_selected,
            None => self.matches(envelope, &ContentFields { envelope, read_content: self.read_content }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn truth(text: &str) -> Option<bool> {
        truth_with(text, false)
    }

    fn truth_with(text: &str, converts_text: bool) -> Option<bool> {
        let field = |name: &str| match name {
            "n" => Property::Integer(7),
            "x" => Property::Float(2.5),
            "s" | "with space" => Property::Text("it's 5%_é".into()),
            "yes" => Property::Bool(true),
            "digits" => Property::Text("12".into()),
            "word" => Property::Text("True".into()),
            _ => Property::Null,
        };
        evaluate::truth(
            &parser::parse(lexer::tokens(text).unwrap()).unwrap(),
            evaluate::Scope { field: &field, converts_text },
        )
    }

    #[test]
    fn text_is_a_number_or_a_truth_value_only_on_request() {
        for text in ["digits > 9", "digits = 12.0", "digits + 1 = 13", "digits BETWEEN 9 AND 20", "word", "word = TRUE"]
        {
            assert_eq!(truth_with(text, true), Some(true), "{text}");
            assert_ne!(truth_with(text, false), Some(true), "{text}");
        }
        assert_eq!(truth_with("digits = '12' AND digits <> '012' AND NOT (s > 1)", true), Some(true));
    }

    #[test]
    fn selectors_follow_the_jms_rules() {
        let holds = [
            "n = 7.0 AND n <> 8 and n >= 7 aNd x < 3",
            "n / 2 = 3 AND n / 2.0 = 3.5 AND -n + 2 * 4 = 1 AND n - 1 - 1 = 5",
            "n = 0x7 AND n = 07 AND n = 7L AND x = 25E-1 AND x = 2.5f AND .5 < 1 AND -9223372036854775808 < 0",
            "n BETWEEN 7 AND 8 AND x NOT BETWEEN 3 AND 4",
            "s IN ('z', 'it''s 5%_é', 'a') AND s NOT IN ('b')",
            "s LIKE 'it%' AND s LIKE '%5!%!__' ESCAPE '!' AND s NOT LIKE '_' AND s LIKE '%t_s%_é%'",
            "gone IS NULL AND n IS NOT NULL AND \"with space\" = s",
            "yes AND yes = TRUE AND (gone = 1 OR yes) AND NOT (gone = 1 AND FALSE)",
            "NOT (s = 7) AND NOT (n = 'a') AND NOT (n <> 'a')",
        ];
        for text in holds {
            assert_eq!(truth(text), Some(true), "{text}");
        }
        for text in
            ["gone = 1", "NOT gone > 1", "gone + 1 = 1", "gone NOT IN ('a')", "gone NOT LIKE '%'", "n / 0 = 1", "gone"]
        {
            assert_eq!(truth(text), None, "{text}");
        }
    }

    #[test]
    fn a_bad_selector_says_why() {
        let deep = format!("{}n{}", "(".repeat(5000), ")".repeat(5000));
        let cases = [
            ("n =", "ends"),
            ("s = 'a", "not closed"),
            ("n = 1 n", "after its end"),
            ("1 + 2", "true or false"),
            ("'a' < 'b'", "number"),
            ("n IN (1)", "text"),
            ("s LIKE 'a' ESCAPE 'ab'", "one character"),
            ("n == 1", "cannot start"),
            (&deep, "deeper"),
            (&"NOT ".repeat(4000), "deeper"),
            (&"n".repeat(20_000), "longer"),
        ];
        for (text, cause) in cases {
            let error = compile(text, |_| Default::default(), |_, _| None).err().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }
}
