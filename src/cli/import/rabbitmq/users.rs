//! Converts RabbitMQ's users and permissions. A permission that cannot be expressed is left out, and never widened.

use std::collections::{HashMap, HashSet};

use lanemq_runtime::is_password_hash;
use regex_lite::Regex;
use serde_json::json;

use super::Output;
use super::definitions::{Definitions, here};

pub fn convert(definitions: &Definitions, output: &mut Output) {
    let permissions: HashMap<_, _> = here(&definitions.permissions).map(|each| (&each.user, each)).collect();
    let with_topic_permissions: HashSet<_> = here(&definitions.topic_permissions).map(|each| &each.user).collect();
    let mut seen = HashSet::new();
    for user in definitions.users.iter().filter(|user| !user.name.is_empty() && seen.insert(&user.name)) {
        let mut leave_out =
            |part: &str, why: &str| output.leave_out(format_args!("{part} of user {:?}", user.name), why);
        let password = user.password.as_ref().filter(|password| !password.is_empty());
        let password_hash = user.password_hash.as_ref().filter(|hash| password.is_none() && is_password_hash(hash));
        if password.is_none() && password_hash.is_none() {
            leave_out("the password", "give it a password_hash from `lanemq passwd`");
        }
        if !user.limits.is_empty() {
            leave_out("the limits", "lanemq has none for one user");
        }
        let has_all_topics = !with_topic_permissions.contains(&user.name);
        if !has_all_topics {
            leave_out("the topic permissions", "add topic:// patterns to send and receive");
        }
        let (mut declare, mut send, mut receive) = (Vec::new(), Vec::new(), Vec::new());
        if let Some(permission) = permissions.get(&user.name) {
            let mut patterns = |expression: &str, schemes: &[&str]| -> Vec<String> {
                let names = globs(expression).unwrap_or_else(|| {
                    leave_out(&format!("the permission {expression:?}"), "write it with * as the only wildcard");
                    Vec::new()
                });
                schemes.iter().flat_map(|scheme| names.iter().map(move |name| format!("{scheme}://{name}"))).collect()
            };
            declare = patterns(&permission.configure, &["queue", "exchange"]);
            send = patterns(&permission.write, &["exchange"]);
            receive = patterns(&permission.read, &["queue", "exchange"]);
            receive.extend(covers(&permission.read, "amq.rabbitmq.reply-to").then(|| "queue://$temp/*".into()));
            // Whoever may write to the default exchange reaches every queue.
            send.extend(covers(&permission.write, "amq.default").then(|| "queue://*".into()));
            send.extend((has_all_topics && covers(&permission.write, "amq.topic")).then(|| "topic://#".into()));
            receive.extend((has_all_topics && covers(&permission.read, "amq.topic")).then(|| "topic://#".into()));
        }
        let is_admin = user.tags.to_string().split(['"', ',', ' ']).any(|tag| tag == "administrator");
        let keys = json!({
            "name": user.name, "password": password, "password_hash": password_hash, "admin": is_admin.then_some(true),
            "declare": declare, "send": send, "receive": receive,
        });
        output.add("users", &keys);
    }
}

fn covers(expression: &str, name: &str) -> bool {
    !expression.is_empty() && Regex::new(expression).is_ok_and(|expression| expression.is_match(name))
}

/// Reads a choice of names in which `.*` is the only wildcard, such as `^(orders\..*|audit)$`.
fn globs(expression: &str) -> Option<Vec<String>> {
    let (before, choices, after) = match expression.split_once('(').zip(expression.rsplit_once(')')) {
        Some(((before, _), (start, after))) if !before.contains('|') && !after.contains('|') => {
            (before, start.get(before.len() + 1..)?, after)
        }
        _ => ("", expression, ""),
    };
    let alternatives = choices.split('|').map(|choice| format!("{before}{choice}{after}"));
    alternatives.filter(|each| !matches!(each.as_str(), "" | "^$")).map(|each| glob(&each)).collect()
}

/// RabbitMQ looks for the expression anywhere in a name, unless it is anchored.
fn glob(expression: &str) -> Option<String> {
    let started = expression.strip_prefix('^').map_or_else(|| format!(".*{expression}"), String::from);
    let whole = started.strip_suffix('$').map_or_else(|| format!("{started}.*"), String::from);
    let pieces: Vec<_> = whole.split(".*").map(|piece| piece.replace("\\.", ".").replace("\\-", "-")).collect();
    let is_plain = |character: char| character.is_alphanumeric() || "._-:@ ".contains(character);
    let mut glob = pieces.iter().all(|piece| piece.chars().all(is_plain)).then(|| pieces.join("*"))?;
    while glob.contains("**") {
        glob = glob.replace("**", "*");
    }
    Some(glob)
}

#[cfg(test)]
mod tests {
    use super::globs;

    #[test]
    fn an_expression_becomes_globs_or_nothing() {
        assert_eq!(globs(".*").unwrap(), ["*"]);
        assert_eq!(globs(r"^(orders\..*|audit)$").unwrap(), ["orders.*", "audit"]);
        assert_eq!(globs("^a$|b").unwrap(), ["a", "*b*"]);
        assert!(globs("").unwrap().is_empty() && globs("^$").unwrap().is_empty());
        for other in ["^[a-z]+$", r"^a\.*$", "^(?!secret).*", "(a)|(b)", ")("] {
            assert_eq!(globs(other), None, "{other}");
        }
    }
}
