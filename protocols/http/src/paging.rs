//! Going through the core's lists a slice at a time, so that traffic flows in between.

use lanemq_core::requests::Request;
use lanemq_core::view::{Page, PageRequest};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::auth::Caller;
use crate::error::ApiError;
use crate::json_body::check_range;

/// This cursor says that a page has held the exact match alone. No name has a NUL.
const AFTER_EXACT_MATCH: &str = "\0";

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
    /// Only items with this text in their name. Letter case, and spaces at its ends, do not matter.
    search: Option<String>,
}

impl Search {
    fn text(&self) -> String {
        self.search.as_deref().unwrap_or_default().trim().into()
    }
}

impl Paging {
    pub fn page_request(self) -> Result<PageRequest, ApiError> {
        let limit = check_range("limit", self.limit.unwrap_or(100), 1..=1000)? as usize;
        Ok(PageRequest { cursor: self.cursor.filter(|cursor| !cursor.is_empty()), limit, search: String::new() })
    }

    pub fn search_request(self, search: Search) -> Result<PageRequest, ApiError> {
        Ok(PageRequest { search: search.text().to_lowercase(), ..self.page_request()? })
    }
}

impl Caller {
    /// Returns a page that is full, or else the last. `list` makes the request for one slice.
    pub async fn page<T, R: Request<Reply = Page<T>>>(
        &self,
        mut wanted: PageRequest,
        list: impl Fn(PageRequest) -> R,
    ) -> Result<Page<T>, ApiError> {
        let mut items = Vec::new();
        loop {
            let page = self.request(list(wanted.clone())).await?;
            wanted.limit -= page.items.len();
            items.extend(page.items);
            if page.next.is_none() || wanted.limit == 0 {
                return Ok(Page { items, next: page.next });
            }
            wanted.cursor = page.next;
        }
    }

    /// Finds what has the very name that was searched for, or else that name in lower or upper case.
    pub async fn exact_match<T, R: Request<Reply = Box<T>>>(
        &self,
        search: &Search,
        get: impl Fn(String) -> R,
    ) -> Option<T> {
        let text = search.text();
        let other_cases = [text.to_lowercase(), text.to_uppercase()].into_iter().filter(|other| *other != text);
        for name in [text.clone()].into_iter().chain(other_cases).filter(|name| !name.is_empty()) {
            if let Ok(found) = self.request(get(name)).await {
                return Some(*found);
            }
        }
        None
    }

    /// This is [`Self::page`], but the item whose name is just what was searched for comes first, and not again.
    pub async fn page_with_exact_first<T, R: Request<Reply = Page<T>>>(
        &self,
        mut wanted: PageRequest,
        exact: Option<T>,
        name: impl Fn(&T) -> &str,
        list: impl Fn(PageRequest) -> R,
    ) -> Result<Page<T>, ApiError> {
        let exact_name = exact.as_ref().map(|exact| name(exact).to_owned());
        let mut items = Vec::from_iter(exact.filter(|_| wanted.cursor.is_none()));
        wanted.cursor.take_if(|cursor| cursor == AFTER_EXACT_MATCH);
        wanted.limit -= items.len();
        if wanted.limit == 0 {
            return Ok(Page { items, next: Some(AFTER_EXACT_MATCH.into()) });
        }
        let rest = self.page(wanted, list).await?;
        items.extend(rest.items.into_iter().filter(|item| Some(name(item)) != exact_name.as_deref()));
        Ok(Page { items, next: rest.next })
    }
}
