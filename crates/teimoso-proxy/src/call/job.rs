//! From a caller's request to all that its attempts need.

use std::{future::poll_fn, pin::pin, rc::Rc, task::Poll};

use http::{
    HeaderMap, Method, Request, Uri,
    header::{AUTHORIZATION, CONTENT_LENGTH, EXPECT, HOST},
    request::Parts,
};
use teimoso::internal::{
    clock,
    engine::{Engine, Labels},
    http::{Prepared, prepare},
};
use tokio::time::timeout;

use crate::{
    body::RequestBody,
    config::Route,
    headers, path,
    problem::Problem,
    server::{Caller, Entrance, Incoming, Lane, View},
};

/// A request that is ready to be sent, any number of times.
#[derive(Debug)]
pub(crate) struct Job {
    pub caller: Rc<Caller>,
    pub lane: Rc<Lane>,
    route: Option<usize>,
    pub method: Method,
    /// The path and query, as the upstream gets them.
    pub target: Uri,
    pub headers: HeaderMap,
    pub body: RequestBody,
    pub prepared: Prepared,
}

impl Job {
    pub(super) async fn accept(
        caller: Rc<Caller>,
        request: Request<Option<Incoming>>,
    ) -> Result<Self, Problem> {
        let view = caller.worker.view();
        let (head, incoming) = request.into_parts();
        let mut job = Self::from_head(caller, &view, head)?;
        let idle = job.route().policy.timeout.idle;
        job.caller.patience.set(idle);
        let Some(incoming) = incoming else { return Ok(job) };
        let chunked = incoming.remaining().is_none();
        job.body = RequestBody::read(incoming, &job.lane.upstream.replay, idle).await?;
        if chunked && matches!(&job.body, RequestBody::Kept(blocks) if blocks.is_empty()) {
            // It would go with no length at all, to which some servers answer 411.
            job.headers.insert(CONTENT_LENGTH, 0.into());
        }
        Ok(job)
    }

    fn from_head(caller: Rc<Caller>, view: &View, head: Parts) -> Result<Self, Problem> {
        let Parts { method, uri, mut headers, .. } = head;
        view.snapshot.server.access.admit(&headers)?;
        if uri.authority().is_some() || !uri.path().starts_with('/') || method == Method::CONNECT {
            let why = "this is no forward proxy; use its address as your base URL, and send a path";
            return Err(Problem::bad_request(why));
        }
        if path::climbs(uri.path()) {
            return Err(Problem::bad_request("the path has a `..` segment"));
        }
        let (lane, rest) = choose(view, &caller.entrance, uri.path())?;
        let config = &lane.upstream.config;
        let route = config.find_route(&method, rest);
        let target = match config.url.path.is_empty() && rest.len() == uri.path().len() {
            true => uri,
            false => join(&config.url.path, rest, uri.query())?,
        };

        headers::forward(&mut headers);
        headers.remove(EXPECT);
        headers.insert(HOST, config.url.host_header.clone());
        if let Some(credentials) = &config.url.credentials {
            headers.entry(AUTHORIZATION).or_insert_with(|| credentials.clone());
        }
        let Route { idempotent, policy, .. } = config.route(route);
        let prepared = prepare(&method, target.path(), &mut headers, *idempotent, policy)
            .map_err(Problem::bad_request)?;
        let (lane, body) = (lane.clone(), RequestBody::Kept(Vec::new()));
        Ok(Self { caller, lane, route, method, target, headers, body, prepared })
    }

    /// Waits for another call, out of this one's time. None if that runs out or the caller leaves.
    pub async fn wait_before_call<T>(&mut self, other: impl Future<Output = T>) -> Option<T> {
        let (began, own) = (clock::now(), self.prepared.timeout);
        let mut other = pin!(timeout(self.route().policy.time_for_call(own), other));
        let result = poll_fn(|cx| match self.caller.is_gone() {
            true => Poll::Ready(None),
            false => other.as_mut().poll(cx).map(Result::ok),
        })
        .await;
        self.prepared.timeout = self.route().policy.limit_after(own, clock::now() - began);
        result
    }

    pub fn route(&self) -> &Route {
        self.lane.upstream.config.route(self.route)
    }

    pub fn engine(&self) -> &Engine {
        &self.lane.upstream.live.engine
    }

    pub fn labels(&self) -> Labels<'_> {
        self.prepared.labels(&self.method, self.shown_path())
    }

    /// The path for logs and the journal. It leaves out the base URL's part, which may hold a key.
    pub fn shown_path(&self) -> &str {
        let rest = self.target.path().get(self.lane.upstream.config.url.path.len()..);
        rest.filter(|rest| !rest.is_empty()).unwrap_or("/")
    }
}

/// The upstream for this path, and the path without its prefix.
fn choose<'v, 'p>(
    view: &'v View,
    entrance: &Entrance,
    path: &'p str,
) -> Result<(&'v Rc<Lane>, &'p str), Problem> {
    let rest = |lane: &Lane| {
        let config = &lane.upstream.config;
        match entrance {
            Entrance::Main => path::strip_prefix(path, &config.prefix),
            Entrance::Own(name, at) => {
                (*name == config.name && config.listen == Some(*at)).then_some(path)
            }
        }
    };
    let matching = view.lanes.iter().filter_map(|lane| Some((lane, rest(lane)?)));
    matching.min_by_key(|(_, rest)| rest.len()).ok_or_else(|| {
        let prefixes = view.lanes.iter().map(|lane| lane.upstream.config.shown_prefix());
        Problem::no_upstream(match entrance {
            Entrance::Own(..) => "no upstream is served at this address any more".to_owned(),
            Entrance::Main => format!(
                "no upstream is served at this path; start it with one of {}",
                prefixes.collect::<Vec<_>>().join(", ")
            ),
        })
    })
}

fn join(base: &str, rest: &str, query: Option<&str>) -> Result<Uri, Problem> {
    let root = if base.is_empty() && rest.is_empty() { "/" } else { "" };
    let (mark, query) = query.map_or(("", ""), |query| ("?", query));
    Uri::try_from([root, base, rest, mark, query].concat())
        .map_err(|_| Problem::bad_request("the path is too long"))
}
