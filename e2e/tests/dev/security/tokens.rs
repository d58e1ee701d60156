//! Logins with tokens, whose issuer's keys reach the brokers as the operator sends them.

use std::fs;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use paceline_e2e::{
    Application, Connection, TokenIssuer, http_get, metric, token_writers, unix_seconds, wait_for, wait_until,
};
use paceline_protocol::admin::Command;
use paceline_protocol::tokens::Issuer;
use paceline_protocol::users::Operation::{Read, Write};
use paceline_protocol::users::ResourceType::Topic;
use paceline_protocol::users::User;
use serde_json::{Value, json};

use super::fixture::{Port, Secured, acl, user};
use super::rights::fetch;

const ISSUER: &str = "https://issuer.example";
const ACCOUNT: &str = "system:serviceaccount:billing:api";

/// `app` logs in as [`ACCOUNT`], and may use the topic `orders`.
fn start(key: &TokenIssuer) -> Secured {
    let cluster = Secured::start(1);
    cluster.open_client().create_topic("orders", 1, 1, &[]).unwrap();
    for (name, account) in [("app", ACCOUNT), ("other", "other")] {
        let acls = vec![acl(Topic, "orders", Read), acl(Topic, "orders", Write)];
        cluster.declare(name, User { service_account: Some(account.into()), acls, ..User::default() });
    }
    trust(&cluster, key, None);
    wait_for("the keys", || log_in(&cluster, &key.sign(&claims(json!({})))).map(drop));
    cluster
}

fn trust(cluster: &Secured, key: &TokenIssuer, user_claim: Option<&str>) {
    let short = json!({"kty": "OKP", "crv": "Ed25519", "x": "AAAA", "kid": "short"});
    let (keys, user_claim) = (vec![key.public_key().to_string(), short.to_string()], user_claim.map(Into::into));
    let issuer = Issuer { name: ISSUER.into(), audience: "paceline".into(), user_claim, keys };
    cluster.command(Command::SetIssuers([("token".into(), issuer.clone()), ("apps".into(), issuer)].into()));
}

/// Sound claims with these changes. Null removes one.
fn claims(changes: Value) -> Value {
    let now = unix_seconds();
    let mut claims = json!({"iss": ISSUER, "aud": ["paceline"], "sub": ACCOUNT, "iat": now, "exp": now + 600});
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    claims
}

fn log_in(cluster: &Secured, token: &str) -> Result<Connection, String> {
    let mut connection = Connection::open(&cluster.address(0, Port::Token)).unwrap();
    connection.log_in_with_token(token).map(|_| connection)
}

fn can_read(connection: &mut Connection) -> bool {
    connection
        .try_call(12, &fetch("orders", 0))
        .is_ok_and(|answer| answer.responses[0].partitions[0].error_code.is_ok())
}

#[test]
fn each_kind_of_bad_token_is_refused_and_logged_without_the_token() {
    let (key, now) = (TokenIssuer::new("first"), unix_seconds());
    let cluster = start(&key);
    let (sound, encode) = (claims(json!({})), |value: &Value| URL_SAFE_NO_PAD.encode(value.to_string()));
    let forged = |header: Value, signature: &str| format!("{}.{}.{signature}", encode(&header), encode(&sound));
    for (token, cause) in [
        (key.sign(&claims(json!({"exp": now - 1}))), "has expired"),
        (key.sign(&claims(json!({"exp": null}))), "no usable claim"),
        (key.sign(&claims(json!({"nbf": now + 3600}))), "not valid yet"),
        (key.sign(&claims(json!({"aud": "vault"}))), "audience is not"),
        (key.sign(&claims(json!({"aud": null}))), "no usable claim"),
        (key.sign(&claims(json!({"iss": "https://other.example"}))), "issuer is not"),
        (key.sign(&claims(json!({"sub": "app"}))), "no user logs in"),
        (TokenIssuer::new("second").sign(&sound), "unknown key"),
        (TokenIssuer::new("first").sign(&sound), "signature is wrong"),
        (forged(json!({"alg": "none"}), ""), "not signed"),
        (forged(json!({"alg": "HS256", "kid": "first"}), "AAAA"), "not signed"),
        (forged(json!({"alg": "EdDSA", "kid": "short"}), "AAAA"), "unknown key"),
        ("not.a-real.token".to_owned(), "not a JWT"),
    ] {
        let mut connection = Connection::open(&cluster.address(0, Port::Token)).unwrap();
        let refusal = connection.log_in_with_token(&token).unwrap_err();
        assert!(refusal.contains(cause) && connection.is_closed(), "{cause}: {refusal}");
        let address = format!("{} ", connection.stream.local_addr().unwrap());
        // The log admits only so many lines a second.
        let is_logged = || cluster.log().lines().any(|line| line.contains(cause) && line.contains(&address));
        wait_until(cause, || is_logged() || (log_in(&cluster, &token).is_err() && cluster.log().contains(cause)));
        assert!(!cluster.log().contains(token.split('.').nth(1).unwrap()));
    }
}

#[test]
fn connection_ends_with_its_token_unless_it_logs_in_again_as_the_same_user() {
    let key = TokenIssuer::new("first");
    let cluster = start(&key);
    let short = key.sign(&claims(json!({"exp": unix_seconds() + 5})));
    let [mut renewing, mut busy, mut idle, mut changing] = [(); 4].map(|()| log_in(&cluster, &short).unwrap());
    let lifetime = renewing.log_in_with_token(&key.sign(&claims(json!({})))).unwrap();
    assert!((590_000..=600_000).contains(&lifetime), "{lifetime}");
    let refusal = changing.log_in_with_token(&key.sign(&claims(json!({"sub": "other"})))).unwrap_err();
    assert!(refusal.contains("cannot change its user") && !can_read(&mut changing), "{refusal}");
    assert!(can_read(&mut busy));
    wait_until("the expiry", || !can_read(&mut busy));
    assert!(idle.is_closed() && can_read(&mut renewing));

    cluster.command(Command::RemoveUser("app".into()));
    assert!(renewing.is_closed());
}

#[test]
fn outside_token_is_only_for_a_user_that_is_meant_to_have_one() {
    let (old, new) = (TokenIssuer::new("old"), TokenIssuer::new("new"));
    let cluster = start(&old);
    cluster.declare("ann", User { oauth: true, acls: vec![acl(Topic, "orders", Read)], ..User::default() });
    cluster.declare("admin", user(vec![acl(Topic, "orders", Read)]));
    trust(&cluster, &new, Some("name"));
    let token = |key: &TokenIssuer, name: &str| key.sign(&claims(json!({"name": name})));
    assert!(can_read(&mut wait_for("the new key", || log_in(&cluster, &token(&new, "ann")))));
    assert!(log_in(&cluster, &token(&old, "ann")).is_err());
    for name in ["admin", "app", "stranger", ACCOUNT] {
        assert!(log_in(&cluster, &token(&new, name)).err().unwrap().contains("no user"), "{name}");
    }
}

#[test]
fn java_librdkafka_and_franz_go_write_on_while_their_tokens_are_renewed() {
    const LIFE: Duration = Duration::from_secs(12);
    let key = TokenIssuer::new("first");
    let cluster = start(&key);
    let [token, authority] = ["token", "server/ca.crt"].map(|name| cluster.path(name).display().to_string());
    let renew = || {
        let fresh = key.sign(&claims(json!({"exp": unix_seconds() + LIFE.as_secs() as i64})));
        fs::write(cluster.path("fresh"), fresh).and_then(|()| fs::rename(cluster.path("fresh"), &token)).unwrap();
    };
    let bootstrap = format!("localhost:{}", cluster.endpoint(0, Port::SecureToken).port);
    let failed_logins = || {
        let (_, page) = http_get(&cluster.address(0, Port::Metrics), "/metrics").unwrap();
        metric(&page, "paceline_broker_failed_logins_total", &[]).unwrap()
    };
    let before_the_keys_arrived = failed_logins();
    renew();
    let mut writers = token_writers(&bootstrap, "orders", &token, &authority)
        .map(|(name, mut command)| (name, Application::start(&cluster.path(""), &mut command)));
    let mut all_write_after = |pause: Duration| {
        let (began, mut seen) = (Instant::now(), None);
        wait_until("a write of each client", || {
            renew();
            writers.iter_mut().for_each(|(_, writer)| writer.assert_running());
            began.elapsed() > pause && {
                let values = cluster.open_client().read_values("orders");
                let new = &values[*seen.get_or_insert(values.len())..];
                writers.iter().all(|(name, _)| new.iter().any(|value| value == name))
            }
        });
    };
    all_write_after(Duration::ZERO);
    all_write_after(LIFE * 2);
    assert_eq!(failed_logins(), before_the_keys_arrived);
}
