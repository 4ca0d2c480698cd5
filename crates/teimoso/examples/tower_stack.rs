//! A tower stack: teimoso on the outside, and a concurrency limit that each attempt passes through.
//!
//! `cargo run --example tower_stack`

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use hyper_util::{client::legacy, rt::TokioExecutor};
use teimoso::{Hosts, Report, Settings, tower::Layer};
use teimoso_mock::Mock;
use tower::{ServiceBuilder, ServiceExt};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let api = Mock::start("429:retry-after=0.2,reset:commit,201")?;

    // This client follows no redirects, so its failure to connect proves that nothing was sent.
    let teimoso = Layer::new(Hosts::new(Settings::new())?)
        .not_sent_if(|error| error.downcast_ref().is_some_and(legacy::Error::is_connect));
    let service = ServiceBuilder::new()
        .layer(teimoso)
        .concurrency_limit(64)
        .service(legacy::Client::builder(TokioExecutor::new()).build_http());

    let order = Request::post(format!("{}/orders", api.url()))
        .header("Idempotency-Key", "order-42")
        .body(Full::new(Bytes::from("item=tea")))?;
    let answer = service.oneshot(order).await?;

    if let Some(report) = answer.extensions().get::<Report>() {
        println!("{} after {report} and {:.1?} of waiting", answer.status(), report.waited());
    }
    assert_eq!((api.requests().len(), api.resources().len()), (3, 1));
    Ok(())
}
