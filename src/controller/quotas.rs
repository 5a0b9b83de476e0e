//! Changes the quotas of users and client ids.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::{Controller, Record, Refusal};
use crate::metadata::{QuotaEntity, QuotaKind, Rate};

const QUOTA_ENTITIES_MAX: usize = 50_000;

/// It takes effect whole or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuotaChange {
    pub entity: QuotaEntity,
    /// `None` removes a limit.
    pub rates: Vec<(QuotaKind, Option<Rate>)>,
}

impl Controller {
    pub(super) fn alter_quota(
        &mut self,
        change: &QuotaChange,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        let quotas = &self.image.settings().quotas;
        let old = quotas.of(&change.entity).cloned().unwrap_or_default();
        let mut new = old.clone();
        for &(kind, rate) in &change.rates {
            match rate {
                Some(rate) => new.insert(kind, rate),
                None => new.remove(&kind),
            };
        }
        if old.is_empty() && !new.is_empty() && quotas.all().len() >= QUOTA_ENTITIES_MAX {
            let message = format!("At most {QUOTA_ENTITIES_MAX} entities can have quotas.");
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        if !validate_only && new != old {
            self.record(Record::Quota(change.entity.clone(), new));
        }
        Ok(())
    }
}
