//! The values in `unreleased` for tenants and issuers.

use std::collections::BTreeMap;

use paceline_protocol::admin::Command;
use paceline_protocol::declared;
use paceline_protocol::delta::Change;
use paceline_protocol::metadata::{Owner, Resource};
use paceline_protocol::tenants::Tenant;
use paceline_protocol::tokens::Issuer;
use paceline_protocol::users::{Quotas, User};

use crate::release_0_1_0::metadata;
use crate::samples::Samples;

pub fn add(samples: &mut Samples) {
    let quotas = Quotas { produce: Some(1), fetch: Some(2) };
    let tenant = Tenant { prefixes: vec!["pay.".into()], max_partitions: Some(5), quotas };
    let (name, audience, user_claim) = ("issuer".into(), "paceline".into(), Some("sub".into()));
    let issuers = BTreeMap::from([("apps".to_owned(), Issuer { name, audience, user_claim, keys: vec!["{}".into()] })]);
    samples.variants(
        "Command",
        [Command::SetTenants([("pay".into(), tenant.clone())].into()), Command::SetIssuers(issuers.clone())],
    );
    let changes = [declared::Change::Tenant("pay".into(), Some(tenant)), declared::Change::Issuers(issuers)];
    samples.variants("DeclaredChange", changes.clone());
    samples.variants("Change", [Change::Declared(changes[0].clone())]);

    let mut state = metadata();
    changes.into_iter().for_each(|change| state.change(&Change::Declared(change)));
    samples.message("Metadata.tenants", state);
    let resource = Resource { name: "orders".into(), uid: "uid".into() }.of_tenant("pay");
    samples.message("Owner.tenant", Owner { resource, readers: ["audit".into()].into(), ..Owner::default() });
    let user = User {
        certificate_id: Some("uid".into()),
        service_account: Some("system:serviceaccount:pay:api".into()),
        oauth: true,
        tenant: Some("pay".into()),
        ..User::default()
    };
    samples.message("User.tenant", user);
}
