//! Reads the lines of a mosquitto.conf into what they belong to: the broker, a listener or a bridge.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::cli::import::input::read_text;
use crate::cli::import::output::Output;

const OF_LISTENERS: [&str; 21] = [
    "bind_address",
    "bind_interface",
    "cafile",
    "capath",
    "certfile",
    "ciphers",
    "ciphers_tls1.3",
    "crlfile",
    "dhparamfile",
    "http_dir",
    "keyfile",
    "max_connections",
    "mount_point",
    "port",
    "protocol",
    "psk_hint",
    "require_certificate",
    "tls_version",
    "use_identity_as_username",
    "use_subject_as_username",
    "use_username_as_clientid",
];
/// With `per_listener_settings`, these belong to a listener too.
const OF_SECURITY: [&str; 5] = ["allow_anonymous", "password_file", "acl_file", "plugin", "auth_plugin"];
/// So do all that start with `bridge_`, `remote_`, `local_` or `notification`.
const OF_BRIDGES: [&str; 14] = [
    "address",
    "addresses",
    "cleansession",
    "clientid",
    "idle_timeout",
    "keepalive_interval",
    "password",
    "restart_timeout",
    "round_robin",
    "start_type",
    "threshold",
    "topic",
    "try_private",
    "username",
];

/// Each option is taken out as it is converted, so what is left has no counterpart.
#[derive(Clone, Default)]
pub struct Options(Vec<(String, String)>);

#[derive(Default)]
pub struct Conf {
    pub broker: Options,
    /// This is the listener that `port` sets up, before any `listener`.
    pub default_listener: Options,
    pub listeners: Vec<Options>,
    pub bridges: Vec<Options>,
    is_per_listener: bool,
}

/// Returns the first word of each line that is no comment, and the rest of that line.
pub fn lines(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(first_word)
}

pub fn first_word(text: &str) -> (&str, &str) {
    text.split_once([' ', '\t']).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

impl Options {
    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(name, _)| name == key)
    }

    pub fn take_all(&mut self, key: &str) -> Vec<String> {
        self.0.extract_if(.., |(name, _)| name == key).map(|(_, value)| value).collect()
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        self.take_all(key).pop()
    }

    pub fn take_flag(&mut self, key: &str) -> Result<Option<bool>> {
        let read = |value: String| match value.to_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => bail!("{key} must be true or false, not {value:?}"),
        };
        self.take(key).map(read).transpose()
    }

    /// Zero and -1 stand for no limit.
    pub fn take_limit(&mut self, key: &str) -> Result<Option<i64>> {
        let limit = self.take(key).map(|value| value.parse().with_context(|| format!("{key} must be a number")));
        Ok(limit.transpose()?.filter(|&limit| limit > 0))
    }

    /// Mosquitto looks for a relative path in the directory that it is started in.
    pub fn take_path(&mut self, key: &str) -> Result<Option<PathBuf>> {
        self.take(key).map(|path| std::path::absolute(path).with_context(|| format!("{key} names no file"))).transpose()
    }

    /// No value is shown, because it may be a password.
    pub fn leave_out_rest(self, of: &str, output: &mut Output) {
        let mut keys: Vec<_> = self.0.into_iter().map(|(key, _)| key).collect();
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            let why = match key.as_str() {
                "persistence_location" | "persistence_file" => {
                    "set data_dir; sessions and retained messages are not imported"
                }
                "max_connections" => "limits.connections is for all listeners together",
                "pid_file" | "user" => "leave it to the service manager",
                key if key.starts_with("log_") => "the log goes to standard error",
                _ => "lanemq does not have it",
            };
            output.leave_out(format_args!("{key}{of}"), why);
        }
    }
}

impl Conf {
    pub fn read(file: &Path) -> Result<Self> {
        let mut conf = Self::default();
        for (key, value) in lines(&read_text(file)?) {
            if key != "include_dir" {
                conf.add(key, value).with_context(|| format!("in {file:?}"))?;
                continue;
            }
            let entries = std::fs::read_dir(value).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
            let mut files: Vec<PathBuf> = entries.with_context(|| format!("cannot read the include_dir {value:?}"))?;
            files.retain(|file| file.extension().is_some_and(|extension| extension == "conf"));
            files.sort_by_cached_key(|file| (file.to_string_lossy().to_lowercase(), file.clone()));
            for file in files {
                // As in Mosquitto, an included file includes nothing.
                for (key, value) in lines(&read_text(&file)?).filter(|(key, _)| *key != "include_dir") {
                    conf.add(key, value).with_context(|| format!("in {file:?}"))?;
                }
            }
        }
        Ok(conf)
    }

    pub fn is_per_listener(&self) -> bool {
        self.is_per_listener
    }

    fn add(&mut self, key: &str, value: &str) -> Result<()> {
        let is_name = |character: char| character.is_ascii_alphanumeric() || "_.-".contains(character);
        ensure!(key.chars().all(is_name), "a line does not start with an option: is this a mosquitto.conf?");
        let is_of_bridge = OF_BRIDGES.contains(&key)
            || ["bridge_", "remote_", "local_", "notification"].iter().any(|start| key.starts_with(start));
        let options = match key {
            "per_listener_settings" => {
                self.is_per_listener = Options(vec![(key.into(), value.into())]).take_flag(key)? == Some(true);
                return Ok(());
            }
            "listener" => self.listeners.push_mut(Options::default()),
            "connection" => self.bridges.push_mut(Options::default()),
            "port" | "bind_address" => &mut self.default_listener,
            _ if OF_LISTENERS.contains(&key) || (self.is_per_listener && OF_SECURITY.contains(&key)) => {
                self.listeners.last_mut().unwrap_or(&mut self.default_listener)
            }
            _ if is_of_bridge => {
                self.bridges.last_mut().with_context(|| format!("{key} comes before any connection"))?
            }
            _ => &mut self.broker,
        };
        options.0.push((key.into(), value.into()));
        Ok(())
    }
}
