//! DescribeClientQuotas and AlterClientQuotas (KIP-546).

use std::collections::BTreeMap;
use std::net::IpAddr;

use paceline_protocol::admin::{AccessEdit, Command, Reason, Refusal};
use paceline_protocol::dynamic::{EntityName, QuotaEntity, QuotaKey};
use paceline_wire::*;

use super::{Call, entries, refusal};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";
const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;
const MAX_NAME_BYTES: usize = 1024;

fn invalid(message: impl Into<String>) -> Refusal {
    Reason::InvalidRequest.because(message)
}

fn components(entity: &QuotaEntity) -> impl Iterator<Item = (&'static str, Option<&str>)> {
    [(USER, &entity.user), (CLIENT_ID, &entity.client_id), (IP, &entity.ip)].into_iter().filter_map(|(kind, name)| {
        match name.as_ref()? {
            EntityName::Default => Some((kind, None)),
            EntityName::Named(name) => Some((kind, Some(&**name))),
        }
    })
}

pub async fn describe(call: Call, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    if let Err((error_code, error_message)) = check_filters(&request.components).map_err(refusal::explain) {
        return DescribeClientQuotasResponse { error_code, error_message, ..Default::default() };
    }
    let matches = |entity: &QuotaEntity| {
        let passes = |filter: &QuotaFilter| {
            components(entity).any(|(kind, name)| {
                filter.entity_type == kind && (filter.match_type == MATCH_ANY || filter._match.as_deref() == name)
            })
        };
        request.components.iter().all(passes)
            && (!request.strict || components(entity).count() == request.components.len())
    };
    let found = call.view().metadata.all_quotas().into_iter().filter(|(entity, _)| matches(entity));
    let entries = found.map(|(entity, values)| {
        let component = |(kind, name): (&str, Option<&str>)| EntityComponent {
            entity_type: kind.into(),
            entity_name: name.map(Str::from),
        };
        let values = values.into_iter().map(|(key, value)| QuotaValue { key: key.name().into(), value });
        DescribedQuotas { entity: components(&entity).map(component).collect(), values: values.collect() }
    });
    DescribeClientQuotasResponse { entries: Some(entries.collect()), ..Default::default() }
}

fn check_filters(filters: &[QuotaFilter]) -> Result<(), Refusal> {
    for QuotaFilter { entity_type, match_type, _match } in filters {
        if ![USER, CLIENT_ID, IP].contains(&entity_type.as_str()) {
            let reason = if entity_type.is_empty() { Reason::InvalidRequest } else { Reason::Unsupported };
            return Err(reason.because(format!("{entity_type:?} is not a type of entity")));
        }
        if !matches!((*match_type, _match), (MATCH_EXACT, Some(_)) | (MATCH_DEFAULT | MATCH_ANY, None)) {
            return Err(invalid("a filter must have a name if it matches exactly, and none otherwise"));
        }
    }
    check_kinds(filters.iter().map(|filter| filter.entity_type.as_str()).collect())
}

fn check_kinds(kinds: Vec<&str>) -> Result<(), Refusal> {
    if let Some(kind) = entries::repeated(kinds.iter()).first() {
        Err(invalid(format!("{kind:?} is named more than once")))
    } else if kinds.contains(&IP) && kinds.len() > 1 {
        Err(invalid("an address cannot be combined with a user or a client ID"))
    } else {
        Ok(())
    }
}

pub async fn alter(call: Call, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let repeated = entries::repeated(request.entries.iter().filter_map(|asked| entity(&asked.entity).ok()));
    let validate_only = request.validate_only;
    let alter = async |asked: QuotaAlteration| {
        let answer = async {
            let entity = entity(&asked.entity)?;
            if repeated.contains(&entity) {
                return Err(invalid("the request names this entity more than once"));
            }
            let values = values(&entity, &asked.ops)?;
            call.command(Command::AlterAccess(AccessEdit::Quotas { entity, values, validate_only })).await
        };
        let (error_code, error_message) = entries::outcome(answer.await);
        QuotaAlterationResult { error_code, error_message, entity: asked.entity }
    };
    AlterClientQuotasResponse { entries: entries::each(request.entries, alter).await, throttle_time_ms: 0 }
}

fn entity(asked: &[EntityComponent]) -> Result<QuotaEntity, Refusal> {
    check_kinds(asked.iter().map(|component| component.entity_type.as_str()).collect())?;
    let mut entity = QuotaEntity::default();
    for EntityComponent { entity_type, entity_name } in asked {
        let name = entity_name.as_deref();
        if name.is_some_and(|name| !(1..=MAX_NAME_BYTES).contains(&name.len())) {
            return Err(invalid(format!("a name must take 1 to {MAX_NAME_BYTES} bytes")));
        }
        *match entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            IP if name.is_none_or(|name| name.parse::<IpAddr>().is_ok()) => &mut entity.ip,
            IP => return Err(invalid(format!("{:?} is not an IP address", name.unwrap_or_default()))),
            other => return Err(invalid(format!("{other:?} is not a type of entity"))),
        } = Some(name.map_or(EntityName::Default, |name| EntityName::Named(name.into())));
    }
    if asked.is_empty() { Err(invalid("the entity is empty")) } else { Ok(entity) }
}

fn values(entity: &QuotaEntity, operations: &[QuotaOperation]) -> Result<BTreeMap<QuotaKey, Option<f64>>, Refusal> {
    if let Some(key) = entries::repeated(operations.iter().map(|operation| &operation.key)).first() {
        return Err(invalid(format!("the request names {key:?} more than once")));
    }
    let mut values = BTreeMap::new();
    for &QuotaOperation { key: ref name, value, remove } in operations {
        let fits =
            |key: &QuotaKey| name == key.name() && (*key == QuotaKey::ConnectionCreationRate) == entity.ip.is_some();
        let key = match QuotaKey::ALL.into_iter().find(fits) {
            Some(key) => key,
            None if remove => continue,
            None => return Err(invalid(format!("{name:?} is not a quota of this kind of entity"))),
        };
        let (most, is_whole) = match key {
            QuotaKey::ProducerByteRate | QuotaKey::ConsumerByteRate => (i64::MAX as f64, true),
            QuotaKey::ConnectionCreationRate => (f64::from(i32::MAX), true),
            QuotaKey::RequestPercentage | QuotaKey::ControllerMutationRate => (f64::MAX, false),
        };
        if !(remove || value > 0.0 && value <= most && (!is_whole || value.fract() == 0.0)) {
            let kind = if is_whole { "a whole number" } else { "a number" };
            return Err(invalid(format!("{name} must be {kind} above 0 and up to {most:e}, not {value}")));
        }
        values.insert(key, (!remove).then_some(value));
    }
    Ok(values)
}
