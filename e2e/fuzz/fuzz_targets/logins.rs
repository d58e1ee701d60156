//! SASL tokens, with 0xff between them. The input does not know the password, so it must never log in.
#![no_main]

// The two files are built alone, as the crates that hold them would bring a whole server along.
extern crate self as paceline_rpc;

#[allow(dead_code)]
#[path = "../../../broker/src/kafka/security/sasl.rs"]
mod sasl;
#[allow(dead_code)]
#[path = "../../../protocol/rpc/src/scram.rs"]
mod scram;

use std::sync::LazyLock;

use paceline_protocol::metadata::Metadata;
use paceline_protocol::users::{Credential, Mechanism, User};
use sasl::{Exchange, MECHANISMS, Step};

struct Principal;

impl Principal {
    fn by_password(_: &str, _: Mechanism, _: &Credential) -> Self {
        Principal
    }
}

static METADATA: LazyLock<Metadata> = LazyLock::new(|| {
    let password = scram::derive(uuid::Uuid::new_v4().as_bytes(), b"seed");
    let mut metadata = Metadata::default();
    metadata.users.insert("u".to_owned(), User { password: Some(password), ..User::default() }.into());
    metadata
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&mechanism, tokens)) = data.split_first() else { return };
    let mut exchange = Exchange::new(MECHANISMS[usize::from(mechanism) % MECHANISMS.len()]).unwrap();
    let mut nonce = String::new();
    for token in tokens.split(|byte| *byte == 0xff).take(3) {
        // 0xfe stands for the server's nonce, which no input could guess.
        let token = token.split(|byte| *byte == 0xfe).take(4).collect::<Vec<_>>().join(nonce.as_bytes());
        match exchange.step(&token, &METADATA) {
            Ok(Step::Challenge(challenge)) => nonce = challenge.split(',').next().unwrap().to_owned(),
            Ok(Step::Done(..)) => panic!("it logged in"),
            Err(_) => return,
        }
    }
});
