//! One call through teimoso's reqwest client, with the default policy and generated keys.

use std::{env, error::Error};

use teimoso::{Keys, Settings};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = teimoso_reqwest::Client::new(Settings::new().keys(Keys::Generate))?;
    let url = env::var("TEIMOSO_URL")? + "/charges";
    let request = match env::args().nth(1).as_deref() {
        Some("POST") => client.post(url).body(r#"{"amount": 100}"#),
        _ => client.get(url),
    };
    request.send().await?;
    Ok(())
}
