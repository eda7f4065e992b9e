//! The commands, one to a file.

mod accounts;
mod api;
mod backup;
mod backup_file;
mod bench;
mod certs;
mod cluster;
mod demo;
mod discover;
mod import;
mod lists;
mod log;
mod passwd;
mod receive;
mod reload;
mod send;
mod serve;
mod table;
pub mod terminal;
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
    Serve(serve::Serve),
    /// Check a configuration as `serve` would, without opening a port
    Check(serve::Serve),
    /// Show the broker's main job in one process, and verify it
    Demo,
    /// Send a message, or one for each line of standard input
    Send(send::Send),
    /// Print messages as they come
    Receive(receive::Receive),
    /// List the namespaces of a running broker in which the user has rights
    Namespaces(lists::Namespaces),
    /// List the queues of a running broker
    Queues(lists::List),
    /// List the lanes of a queue, with what each waits for
    Groups(lists::Groups),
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
    Bridges(lists::Bridges),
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
        match self.command.unwrap_or(Command::Serve(self.serve)) {
            Command::Serve(serve) => serve.run(),
            Command::Check(serve) => serve.check(),
            Command::Demo => on_one_thread(demo::run()),
            Command::Send(send) => on_one_thread(send.run()),
            Command::Receive(receive) => on_one_thread(receive.run()),
            Command::Namespaces(namespaces) => on_one_thread(namespaces.run()),
            Command::Queues(list) => on_one_thread(list.queues()),
            Command::Groups(groups) => on_one_thread(groups.run()),
            Command::Trace(trace) => on_one_thread(trace.run()),
            Command::Users(users) => on_one_thread(users.run(AccountKind::User)),
            Command::Roles(roles) => on_one_thread(roles.run(AccountKind::Role)),
            Command::Reload(reload) => on_one_thread(reload.run()),
            Command::Cluster(cluster) => on_one_thread(cluster.run()),
            Command::Bridges(bridges) => on_one_thread(bridges.run()),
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
