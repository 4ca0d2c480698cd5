//! A payment whose answer is lost on the way back, and which is still charged once.
//!
//! `cargo run --example payment`

use teimoso::{Error, Keys, Settings};
use teimoso_mock::Mock;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let provider = Mock::start("504:commit,201")?;
    let url = format!("{}/charges", provider.url());

    // Only for an API that honours idempotency keys.
    let client = teimoso_reqwest::Client::new(Settings::new().keys(Keys::Generate))?;
    match client.post(url).body("amount=2000").send().await {
        Ok(charge) => println!("charged after {}", charge.report()),
        Err(Error::Unknown(charge)) => println!("check key {:?}", charge.report().key()),
        Err(Error::Failed(charge)) => println!("not charged: {charge}"),
    }

    let (requests, charges) = (provider.requests().len(), provider.resources().len());
    println!("the provider got {requests} requests and made {charges} charge");
    assert_eq!((requests, charges), (2, 1));
    Ok(())
}
