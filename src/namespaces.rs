//! Starts and stops the namespaces of the configuration, each with its store and its Raft group.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use lanemq_cluster::{Cluster, Opened};
use lanemq_core::Name;
use lanemq_runtime::{
    Namespace, Namespaces, Observe, Running, Served, Setup, Stopped, namespace_dir, stored_namespaces,
};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::config::NamespaceConfig;
use crate::{Config, Error, sys_topics};

pub(crate) fn setup(config: &NamespaceConfig, observe: Option<Observe>) -> Setup {
    Setup {
        observe,
        settings: config.settings.clone(),
        limits: config.limits,
        selectors: lanemq_protocols::selector_compiler,
        read_content: lanemq_protocols::read_content,
    }
}

/// Dropping it stops the namespace, without waiting.
struct Started {
    namespace: Namespace,
    cluster: Option<Arc<Cluster>>,
    /// The one task ends when the namespace has let go of its store.
    running: JoinSet<()>,
    _sys_topics: JoinSet<()>,
}

impl Started {
    fn ask_to_stop(&self) {
        match &self.cluster {
            Some(cluster) => cluster.stop(),
            None => self.namespace.shard().stop(Stopped::Shutdown),
        }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.ask_to_stop();
    }
}

pub(crate) struct RunningNamespaces {
    pub served: Namespaces,
    data_dir: PathBuf,
    observe: Option<Observe>,
    /// This is the default namespace's, through which the others reach the members.
    cluster: Option<Arc<Cluster>>,
    default: Mutex<Option<Started>>,
    others: Mutex<BTreeMap<Name, Started>>,
    /// This has the first failure of a store.
    failure: watch::Sender<Option<String>>,
}

impl RunningNamespaces {
    pub fn new(
        namespace: Namespace,
        cluster: Option<Arc<Cluster>>,
        data_dir: PathBuf,
        observe: Option<Observe>,
    ) -> Self {
        let served = Namespaces::new(Served { namespace, cluster: cluster.clone().map(|cluster| cluster as _) });
        Self {
            served,
            data_dir,
            observe,
            cluster,
            default: Mutex::default(),
            others: Mutex::default(),
            failure: watch::Sender::new(None),
        }
    }

    /// It comes before all others, which need its users.
    pub async fn start_default(&self, opened: Option<Opened>) -> Result<(), Error> {
        let started = self.run(self.served.default().namespace.clone(), self.cluster.clone().zip(opened)).await?;
        *self.default.lock() = Some(started);
        Ok(())
    }

    /// Starts those that are new. After an error none of them runs.
    pub async fn start_new(&self, config: &Config) -> Result<(), Error> {
        let mut added = Vec::new();
        for config in &config.other_namespaces {
            let name = &config.settings.namespace;
            if self.served.get(name).is_none() {
                added.push(name.clone());
                if let Err(error) = self.start(config).await {
                    self.stop_if(|name| added.contains(name)).await;
                    return Err(error);
                }
            }
        }
        for name in stored_namespaces(&self.data_dir) {
            if config.default.settings.access.check_namespace(&name).is_err() {
                let directory = namespace_dir(&self.data_dir, &name);
                tracing::warn!(
                    ?directory,
                    "a namespace is not in the configuration: its data stays until you delete it"
                );
            }
        }
        Ok(())
    }

    async fn start(&self, config: &NamespaceConfig) -> Result<(), Error> {
        let namespace =
            self.served.create(setup(config, self.observe.clone())).map_err(|error| Error(error.to_string()))?;
        let directory = namespace_dir(&self.data_dir, namespace.name());
        let group = match &self.cluster {
            Some(cluster) => {
                let opening = cluster.open_namespace(namespace.clone(), directory.clone());
                Some(opening.await.map_err(|error| Error::in_data_dir(&directory, &error))?)
            }
            None => None,
        };
        let started = self.run(namespace.clone(), group).await?;
        let cluster = started.cluster.clone().map(|cluster| cluster as _);
        self.others.lock().insert(namespace.name().clone(), started);
        self.served.add(Served { namespace, cluster });
        Ok(())
    }

    async fn run(&self, namespace: Namespace, group: Option<(Arc<Cluster>, Opened)>) -> Result<Started, Error> {
        let (directory, (cluster, opened)) = (namespace_dir(&self.data_dir, namespace.name()), group.unzip());
        let running = match opened {
            Some(opened) => opened.run(),
            None => namespace
                .run_standalone(directory.clone())
                .await
                .map_err(|error| Error::in_data_dir(&directory, &error))?,
        };
        Ok(Started {
            running: JoinSet::from_iter([report_failure(running, directory, self.failure.clone())]),
            _sys_topics: JoinSet::from_iter([sys_topics::publish(namespace.clone())]),
            namespace,
            cluster,
        })
    }

    /// Tells their clients, writes what is left, and closes their stores. The default namespace is never among them.
    pub async fn stop_if(&self, stops: impl Fn(&Name) -> bool) {
        let stopping: Vec<_> = self.others.lock().extract_if(.., |name, _| stops(name)).collect();
        for (_, started) in &stopping {
            started.ask_to_stop();
        }
        for (name, mut started) in stopping {
            started.running.join_next().await;
            self.served.remove(&name);
        }
    }

    /// The default namespace goes last, because the others hand over through its port.
    pub async fn stop(&self) -> Result<(), Error> {
        self.stop_if(|_| true).await;
        let default = self.default.lock().take();
        if let Some(mut default) = default {
            default.ask_to_stop();
            default.running.join_next().await;
        }
        self.failure.borrow().clone().map_or(Ok(()), |cause| Err(Error(cause)))
    }

    pub fn stop_without_waiting(&self) {
        self.others.lock().clear();
        self.default.lock().take();
    }

    pub async fn failure(&self) -> Error {
        let cause = self.failure.subscribe().wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        Error(cause.unwrap_or("the broker has stopped".into()))
    }
}

async fn report_failure(running: Running, directory: PathBuf, failure: watch::Sender<Option<String>>) {
    let cause = match running.await {
        Ok(Ok(())) => return,
        Ok(Err(error)) => format!("the broker has stopped, because its store in {directory:?} failed: {error}"),
        Err(panic) => format!("the broker has stopped: {panic}"),
    };
    failure.send_modify(|first| *first = first.take().or(Some(cause)));
}
