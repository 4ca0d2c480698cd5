//! The cache, and stale answers in an outage.

use std::time::Duration;

use tokio::task::JoinSet;

use crate::support::*;

const CACHE: &str = "cache.ttl = '1h'";
const STALE: &str = "cache.stale_if_error = '1h'\nretry.max_attempts = 2";

#[tokio::test]
async fn a_fresh_answer_is_served_whole_with_its_age() {
    for script in ["200:header=Age=40:header=ETag=a", "200:chunked:size=1MiB:header=Age=40"] {
        let (mock, _gateway, client) = rig(script, CACHE).await;
        let (first, second) = (client.get("/a").await, client.get("/a").await);
        assert_eq!([first.summary(), second.summary()], ["200 1", "200 0 cache"]);
        assert!(first.body == second.body && first.header("etag") == second.header("etag"));
        assert!((40..100).contains(&second.header("age").parse().unwrap()));
        assert_eq!(mock.requests().len(), 1);
    }
}

#[tokio::test]
async fn an_answer_is_asked_for_again_after_its_ttl() {
    let (_mock, _gateway, client) = rig("200:body=old,200:body=new", "cache.ttl = '50ms'").await;
    assert_eq!(client.until(|reply| reply.text() == "new").await.summary(), "200 1");
}

#[tokio::test]
async fn every_header_but_the_harmless_ones_tells_requests_apart() {
    let (_mock, _gateway, client) = rig("200", CACHE).await;
    let source = async |line, headers| client.send(line, headers, "").await.summary();
    source("GET /a", &[("a", "1"), ("b", "2")]).await;
    let same = [("b", "2"), ("traceparent", "t"), ("a", "1"), ("x-request-id", "7")];
    assert_eq!(source("GET /a", &same).await, "200 0 cache");
    assert_eq!(source("GET /a", &[("a", "1"), ("b", "2"), ("x-tenant", "t")]).await, "200 1");
    assert_eq!(source("GET /a", &[("a", "1"), ("b", "3")]).await, "200 1");
    assert_eq!(source("GET /a?q", &[("a", "1"), ("b", "2")]).await, "200 1");
    assert_eq!(source("HEAD /a", &[("a", "1"), ("b", "2")]).await, "200 1");
}

#[tokio::test]
async fn what_must_not_be_shared_or_is_no_good_answer_is_not_kept() {
    for script in [
        "200:header=Cache-Control='private, No-Store'",
        "200:header=Set-Cookie=session=1",
        "200:header=Vary=*",
        "200:header=Teimoso-Source=fallback",
        "200:event=tick",
        "200:size=5MiB",
        "404",
        "206",
    ] {
        let (mock, _gateway, client) = rig(script, CACHE).await;
        let (first, second) = (client.get("/").await, client.get("/").await);
        assert_eq!((mock.requests().len(), first.body.len()), (2, second.body.len()), "{script}");
    }
}

#[tokio::test]
async fn a_request_can_bypass_or_refresh_the_cache() {
    let (_mock, _gateway, client) = rig("200:body=1,200:body=2,200:body=3,200:body=4", CACHE).await;
    let body =
        async |directive| client.send("GET /", &[("cache-control", directive)], "").await.text();
    let bodies = [body("").await, body("no-store").await, body("").await, body("no-cache").await];
    assert_eq!((bodies, body("").await.as_str()), (["1", "2", "1", "3"].map(String::from), "3"));
    assert_eq!(client.send("GET /", &[], "a query in a body").await.text(), "4");
}

/// A crowd of GETs that all miss while the first is held at the upstream.
async fn crowd_behind(script: &str, settings: &str) -> (usize, Vec<String>) {
    let (mock, _gateway, client) = rig(script, settings).await;
    let crowd = client.crowd(30);
    arrived(&mock, 1).await;
    // Its wait, which ends in a refusal, gives the crowd time to arrive.
    let impatient = client.send("GET /", &[("teimoso-timeout", "200ms")], "").await;
    assert_eq!((impatient.summary().as_str(), mock.requests().len()), ("504 0 deadline", 1));
    mock.release();
    let replies = crowd.join_all().await;
    (mock.requests().len(), replies.iter().map(Reply::summary).collect())
}

#[tokio::test]
async fn concurrent_misses_make_one_request() {
    let (requests, replies) = crowd_behind("200:hold", CACHE).await;
    assert_eq!((requests, replies.iter().filter(|it| *it == "200 0 cache").count()), (1, 29));
}

#[tokio::test]
async fn concurrent_misses_share_a_failure_but_not_a_private_answer() {
    let settings = format!("{CACHE}\nretry.max_attempts = 1");
    let (requests, replies) = crowd_behind("503:hold,503", &settings).await;
    let shared = replies.iter().filter(|it| *it == "503 0 attempts cache").count();
    assert!(shared > 0 && requests + shared == 30, "{requests} {replies:?}");

    let private = "200:header=Cache-Control=no-store";
    let (requests, replies) = crowd_behind(&format!("{private}:hold,{private}"), CACHE).await;
    assert_eq!((requests, replies), (30, vec!["200 1".to_owned(); 30]));
}

#[tokio::test]
async fn a_leader_who_leaves_does_not_fail_those_who_wait() {
    let (mock, _gateway, client) = rig("hang,200", CACHE).await;
    let leader = client.spawn();
    arrived(&mock, 1).await;
    let crowd = client.crowd(10);
    client.send("GET /", &[("teimoso-timeout", "100ms")], "").await;
    leader.abort();
    assert!(crowd.join_all().await.iter().all(|reply| reply.status == 200));
    assert_eq!(mock.requests().len(), 2);
}

/// Ten GETs with this limit, of which all but the first wait behind a request on hold.
async fn limited_crowd_behind(script: &str, limit: &'static str) -> Vec<String> {
    let (mock, _gateway, client) = rig(script, CACHE).await;
    let call = || async move { client.send("GET /", &[("teimoso-timeout", limit)], "").await };
    let crowd: JoinSet<_> = (0..10).map(|_| call()).collect();
    arrived(&mock, 1).await;
    client.send("GET /", &[("teimoso-timeout", "200ms")], "").await;
    mock.release();
    crowd.join_all().await.iter().map(Reply::summary).collect()
}

#[tokio::test]
async fn callers_with_a_limit_share_a_failure_that_more_time_would_not_mend() {
    for (script, shared) in [
        ("404:hold,404", "404 0 cache"),
        ("503:hold,503", "503 0 attempts cache"),
        ("429:retry-after=20:hold,429:retry-after=20", "429 0 deadline cache"),
    ] {
        let replies = limited_crowd_behind(script, "15s").await;
        assert!(replies.iter().any(|reply| reply == shared), "{replies:?}");
    }
}

#[tokio::test]
async fn a_leader_whose_own_limit_ends_its_call_does_not_fail_those_with_more_time() {
    for (script, limit) in [("hang,200", "500ms"), ("429:retry-after=20:hold,200", "10s")] {
        let (mock, _gateway, client) = rig(script, CACHE).await;
        let call = async move { client.send("GET /", &[("teimoso-timeout", limit)], "").await };
        let leader = tokio::spawn(call);
        arrived(&mock, 1).await;
        let crowd = client.crowd(10);
        client.send("GET /", &[("teimoso-timeout", "100ms")], "").await;
        mock.release();
        assert_eq!(leader.await.unwrap().header("teimoso-stop"), "deadline");
        assert!(crowd.join_all().await.iter().all(|reply| reply.status == 200), "{script}");
    }
}

#[tokio::test]
async fn the_next_leader_shares_its_failure_as_the_first_would_have() {
    let settings = format!("{CACHE}\ntimeout.total = '15s'");
    let (mock, _gateway, client) = rig("hang,404:hold,404", &settings).await;
    let leader = client.spawn();
    arrived(&mock, 1).await;
    let crowd = client.crowd(10);
    // Long enough to be taken off the crowd's time.
    client.send("GET /", &[("teimoso-timeout", "400ms")], "").await;
    leader.abort();
    arrived(&mock, 2).await;
    client.send("GET /", &[("teimoso-timeout", "100ms")], "").await;
    mock.release();
    assert!(crowd.join_all().await.iter().any(|reply| reply.summary() == "404 0 cache"));
}

#[tokio::test]
async fn a_permanent_failure_drops_the_kept_answer_whatever_the_callers_limit() {
    let (_mock, _gateway, client) = rig("200,401,503", STALE).await;
    for status in [200, 401, 503] {
        assert_eq!(client.send("GET /", &[("teimoso-timeout", "20s")], "").await.status, status);
    }
}

#[tokio::test]
async fn a_permanent_failure_drops_the_kept_answer_if_a_follower_meets_it() {
    let script = "200,503:hold:header=Cache-Control=no-store,401,503";
    let settings = "cache.stale_if_error = '1h'\nretry.max_attempts = 1";
    let (mock, _gateway, client) = rig(script, settings).await;
    client.get("/").await;
    let pair = client.crowd(2);
    arrived(&mock, 2).await;
    client.send("GET /", &[("teimoso-timeout", "200ms")], "").await;
    mock.release();
    assert!(pair.join_all().await.iter().any(|reply| reply.status == 401));
    assert_eq!(client.get("/").await.status, 503);
}

#[tokio::test]
async fn a_write_drops_its_path_for_every_caller_and_query() {
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        let (_mock, _gateway, client) = rig("200", CACHE).await;
        let all = async || {
            let other_caller = client.send("GET /a", &[("cookie", "b")], "").await;
            [other_caller, client.get("/a?page=2").await, client.get("/b").await]
                .map(|it| it.summary())
        };
        all().await;
        client.send(&format!("{method} /a"), &[], "x").await;
        assert_eq!(all().await, ["200 1", "200 1", "200 0 cache"], "{method}");
    }
}

#[tokio::test]
async fn a_write_drops_every_spelling_of_its_path_though_they_share_no_answer() {
    let spellings = ["/u/a@b", "/u/a%40b", "/u//a@b", "/u/./a@b/"];
    let (_mock, _gateway, client) = rig("200", CACHE).await;
    for written in spellings {
        for path in spellings {
            assert_eq!(client.get(path).await.summary(), "200 1", "{path}");
        }
        client.send(&format!("PUT {written}"), &[], "x").await;
    }
}

#[tokio::test]
async fn an_answer_from_before_a_write_is_neither_kept_nor_shared_after_it() {
    let (mock, _gateway, client) = rig("200:body=old:hold,201,200:body=new", CACHE).await;
    let slow = client.spawn();
    arrived(&mock, 1).await;
    client.send("POST /", &[], "").await;
    assert_eq!(client.get("/").await.text(), "new");
    mock.release();
    assert_eq!(slow.await.unwrap().text(), "old");
    assert_eq!(client.get("/").await.text(), "new");
}

#[tokio::test]
async fn the_least_recently_used_answers_leave_a_full_cache() {
    let settings = format!("{CACHE}\ncache.max_size = '100KiB'");
    let (_mock, _gateway, client) = rig("200:size=30KiB", &settings).await;
    let mut hits = String::new();
    for path in ["a", "b", "c", "a", "d", "a", "c", "d", "b"] {
        let hit = client.get(&format!("/{path}")).await.header("teimoso-source") == "cache";
        hits += if hit { path } else { "-" };
    }
    assert_eq!(hits, "---a-acd-");
}

#[tokio::test]
async fn in_an_outage_a_stale_answer_comes_before_the_fixed_one_and_both_keep_the_stop() {
    let settings = format!(
        "{STALE}\nfallback.body = 'fixed'\nbreaker = {{ consecutive_failures = 3, grace = '0s', open_for = '1h' }}"
    );
    let (_mock, _gateway, client) = rig("200:body=older,200:body=good,503", &settings).await;
    assert_eq!([client.get("/").await.text(), client.get("/").await.text()], ["older", "good"]);
    let stale = client.get("/").await;
    assert_eq!([stale.summary(), stale.text()], ["200 2 attempts stale", "good"]);
    assert!(stale.header("age").parse::<u32>().is_ok());
    assert_eq!(client.get("/other").await.summary(), "200 1 breaker_open fallback");
    assert_eq!(client.send("POST /", &[], "").await.summary(), "503 0 breaker_open not-sent");
    assert_eq!(client.get("/").await.summary(), "200 0 breaker_open stale");
}

#[tokio::test]
async fn nothing_stale_is_served_past_its_time_or_after_a_permanent_failure() {
    let (_mock, _gateway, client) = rig("200,401,503", STALE).await;
    client.get("/").await;
    assert_eq!([client.get("/").await.status, client.get("/").await.status], [401, 503]);

    let (_mock, _gateway, client) = rig("200,503", "cache.stale_if_error = '10ms'").await;
    client.get("/").await;
    tokio::time::sleep(Duration::from_millis(10)).await;
    assert_eq!(client.get("/").await.status, 503);
}

#[tokio::test]
async fn an_answer_that_is_cut_or_stalls_leaves_the_stale_one_unless_it_is_a_denial() {
    for (step, then) in [
        ("cut:chunked", "200 2 attempts stale"),
        ("cut:size=1MiB", "200 2 attempts stale"),
        ("200:size=1MiB:every=1h", "200 2 attempts stale"),
        ("cut:chunked:status=401", "503 2 attempts"),
        ("200:size=5MiB", "503 2 attempts"),
    ] {
        let (_mock, _gateway, client) = rig(&format!("200,{step},503"), STALE).await;
        client.get("/").await;
        client.open("GET /", &[], "").await;
        assert_eq!(client.get("/").await.summary(), then, "{step}");
    }
}

#[tokio::test]
async fn a_write_that_never_arrived_leaves_the_stale_answer() {
    let settings = format!("{STALE}\nbreaker.enabled = false");
    let (_mock, _gateway, client) = rig("200,refuse:for=1h", &settings).await;
    client.get("/").await;
    client.until(|reply| reply.header("teimoso-source") == "stale").await;
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        assert_eq!(client.send(&format!("{method} /"), &[], "x").await.status, 502);
        assert_eq!(client.get("/").await.summary(), "200 2 attempts stale", "{method}");
    }

    let (_mock, _gateway, client) = rig("200,reset", &settings).await;
    client.get("/").await;
    client.send("PUT /", &[], "x").await;
    assert_eq!(client.get("/").await.status, 502, "it may have arrived");
}

#[tokio::test]
async fn a_route_turns_the_cache_on_or_off_and_a_reload_keeps_it() {
    let route = |ttl| format!("[[upstreams.api.routes]]\npath = '/route'\ncache.ttl = '{ttl}'");
    for (settings, cached) in [(route("1h"), "/route"), (format!("{CACHE}\n{}", route("0s")), "/a")]
    {
        let (mock, mut gateway, client) = rig("200", &settings).await;
        for path in ["/route", "/a"] {
            client.get(path).await;
            gateway.reload(read(&file(mock.url(), "", &settings), &[]).unwrap()).unwrap();
            assert_eq!(client.get(path).await.header("teimoso-source") == "cache", path == cached);
        }
    }
}

#[test]
fn a_cache_that_cannot_work_is_refused_at_its_line() {
    for (settings, expected) in [
        ("[upstreams.a.cache]", "t.toml:3: this cache would keep nothing"),
        ("cache = { ttl = '1s', max_size = '64B' }", "t.toml:3: no answer would fit"),
        ("[[upstreams.a.routes]]\ncache.max_size = '1MiB'", "t.toml:4: routes share"),
        ("cache.tll = '1s'", "t.toml:3: unknown key `tll`; did you mean `ttl`?"),
    ] {
        let error = read(&format!("[upstreams.a]\nurl = 'http://a'\n{settings}"), &[]).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}
