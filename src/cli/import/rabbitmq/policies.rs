//! RabbitMQ's policies, which give arguments to the queues and exchanges whose names match.

use std::cmp::Reverse;

use regex_lite::Regex;

use super::Output;
use super::definitions::{Arguments, Policy};

pub struct Policies<'a>(Vec<(Regex, &'a Policy)>);

impl<'a> Policies<'a> {
    pub fn new(all: impl Iterator<Item = &'a Policy>, output: &mut Output) -> Self {
        let mut usable = Vec::new();
        for policy in all {
            let what = format!("policy {:?}", policy.name);
            match Regex::new(&policy.pattern) {
                Ok(pattern) => {
                    output.leave_out(
                        what,
                        "it covers only the entries above that match it, and nothing that clients declare",
                    );
                    usable.push((pattern, policy));
                }
                Err(error) => output.leave_out(what, format_args!("its pattern cannot be read: {error}")),
            }
        }
        usable.sort_by_key(|(_, policy)| Reverse(policy.priority));
        Self(usable)
    }

    /// Of the policies that match, only the one with the highest priority counts. `kinds` are values of `apply-to`.
    pub fn definition_for(&self, name: &str, kinds: &[&str]) -> Arguments {
        let applies =
            |policy: &Policy| policy.apply_to.as_deref().is_none_or(|kind| kind == "all" || kinds.contains(&kind));
        let found = self.0.iter().find(|(pattern, policy)| applies(policy) && pattern.is_match(name));
        found.map(|(_, policy)| policy.definition.clone()).unwrap_or_default()
    }
}
