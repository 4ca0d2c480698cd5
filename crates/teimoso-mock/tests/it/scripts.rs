use std::time::{Duration, Instant};

use teimoso_mock::{Config, Mock, Route, Step};

use crate::{call, finish, from_toml, get, pay, send};

#[test]
fn one_counter_serves_every_path_and_the_last_step_repeats() {
    let mock = Mock::start("503:times=2, 429, 200").unwrap();
    let statuses = ["/a", "/b", "/_mock/counts", "/c", "/d", "/e"].map(|p| get(&mock, p).status());
    assert_eq!(statuses, [503, 503, 200, 429, 200, 200]);
    assert_eq!(mock.requests().len(), 5);
}

#[test]
fn routes_match_by_method_and_path_and_count_apart() {
    let config = Config::new("404")
        .unwrap()
        .route(Route::new("/charges", "500,201".parse().unwrap()).method("post"))
        .route(Route::new("/charges/*/refunds", "502,202".parse().unwrap()))
        .route(Route::new("/charges*", "503,200".parse().unwrap()));
    let mock = Mock::with(config).unwrap();
    let cases = [
        ("POST /charges?a=1", 500),
        ("GET /charges", 503),
        ("POST /charges/1/refunds", 502),
        ("POST /charges", 201),
        ("GET /charges/refunds", 200),
        ("GET /other", 404),
    ];
    for (line, status) in cases {
        assert_eq!(call(&mock, line, "").status(), status, "{line}");
    }
}

#[test]
fn a_script_can_count_for_each_key() {
    let mock = from_toml("[[routes]]\npath = '/charges'\ncount = 'key'\nscript = [503, 201]");
    assert_eq!(["a", "b", "a", "b"].map(|key| pay(&mock, key, "").status()), [503, 503, 201, 201]);
}

#[test]
fn a_step_sets_headers_and_a_body_in_either_form() {
    let table = "script = [{ status = 202, body = '{\"id\": \"{id}\", \"n\": 1}', \
                 headers = { X-Trace = 'a:b' } }]";
    let script = "202:header=X-Trace='a:b':body='{\"id\": \"{id}\", \"n\": 1}'";
    for mock in [from_toml(table), Mock::start(script).unwrap()] {
        let answer = pay(&mock, "k", "");
        assert_eq!((answer.status(), answer.body()), (202, r#"{"id": "res_1", "n": 1}"#));
        assert_eq!(answer.header("x-trace"), Some("a:b"));
        assert_eq!(answer.header("content-type"), Some("application/json"));
    }
}

#[test]
fn a_body_may_be_any_bytes() {
    let step = "429".parse::<Step>().unwrap().body([0xff, 0x00, 0x01]);
    let mock = Mock::with(Config::default().script(step.into())).unwrap();
    assert_eq!(get(&mock, "/").header("content-length"), Some("3"));
}

#[test]
fn events_are_framed_and_paced() {
    let mock = from_toml(r#"script = [{ events = ["a\nb", "event: end"], every = "50ms" }]"#);
    let started = Instant::now();
    let answer = get(&mock, "/");
    assert!(started.elapsed() >= Duration::from_millis(50));
    assert_eq!(answer.header("content-type"), Some("text/event-stream"));
    assert_eq!(answer.body(), "11\r\ndata: a\ndata: b\n\n\r\nC\r\nevent: end\n\n\r\n0\r\n\r\n");
}

#[test]
fn a_delay_and_the_latency_come_before_the_answer() {
    let mock = from_toml("script = '200:delay=60ms'\nlatency = '40ms..50ms'");
    assert_eq!(get(&mock, "/").status(), 200);
    let request = &mock.requests()[0];
    assert!(request.ended().unwrap() - request.at() >= Duration::from_millis(100));
}

#[test]
fn retry_after_goes_out_as_written_or_in_seconds() {
    let as_written = ["5", "0.503", "-5", ""].map(|value| (value, value));
    for (value, sent) in [("2min", "120"), ("1500ms", "2")].into_iter().chain(as_written) {
        let mock = Mock::start(&format!("429:retry-after={value}")).unwrap();
        assert_eq!(get(&mock, "/").header("retry-after"), Some(sent));
    }
}

#[test]
fn a_retry_date_is_so_long_after_the_answers_own_date() {
    let mock = Mock::start("503:retry-after-date=5,503:retry-after-date=1min").unwrap();
    for seconds in [5, 60] {
        let answer = get(&mock, "/");
        let date = |name| httpdate::parse_http_date(answer.header(name).unwrap()).unwrap();
        assert_eq!(date("retry-after").duration_since(date("date")).unwrap().as_secs(), seconds);
    }
}

#[test]
fn the_rate_limiter_answers_429_and_applies_nothing() {
    let mock = from_toml("rate_limit = '1/h'\nburst = 2");
    assert_eq!(["a", "b"].map(|key| pay(&mock, key, "").status()), [201, 201]);
    let refused = pay(&mock, "c", "");
    let wait: u32 = refused.header("retry-after").unwrap().parse().unwrap();
    assert!(refused.status() == 429 && (3500..=3600).contains(&wait));
    assert_eq!((mock.counts().throttled, mock.counts().resources), (1, 2));
}

#[test]
fn the_log_shows_what_arrived() {
    let mock = Mock::start("504:commit").unwrap();
    finish(send(&mock, "PATCH /a/b?c=d", "X-Idempotency-Key: k\r\nX-Name: é:1\r\n", "hello"));
    let request = &mock.requests()[0];
    assert_eq!((request.method(), request.path(), request.target()), ("PATCH", "/a/b", "/a/b?c=d"));
    assert_eq!((request.key(), request.header("X-NAME")), (Some("k"), Some("é:1")));
    assert_eq!((request.body(), request.status()), (&b"hello"[..], Some(504)));
    assert!(request.applied() && !request.abandoned());
}

#[tokio::test]
async fn an_async_test_can_start_await_and_drop_a_mock() {
    let mock = Mock::start("hang").unwrap();
    let (_, _client) = tokio::join!(mock.until(|counts| counts.requests == 1), async {
        send(&mock, "GET /", "", "")
    });
    assert_eq!(mock.counts().waiting, 1);
}
