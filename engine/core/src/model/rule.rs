//! `[[topics]]` rules, which fill in what a message leaves out.

use std::sync::Arc;

use smol_str::SmolStrBuilder;

use super::ANONYMOUS;
use super::checked_filter;
use super::filter::{self, Level};
use super::{Address, AddressError, Envelope, Name, Priority, Span, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicRule {
    levels: Vec<Level>,
    group: Option<Vec<Piece>>,
    pub priority: Option<Priority>,
    pub ttl: Option<Span>,
    pub durable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(Name),
    Level(usize),
    Client,
    User,
    Topic,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error(transparent)]
    Filter(#[from] AddressError),
    #[error("a {{name}} must be a whole level of the topic")]
    PartialLevel,
    #[error("{{{0}}} is used twice: give each level its own name")]
    Repeated(String),
    #[error("{{{0}}} is not a level of `match`: name a level so, or use {{client}}, {{user}} or {{topic}}")]
    Unknown(String),
    #[error("a {{ is not closed")]
    Unclosed,
}

fn placeholder(level: &str) -> Option<&str> {
    level.strip_prefix('{')?.strip_suffix('}').filter(|name| !name.contains(['{', '}']))
}

impl TopicRule {
    pub fn new(pattern: &str, group: Option<&str>) -> Result<Self, RuleError> {
        checked_filter(pattern)?;
        let names: Vec<_> = pattern.split('/').map(placeholder).collect();
        let mut levels = Vec::new();
        for (index, level) in pattern.split('/').enumerate() {
            levels.push(match (level, names[index]) {
                (_, Some(name)) if names[..index].contains(&Some(name)) => {
                    return Err(RuleError::Repeated(name.into()));
                }
                (_, Some(_)) => Level::Any,
                _ if level.contains(['{', '}']) => return Err(RuleError::PartialLevel),
                _ => Level::of(level),
            });
        }
        let group = group.map(|template| pieces(template, &names)).transpose()?;
        Ok(Self { levels, group, priority: None, ttl: None, durable: false })
    }

    /// Applies the first rule that matches.
    pub(crate) fn apply_first(rules: &[Self], envelope: &mut Arc<Envelope>) {
        let Address::Topic(topic) = &envelope.address else { return };
        let Some(rule) = rules.iter().find(|rule| filter::covers(&rule.levels, topic)) else { return };
        let envelope = Arc::make_mut(envelope);
        if envelope.group.is_none() {
            envelope.group = rule.group_of(envelope);
        }
        envelope.priority = envelope.priority.or(rule.priority);
        envelope.durable |= rule.durable;
        if let (Time::NEVER, Some(ttl)) = (envelope.expires_at, rule.ttl) {
            envelope.expires_at = envelope.arrived_at + ttl;
        }
    }

    fn group_of(&self, envelope: &Envelope) -> Option<Name> {
        let topic = envelope.address.name();
        let mut group = SmolStrBuilder::new();
        for piece in self.group.as_ref()? {
            group.push_str(match piece {
                Piece::Text(text) => text,
                Piece::Level(index) => topic.split('/').nth(*index)?,
                Piece::Client => &envelope.sender.client,
                Piece::User => envelope.sender.user.as_deref().unwrap_or(ANONYMOUS),
                Piece::Topic => topic,
            });
        }
        Some(group.finish()).filter(|group| !group.is_empty())
    }
}

fn pieces(mut template: &str, names: &[Option<&str>]) -> Result<Vec<Piece>, RuleError> {
    let mut pieces = Vec::new();
    while let Some((text, rest)) = template.split_once('{') {
        let (name, rest) = rest.split_once('}').ok_or(RuleError::Unclosed)?;
        pieces.push(Piece::Text(text.into()));
        pieces.push(match (names.iter().position(|level| *level == Some(name)), name) {
            (Some(index), _) => Piece::Level(index),
            (None, "client") => Piece::Client,
            (None, "user") => Piece::User,
            (None, "topic") => Piece::Topic,
            (None, _) => return Err(RuleError::Unknown(name.into())),
        });
        template = rest;
    }
    pieces.push(Piece::Text(template.into()));
    Ok(pieces)
}
