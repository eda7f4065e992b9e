//! Takes a connection through its login, and into its namespace.

use std::task::{Context, Poll};

use lanemq_core::{Command, Ending, LogIn, LoginError, Name, Rates};
use tokio::time::Instant;

use super::{Activity, Connection, connect};
use crate::client_login::{Checked, Entry};
use crate::rates::Throttle;
use crate::{Adapter, Transport};

impl<S: Transport, A: Adapter> Connection<S, A> {
    pub(super) fn poll_login(&mut self, context: &mut Context) -> bool {
        if let Some(credentials) = self.turn.login.take() {
            let client = if A::TAKES_OVER { self.adapter.sender().client.clone() } else { Name::default() };
            self.login.begin(self.peer.clone(), client, *credentials);
        }
        if let Some(named) = self.turn.namespace.take() {
            match self.login.choose(&named, &self.peer) {
                Ok(Some(entry)) => self.enter(entry, context),
                stays => self.finish_login(stays.map(|_| self.adapter.sender().user.clone())),
            }
            return true;
        }
        let Poll::Ready(checked) = self.login.poll_check(context, &self.peer, &self.shard, A::NAMES_NAMESPACE) else {
            return false;
        };
        match checked {
            Ok(Checked::Enter(entry)) => self.enter(entry, context),
            Ok(Checked::Choose(user)) => {
                self.turn.awaits_namespace = true;
                self.finish_login(Ok(user));
            }
            Err(error) => self.finish_login(Err(error)),
        }
        true
    }

    #[cold]
    fn enter(&mut self, Entry { identity, shard }: Entry, context: &Context) {
        if shard.namespace_name() != self.shard.namespace_name() {
            self.client.ending = Ending::Unseen;
            self.client = connect::<A>(&shard, &self.peer);
            *self.adapter.context_mut() = shard.context();
            self.turn.now = shard.now();
            self.shard = shard;
            // The new client has yet to be polled.
            context.waker().wake_by_ref();
        }
        let sender = self.adapter.sender();
        let client = A::TAKES_OVER.then(|| (sender.protocol, sender.client.clone()));
        self.turn.commands.push(Command::LogIn(Box::new(LogIn { identity, client })));
        // Without a core the client is told at its first request, when its protocol has a way to say why.
        if !self.client.is_served()
            && let Some(user) = self.login.finish()
        {
            self.finish_login(Ok(user));
        }
    }

    #[cold]
    pub(super) fn take_admission(&mut self, result: Result<Rates, LoginError>) {
        let admitting = self.login.finish();
        let user = admitting.clone().unwrap_or_else(|| self.adapter.sender().user.clone());
        let shard = &self.shard;
        if admitting.is_none() {
            shard.forgive_rate_usage(&user);
        }
        match result {
            Ok(rates) => self.throttle = shard.meter(user.clone(), rates).map(|meter| Box::new(Throttle::new(meter))),
            Err(error) => shard.note_refused_login(&self.peer, user.as_ref(), error),
        }
        if admitting.is_some() {
            self.finish_login(result.map(|_| user));
        }
    }

    fn finish_login(&mut self, result: Result<Option<Name>, LoginError>) {
        // The wait for a hash was not the client's time.
        self.read_at = Instant::now();
        self.activity = Activity::new(self.turn.now);
        self.is_timer_set = false;
        if result.is_ok() {
            self.stream.raise_limits();
        }
        self.adapter.logged_in(result, &mut self.turn);
    }
}
