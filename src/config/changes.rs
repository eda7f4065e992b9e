//! Saying how one configuration differs from another, without any value that could be a secret.

use std::collections::BTreeMap;

use lanemq_core::Settings;
use xxhash_rust::xxh3::xxh3_64;

use super::document::{Node, Value, canonical};
use super::{Config, NamespaceConfig};

const MAX_LINES_PER_TABLE: usize = 20;
/// For each list: what one entry is called, and the keys that tell it from the others.
const LISTS: [(&str, &str, &[&str]); 8] = [
    ("namespaces", "namespace", &["name"]),
    ("topics", "topic rule", &["match"]),
    ("queues", "queue", &["name"]),
    ("exchanges", "exchange", &["name"]),
    ("bindings", "binding", &["exchange", "key", "queue", "to_exchange"]),
    ("users", "user", &["name"]),
    ("roles", "role", &["name"]),
    ("bridges", "bridge", &["name"]),
];

/// Has a hash of each key or entry, by its table and what it is called.
#[derive(Clone, Default)]
pub(super) struct Outline(BTreeMap<String, BTreeMap<String, u64>>);

impl std::fmt::Debug for Outline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Outline")
    }
}

fn entries(node: &Node) -> &[(String, Node)] {
    if let Value::Table(entries) = &node.value { entries } else { &[] }
}

impl Outline {
    pub fn of(document: &Node) -> Self {
        let hash = |node: &Node| xxh3_64(canonical(&node.value).as_bytes());
        let mut outline = Self::default();
        for (table, node) in entries(document) {
            let parts = outline.0.entry(table.clone()).or_default();
            parts.extend(entries(node).iter().map(|(key, node)| (format!("{table}.{key}"), hash(node))));
            if let (Value::List(items), Some((_, kind, keys))) =
                (&node.value, LISTS.iter().find(|list| list.0 == table))
            {
                for item in items {
                    let given = keys.iter().filter_map(|key| entries(item).iter().find(|(name, _)| name == key));
                    let names: Vec<_> = given.map(|(_, node)| canonical(&node.value)).collect();
                    let is_account = matches!(*kind, "user" | "role");
                    let namespace = entries(item).iter().find(|(name, _)| name == "namespace" && !is_account);
                    let place =
                        namespace.map(|(_, node)| format!(" in {}", canonical(&node.value))).unwrap_or_default();
                    parts.insert(format!("{kind} {}{place}", names.join(" ")), hash(item));
                }
            }
        }
        outline
    }

    fn differences(&self, old: &Self, table: &str) -> Vec<String> {
        let none = BTreeMap::new();
        let [new, old] = [self, old].map(|outline| outline.0.get(table).unwrap_or(&none));
        let is_list = LISTS.iter().any(|list| list.0 == table);
        let verb = |of_entry| if is_list { of_entry } else { "changed" };
        let removed =
            old.keys().filter(|name| !new.contains_key(*name)).map(|name| format!("{} {name}", verb("removed")));
        let others = new.iter().filter_map(|(name, hash)| match old.get(name) {
            None => Some(format!("{} {name}", verb("added"))),
            Some(before) => (before != hash).then(|| format!("changed {name}")),
        });
        let mut lines: Vec<_> = removed.chain(others).collect();
        if lines.len() > MAX_LINES_PER_TABLE {
            let rest = lines.split_off(MAX_LINES_PER_TABLE).len();
            lines.push(format!("and {rest} more changes to {table}"));
        }
        if lines.is_empty() { vec![format!("changed {table}")] } else { lines }
    }
}

impl Config {
    /// The listeners say for themselves what has changed, because only they know their ports.
    pub(crate) fn changes_since(&self, earlier: &Self) -> Vec<String> {
        let (new, old) = (&self.default.settings, &earlier.default.settings);
        let limits = |config: &Self| {
            let of = |each: &NamespaceConfig| {
                (each.settings.namespace.clone(), each.settings.limits, each.settings.max_connections, each.limits)
            };
            config.other_namespaces.iter().map(of).collect::<Vec<_>>()
        };
        let has_other_entries = |table| self.outline.0.get(table) != earlier.outline.0.get(table);
        let differs = |table, is_different: fn(&Settings, &Settings) -> bool| {
            let (has_namespaces, empty) =
                (self.namespaces().chain(earlier.namespaces()).count() > 2, Settings::default());
            let before =
                |new: &Settings| earlier.namespaces().map(|it| &it.settings).find(|old| old.namespace == new.namespace);
            let has_changed =
                self.namespaces().any(|it| is_different(&it.settings, before(&it.settings).unwrap_or(&empty)));
            (table, has_changed || (has_namespaces && has_other_entries(table)))
        };
        let tables = [
            ("namespaces", has_other_entries("namespaces") && limits(self) != limits(earlier)),
            differs("topics", |new, old| new.rules != old.rules),
            differs("queues", |new, old| (&new.queues, &new.queue_patterns) != (&old.queues, &old.queue_patterns)),
            ("queue_defaults", new.queue_defaults != old.queue_defaults),
            differs("exchanges", |new, old| new.exchanges != old.exchanges),
            differs("bindings", |new, old| new.bindings != old.bindings),
            ("subscriptions", (&new.subscriptions, new.session_expiry) != (&old.subscriptions, old.session_expiry)),
            ("auth", (&self.auth, new.access.anonymous) != (&earlier.auth, old.access.anonymous)),
            ("roles", new.access.roles != old.access.roles),
            ("users", new.access.users != old.access.users),
            ("limits", (new.limits, self.default.limits) != (old.limits, earlier.default.limits)),
            ("bridges", self.bridges != earlier.bridges),
            ("discovery", self.discovery != earlier.discovery),
        ];
        let changed = tables.into_iter().filter(|(_, has_changed)| *has_changed);
        changed.flat_map(|(table, _)| self.outline.differences(&earlier.outline, table)).collect()
    }

    /// Returns what differs from the configuration of the start, and cannot change while the broker runs.
    pub(crate) fn needs_restart_for(&self, started: &Self) -> impl Iterator<Item = &'static str> + use<> {
        let members = |config: &Self| {
            config.cluster.as_ref().map(|it| (it.node.clone(), it.bind, it.members.clone(), it.failover_timeout))
        };
        let changes = [
            ("data_dir", self.data_dir != started.data_dir),
            ("threads", self.threads != started.threads),
            ("[cluster]", members(self) != members(started)),
            ("[telemetry]", self.telemetry != started.telemetry),
        ];
        changes.into_iter().filter(|(_, has_changed)| *has_changed).map(|(section, _)| section)
    }
}
