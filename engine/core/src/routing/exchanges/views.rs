//! Describing exchanges and bindings.

use std::ops::Bound::{Included, Unbounded};

use super::Exchanges;
use super::bindings::{BindingOrigin, Bound};
use crate::context::paging::{MAX_SCANNED, bad_cursor, fill_page};
use crate::model::view::{self, Page, PageRequest};
use crate::model::{AdminError, BindTarget, Binding, BindingId, ExchangeId};
use crate::queues::Queues;

impl Exchanges {
    /// They come in the order of their names.
    pub fn view(&self, request: &PageRequest) -> Page<view::Exchange> {
        let rest = self.by_name.range::<str, _>((Included(request.cursor.as_deref().unwrap_or_default()), Unbounded));
        let scan_end = rest.clone().nth(MAX_SCANNED).map(|(name, _)| name);
        let found = rest.take(MAX_SCANNED).filter(|(name, _)| request.finds(name));
        fill_page(request, found, scan_end, |id| {
            let exchange = &self.by_id[id];
            let (name, terms) = (exchange.name.clone(), exchange.terms.clone());
            view::Exchange { name, terms, is_fixed: exchange.is_fixed, bindings: exchange.binding_count }
        })
    }

    /// Those of one exchange come together. The cursor is its id and that of a binding.
    pub fn view_bindings(&self, queues: &Queues, request: &PageRequest) -> Result<Page<view::Binding>, AdminError> {
        let (exchange, binding) = request.cursor.as_deref().unwrap_or("0.0").split_once('.').ok_or_else(bad_cursor)?;
        let (Ok(exchange), Ok(binding)) = (exchange.parse(), binding.parse()) else { return Err(bad_cursor()) };
        let cursor = |(exchange, binding): &(ExchangeId, BindingId)| format!("{}.{}", exchange.0, binding.0);
        let rest = self.by_source.range((ExchangeId(exchange), BindingId(binding))..);
        let scan_end = rest.clone().nth(MAX_SCANNED).map(cursor);
        let views = rest.take(MAX_SCANNED).filter_map(|place| Some((place, self.view_binding(queues, place.1)?)));
        let found = views.filter(|(_, view::Binding { binding, .. })| {
            let (BindTarget::Queue(destination) | BindTarget::Exchange(destination)) = &binding.destination;
            [&binding.source, destination, &binding.key].iter().any(|text| request.finds(text))
        });
        Ok(fill_page(request, found.map(|(place, view)| (cursor(place), view)), scan_end, |view| view))
    }

    /// Returns `None` if one of its ends is being deleted.
    fn view_binding(&self, queues: &Queues, id: BindingId) -> Option<view::Binding> {
        let Bound { binding, destination, origin, .. } = self.bindings.get(&id)?;
        let name_of =
            |id| self.by_id.get(id).filter(|exchange| !exchange.is_deleted).map(|exchange| exchange.name.clone());
        let destination = match destination {
            BindTarget::Queue(queue) => {
                BindTarget::Queue(queues.get(*queue).filter(|queue| !queue.is_deleted())?.name())
            }
            BindTarget::Exchange(exchange) => BindTarget::Exchange(name_of(exchange)?),
        };
        let (key, arguments) = (binding.key.clone(), binding.arguments.clone());
        let binding = Binding { source: name_of(&binding.source)?, destination, key, arguments };
        Some(view::Binding { id, binding, is_from_file: *origin == BindingOrigin::File })
    }
}
