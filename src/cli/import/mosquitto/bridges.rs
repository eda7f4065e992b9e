//! Converts one of Mosquitto's bridges.

use anyhow::{Context, Result, bail};
use lanemq_core::filter_intersection;
use serde_json::{Value, json};

use super::conf::{Options, first_word};
use crate::cli::api::encoded;
use crate::cli::import::output::Output;

/// A line is `PATTERN [DIRECTION [QOS [LOCAL-PREFIX [REMOTE-PREFIX]]]]`, where `""` is empty.
fn convert_topic(line: &str) -> Result<Value> {
    let (pattern, rest) = match line.strip_prefix('"').and_then(|quoted| quoted.split_once('"')) {
        Some(quoted) => quoted,
        None => first_word(line),
    };
    let words: Vec<_> = rest.split_whitespace().map(|word| word.trim_matches('"')).collect();
    let word = |index: usize| words.get(index).copied().unwrap_or_default();
    let direction = match word(0).to_lowercase().as_str() {
        "" | "out" => "out",
        "in" => "in",
        "both" => "both",
        other => bail!("a bridge's topic has the direction {other:?}, which is none of out, in and both"),
    };
    let [local, remote] = [2, 3].map(|index| format!("topic://{}{pattern}", word(index)));
    Ok(json!({ "direction": direction, "local": local, "remote": remote }))
}

fn overlap(a: &Value, b: &Value) -> bool {
    [("out", "local"), ("in", "remote")].into_iter().any(|(direction, source)| {
        let filter = |topic: &Value| {
            let goes_that_way = topic["direction"] == direction || topic["direction"] == "both";
            Some(topic[source].as_str()?.strip_prefix("topic://").filter(|_| goes_that_way)?.to_owned())
        };
        filter(a).zip(filter(b)).is_some_and(|(a, b)| filter_intersection(&a, &b).is_some())
    })
}

pub fn convert(mut options: Options, output: &mut Output) -> Result<()> {
    let given = options.take("connection").unwrap_or_default();
    let of = format!(" of the bridge {given:?}");
    if options.has("bridge_psk") {
        output
            .leave_out(format_args!("the bridge {given:?}"), "lanemq has no pre-shared keys: give it a bridge_cafile");
        return Ok(());
    }
    let name: String = given
        .chars()
        .map(|each| if each.is_ascii_alphanumeric() || "._".contains(each) { each } else { '-' })
        .collect();
    let addresses = options.take("address").or(options.take("addresses")).unwrap_or_default();
    let mut addresses = addresses.split_whitespace();
    let address = addresses.next().with_context(|| format!("the bridge {given:?} has no address"))?;
    if addresses.next().is_some() {
        output.leave_out(format_args!("the further addresses{of}"), "give it one name that resolves to all");
    }
    let address = match address.rsplit_once(':') {
        Some((host, port)) if host.contains(':') && !host.starts_with('[') => format!("[{host}]:{port}"),
        Some(_) => address.into(),
        None => format!("{address}:1883"),
    };
    let [user, password, client_id] =
        ["username", "password", "clientid"].map(|key| options.take(&format!("remote_{key}")).or(options.take(key)));
    if client_id.is_none() {
        let why = format!("Mosquitto's is HOST.{given}; set client_id if the other broker grants rights by it");
        output.leave_out(format_args!("the client id{of}"), why);
    }
    let login = user.map(|user| format!("{}:{}@", encoded(&user), encoded(&password.unwrap_or_default())));
    let uses_system_cas =
        options.take("bridge_capath").is_some() | (options.take_flag("bridge_tls_use_os_certs")? == Some(true));
    let ca = options.take_path("bridge_cafile")?;
    let has_tls = ca.is_some() || uses_system_cas;
    let tls =
        json!({ "ca": ca, "cert": options.take_path("bridge_certfile")?, "key": options.take_path("bridge_keyfile")? });
    let has_files = tls.as_object().is_some_and(|files| files.values().any(Value::is_string));
    let is_mqtt_5 =
        options.take("bridge_protocol_version").is_some_and(|version| version.eq_ignore_ascii_case("mqttv50"));
    let is_notifying = options.take_flag("notifications")? != Some(false);
    let state_topic = options.take("notification_topic").filter(|_| is_notifying);
    if is_notifying && state_topic.is_none() {
        output.leave_out(format_args!("the state under $SYS{of}"), "name a state_topic if anybody reads it");
    }
    let mut topics = Vec::new();
    for line in options.take_all("topic") {
        let topic = convert_topic(&line)?;
        match topics.iter().any(|earlier| overlap(earlier, &topic)) {
            true => {
                output.leave_out(format_args!("topic {line:?}{of}"), "it overlaps an earlier one: write the rest of it")
            }
            false => topics.push(topic),
        }
    }
    if topics.is_empty() {
        bail!("the bridge {given:?} has no topic");
    }
    let keys = json!({
        "name": name.trim_start_matches(['-', '.', '_']),
        "url": format!("mqtt{}://{}{address}", if has_tls { "s" } else { "" }, login.unwrap_or_default()),
        "mqtt_version": (!is_mqtt_5).then_some("3.1.1"),
        "client_id": client_id,
        "state_topic": state_topic,
        "tls": (has_tls && has_files).then_some(tls),
    });
    output.add("bridges", &keys);
    for topic in &topics {
        output.add("bridges.topics", topic);
    }
    options.leave_out_rest(&of, output);
    Ok(())
}
