//! DeleteGroups: removes groups that have no members, and their offsets.

use std::collections::BTreeSet;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::Context;
use super::groups::ask_each;
use crate::group::Delete;

pub(super) async fn handle(cx: Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let (mut ids, mut seen) = (request.groups_names, BTreeSet::new());
    ids.retain(|id| seen.insert(id.clone()));
    let outcomes = ask_each(&cx.node.shard, ids.iter().cloned().map(Delete), |_| 0).await;
    let results = ids.into_iter().zip(outcomes).map(|(id, outcome)| {
        DeletableGroupResult::default()
            .with_group_id(id)
            .with_error_code(outcome.err().map_or(0, |error| error.code()))
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}
