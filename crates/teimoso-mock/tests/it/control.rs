use serde_json::json;
use teimoso_mock::Mock;

use crate::{call, finish, get, pay, send, wait};

#[test]
fn requests_and_resources_are_json_arrays_and_reset_starts_again() {
    let mock = Mock::start("504:commit,201").unwrap();
    for _ in 0..2 {
        assert_eq!([(); 2].map(|()| pay(&mock, "k", "é").status()), [504, 201]);
        let requests = get(&mock, "/_mock/requests").json();
        let column = |name| json!([requests[0][name], requests[1][name], requests[2][name]]);
        assert_eq!(column("applied"), json!([true, false, null]));
        assert_eq!(column("status"), json!([504, 201, null]));
        assert_eq!(requests[0]["headers"]["idempotency-key"], "k");
        let resources = get(&mock, "/_mock/resources").json();
        assert_eq!((&resources[0]["id"], &resources[0]["body"]), (&json!("res_1"), &json!("é")));
        assert_eq!(get(&mock, "/_mock/counts").json()["replays"], 1);
        assert_eq!(call(&mock, "POST /_mock/reset", "").status(), 200);
        assert_eq!(get(&mock, "/_mock/requests").json(), json!([]));
    }
}

#[test]
fn a_request_from_before_a_reset_leaves_the_new_counts_alone() {
    let mock = Mock::start("200:hold").unwrap();
    let early = send(&mock, "GET /", "", "");
    wait(&mock, |counts| counts.waiting == 1);
    mock.reset();
    call(&mock, "POST /_mock/release", "");
    assert_eq!((finish(early).status(), mock.counts()), (200, Default::default()));
}

#[test]
fn behaviour_changes_over_http_and_the_ledger_stays() {
    let mock = Mock::start("201").unwrap();
    pay(&mock, "k", "");
    call(&mock, "POST /_mock/config", "failure_rate = '100%'\nfailures = 502");
    assert_eq!(pay(&mock, "k", "").status(), 502);
    call(&mock, "PUT /_mock/config", "");
    call(&mock, "POST /_mock/script", "429,201\n");
    assert_eq!([(); 2].map(|()| pay(&mock, "k", "").status()), [429, 201]);
    assert_eq!(mock.resources().len(), 1);
}

#[test]
fn a_bad_change_is_refused_and_changes_nothing() {
    let mock = Mock::start("202").unwrap();
    let upstream = format!("upstream = '{}'", mock.url());
    let cases = [
        ("POST /_mock/script", "nonsense", 400, "step 1"),
        ("POST /_mock/config", &upstream, 400, "fixed at the start"),
        ("POST /_mock/config", "script = '200:body=${PATH}'", 400, "PATH is not set"),
        ("GET /_mock/reset", "", 405, "POST"),
        ("GET /_mock/nothing", "", 404, "requests"),
    ];
    for (line, body, status, cause) in cases {
        let answer = call(&mock, line, body);
        assert!(answer.status() == status && answer.body().contains(cause), "{}", answer.text);
    }
    assert_eq!(get(&mock, "/").status(), 202);
}

#[test]
fn a_web_page_from_elsewhere_may_not_use_the_controls() {
    let mock = Mock::start("200").unwrap();
    let cases = [
        ("Origin: https://example.com", 403),
        ("Origin: null", 403),
        ("Host: example.com:80", 403),
        ("Origin: http://localhost:3000", 200),
        ("Host: [::1]:9000", 200),
    ];
    for (header, status) in cases {
        let answer = finish(send(&mock, "GET /_mock/requests", &format!("{header}\r\n"), ""));
        assert_eq!(answer.status(), status, "{header}");
    }
}
