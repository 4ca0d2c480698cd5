use teimoso_mock::{Config, Mock};

use crate::{finish, get, pay, send, wait};

#[test]
fn the_log_is_bounded_while_the_counts_and_the_ledger_miss_nothing() {
    let mock = Mock::with(Config::default().log_limit(3)).unwrap();
    for n in 0..20 {
        pay(&mock, &format!("key-{n}"), &n.to_string());
    }
    assert_eq!(pay(&mock, "key-0", "0").json()["id"], "res_1");
    pay(&mock, "new-key", "1");
    assert_eq!(mock.requests().iter().map(|r| r.number()).collect::<Vec<_>>(), [20, 21, 22]);
    let counts = mock.counts();
    assert_eq!((mock.resources().len(), counts.resources, counts.duplicates), (3, 21, 1));
}

#[test]
fn a_large_body_is_compared_whole_but_kept_in_part() {
    let mock = Mock::start("201,200:size=3MiB").unwrap();
    let upload = "x".repeat(2 << 20);
    pay(&mock, "k", &upload);
    let request = &mock.requests()[0];
    assert_eq!((request.body().len(), request.body_len()), (64 << 10, 2 << 20));
    assert!(request.body_is(&upload) && !request.body_is(upload + "y"));
    assert_eq!(get(&mock, "/").body().len(), 3 << 20);
}

#[test]
fn a_crowd_is_held_and_released_together() {
    let mock = Mock::start("200:hold").unwrap();
    let crowd: Vec<_> = (0..200).map(|_| send(&mock, "GET /", "", "")).collect();
    wait(&mock, |counts| counts.waiting == 200);
    mock.release();
    assert!(crowd.into_iter().all(|client| finish(client).status() == 200));
    assert_eq!((mock.counts().waiting, mock.counts().peak_waiting), (0, 200));
}
