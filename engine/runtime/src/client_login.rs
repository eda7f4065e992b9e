//! One connection's way in: the check of who it is, and the choice of its namespace.

use std::task::{Context, Poll, ready};

use lanemq_core::{DEFAULT_NAMESPACE, Identity, LoginError, Name};

use crate::cluster::BoxFuture;
use crate::shard_handle::NO_LEADER_TO_ASK;
use crate::{Admitted, Credentials, NamedNamespace, Namespaces, Peer, ShardHandle};

pub(crate) struct ClientLogin {
    namespaces: Namespaces,
    step: Option<Box<Step>>,
}

enum Step {
    Checking(BoxFuture<Result<Option<Admitted>, LoginError>>),
    /// The core has yet to say whether it takes one more connection of this user.
    Admitting(Option<Name>, Option<Admitted>),
    /// It is in, and may still name another namespace.
    Admitted(Admitted),
}

/// The client is to log in to this core.
pub(crate) struct Entry {
    pub identity: Identity,
    pub shard: ShardHandle,
}

impl ClientLogin {
    pub fn new(namespaces: Namespaces) -> Self {
        Self { namespaces, step: None }
    }

    /// `client` is the id that the client has given itself, or else empty.
    pub fn begin(&mut self, peer: Peer, client: Name, credentials: Credentials) {
        let namespaces = self.namespaces.clone();
        self.step = Some(Box::new(Step::Checking(Box::pin(async move {
            let admitted = namespaces.default().namespace.shard().log_in(&peer, &client, credentials).await?;
            if let Some(Admitted { identity, reach, .. }) = &admitted
                && let Some(home) = namespaces.get(&reach.home)
            {
                home.namespace.shard().wait_to_take_over(&peer, &identity.user, &client).await?;
            }
            Ok(admitted)
        }))));
    }

    /// The client waits for the broker meanwhile.
    pub fn is_under_way(&self) -> bool {
        matches!(self.step.as_deref(), Some(Step::Checking(_) | Step::Admitting(..)))
    }

    pub fn poll_check(
        &mut self,
        context: &mut Context,
        peer: &Peer,
        at: &ShardHandle,
    ) -> Poll<Result<Entry, LoginError>> {
        let Some(Step::Checking(checking)) = self.step.as_deref_mut() else { return Poll::Pending };
        let checked = ready!(checking.as_mut().poll(context));
        self.step = None;
        Poll::Ready(match checked? {
            Some(admitted) => self.enter(&admitted.reach.home.clone(), admitted, peer),
            // It has been stopped for good, and is told at its first request, because not every login can give a reason.
            None if at.namespace_name() == DEFAULT_NAMESPACE => {
                self.step = Some(Box::new(Step::Admitting(None, None)));
                Ok(Entry { identity: Identity::default(), shard: at.clone() })
            }
            None => Err(NO_LEADER_TO_ASK),
        })
    }

    /// Returns `None` if the client stays where it is.
    pub fn name(&mut self, named: &NamedNamespace, peer: &Peer, at: &ShardHandle) -> Option<Result<Entry, LoginError>> {
        let Step::Admitted(admitted) = *self.step.take()? else { return None };
        let name = &named.name;
        let stays = name.is_empty()
            || name == at.namespace_name()
            || !(named.must_exist || self.namespaces.get(name).is_some());
        (!stays).then(|| self.enter(name, admitted, peer))
    }

    fn enter(&mut self, name: &str, admitted: Admitted, peer: &Peer) -> Result<Entry, LoginError> {
        let identity = admitted.identity.clone();
        let Some(served) = self.namespaces.get(name).filter(|_| admitted.reach.includes(name)) else {
            let (shard, error) = (self.namespaces.default().namespace.shard(), LoginError::NotInNamespace);
            shard.note_refused_login(peer, identity.user.as_ref(), error);
            return Err(error);
        };
        self.step = Some(Box::new(Step::Admitting(identity.user.clone(), Some(admitted))));
        Ok(Entry { identity, shard: served.namespace.shard() })
    }

    /// Returns the user, if the core's answer was awaited.
    pub fn finish(&mut self, may_name_namespace: bool) -> Option<Option<Name>> {
        let step = self.step.take_if(|step| matches!(**step, Step::Admitting(..)))?;
        let Step::Admitting(user, admitted) = *step else { return None };
        self.step = admitted.filter(|_| may_name_namespace).map(|admitted| Box::new(Step::Admitted(admitted)));
        Some(user)
    }

    /// The client can no longer name a namespace.
    pub fn settle(&mut self) {
        self.step.take_if(|step| matches!(**step, Step::Admitted(_)));
    }
}
