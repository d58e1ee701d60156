//! Writes `librdkafka` to a topic ten times a second, with the token that a file holds at each login.
//!
//! It takes the bootstrap addresses, the topic, the token's file and the CA's file. Any error ends it.

use std::error::Error;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rdkafka::client::OAuthToken;
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

struct TokenFile(String);

impl ClientContext for TokenFile {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        let token = std::fs::read_to_string(&self.0)?;
        let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1).ok_or("it is not a JWT")?)?;
        let expiry = serde_json::from_slice::<serde_json::Value>(&claims)?["exp"].as_i64().ok_or("it has no expiry")?;
        Ok(OAuthToken { token, principal_name: "unused".into(), lifetime_ms: expiry * 1000 })
    }
}

impl ProducerContext for TokenFile {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            eprintln!("{error}");
            std::process::exit(1);
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, bootstrap, topic, token, authority] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give BOOTSTRAP TOPIC TOKEN_FILE CA_FILE".into());
    };
    let producer: ThreadedProducer<TokenFile> = ClientConfig::new()
        .set("bootstrap.servers", bootstrap)
        .set("security.protocol", "SASL_SSL")
        .set("sasl.mechanism", "OAUTHBEARER")
        .set("ssl.ca.location", authority)
        .create_with_context(TokenFile(token.clone()))?;
    loop {
        producer.send(BaseRecord::<(), _>::to(topic).payload("librdkafka")).map_err(|(error, _)| error)?;
        std::thread::sleep(Duration::from_millis(100));
    }
}
