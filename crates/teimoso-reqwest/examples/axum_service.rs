//! An axum service whose handlers share one upstream, so that all of them learn of its outage at once.
//!
//! `cargo run --example axum_service`

use std::time::Duration;

use axum::{Router, extract::State, http::StatusCode, routing::get};
use teimoso::{Settings, Upstream};
use teimoso_mock::Mock;
use teimoso_reqwest::Client;

#[derive(Clone)]
struct Rates {
    client: Client,
    url: String,
}

async fn quote(State(rates): State<Rates>) -> Result<String, (StatusCode, String)> {
    let unavailable = |why: String| (StatusCode::SERVICE_UNAVAILABLE, why);
    let answer =
        rates.client.get(&rates.url).send().await.map_err(|e| unavailable(e.to_string()))?;
    answer.into_inner().text().await.map_err(|error| unavailable(error.to_string()))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let provider = Mock::start("503,200:body=5.41,503")?;
    let settings = Settings::new()
        .base(Duration::from_millis(20))
        .grace(Duration::ZERO)
        .open_for(Duration::from_secs(30));
    let upstream = Upstream::builder("rates").settings(settings).build()?;
    let client = Client::build(reqwest::Client::builder(), upstream)?;

    let rates = Rates { client, url: provider.url().to_owned() };
    let app = Router::new().route("/quote", get(quote)).with_state(rates);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/quote", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    for _ in 0..5 {
        let answer = reqwest::get(&url).await?;
        println!("{}: {}", answer.status(), answer.text().await?);
    }
    // Two for the first quote, then five failures in a row, and none once the breaker is open.
    assert_eq!(provider.requests().len(), 7);
    Ok(())
}
