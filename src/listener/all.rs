//! The listeners that run, which follow the configuration.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use lanemq_runtime::{Reloaded, SocketKind};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::tcp::{Listener, Terms, open_socket};
use super::udp::UdpListener;
use super::{Acceptor, IdleConnections, Listening};
use crate::Error;
use crate::config::ListenerConfig;
use crate::tls::Tls;

struct Started {
    config: ListenerConfig,
    /// It has the real port, where the configuration said 0.
    address: SocketAddr,
    /// A UDP listener has none.
    tcp: Option<Arc<Listener>>,
    /// Dropping them closes the socket, and leaves the connections open.
    tasks: JoinSet<()>,
}

enum Socket {
    Tcp(TcpListener),
    Udp(UdpListener),
}

/// Says what is to be done for one entry of a new configuration.
enum Step {
    Keep(usize, Option<Terms>),
    Start(Box<Socket>, SocketAddr, Option<Terms>),
}

/// Holds all that a change of listeners needs and that could have failed.
pub(crate) struct Prepared(Vec<(ListenerConfig, Step)>);

pub(crate) struct Listeners {
    acceptor: Arc<Acceptor>,
    idle: IdleConnections,
    started: Vec<Started>,
}

fn bind(config: &ListenerConfig, address: SocketAddr) -> Result<(Socket, SocketAddr), Error> {
    let bound = || -> io::Result<_> {
        if let SocketKind::Udp { put_datagram } = config.service.protocol.socket {
            let listener = UdpListener::bind(config, address, put_datagram)?;
            let address = listener.address;
            return Ok((Socket::Udp(listener), address));
        }
        let socket = open_socket(address)?;
        let address = socket.local_addr()?;
        Ok((Socket::Tcp(socket), address))
    };
    bound().map_err(|error| {
        let protocol = config.service.protocol.name;
        Error(format!("cannot listen for {protocol} on {address}: {error}; free it, or set `bind` under [[listeners]]"))
    })
}

impl Started {
    fn listening(&self) -> Listening {
        Listening { scheme: self.config.service.protocol.scheme(self.config.tls.is_some()), address: self.address }
    }

    fn label(&self) -> String {
        format!("listener {}://{}", self.listening().scheme, self.address)
    }

    fn run(&mut self, socket: Socket, acceptor: &Arc<Acceptor>) {
        match (socket, &self.tcp) {
            (Socket::Udp(listener), _) => {
                self.tasks.spawn(listener.run(acceptor.clone()));
            }
            (Socket::Tcp(socket), Some(listener)) => {
                self.tasks.spawn(listener.clone().run(socket, acceptor.clone()));
                self.tasks.spawn(listener.clone().follow_tls_files());
            }
            (Socket::Tcp(_), None) => {}
        }
    }
}

impl Listeners {
    pub fn new(acceptor: Arc<Acceptor>, idle: IdleConnections) -> Self {
        Self { acceptor, idle, started: Vec::new() }
    }

    pub fn listening(&self) -> Vec<Listening> {
        self.started.iter().map(Started::listening).collect()
    }

    pub fn tls(&self) -> Vec<Arc<Tls>> {
        self.started.iter().filter_map(|started| started.tcp.as_ref()?.tls()).collect()
    }

    /// Says for each entry which running listener keeps its socket for it. With port 0, several may have the same `bind`.
    fn pair(&self, configs: &[ListenerConfig]) -> Vec<Option<usize>> {
        let has_same_socket = |a: &ListenerConfig, b: &ListenerConfig| {
            a.bind == b.bind && a.service.protocol == b.service.protocol && !a.service.protocol.is_udp()
        };
        let mut pairs = vec![None; configs.len()];
        for fits in [ListenerConfig::eq, has_same_socket] {
            for (at, config) in configs.iter().enumerate() {
                let is_free_and_fits =
                    |index: &usize| !pairs.contains(&Some(*index)) && fits(&self.started[*index].config, config);
                pairs[at] = pairs[at].or_else(|| (0..self.started.len()).find(is_free_and_fits));
            }
        }
        pairs
    }

    /// Opens the new sockets, and ends the listeners that have no entry any more. After an error all is as before.
    pub async fn prepare(
        &mut self,
        configs: &[ListenerConfig],
        is_open_by_default: bool,
        report: &mut Reloaded,
    ) -> Result<Prepared, Error> {
        let load = |config: &ListenerConfig| {
            (!config.service.protocol.is_udp()).then(|| Terms::load(config, is_open_by_default)).transpose()
        };
        let all_terms = configs.iter().map(load).collect::<Result<Vec<_>, _>>()?;
        let pairs = self.pair(configs);
        let removed: Vec<_> = (0..self.started.len()).filter(|index| !pairs.contains(&Some(*index))).collect();
        // A new listener may need the port of one that goes.
        for &index in &removed {
            self.started[index].tasks.shutdown().await;
        }
        let steps = configs.iter().zip(pairs).zip(all_terms).map(|((config, pair), terms)| {
            let step = match pair {
                Some(index) => Step::Keep(index, terms),
                None => {
                    bind(config, config.bind).map(|(socket, address)| Step::Start(Box::new(socket), address, terms))?
                }
            };
            Ok((config.clone(), step))
        });
        let steps: Result<Vec<_>, Error> = steps.collect();
        for index in removed {
            let started = &mut self.started[index];
            if steps.is_ok() {
                report.changed.push(format!("removed {}", started.label()));
                report.disconnected += started.tcp.as_ref().map_or(0, |listener| listener.end_all());
            } else {
                match bind(&started.config, started.address) {
                    Ok((socket, _)) => started.run(socket, &self.acceptor),
                    Err(error) => tracing::error!("a listener is lost: {error}"),
                }
            }
        }
        steps.map(Prepared)
    }

    /// Call it once the users are in force, so that a new listener lets nobody in on the old terms.
    pub fn commit(&mut self, Prepared(steps): Prepared, report: &mut Reloaded) {
        let mut earlier: Vec<_> = self.started.drain(..).map(Some).collect();
        for (config, step) in steps {
            match step {
                Step::Keep(index, terms) => {
                    let Some(mut started) = earlier[index].take() else { continue };
                    if let Some((listener, terms)) = started.tcp.as_ref().zip(terms) {
                        report.disconnected += listener.set_terms(terms);
                    }
                    if std::mem::replace(&mut started.config, config) != started.config {
                        report.changed.push(format!("changed {}", started.label()));
                    }
                    self.started.push(started);
                }
                Step::Start(socket, address, terms) => {
                    let tcp = terms.map(|terms| Arc::new(Listener::new(terms, self.idle.clone())));
                    let mut started = Started { config, address, tcp, tasks: JoinSet::new() };
                    started.run(*socket, &self.acceptor);
                    report.changed.push(format!("added {}", started.label()));
                    self.started.push(started);
                }
            }
        }
    }

    /// The connections stay open, so that they can be told why they end.
    pub async fn stop(&mut self) {
        for started in &mut self.started {
            started.tasks.shutdown().await;
        }
    }
}
