//! OpenID Connect discovery, and JSON Web Key Sets (RFC 7517).

use std::time::Duration;

use http::Uri;
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use kube::{Client, Config};
use paceline_resources::OAuth;
use paceline_rpc::Credentials;
use serde_json::{Map, Value};

const DEADLINE: Duration = Duration::from_secs(5);
const DISCOVERY: &str = "/.well-known/openid-configuration";
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_KEYS: usize = 32;
const MAX_KEY_BYTES: usize = 2048;
/// What a signature is checked with. A certificate chain is larger than all of it.
const KEY_FIELDS: [&str; 7] = ["kid", "kty", "crv", "n", "e", "x", "y"];

/// What an issuer says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    pub issuer: String,
    pub keys: Vec<String>,
}

/// The error never quotes a response, since whoever names the URL reads the error.
pub async fn fetch(kubernetes: &Client, spec: &OAuth, authorities: String) -> Result<Published, String> {
    let Some(issuer) = spec.issuer.clone() else {
        // The API server has the keys also where its documents point to a public copy.
        let ask = async |path| get(kubernetes, path).await.map_err(|cause| format!("the API server's {path}: {cause}"));
        let issuer = ask(DISCOVERY).await?["issuer"].as_str().ok_or("the API server names no issuer")?.to_owned();
        return Ok(Published { issuer, keys: signing_keys(&ask("/openid/v1/jwks").await?)? });
    };
    let trust = Credentials { authorities, ..Credentials::default() };
    let url = match spec.jwks_uri.clone() {
        Some(url) => url,
        None => {
            let document = get_outside(&format!("{}{DISCOVERY}", issuer.trim_end_matches('/')), &trust).await?;
            if document["issuer"] != issuer {
                return Err(format!("the OpenID configuration of {issuer} names another issuer; a final / counts too"));
            }
            let is_safe = |url: &&str| url.starts_with("https://") || !issuer.starts_with("https://");
            let url = document["jwks_uri"].as_str().filter(is_safe);
            url.ok_or_else(|| format!("the OpenID configuration of {issuer} has no usable jwks_uri"))?.to_owned()
        }
    };
    Ok(Published { keys: signing_keys(&get_outside(&url, &trust).await?)?, issuer })
}

async fn get_outside(url: &str, trust: &Credentials) -> Result<Value, String> {
    let request = async {
        let mut parts = url.parse::<Uri>().map_err(|error| error.to_string())?.into_parts();
        let path = parts.path_and_query.replace(http::uri::PathAndQuery::from_static("/"));
        let mut config = Config::new(Uri::from_parts(parts).map_err(|error| error.to_string())?);
        let roots = trust.outside_roots().map_err(|error| error.to_string())?;
        (config.root_cert, config.default_retry) = (Some(roots.iter().map(|root| root.to_vec()).collect()), false);
        let client = Client::try_from(config).map_err(|error| error.to_string())?;
        get(&client, path.as_ref().map_or("/", |path| path.as_str())).await
    };
    request.await.map_err(|cause| format!("cannot get {url}: {cause}"))
}

async fn get(client: &Client, path: &str) -> Result<Value, String> {
    let request = async {
        let request = http::Request::get(path).body(Body::empty()).map_err(|error| error.to_string())?;
        let response = client.send(request).await.map_err(|error| innermost(&error))?;
        if !response.status().is_success() {
            return Err(format!("the answer is {}", response.status()));
        }
        let body = Limited::new(response.into_body(), MAX_DOCUMENT_BYTES).collect().await;
        serde_json::from_slice(&body.map_err(|error| error.to_string())?.to_bytes())
            .map_err(|_| "it is not JSON".into())
    };
    tokio::time::timeout(DEADLINE, request).await.map_err(|_| format!("no answer within {DEADLINE:?}"))?
}

fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// In a fixed order, so that an issuer that shuffles them causes no commit.
fn signing_keys(set: &Value) -> Result<Vec<String>, String> {
    let all = set["keys"].as_array().into_iter().flatten();
    let public = all.filter(|key| matches!(key["kty"].as_str(), Some("RSA" | "EC" | "OKP")) && key["use"] != "enc");
    let fields = |key: &Value| {
        Map::from_iter(KEY_FIELDS.iter().filter_map(|name| Some((name.to_string(), key.get(name)?.clone()))))
    };
    let mut keys = Vec::from_iter(public.map(|key| Value::from(fields(key)).to_string()));
    keys.retain(|key| key.len() <= MAX_KEY_BYTES);
    keys.sort();
    match keys.len() {
        1..=MAX_KEYS => Ok(keys),
        count => Err(format!("the issuer publishes {count} signing keys, and there must be 1 to {MAX_KEYS}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_public_parts_of_signing_keys_are_kept() {
        let rsa = json!({"kty": "RSA", "kid": "a", "n": "n", "e": "e", "d": "private", "x5c": ["chain"]});
        let others = [json!({"kty": "oct", "k": "secret"}), json!({"kty": "RSA", "use": "enc"})];
        let kept = signing_keys(&json!({"keys": [others[0], rsa, others[1]]})).unwrap();
        let kept = Vec::from_iter(kept.iter().map(|key| serde_json::from_str::<Value>(key).unwrap()));
        assert_eq!(kept, [json!({"kty": "RSA", "kid": "a", "n": "n", "e": "e"})]);
        assert!(signing_keys(&json!({"keys": others})).unwrap_err().contains("0 signing keys"));
    }
}
