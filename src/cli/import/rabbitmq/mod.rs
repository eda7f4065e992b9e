//! From RabbitMQ's definitions to a configuration.

mod definitions;
mod policies;
mod topology;
mod users;

use std::collections::HashSet;

use anyhow::{Result, ensure};
use lanemq_core::DEFAULT_NAMESPACE;
use lanemq_runtime::cluster::check_name;
use serde_json::json;

use super::output::Output;
pub use definitions::Definitions;
use definitions::Host;
use policies::Policies;

/// These keys of the file describe the broker that has written it.
const ABOUT_THE_BROKER: [&str; 9] = [
    "rabbit_version",
    "rabbitmq_version",
    "rabbitmq_definition_format",
    "product_name",
    "product_version",
    "original_cluster_name",
    "original_vhost_name",
    "explanation",
    "metadata",
];

/// Clients go on naming a virtual host as they do, so one that cannot keep its name is left out.
fn hosts<'a>(definitions: &'a Definitions, output: &mut Output) -> Vec<Host<'a>> {
    let (mut hosts, mut taken) = (vec![Host::ROOT], HashSet::from([DEFAULT_NAMESPACE.to_owned()]));
    for name in definitions.other_virtual_hosts() {
        let namespace = name.strip_prefix('/').unwrap_or(name);
        let what = format!("virtual host {name:?}, and all that is in it");
        match check_name(namespace) {
            Err(rule) => output.leave_out(what, format_args!("for a namespace, {rule}")),
            Ok(()) if !taken.insert(namespace.to_lowercase()) => {
                output.leave_out(what, "another namespace has its name")
            }
            Ok(()) => {
                output.add("namespaces", &json!({ "name": namespace }));
                hosts.push(Host { name, namespace: Some(namespace) });
            }
        }
    }
    hosts
}

pub fn convert(definitions: &Definitions) -> Result<Output> {
    ensure!(
        definitions.is_recognized(),
        "the file has no queues, exchanges or users: write it with rabbitmqctl export_definitions"
    );
    let mut output = Output::default();
    let hosts = hosts(definitions, &mut output);
    for &host in &hosts {
        output.in_namespace(host.namespace, |output| {
            let policies = Policies::new(host.own(&definitions.policies), output);
            topology::convert(definitions, host, &policies, output);
        });
    }
    users::convert(definitions, &hosts, &mut output);
    // Their values are not shown, because they may hold passwords.
    for parameter in &definitions.parameters {
        let why = if parameter.component.contains("shovel") || parameter.component.contains("federation") {
            "write a [[bridges]] entry"
        } else if parameter.component == "vhost-limits" {
            "set limits.connections and limits.queues under [[namespaces]]"
        } else {
            "lanemq does not have it"
        };
        output.leave_out(format_args!("{} {:?}", parameter.component, parameter.name), why);
    }
    for parameter in definitions.global_parameters.iter().filter(|each| !each.name.starts_with("internal_")) {
        output.leave_out(format_args!("global parameter {:?}", parameter.name), "lanemq does not have it");
    }
    for key in definitions.others.keys().filter(|key| !ABOUT_THE_BROKER.contains(&key.as_str())) {
        output.leave_out(format_args!("the section {key:?}"), "lanemq does not know it");
    }
    Ok(output)
}
