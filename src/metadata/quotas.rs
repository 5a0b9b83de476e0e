//! The limits on clients, and which of them applies to a client.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuotaKind {
    ProducerByteRate,
    ConsumerByteRate,
    RequestPercentage,
}

impl QuotaKind {
    pub const ALL: [Self; 3] = [
        Self::ProducerByteRate,
        Self::ConsumerByteRate,
        Self::RequestPercentage,
    ];

    pub fn key(self) -> &'static str {
        match self {
            Self::ProducerByteRate => "producer_byte_rate",
            Self::ConsumerByteRate => "consumer_byte_rate",
            Self::RequestPercentage => "request_percentage",
        }
    }

    pub fn from_key(key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.key() == key)
    }
}

/// A finite number above zero. Its bits are stored, which JSON gives back exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rate(u64);

impl Rate {
    pub fn new(value: f64) -> Option<Rate> {
        (value.is_finite() && value > 0.0).then_some(Rate(value.to_bits()))
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

pub type Quota = BTreeMap<QuotaKind, Rate>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntityName {
    /// Each user, or each client id, that has no quota under its own name.
    Default,
    Named(Arc<str>),
}

/// Whom a quota is for. At least one of the two is there.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: Option<EntityName>,
    pub client_id: Option<EntityName>,
}

/// The quota that holds for a client, and who else draws on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share<'a> {
    pub kind: QuotaKind,
    pub rate: Rate,
    /// `None` where any user draws on it.
    pub user: Option<&'a str>,
    pub client_id: Option<&'a str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quotas(BTreeMap<QuotaEntity, Arc<Quota>>);

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, entity: &QuotaEntity) -> Option<&Quota> {
        self.0.get(entity).map(|quota| &**quota)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = (&QuotaEntity, &Quota)> {
        self.0.iter().map(|(entity, quota)| (entity, &**quota))
    }

    /// Replaces all of the entity's limits.
    pub fn set(&mut self, entity: QuotaEntity, quota: Quota) {
        match quota.is_empty() {
            true => self.0.remove(&entity),
            false => self.0.insert(entity, quota.into()),
        };
    }

    /// For each kind, the most specific quota: by the user first, and then by the client id.
    pub fn shares<'a>(&self, user: &'a str, client_id: &'a str) -> [Option<Share<'a>>; 3] {
        let choices = |name: &str| {
            let named = EntityName::Named(name.into());
            [Some(named), Some(EntityName::Default), None]
        };
        let (client_ids, mut shares) = (choices(client_id), [None; 3]);
        for by_user in choices(user) {
            for by_client_id in &client_ids {
                let entity = QuotaEntity {
                    user: by_user.clone(),
                    client_id: by_client_id.clone(),
                };
                for (&kind, &rate) in self.of(&entity).into_iter().flatten() {
                    shares[kind as usize].get_or_insert(Share {
                        kind,
                        rate,
                        user: entity.user.is_some().then_some(user),
                        client_id: entity.client_id.is_some().then_some(client_id),
                    });
                }
            }
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_quota_of_each_kind_holds() {
        let name = |text: &str| match text {
            "" => None,
            "default" => Some(EntityName::Default),
            _ => Some(EntityName::Named(text.into())),
        };
        let entity = |(user, client_id)| QuotaEntity {
            user: name(user),
            client_id: name(client_id),
        };
        let quota = |kind, rate: usize| Quota::from([(kind, Rate::new(rate as f64).unwrap())]);
        let least_specific_first = [
            ("", "default"),
            ("", "web"),
            ("default", ""),
            ("default", "default"),
            ("default", "web"),
            ("orders", ""),
            ("orders", "default"),
            ("orders", "web"),
        ];
        let mut quotas = Quotas::default();
        quotas.set(entity(("billing", "")), quota(QuotaKind::ALL[1], 50));
        for (rank, names) in least_specific_first.into_iter().enumerate() {
            quotas.set(entity(names), quota(QuotaKind::ALL[0], rank + 1));
            let [Some(share), None, None] = quotas.shares("orders", "web") else {
                panic!("{names:?}");
            };
            assert_eq!(share.rate.get(), (rank + 1) as f64);
            assert_eq!(share.user, name(names.0).and(Some("orders")));
            assert_eq!(share.client_id, name(names.1).and(Some("web")));
        }
        let rates = quotas.shares("billing", "batch");
        let rates = rates.map(|share| share.map(|share| share.rate.get()));
        assert_eq!(rates, [Some(4.0), Some(50.0), None]);
    }
}
