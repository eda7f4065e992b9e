//! Reads `[[namespaces]]`, and for each namespace the entries that belong to it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use lanemq_core::{Access, DEFAULT_NAMESPACE, Name, Settings};
use lanemq_runtime::Limits;
use lanemq_runtime::cluster::check_name;

use super::section::{ConfigError, Section};
use super::values::{parsed, text};
use super::{exchanges, limits, queues, topics};

const MAX_NAMESPACES: usize = 256;
const KEYS: [&str; 2] = ["name", "limits"];
/// The entries of these lists take `namespace`.
const LISTS: [&str; 8] = ["users", "roles", "listeners", "topics", "queues", "exchanges", "bindings", "bridges"];

#[derive(Clone, Debug)]
pub struct NamespaceConfig {
    pub settings: Settings,
    pub limits: Limits,
}

fn name_of(section: &Section) -> Result<Name, ConfigError> {
    section.require("name", parsed(|name| check_name(name).map(|()| Name::new(name))))
}

/// The default namespace is not among them.
pub fn names(top: &Section) -> Result<BTreeSet<Name>, ConfigError> {
    let (mut names, mut directories) = (BTreeSet::new(), HashSet::new());
    for section in top.tables("namespaces", &KEYS)? {
        let name = name_of(&section)?;
        if name.eq_ignore_ascii_case(DEFAULT_NAMESPACE) {
            return Err(section.error("name", "is always there, with the limits under [limits]: remove this entry"));
        }
        // Each has a directory, and some file systems ignore letter case.
        if !directories.insert(name.to_lowercase()) {
            return Err(section.error("name", "another namespace has this name already, letter case aside"));
        }
        if names.len() == MAX_NAMESPACES {
            return Err(section.error("name", format!("{MAX_NAMESPACES} namespaces are the most")));
        }
        names.insert(name);
    }
    Ok(names)
}

pub fn named_in(section: &Section) -> Result<Option<Name>, ConfigError> {
    Ok(section.get("namespace", text)?.map(Name::from))
}

/// The default namespace comes first.
pub fn read(top: &Section, access: Access) -> Result<Vec<NamespaceConfig>, ConfigError> {
    for section in LISTS.iter().flat_map(|list| top.unchecked_tables(list)) {
        section.get("namespace", |value| access.check_namespace(&text(value)?))?;
    }
    let mut default = NamespaceConfig { settings: Settings::default(), limits: Limits::default() };
    default.settings.access = Arc::new(access);
    limits::read(top, &mut default.settings.limits, &mut default.limits)?;
    let mut all = vec![default];
    for section in top.tables("namespaces", &KEYS)? {
        let mut config = all[0].clone();
        config.settings.namespace = name_of(&section)?;
        limits::read_of_namespace(&section, &mut config.settings, &mut config.limits)?;
        all.push(config);
    }
    for NamespaceConfig { settings, .. } in &mut all {
        settings.rules = topics::read(top, &settings.namespace)?;
        queues::read(top, settings)?;
        exchanges::read(top, settings)?;
    }
    Ok(all)
}
