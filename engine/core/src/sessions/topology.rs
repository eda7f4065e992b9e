//! From each request about exchanges, queues and bindings to the part that carries it out.

use smol_str::format_smolstr;

use super::SessionManager;
use crate::context::{Notice, QueueRef};
use crate::model::view::DeclaredBy;
use crate::model::{
    BindTarget, Binding, BindingId, ClientId, ExchangeId, Name, QueueKind, Refusal, Settings, TopologyReply,
    TopologyRequest,
};
use crate::routing::Destination;

impl SessionManager<'_> {
    pub fn handle_topology(
        &mut self,
        client: ClientId,
        mut request: TopologyRequest,
    ) -> Result<TopologyReply, Refusal> {
        let is_named_here = matches!(&request, TopologyRequest::DeclareQueue(name, _) if name.is_empty());
        let exists = match &mut request {
            TopologyRequest::DeclareQueue(name, _) if is_named_here => {
                *name = format_smolstr!("amq.gen-{}", self.cx.journal.next_seq().0);
                false
            }
            TopologyRequest::DeclareQueue(name, terms) => self.is_settled(name, terms),
            TopologyRequest::DeclareExchange(name, _) => self.router.exchanges.find(name).is_ok(),
            _ => false,
        };
        self.clients[client].permissions().check_topology(&request, exists)?;
        // Another client may have declared the same a moment ago, and the answer says that it is safe.
        if exists || matches!(request, TopologyRequest::Bind(_)) {
            self.cx.journal.request_commit();
        }
        match request {
            TopologyRequest::DeclareExchange(name, terms) => {
                self.router.exchanges.declare(self.cx, name, terms)?;
            }
            TopologyRequest::FindExchange(name) => {
                self.router.exchanges.find(&name)?;
            }
            TopologyRequest::DeleteExchange { name, if_unused } => {
                self.router.exchanges.delete(self.cx, &name, if_unused)?;
            }
            TopologyRequest::DeclareQueue(name, terms) => {
                if name.starts_with("amq.") && !is_named_here && self.queues.find_named(&name).is_none() {
                    return Err(Refusal::Forbidden(format_smolstr!(
                        "the queue {name:?}, because amq. is the broker's own prefix"
                    )));
                }
                let queue = self.declare_queue(client, name, terms)?;
                self.note_use(queue);
                return Ok(self.describe_queue(queue));
            }
            TopologyRequest::FindQueue(name) => {
                let queue = self.find_queue(client, &name)?;
                self.note_use(queue);
                return Ok(self.describe_queue(queue));
            }
            TopologyRequest::DeleteQueue { name, if_unused, if_empty } => {
                return self.delete_on_request(client, name, if_unused, if_empty);
            }
            TopologyRequest::Purge(mut sweep) => {
                let queue = self.find_consumable(client, &sweep.queue)?;
                sweep.up_to.get_or_insert(self.cx.journal.last_seq());
                self.cx.slice.begin();
                let is_done = self.queues.purge(self.cx, queue, &mut sweep);
                self.cx.journal.request_commit();
                return Ok(TopologyReply::Purged { sweep, is_done });
            }
            TopologyRequest::Bind(binding) => {
                self.add_binding(Some(client), binding, false)?;
            }
            TopologyRequest::Unbind(binding) => self.remove_binding(client, binding)?,
            TopologyRequest::Cancel(link) => {
                let consumer = self.clients[client].consumers_of(link).next();
                if let Some(queue) = consumer.and_then(|consumer| self.queues.cancel(consumer)) {
                    self.subscriber_left(queue);
                }
            }
        }
        Ok(TopologyReply::Done)
    }

    fn find_queue(&self, client: ClientId, name: &Name) -> Result<QueueRef, Refusal> {
        let queue = self.queues.find_named(name).ok_or_else(|| Refusal::NotFound(name.clone()))?;
        self.check_is_not_locked(client, queue)?;
        Ok(queue)
    }

    /// A temporary queue is its maker's alone.
    fn find_consumable(&self, client: ClientId, name: &Name) -> Result<QueueRef, Refusal> {
        let queue = self.find_queue(client, name)?;
        if let QueueKind::Temporary(_) = self.queues[queue].kind() {
            Err(Refusal::Locked(name.clone()))
        } else {
            Ok(queue)
        }
    }

    fn describe_queue(&self, queue: QueueRef) -> TopologyReply {
        let queue = &self.queues[queue];
        TopologyReply::Queue { name: queue.name(), waiting: queue.waiting(), consumers: queue.subscribers() }
    }

    fn delete_on_request(
        &mut self,
        client: ClientId,
        name: Name,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<TopologyReply, Refusal> {
        let queue_ref = match self.find_consumable(client, &name) {
            Err(Refusal::NotFound(_)) => return Ok(TopologyReply::Queue { name, waiting: 0, consumers: 0 }),
            found => found?,
        };
        let queue = &self.queues[queue_ref];
        let obstacle = match queue.declared_by() {
            DeclaredBy::File => "is declared in the configuration file",
            _ if if_empty && queue.waiting() > 0 => "is not empty",
            _ if if_unused && queue.subscribers() > 0 => "is in use",
            _ => {
                let reply = self.describe_queue(queue_ref);
                self.delete_queue(queue_ref);
                return Ok(reply);
            }
        };
        Err(Refusal::Precondition(format_smolstr!("queue '{name}' {obstacle}")))
    }

    /// An operator is no `client`, and may bind an exclusive queue too.
    fn ends_of(&self, client: Option<ClientId>, binding: &Binding) -> Result<(ExchangeId, Destination), Refusal> {
        let exchanges = &self.router.exchanges;
        if let BindTarget::Exchange(name) = &binding.destination
            && name.is_empty()
        {
            exchanges.find(name)?;
        }
        let source = exchanges.find(&binding.source)?;
        let destination = match (&binding.destination, client) {
            (BindTarget::Exchange(name), _) => BindTarget::Exchange(exchanges.find(name)?),
            (BindTarget::Queue(name), Some(client)) => BindTarget::Queue(self.find_consumable(client, name)?),
            (BindTarget::Queue(name), None) => {
                BindTarget::Queue(self.queues.find_named(name).ok_or_else(|| Refusal::NotFound(name.clone()))?)
            }
        };
        Ok((source, destination))
    }

    pub fn add_binding(
        &mut self,
        client: Option<ClientId>,
        binding: Binding,
        is_from_file: bool,
    ) -> Result<BindingId, Refusal> {
        let ends = self.ends_of(client, &binding)?;
        // Otherwise a restart would lead an older message along the new binding.
        match ends.1 {
            BindTarget::Queue(queue) => self.router.catch_up_with_fan_out(self.cx, self.clients, self.queues, queue),
            BindTarget::Exchange(_) => self.router.finish_fan_out(self.cx, self.clients, self.queues),
        }
        self.router.exchanges.bind(self.cx, self.queues, ends, binding, is_from_file)
    }

    fn remove_binding(&mut self, client: ClientId, binding: Binding) -> Result<(), Refusal> {
        let ends = match self.ends_of(None, &binding) {
            Err(Refusal::NotFound(_) | Refusal::NoExchange(_)) => return Ok(()),
            ends => ends?,
        };
        let Some(id) = self.router.exchanges.find_binding(self.queues, ends, binding) else { return Ok(()) };
        if let BindTarget::Queue(queue) = ends.1 {
            self.check_is_not_locked(client, queue)?;
        }
        self.router.exchanges.delete_binding(self.cx, id).map(|_| ())
    }

    /// Takes back what the `earlier` file has declared and the present one does not.
    pub fn retire_topology_of(&mut self, earlier: &Settings) {
        let mut kept = hashbrown::HashMap::<_, Vec<_>>::new();
        let ends_and_key = |binding: &Binding| {
            let (BindTarget::Queue(to) | BindTarget::Exchange(to)) = &binding.destination;
            [binding.source.clone(), to.clone(), binding.key.clone()]
        };
        for binding in &self.queues.config().file().bindings {
            kept.entry(ends_and_key(binding)).or_default().push(binding);
        }
        let is_kept = |binding| kept.get(&ends_and_key(binding)).is_some_and(|alike| alike.contains(&binding));
        for binding in earlier.bindings.iter().filter(|binding| !is_kept(binding)) {
            if let Ok(ends) = self.ends_of(None, binding)
                && let Some(id) = self.router.exchanges.find_binding(self.queues, ends, binding.clone())
            {
                self.router.exchanges.delete_binding_of_file(self.cx, id);
            }
        }
        for (name, _) in &earlier.exchanges {
            self.router.exchanges.release_from_file(name);
        }
    }

    pub fn declare_topology_of_the_file(&mut self) {
        let file = self.queues.config().file();
        let (exchanges, bindings) = (file.exchanges.clone(), file.bindings.clone());
        for (name, terms) in exchanges {
            self.router.exchanges.declare_from_file(self.cx, name, terms);
        }
        for binding in bindings {
            let exchange = binding.source.clone();
            if let Err(refusal) = self.add_binding(None, binding, true) {
                self.cx.notices.push(Notice::Unbound { exchange, reason: refusal });
            }
        }
    }
}
