//! Starting, reloading and stopping a broker.

use std::sync::Arc;
use std::time::Duration;

use lanemq_cluster::{Cluster, Host, Opened};
use lanemq_runtime::{Namespace, ShardHandle};
use tokio::task::JoinSet;

use crate::listener::{IdleConnections, Listening, open_socket};
use crate::namespaces::{self, RunningNamespaces};
use crate::services::Services;
use crate::telemetry::Telemetry;
use crate::{Config, Error};

/// Once the core has stopped, connections get this long to write their last frames.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// A running broker. Dropping it stops it, without waiting.
pub struct Broker {
    namespaces: Arc<RunningNamespaces>,
    services: Arc<Services>,
    tasks: JoinSet<()>,
    telemetry: Option<Telemetry>,
}

async fn open_cluster(config: &Config, namespace: &Namespace) -> Result<Option<(Arc<Cluster>, Opened)>, Error> {
    let Some(cluster) = config.cluster.clone() else { return Ok(None) };
    let listen = |bind| {
        let failed =
            |error| Error(format!("cannot listen for the cluster on {bind}: {error}; free it, or set cluster.bind"));
        Ok::<_, Error>((config.data_dir.clone(), open_socket(bind).map_err(failed)?))
    };
    let setup = lanemq_cluster::Setup {
        name: cluster.node.unwrap_or_else(|| format!("gateway-{:08x}", rand::random::<u32>())),
        members: cluster.members,
        trust: cluster.trust,
        failover_timeout: cluster.failover_timeout,
        fingerprint: cluster.fingerprint,
        member: cluster.bind.map(listen).transpose()?,
    };
    Cluster::open(namespace.clone(), setup)
        .await
        .map(Some)
        .map_err(|error| Error::in_data_dir(&config.data_dir, &error))
}

impl Broker {
    /// Opens the data directory and the listeners. It needs a tokio runtime with I/O and time.
    /// A cluster's member returns before the cluster has a leader.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let node = config.cluster.as_ref().and_then(|cluster| cluster.node.as_deref());
        let telemetry = config.telemetry.as_ref().map(|config| Telemetry::start(config, node)).transpose();
        let telemetry = telemetry.map_err(|error| Error(format!("cannot start [telemetry]: {error:#}")))?;
        let observe = telemetry.as_ref().map(Telemetry::observer);
        let default = Namespace::new(namespaces::setup(&config.default, observe.clone()), &config.auth);
        let default = default.map_err(|error| Error(error.to_string()))?;
        let idle = IdleConnections::start().map_err(|error| Error(format!("cannot watch sockets: {error}")))?;
        let (cluster, opened) = open_cluster(&config, &default).await?.unzip();
        let namespaces = Arc::new(RunningNamespaces::new(default, cluster.clone(), config.data_dir.clone(), observe));
        let services = Services::new(config, namespaces.clone(), cluster, idle);
        let acceptor = services.acceptor.clone();
        let host: Host = Arc::new(move |preamble, stream| Box::pin(acceptor.clone().serve_relayed(preamble, stream)));
        namespaces.start_default(opened.map(|opened| opened.with_host(host))).await?;
        let tasks = JoinSet::from_iter([namespaces.served.clone().follow_accounts()]);
        let broker = Self { namespaces, services, tasks, telemetry };
        match broker.services.start().await {
            Ok(()) => Ok(broker),
            Err(error) => broker.stop().await.and(Err(error)),
        }
    }

    /// A program that embeds the broker uses the default namespace.
    pub(crate) fn shard(&self) -> ShardHandle {
        self.namespaces.served.default().namespace.shard()
    }

    /// They come in the order of the configuration, with the real port where it said 0.
    pub fn listeners(&self) -> &[Listening] {
        self.services.listening()
    }

    /// Puts `config` into force, and logs what has changed. Only `data_dir`, `threads`, `[telemetry]` and a cluster's members
    /// need a restart. After an error all is as before.
    pub async fn reload(&self, config: Config) -> Result<(), Error> {
        self.services.clone().reload(Some(config)).await.map(|_| ())
    }

    /// This is for the `lanemq` command, and no part of the API. It reads the file again, and logs the outcome.
    #[doc(hidden)]
    pub async fn reload_file(&self) {
        let _logged = self.services.clone().reload(None).await;
    }

    /// Returns only if the broker stops by itself, which it does when its disk fails.
    pub async fn failure(&mut self) -> Error {
        let error = self.namespaces.failure().await;
        let _same_error = self.namespaces.stop().await;
        error
    }

    /// Tells all clients, writes what is left and closes the data directory. A leader hands over first.
    pub async fn stop(mut self) -> Result<(), Error> {
        self.services.stop().await;
        self.tasks.shutdown().await;
        let result = self.namespaces.stop().await;
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.services.admission.until_empty()).await;
        if let Some(telemetry) = self.telemetry.take() {
            telemetry.stop().await;
        }
        result
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.namespaces.stop_without_waiting();
    }
}
