//! DescribeAcls. ACLs are declared in `BrokerUser` resources, so clients can only read them.

use std::collections::BTreeMap;

use paceline_protocol::users::{Acl, CLUSTER_RESOURCE, ResourceType};
use paceline_wire::{AclDescription, DescribeAclsRequest, DescribeAclsResource, DescribeAclsResponse, Str};

use super::Call;

const ANY: i8 = 1;
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const ALLOW: i8 = 3;

pub async fn describe_acls(call: Call, filter: DescribeAclsRequest) -> DescribeAclsResponse {
    let metadata = &call.view().metadata;
    let passes = |wanted: i8, found: i8| wanted == ANY || wanted == found;
    let passes_text = |wanted: &Option<Str>, found: &str| wanted.as_deref().is_none_or(|wanted| wanted == found);
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (user_name, user) in &metadata.users {
        let principal = Str::from(format!("User:{user_name}"));
        let shown = passes_text(&filter.principal_filter, &principal) && passes_text(&filter.host_filter, "*");
        for acl in user.acls.iter().filter(|_| shown && passes(filter.permission_type, ALLOW)) {
            let (name, pattern) = pattern(acl);
            let named = match (filter.pattern_type_filter, &filter.resource_name_filter) {
                (MATCH, wanted) => wanted.as_ref().is_none_or(|wanted| acl.covers(wanted)),
                (wanted_pattern, wanted) => passes(wanted_pattern, pattern) && passes_text(wanted, name),
            };
            let operations = acl.operations.iter().map(|&operation| operation as i8);
            for operation in operations.filter(|&operation| passes(filter.operation, operation)) {
                if named && passes(filter.resource_type_filter, acl.resource as i8) {
                    let (principal, host) = (principal.clone(), Str::from_static("*"));
                    let entry = AclDescription { principal, host, operation, permission_type: ALLOW };
                    found.entry((acl.resource as i8, name, pattern)).or_default().push(entry);
                }
            }
        }
    }
    let resources = found.into_iter().map(|((resource_type, name, pattern_type), acls)| DescribeAclsResource {
        resource_type,
        resource_name: name.into(),
        pattern_type,
        acls,
    });
    DescribeAclsResponse { resources: resources.collect(), ..DescribeAclsResponse::default() }
}

fn pattern(acl: &Acl) -> (&str, i8) {
    match (acl.resource, acl.prefix) {
        (ResourceType::Cluster, _) => (CLUSTER_RESOURCE, LITERAL),
        (_, true) => (&acl.name, PREFIXED),
        (_, false) => (&acl.name, LITERAL),
    }
}
