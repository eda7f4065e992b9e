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
    Admitting(Option<Name>),
    /// No core has heard of it, because it has yet to say where it wants to go.
    Choosing(Admitted),
}

/// Says what follows the check of a login.
pub(crate) enum Checked {
    Enter(Entry),
    /// This user has to choose a namespace first.
    Choose(Option<Name>),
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

    pub fn is_done(&self) -> bool {
        self.step.is_none()
    }

    pub fn into_namespaces(self) -> Namespaces {
        self.namespaces
    }

    pub fn poll_check(
        &mut self,
        context: &mut Context,
        peer: &Peer,
        at: &ShardHandle,
        can_choose: bool,
    ) -> Poll<Result<Checked, LoginError>> {
        let Some(Step::Checking(checking)) = self.step.as_deref_mut() else { return Poll::Pending };
        let checked = ready!(checking.as_mut().poll(context));
        self.step = None;
        Poll::Ready(match checked? {
            Some(admitted) if can_choose && self.namespaces.has_others() => {
                let user = admitted.identity.user.clone();
                self.step = Some(Box::new(Step::Choosing(admitted)));
                Ok(Checked::Choose(user))
            }
            Some(admitted) => self.enter(&admitted.reach.home.clone(), admitted, peer).map(Checked::Enter),
            // It has been stopped for good, and is told at its first request, because not every login can give a reason.
            None if at.namespace_name() == DEFAULT_NAMESPACE => {
                self.step = Some(Box::new(Step::Admitting(None)));
                Ok(Checked::Enter(Entry { identity: Identity::default(), shard: at.clone() }))
            }
            None => Err(NO_LEADER_TO_ASK),
        })
    }

    /// Returns `None` if the client has had no choice, and stays where it is.
    pub fn choose(&mut self, named: &NamedNamespace, peer: &Peer) -> Result<Option<Entry>, LoginError> {
        let NamedNamespace { name, must_exist } = named;
        let is_named = !name.is_empty() && (*must_exist || self.namespaces.get(name).is_some());
        let Some(Step::Choosing(admitted)) = self.step.take().map(|step| *step) else {
            return if is_named && name != DEFAULT_NAMESPACE { Err(LoginError::NotInNamespace) } else { Ok(None) };
        };
        let name = if is_named { name.clone() } else { admitted.reach.home.clone() };
        self.enter(&name, admitted, peer).map(Some)
    }

    fn enter(&mut self, name: &str, admitted: Admitted, peer: &Peer) -> Result<Entry, LoginError> {
        let Admitted { identity, reach, .. } = admitted;
        let Some(served) = self.namespaces.get(name).filter(|_| reach.includes(name)) else {
            let (shard, error) = (self.namespaces.default().namespace.shard(), LoginError::NotInNamespace);
            shard.note_refused_login(peer, identity.user.as_ref(), error);
            return Err(error);
        };
        self.step = Some(Box::new(Step::Admitting(identity.user.clone())));
        Ok(Entry { identity, shard: served.namespace.shard() })
    }

    /// Returns the user, if the core's answer was awaited.
    pub fn finish(&mut self) -> Option<Option<Name>> {
        let step = self.step.take_if(|step| matches!(**step, Step::Admitting(_)))?;
        if let Step::Admitting(user) = *step { Some(user) } else { None }
    }
}
