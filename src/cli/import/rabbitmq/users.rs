//! Converts RabbitMQ's users and permissions. A permission that cannot be expressed is left out, and never widened.

use std::collections::{HashMap, HashSet};

use lanemq_core::DEFAULT_NAMESPACE;
use lanemq_runtime::is_password_hash;
use regex_lite::Regex;
use serde_json::{Value, json};

use super::Output;
use super::definitions::{Definitions, Host, Permission};

/// A user has its rights in one virtual host by its own keys, and in each other by a role.
pub fn convert(definitions: &Definitions, hosts: &[Host], output: &mut Output) {
    let mut permissions: HashMap<_, Vec<_>> = HashMap::new();
    for host in hosts {
        let with_topic_permissions: HashSet<_> =
            host.own(&definitions.topic_permissions).map(|each| &each.user).collect();
        for (user, permission) in
            host.own(&definitions.permissions).map(|each| (&each.user, each)).collect::<HashMap<_, _>>()
        {
            permissions.entry(user).or_default().push((
                host.namespace,
                permission,
                !with_topic_permissions.contains(user),
            ));
        }
    }
    let mut seen = HashSet::new();
    for user in definitions.users.iter().filter(|user| !user.name.is_empty() && seen.insert(&user.name)) {
        let password = user.password.as_ref().filter(|password| !password.is_empty());
        let password_hash = user.password_hash.as_ref().filter(|hash| password.is_none() && is_password_hash(hash));
        if password.is_none() && password_hash.is_none() {
            output.leave_out(
                format_args!("the password of user {:?}", user.name),
                "give it a password_hash from `lanemq passwd`",
            );
        }
        if !user.limits.is_empty() {
            output.leave_out(format_args!("the limits of user {:?}", user.name), "give it max_connections");
        }
        let has_tag = |wanted| user.tags.to_string().split(['"', ',', ' ']).any(|tag| tag == wanted);
        let is_admin = has_tag("administrator");
        if has_tag("monitoring") && !is_admin {
            output.leave_out(format_args!("the tag monitoring of user {:?}", user.name), "give it monitor = true");
        }
        let mut keys = json!({
            "name": user.name, "password": password, "password_hash": password_hash, "admin": is_admin.then_some(true),
        });
        let (granted, mut roles) = (permissions.remove(&user.name).unwrap_or_default(), Vec::new());
        for (index, &(namespace, permission, has_all_topics)) in granted.iter().enumerate() {
            let name = format!("{}@{}", user.name, namespace.unwrap_or_default());
            let mut role = json!({ "name": name });
            let target = if index == 0 { &mut keys } else { &mut role };
            output.in_namespace(namespace, |output| add_rights(target, permission, has_all_topics, output));
            if index > 0 {
                output.in_namespace(namespace, |output| output.add("roles", &role));
                roles.push(name);
            } else if (is_admin && granted.len() < hosts.len())
                || (!is_admin && (namespace.is_some() || granted.len() > 1))
            {
                keys["namespace"] = namespace.unwrap_or(DEFAULT_NAMESPACE).into();
            }
        }
        if is_admin && hosts.len() > 1 && granted.len() < hosts.len() {
            let why = "it would reach messages that it has no permissions for; an admin without a namespace has it";
            output.leave_out(format_args!("the right of user {:?} to manage the whole broker", user.name), why);
            keys["admin"] = (!granted.is_empty()).then_some(true).into();
        }
        if let Some(why) = reason_to_disable(&user.name, !granted.is_empty() || !keys["admin"].is_null()) {
            output.leave_out(format_args!("the login of user {:?}", user.name), why);
            keys["disabled"] = true.into();
        }
        keys["roles"] = roles.into();
        output.add("users", &keys);
    }
}

fn reason_to_disable(user: &str, has_rights: bool) -> Option<&'static str> {
    if user == "guest" {
        return Some("RabbitMQ lets it in only from its own machine, so it is disabled; give it a new password");
    }
    (!has_rights).then_some("it has no permissions in an imported virtual host, so it is disabled")
}

fn add_rights(keys: &mut Value, permission: &Permission, has_all_topics: bool, output: &mut Output) {
    let mut leave_out =
        |part: &str, why: &str| output.leave_out(format_args!("{part} of user {:?}", permission.user), why);
    if !has_all_topics {
        leave_out("the topic permissions", "add topic:// patterns to send and receive");
    }
    let mut patterns = |expression: &str, schemes: &[&str]| -> Vec<String> {
        let names = globs(expression).unwrap_or_else(|| {
            leave_out(&format!("the permission {expression:?}"), "write it with * as the only wildcard");
            Vec::new()
        });
        schemes.iter().flat_map(|scheme| names.iter().map(move |name| format!("{scheme}://{name}"))).collect()
    };
    keys["declare"] = patterns(&permission.configure, &["queue", "exchange"]).into();
    let mut send = patterns(&permission.write, &["exchange"]);
    let mut receive = patterns(&permission.read, &["queue", "exchange"]);
    receive.extend(covers(&permission.read, "amq.rabbitmq.reply-to").then(|| "queue://$temp/*".into()));
    // Whoever may write to the default exchange reaches every queue.
    send.extend(covers(&permission.write, "amq.default").then(|| "queue://*".into()));
    send.extend((has_all_topics && covers(&permission.write, "amq.topic")).then(|| "topic://#".into()));
    receive.extend((has_all_topics && covers(&permission.read, "amq.topic")).then(|| "topic://#".into()));
    (keys["send"], keys["receive"]) = (send.into(), receive.into());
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
