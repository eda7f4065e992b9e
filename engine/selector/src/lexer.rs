//! A selector's text as tokens.

use lanemq_core::{Name, Property};

const KEYWORDS: [&str; 9] = ["AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "ESCAPE", "IS", "NULL"];
/// Symbols of two characters come first, so that `<=` is not read as `<`.
const SYMBOLS: [&str; 13] = ["<>", "<=", ">=", "<", ">", "=", "+", "-", "*", "/", "(", ")", ","];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// This is a keyword in capitals, or a symbol.
    Fixed(&'static str),
    Field(Name),
    Literal(Property),
}

pub fn tokens(text: &str) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let (token, length) = match first {
            '\'' => quoted(rest, '\'').map(|(text, length)| (Token::Literal(Property::Text(text)), length))?,
            '"' => quoted(rest, '"').map(|(name, length)| (Token::Field(name), length))?,
            '0'..='9' | '.' => number(rest)?,
            _ if first.is_alphabetic() || matches!(first, '_' | '$') => word(rest),
            _ => match SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
                Some(symbol) => (Token::Fixed(symbol), symbol.len()),
                None => return Err(format!("{first:?} has no meaning in a selector")),
            },
        };
        tokens.push(token);
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

/// A quote inside is written twice.
fn quoted(text: &str, quote: char) -> Result<(Name, usize), String> {
    let mut content = String::new();
    let mut rest = &text[1..];
    loop {
        let (piece, after) = rest.split_once(quote).ok_or_else(|| format!("a {quote} is not closed"))?;
        content.push_str(piece);
        let Some(after) = after.strip_prefix(quote) else { return Ok((content.into(), text.len() - after.len())) };
        content.push(quote);
        rest = after;
    }
}

fn word(text: &str) -> (Token, usize) {
    let length =
        text.find(|next: char| !next.is_alphanumeric() && !matches!(next, '_' | '$' | '.')).unwrap_or(text.len());
    let is = |keyword: &&str| keyword.eq_ignore_ascii_case(&text[..length]);
    let token = match KEYWORDS.into_iter().find(is) {
        Some(keyword) => Token::Fixed(keyword),
        None if is(&"TRUE") || is(&"FALSE") => Token::Literal(Property::Bool(is(&"TRUE"))),
        None => Token::Field(text[..length].into()),
    };
    (token, length)
}

/// Reads a number as Java writes it.
fn number(text: &str) -> Result<(Token, usize), String> {
    let is_hex = text.get(..2).is_some_and(|start| start.eq_ignore_ascii_case("0x"));
    let is_part = |(at, next): &(usize, char)| match next {
        '+' | '-' => !is_hex && text[..*at].ends_with(['e', 'E']),
        _ => next.is_ascii_alphanumeric() || *next == '.',
    };
    let literal = &text[..text.char_indices().take_while(is_part).count()];
    let digits = literal.strip_suffix(['l', 'L']).unwrap_or(literal);
    // 2^63 is read so that its negation is the lowest integer.
    let integer =
        |digits, radix| u64::from_str_radix(digits, radix).ok().filter(|&value| radix != 10 || value <= 1 << 63);
    let value = if is_hex {
        integer(&digits[2..], 16).map(|value| Property::Integer(value as i64))
    } else if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        integer(digits, if digits.starts_with('0') { 8 } else { 10 }).map(|value| Property::Integer(value as i64))
    } else if let Some(single) = literal.strip_suffix(['f', 'F']) {
        // It is rounded as a float property is, or 1.1f would not equal itself.
        single.parse::<f32>().ok().map(|value| Property::Float(value.into()))
    } else {
        literal.strip_suffix(['d', 'D']).unwrap_or(literal).parse().ok().map(Property::Float)
    };
    Ok((Token::Literal(value.ok_or_else(|| format!("{literal} is not a number"))?), literal.len()))
}
