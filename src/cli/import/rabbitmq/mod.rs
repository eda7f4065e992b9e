//! From RabbitMQ's definitions to a configuration.

mod definitions;
mod policies;
mod topology;
mod users;

use anyhow::{Result, ensure};

use super::output::Output;
pub use definitions::Definitions;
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

pub fn convert(definitions: &Definitions) -> Result<Output> {
    ensure!(
        definitions.is_recognized(),
        "the file has no queues, exchanges or users: write it with rabbitmqctl export_definitions"
    );
    let mut output = Output::default();
    for host in definitions.other_virtual_hosts() {
        output.leave_out(format_args!("virtual host {host:?}, and all that is in it"), "lanemq has only \"/\"");
    }
    let policies = Policies::new(&definitions.policies, &mut output);
    topology::convert(definitions, &policies, &mut output);
    users::convert(definitions, &mut output);
    // Their values are not shown, because they may hold passwords.
    for parameter in &definitions.parameters {
        let why = if parameter.component.contains("shovel") || parameter.component.contains("federation") {
            "write a [[bridges]] entry"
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
