//! Going through the core's lists a slice at a time, so that traffic flows in between.

use lanemq_core::requests::{ContinueSweep, Request};
use lanemq_core::view::{Page, PageRequest};
use lanemq_core::{Sweep, SweepKind};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::auth::Caller;
use crate::error::ApiError;
use crate::json_body::check_range;

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the page before.
    cursor: Option<String>,
    /// The most items on a page.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Search {
    /// Only items with this text in their name.
    search: Option<String>,
}

impl Paging {
    pub fn page_request(self) -> Result<PageRequest, ApiError> {
        let limit = check_range("limit", self.limit.unwrap_or(100), 1..=1000)? as usize;
        Ok(PageRequest { cursor: self.cursor.filter(|cursor| !cursor.is_empty()), limit, search: String::new() })
    }

    pub fn search_request(self, Search { search }: Search) -> Result<PageRequest, ApiError> {
        Ok(PageRequest { search: search.unwrap_or_default(), ..self.page_request()? })
    }
}

impl Caller {
    /// Returns a page that is full, or else the last. `list` makes the request for one slice.
    pub async fn page<T, R: Request<Reply = Page<T>>>(
        &self,
        wanted: PageRequest,
        list: impl Fn(PageRequest) -> R,
    ) -> Result<Page<T>, ApiError> {
        self.page_of_at_least(wanted.limit, wanted, list).await
    }

    pub async fn page_of_at_least<T, R: Request<Reply = Page<T>>>(
        &self,
        count: usize,
        mut wanted: PageRequest,
        list: impl Fn(PageRequest) -> R,
    ) -> Result<Page<T>, ApiError> {
        let mut items = Vec::new();
        loop {
            let page = self.request(list(wanted.clone())).await?;
            wanted.limit -= page.items.len();
            items.extend(page.items);
            if page.next.is_none() || items.len() >= count {
                return Ok(Page { items, next: page.next });
            }
            wanted.cursor = page.next;
        }
    }

    /// Returns how many messages or lanes the sweep has changed, once that is committed. It runs in a task of
    /// its own, so that it reaches its end even if the caller hangs up.
    pub async fn sweep(&self, queue: &str, kind: SweepKind) -> Result<u64, ApiError> {
        let caller = self.clone();
        let mut sweep = Sweep::new(queue, kind);
        let mut is_done = false;
        let sweeping = tokio::spawn(async move {
            while !is_done {
                (sweep, is_done) = caller.request(ContinueSweep { sweep }).await?;
            }
            caller.shard.sync().await?;
            Ok(sweep.count)
        });
        sweeping.await.map_err(|_| lanemq_runtime::Stopped::Shutdown)?
    }
}
