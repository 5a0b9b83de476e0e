//! The console: its files, and the JSON that they ask for.
//!
//! Groups, settings and records come from Kafka's own handlers, run as the caller. Topics come from
//! the [`View`], which asks the same authorizer and costs a shard next to nothing.

mod cluster;
mod groups;
mod records;
mod topics;

use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::failure::Failure;
use super::view::View;

const ROWS_PER_PAGE: usize = 50;
/// Partitions whose leaders one page asks. Rows past that have no figures.
const POSITIONS_MAX: usize = 50_000;

/// A file's type and text.
pub fn asset(path: &str) -> Option<(&'static str, &'static str)> {
    const SCRIPT: &str = "text/javascript; charset=utf-8";
    Some(match path {
        "/" => (
            "text/html; charset=utf-8",
            include_str!("assets/index.html"),
        ),
        "/console.css" => (
            "text/css; charset=utf-8",
            include_str!("assets/console.css"),
        ),
        "/icon.svg" => ("image/svg+xml", include_str!("assets/icon.svg")),
        "/api.js" => (SCRIPT, include_str!("assets/api.js")),
        "/chart.js" => (SCRIPT, include_str!("assets/chart.js")),
        "/dom.js" => (SCRIPT, include_str!("assets/dom.js")),
        "/format.js" => (SCRIPT, include_str!("assets/format.js")),
        "/groups.js" => (SCRIPT, include_str!("assets/groups.js")),
        "/main.js" => (SCRIPT, include_str!("assets/main.js")),
        "/overview.js" => (SCRIPT, include_str!("assets/overview.js")),
        "/rates.js" => (SCRIPT, include_str!("assets/rates.js")),
        "/records.js" => (SCRIPT, include_str!("assets/records.js")),
        "/topics.js" => (SCRIPT, include_str!("assets/topics.js")),
        _ => return None,
    })
}

pub async fn answer(view: &View, uri: &Uri) -> Result<Value, Failure> {
    match uri.path() {
        "/api/caller" => Ok(cluster::caller(view)),
        "/api/cluster" => Ok(cluster::describe(view)),
        "/api/vitals" => cluster::vitals(view).await,
        "/api/topics" => Ok(topics::list(view, &query(uri)?).await),
        "/api/partitions" => topics::partitions(view, &query(uri)?).await,
        "/api/settings" => topics::settings(view, &query(uri)?).await,
        "/api/records" => records::browse(view, &query(uri)?).await,
        "/api/groups" => Ok(groups::list(view, &query(uri)?).await),
        "/api/group" => groups::describe(view, &query(uri)?).await,
        _ => Err(Failure::not_found("There is no such page.")),
    }
}

fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Failure> {
    let query = Query::try_from_uri(uri).map(|Query(query)| query);
    query.map_err(|error| Failure::new(StatusCode::BAD_REQUEST, error.body_text()))
}

/// Which rows of a table are wanted.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Listing {
    /// The topic or group that the table is about.
    name: String,
    search: String,
    /// Only topics or partitions that lack a leader or a replica.
    unhealthy: bool,
    page: usize,
}

impl Listing {
    fn matcher(&self) -> impl Fn(&str) -> bool {
        let wanted = self.search.trim().to_lowercase();
        move |name| wanted.is_empty() || name.to_lowercase().contains(&wanted)
    }

    /// The page's rows, and an object that says where they stand. Past the end, it is the last page.
    fn page<'a, T>(&self, all: &'a [T]) -> (&'a [T], Value) {
        let page = self.page.min(all.len().saturating_sub(1) / ROWS_PER_PAGE);
        let rows = all.chunks(ROWS_PER_PAGE).nth(page).unwrap_or_default();
        let place = json!({ "total": all.len(), "page": page, "page_size": ROWS_PER_PAGE });
        (rows, place)
    }
}
