//! Tokens as an expression, by recursive descent with a bound on the depth.

use std::iter::Peekable;

use lanemq_core::{Name, Property};

use crate::expression::{Comparison, Expression, Operator};
use crate::lexer::Token;
use crate::like::Pattern;

type Parsed<T = Expression> = Result<T, String>;

/// Parsing and evaluating both recurse once for each level.
const MAX_DEPTH: usize = 64;

const COMPARISONS: [(&str, Comparison); 6] = [
    ("=", Comparison::Equal),
    ("<>", Comparison::Unequal),
    ("<", Comparison::Less),
    ("<=", Comparison::AtMost),
    (">", Comparison::Greater),
    (">=", Comparison::AtLeast),
];

pub fn parse(tokens: Vec<Token>) -> Parsed {
    let mut parser = Parser { tokens: tokens.into_iter().peekable(), depth: 0 };
    let expression = parser.any()?;
    match parser.tokens.next() {
        None => condition(expression),
        Some(token) => Err(format!("{} comes after its end", shown(&token))),
    }
}

fn shown(token: &Token) -> String {
    match token {
        Token::Fixed(text) => (*text).into(),
        Token::Field(name) => format!("{name:?}"),
        Token::Literal(value) => format!("{:?}", value.to_string()),
    }
}

fn is_number(expression: &Expression) -> bool {
    use Expression::{Arithmetic, Literal, Negate};
    matches!(expression, Arithmetic(..) | Negate(_) | Literal(Property::Integer(_) | Property::Float(_)))
}

fn condition(expression: Expression) -> Parsed {
    if is_number(&expression) || matches!(expression, Expression::Literal(Property::Text(_))) {
        Err("a number or a text stands where true or false is needed".into())
    } else {
        Ok(expression)
    }
}

fn number(expression: Expression) -> Parsed {
    if is_number(&expression) || matches!(expression, Expression::Field(_) | Expression::Literal(Property::Null)) {
        Ok(expression)
    } else {
        Err("only a number can be ordered or calculated with".into())
    }
}

struct Parser {
    tokens: Peekable<std::vec::IntoIter<Token>>,
    depth: usize,
}

impl Parser {
    fn skip(&mut self, fixed: &'static str) -> bool {
        self.tokens.next_if_eq(&Token::Fixed(fixed)).is_some()
    }

    fn expect(&mut self, fixed: &'static str) -> Parsed<()> {
        if self.skip(fixed) { Ok(()) } else { Err(format!("{fixed} is missing")) }
    }

    fn one_of<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Option<T> {
        choices.iter().find(|(fixed, _)| self.skip(fixed)).map(|(_, choice)| *choice)
    }

    fn nested(&mut self, inner: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err(format!("it is nested deeper than {MAX_DEPTH}"));
        }
        self.depth += 1;
        let expression = inner(self);
        self.depth -= 1;
        expression
    }

    fn chain(
        &mut self,
        word: &'static str,
        part: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let first = part(self)?;
        if self.tokens.peek() != Some(&Token::Fixed(word)) {
            return Ok(first);
        }
        let mut parts = vec![condition(first)?];
        while self.skip(word) {
            parts.push(condition(part(self)?)?);
        }
        Ok(join(parts))
    }

    fn any(&mut self) -> Parsed {
        self.chain("OR", |parser| parser.chain("AND", Self::negation, Expression::All), Expression::Any)
    }

    fn negation(&mut self) -> Parsed {
        if self.skip("NOT") {
            Ok(Expression::Not(condition(self.nested(Self::negation)?)?.into()))
        } else {
            self.test()
        }
    }

    fn test(&mut self) -> Parsed {
        let left = self.sum()?;
        if let Some(comparison) = self.one_of(&COMPARISONS) {
            let operand = if matches!(comparison, Comparison::Equal | Comparison::Unequal) { Ok } else { number };
            return Ok(Expression::Compare(Box::new((operand(left)?, comparison, operand(self.sum()?)?))));
        }
        let is_null_test = self.skip("IS");
        let is_negated = self.skip("NOT");
        let test = if is_null_test {
            self.expect("NULL").map(|()| Expression::IsNull(left.into()))?
        } else if self.skip("BETWEEN") {
            let low = number(self.sum()?)?;
            self.expect("AND")?;
            Expression::Between(Box::new([number(left)?, low, number(self.sum()?)?]))
        } else if self.skip("IN") {
            Expression::In(left.into(), self.choices()?)
        } else if self.skip("LIKE") {
            let pattern = self.text()?;
            let escape = self.skip("ESCAPE").then(|| self.text()).transpose()?;
            Expression::Like(left.into(), Pattern::new(&pattern, escape.as_deref())?)
        } else if is_negated {
            return Err("BETWEEN, IN or LIKE is missing after NOT".into());
        } else {
            left
        };
        Ok(if is_negated { Expression::Not(test.into()) } else { test })
    }

    fn choices(&mut self) -> Parsed<Vec<Name>> {
        self.expect("(")?;
        let mut choices = vec![self.text()?];
        while self.skip(",") {
            choices.push(self.text()?);
        }
        choices.sort_unstable();
        self.expect(")").map(|()| choices)
    }

    fn text(&mut self) -> Parsed<Name> {
        match self.tokens.next() {
            Some(Token::Literal(Property::Text(text))) => Ok(text),
            _ => Err("IN, LIKE and ESCAPE take text in single quotes".into()),
        }
    }

    fn arithmetic(&mut self, operators: [(&'static str, Operator); 2], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let first = operand(self)?;
        let mut rest = Vec::new();
        while let Some(operator) = self.one_of(&operators) {
            rest.push((operator, number(operand(self)?)?));
        }
        Ok(if rest.is_empty() { first } else { Expression::Arithmetic(number(first)?.into(), rest) })
    }

    fn sum(&mut self) -> Parsed {
        let product =
            |parser: &mut Self| parser.arithmetic([("*", Operator::Multiply), ("/", Operator::Divide)], Self::value);
        self.arithmetic([("+", Operator::Add), ("-", Operator::Subtract)], product)
    }

    fn value(&mut self) -> Parsed {
        match self.tokens.next().ok_or("it ends where a value is needed")? {
            Token::Literal(value) => Ok(Expression::Literal(value)),
            Token::Field(name) => Ok(Expression::Field(name)),
            Token::Fixed("NULL") => Ok(Expression::Literal(Property::Null)),
            Token::Fixed("+") => number(self.nested(Self::value)?),
            Token::Fixed("-") => Ok(Expression::Negate(number(self.nested(Self::value)?)?.into())),
            Token::Fixed("(") => {
                let inner = self.nested(Self::any)?;
                self.expect(")").map(|()| inner)
            }
            token => Err(format!("a value cannot start with {}", shown(&token))),
        }
    }
}
