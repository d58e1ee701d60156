//! Guards of the APIs that are about ACLs, credentials and quotas.

use std::collections::BTreeSet;

use paceline_protocol::users::Operation::*;
use paceline_wire::*;

use super::{CLUSTER_DENIED, each, whole};

guards! {
    DescribeAclsRequest => |_, rights, _| {
        whole(rights.cluster(Describe), || with!(DescribeAclsResponse { error_code: CLUSTER_DENIED }))
    };

    CreateAclsRequest => |request, rights, _| whole(rights.cluster(Alter), || {
        let results = each(&request.creations, |_| with!(AclCreationResult { error_code: CLUSTER_DENIED }));
        with!(CreateAclsResponse { results })
    });

    DeleteAclsRequest => |request, rights, _| whole(rights.cluster(Alter), || {
        let filter_results = each(&request.filters, |_| with!(DeleteAclsFilterResult { error_code: CLUSTER_DENIED }));
        with!(DeleteAclsResponse { filter_results })
    });

    DescribeUserScramCredentialsRequest => |_, rights, _| {
        whole(rights.cluster(Describe), || with!(DescribeUserScramCredentialsResponse { error_code: CLUSTER_DENIED }))
    };

    AlterUserScramCredentialsRequest => |request, rights, _| whole(rights.cluster(Alter), || {
        let deleted = request.deletions.iter().map(|one| one.name.clone());
        let users = BTreeSet::from_iter(deleted.chain(request.upsertions.iter().map(|one| one.name.clone())));
        let results = each(users, |user| with!(AlterUserScramCredentialsResult { user, error_code: CLUSTER_DENIED }));
        with!(AlterUserScramCredentialsResponse { results })
    });

    DescribeClientQuotasRequest => |_, rights, _| {
        whole(rights.cluster(DescribeConfigs), || with!(DescribeClientQuotasResponse { error_code: CLUSTER_DENIED }))
    };

    AlterClientQuotasRequest => |request, rights, _| whole(rights.cluster(AlterConfigs), || {
        let entries = each(&request.entries, |one| {
            with!(QuotaAlterationResult { error_code: CLUSTER_DENIED, entity: one.entity.clone() })
        });
        with!(AlterClientQuotasResponse { entries })
    });
}
