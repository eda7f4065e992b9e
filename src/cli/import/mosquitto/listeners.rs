//! Converts Mosquitto's listeners, and finds out which passwords and ACL they share.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use super::conf::{Conf, Options, first_word};
use crate::cli::import::output::Output;

/// Every user with a name has this role, which holds the ACL's patterns.
pub const ROLE: &str = "mqtt";

#[derive(Clone, Default, PartialEq)]
pub struct Security {
    pub allows_anonymous: bool,
    pub password_file: Option<PathBuf>,
    pub acl_file: Option<PathBuf>,
    pub has_plugin: bool,
    /// Mosquitto replaces each client's id with its user's name.
    pub is_id_the_user: bool,
}

pub struct Logins {
    pub security: Security,
    /// Some listener takes a certificate's common name for the user.
    pub by_certificate: bool,
    pub id_prefix: Option<String>,
}

impl Security {
    fn take(options: &mut Options, allows_anonymous: bool) -> Result<Self> {
        Ok(Self {
            allows_anonymous: options.take_flag("allow_anonymous")?.unwrap_or(allows_anonymous),
            password_file: options.take_path("password_file")?,
            acl_file: options.take_path("acl_file")?,
            has_plugin: [options.take("plugin"), options.take("auth_plugin")].iter().any(Option::is_some),
            is_id_the_user: false,
        })
    }
}

pub fn convert(conf: &mut Conf, output: &mut Output) -> Result<Logins> {
    // With no listener at all, Mosquitto serves this machine alone and asks nobody for a name.
    let has_port = conf.default_listener.has("port") || conf.default_listener.has("bind_address");
    let is_local_only = conf.listeners.is_empty() && !has_port;
    let (mut listeners, default) = (std::mem::take(&mut conf.listeners), std::mem::take(&mut conf.default_listener));
    if is_local_only || has_port {
        listeners.insert(0, default);
    } else {
        default.leave_out_rest(" before the first listener", output);
    }
    let shared = Security::take(&mut conf.broker, is_local_only)?;
    let (mut chosen, mut by_certificate) = (None, false);
    for mut options in listeners {
        let line = options.take("listener").unwrap_or_default();
        let (port, host) = match first_word(&line) {
            ("", _) if is_local_only => ("1883".into(), Some("127.0.0.1".into())),
            ("", _) => (options.take("port").unwrap_or("1883".into()), options.take("bind_address")),
            (port, host) => (port.into(), Some(host.to_owned()).filter(|host| !host.is_empty())),
        };
        let port: u16 = port.parse().with_context(|| format!("a listener has {port:?} for its port"))?;
        let name = format!("the listener on port {port}");
        let mut own =
            if conf.is_per_listener() { Security::take(&mut options, is_local_only)? } else { shared.clone() };
        own.is_id_the_user = options.take_flag("use_username_as_clientid")? == Some(true);
        let obstacle = if port == 0 {
            Some("lanemq has no Unix sockets")
        } else if chosen.as_ref().is_some_and(|chosen| *chosen != own) {
            Some(
                "its passwords, ACL or client ids are not those of the first, and all listeners of lanemq share their users",
            )
        } else if options.has("mount_point") || options.has("psk_hint") || options.has("bind_interface") {
            Some("lanemq has no mount_point, pre-shared keys or bind_interface, and without them it would let in more")
        } else if options.take_flag("use_subject_as_username")? == Some(true) {
            Some("lanemq takes a certificate's common name for the user, and not its whole subject")
        } else if options.has("capath")
            && !options.has("cafile")
            && options.clone().take_flag("require_certificate")? == Some(true)
        {
            Some("join the certificates of its capath into one file, and name that as its cafile")
        } else {
            None
        };
        match obstacle {
            Some(why) => output.leave_out(name, why),
            None => {
                let bind = match host {
                    Some(host) if host.contains(':') => format!("[{host}]:{port}"),
                    Some(host) => format!("{host}:{port}"),
                    None => {
                        output
                            .leave_out(format_args!("IPv6 on port {port}"), format_args!("repeat it for [::]:{port}"));
                        format!("0.0.0.0:{port}")
                    }
                };
                by_certificate |= convert_one(options, &bind, &name, output)?;
                chosen = Some(own);
            }
        }
    }
    let security = chosen.with_context(|| {
        format!("none of the listeners has a counterpart in lanemq: {}", output.left_out().join("; "))
    })?;
    output.leave_out("the console and the commands", "they need a listener with protocol = \"http\", and an admin");
    Ok(Logins { security, by_certificate, id_prefix: conf.broker.take("clientid_prefixes") })
}

/// Returns true if a certificate's common name is the user.
fn convert_one(mut options: Options, bind: &str, name: &str, output: &mut Output) -> Result<bool> {
    // Every MQTT listener takes WebSocket too.
    options.take("protocol");
    let (cert, key) = (options.take_path("certfile")?, options.take_path("keyfile")?);
    let needs_certificate = options.take_flag("require_certificate")? == Some(true) && cert.is_some();
    let is_identity = options.take_flag("use_identity_as_username")? == Some(true) && needs_certificate;
    let client_ca = options.take_path("cafile")?.filter(|_| needs_certificate);
    let crl = options.take_path("crlfile")?.filter(|_| needs_certificate);
    options.take_all("max_connections").iter().filter(|limit| *limit != "-1").for_each(|_| {
        output.leave_out(format_args!("max_connections of {name}"), "limits.connections is for all listeners together");
    });
    let tls = cert.is_some().then(|| json!({ "cert": cert, "key": key, "client_ca": client_ca, "crl": crl }));
    let keys = json!({ "protocol": "mqtt", "bind": bind, "tls": tls, "certificate_login": (needs_certificate && !is_identity).then_some(false), "default_role": is_identity.then_some(ROLE) });
    output.add("listeners", &keys);
    options.leave_out_rest(&format!(" of {name}"), output);
    Ok(is_identity)
}
