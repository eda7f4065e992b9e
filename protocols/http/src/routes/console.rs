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
    "api.js",
    "bridges.js",
    "chart.js",
    "clients.js",
    "cluster.js",
    "dead-letters.js",
    "dom.js",
    "exchanges.js",
    "format.js",
    "icon.svg",
    "lanes.js",
    "list.js",
    "main.js",
    "messages.js",
    "namespaces.js",
    "overview.js",
    "queue.js",
    "send.js",
    "style.css",
    "trace.js",
    "users.js",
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
