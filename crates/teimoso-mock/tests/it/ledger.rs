use std::io::Write;

use teimoso_mock::{Config, Mock};

use crate::{call, connect, finish, pay, send, start_payment, wait};

#[test]
fn a_repeated_key_takes_a_step_and_a_success_returns_the_first_resource() {
    let mock = Mock::start("504:commit,503,reset:commit,201").unwrap();
    let answers = [(); 4].map(|()| pay(&mock, "k", "{}"));
    assert_eq!(answers.each_ref().map(|answer| answer.status()), [504, 503, 0, 201]);
    assert_eq!(answers[3].json()["id"], "res_1");
    assert_eq!(answers[3].header("idempotent-replayed"), Some("true"));
    assert_eq!(mock.resources().len(), 1);
    assert_eq!(pay(&mock, "other", "{}").json()["id"], "res_2");
}

#[test]
fn a_replay_repeats_the_first_status_and_body() {
    let mock = Mock::start("202:body=first {id},200:body=second").unwrap();
    for _ in 0..2 {
        let answer = pay(&mock, "k", "");
        assert_eq!((answer.status(), answer.body()), (202, "first res_1"));
    }
}

#[test]
fn a_key_gets_409_while_its_write_runs() {
    let mock = Mock::start("201:hold,201").unwrap();
    let first = start_payment(&mock, "k", "{}");
    wait(&mock, |counts| counts.waiting == 1);
    assert_eq!(pay(&mock, "k", "{}").status(), 409);
    mock.release();
    assert_eq!(finish(first).json(), pay(&mock, "k", "{}").json());
}

#[test]
fn a_slow_write_runs_on_without_its_client_unless_it_was_committed() {
    for (script, status) in [("201:delay=1h,201", 409), ("201:commit:delay=1h,201", 201)] {
        let mock = Mock::start(script).unwrap();
        drop(start_payment(&mock, "k", "{}"));
        wait(&mock, |counts| counts.abandoned == 1);
        assert_eq!((pay(&mock, "k", "{}").status(), mock.resources().len()), (status, 1));
    }
}

#[test]
fn a_key_gets_422_with_another_payload_or_path() {
    let mock = Mock::start("201").unwrap();
    assert_eq!(["1", "2"].map(|body| pay(&mock, "k", body).status()), [201, 422]);
    assert_eq!(finish(send(&mock, "POST /other", "Idempotency-Key: k\r\n", "1")).status(), 422);
    assert_eq!(mock.resources().len(), 1);
}

#[test]
fn without_key_support_or_with_a_blank_key_a_repeat_is_a_duplicate() {
    let (on, other_header) = (Config::default(), Config::default().key_header("Request-Id"));
    for (config, key) in [(on.clone().keys(false), "k"), (on, " "), (other_header, "k")] {
        let mock = Mock::with(config).unwrap();
        assert_eq!([(); 2].map(|()| pay(&mock, key, "1").json()["id"].clone()), ["res_1", "res_2"]);
        assert_eq!((mock.counts().duplicates, mock.times_applied("POST", "/charges", "1")), (1, 2));
    }
}

#[test]
fn idempotent_methods_create_nothing() {
    let mock = Mock::start("pass").unwrap();
    for method in ["GET", "HEAD", "PUT", "DELETE"] {
        assert_eq!(call(&mock, &format!("{method} /"), "").status(), 200);
    }
    assert!(mock.resources().is_empty());
}

#[test]
fn a_whole_write_is_applied_even_if_its_client_leaves_at_once() {
    let mock = Mock::start("201").unwrap();
    (0..100).for_each(|n| drop(start_payment(&mock, &n.to_string(), "{}")));
    wait(&mock, |counts| counts.resources == 100);
}

#[test]
fn a_write_that_broke_off_is_logged_but_takes_no_step() {
    let mock = Mock::start("201,500").unwrap();
    connect(&mock).write_all(b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf").unwrap();
    wait(&mock, |counts| counts.abandoned == 1);
    assert_eq!((mock.requests()[0].body(), mock.resources().len()), (&b"half"[..], 0));
    assert_eq!(pay(&mock, "k", "").status(), 201);
}
