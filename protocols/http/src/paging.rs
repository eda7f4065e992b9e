//! Going through the core's lists a slice at a time, so that traffic flows in between.

use lanemq_core::view::{Page, PageRequest};
use lanemq_core::{AdminError, Core, Sweep, SweepKind};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::given::within;
use crate::guard::Caller;
use crate::problem::Problem;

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
    pub fn window(self) -> Result<PageRequest, Problem> {
        let limit = within("limit", self.limit.unwrap_or(100), 1..=1000)? as usize;
        Ok(PageRequest { cursor: self.cursor.filter(|cursor| !cursor.is_empty()), limit, search: String::new() })
    }

    pub fn searching(self, Search { search }: Search) -> Result<PageRequest, Problem> {
        Ok(PageRequest { search: search.unwrap_or_default(), ..self.window()? })
    }
}

pub trait Slice<T>: Fn(&mut Core, &PageRequest) -> Result<Page<T>, AdminError> + Clone + Send + Sync + 'static {}
impl<T, F: Fn(&mut Core, &PageRequest) -> Result<Page<T>, AdminError> + Clone + Send + Sync + 'static> Slice<T> for F {}

impl Caller {
    pub async fn slice<T: Send + 'static>(
        &self,
        window: &PageRequest,
        slice: &impl Slice<T>,
    ) -> Result<Page<T>, Problem> {
        let (window, slice) = (window.clone(), slice.clone());
        self.look(move |core| slice(core, &window)).await
    }

    /// A page that is full, or else the last.
    pub async fn page<T: Send + 'static>(&self, window: PageRequest, slice: impl Slice<T>) -> Result<Page<T>, Problem> {
        self.page_of_at_least(window.limit, window, slice).await
    }

    pub async fn page_of_at_least<T: Send + 'static>(
        &self,
        count: usize,
        mut window: PageRequest,
        slice: impl Slice<T>,
    ) -> Result<Page<T>, Problem> {
        let mut items = Vec::new();
        loop {
            let page = self.slice(&window, &slice).await?;
            window.limit -= page.items.len();
            items.extend(page.items);
            if page.next.is_none() || items.len() >= count {
                return Ok(Page { items, next: page.next });
            }
            window.cursor = page.next;
        }
    }

    /// Tells how many messages or lanes it changed, once that is safe. It runs to its end even if
    /// the caller hangs up.
    pub async fn sweep(&self, queue: &str, kind: SweepKind) -> Result<u64, Problem> {
        let (caller, mut sweep, mut is_done) = (self.clone(), Sweep::new(queue, kind), false);
        let sweeping = tokio::spawn(async move {
            while !is_done {
                (is_done, sweep) = caller.look(move |core| Ok((core.sweep(&mut sweep)?, sweep))).await?;
            }
            caller.engine.sync().await?;
            Ok(sweep.count)
        });
        sweeping.await.map_err(|_| lanemq_runtime::Stopped::ForGood)?
    }
}
