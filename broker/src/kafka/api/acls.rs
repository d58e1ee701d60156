//! DescribeAcls, CreateAcls and DeleteAcls.

use std::collections::BTreeMap;

use paceline_protocol::admin::{AccessEdit, Command, Outcome, Reason, Refusal};
use paceline_protocol::dynamic::{AclBinding, AclFilter};
use paceline_wire::*;

use super::{Call, entries, refusal};

/// Each has the controller read every ACL, on the thread that also holds elections.
const FILTERS_AT_ONCE: usize = 16;
const MAX_FILTERS: usize = 10_000;

fn filter(asked: &DescribeAclsRequest) -> Result<AclFilter, Refusal> {
    let text = |text: &Option<Str>| text.as_ref().map(ToString::to_string);
    let filter = AclFilter {
        principal: text(&asked.principal_filter),
        resource_type: asked.resource_type_filter,
        pattern_type: asked.pattern_type_filter,
        resource_name: text(&asked.resource_name_filter),
        host: text(&asked.host_filter),
        operation: asked.operation,
        permission_type: asked.permission_type,
    };
    let unknown = || Reason::InvalidRequest.because("the filter has an unknown type, pattern, operation or permission");
    if filter.is_valid() { Ok(filter) } else { Err(unknown()) }
}

pub async fn describe(call: Call, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let filter = match filter(&request).map_err(refusal::explain) {
        Ok(filter) => filter,
        Err((error_code, error_message)) => {
            return DescribeAclsResponse { error_code, error_message, ..Default::default() };
        }
    };
    let metadata = &call.view().metadata;
    let declared = metadata.declared_acls().map(|(_, acl)| acl).filter(|acl| filter.matches(acl));
    let created = metadata.dynamic.acls.iter().filter(|acl| filter.matches(acl)).map(|acl| AclBinding::clone(acl));
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for acl in declared.chain(created) {
        let AclBinding { principal, host, operation, permission_type, .. } = acl;
        let entry = AclDescription { principal: principal.into(), host: host.into(), operation, permission_type };
        found.entry((acl.resource_type, acl.resource_name, acl.pattern_type)).or_default().push(entry);
    }
    let resources = found.into_iter().map(|((resource_type, name, pattern_type), acls)| DescribeAclsResource {
        resource_type,
        resource_name: name.into(),
        pattern_type,
        acls,
    });
    DescribeAclsResponse { resources: resources.collect(), ..DescribeAclsResponse::default() }
}

pub async fn create(call: Call, request: CreateAclsRequest) -> CreateAclsResponse {
    let create = async |acl: AclCreation| {
        let binding = AclBinding {
            principal: acl.principal.to_string(),
            resource_type: acl.resource_type,
            pattern_type: acl.resource_pattern_type,
            resource_name: acl.resource_name.to_string(),
            host: acl.host.to_string(),
            operation: acl.operation,
            permission_type: acl.permission_type,
        };
        let (error_code, error_message) =
            entries::outcome(call.command(Command::AlterAccess(AccessEdit::CreateAcl(binding))).await);
        AclCreationResult { error_code, error_message }
    };
    CreateAclsResponse { results: entries::each(request.creations, create).await, throttle_time_ms: 0 }
}

pub async fn delete(call: Call, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let delete = async |asked: &DescribeAclsRequest| {
        if request.filters.len() > MAX_FILTERS {
            return Err(Reason::InvalidRequest.because(format!("one request may have {MAX_FILTERS} filters")));
        }
        call.command(Command::AlterAccess(AccessEdit::DeleteAcls(filter(asked)?))).await
    };
    let mut filter_results = Vec::new();
    for some in request.filters.chunks(FILTERS_AT_ONCE) {
        filter_results.extend(futures::future::join_all(some.iter().map(&delete)).await.into_iter().map(|answer| {
            match answer {
                Ok(Outcome::DeletedAcls(acls)) => DeleteAclsFilterResult {
                    matching_acls: acls.into_iter().map(matched).collect(),
                    ..Default::default()
                },
                other => {
                    let (error_code, error_message) = entries::outcome(other);
                    DeleteAclsFilterResult { error_code, error_message, matching_acls: Vec::new() }
                }
            }
        }));
    }
    DeleteAclsResponse { filter_results, throttle_time_ms: 0 }
}

fn matched((acl, deleted): (AclBinding, Result<(), Refusal>)) -> DeleteAclsMatchingAcl {
    let (error_code, error_message) = entries::outcome(deleted);
    DeleteAclsMatchingAcl {
        error_code,
        error_message,
        resource_type: acl.resource_type,
        resource_name: acl.resource_name.into(),
        pattern_type: acl.pattern_type,
        principal: acl.principal.into(),
        host: acl.host.into(),
        operation: acl.operation,
        permission_type: acl.permission_type,
    }
}
