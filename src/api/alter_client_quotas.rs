//! AlterClientQuotas (49).

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_response as response,
};

use super::Context;
use super::configs::{ALTERATIONS_MAX, decide_each, too_many_resources};
use super::describe_client_quotas::{CLIENT_ID, USER};
use super::topics::{TOPICS_MAX, wire_error};
use crate::controller::{Command, QuotaChange, Refusal};
use crate::metadata::{CLIENT_NAME_BYTES_MAX, EntityName, QuotaEntity, QuotaKind, Rate};

pub(super) async fn handle(
    cx: Context,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let is_too_large = request.entries.len() > ALTERATIONS_MAX;
    let mut by_entity = BTreeMap::new();
    for entry in request.entries.iter().take(TOPICS_MAX) {
        let parts = entry.entity.iter();
        let named = BTreeMap::from_iter(parts.map(|part| (&part.entity_type, &part.entity_name)));
        let checked = if is_too_large {
            Err(too_many_resources(ALTERATIONS_MAX))
        } else if by_entity.contains_key(&named) {
            Err(Refusal::invalid("Each entity must appear at most once."))
        } else {
            change(entry)
        };
        by_entity.insert(named, checked);
    }
    let (entities, checked): (Vec<_>, Vec<_>) = by_entity.into_iter().unzip();
    let command = |changes| Command::AlterQuotas {
        changes,
        validate_only: request.validate_only,
    };
    let results = decide_each(&cx.node, checked, command).await;
    let entries = entities.into_iter().zip(results).map(|(named, result)| {
        let (code, message) = wire_error(result);
        let parts = named.into_iter().map(|(kind, name)| {
            response::EntityData::default()
                .with_entity_type(kind.clone())
                .with_entity_name(name.clone())
        });
        response::EntryData::default()
            .with_entity(parts.collect())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn change(entry: &EntryData) -> Result<QuotaChange, Refusal> {
    let (entity, mut rates) = (entity(&entry.entity)?, Vec::new());
    for op in &entry.ops {
        let Some(kind) = QuotaKind::from_key(&op.key) else {
            if op.remove {
                continue;
            }
            let keys = QuotaKind::ALL.map(QuotaKind::key).join(", ");
            let message = format!(
                "The quotas that are enforced are {keys}, and not {}.",
                op.key
            );
            return Err(Refusal::invalid(&message));
        };
        if rates.iter().any(|(other, _)| *other == kind) {
            return Err(Refusal::invalid(&format!("{} is named twice.", op.key)));
        }
        rates.push((kind, (!op.remove).then(|| rate(kind, op)).transpose()?));
    }
    Ok(QuotaChange { entity, rates })
}

fn entity(parts: &[EntityData]) -> Result<QuotaEntity, Refusal> {
    let misshapen = || Refusal::invalid("A quota is for a user, a client-id, or one of each.");
    let mut entity = QuotaEntity::default();
    for part in parts {
        let place = match part.entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            _ => return Err(misshapen()),
        };
        let name = match part.entity_name.as_deref() {
            None => EntityName::Default,
            Some(name) if (1..=CLIENT_NAME_BYTES_MAX).contains(&name.len()) => {
                EntityName::Named(name.into())
            }
            Some(_) => {
                let message = format!("A name must have from 1 to {CLIENT_NAME_BYTES_MAX} bytes.");
                return Err(Refusal::invalid(&message));
            }
        };
        if place.replace(name).is_some() {
            return Err(misshapen());
        }
    }
    (!parts.is_empty()).then_some(entity).ok_or_else(misshapen)
}

fn rate(kind: QuotaKind, op: &OpData) -> Result<Rate, Refusal> {
    let is_whole = op.value.fract() == 0.0 && op.value <= i64::MAX as f64;
    let (fits, sort) = match kind {
        QuotaKind::RequestPercentage => (true, "number"),
        _ => (is_whole, "whole number"),
    };
    let refusal = || Refusal::invalid(&format!("{} must be a {sort} above 0.", op.key));
    Rate::new(op.value).filter(|_| fits).ok_or_else(refusal)
}
