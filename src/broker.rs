//! Starting, reloading and stopping a broker.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lanemq_cluster::{Cluster, Host, Opened};
use lanemq_runtime::{Node, Running, Setup, Stopped};
use tokio::task::JoinSet;

use crate::listener::{Listening, open_socket};
use crate::services::Services;
use crate::{Config, Error, sys_topics};

/// Once the core has stopped, connections get this long to write their last frames.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// A running broker. Dropping it stops it, without waiting.
pub struct Broker {
    data_dir: PathBuf,
    pub(crate) node: Node,
    cluster: Option<Arc<Cluster>>,
    running: Option<Running>,
    services: Arc<Services>,
    tasks: JoinSet<()>,
}

async fn open_cluster(config: &Config, node: &Node) -> Result<Option<(Arc<Cluster>, Opened)>, Error> {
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
    Cluster::open(node.clone(), setup).await.map(Some).map_err(|error| Error::in_data_dir(&config.data_dir, &error))
}

impl Broker {
    /// Opens the data directory and the listeners. It needs a tokio runtime with I/O and time.
    /// A cluster's member returns before the cluster has a leader.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let node = Node::new(Setup {
            settings: config.settings.clone(),
            limits: config.limits,
            auth: config.auth.clone(),
            selectors: lanemq_protocols::selector_compiler,
            read_content: lanemq_protocols::read_content,
        });
        let node = node.map_err(|error| Error(error.to_string()))?;
        let data_dir = config.data_dir.clone();
        let (cluster, member) = open_cluster(&config, &node).await?.unzip();
        let services = Services::new(config, node.clone(), cluster.clone());
        let running = match member {
            None => {
                node.run_standalone(data_dir.clone()).await.map_err(|error| Error::in_data_dir(&data_dir, &error))?
            }
            Some(member) => {
                let acceptor = services.acceptor.clone();
                let host: Host =
                    Arc::new(move |preamble, stream| Box::pin(acceptor.clone().serve_relayed(preamble, stream)));
                member.run(host)
            }
        };
        let mut broker = Self { data_dir, node, cluster, running: Some(running), services, tasks: JoinSet::new() };
        if let Err(error) = broker.services.start().await {
            return broker.stop().await.and(Err(error));
        }
        broker.tasks.spawn(sys_topics::publish(broker.node.clone()));
        Ok(broker)
    }

    /// They come in the order of the configuration, with the real port where it said 0.
    pub fn listeners(&self) -> &[Listening] {
        self.services.listening()
    }

    /// Puts `config` into force, and logs what has changed. Only `data_dir`, `threads` and the members of a cluster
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
        self.wait().await.err().unwrap_or_else(|| Error("the broker has stopped".into()))
    }

    /// Tells all clients, writes what is left and closes the data directory. A leader hands over first.
    pub async fn stop(mut self) -> Result<(), Error> {
        self.services.stop().await;
        self.tasks.shutdown().await;
        self.ask_to_stop();
        let result = self.wait().await;
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.services.admission.until_empty()).await;
        result
    }

    fn ask_to_stop(&self) {
        match &self.cluster {
            Some(cluster) => cluster.stop(),
            None => self.node.shard().stop(Stopped::Shutdown),
        }
    }

    async fn wait(&mut self) -> Result<(), Error> {
        let Some(running) = &mut self.running else { return Ok(()) };
        let result = running.await;
        self.running = None;
        let result = result.map_err(|panic| Error(format!("the broker has stopped: {panic}")))?;
        result.map_err(|error| {
            Error(format!("the broker has stopped, because its store in {:?} failed: {error}", self.data_dir))
        })
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.ask_to_stop();
    }
}
