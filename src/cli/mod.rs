//! The commands, one to a file.

mod accounts;
mod api;
mod backup;
mod backup_file;
mod bench;
mod certs;
mod clients;
mod cluster;
mod demo;
mod discover;
mod exchanges;
mod import;
mod lists;
mod log;
mod messages;
mod passwd;
mod progress;
mod queue_actions;
mod receive;
mod reload;
mod send;
mod serve;
mod settings;
mod table;
pub mod terminal;
mod top;
mod trace;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use lanemq_core::AccountKind;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A message broker for MQTT, AMQP, OpenWire, STOMP and plain TCP, with group-affine, priority-ordered dispatch.
///
/// With no command it runs the broker.
#[derive(Parser)]
#[command(name = "lanemq", version, args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Serve,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(serve::AsCommand),
    /// Check a configuration as `serve` would, without opening a port
    Check(serve::AsCommand),
    /// Show the broker's main job in one process, and verify it
    Demo,
    /// Send a message, or one for each line of standard input
    Send(send::Send),
    /// Print messages as they come
    Receive(receive::Receive),
    /// List the namespaces of a running broker in which the user has rights
    Namespaces(lists::Output),
    /// Watch a running broker's queues and rates
    Top(top::Top),
    /// List the queues of a running broker
    Queues(lists::List),
    /// List the lanes of a queue, with what each waits for
    Groups(lists::Groups),
    /// List the consumers of a queue, with how fast each works
    Consumers(lists::Consumers),
    /// Find messages in a queue without taking them, or move them to another
    Messages(messages::Messages),
    /// Show, delete, move or replay one message
    Message(messages::Message),
    /// Create a queue
    Create(settings::Settings),
    /// Show a queue's settings, or change some
    Settings(settings::Settings),
    /// Stop the deliveries of a queue, or park one lane
    Pause(queue_actions::QueueOrLane),
    /// Let a paused queue or a parked lane go on
    Resume(queue_actions::QueueOrLane),
    /// Return dead letters to the queues that they came from
    Replay(queue_actions::QueueOrLane),
    /// Move a lane's waiting messages to the dead-letter queue
    DeadLetter(queue_actions::DeadLetter),
    /// Even out a queue's lanes among its consumers, or give one lane to another
    Rebalance(queue_actions::Rebalance),
    /// Drop all messages that wait in a queue
    Purge(queue_actions::Destructive),
    /// Delete a queue with its messages
    Delete(queue_actions::Destructive),
    /// List the connections, or end one
    Clients(clients::Clients),
    /// List the MQTT sessions or what waits in one, or end one
    Sessions(clients::Sessions),
    /// List every topic filter, and what it feeds
    Subscriptions(lists::List),
    /// List the retained messages, or clear one
    Retained(clients::Retained),
    /// List the prepared XA branches, or decide one
    Transactions(clients::Transactions),
    /// List the exchanges, or add or delete one
    Exchanges(exchanges::Exchanges),
    /// List the bindings, or add or delete one
    Bindings(exchanges::Bindings),
    /// Follow messages from their arrival to their settlement
    Trace(trace::Trace),
    /// List the users of a running broker, or change those that it stores
    Users(Box<accounts::Accounts>),
    /// List the roles of a running broker, or change those that it stores
    Roles(Box<accounts::Accounts>),
    /// Have a running broker read its configuration file again, and say what has changed
    Reload(reload::Reload),
    /// Show a cluster, or change its members or its leader
    Cluster(cluster::Cluster),
    /// List the bridges of a running broker, with their last errors
    Bridges(lists::Output),
    /// List the brokers that announce themselves on this network
    Discover(discover::Discover),
    /// Write a consistent copy of a running broker's data
    Backup(backup::Backup),
    /// Make a data directory from a backup
    Restore(backup::Restore),
    /// Print the configuration that matches another broker's
    #[command(subcommand)]
    Import(import::Import),
    /// Make a development CA, and certificates signed by it
    Certs(certs::Certs),
    /// Hash a password for the configuration
    Passwd,
    /// Put load on any MQTT or AMQP broker, and check for loss and order
    Bench(Box<bench::Bench>),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        // The usual soft limit of 1,024 is too few connections for a broker or its benchmark.
        let max = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: max, maximum: max });
        // The signal is handled, so that a write past a limit on file size fails with a cause instead of ending the process.
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default())?;
        let Some(command) = self.command else { return self.serve.run() };
        match command {
            Command::Serve(serve) => serve.serve.run(),
            Command::Check(check) => check.serve.check(),
            Command::Demo => on_one_thread(demo::run()),
            Command::Send(send) => on_one_thread(send.run()),
            Command::Receive(receive) => on_one_thread(receive.run()),
            Command::Namespaces(output) => on_one_thread(output.namespaces()),
            Command::Top(top) => on_one_thread(top.run()),
            Command::Queues(list) => on_one_thread(list.queues()),
            Command::Groups(groups) => on_one_thread(groups.run()),
            Command::Consumers(consumers) => on_one_thread(consumers.run()),
            Command::Messages(messages) => on_one_thread(messages.run()),
            Command::Message(message) => on_one_thread(message.run()),
            Command::Create(settings) => on_one_thread(settings.create()),
            Command::Settings(settings) => on_one_thread(settings.show_or_change()),
            Command::Pause(lanes) => on_one_thread(lanes.pause()),
            Command::Resume(lanes) => on_one_thread(lanes.resume()),
            Command::Replay(lanes) => on_one_thread(lanes.replay()),
            Command::DeadLetter(lane) => on_one_thread(lane.run()),
            Command::Rebalance(rebalance) => on_one_thread(rebalance.run()),
            Command::Purge(queue) => on_one_thread(queue.purge()),
            Command::Delete(queue) => on_one_thread(queue.delete()),
            Command::Clients(clients) => on_one_thread(clients.run()),
            Command::Sessions(sessions) => on_one_thread(sessions.run()),
            Command::Subscriptions(list) => on_one_thread(clients::subscriptions(list)),
            Command::Retained(retained) => on_one_thread(retained.run()),
            Command::Transactions(transactions) => on_one_thread(transactions.run()),
            Command::Exchanges(exchanges) => on_one_thread(exchanges.run()),
            Command::Bindings(bindings) => on_one_thread(bindings.run()),
            Command::Trace(trace) => on_one_thread(trace.run()),
            Command::Users(users) => on_one_thread(users.run(AccountKind::User)),
            Command::Roles(roles) => on_one_thread(roles.run(AccountKind::Role)),
            Command::Reload(reload) => on_one_thread(reload.run()),
            Command::Cluster(cluster) => on_one_thread(cluster.run()),
            Command::Bridges(output) => on_one_thread(output.bridges()),
            Command::Discover(discover) => on_one_thread(discover.run()),
            Command::Backup(backup) => on_one_thread(backup.run()),
            Command::Restore(restore) => restore.run(),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "lanemq", &mut script);
                terminal::print(script)?;
                Ok(())
            }
            Command::Import(import) => import.run(),
            Command::Certs(certs) => certs.run(),
            Command::Passwd => passwd::run(),
            Command::Bench(bench) => on_one_thread(bench.run()),
        }
    }
}

fn on_one_thread(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, command);
    // A read of standard input cannot be interrupted, so it is not waited for.
    runtime.shutdown_background();
    result
}
