//! Which web pages may open a WebSocket. Any page can make a browser try, and the browser adds its certificate.

use std::net::IpAddr;

use url::Url;

#[derive(Clone, Debug)]
pub enum Origins {
    /// A page gains nothing that its author does not have.
    Any,
    /// A broker that was never configured does not expect other sites.
    Local,
    Listed(Vec<String>),
}

/// Returns the origin in the form in which browsers send it.
pub fn parse(text: &str) -> Result<String, &'static str> {
    let is_bare =
        |url: &Url| matches!(url.path(), "" | "/") && url.query().is_none() && !text.contains(['*', '@', '#']);
    let url = Url::parse(text).ok().filter(|url| url.has_host() && is_bare(url));
    let url = url.ok_or("write a scheme and a host, with no path or wildcard, such as \"https://app.example\"")?;
    Ok(url.as_str().trim_end_matches('/').into())
}

impl Origins {
    pub fn of(listed: Option<Vec<String>>, takes_certificates: bool, is_open_by_default: bool) -> Self {
        match listed.or(takes_certificates.then(Vec::new)) {
            Some(listed) => Self::Listed(listed),
            None if is_open_by_default => Self::Local,
            None => Self::Any,
        }
    }

    /// `host` is where the request went. Libraries such as Paho give that as their origin, and no page comes from there.
    pub fn check(&self, origin: &str, host: &str) -> Result<(), &'static str> {
        match self {
            Self::Any => Ok(()),
            Self::Local if is_local(origin) => Ok(()),
            Self::Local => {
                Err("to let other sites connect, add users, set auth.anonymous or list the listener's origins")
            }
            Self::Listed(_) if origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host)) => {
                Ok(())
            }
            Self::Listed(all) if parse(origin).is_ok_and(|origin| all.contains(&origin)) => Ok(()),
            Self::Listed(_) => Err("this page's origin is not among the listener's origins"),
        }
    }
}

fn is_local(origin: &str) -> bool {
    let is_loopback =
        |host: &str| host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback());
    Url::parse(origin).is_ok_and(|url| url.host_str().is_some_and(|host| host == "localhost" || is_loopback(host)))
}
