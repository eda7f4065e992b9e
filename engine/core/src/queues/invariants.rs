//! What must hold between queues, lanes, entries and consumers. The simulation checks it after every step.

use std::iter::successors;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use hashbrown::HashSet;

use super::state::{Entry, EntryFlags, EntryState, LaneStatus, ReadyLanes, Unsettled};
use super::{Queue, Queues};
use crate::clients::Clients;
use crate::context::{Context, EntryRef, Job, LaneRef, QueueRef, Timer, cost};
use crate::model::{Category, ConsumerRef, Envelope, MemoryUse, Priority, Time};

impl Queues {
    /// It goes through everything, and adds this part's memory, counted afresh, to `recount`.
    pub fn check_invariants(&self, cx: &Context, clients: &Clients, recount: &mut MemoryUse) -> Result<()> {
        for queue in self.queues.keys() {
            self.check_queue(cx, queue).with_context(|| format!("in the queue {:?}", self.queues[queue].name()))?;
        }
        for lane in self.lanes.keys() {
            self.check_lane(cx, lane).with_context(|| format!("in the lane {:?}", self.lanes[lane].group))?;
        }
        for consumer in self.consumers.keys() {
            let checked = self.check_consumer(cx, clients, consumer);
            checked.with_context(|| format!("in the consumer {}", self.consumers[consumer].name()))?;
        }
        let queues = || self.queues.keys().map(|queue| &self.queues[queue]);
        ensure!(cx.stats.messages as u64 == queues().map(|queue| queue.messages).sum::<u64>());
        ensure!(self.directory.len() == queues().filter(|queue| !queue.is_deleted()).count());
        let leaving = self.consumers.keys().filter(|&consumer| self.consumers[consumer].has_left).count();
        ensure!(leaving == queues().map(|queue| queue.leaving_consumers as usize).sum::<usize>());
        ensure!(self.delayed.len() as u64 == queues().map(|queue| queue.delayed).sum::<u64>());
        let idle = self.lanes.keys().filter(|&lane| self.lanes[lane].status == LaneStatus::Idle);
        ensure!(self.idle_lanes.len() == idle.count());
        let entries = self.entries.keys().map(|entry| &self.entries[entry]);
        ensure!(self.cache.len() == entries.filter(|entry| entry.is_stored() && entry.envelope.is_some()).count());
        recount[Category::Indexes] += self.attempts.check_invariants()?;
        ensure!(self.adopted.tags().all(|tag| self.unsettled(tag).is_some()), "an old tag has outlived its delivery");
        self.recount(recount);
        Ok(())
    }

    fn check_queue(&self, cx: &Context, queue_ref: QueueRef) -> Result<()> {
        let queue = &self.queues[queue_ref];
        let lanes = || queue.lane_slots.iter().map(|(_, &lane)| &self.lanes[lane]);
        let (mut by_priority, mut returned, mut dispatchable) = ([0; Priority::LEVELS], 0, 0);
        for entry_ref in lanes().flat_map(|lane| self.entries.walk_from(lane.entries.head)) {
            let entry = &self.entries[entry_ref];
            by_priority[entry.priority().index()] += 1;
            dispatchable += u32::from(entry.has(EntryFlags::DISPATCHABLE));
            if entry.state == EntryState::Returned {
                ensure!(queue.returned.get(&(entry.priority(), entry.seq)) == Some(&entry_ref));
                returned += 1;
            }
        }
        ensure!(queue.by_priority == by_priority);
        ensure!(queue.dispatchable == dispatchable);
        ensure!(queue.returned.len() == returned);
        let with_entries = u64::from(by_priority.iter().sum::<u32>());
        let in_backlog = queue
            .backlog
            .as_ref()
            .map_or(0, |backlog| backlog.in_file() + backlog.read_ahead() + backlog.unstored().count() as u64);
        ensure!(queue.messages == with_entries + queue.delayed + in_backlog);
        ensure!(queue.in_flight == lanes().map(|lane| u64::from(lane.in_flight)).sum::<u64>());
        let unsettled = queue.consumers.iter().map(|&consumer| self.consumers[consumer].unsettled.len() as u64);
        let unowned = self.in_doubt.values().copied().chain(self.forwarded_entries());
        let unowned = unowned.filter(|&entry| self.lanes[self.entries[entry].lane].queue == queue_ref);
        ensure!(queue.in_flight == unsettled.sum::<u64>() + unowned.count() as u64);
        let entries =
            lanes().flat_map(|lane| self.entries.walk_from(lane.entries.head)).map(|entry| &self.entries[entry]);
        ensure!(
            queue.in_flight_bytes
                == entries.filter(|each| each.is_in_flight()).map(|each| u64::from(each.size)).sum::<u64>()
        );
        let subscribers =
            || queue.consumers.iter().map(|&each| &self.consumers[each]).filter(|each| each.is_subscriber);
        ensure!(queue.subscribers as usize == subscribers().count());
        let is_exclusive = queue.settings.single_active_consumer || subscribers().any(|each| each.rank.is_exclusive);
        let active = subscribers().filter(|each| !each.is_standby).count() as u32;
        ensure!(
            active == if is_exclusive { queue.subscribers.min(1) } else { queue.subscribers },
            "wrong consumers are active"
        );

        ensure!(queue.lane_slots.len() == queue.lanes.len() + queue.ungrouped.iter().flatten().count());
        let is_ready = |status| matches!(status, LaneStatus::Ready(_));
        let unowned_ready = lanes().filter(|lane| lane.is_grouped() && lane.owner.is_none() && is_ready(lane.status));
        self.check_ready_list(&queue.ready, None, unowned_ready.count())?;
        ensure!(queue.rotation.iter().all(|&each| self.consumers[each].owned_count >= queue.fewest_lanes));
        ensure!(!queue.needs_dispatch || self.to_dispatch.contains(&queue_ref), "its dispatch is not scheduled");
        ensure!(!queue.awaits_commit(cx) || self.queues_awaiting_commit.contains(&queue_ref));
        if let Some(expiries) = &queue.expiries {
            ensure!(self.expiring.contains(&(expiries.check_at, queue_ref)));
            ensure!(expiries.check_at <= expiries.earliest().max(cx.now), "a deadline would be missed");
        }
        Ok(())
    }

    fn check_ready_list(&self, list: &ReadyLanes, owner: Option<ConsumerRef>, expected: usize) -> Result<()> {
        let mut levels = 0;
        for lane in list.iter(&self.lanes).map(|lane| &self.lanes[lane]) {
            let LaneStatus::Ready(level) = lane.status else { anyhow::bail!("a lane in a ready list is not ready") };
            ensure!(lane.owner == owner, "a lane is in another's ready list");
            levels |= level.bit();
        }
        ensure!(list.levels() == levels);
        ensure!(list.len() as usize == expected && list.iter(&self.lanes).count() == expected);
        Ok(())
    }

    fn check_lane(&self, cx: &Context, lane_ref: LaneRef) -> Result<()> {
        let lane = &self.lanes[lane_ref];
        let queue = &self.queues[lane.queue];
        ensure!(queue.lane_slots.get(lane.slot as usize) == Some(&lane_ref));
        ensure!(!lane.is_nameless || lane.status == LaneStatus::Idle, "a lane without a name is in use");
        let entries = || self.entries.walk_from(lane.entries.head).map(|entry| &self.entries[entry]);
        ensure!(entries().all(|entry| entry.lane == lane_ref));
        ensure!(entries().map(|entry| self.replayed.first_seq(entry.seq)).is_sorted(), "its messages are out of order");
        ensure!(lane.in_flight as usize == entries().filter(|entry| entry.is_in_flight()).count());
        let waiting = || entries().filter(|entry| !entry.is_in_flight());
        ensure!(lane.waiting() == waiting().count() as u64);
        ensure!(lane.priority() == waiting().map(Entry::priority).max());
        ensure!(lane.enlisted <= lane.in_flight);
        ensure!(lane.is_parked == self.parked.contains_key(&lane_ref));
        ensure!(!lane.awaits_commit || self.lanes_awaiting_commit.contains(&lane_ref));
        let has_retry_timer =
            lane.retry_at == Time::NEVER || cx.timers.is_set(lane.retry_at, Timer::LaneRetry(lane_ref));
        ensure!(!lane.awaits_retry() || has_retry_timer, "its retry would never come");
        if lane.is_grouped() {
            let in_doubt = entries().filter(|entry| self.in_doubt.contains_key(&entry.seq)).count();
            ensure!(
                lane.in_flight as usize
                    == in_doubt + self.forwarded_entries().filter(|&each| self.entries[each].lane == lane_ref).count()
                    || lane.owner.is_some()
                    || self
                        .entries
                        .walk_from(lane.entries.head)
                        .any(|entry| self.is_adopted(entry) && lane.must_rewind),
                "a message is in flight without an owner"
            );
            ensure!(in_doubt == 0 || lane.status == LaneStatus::Blocked, "it could pass a prepared message");
        } else {
            ensure!(lane.owner.is_none());
        }
        let is_held = lane.is_held();
        match lane.status {
            LaneStatus::Idle => ensure!(lane.entries.head.is_none() && !lane.is_parked),
            LaneStatus::Ready(level) => {
                ensure!(lane.priority() == Some(level) && !lane.is_parked);
                ensure!(!is_held || !lane.is_grouped(), "a run would deliver from it although it is held back");
            }
            LaneStatus::Blocked => {
                let waits = is_held || lane.awaits_commit || lane.is_at_limit(queue.settings.group_in_flight);
                let has_next = lane.cursor.is_some_and(|next| self.entries[next].state == EntryState::Waiting);
                ensure!(waits || !has_next || queue.is_deleted(), "it is blocked without a reason");
            }
        }
        Ok(())
    }

    fn check_consumer(&self, cx: &Context, clients: &Clients, consumer_ref: ConsumerRef) -> Result<()> {
        let consumer = &self.consumers[consumer_ref];
        let queue = &self.queues[consumer.queue];
        ensure!(queue.consumers.contains(&consumer_ref) != consumer.has_left);
        if consumer.has_left {
            ensure!(consumer.unsettled.is_empty() && queue.leaving_consumers > 0);
            ensure!(cx.jobs.is_scheduled(Job::ReleaseLanes(consumer_ref)), "its queue would stay paused");
        } else {
            ensure!(clients[consumer.client].consumers_of(consumer.link).any(|part| part == consumer_ref));
            ensure!(consumer.is_in_rotation == queue.rotation.contains(&consumer_ref));
            let will_resume = self.paused_searches.contains(&consumer_ref) || self.cache.is_reading();
            ensure!(!consumer.is_suspended || will_resume, "its search would never go on");
            ensure!(consumer.is_woken == queue.woken.contains(&consumer_ref));
        }
        let owned =
            || successors(consumer.owned.head, |&lane| self.lanes[lane].owner_links.next).map(|lane| &self.lanes[lane]);
        ensure!(owned().all(|lane| lane.owner == Some(consumer_ref) && lane.queue == consumer.queue));
        ensure!(consumer.owned_count as usize == owned().count());
        let ready = owned().filter(|lane| matches!(lane.status, LaneStatus::Ready(_)));
        self.check_ready_list(&consumer.ready, Some(consumer_ref), ready.count())?;
        for unsettled in consumer.unsettled.values() {
            let entry = &self.entries[unsettled.entry];
            let lane = &self.lanes[entry.lane];
            ensure!(entry.is_in_flight());
            // After a failover its outcome may be on its way again, and the lane waits for that.
            let is_awaited = lane.must_rewind && self.is_adopted(unsettled.entry);
            let is_owner = !lane.is_grouped() || lane.owner == Some(consumer_ref);
            ensure!(is_owner || is_awaited, "it holds a message of another's lane");
        }
        ensure!(consumer.enlisted as usize == consumer.unsettled.values().filter(|each| each.is_enlisted).count());
        let is_watched =
            consumer.progress_timer.is_some_and(|time| cx.timers.is_set(time, Timer::Progress(consumer_ref)));
        ensure!(is_watched || consumer.unsettled.is_empty() || queue.policy.has_packet_ids(), "it could stall unseen");
        Ok(())
    }

    fn is_adopted(&self, entry: EntryRef) -> bool {
        self.adopted.tags().any(|tag| self.unsettled(tag).is_some_and(|unsettled| unsettled.entry == entry))
    }

    fn recount(&self, used: &mut MemoryUse) {
        let mut unstored: Vec<&Arc<Envelope>> = Vec::new();
        for entry in self.entries.keys().map(|entry| &self.entries[entry]) {
            used[Category::Indexes] += Entry::BYTES;
            match &entry.envelope {
                Some(envelope) if entry.is_stored() => used[Category::Cache] += cost::envelope(envelope),
                envelope => unstored.extend(envelope),
            }
        }
        for delayed in self.delayed.values() {
            used[Category::Indexes] += cost::placement(&delayed.placement);
            unstored.extend(&delayed.unstored);
        }
        for queue in self.queues.keys().map(|queue| &self.queues[queue]) {
            let (category, bytes) = Queue::memory_cost(&queue.kind);
            used[category] += bytes + queue.terms_cost();
            used[Category::Indexes] += queue.expiries.as_ref().map_or(0, |expiries| expiries.bytes());
            if let Some(backlog) = &queue.backlog {
                used[Category::Indexes] += backlog.recount();
                unstored.extend(backlog.unstored().map(|(_, envelope)| envelope));
            }
        }
        let mut counted = HashSet::new();
        unstored.retain(|envelope| counted.insert(Arc::as_ptr(envelope)));
        used[Category::Bodies] += unstored.into_iter().map(|envelope| cost::envelope(envelope)).sum::<u64>();
        for lane in self.lanes.keys().map(|lane| &self.lanes[lane]) {
            let category = if lane.status == LaneStatus::Idle { Category::IdleLanes } else { Category::Lanes };
            used[category] += lane.memory_cost();
        }
        for ids in self.subscription_ids.values().flatten() {
            used[Category::Indexes] += cost::subscription_ids(ids);
        }
        for consumer in self.consumers.keys().map(|consumer| &self.consumers[consumer]) {
            used[Category::Consumers] += consumer.memory_cost();
            used[Category::Indexes] += consumer.unsettled.len() as u64 * Unsettled::BYTES;
        }
        used[Category::DedupIds] += self.dedup_ids.recount();
    }
}
