//! Queues that are declared while the broker runs. Those of the configuration file are not touched.

use std::sync::Arc;

use super::{Core, Notice, OperatorError};
use crate::state::{EntryState, Mark, QueueRef};
use crate::view::DeclaredBy;
use crate::{Address, DeadLetter, Fact, Name, QueueKind, QueueSettings, Refusal, TEMPORARY_PREFIX, WhenFull};

/// Turning `drop-oldest` on sorts the waiting messages in one go.
const MOST_TO_SORT: u64 = 200_000;
const IN_THE_FILE: OperatorError =
    OperatorError::Conflict("the configuration file declares this queue: change it there");

impl Core {
    /// Creates a queue, or replaces its topics and settings. True if it is new. Its lanes need a
    /// [`SweepKind::Refresh`](super::SweepKind::Refresh) after this.
    pub fn declare(&mut self, name: &str, text: &str) -> Result<bool, OperatorError> {
        Address::queue(name).map_err(Refusal::from)?;
        if [TEMPORARY_PREFIX, "$share/", "$subscription/"].iter().any(|prefix| name.starts_with(prefix)) {
            return Err(OperatorError::Invalid("only an ordinary queue can be declared".into()));
        }
        let defaults = QueueSettings::clone(self.defaults_for(name));
        let (topics, settings) =
            (self.settings.read_declaration)(text, defaults.clone()).map_err(OperatorError::Invalid)?;
        self.check_dead_lettering(&defaults, &settings)?;
        topics.iter().try_for_each(|topic| self.check_depth(topic))?;

        let kind = QueueKind::Named(name.into());
        let is_new = !self.named.contains_key(&kind);
        let at = self.find_or_create(kind)?;
        let queue = &self.queues[at];
        if queue.declared_by == DeclaredBy::File {
            return Err(IN_THE_FILE);
        }
        if settings.when_full == WhenFull::DropOldest && queue.settings.when_full != WhenFull::DropOldest {
            self.list_arrivals(at)?;
        }
        self.journal.put(Fact::Declared(self.queues[at].id, text.into()));
        self.apply(at, topics, settings);
        Ok(is_new)
    }

    fn check_dead_lettering(&self, defaults: &QueueSettings, settings: &QueueSettings) -> Result<(), OperatorError> {
        let cause = match &settings.dead_letter {
            _ if defaults.dead_letter == DeadLetter::Never && *settings != settings.without_dead_lettering() => {
                "this is a dead-letter queue, and nothing is dead-lettered out of one: leave out those settings"
            }
            DeadLetter::Queue(to) if !self.settings.is_dead_letter_queue(to) => {
                "dead_letter: the name must end in .dlq, or be a dead-letter queue of the configuration file"
            }
            _ => return Ok(()),
        };
        Err(OperatorError::Invalid(cause.into()))
    }

    fn list_arrivals(&mut self, at: QueueRef) -> Result<(), OperatorError> {
        let queue = &self.queues[at];
        if queue.messages > MOST_TO_SORT {
            return Err(OperatorError::Conflict("drop-oldest can be turned on only with at most 200,000 messages"));
        }
        let in_lane = |lane| self.entries_from(self.lanes[lane].entries.head);
        let waiting = queue.slice(0, usize::MAX).0.flat_map(in_lane);
        let waiting = waiting.filter(|&entry| self.entries[entry].state != EntryState::InFlight);
        let mut marks: Vec<_> = waiting.map(|entry| Mark { seq: self.entries[entry].seq, entry }).collect();
        marks.sort_unstable();
        self.queues[at].arrivals = marks.into();
        Ok(())
    }

    fn apply(&mut self, at: QueueRef, topics: Vec<Name>, settings: QueueSettings) {
        let queue = &mut self.queues[at];
        (queue.settings, queue.declared_by) = (Arc::new(settings), DeclaredBy::Api);
        self.feed(at, topics);
        self.may_have_room = true;
    }

    /// For a start. `None` if the file has taken the queue over.
    pub(super) fn redeclare(&mut self, at: QueueRef, text: &str) -> Option<()> {
        let name = Some(&self.queues[at]).filter(|queue| queue.declared_by != DeclaredBy::File)?.name();
        let defaults = QueueSettings::clone(self.defaults_for(&name));
        let takes_dead_letters = defaults.dead_letter == DeadLetter::Never;
        match (self.settings.read_declaration)(text, defaults) {
            Ok((topics, settings)) if takes_dead_letters => self.apply(at, topics, settings.without_dead_lettering()),
            Ok((topics, settings)) => self.apply(at, topics, settings),
            Err(reason) => self.notices.push(Notice::Undeclared { queue: name, reason }),
        }
        Some(())
    }

    /// The topics that feed a queue, and the settings in force.
    pub fn declaration(&self, name: &str) -> Result<(Vec<Name>, Arc<QueueSettings>), OperatorError> {
        let queue = &self.queues[self.find_queue(name)?];
        let mut topics: Vec<_> = queue.subscriptions.keys().cloned().collect();
        topics.sort_unstable();
        Ok((topics, queue.settings.clone()))
    }

    pub(super) fn check_deletable(&self, at: QueueRef) -> Result<(), OperatorError> {
        match self.queues[at].kind {
            _ if self.queues[at].declared_by == DeclaredBy::File => Err(IN_THE_FILE),
            QueueKind::Named(_) | QueueKind::Subscription(_) => Ok(()),
            _ => Err(OperatorError::Conflict("a share or a temporary queue ends with its clients: purge it instead")),
        }
    }
}
