//! DescribeClientQuotas (48).

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use super::Context;
use crate::controller::Refusal;
use crate::metadata::{EntityName, Quota, QuotaEntity};

// The types of entity, as on the wire. No address has a quota, but Kafka's tools ask.
pub(super) const USER: &str = "user";
pub(super) const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";

// The types of match.
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

/// By type of entity. `None` matches any name, and the default.
type Filter<'a> = BTreeMap<&'a str, Option<EntityName>>;

pub(super) async fn handle(
    cx: Context,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let response = DescribeClientQuotasResponse::default();
    let filter = match filter(&request.components) {
        Ok(filter) => filter,
        Err(refusal) => {
            return (response.with_entries(None).with_error_code(refusal.code))
                .with_error_message(refusal.message.map(Into::into));
        }
    };
    let matches = |(entity, _): &(&QuotaEntity, &Quota)| {
        let is_wanted = |&(kind, name): &(&str, &EntityName)| {
            (filter.get(kind)).is_some_and(|wanted| wanted.as_ref().is_none_or(|it| it == name))
        };
        parts(entity).filter(is_wanted).count() == filter.len()
            && (!request.strict || parts(entity).count() == filter.len())
    };
    let settings = cx.node.shard.settings();
    let entries = settings.quotas.all().filter(matches).map(described);
    response.with_entries(Some(entries.collect()))
}

fn filter(components: &[ComponentData]) -> Result<Filter<'_>, Refusal> {
    let mut filter = Filter::new();
    for component in components {
        let kind = component.entity_type.as_str();
        if kind.is_empty() || filter.contains_key(kind) {
            return Err(Refusal::invalid("An entity type is empty or repeated."));
        }
        if ![USER, CLIENT_ID, IP].contains(&kind) {
            let message = format!("Unknown entity type {kind}");
            return Err(Refusal::new(ResponseError::UnsupportedVersion, message));
        }
        let wanted = match (component.match_type, component._match.as_deref()) {
            (EXACT, Some(name)) => Some(EntityName::Named(name.into())),
            (DEFAULT, None) => Some(EntityName::Default),
            (ANY, None) => None,
            _ => {
                return Err(Refusal::invalid(
                    "An exact match, and no other, takes a name.",
                ));
            }
        };
        filter.insert(kind, wanted);
    }
    if filter.contains_key(IP) && filter.len() > 1 {
        return Err(Refusal::invalid(
            "An ip cannot be combined with another entity type.",
        ));
    }
    Ok(filter)
}

fn parts(entity: &QuotaEntity) -> impl Iterator<Item = (&'static str, &EntityName)> {
    let parts = [(CLIENT_ID, &entity.client_id), (USER, &entity.user)];
    (parts.into_iter()).filter_map(|(kind, name)| Some((kind, name.as_ref()?)))
}

fn described((entity, quota): (&QuotaEntity, &Quota)) -> EntryData {
    let parts = parts(entity).map(|(kind, name)| {
        let name = match name {
            EntityName::Default => None,
            EntityName::Named(name) => Some(name.to_string().into()),
        };
        EntityData::default()
            .with_entity_type(kind.into())
            .with_entity_name(name)
    });
    let values = quota.iter().map(|(kind, rate)| {
        ValueData::default()
            .with_key(kind.key().into())
            .with_value(rate.get())
    });
    EntryData::default()
        .with_entity(parts.collect())
        .with_values(values.collect())
}
