//! DescribeUserScramCredentials and AlterUserScramCredentials (KIP-554).

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use bytes::Bytes;
use paceline_protocol::admin::{AccessEdit, Command};
use paceline_protocol::users::{Credential, Mechanism};
use paceline_rpc::scram;
use paceline_wire::*;

use super::{Call, entries};

const ITERATIONS: RangeInclusive<u32> = scram::ITERATIONS..=16_384;
const MAX_NAME_BYTES: usize = 1024;
const MAX_SALT_BYTES: usize = 256;

type Failure = (ErrorCode, Option<Str>);

pub async fn describe(
    call: Call,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let metadata = &call.view().metadata;
    let asked = request.users.unwrap_or_default();
    let mut names = BTreeSet::from_iter(asked.iter().map(|user| user.name.as_str()));
    let repeated = entries::repeated(asked.iter().map(|user| user.name.as_str()));
    if asked.is_empty() {
        let declared = metadata.users.iter().filter(|(_, user)| user.password.is_some()).map(|(name, _)| name);
        names.extend(declared.chain(metadata.dynamic.credentials.keys()).map(String::as_str));
    }
    let results = names.into_iter().map(|name| {
        let credentials = Mechanism::ALL.into_iter().filter_map(|mechanism| {
            let iterations = metadata.credential(name, mechanism)?.iterations as i32;
            Some(CredentialInfo { mechanism: mechanism as i8, iterations })
        });
        let credential_infos = Vec::from_iter(credentials.filter(|_| !repeated.contains(name)));
        let (error_code, error_message) = if repeated.contains(name) {
            named_twice(name)
        } else if credential_infos.is_empty() {
            (ErrorCode::RESOURCE_NOT_FOUND, Some(format!("the user {name:?} has no SCRAM credential").into()))
        } else {
            (ErrorCode::NONE, None)
        };
        DescribeUserScramCredentialsResult { user: name.into(), error_code, error_message, credential_infos }
    });
    DescribeUserScramCredentialsResponse { results: results.collect(), ..Default::default() }
}

pub async fn alter(call: Call, request: AlterUserScramCredentialsRequest) -> AlterUserScramCredentialsResponse {
    let deletions = request.deletions.iter().map(|each| (&each.name, edit(&each.name, each.mechanism, None)));
    let upsertions = request.upsertions.iter().map(|each| (&each.name, edit(&each.name, each.mechanism, Some(each))));
    let mut edits = BTreeMap::<Str, Result<AccessEdit, Failure>>::new();
    for (name, edit) in deletions.chain(upsertions) {
        let earlier = edits.remove(name);
        edits.insert(name.clone(), earlier.map_or(edit, |earlier| earlier.and(Err(named_twice(name)))));
    }
    let alter = async |(user, edit): (Str, Result<AccessEdit, Failure>)| {
        let (error_code, error_message) = match edit {
            Ok(edit) => entries::outcome(call.command(Command::AlterAccess(edit)).await),
            Err(failure) => failure,
        };
        AlterUserScramCredentialsResult { user, error_code, error_message }
    };
    let results = entries::each(Vec::from_iter(edits), alter).await;
    AlterUserScramCredentialsResponse { results, throttle_time_ms: 0 }
}

/// The salted password would let its holder log in, so only the keys that derive from it leave this broker.
fn edit(name: &str, number: i8, upsertion: Option<&ScramCredentialUpsertion>) -> Result<AccessEdit, Failure> {
    let unacceptable = |cause: String| (ErrorCode::UNACCEPTABLE_CREDENTIAL, Some(cause.into()));
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(unacceptable(format!("a user's name must take 1 to {MAX_NAME_BYTES} bytes")));
    }
    let unknown = || (ErrorCode::UNSUPPORTED_SASL_MECHANISM, Some(format!("{number} is not a SCRAM mechanism").into()));
    let mechanism = Mechanism::ALL.into_iter().find(|mechanism| *mechanism as i8 == number).ok_or_else(unknown)?;
    let credential = upsertion.map(|ScramCredentialUpsertion { iterations, salt, salted_password, .. }| {
        let iterations =
            u32::try_from(*iterations).ok().filter(|count| ITERATIONS.contains(count)).ok_or_else(|| {
                unacceptable(format!("the iterations must be from {} to {}", ITERATIONS.start(), ITERATIONS.end()))
            })?;
        if salt.len() > MAX_SALT_BYTES || salted_password.is_empty() {
            return Err(unacceptable(format!("the password is empty, or its salt is over {MAX_SALT_BYTES} bytes")));
        }
        Ok(Credential { salt: Bytes::copy_from_slice(salt), iterations, keys: scram::keys(mechanism, salted_password) })
    });
    Ok(AccessEdit::Credential { user: name.into(), mechanism, credential: credential.transpose()? })
}

fn named_twice(name: &str) -> Failure {
    (ErrorCode::DUPLICATE_RESOURCE, Some(format!("the request names the user {name:?} more than once").into()))
}
