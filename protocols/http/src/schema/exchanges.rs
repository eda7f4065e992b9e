//! Exchanges and bindings in JSON.

use lanemq_core::{BindTarget, ExchangeKind, ExchangeTerms, Name, view};
use lanemq_runtime::json;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

/// The keys of an `[[exchanges]]` entry, but for `name`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExchangeSettings {
    /// `direct`, `fanout`, `topic` or `headers`. Absent is `direct`.
    r#type: Option<String>,
    /// Only other exchanges can send to it.
    internal: Option<bool>,
    /// This exchange gets what matches no binding.
    alternate: Option<String>,
}

impl TryFrom<ExchangeSettings> for ExchangeTerms {
    type Error = &'static str;

    fn try_from(settings: ExchangeSettings) -> Result<Self, Self::Error> {
        let kind = ExchangeKind::parse(&settings.r#type.as_deref().unwrap_or("direct").to_lowercase());
        Ok(Self {
            kind: kind.ok_or("`type` must be direct, fanout, topic or headers")?,
            durable: true,
            auto_delete: false,
            internal: settings.internal.unwrap_or(false),
            alternate: settings.alternate.map(Name::from),
        })
    }
}

#[derive(Serialize, ToSchema)]
pub struct Exchange {
    name: String,
    r#type: &'static str,
    durable: bool,
    /// It goes with its last binding.
    auto_delete: bool,
    internal: bool,
    alternate: Option<String>,
    /// It is built in, or the configuration file declares it, so it cannot be deleted.
    fixed: bool,
    /// The bindings that lead out of it.
    bindings: usize,
}

impl From<view::Exchange> for Exchange {
    fn from(view::Exchange { name, terms, is_fixed, bindings }: view::Exchange) -> Self {
        Self {
            name: name.into(),
            r#type: terms.kind.as_str(),
            durable: terms.durable,
            auto_delete: terms.auto_delete,
            internal: terms.internal,
            alternate: terms.alternate.map(Into::into),
            fixed: is_fixed,
            bindings,
        }
    }
}

/// The keys of a `[[bindings]]` entry. It has either `queue` or `to_exchange`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BindingEnds {
    exchange: String,
    queue: Option<String>,
    to_exchange: Option<String>,
    key: Option<String>,
    /// A headers exchange matches by them: text, numbers, true, false or null.
    #[schema(value_type = Option<Object>)]
    arguments: Option<Map<String, Value>>,
}

impl TryFrom<BindingEnds> for lanemq_core::Binding {
    type Error = String;

    fn try_from(ends: BindingEnds) -> Result<Self, String> {
        let destination = match (ends.queue, ends.to_exchange) {
            (Some(queue), None) => BindTarget::Queue(queue.into()),
            (None, Some(exchange)) => BindTarget::Exchange(exchange.into()),
            _ => return Err("give either `queue` or `to_exchange`".into()),
        };
        let arguments = ends.arguments.into_iter().flatten().map(json::read_property).collect::<Result<_, _>>()?;
        Ok(Self { source: ends.exchange.into(), destination, key: ends.key.unwrap_or_default().into(), arguments })
    }
}

#[derive(Serialize, ToSchema)]
pub struct Binding {
    id: String,
    exchange: String,
    /// One of these two is null.
    queue: Option<String>,
    to_exchange: Option<String>,
    key: String,
    #[schema(value_type = Object)]
    arguments: Map<String, Value>,
    /// The configuration file declares it, so it cannot be deleted.
    fixed: bool,
}

impl From<view::Binding> for Binding {
    fn from(view::Binding { id, binding, is_from_file }: view::Binding) -> Self {
        let (queue, to_exchange) = match binding.destination {
            BindTarget::Queue(name) => (Some(name.into()), None),
            BindTarget::Exchange(name) => (None, Some(name.into())),
        };
        Self {
            id: id.0.to_string(),
            exchange: binding.source.into(),
            queue,
            to_exchange,
            key: binding.key.into(),
            arguments: binding.arguments.iter().map(json::write_property).collect(),
            fixed: is_from_file,
        }
    }
}
