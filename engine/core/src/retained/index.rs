//! The retained messages in the order of their topics, so that a search can stop anywhere and go on later.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;

use smol_str::format_smolstr;

use crate::model::filter::Level;
use crate::model::{Envelope, Name};

#[derive(Default)]
pub(super) struct TopicIndex {
    /// Each message has the number of the change that put it there.
    topics: BTreeMap<Name, (u64, Arc<Envelope>)>,
    changes: u64,
}

/// A walk over the topics that match a filter. It leaves out what is retained after it began.
pub(crate) struct Search {
    levels: Vec<Level>,
    from: Bound<Name>,
    last_change: u64,
}

impl Search {
    pub fn starting_at(self, topic: Name) -> Self {
        Self { from: Included(topic), ..self }
    }
}

pub(crate) enum Found {
    Match(Arc<Envelope>),
    NotYet,
    End,
}

impl TopicIndex {
    pub fn len(&self) -> usize {
        self.topics.len()
    }

    pub fn get(&self, topic: &str) -> Option<&Arc<Envelope>> {
        self.topics.get(topic).map(|(_, envelope)| envelope)
    }

    pub fn replace(&mut self, topic: &Name, new: Option<Arc<Envelope>>) -> Option<Arc<Envelope>> {
        self.changes += 1;
        let old = match new {
            Some(new) => self.topics.insert(topic.clone(), (self.changes, new)),
            None => self.topics.remove(topic),
        };
        old.map(|(_, envelope)| envelope)
    }

    pub fn starting_at(&self, topic: &str) -> impl Iterator<Item = &Arc<Envelope>> {
        self.topics.range::<str, _>((Included(topic), Unbounded)).map(|(_, (_, envelope))| envelope)
    }

    pub fn search(&self, filter: &str) -> Search {
        Search { levels: filter.split('/').map(Level::of).collect(), from: Unbounded, last_change: self.changes }
    }

    /// Looks at one topic.
    pub fn step(&self, search: &mut Search) -> Found {
        let Some((topic, (change, envelope))) = self.topics.range::<Name, _>((search.from.as_ref(), Unbounded)).next()
        else {
            return Found::End;
        };
        let comparison = compare(&search.levels, topic);
        search.from = Excluded(topic.clone());
        match comparison {
            Comparison::Match if *change <= search.last_change => return Found::Match(envelope.clone()),
            Comparison::Match | Comparison::TooShort => {}
            Comparison::SkipTo(next) => search.from = Included(next),
            Comparison::NoMore => return Found::End,
        }
        Found::NotYet
    }
}

enum Comparison {
    Match,
    TooShort,
    /// No topic before this one can match.
    SkipTo(Name),
    NoMore,
}

fn compare(levels: &[Level], topic: &str) -> Comparison {
    if topic.starts_with('$') && !matches!(levels.first(), Some(Level::Exactly(_))) {
        return Comparison::SkipTo(Name::new_static("%"));
    }
    let (mut given, mut matched) = (topic.split('/'), 0);
    for level in levels {
        match (level, given.next()) {
            (Level::Rest, _) => return Comparison::Match,
            (_, None) => return Comparison::TooShort,
            (Level::Exactly(wanted), Some(given)) if given != wanted => {
                let (parent, rest) = topic.split_at(matched);
                // `a-b` sorts between `a` and `a/b`.
                let candidates = [wanted.clone(), format_smolstr!("{wanted}/")];
                return match candidates.iter().find(|candidate| rest < candidate.as_str()) {
                    Some(next) => Comparison::SkipTo(format_smolstr!("{parent}{next}")),
                    None => skip_past(parent),
                };
            }
            (_, Some(given)) => matched += given.len() + 1,
        }
    }
    if given.next().is_none() { Comparison::Match } else { skip_past(&topic[..matched]) }
}

/// Skips all that starts with `parent`, which is empty or ends in a slash. The character after a slash is `0`.
fn skip_past(parent: &str) -> Comparison {
    parent.strip_suffix('/').map_or(Comparison::NoMore, |parent| Comparison::SkipTo(format_smolstr!("{parent}0")))
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::model::{Address, Format, Time, filter};

    #[test]
    fn a_search_finds_what_testing_every_topic_finds() {
        let random = &mut SmallRng::seed_from_u64(1);
        let mut path = |levels: &[&str]| {
            let length = random.random_range(1..5);
            (0..length).map(|_| *levels.choose(random).unwrap()).collect::<Vec<_>>().join("/")
        };
        let mut retained = TopicIndex::default();
        for _ in 0..600 {
            let topic = Name::from(path(&["", "a", "a-b", "a0", "ab", "$s", "é"]));
            let address = Address::Topic(topic.clone());
            let envelope = Envelope::new(address, Arc::default(), Format::PLAIN, Default::default(), Time::ZERO);
            retained.replace(&topic, Some(Arc::new(envelope)));
        }
        for round in 0..1000 {
            let filter = path(&["", "a", "a-b", "a0", "b", "$s", "+", "+"]) + ["", "/#"][round % 2];
            let (mut search, mut found) = (retained.search(if round == 0 { "#" } else { &filter }), Vec::new());
            loop {
                match retained.step(&mut search) {
                    Found::Match(envelope) => found.push(envelope.address.name().clone()),
                    Found::NotYet => {}
                    Found::End => break,
                }
            }
            let expected = retained.topics.keys().filter(|topic| filter::covers(&search.levels, topic));
            assert_eq!(found, expected.cloned().collect::<Vec<_>>(), "{filter}");
        }
    }
}
