//! Runs `lanemq users` and `lanemq roles`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use hyper::Method;
use lanemq_core::AccountKind;
use serde::Serialize;
use serde_json::{Value, json};

use super::api::{Api, encoded};
use super::{passwd, table, terminal};

#[derive(Args)]
pub struct Accounts {
    #[command(subcommand)]
    change: Option<Change>,
    /// Only those with this text in their name
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    search: String,
    /// The most to show
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print the API's reply
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    api: Api,
}

#[derive(Subcommand)]
enum Change {
    /// Show one, with all its keys
    Show { name: String },
    /// Add one that does not exist yet
    Add {
        name: String,
        #[command(flatten)]
        keys: Keys,
    },
    /// Replace the keys that are given, and keep the others
    Set {
        name: String,
        #[command(flatten)]
        keys: Keys,
        /// Take this key away, such as deny or password
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
    },
    /// Shut a user out, or stop a role from granting anything
    Disable { name: String },
    /// Undo `disable`
    Enable { name: String },
    /// Remove one. A user's MQTT sessions end with it
    Remove { name: String },
}

/// Each is the key of the same name in the configuration file. A list takes its flag once for each entry.
#[derive(Args, Serialize)]
struct Keys {
    /// Read a user's password from the terminal or standard input
    #[arg(long, conflicts_with = "password_hash")]
    #[serde(skip)]
    password: bool,
    /// A user's password, as `lanemq passwd` or another broker has hashed it
    #[arg(long, value_name = "HASH")]
    password_hash: Option<String>,
    /// `--namespace` gives this.
    #[arg(skip)]
    namespace: Option<String>,
    /// A role of the user
    #[arg(long = "role", value_name = "ROLE")]
    roles: Option<Vec<String>>,
    /// An address that it may send to
    #[arg(long, value_name = "ADDRESS")]
    send: Option<Vec<String>>,
    /// An address that it may receive from
    #[arg(long, value_name = "ADDRESS")]
    receive: Option<Vec<String>>,
    /// A queue or exchange that it may declare
    #[arg(long, value_name = "ADDRESS")]
    declare: Option<Vec<String>>,
    /// An address that it may never use
    #[arg(long, value_name = "ADDRESS")]
    deny: Option<Vec<String>>,
    /// A group within its reach
    #[arg(long = "group", value_name = "GROUP")]
    groups: Option<Vec<String>>,
    /// The MQTT client ids that it may use
    #[arg(long, value_name = "PATTERN")]
    client_id: Option<String>,
    /// It may send another user's AMQP user-id
    #[arg(long)]
    speaks_for_others: bool,
    /// It may read the API, the metrics and the console
    #[arg(long)]
    monitor: bool,
    /// It may do everything
    #[arg(long)]
    admin: bool,
    /// Shut it out, also a name that a certificate or a token would bring
    #[arg(long)]
    disabled: bool,
    /// The most connections at once
    #[arg(long, value_name = "N")]
    max_connections: Option<u32>,
    /// The most messages a second
    #[arg(long, value_name = "N")]
    max_rate: Option<u32>,
    /// The most bytes a second, such as 1MiB
    #[arg(long, value_name = "SIZE")]
    max_byte_rate: Option<String>,
    /// The most retained messages
    #[arg(long, value_name = "N")]
    max_retained: Option<u32>,
}

impl Keys {
    fn given(&self) -> impl Iterator<Item = (String, Value)> {
        let all = json!(self).as_object().cloned().unwrap_or_default();
        all.into_iter().filter(|(_, value)| !value.is_null() && *value != false)
    }

    fn apply_to(&self, mut account: Value) -> Result<Value> {
        for (key, value) in self.given() {
            account[key] = value;
        }
        if self.password {
            account["password"] = passwd::read()?.into();
        }
        Ok(account)
    }
}

impl Accounts {
    pub async fn run(mut self, kind: AccountKind) -> Result<()> {
        if let Some(Change::Add { keys, .. } | Change::Set { keys, .. }) = &mut self.change {
            keys.namespace = self.api.namespace.take();
        }
        let list = format!("{}s", kind.as_str());
        let Some(change) = &self.change else { return self.list(kind, &list).await };
        let (Change::Show { name }
        | Change::Add { name, .. }
        | Change::Set { name, .. }
        | Change::Disable { name }
        | Change::Enable { name }
        | Change::Remove { name }) = change;
        ensure!(!name.is_empty(), "the name is empty");
        let route = format!("{list}/{}", encoded(name));
        let present = || self.api.request(Method::GET, &route, None);
        let keys = match change {
            Change::Show { .. } => return terminal::print(terminal::json(&present().await?)).map(|_| ()),
            Change::Remove { .. } => {
                let answer = self.api.request(Method::DELETE, &route, None).await?;
                return self.confirm(&answer, "Removed", kind, name);
            }
            Change::Add { keys, .. } => {
                ensure!(
                    present().await.is_err(),
                    "the {} {name:?} exists already: change it with `set`",
                    kind.as_str()
                );
                keys.apply_to(json!({}))?
            }
            Change::Set { keys, unset, .. } => {
                let mut account = present().await?;
                let is_empty = unset.is_empty() && !keys.password && keys.given().next().is_none();
                ensure!(!is_empty, "no key is given: `--help` lists them");
                for key in unset {
                    let is_known = account.get(key).is_some() || key == "password";
                    ensure!(is_known, "the {} {name:?} has no key {key:?}", kind.as_str());
                    account[key] = Value::Null;
                }
                keys.apply_to(account)?
            }
            Change::Disable { .. } | Change::Enable { .. } => {
                let mut account = present().await?;
                account["disabled"] = matches!(change, Change::Disable { .. }).into();
                account
            }
        };
        let answer = self.api.request(Method::PUT, &route, Some(keys)).await?;
        self.confirm(&answer, if matches!(change, Change::Add { .. }) { "Added" } else { "Changed" }, kind, name)
    }

    fn confirm(&self, answer: &Value, verb: &str, kind: AccountKind, name: &str) -> Result<()> {
        terminal::print(if self.json {
            terminal::json(answer)
        } else {
            format!("{verb} the {} {name:?}.", kind.as_str())
        })?;
        Ok(())
    }

    async fn list(&self, kind: AccountKind, list: &str) -> Result<()> {
        let page = self.api.list(&format!("{list}?search={}", encoded(&self.search)), self.limit as usize).await?;
        let keys: &[_] = match kind {
            AccountKind::User => &[
                "name",
                "namespace",
                "roles",
                "admin",
                "monitor",
                "has_password",
                "disabled",
                "connections",
                "declared_by",
            ],
            AccountKind::Role => {
                &["name", "namespace", "send", "receive", "admin", "monitor", "disabled", "declared_by"]
            }
        };
        let if_empty = format!("There is no such {}.", kind.as_str());
        terminal::print(if self.json { terminal::json(&page) } else { table::table(&page["items"], keys, &if_empty) })?;
        if !self.json && !page["next"].is_null() {
            eprintln!("There may be more: raise --limit, or narrow the list with --search.");
        }
        Ok(())
    }
}
