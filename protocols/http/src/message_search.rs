//! Going through a queue's messages for those that match a filter. The core only lists them: reading and testing
//! happen on other threads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lanemq_core::requests::{ListDelayed, ListMessages};
use lanemq_core::view::{Message, Page, PageRequest};
use lanemq_core::{Envelope, ReadContent, Refusal, Selector};
use lanemq_runtime::Stopped;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::auth::Caller;
use crate::error::ApiError;

const SEARCH_TIME: Duration = Duration::from_secs(1);
/// Lanes are interleaved on the disk, so many messages are read together, in the order in which they lie there.
const MAX_BATCH: usize = 32_768;
const MAX_BATCH_BYTES: u64 = 16 << 20;
/// The core lists so many in one turn, and deliveries wait for no more than so many reads.
const STEP: usize = 1024;

/// Which messages are meant. All that is given must match. A monitor may give only `group` and `delayed`.
#[derive(Default, Deserialize, IntoParams, PartialEq, ToSchema)]
#[into_params(parameter_in = Query)]
pub struct MessageFilter {
    pub group: Option<String>,
    /// A JMS selector, such as `customer = 'Meyer' AND total > 100`.
    pub selector: Option<String>,
    /// The broker's `id`, or the sender's message id, correlation id or dedup id.
    pub id: Option<String>,
    /// Text in the body. The case of ASCII letters does not matter.
    pub text: Option<String>,
    /// The delayed messages, in place of those in the lanes.
    pub delayed: Option<bool>,
}

struct ContentTest {
    selector: Option<Arc<dyn Selector>>,
    /// The selector finds it among the sender's ids.
    id: Option<(String, Arc<dyn Selector>)>,
    lower_text: Option<memchr::memmem::Finder<'static>>,
    read_content: ReadContent,
}

fn selector_for_id(id: &str) -> String {
    let id = id.replace('\'', "''");
    // Qpid JMS shows an id with its type before it.
    let prefixes = ["", "ID:AMQP_NO_PREFIX:", "ID:AMQP_UUID:", "ID:AMQP_ULONG:"];
    let forms = prefixes.map(|prefix| format!("'{prefix}{id}'")).join(", ");
    format!("JMSMessageID IN ({forms}) OR JMSCorrelationID IN ({forms}) OR \"x-message-id\" = '{id}'")
}

impl ContentTest {
    fn new(caller: &Caller, filter: &MessageFilter) -> Result<Option<Self>, ApiError> {
        let [selector, id, text] = [&filter.selector, &filter.id, &filter.text].map(Option::as_deref);
        if selector.or(id).or(text).is_none() {
            return Ok(None);
        }
        caller.check_is_admin()?;
        // An empty one may be a variable that was not set, and would have a move take everything.
        if [selector, id, text].contains(&Some("")) {
            return Err(ApiError::bad_request("`selector`, `id` and `text` must not be empty: leave them out instead"));
        }
        let compile = |text: &str| caller.namespaces.default().namespace.compile_selector(text);
        let with_selector = |id: &str| compile(&selector_for_id(id)).map(|selector| (id.to_owned(), selector));
        Ok(Some(Self {
            selector: selector.map(compile).transpose().map_err(Refusal::Selector)?,
            id: id
                .map(str::trim)
                .map(with_selector)
                .transpose()
                .map_err(|_| ApiError::bad_request("`id` is too long"))?,
            lower_text: text.map(|text| memchr::memmem::Finder::new(&text.to_ascii_lowercase()).into_owned()),
            read_content: caller.shard.context().read_content,
        }))
    }

    fn matches(&self, message: &Message, envelope: &Envelope) -> bool {
        let has_id = |(id, selector): &(String, Arc<dyn Selector>)| {
            message.id == *id || envelope.dedup_id().is_some_and(|own| own == id) || selector.selects(envelope)
        };
        let body = || envelope.content(self.read_content).body.to_ascii_lowercase();
        self.selector.as_ref().is_none_or(|selector| selector.selects(envelope))
            && self.id.as_ref().is_none_or(has_id)
            && self.lower_text.as_ref().is_none_or(|text| text.find(&body()).is_some())
    }
}

pub struct MessageSearch {
    caller: Caller,
    queue: String,
    group: Option<String>,
    is_for_delayed: bool,
    test: Option<Arc<ContentTest>>,
    cursor: Option<String>,
    is_done: bool,
    examined: u64,
}

impl MessageSearch {
    pub fn new(
        caller: &Caller,
        queue: String,
        filter: MessageFilter,
        cursor: Option<String>,
    ) -> Result<Self, ApiError> {
        Ok(Self {
            test: ContentTest::new(caller, &filter)?.map(Arc::new),
            caller: caller.clone(),
            queue,
            group: filter.group,
            is_for_delayed: filter.delayed == Some(true),
            cursor,
            is_done: false,
            examined: 0,
        })
    }

    pub fn examined(&self) -> u64 {
        self.examined
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Lists up to `count` more messages, whether they match or not. Their envelopes may not be read yet.
    pub async fn list(&mut self, count: usize) -> Result<Vec<Message>, ApiError> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while !self.is_done && messages.len() < count && bytes < MAX_BATCH_BYTES {
            let limit = STEP.min(count - messages.len());
            let page = PageRequest { cursor: self.cursor.take(), limit, ..PageRequest::default() };
            let (queue, group) = (self.queue.clone(), self.group.clone());
            let page = match self.is_for_delayed {
                true => self.caller.request(ListDelayed { queue, group, page }).await?,
                false => self.caller.request(ListMessages { queue, group, page }).await?,
            };
            bytes += page.items.iter().map(|message| u64::from(message.size)).sum::<u64>();
            messages.extend(page.items);
            (self.is_done, self.cursor) = (page.next.is_none(), page.next);
        }
        self.examined += messages.len() as u64;
        Ok(messages)
    }

    /// Looks at some more messages, and returns those that match, in their order and with their envelopes.
    pub async fn next_matches(&mut self) -> Result<Vec<Message>, ApiError> {
        let state = self.caller.state.clone();
        let _permit = state.searches.acquire().await;
        // What is common is found in the first few.
        let listed = self.list(if self.examined == 0 { STEP } else { MAX_BATCH }).await?;
        read_matching(&self.caller, listed, self.test.clone()).await
    }

    pub async fn page(&mut self, limit: usize) -> Result<Page<Message>, ApiError> {
        if self.test.is_none() {
            return Ok(Page { items: self.list(limit).await?, next: self.cursor.clone() });
        }
        let (started, mut items) = (Instant::now(), Vec::<Message>::new());
        let has_space = |items: &[Message]| {
            items.len() < limit && items.iter().map(|item| u64::from(item.size)).sum::<u64>() < MAX_BATCH_BYTES
        };
        while !self.is_done && has_space(&items) && started.elapsed() < SEARCH_TIME {
            items.extend(self.next_matches().await?);
        }
        let next = items.get(limit).map(Message::cursor).or_else(|| self.cursor.clone());
        items.truncate(limit);
        Ok(Page { items, next })
    }
}

/// Gives each message its envelope. Those that have gone meanwhile are left out.
pub async fn with_envelopes(caller: &Caller, messages: Vec<Message>) -> Result<Vec<Message>, ApiError> {
    read_matching(caller, messages, None).await
}

async fn read_matching(
    caller: &Caller,
    messages: Vec<Message>,
    test: Option<Arc<ContentTest>>,
) -> Result<Vec<Message>, ApiError> {
    let mut by_seq: Vec<_> = messages.iter().map(|message| message.handle.seq).zip(0..).collect();
    by_seq.sort_unstable();
    let mut matching = vec![None; messages.len()];
    let messages = Arc::new(messages);
    for step in by_seq.chunks(STEP) {
        let places: Vec<usize> = step.iter().map(|&(_, place)| place).collect();
        let handles = places.iter().map(|&place| Some(messages[place].handle.clone())).collect();
        // A test leaves the content in the envelope, which must not be the one that waits in the queue.
        let copies = caller.shard.load(handles, |_, envelope| envelope.clone()).await?;
        let (messages, test) = (messages.clone(), test.clone());
        let keep = move |(place, copy): (usize, Option<Envelope>)| {
            let copy = copy.filter(|copy| test.as_ref().is_none_or(|test| test.matches(&messages[place], copy)))?;
            Some((place, Arc::new(copy.clone())))
        };
        let testing = move || places.into_iter().zip(copies).filter_map(keep).collect::<Vec<_>>();
        for (place, envelope) in tokio::task::spawn_blocking(testing).await.map_err(|_| Stopped::Shutdown)? {
            matching[place] = Some(envelope);
        }
    }
    let found = Arc::unwrap_or_clone(messages).into_iter().zip(matching).filter_map(|(mut message, envelope)| {
        message.handle.envelope = Some(envelope?);
        Some(message)
    });
    Ok(found.collect())
}
