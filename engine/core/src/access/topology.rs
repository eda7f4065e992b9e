//! Who may declare, delete and bind queues and exchanges.

use super::Permissions;
use super::checks::forbidden;
use crate::model::{
    Address, BindTarget, Binding, ExchangeKey, Name, QueueArguments, Refusal, Rights, TEMPORARY_PREFIX, TOPIC_EXCHANGE,
    TopologyRequest, levels_of_binding_key,
};

const ANY_KEY: std::fmt::Arguments = format_args!("dead-lettering under any key: give x-dead-letter-routing-key");

fn exchange(name: &str) -> Result<Address, Refusal> {
    Ok(Address::Exchange(ExchangeKey::new(name, "")?))
}

fn describe(address: &Address) -> String {
    match address {
        Address::Exchange(route) => format!("exchange://{}", route.exchange()),
        Address::Queue(name) => format!("queue://{name}"),
        Address::Topic(_) => address.to_string(),
    }
}

fn require(is_allowed: bool, action: &str, address: &Address) -> Result<(), Refusal> {
    if is_allowed { Ok(()) } else { forbidden(format_args!("{action} {:?}", describe(address))) }
}

/// The narrowest topic filter that covers a binding key of `amq.topic`, in which `#` may stand anywhere.
fn covering_filter(key: &str) -> Name {
    let words = levels_of_binding_key(key);
    let levels: Vec<_> = words.iter().map(|word| if word == "*" { "+" } else { word.as_str() }).collect();
    levels[..levels.iter().position(|&level| level == "#").map_or(levels.len(), |rest| rest + 1)].join("/").into()
}

impl Permissions {
    /// To declare what `exists` takes only some right to it.
    pub fn check_topology(&self, request: &TopologyRequest, exists: bool) -> Result<(), Refusal> {
        let Some(rights) = self.rights() else { return Ok(()) };
        let declaring = |address: Address| require(rights.may_declare(&address), "declaring or deleting", &address);
        let using = |address: Address| require(rights.has_any_right_to(&address), "using", &address);
        match request {
            // Every client knows of the built-in ones, and topics have rights of their own.
            TopologyRequest::FindExchange(name) | TopologyRequest::DeclareExchange(name, _)
                if name.starts_with("amq.") =>
            {
                Ok(())
            }
            TopologyRequest::DeclareExchange(name, terms) if !exists => {
                declaring(exchange(name)?)?;
                terms.alternate.as_ref().map_or(Ok(()), |alternate| self.check_send_to(&exchange(alternate)?))
            }
            TopologyRequest::FindExchange(name) | TopologyRequest::DeclareExchange(name, _) => using(exchange(name)?),
            TopologyRequest::DeleteExchange { name, .. } => declaring(exchange(name)?),
            TopologyRequest::DeclareQueue(name, terms) if !exists => {
                declaring(Address::Queue(name.clone()))?;
                self.check_dead_lettering(rights, name, &terms.arguments)
            }
            TopologyRequest::FindQueue(name) | TopologyRequest::DeclareQueue(name, _) => {
                using(Address::Queue(name.clone()))
            }
            TopologyRequest::DeleteQueue { name, .. } => declaring(Address::Queue(name.clone())),
            TopologyRequest::Purge(sweep) => {
                // A purge would also take the messages that the user may not see.
                let is_allowed = rights.may_receive_queue(&sweep.queue) && !rights.hides_some();
                require(is_allowed, "purging", &Address::Queue(sweep.queue.clone()))
            }
            TopologyRequest::Bind(binding) | TopologyRequest::Unbind(binding) => check_binding(rights, binding),
            TopologyRequest::Cancel(_) => Ok(()),
        }
    }

    /// Without a key of its own a dead letter keeps any that its sender has chosen, so the right must cover them all.
    fn check_dead_lettering(&self, rights: &Rights, queue: &Name, arguments: &QueueArguments) -> Result<(), Refusal> {
        let Some(exchange) = &arguments.dead_letter_exchange else { return Ok(()) };
        require(rights.may_receive_queue(queue), "dead-lettering from", &Address::Queue(queue.clone()))?;
        self.check_send_to(&match (exchange.as_str(), &arguments.dead_letter_routing_key) {
            ("", None) if rights.denies_some_queues() => return forbidden(ANY_KEY),
            (TOPIC_EXCHANGE, None) if rights.hides_some() => return forbidden(ANY_KEY),
            ("", None) => Address::Queue("*".into()),
            (TOPIC_EXCHANGE, None) => Address::Topic("#".into()),
            (exchange, key) => Address::of_exchange(exchange, key.as_deref().unwrap_or_default())?,
        })
    }
}

fn check_binding(rights: &Rights, binding: &Binding) -> Result<(), Refusal> {
    if binding.source == TOPIC_EXCHANGE {
        let filter = covering_filter(&binding.key);
        // A temporary topic is for its own connection alone.
        require(
            rights.may_receive_filter(&filter) && !filter.starts_with(TEMPORARY_PREFIX),
            "receiving from",
            &Address::Topic(filter),
        )?;
    } else {
        require(rights.may_bind_to(&binding.source), "receiving from", &exchange(&binding.source)?)?;
    }
    let destination = match &binding.destination {
        BindTarget::Queue(name) => Address::Queue(name.clone()),
        BindTarget::Exchange(name) => exchange(name)?,
    };
    require(rights.may_send_to(&destination) || rights.may_declare(&destination), "binding", &destination)
}
