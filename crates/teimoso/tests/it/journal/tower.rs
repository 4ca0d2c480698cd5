//! The same rules over HTTP, where the tower layer and the reqwest client share one driver.

use ::tower::{ServiceBuilder, ServiceExt};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use teimoso::{
    Duplicate,
    EntryState::*,
    Error, Report, Upstream,
    tower::{ClientError, Layer},
};
use teimoso_mock::{Config, Mock};

use super::*;

struct Rig {
    disk: Disk,
    journal: Journal,
    mock: Mock,
    upstream: Upstream,
}

impl Rig {
    fn new(script: &str) -> Self {
        let (disk, mock) =
            (Disk::new(), Mock::with(Config::new(script).unwrap().keys(false)).unwrap());
        let (journal, settings) = (disk.open(), Settings::new().dedup(Duration::from_secs(3600)));
        let upstream =
            Upstream::builder("api").settings(settings).journal(&journal).build().unwrap();
        Self { disk, journal, mock, upstream }
    }

    async fn post(&self, target: &str, token: &str) -> Result<Response<Bytes>, Error<ClientError>> {
        let client = Client::builder(TokioExecutor::new()).build_http();
        let service =
            ServiceBuilder::new().layer(Layer::new(self.upstream.clone())).service(client);
        let request = Request::post(format!("{}{target}", self.mock.url()));
        let request = request.header("idempotency-key", "k").header("authorization", token);
        let (head, body) =
            service.oneshot(request.body(Full::<Bytes>::from("5")).unwrap()).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await.unwrap().to_bytes()))
    }
}

fn report(answer: &Response<Bytes>) -> &Report {
    answer.extensions().get().unwrap()
}

#[tokio::test]
async fn duplicates_share_one_request_and_any_of_them_acknowledges_it() {
    let rig = Rig::new("201:chunked:size=100KiB");
    let (a, b) = tokio::join!(rig.post("/charges", "a"), rig.post("/charges", "a"));
    let (a, b, later) = (a.unwrap(), b.unwrap(), rig.post("/charges", "a").await.unwrap());
    assert!(a.body().len() == 100 << 10 && a.body() == b.body() && a.body() == later.body());
    assert!(report(&a).is_replay() != report(&b).is_replay() && report(&later).is_replay());
    assert_eq!((later.status().as_u16(), rig.mock.requests().len()), (201, 1));
    assert_eq!(later.headers()["teimoso-source"], "dedup");
    drop((a, b));
    assert_eq!(rig.disk.states(&rig.journal), [Unacknowledged]);
    report(&later).acknowledge();
    assert_eq!(rig.disk.states(&rig.journal), []);

    for (target, token, why) in
        [("/charges?a", "a", Duplicate::OtherPayload), ("/charges", "b", Duplicate::OtherIdentity)]
    {
        assert_eq!(rig.post(target, token).await.unwrap_err().report().duplicate(), Some(why));
    }
}

#[tokio::test]
async fn a_lost_answer_names_its_entry_and_its_key_is_not_sent_again() {
    let rig = Rig::new("504:commit,201");
    let lost = rig.post("/charges?secret", "a").await.unwrap();
    let entry = only_open(&rig.journal);
    assert_eq!((entry.path(), entry.last_status()), ("/charges", Some(504)));
    assert_eq!(report(&lost).journal_id(), Some(entry.id()));
    assert_eq!(lost.headers()["teimoso-journal-id"], entry.id());
    assert!(matches!(rig.post("/charges?secret", "a").await, Err(Error::Unknown(_))));
    assert_eq!(rig.mock.requests().len(), 1);
}

#[tokio::test]
async fn a_request_that_cannot_be_recorded_is_not_sent() {
    let rig = Rig::new("201");
    std::fs::remove_file(&rig.disk.path).unwrap();
    let refused = rig.post("/charges", "a").await.unwrap_err();
    assert_eq!(refused.report().stop(), Some(teimoso::Stop::StoreUnavailable));
    assert_eq!(rig.mock.requests().len(), 0);
}

#[tokio::test]
async fn a_key_that_was_used_at_another_host_is_not_answered_from_there() {
    let first = Rig::new("201");
    first.post("/hook", "a").await.unwrap();
    let second = Rig { mock: Mock::start("201").unwrap(), ..first };
    let refused = second.post("/hook", "a").await.unwrap_err();
    assert_eq!(refused.report().duplicate(), Some(Duplicate::OtherPayload));
}
