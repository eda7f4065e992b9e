//! The source and the target of a link.

use super::{Checked, Error, Item, Writer, descriptor};

/// Holds what sources and targets have in common.
pub struct Terminus<'a> {
    pub address: Option<&'a str>,
    pub is_dynamic: bool,
    /// It asks to outlive its link.
    pub is_durable: bool,
    pub capabilities: Item<'a>,
    /// These are durability, expiry policy and timeout.
    lifetime: [Item<'a>; 3],
}

impl<'a> Terminus<'a> {
    fn new([address, durable, policy, timeout, dynamic]: [Item<'a>; 5], capabilities: Item<'a>) -> Checked<Self> {
        Ok(Self {
            address: address.text()?.filter(|address| !address.is_empty()),
            is_dynamic: dynamic.flag()?,
            is_durable: durable.uint()? > Some(0) && policy.lists("never"),
            capabilities,
            lifetime: [durable, policy, timeout],
        })
    }

    pub fn is_topic(&self) -> bool {
        self.capabilities.lists("topic") || self.capabilities.lists("temporary-topic")
    }

    pub fn is_temporary(&self) -> bool {
        self.capabilities.lists("temporary-queue") || self.capabilities.lists("temporary-topic")
    }

    fn write_common(&self, fields: &mut Writer, created: Option<&str>) {
        fields.optional(created.or(self.address), Writer::string);
        for &item in &self.lifetime {
            fields.item(item);
        }
        fields.bool(self.is_dynamic).null();
    }
}

pub enum Target<'a> {
    Node(Terminus<'a>),
    Coordinator,
}

impl<'a> Target<'a> {
    pub fn parse(target: Item<'a>) -> Checked<Option<Self>> {
        match target.described()? {
            None => Ok(None),
            Some((descriptor::COORDINATOR, _)) => Ok(Some(Self::Coordinator)),
            Some((descriptor::TARGET, fields)) => {
                let [common @ .., _, capabilities] = fields.items()?.fields::<7>()?;
                Ok(Some(Self::Node(Terminus::new(common, capabilities)?)))
            }
            Some(_) => Err(Error::decode("the target is of an unknown kind")),
        }
    }

    /// `created` is the address of a dynamic node.
    pub fn write(&self, writer: &mut Writer, created: Option<&str>) {
        match self {
            Self::Coordinator => writer.composite(descriptor::COORDINATOR, |fields| {
                fields.symbols(&["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"]);
            }),
            Self::Node(node) => writer.composite(descriptor::TARGET, |fields| {
                node.write_common(fields, created);
                fields.item(node.capabilities);
            }),
        };
    }
}

pub struct Source<'a> {
    pub node: Terminus<'a>,
    pub wants_copies: bool,
    pub selector: Option<&'a str>,
    pub is_no_local: bool,
    pub default_outcome: Item<'a>,
    /// These are the key and value of each filter that is applied.
    filters: Vec<(Item<'a>, Item<'a>)>,
    outcomes: Item<'a>,
}

impl<'a> Source<'a> {
    pub fn parse(source: Item<'a>) -> Checked<Option<Self>> {
        let fields = match source.described()? {
            None => return Ok(None),
            Some((descriptor::SOURCE, fields)) => fields,
            Some(_) => return Err(Error::decode("the source is of an unknown kind")),
        };
        let [common @ .., _, mode, filters, default_outcome, outcomes, capabilities] =
            fields.items()?.fields::<11>()?;
        let mut source = Self {
            node: Terminus::new(common, capabilities)?,
            wants_copies: mode.lists("copy"),
            selector: None,
            is_no_local: false,
            default_outcome,
            filters: Vec::new(),
            outcomes,
        };
        let mut has_selector = false;
        for pair in filters.pairs()? {
            let (key, filter) = pair?;
            match filter.described() {
                Ok(Some((descriptor::SELECTOR_FILTER, text))) if !has_selector => {
                    has_selector = true;
                    source.selector = text.text()?.filter(|text| !text.trim().is_empty());
                }
                Ok(Some((descriptor::NO_LOCAL_FILTER, _))) if !source.is_no_local => source.is_no_local = true,
                _ => continue,
            }
            source.filters.push((key, filter));
        }
        Ok(Some(source))
    }

    /// No-local applies to topics only, so elsewhere it is not echoed.
    pub fn write(&self, writer: &mut Writer, created: Option<&str>, is_topic: bool) {
        let is_applied = |(_, filter): &&(Item, Item)| {
            is_topic || matches!(filter.described(), Ok(Some((descriptor::SELECTOR_FILTER, _))))
        };
        writer.composite(descriptor::SOURCE, |fields| {
            self.node.write_common(fields, created);
            fields.symbol(if self.wants_copies || is_topic { "copy" } else { "move" });
            fields.optional(self.filters.iter().find(is_applied), |fields, _| {
                fields.map(|map| {
                    for &(key, filter) in self.filters.iter().filter(is_applied) {
                        map.item(key).item(filter);
                    }
                })
            });
            fields.item(self.default_outcome).item(self.outcomes).item(self.node.capabilities);
        });
    }
}

/// Writes the source of a durable subscription, for a link that attached without one.
pub fn write_stored_source(
    writer: &mut Writer,
    address: &str,
    selector: Option<&str>,
    is_no_local: bool,
    capabilities: &[&str],
) {
    writer.composite(descriptor::SOURCE, |fields| {
        fields.string(address).uint(2).symbol("never").null().null().null().symbol("copy").map(|filters| {
            if let Some(selector) = selector {
                filters.symbol("jms-selector").descriptor(descriptor::SELECTOR_FILTER).string(selector);
            }
            if is_no_local {
                filters.symbol("no-local").composite(descriptor::NO_LOCAL_FILTER, |_| {});
            }
        });
        fields.null().null().symbols(capabilities);
    });
}
