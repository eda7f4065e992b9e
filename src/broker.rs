//! Starting, reloading and stopping a broker.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lanemq_runtime::{Engine, Running, Setup, StoreError};
use tokio::task::JoinSet;

use crate::listener::{Admission, Listener, Listening, Tls};
use crate::{Config, Error, formats, sys_topics};

/// How long connections get to hand over their last words once the engine has stopped.
const FAREWELL: Duration = Duration::from_millis(500);

/// A running broker. Dropping it stops it, without waiting.
pub struct Broker {
    config: Config,
    engine: Engine,
    running: Option<Running>,
    listening: Vec<Listening>,
    certificates: Vec<Arc<Tls>>,
    admission: Arc<Admission>,
    tasks: JoinSet<()>,
}

pub(crate) fn data_error(data_dir: &Path, error: &StoreError) -> Error {
    Error(format!("cannot use the data directory {data_dir:?}: {error}"))
}

impl Broker {
    /// Opens the data directory and the listeners. It needs a tokio runtime with I/O and time.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let setup = Setup {
            data_dir: config.data_dir.clone(),
            settings: config.settings.clone(),
            limits: config.limits,
            users: config.users.clone(),
            compile_selector: formats::selectors(),
            read_content: formats::read_content,
        };
        let (engine, running) = Engine::start(setup).await.map_err(|error| data_error(&config.data_dir, &error))?;
        let admission = Arc::new(Admission::new(&config.limits));
        let (listening, certificates, tasks) = Default::default();
        let mut broker = Self { config, engine, running: Some(running), listening, certificates, admission, tasks };
        if let Err(error) = broker.listen() {
            return broker.stop().await.and(Err(error));
        }
        broker.tasks.spawn(sys_topics::publish(broker.engine.clone()));
        Ok(broker)
    }

    fn listen(&mut self) -> Result<(), Error> {
        let api = lanemq_http::Api::default();
        for config in &self.config.listeners {
            let listener = Listener::bind(config, self.config.is_open_by_default)?;
            self.listening.push(listener.listening.clone());
            if let Some(tls) = &listener.tls {
                self.certificates.push(tls.clone());
                self.tasks.spawn(tls.clone().watch());
            }
            self.tasks.spawn(listener.run(self.engine.clone(), api.clone(), self.admission.clone()));
        }
        Ok(())
    }

    /// In the order of the configuration, with the real port where it said 0.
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
        self.certificates.iter().for_each(|tls| tls.reload());
        for section in config.needs_restart_for(&self.config) {
            tracing::warn!("the change to {section} takes effect at the next start");
        }
        if config.users.secrets.is_empty() && !self.engine.users().secrets.is_empty() {
            tracing::warn!("the new configuration has no users: everyone who can connect may do everything");
        }
        let logged_out = self.engine.replace_users(config.users);
        let (rules, access) = (config.settings.rules, config.settings.access);
        self.engine
            .call(move |core| core.reconfigure(rules, access, &logged_out))
            .await
            .map_err(|stopped| Error(stopped.to_string()))
    }

    /// Returns only if the broker stops by itself, which it does when its disk fails.
    pub async fn failure(&mut self) -> Error {
        self.wait().await.err().unwrap_or_else(|| Error("the broker has stopped".into()))
    }

    /// Tells all clients, writes what is left and closes the data directory.
    pub async fn stop(mut self) -> Result<(), Error> {
        self.tasks.shutdown().await;
        self.engine.stop();
        let result = self.wait().await;
        let _ = tokio::time::timeout(FAREWELL, self.admission.until_empty()).await;
        result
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
        self.engine.stop();
    }
}
