//! Converts Mosquitto's password file and ACL.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use lanemq_core::{Pattern, filter_intersection};
use lanemq_runtime::is_password_hash;
use serde_json::{Value, json};

use super::conf::{first_word, lines};
use super::listeners::{Logins, ROLE};
use crate::cli::import::input::read_text;
use crate::cli::import::output::Output;

const ANONYMOUS: &str = "anonymous";

#[derive(Clone, Default)]
struct Rights {
    send: Vec<String>,
    receive: Vec<String>,
    deny: Vec<String>,
}

#[derive(Default)]
struct Acl {
    patterns: Rights,
    anonymous: Rights,
    users: BTreeMap<String, Rights>,
}

impl Rights {
    fn lists(&mut self) -> [&mut Vec<String>; 3] {
        [&mut self.send, &mut self.receive, &mut self.deny]
    }

    fn after(self, mut keys: Value) -> Value {
        (keys["send"], keys["receive"], keys["deny"]) = (self.send.into(), self.receive.into(), self.deny.into());
        keys
    }
}

/// Returns `None` for a topic that would mean something else in a right.
fn right_to(topic: &str, is_pattern: bool) -> Option<String> {
    let filled = if is_pattern { topic.replace("%u", "{user}").replace("%c", "{client}") } else { topic.into() };
    // Without a slash, a dot would stand between levels.
    let right = format!("topic://{}", if topic.contains('/') { filled } else { filled.replace('.', "%2E") });
    let is_same =
        !topic.contains(['{', '}']) && !["*", ">"].contains(&topic) && Pattern::in_any_spelling(&right).is_ok();
    is_same.then_some(right)
}

fn read_acl(file: &Path, output: &mut Output) -> Result<Acl> {
    let mut acl = Acl::default();
    let mut user = None;
    for (kind, rest) in lines(&read_text(file)?) {
        let rights = match (kind, &user) {
            ("user", _) => {
                user = Some(rest.to_owned());
                continue;
            }
            ("pattern", _) => &mut acl.patterns,
            ("topic", None) => &mut acl.anonymous,
            ("topic", Some(user)) => acl.users.entry(user.clone()).or_default(),
            _ => bail!("{file:?} has a line that starts with none of topic, user and pattern"),
        };
        let (lists, topic) = match first_word(rest) {
            (topic, "") | ("readwrite", topic) => (0..2, topic),
            ("write", topic) => (0..1, topic),
            ("read", topic) => (1..2, topic),
            ("deny", topic) => (2..3, topic),
            (access, _) => {
                bail!("{file:?} has the access {access:?}, which is none of read, write, readwrite and deny")
            }
        };
        let Some(right) = right_to(topic, kind == "pattern") else {
            ensure!(lists.start != 2, "{file:?} denies {topic:?}, which no right can name: deny more, with + or #");
            output.leave_out(format_args!("the ACL's topic {topic:?}"), "no right can name it");
            continue;
        };
        for list in &mut rights.lists()[lists] {
            list.push(right.clone());
        }
    }
    Ok(acl)
}

/// In Mosquitto a user's own line wins over a pattern that denies, and in lanemq `deny` always wins.
fn note_overruled(name: &str, rights: &Rights, patterns: &Rights, output: &mut Output) {
    let filter = |right: &str| {
        let levels = right["topic://".len()..].split('/').map(|level| level.replace("{user}", name));
        levels.map(|level| if level.contains("{client}") { "+".into() } else { level }).collect::<Vec<_>>().join("/")
    };
    for denied in &patterns.deny {
        let overlaps = |right: &&String| filter_intersection(&filter(right), &filter(denied)).is_some();
        if let Some(right) = rights.send.iter().chain(&rights.receive).find(overlaps) {
            let why = format!("the pattern that denies {denied:?} wins over it here");
            output.leave_out(format_args!("part of {right:?} for user {name:?}"), why);
        }
    }
}

fn read_passwords(file: &Path, output: &mut Output) -> Result<BTreeMap<String, Option<String>>> {
    let mut hashes = BTreeMap::new();
    let text = read_text(file)?;
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let Some((name, hash)) = line.split_once(':') else { bail!("{file:?} has a line that is not USER:HASH") };
        let hash = Some(hash.trim().to_owned()).filter(|hash| hash.starts_with('$') && is_password_hash(hash));
        if hash.is_none() {
            output.leave_out(
                format_args!("the password of user {name:?}"),
                "it is no hash: make one with `lanemq passwd`",
            );
        }
        hashes.entry(name.trim().to_owned()).or_insert(hash);
    }
    Ok(hashes)
}

pub fn convert(Logins { security, by_certificate, id_prefix }: &Logins, output: &mut Output) -> Result<()> {
    output.set("auth", &json!({ "anonymous": security.allows_anonymous }));
    let mut hashes =
        security.password_file.as_ref().map_or(Ok(BTreeMap::new()), |file| read_passwords(file, output))?;
    let mut acl = match &security.acl_file {
        Some(file) => read_acl(file, output)?,
        None if security.has_plugin => Acl::default(),
        None if hashes.is_empty() && !by_certificate && id_prefix.is_none() => return Ok(()),
        None => {
            let (send, receive) = (vec!["topic://#".into()], vec!["topic://#".into(), "topic://$SYS/#".into()]);
            Acl { patterns: Rights { send, receive, deny: Vec::new() }, ..Acl::default() }
        }
    };
    if security.is_id_the_user {
        for right in acl.patterns.lists().into_iter().flatten() {
            *right = right.replace("{client}", "{user}");
        }
        output.leave_out("use_username_as_clientid", "%c stands for the user, but each client needs an id of its own");
    }
    let client_id = id_prefix.as_ref().map(|prefix| format!("{prefix}*"));
    if security.has_plugin {
        output.leave_out(
            "the plugin, with its users and rights",
            "write them as [[users]] and [[roles]], or ask a service with [auth.http]",
        );
    }
    if security.allows_anonymous && security.password_file.is_none() {
        output.leave_out(
            "names without passwords",
            "a client that gives a name has to prove it, so give those users passwords",
        );
    }
    output.add("roles", &acl.patterns.clone().after(json!({ "name": ROLE, "client_id": client_id })));
    for name in acl.users.keys() {
        hashes.entry(name.clone()).or_default();
    }
    if hashes.remove(ANONYMOUS).is_some() {
        output.leave_out("the user \"anonymous\"", "that name stands for the clients without one");
    }
    for (name, hash) in hashes.into_iter().filter(|(name, _)| !name.is_empty()) {
        let rights = acl.users.remove(&name).unwrap_or_default();
        note_overruled(&name, &rights, &acl.patterns, output);
        if name.contains(['/', '+', '#']) {
            output.leave_out(format_args!("%u for user {name:?}"), "a name with /, + or # matches no level of a topic");
        }
        output.add("users", &rights.after(json!({ "name": name, "password_hash": hash, "roles": [ROLE] })));
    }
    // It is there even if it may not log in, so that a set-up without users is not taken for an open one.
    note_overruled(ANONYMOUS, &acl.anonymous, &acl.patterns, output);
    for (own, of_all) in acl.anonymous.lists().into_iter().zip(acl.patterns.lists()) {
        own.extend(of_all.iter().filter(|right| !right.contains("{user}")).cloned());
    }
    let rights = if security.allows_anonymous { acl.anonymous } else { Rights::default() };
    output.add("users", &rights.after(json!({ "name": ANONYMOUS, "client_id": client_id })));
    Ok(())
}
