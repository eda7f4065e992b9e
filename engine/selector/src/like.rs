//! The patterns of LIKE, matched in one pass with a bit for each position in the pattern.

use hashbrown::HashMap;

/// This is one more than the characters that a pattern can have beside `%`.
const MAX_POSITIONS: u32 = u128::BITS;

#[derive(Debug, Default)]
pub struct Pattern {
    /// Each bit is a position in the pattern from which this character advances. In `by_any`, every character does.
    by_character: HashMap<char, u128>,
    by_any: u128,
    /// At these positions a `%` may take any number of characters.
    after_percent: u128,
    length: u32,
}

impl Pattern {
    pub fn new(text: &str, escape: Option<&str>) -> Result<Self, String> {
        let escape = escape.map(str::parse::<char>).transpose().map_err(|_| "ESCAPE takes one character")?;
        let mut pattern = Self::default();
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            let position = 1 << pattern.length;
            match character {
                _ if Some(character) == escape => {
                    let escaped = characters.next().ok_or("a LIKE pattern ends with its escape character")?;
                    *pattern.by_character.entry(escaped).or_default() |= position;
                }
                '%' => {
                    pattern.after_percent |= position;
                    continue;
                }
                '_' => pattern.by_any |= position,
                _ => *pattern.by_character.entry(character).or_default() |= position,
            }
            pattern.length += 1;
            if pattern.length == MAX_POSITIONS {
                return Err(format!("a LIKE pattern is longer than {} characters", MAX_POSITIONS - 1));
            }
        }
        Ok(pattern)
    }

    pub fn matches(&self, text: &str) -> bool {
        let step = |positions: u128, character| {
            let advancing = self.by_any | self.by_character.get(&character).unwrap_or(&0);
            Some((positions & advancing) << 1 | positions & self.after_percent).filter(|&positions| positions != 0)
        };
        text.chars().try_fold(1, step).is_some_and(|positions| positions >> self.length == 1)
    }
}
