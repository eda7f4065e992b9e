//! The console's files, which are part of the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$((concat!("/console/", $name), include_str!(concat!("../../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = &files![
    "actions.js",
    "address.js",
    "api.js",
    "banner.js",
    "body.js",
    "bridges.js",
    "chart.js",
    "clients.js",
    "cluster.js",
    "consumers.js",
    "dead-letters.js",
    "dialog.js",
    "dom.js",
    "exchanges.js",
    "format.js",
    "forms.js",
    "history.js",
    "icon.svg",
    "jobs.js",
    "json.js",
    "lanes.js",
    "list.js",
    "login.js",
    "main.js",
    "message-actions.js",
    "message-columns.js",
    "message.js",
    "messages.js",
    "namespaces.js",
    "outcome.js",
    "overview.js",
    "pager.js",
    "pages.js",
    "poll.js",
    "queue.js",
    "recording.js",
    "screen.js",
    "scroll.js",
    "search.js",
    "send.js",
    "session.js",
    "setting-fields.js",
    "settings.js",
    "storage.js",
    "style.css",
    "table.js",
    "ticker.js",
    "trace.js",
    "users.js",
    "widgets.js",
];

pub fn routes() -> Router {
    let page = ("/", include_str!("../../console/index.html"));
    let mut router = Router::new();
    for &(path, text) in FILES.iter().chain([&page]) {
        let kind = match path.rsplit_once('.') {
            Some((_, "js")) => "text/javascript; charset=utf-8",
            Some((_, "css")) => "text/css; charset=utf-8",
            Some((_, "svg")) => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        router = router.route(path, get(([(header::CONTENT_TYPE, kind)], text)));
    }
    router
}
