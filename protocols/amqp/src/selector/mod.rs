//! JMS message selectors.

mod evaluate;
mod fields;
mod lexer;
mod like;
mod parser;

use std::cell::Cell;
use std::sync::Arc;

use lanemq_core::ReadContent;
use lanemq_core::{Envelope, Name, Property, Selector};

/// A selector runs inside the core for every message that it is shown.
const LONGEST: usize = 16 << 10;
const DEEPEST: usize = 64;
/// The bytes that it may read of one message. Its length times a message's size would be minutes.
const MAX_READ: usize = 32 << 20;

#[derive(Debug)]
enum Expression {
    Literal(Property),
    Field(Name),
    Not(Box<Self>),
    Negate(Box<Self>),
    /// Chains are flat, so that a long one is not deep.
    All(Vec<Self>),
    Any(Vec<Self>),
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
    Compare(Box<(Self, Comparison, Self)>),
    Between(Box<[Self; 3]>),
    /// The choices are sorted.
    In(Box<Self>, Vec<Name>),
    Like(Box<Self>, like::Pattern),
    IsNull(Box<Self>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

struct Compiled {
    expression: Expression,
    read_content: ReadContent,
}

pub fn compile(text: &str, read_content: ReadContent) -> Result<Arc<dyn Selector>, String> {
    if text.len() > LONGEST {
        return Err(format!("it is longer than {LONGEST} bytes"));
    }
    Ok(Arc::new(Compiled { expression: parser::parse(lexer::tokens(text)?)?, read_content }))
}

impl Selector for Compiled {
    fn selects(&self, envelope: &Envelope) -> bool {
        let message = fields::Message::new(envelope, self.read_content);
        let read = Cell::new(0);
        let field = |name: &str| {
            if read.get() > MAX_READ {
                return Property::Null;
            }
            let value = message.field(name);
            read.set(read.get() + message.cost(&value));
            value
        };
        evaluate::truth(&self.expression, &field) == Some(true) && read.get() <= MAX_READ
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn truth(text: &str) -> Option<bool> {
        let field = |name: &str| match name {
            "n" => Property::Integer(7),
            "x" => Property::Float(2.5),
            "s" | "with space" => Property::Text("it's 5%_é".into()),
            "yes" => Property::Bool(true),
            _ => Property::Null,
        };
        evaluate::truth(&parser::parse(lexer::tokens(text).unwrap()).unwrap(), &field)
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
            let error = compile(text, |_| Default::default()).err().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }
}
