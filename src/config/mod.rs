//! The configuration: a TOML file, overridden by the environment, checked as a whole.

mod bridge_target;
mod bridges;
mod cluster;
mod document;
mod exchanges;
mod limits;
mod listeners;
mod queues;
mod section;
mod topics;
mod users;
mod values;

use std::path::{Path, PathBuf};

use lanemq_core::{Settings, Span};
use lanemq_runtime::{Limits, Users};

pub(crate) use bridge_target::Target;
pub(crate) use bridges::{BridgeConfig, Direction};
pub(crate) use listeners::{ListenerConfig, Service};
use section::{ConfigError, Section};

use crate::Error;

const KEYS: [&str; 15] = [
    "data_dir",
    "threads",
    "listeners",
    "topics",
    "queues",
    "queue_defaults",
    "exchanges",
    "bindings",
    "subscriptions",
    "auth",
    "users",
    "limits",
    "cluster",
    "bridges",
    "discovery",
];

/// The MQTT clients of a lost leader have this long to come back before their wills are sent.
const WILL_GRACE: Span = Span::seconds(10);

/// A configuration that has passed every check. `docs/configuration.md` describes its keys.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) data_dir: PathBuf,
    threads: Option<usize>,
    pub(crate) listeners: Vec<ListenerConfig>,
    pub(crate) settings: Settings,
    pub(crate) limits: Limits,
    pub(crate) users: Users,
    pub(crate) cluster: Option<cluster::ClusterConfig>,
    pub(crate) bridges: Vec<BridgeConfig>,
    /// This is the name under which the listeners are announced.
    pub(crate) discovery: Option<String>,
    /// Anybody may connect, although nobody has said so.
    pub(crate) is_open_by_default: bool,
}

impl Config {
    /// Reads a file, and then the `LANEMQ__` variables of the environment.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, Error> {
        let file = file.as_ref();
        let text = std::fs::read_to_string(file).map_err(|error| Error(format!("cannot read {file:?}: {error}")))?;
        let base = file.parent().unwrap_or(Path::new(""));
        Self::read(&text, base, true).map_err(|error| error.in_file(&file.display().to_string()))
    }

    /// Takes the defaults, and then the `LANEMQ__` variables of the environment.
    pub fn from_environment() -> Result<Self, Error> {
        Self::read("", Path::new(""), true).map_err(|error| error.in_file("the default configuration"))
    }

    /// Reads TOML and nothing else. Relative paths are relative to `base`.
    pub fn parse(text: &str, base: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read(text, base.as_ref(), false).map_err(|error| error.in_file("the configuration"))
    }

    /// This is for the `lanemq` command, and no part of the API.
    #[doc(hidden)]
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// This is for the `lanemq` command, and no part of the API.
    #[doc(hidden)]
    pub fn threads(&self) -> usize {
        // Below four cores a second one costs more than it gives.
        self.threads
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 8)))
    }

    fn read(text: &str, base: &Path, with_environment: bool) -> Result<Self, ConfigError> {
        let mut document = document::parse(text)?;
        if with_environment {
            document::override_with(&mut document, std::env::vars_os())?;
        }
        let top = Section::new(String::new(), Some(&document), &KEYS)?;
        let mut settings = Settings::default();
        let mut limits = Limits::default();
        limits::read(&top, &mut settings.limits, &mut limits)?;
        settings.rules = topics::read(&top)?;
        queues::read(&top, &mut settings)?;
        exchanges::read(&top, &mut settings)?;
        let (mut users, access) = users::read(&top)?;
        settings.access = access;
        let listeners = listeners::read(&top, base, &users)?;
        let is_open_by_default = users::decide_anonymous(&top, &listeners, &mut users)?;
        let cluster = top.has("cluster").then(|| cluster::read(&top, base, &listeners)).transpose()?;
        if cluster.is_some() {
            settings.will_grace = WILL_GRACE;
        }

        let data_dir = base.join(top.get("data_dir", values::text)?.as_deref().unwrap_or("lanemq-data"));
        lanemq_runtime::inspect_data(&data_dir, cluster.is_some())
            .map_err(|error| top.error("data_dir", Error::in_data_dir(&data_dir, &error)))?;
        let threads = top.get("threads", values::number(1..=256))?;
        let bridges = bridges::read(&top, base)?;
        let discovery = bridges::discovery(&top)?;
        Ok(Self {
            data_dir,
            threads,
            listeners,
            settings,
            limits,
            users,
            cluster,
            bridges,
            discovery,
            is_open_by_default,
        })
    }

    /// Returns the sections that differ from `running` and that a reload does not apply.
    pub(crate) fn needs_restart_for(&self, running: &Self) -> impl Iterator<Item = &'static str> + use<> {
        let new = &self.settings;
        let old = &running.settings;
        let members = |config: &Self| config.cluster.as_ref().map(|it| (it.node.clone(), it.bind, it.members.clone()));
        let changes = [
            ("data_dir", self.data_dir != running.data_dir),
            ("threads", self.threads != running.threads),
            ("[[listeners]]", self.listeners != running.listeners),
            ("[[queues]]", (&new.queues, &new.queue_patterns) != (&old.queues, &old.queue_patterns)),
            ("[queue_defaults]", new.queue_defaults != old.queue_defaults),
            ("[[exchanges]]", new.exchanges != old.exchanges),
            ("[[bindings]]", new.bindings != old.bindings),
            ("[subscriptions]", (&new.subscriptions, new.session_expiry) != (&old.subscriptions, old.session_expiry)),
            ("[limits]", (new.limits, self.limits) != (old.limits, running.limits)),
            ("[cluster]", members(self) != members(running)),
            ("[[bridges]]", self.bridges != running.bridges),
            ("[discovery]", self.discovery != running.discovery),
        ];
        changes.into_iter().filter(|(_, has_changed)| *has_changed).map(|(section, _)| section)
    }
}
