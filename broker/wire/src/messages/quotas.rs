//! Clients' quotas.

use crate::{ErrorCode, Str};

structs! {
    /// What a client sends for DescribeClientQuotas.
    struct DescribeClientQuotasRequest {
        components: Vec<QuotaFilter>,
        strict: bool,
    }

    /// An element of [`DescribeClientQuotasRequest::components`].
    struct QuotaFilter {
        entity_type: Str,
        match_type: i8,
        _match: Option<Str>,
    }

    /// The answer to [`DescribeClientQuotasRequest`].
    struct DescribeClientQuotasResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
        entries: Option<Vec<DescribedQuotas>>,
    }

    /// An element of [`DescribeClientQuotasResponse::entries`].
    struct DescribedQuotas {
        entity: Vec<EntityComponent>,
        values: Vec<QuotaValue>,
    }

    /// A user, a client ID or an address. No name means the default.
    struct EntityComponent {
        entity_type: Str,
        entity_name: Option<Str>,
    }

    /// An element of [`DescribedQuotas::values`].
    struct QuotaValue {
        key: Str,
        value: f64,
    }

    /// What a client sends for AlterClientQuotas.
    struct AlterClientQuotasRequest {
        entries: Vec<QuotaAlteration>,
        validate_only: bool,
    }

    /// An element of [`AlterClientQuotasRequest::entries`].
    struct QuotaAlteration {
        entity: Vec<EntityComponent>,
        ops: Vec<QuotaOperation>,
    }

    /// An element of [`QuotaAlteration::ops`].
    struct QuotaOperation {
        key: Str,
        value: f64,
        remove: bool,
    }

    /// The answer to [`AlterClientQuotasRequest`].
    struct AlterClientQuotasResponse {
        throttle_time_ms: i32,
        entries: Vec<QuotaAlterationResult>,
    }

    /// An element of [`AlterClientQuotasResponse::entries`].
    struct QuotaAlterationResult {
        error_code: ErrorCode,
        error_message: Option<Str>,
        entity: Vec<EntityComponent>,
    }
}
