//! All namespaces of one node. They share only the users, which the default one stores.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use lanemq_core::requests::ReviewUser;
use lanemq_core::{DEFAULT_NAMESPACE, Name, Settings};
use parking_lot::RwLock;

use crate::cluster::Cluster;
use crate::logins::Logins;
use crate::{AuthConfig, Limits, Namespace, Setup};

/// Stands for a namespace that takes clients.
#[derive(Clone)]
pub struct Served {
    pub namespace: Namespace,
    /// This is its Raft group. A broker that runs alone has none.
    pub cluster: Option<Arc<dyn Cluster>>,
}

#[derive(Clone)]
pub struct Namespaces(Arc<Shared>);

struct Shared {
    default: Served,
    logins: Arc<Logins>,
    others: RwLock<BTreeMap<Name, Served>>,
    /// Whoever has this has taken the changed accounts, and is reviewing them.
    reviewing: tokio::sync::Mutex<()>,
}

impl Namespaces {
    pub fn new(default: Served) -> Self {
        let logins = default.namespace.logins().clone();
        Self(Arc::new(Shared { default, logins, others: RwLock::default(), reviewing: tokio::sync::Mutex::default() }))
    }

    /// It takes no clients until it is given to [`Self::add`].
    pub fn create(&self, setup: Setup) -> io::Result<Namespace> {
        Namespace::with_logins(setup, self.0.logins.clone())
    }

    pub fn add(&self, served: Served) {
        self.0.others.write().insert(served.namespace.name().clone(), served);
    }

    pub fn remove(&self, name: &str) {
        self.0.others.write().remove(name);
    }

    pub fn default(&self) -> &Served {
        &self.0.default
    }

    pub fn get(&self, name: &str) -> Option<Served> {
        if name == DEFAULT_NAMESPACE { Some(self.0.default.clone()) } else { self.0.others.read().get(name).cloned() }
    }

    pub fn has_others(&self) -> bool {
        !self.0.others.read().is_empty()
    }

    /// The default comes first, and the others by name.
    pub fn all(&self) -> Vec<Served> {
        std::iter::once(&self.0.default).chain(self.0.others.read().values()).cloned().collect()
    }

    /// `settings` and `limits` are the default namespace's.
    pub fn configure_logins(&self, settings: &Settings, limits: &Limits, auth: &AuthConfig) {
        self.0.logins.configure(settings.access.clone(), auth, limits.failed_logins);
    }

    /// Returns once each core on this node has applied the changes to stored users and roles so far.
    pub async fn review_accounts(&self) {
        let _one_at_a_time = self.0.reviewing.lock().await;
        let users = self.0.logins.changes.take();
        let shards: Vec<_> = self.0.others.read().values().map(|served| served.namespace.shard()).collect();
        for shard in shards.iter().filter(|shard| shard.is_leading()) {
            for user in &users {
                // The next core reads the accounts afresh.
                let Ok(review) = shard.admin(ReviewUser { user: user.clone() }).await else { break };
                let _ = shard.finish_review(review).await;
            }
        }
    }

    /// It runs until it is dropped.
    pub async fn follow_accounts(self) {
        loop {
            self.0.logins.changes.until_some().await;
            self.review_accounts().await;
        }
    }
}
