//! Devices come and go while their users and the file change, and the broker crashes.

use std::collections::BTreeMap;
use std::sync::Arc;

use lanemq_core::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::rig::{Rig, seed_count, with_window};
use crate::sessions::log_in_as;

const TOPICS: [&str; 3] = ["a", "b", "c"];

/// The keys of a user are the topics that it may receive, a letter each.
fn read_account(_: AccountKind, keys: &str) -> Result<Account, String> {
    let receive =
        keys.chars().map(|topic| Pattern::new(&format!("topic://{topic}")).map_err(|error| error.to_string()));
    Ok(Account {
        grant: Arc::new(Grant { receive: receive.collect::<Result<_, _>>()?, ..Grant::default() }),
        ..Account::default()
    })
}

fn settings() -> Settings {
    let admin = Account { grant: Arc::new(Grant { admin: true, ..Grant::default() }), ..Account::default() };
    let access = Access { users: [("anonymous".into(), Arc::new(admin))].into(), read_account, ..Access::default() };
    let events =
        DeclaredQueue { name: "events".into(), topics: vec!["$events/#".into()], overrides: QueueOverrides::default() };
    Settings {
        access: Arc::new(access),
        queues: vec![events],
        queue_defaults: with_window(),
        lane_ramp: Span::ZERO,
        pack_interval: Span::ZERO,
        ..Settings::default()
    }
}

struct Fleet {
    rig: Rig,
    random: SmallRng,
    rights: BTreeMap<String, String>,
    /// Each device has the user of its own name. The flag says whether it has subscribed on this connection.
    online: BTreeMap<String, (ClientId, bool)>,
    arrivals: usize,
}

impl Fleet {
    fn connect(&mut self, name: &str) {
        let client = self.rig.connect();
        let open = OpenSession {
            link: LinkId(0),
            client: name.into(),
            clean: self.random.random(),
            ends_on_refusal: false,
            expiry: if self.random.random() { Span::ZERO } else { Span::FOREVER },
            will: None,
            window: 1000,
            terms: ConnectionTerms::default(),
        };
        self.rig.core.handle(client, log_in_as(name));
        if self.rig.events(client).iter().any(|event| matches!(event, Event::LoggedIn(Ok(_)))) {
            self.rig.core.handle(client, Command::OpenSession(Box::new(open)));
        }
        let is_in = self.rig.events(client).iter().any(|event| matches!(event, Event::SessionOpened(Ok(_))));
        assert_eq!(is_in, self.rights.contains_key(name));
        self.arrivals += usize::from(is_in);
        let ended =
            if is_in { self.online.insert(name.into(), (client, false)).map(|old| old.0) } else { Some(client) };
        if let Some(ended) = ended {
            self.disconnect(ended);
        }
    }

    fn disconnect(&mut self, client: ClientId) {
        self.rig.events(client);
        self.rig.core.disconnect(client, Ending::Lost);
    }

    fn subscribe(&mut self, name: &str) {
        let Some((client, has_subscribed)) = self.online.get_mut(name) else { return };
        let options = Box::new(SubscriptionOptions { qos: QoS::AtLeastOnce, ..SubscriptionOptions::default() });
        let subscribe =
            Command::Subscribe { filter: "#".into(), options, retained_if_new: false, retained_if_known: false };
        self.rig.core.handle(*client, subscribe);
        let is_granted = self.rig.events(*client).iter().any(|event| matches!(event, Event::Subscribed(Ok(()))));
        assert_eq!(is_granted, !self.rights[name].is_empty());
        *has_subscribed |= is_granted;
    }

    fn change_user(&mut self, name: &str) {
        let old = self.rights.remove(name);
        if old.is_some() && self.random.random_ratio(1, 4) {
            self.rig.delete_user(name);
        } else {
            let topics: String = TOPICS.into_iter().filter(|_| self.random.random()).collect();
            self.rig.put_user(name, &topics);
            self.rights.insert(name.into(), topics);
        }
        let Some(&(client, has_subscribed)) = self.online.get(name) else { return };
        let is_evicted = self.rig.events(client).iter().any(|event| matches!(event, Event::Evicted(_)));
        match self.rights.get(name).map(|new| old.unwrap_or_default().chars().all(|topic| new.contains(topic))) {
            Some(true) => assert!(!is_evicted, "{name} has lost nothing"),
            Some(false) if !has_subscribed => {}
            _ => assert!(is_evicted, "{name} was using what it has lost"),
        }
        if is_evicted {
            self.online.remove(name);
            self.disconnect(client);
        }
    }

    fn publish(&mut self, text: &str) {
        let topic = TOPICS[self.random.random_range(0..3)];
        let envelope = self.rig.envelope(&format!("topic://{topic}"), text, None, 4);
        self.rig.publish(envelope);
        for (name, &(client, has_subscribed)) in &self.online {
            let has_got_it = self.rig.deliveries_to(client).iter().any(|(_, body)| body == text);
            let may_receive = self.rights[name].contains(topic);
            assert!(has_got_it == may_receive || (!has_got_it && !has_subscribed), "{name} and {topic}");
        }
    }

    fn change_file(&mut self) {
        let (max_deliveries, has_queue) = (self.random.random_range(1..9), self.random.random());
        let memory = self.random.random_range(8..64) << 20;
        self.rig.reconfigure(|settings| {
            settings.queue_defaults.max_deliveries = max_deliveries;
            settings.limits.memory = memory;
            settings.queues.truncate(1);
            if has_queue {
                settings.queues.push(DeclaredQueue {
                    name: "q".into(),
                    topics: vec!["#".into()],
                    overrides: QueueOverrides::default(),
                });
            }
        });
    }

    fn step(&mut self, number: usize) {
        let name = format!("d{}", self.random.random_range(0..3));
        match self.random.random_range(0..20) {
            0..4 => self.connect(&name),
            4..8 => self.subscribe(&name),
            8..12 => self.change_user(&name),
            12..17 => self.publish(&format!("m{number}")),
            17 => self.change_file(),
            18 => {
                if let Some((client, _)) = self.online.remove(&name) {
                    self.disconnect(client);
                }
            }
            _ => self.crash(),
        }
        self.rig.check_invariants().expect("the invariants hold");
    }

    fn crash(&mut self) {
        self.rig.commit();
        self.rig.crash();
        self.online.clear();
    }
}

#[test]
fn rights_hold_at_once_and_every_arrival_has_its_departure() {
    for seed in 0..seed_count() / 2 {
        let (rights, online) = Default::default();
        let mut fleet =
            Fleet { rig: Rig::new(settings()), random: SmallRng::seed_from_u64(seed), rights, online, arrivals: 0 };
        (0..80).for_each(|number| fleet.step(number));
        fleet.crash();
        fleet.rig.consume(1, "events", 1000);
        let events = fleet.rig.deliveries();
        assert_eq!(events.len(), 2 * fleet.arrivals, "seed {seed}");
        for name in ["d0", "d1", "d2"] {
            let own = events.iter().filter(|(_, body)| body.contains(&format!(r#""client":"{name}""#)));
            for ((_, body), expected) in own.zip(["connected", "disconnected"].into_iter().cycle()) {
                assert!(body.contains(&format!(r#""event":"{expected}""#)), "seed {seed}: {body}");
            }
        }
    }
}
