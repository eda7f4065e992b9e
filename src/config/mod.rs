//! The configuration: a TOML file, overridden by the environment, checked as a whole.

mod accounts;
mod auth;
mod bridge_routes;
mod bridge_target;
mod bridges;
mod changes;
mod cluster;
mod document;
mod exchanges;
mod limits;
mod listeners;
mod namespaces;
mod queues;
mod section;
mod telemetry;
mod topics;
mod values;

use std::path::{Path, PathBuf};

use lanemq_core::Span;
use lanemq_runtime::{AuthConfig, namespace_dir};

pub(crate) use bridge_routes::{Direction, Route};
pub(crate) use bridge_target::Target;
pub(crate) use bridges::BridgeConfig;
pub(crate) use listeners::{ListenerConfig, Service};
pub(crate) use namespaces::NamespaceConfig;
use section::{ConfigError, Section};
pub(crate) use telemetry::TelemetryConfig;

use crate::Error;

const KEYS: [&str; 18] = [
    "namespaces",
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
    "roles",
    "limits",
    "cluster",
    "bridges",
    "discovery",
    "telemetry",
];

/// The MQTT clients of a lost leader have this long to come back before their wills are sent.
const WILL_GRACE: Span = Span::seconds(10);

/// A configuration that has passed every check. `docs/configuration.md` describes its keys.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) data_dir: PathBuf,
    threads: Option<usize>,
    pub(crate) listeners: Vec<ListenerConfig>,
    /// The default namespace has the limits of the node.
    pub(crate) default: NamespaceConfig,
    pub(crate) other_namespaces: Vec<NamespaceConfig>,
    pub(crate) auth: AuthConfig,
    pub(crate) cluster: Option<cluster::ClusterConfig>,
    pub(crate) bridges: Vec<BridgeConfig>,
    /// This is the name under which the listeners are announced.
    pub(crate) discovery: Option<String>,
    pub(crate) telemetry: Option<TelemetryConfig>,
    /// Anybody may connect, although nobody has said so.
    pub(crate) is_open_by_default: bool,
    /// It was read from here, and can be read again.
    pub(crate) file: Option<PathBuf>,
    outline: changes::Outline,
}

impl Config {
    /// Reads a file, and then the `LANEMQ__` variables of the environment.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, Error> {
        let file = file.as_ref();
        let text = std::fs::read_to_string(file).map_err(|error| Error(format!("cannot read {file:?}: {error}")))?;
        let base = file.parent().unwrap_or(Path::new(""));
        let config = Self::read(&text, base, true).map_err(|error| error.in_file(&file.display().to_string()))?;
        Ok(Self { file: Some(file.into()), ..config })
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
        // Below four cores a second one costs more than it gives, unless it has a namespace of its own to run.
        let for_cores = |cores: usize| (cores / 2).clamp(1, 8).max(cores.min(1 + self.other_namespaces.len()));
        self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, |cores| for_cores(cores.get())))
    }

    pub(crate) fn namespaces(&self) -> impl Iterator<Item = &NamespaceConfig> {
        std::iter::once(&self.default).chain(&self.other_namespaces)
    }

    fn read(text: &str, base: &Path, with_environment: bool) -> Result<Self, ConfigError> {
        let mut document = document::parse(text)?;
        if with_environment {
            document::override_with(&mut document, std::env::vars_os())?;
        }
        let top = Section::new(String::new(), Some(&document), &KEYS)?;
        let mut access = accounts::read(&top)?;
        let mut auth = auth::read(&top, base, &mut access)?;
        let listeners = listeners::read(&top, base, &access)?;
        access.has_default_roles = listeners.iter().any(|listener| listener.default_role.is_some());
        let cluster = top.has("cluster").then(|| cluster::read(&top, base, &listeners)).transpose()?;
        let is_gateway = cluster.as_ref().is_some_and(cluster::ClusterConfig::is_gateway);
        let is_public = listeners.iter().any(ListenerConfig::is_public);
        auth.needs_leaders_users = is_gateway && is_public && access.anonymous != Some(true);
        let is_open_by_default = !auth.needs_leaders_users && auth::check_anonymous(&top, &listeners, &access)?;
        let mut namespaces = namespaces::read(&top, access)?;
        for namespace in namespaces.iter_mut().filter(|_| cluster.is_some()) {
            namespace.settings.will_grace = WILL_GRACE;
        }

        let data_dir = base.join(top.get("data_dir", values::text)?.as_deref().unwrap_or("lanemq-data"));
        for namespace in namespaces.iter().filter(|_| !is_gateway) {
            let data_dir = namespace_dir(&data_dir, &namespace.settings.namespace);
            lanemq_runtime::inspect_data(&data_dir, cluster.is_some())
                .map_err(|error| top.error("data_dir", Error::in_data_dir(&data_dir, &error)))?;
        }
        let threads = top.get("threads", values::number(1..=256))?;
        let bridges = bridges::read(&top, base)?;
        let discovery = bridges::discovery(&top)?;
        Ok(Self {
            data_dir,
            threads,
            listeners,
            default: namespaces.remove(0),
            other_namespaces: namespaces,
            auth,
            cluster,
            bridges,
            discovery,
            telemetry: top.has("telemetry").then(|| telemetry::read(&top, base)).transpose()?,
            is_open_by_default,
            file: None,
            outline: changes::Outline::of(&document),
        })
    }
}
