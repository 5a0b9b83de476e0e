//! All of the cluster's ACLs, indexed by resource and principal. A copy shares its buckets with
//! the original, so a change copies one bucket and not the whole.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::{Acl, AclFilter, PatternFilter, PatternType, Principal, ResourceType, WILDCARD};

const HELD: &str = "it holds the ACL";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acls {
    tables: BTreeMap<(ResourceType, PatternType), Arc<Table>>,
    /// The same ACLs, named by their principals.
    by_principal: Arc<Table>,
    count: usize,
    text_bytes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Table {
    /// By a hash of the name.
    buckets: BTreeMap<u8, Arc<BTreeMap<Arc<str>, Binding>>>,
    /// How many ACLs have a name of each length. Only those lengths are tried as prefixes.
    lengths: BTreeMap<usize, usize>,
}

/// The ACLs under one name. `None` is only ever the start of a search.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Binding(BTreeSet<(Principal, Option<Arc<Acl>>)>);

impl Binding {
    /// Those that name exactly this principal.
    pub fn of(&self, principal: Principal) -> impl Iterator<Item = &Arc<Acl>> {
        let from = self.0.range((principal.clone(), None)..);
        from.take_while(move |(own, _)| *own == principal)
            .flat_map(|(_, acl)| acl)
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Acl>> {
        self.0.iter().flat_map(|(_, acl)| acl)
    }
}

fn bucket_of(name: &str) -> u8 {
    FxBuildHasher.hash_one(name) as u8
}

fn entry(acl: &Arc<Acl>) -> (Principal, Option<Arc<Acl>>) {
    (acl.principal.clone(), Some(acl.clone()))
}

impl Table {
    fn get(&self, name: &str) -> Option<&Binding> {
        self.buckets.get(&bucket_of(name))?.get(name)
    }

    fn insert(&mut self, name: &str, acl: &Arc<Acl>) {
        let bucket = Arc::make_mut(self.buckets.entry(bucket_of(name)).or_default());
        bucket.entry(name.into()).or_default().0.insert(entry(acl));
        *self.lengths.entry(name.len()).or_default() += 1;
    }

    /// Leaves nothing empty behind: a binding that exists has ACLs.
    fn remove(&mut self, name: &str, acl: &Arc<Acl>) {
        let bucket = Arc::make_mut(self.buckets.get_mut(&bucket_of(name)).expect(HELD));
        let binding = bucket.get_mut(name).expect(HELD);
        binding.0.remove(&entry(acl));
        if binding.0.is_empty() {
            bucket.remove(name);
        }
        if bucket.is_empty() {
            self.buckets.remove(&bucket_of(name));
        }
        let of_length = self.lengths.get_mut(&name.len()).expect(HELD);
        *of_length -= 1;
        if *of_length == 0 {
            self.lengths.remove(&name.len());
        }
    }

    fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.buckets.values().flat_map(|bucket| bucket.values())
    }
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    pub fn contains(&self, acl: &Arc<Acl>) -> bool {
        self.binding(acl.resource_type, acl.pattern_type, &acl.name)
            .is_some_and(|binding| binding.0.contains(&entry(acl)))
    }

    pub fn insert(&mut self, acl: &Arc<Acl>) {
        if self.contains(acl) {
            return;
        }
        let table = self.tables.entry((acl.resource_type, acl.pattern_type));
        Arc::make_mut(table.or_default()).insert(&acl.name, acl);
        Arc::make_mut(&mut self.by_principal).insert(acl.principal.as_str(), acl);
        self.count += 1;
        self.text_bytes += acl.text_bytes();
    }

    pub fn remove(&mut self, acl: &Arc<Acl>) {
        if !self.contains(acl) {
            return;
        }
        let kind = (acl.resource_type, acl.pattern_type);
        let table = Arc::make_mut(self.tables.get_mut(&kind).expect(HELD));
        table.remove(&acl.name, acl);
        if table.buckets.is_empty() {
            self.tables.remove(&kind);
        }
        Arc::make_mut(&mut self.by_principal).remove(acl.principal.as_str(), acl);
        self.count -= 1;
        self.text_bytes -= acl.text_bytes();
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Acl>> {
        let tables = self.tables.values();
        tables.flat_map(|it| it.bindings()).flat_map(Binding::all)
    }

    pub fn binding(
        &self,
        kind: ResourceType,
        pattern: PatternType,
        name: &str,
    ) -> Option<&Binding> {
        self.tables.get(&(kind, pattern))?.get(name)
    }

    /// Those that name exactly this principal.
    pub fn of_principal<'a>(
        &'a self,
        principal: &str,
    ) -> impl Iterator<Item = &'a Arc<Acl>> + use<'a> {
        self.by_principal
            .get(principal)
            .into_iter()
            .flat_map(Binding::all)
    }

    /// The patterns that apply to one resource.
    pub fn covering<'a>(
        &'a self,
        kind: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a Binding> {
        let names = std::iter::once(WILDCARD).chain((name != WILDCARD).then_some(name));
        let literal = names.filter_map(move |name| self.binding(kind, PatternType::Literal, name));
        literal.chain(self.prefixes_of(kind, name))
    }

    pub fn prefixes_of<'a>(
        &'a self,
        kind: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a Binding> {
        let table = self.tables.get(&(kind, PatternType::Prefixed));
        table.into_iter().flat_map(move |table| {
            let lengths = table.lengths.range(..=name.len());
            lengths.filter_map(move |(length, _)| table.get(name.get(..*length)?))
        })
    }

    /// All that `filter` selects, and as few others as the index allows.
    pub fn candidates<'a>(&'a self, filter: &'a AclFilter) -> Vec<&'a Arc<Acl>> {
        let Some(name) = &filter.name else {
            return match &filter.principal {
                Some(principal) => self.of_principal(principal).collect(),
                None => self.all().collect(),
            };
        };
        let mut bindings = Vec::new();
        for &kind in ResourceType::EACH {
            if filter.pattern == PatternFilter::Match {
                bindings.extend(self.covering(kind, name));
            } else {
                let patterns = PatternType::EACH.iter();
                bindings.extend(patterns.filter_map(|&pattern| self.binding(kind, pattern, name)));
            }
        }
        let bindings = bindings.into_iter();
        match filter.principal.as_deref().and_then(Principal::parse) {
            Some(principal) => bindings.flat_map(|it| it.of(principal.clone())).collect(),
            None => bindings.flat_map(Binding::all).collect(),
        }
    }
}
