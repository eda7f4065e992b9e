//! The bridges that run, which follow the configuration.

use std::sync::Arc;

use lanemq_core::Name;
use lanemq_runtime::{Namespaces, Reloaded, bridges};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{Bridge, outbound, publish_state};
use crate::config::BridgeConfig;

struct Started {
    config: BridgeConfig,
    status: Arc<Mutex<bridges::Bridge>>,
    /// Dropping it ends the bridge.
    task: JoinSet<()>,
}

#[derive(Default)]
pub(crate) struct Bridges(Vec<Started>);

impl Bridges {
    pub fn statuses(&self) -> Vec<(Name, Arc<Mutex<bridges::Bridge>>)> {
        self.0.iter().map(|bridge| (bridge.config.namespace.clone(), bridge.status.clone())).collect()
    }

    /// A bridge whose entry is the same goes on, and any other starts afresh.
    pub async fn apply(&mut self, configs: &[BridgeConfig], namespaces: &Namespaces, report: &mut Reloaded) {
        let mut earlier = std::mem::take(&mut self.0);
        for mut ended in earlier.extract_if(.., |bridge| !configs.contains(&bridge.config)).collect::<Vec<_>>() {
            ended.task.shutdown().await;
            let Some(served) = namespaces.get(&ended.config.namespace) else { continue };
            publish_state(&ended.config, &served.namespace.shard(), "0").await;
            let is_same = |config: &&BridgeConfig| {
                (&config.name, &config.namespace) == (&ended.config.name, &ended.config.namespace)
            };
            let successor = configs.iter().find(is_same);
            let kept = successor.map(outbound::subscriptions_of).unwrap_or_default();
            for name in outbound::subscriptions_of(&ended.config).iter().filter(|name| !kept.contains(name)) {
                let queue = format!("$subscription/{}/{name}", outbound::SCOPE);
                report.pending.push(format!("{queue:?} goes on collecting messages until you delete it"));
            }
        }
        for config in configs {
            let Some(served) = namespaces.get(&config.namespace) else { continue };
            self.0.push(match earlier.iter().position(|bridge| bridge.config == *config) {
                Some(index) => earlier.swap_remove(index),
                None => {
                    let bridge = Bridge::new(config.clone());
                    let (status, mut task) = (bridge.status.clone(), JoinSet::new());
                    task.spawn(bridge.run(served.namespace));
                    Started { config: config.clone(), status, task }
                }
            });
        }
    }

    pub async fn stop(&mut self) {
        for bridge in &mut self.0 {
            bridge.task.shutdown().await;
        }
    }
}
