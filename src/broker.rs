//! Starting, reloading and stopping a broker.

use std::sync::Arc;
use std::time::Duration;

use lanemq_client::discovery::Mdns;
use lanemq_cluster::{Cluster, Host};
use lanemq_runtime::bridges::Bridges;
use lanemq_runtime::{Node, Running, Setup, SocketKind, Stopped};
use tokio::task::JoinSet;

use crate::bridge::Bridge;
use crate::listener::{Acceptor, Admission, Listener, Listening, UdpListener, open_socket};
use crate::tls::Tls;
use crate::{Config, Error, sys_topics};

/// Once the core has stopped, connections get this long to write their last frames.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// A running broker. Dropping it stops it, without waiting.
pub struct Broker {
    config: Config,
    pub(crate) node: Node,
    cluster: Option<Arc<Cluster>>,
    running: Option<Running>,
    listening: Vec<Listening>,
    certificates: Vec<Arc<Tls>>,
    admission: Arc<Admission>,
    tasks: JoinSet<()>,
    announcer: Option<Mdns>,
}

impl Broker {
    /// Opens the data directory and the listeners. It needs a tokio runtime with I/O and time.
    /// A cluster's member returns before the cluster has a leader.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let node = Node::new(Setup {
            settings: config.settings.clone(),
            limits: config.limits,
            users: config.users.clone(),
            selectors: lanemq_protocols::selector_compiler,
            read_content: lanemq_protocols::read_content,
        });
        let node = node.map_err(|error| Error(error.to_string()))?;
        let admission = Arc::new(Admission::new(&config.limits, config.cluster.is_some()));
        let bridges: Vec<_> = config.bridges.iter().cloned().map(Bridge::new).collect();
        let mut broker = Self {
            config,
            node,
            cluster: None,
            running: None,
            listening: Vec::new(),
            certificates: Vec::new(),
            admission,
            tasks: JoinSet::new(),
            announcer: None,
        };
        let acceptor = broker.open(bridges.iter().map(|bridge| bridge.status.clone()).collect()).await?;
        for bridge in bridges {
            broker.tasks.spawn(bridge.run(broker.node.clone()));
        }
        // A bridge's subscription should stand before the first message comes.
        tokio::task::yield_now().await;
        if let Err(error) = broker.listen(&acceptor).and_then(|()| broker.announce()) {
            return broker.stop().await.and(Err(error));
        }
        broker.tasks.spawn(sys_topics::publish(broker.node.clone()));
        Ok(broker)
    }

    async fn open(&mut self, bridges: Bridges) -> Result<Arc<Acceptor>, Error> {
        let node = self.node.clone();
        let data_dir = self.config.data_dir.clone();
        let unusable = |error| Error::in_data_dir(&self.config.data_dir, &error);
        let Some(config) = &self.config.cluster else {
            self.running = Some(node.run_standalone(data_dir).await.map_err(unusable)?);
            return Ok(Acceptor::new(node, None, bridges, self.admission.clone()));
        };
        let socket = open_socket(config.bind).map_err(|error| {
            Error(format!("cannot listen for the cluster on {}: {error}; free it, or set cluster.bind", config.bind))
        })?;
        let name = config.node.clone();
        let members = config.members.clone();
        let trust = config.trust.clone();
        let setup = lanemq_cluster::Setup { name, members, trust, fingerprint: config.fingerprint, data_dir, socket };
        let (cluster, member) = Cluster::open(node.clone(), setup).await.map_err(unusable)?;
        let acceptor = Acceptor::new(node, Some(cluster.clone()), bridges, self.admission.clone());
        let for_relayed = acceptor.clone();
        let host: Host =
            Arc::new(move |preamble, stream| Box::pin(for_relayed.clone().serve_relayed(preamble, stream)));
        self.cluster = Some(cluster);
        self.running = Some(member.run(host));
        Ok(acceptor)
    }

    fn listen(&mut self, acceptor: &Arc<Acceptor>) -> Result<(), Error> {
        for config in &self.config.listeners {
            if let SocketKind::Udp { put_datagram } = config.service.protocol.socket {
                let listener = UdpListener::bind(config, put_datagram)?;
                self.listening.push(listener.listening.clone());
                self.tasks.spawn(listener.run(acceptor.clone()));
                continue;
            }
            let listener = Listener::bind(config, self.config.is_open_by_default)?;
            self.listening.push(listener.listening.clone());
            if let Some(tls) = listener.tls() {
                self.certificates.push(tls.clone());
                self.tasks.spawn(tls.clone().watch());
            }
            self.tasks.spawn(listener.run(acceptor.clone()));
        }
        Ok(())
    }

    fn announce(&mut self) -> Result<(), Error> {
        let Some(name) = &self.config.discovery else { return Ok(()) };
        let failed = |error: anyhow::Error| Error(format!("cannot announce the listeners: {error:#}"));
        // The nodes of a cluster share the name, and mDNS wants each instance to have its own.
        let instance = format!("{}-{:04x}", name.replace(['.', '_'], "-"), rand::random::<u16>());
        let mdns = self.announcer.insert(Mdns::start().map_err(failed)?);
        let is_reachable =
            |listener: &&Listening| !listener.address.ip().is_loopback() && !listener.address.ip().is_multicast();
        let mut reachable = self.listening.iter().filter(is_reachable).peekable();
        if reachable.peek().is_none() {
            tracing::warn!("[discovery] has nothing to announce: no listener can be reached from other machines");
        }
        for listener in reachable {
            mdns.announce(name, &instance, &listener.scheme, listener.address).map_err(failed)?;
        }
        Ok(())
    }

    /// They come in the order of the configuration, with the real port where it said 0.
    pub fn listeners(&self) -> &[Listening] {
        &self.listening
    }

    /// Reads the certificates again, and takes users and topic rules from `config`. Other changes
    /// need a restart, and are logged.
    pub async fn reload(&self, config: Config) -> Result<(), Error> {
        // The listeners that are running decide whether it is safe to be open to all.
        if config.is_open_by_default && !self.config.listeners.iter().all(|listener| listener.bind.ip().is_loopback()) {
            return Err(Error("the new configuration has no users, and a running listener is public".into()));
        }
        for tls in &self.certificates {
            tls.reload();
        }
        for section in config.needs_restart_for(&self.config) {
            tracing::warn!("the change to {section} takes effect at the next start");
        }
        if config.users.secrets.is_empty() && !self.node.shard().users().secrets.is_empty() {
            tracing::warn!("the new configuration has no users: everyone who can connect may do everything");
        }
        if let Some((cluster, config)) = self.cluster.as_ref().zip(config.cluster) {
            cluster.reconfigure(config.trust, config.fingerprint);
        }
        self.node.reconfigure(config.users, config.settings).await;
        Ok(())
    }

    /// Returns only if the broker stops by itself, which it does when its disk fails.
    pub async fn failure(&mut self) -> Error {
        self.wait().await.err().unwrap_or_else(|| Error("the broker has stopped".into()))
    }

    /// Tells all clients, writes what is left and closes the data directory. A leader hands over first.
    pub async fn stop(mut self) -> Result<(), Error> {
        self.announcer = None;
        self.tasks.shutdown().await;
        self.ask_to_stop();
        let result = self.wait().await;
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.admission.until_empty()).await;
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
            Error(format!("the broker has stopped, because its store in {:?} failed: {error}", self.config.data_dir))
        })
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.ask_to_stop();
    }
}
