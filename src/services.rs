//! All that runs beside the core and follows the configuration: namespaces, listeners, bridges and their announcement.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};

use lanemq_client::discovery::Mdns;
use lanemq_cluster::Cluster;
use lanemq_core::requests::GetStats;
use lanemq_core::{Accounts, Name};
use lanemq_runtime::cluster::BoxFuture;
use lanemq_runtime::{Certificate, Process, Reloaded, bridges};
use parking_lot::Mutex;

use crate::bridge::Bridges;
use crate::listener::{Acceptor, Admission, IdleConnections, Listeners, Listening};
use crate::namespaces::RunningNamespaces;
use crate::tls::{Tls, expiries_in_file};
use crate::{Config, Error};

pub(crate) struct Services {
    namespaces: Arc<RunningNamespaces>,
    cluster: Option<Arc<Cluster>>,
    pub admission: Arc<Admission>,
    pub acceptor: Arc<Acceptor>,
    started_with: Arc<Config>,
    /// One reload at a time has this. It is empty once the broker stops.
    running: tokio::sync::Mutex<Option<Running>>,
    shown: Mutex<Shown>,
    listening: ListeningHistory,
}

struct Running {
    config: Arc<Config>,
    listeners: Listeners,
    bridges: Bridges,
    announcer: Option<Mdns>,
}

/// The API reads this, and need not wait for a reload.
#[derive(Default)]
struct Shown {
    /// Each has its namespace before it.
    bridges: Vec<(Name, Arc<Mutex<bridges::Bridge>>)>,
    tls: Vec<Arc<Tls>>,
    bridge_certificates: Vec<PathBuf>,
    cluster_certificates: Vec<Certificate>,
}

/// The embedding program may still be borrowing an earlier list, so each change adds one.
#[derive(Default)]
struct ListeningHistory(Vec<Listening>, OnceLock<Box<Self>>);

impl ListeningHistory {
    fn latest(&self) -> &Self {
        std::iter::successors(Some(self), |earlier| earlier.1.get().map(Box::as_ref)).last().unwrap_or(self)
    }
}

impl Services {
    pub fn new(
        config: Config,
        namespaces: Arc<RunningNamespaces>,
        cluster: Option<Arc<Cluster>>,
        idle: IdleConnections,
    ) -> Arc<Self> {
        let admission = Arc::new(Admission::new(cluster.is_some()));
        admission.set_limits(&config.default.limits, config.other_namespaces.len());
        let config = Arc::new(config);
        Arc::new_cyclic(|own| {
            let acceptor = Acceptor::new(namespaces.served.clone(), Arc::new(Handle(own.clone())), admission.clone());
            let listeners = Listeners::new(acceptor.clone(), idle);
            let running = Running { config: config.clone(), listeners, bridges: Bridges::default(), announcer: None };
            let (running, shown, listening) = (Some(running).into(), Mutex::default(), ListeningHistory::default());
            Self { namespaces, cluster, admission, acceptor, started_with: config, running, shown, listening }
        })
    }

    pub fn listening(&self) -> &[Listening] {
        &self.listening.latest().0
    }

    pub async fn start(&self) -> Result<(), Error> {
        let mut running = self.running.lock().await;
        let Some(running) = running.as_mut() else { return Ok(()) };
        let (config, report) = (&self.started_with, &mut Reloaded::default());
        self.namespaces.start_new(config).await?;
        running.bridges.apply(&config.bridges, &self.namespaces.served, report).await;
        // A bridge's subscription should stand before the first message comes.
        tokio::task::yield_now().await;
        let prepared = running.listeners.prepare(&config.listeners, config.is_open_by_default, report).await?;
        running.listeners.commit(prepared, report);
        self.show(running);
        running.announce()
    }

    /// It runs in a task of its own, so that it never stops halfway. The log gets the outcome too.
    pub async fn reload(self: Arc<Self>, config: Option<Config>) -> Result<Reloaded, Error> {
        let reloading = tokio::spawn(async move {
            let result = self.read_and_apply(config).await;
            match &result {
                Ok(report) => log(report),
                Err(error) => tracing::warn!("the old configuration stays in use: {error}"),
            }
            result
        });
        reloading.await.map_err(|error| Error(format!("the reload has not ended: {error}")))?
    }

    async fn read_and_apply(&self, config: Option<Config>) -> Result<Reloaded, Error> {
        let mut running = self.running.lock().await;
        let running = running.as_mut().ok_or_else(|| Error("the broker is stopping".into()))?;
        let config = match (config, running.config.file.clone()) {
            (Some(config), _) => config,
            (None, Some(file)) => {
                tokio::task::spawn_blocking(|| Config::load(file)).await.map_err(|error| Error(error.to_string()))??
            }
            (None, None) => return Err(Error("the broker was started without a configuration file".into())),
        };
        let mut report = Reloaded { changed: config.changes_since(&running.config), ..Reloaded::default() };
        self.namespaces.start_new(&config).await?;
        let prepared = match running.listeners.prepare(&config.listeners, config.is_open_by_default, &mut report).await
        {
            Ok(prepared) => prepared,
            Err(error) => {
                self.keep_namespaces_of(&running.config).await;
                return Err(error);
            }
        };

        let served = &self.namespaces.served;
        let was_open = served.default().namespace.directory().is_open();
        if let Some((cluster, config)) = self.cluster.as_ref().zip(config.cluster.as_ref()) {
            cluster.reconfigure(config.trust.clone(), config.fingerprint);
        }
        self.admission.set_limits(&config.default.limits, config.other_namespaces.len());
        served.configure_logins(&config.default.settings, &config.default.limits, &config.auth);
        for each in config.namespaces() {
            let Some(served) = served.get(&each.settings.namespace) else { continue };
            let review = served.namespace.reconfigure(each.settings.clone(), each.limits).await;
            report.disconnected += review.disconnected;
            report.pending.extend(review.problems);
        }
        if !was_open && served.default().namespace.directory().is_open() {
            tracing::warn!("the new configuration has no users: everyone who can connect may do everything");
        }
        running.bridges.apply(&config.bridges, served, &mut report).await;
        running.listeners.commit(prepared, &mut report);
        for leaving in served
            .all()
            .iter()
            .filter(|it| config.default.settings.access.check_namespace(it.namespace.name()).is_err())
        {
            let stats = leaving.namespace.shard().admin(GetStats {}).await.unwrap_or_default();
            report.disconnected += stats.connections.values().sum::<usize>();
        }
        self.keep_namespaces_of(&config).await;

        let unapplied = config.needs_restart_for(&self.started_with);
        report
            .pending
            .extend(unapplied.map(|section| format!("the change to {section} takes effect at the next start")));
        let is_announced =
            config.discovery == running.config.discovery && self.listening() == running.listeners.listening();
        running.config = Arc::new(config);
        self.show(running);
        if !is_announced && let Err(error) = running.announce() {
            report.pending.push(error.to_string());
        }
        Ok(report)
    }

    async fn keep_namespaces_of(&self, config: &Config) {
        self.namespaces.stop_if(|name| !config.default.settings.access.namespaces.contains(name)).await;
    }

    fn show(&self, running: &Running) {
        let trusts = running.config.bridges.iter().map(|bridge| &bridge.endpoint.trust);
        *self.shown.lock() = Shown {
            bridges: running.bridges.statuses(),
            tls: running.listeners.tls(),
            bridge_certificates: trusts.flat_map(|trust| [&trust.cert, &trust.ca]).flatten().cloned().collect(),
            cluster_certificates: running
                .config
                .cluster
                .iter()
                .flat_map(|cluster| cluster.certificates.clone())
                .collect(),
        };
        let listening = running.listeners.listening();
        if listening != self.listening() {
            self.listening.latest().1.get_or_init(|| Box::new(ListeningHistory(listening, OnceLock::new())));
        }
    }

    pub async fn stop(&self) {
        if let Some(mut running) = self.running.lock().await.take() {
            running.announcer = None;
            running.listeners.stop().await;
            running.bridges.stop().await;
        }
    }
}

fn log(report: &Reloaded) {
    for line in &report.changed {
        tracing::info!("the reload has {line}");
    }
    for line in &report.pending {
        tracing::warn!("{line}");
    }
    tracing::info!(changes = report.changed.len(), disconnected = report.disconnected, "reloaded the configuration");
}

impl Running {
    fn announce(&mut self) -> Result<(), Error> {
        self.announcer = None;
        let Some(name) = &self.config.discovery else { return Ok(()) };
        let failed = |error: anyhow::Error| Error(format!("cannot announce the listeners: {error:#}"));
        // The nodes of a cluster share the name, and mDNS wants each instance to have its own.
        let instance = format!("{}-{:04x}", name.replace(['.', '_'], "-"), rand::random::<u16>());
        let mdns = self.announcer.insert(Mdns::start().map_err(failed)?);
        let mut reachable = self.listeners.listening();
        reachable.retain(|listener| !listener.address.ip().is_loopback() && !listener.address.ip().is_multicast());
        if reachable.is_empty() {
            tracing::warn!("[discovery] has nothing to announce: no listener can be reached from other machines");
        }
        for listener in reachable {
            mdns.announce(name, &instance, &listener.scheme, listener.address).map_err(failed)?;
        }
        Ok(())
    }
}

/// The API is one of the services, so it must not keep them alive.
struct Handle(Weak<Services>);

impl Process for Handle {
    fn bridges(&self, namespace: &str) -> Vec<bridges::Bridge> {
        let Some(services) = self.0.upgrade() else { return Vec::new() };
        let shown = services.shown.lock();
        shown.bridges.iter().filter(|(own, _)| own == namespace).map(|(_, bridge)| bridge.lock().clone()).collect()
    }

    fn certificates(&self) -> Vec<Certificate> {
        let Some(services) = self.0.upgrade() else { return Vec::new() };
        let shown = services.shown.lock();
        let of_bridges = shown.bridge_certificates.iter().flat_map(|path| expiries_in_file(path));
        shown
            .tls
            .iter()
            .flat_map(|tls| tls.expiries())
            .chain(of_bridges)
            .chain(shown.cluster_certificates.clone())
            .collect()
    }

    fn reload(&self) -> BoxFuture<Result<Reloaded, String>> {
        let services = self.0.upgrade();
        Box::pin(async move { services.ok_or("the broker has stopped")?.reload(None).await.map_err(|error| error.0) })
    }
}
