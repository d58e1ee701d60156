//! ACLs, credentials and quotas.

use paceline_wire::*;

use super::side::Side;

pub fn acls(side: &mut Side) {
    let principal = Str::from(format!("User:{}", side.name("u")));
    for _ in 0..12 {
        let (resource_type, operation) = (side.or_rarely(2, &[3, 4, 5, 6, 7]), side.or_rarely(3, &[2, 8, 9, 15]));
        let (name, host) = (
            side.pick(&["a", "a", "ab", "ab", "*", "kafka-cluster", ""]),
            side.or_rarely("*", &["10.0.0.1", "10.0.0.0/8", "10.0.0.0/99", "name", ""]),
        );
        if side.rng.bool() {
            let creation = AclCreation {
                resource_type,
                resource_name: name.into(),
                resource_pattern_type: side.rng.i8(3..=4),
                principal: side.or_rarely(principal.clone(), &[principal.clone(), "untyped".into()]),
                host: host.into(),
                operation,
                permission_type: side.rng.i8(2..=3),
            };
            let creations = vec![creation; side.or_rarely(1, &[2])];
            side.ask(CreateAclsRequest { creations });
        } else {
            let filter = DescribeAclsRequest {
                resource_type_filter: side.pick(&[1, resource_type]),
                resource_name_filter: side.rng.bool().then(|| name.into()),
                pattern_type_filter: side.rng.i8(1..=4),
                principal_filter: Some(principal.clone()),
                host_filter: side.rng.bool().then(|| host.into()),
                operation: side.pick(&[1, operation]),
                permission_type: side.pick(&[1, 1, 2, 3]),
            };
            side.ask(filter.clone());
            if side.rng.bool() {
                side.ask(DeleteAclsRequest { filters: vec![filter] });
            }
        }
        side.barrier();
    }
}

pub fn users(side: &mut Side) {
    let (user, client) = (side.name("u"), side.name("c"));
    for _ in 0..12 {
        let (name, mechanism) = (side.or_rarely(user.clone(), &["".into()]), side.pick(&[1, 1, 2, 2, 0, 9]));
        let component =
            |kind: &str, name: Option<&Str>| EntityComponent { entity_type: kind.into(), entity_name: name.cloned() };
        match side.rng.u8(..6) {
            0 | 1 => {
                let iterations = side.or_rarely(4096, &[16_384, 4095, 16_385]);
                let upsertion = ScramCredentialUpsertion {
                    name: name.clone(),
                    mechanism,
                    iterations,
                    salt: "salt".into(),
                    salted_password: vec![1; 32].into(),
                };
                let (deleted, upserted) = side.pick(&[(0, 1), (0, 1), (1, 0), (1, 1), (0, 2)]);
                side.ask(AlterUserScramCredentialsRequest {
                    deletions: vec![ScramCredentialDeletion { name, mechanism }; deleted],
                    upsertions: vec![upsertion; upserted],
                });
            }
            2 => {
                let users = side.pick(&[None, Some(1), Some(2)]).map(|count| vec![UserName { name }; count]);
                side.ask_for_part(0, DescribeUserScramCredentialsRequest { users }, |response| {
                    response.results.retain(|result| result.user == user || result.user.is_empty());
                });
            }
            3 | 4 => {
                // Every entity that can be stored has a name of this sequence.
                let entity = side.pick(&[
                    vec![component("user", Some(&name))],
                    vec![component("user", Some(&name))],
                    vec![component("client-id", Some(&client))],
                    vec![component("user", Some(&name)), component("client-id", None)],
                    vec![component("user", None), component("client-id", Some(&client))],
                    vec![component("user", Some(&name)), component("ip", None)],
                    vec![component("other", Some(&name))],
                    vec![],
                ]);
                let key = side.pick(&[
                    "producer_byte_rate",
                    "consumer_byte_rate",
                    "request_percentage",
                    "connection_creation_rate",
                    "other",
                ]);
                let operation = QuotaOperation {
                    key: key.into(),
                    value: side.or_rarely(1e6, &[0.0, -1.0, 1.5, 1e30]),
                    remove: side.rng.u8(..4) == 0,
                };
                let (ops, validate_only) = (vec![operation; side.or_rarely(1, &[2])], side.rng.u8(..6) == 0);
                side.ask(AlterClientQuotasRequest { entries: vec![QuotaAlteration { entity, ops }], validate_only });
            }
            _ => {
                let filter = |kind: &str, match_type, name: Option<&Str>| QuotaFilter {
                    entity_type: kind.into(),
                    match_type,
                    _match: name.cloned(),
                };
                let components = side.pick(&[
                    vec![filter("user", 0, Some(&user))],
                    vec![filter("user", 0, Some(&user)), filter("client-id", 2, None)],
                    vec![filter("user", 1, None), filter("client-id", 0, Some(&client))],
                    vec![filter("client-id", 0, Some(&client))],
                    vec![filter("user", 0, None)],
                    vec![filter("other", 2, None)],
                    vec![filter("ip", 2, None), filter("user", 2, None)],
                ]);
                let strict = side.rng.bool();
                side.ask(DescribeClientQuotasRequest { components, strict });
            }
        }
        side.barrier();
    }
}
