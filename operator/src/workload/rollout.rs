//! Whether a Deployment's pods are all current and available.

use k8s_openapi::api::apps::v1::Deployment;

use super::manifest;
use crate::{
    children::disabled,
    outcome::{Reason, Stop},
};

pub fn check(name: &str, deployment: Option<&Deployment>) -> Result<(), Stop> {
    let deployment = deployment.ok_or_else(|| disabled(&format!("Deployment {name} is missing")))?;
    let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or_default();
    let status =
        deployment.status.clone().filter(|status| status.observed_generation == deployment.metadata.generation);
    let Some(status) = status else {
        return Err(Reason::PodsNotReady.because(format!("Deployment {name} is about to roll out.")).into());
    };
    let [all, updated, available] =
        [status.replicas, status.updated_replicas, status.available_replicas].map(Option::unwrap_or_default);
    if [all, updated, available] == [wanted; 3] {
        return Ok(());
    }
    let with =
        |name: &str, holds: &str| status.conditions.iter().flatten().find(|it| it.type_ == name && it.status == holds);
    // The first says why, and the second only that it has taken too long.
    let stuck = with("ReplicaFailure", "True").or(with("Progressing", "False"));
    Err(Stop::from(match stuck {
        Some(stuck) => Reason::RolloutStuck.because(format!(
            "Deployment {name} is stuck; see the Events and logs of its pods. {}",
            stuck.message.as_deref().unwrap_or_default()
        )),
        None => Reason::PodsNotReady.because(format!(
            "Deployment {name} wants {wanted} pods and has {all}: {updated} up to date, {available} available."
        )),
    }))
}

/// Whether no pod is left that started with other credentials than these. Some may have yet to start.
pub fn all_started_with(deployment: &Deployment, credentials: &str) -> bool {
    let status = deployment.status.as_ref().filter(|it| it.observed_generation == deployment.metadata.generation);
    manifest::credentials_of(deployment) == Some(credentials)
        && status.is_some_and(|it| it.replicas.unwrap_or_default() == it.updated_replicas.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn reason(changes: Value) -> Option<Reason> {
        let mut status = json!({"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2});
        status.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let deployment = json!({"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status});
        match check("main", Some(&serde_json::from_value(deployment).unwrap())) {
            Err(Stop::NotReady(not_ready)) => Some(not_ready.reason),
            _ => None,
        }
    }

    #[test]
    fn pods_of_an_earlier_generation_do_not_count() {
        assert_eq!(reason(json!({})), None);
        assert_eq!(reason(json!({"observedGeneration": 1})), Some(Reason::PodsNotReady));
        assert_eq!(reason(json!({"replicas": 3})), Some(Reason::PodsNotReady));
    }

    #[test]
    fn new_credentials_are_everywhere_only_once_the_last_old_pod_has_gone() {
        let have_new = |credentials: &str, observed: u32, all: u32, updated: u32| {
            let template = json!({"metadata": {"annotations": {manifest::CREDENTIALS_ANNOTATION: credentials}}});
            let status = json!({"observedGeneration": observed, "replicas": all, "updatedReplicas": updated});
            let spec = json!({"replicas": 3, "template": template});
            let deployment = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
            all_started_with(&serde_json::from_value(deployment).unwrap(), "new")
        };
        assert!(!have_new("old", 2, 3, 3) && !have_new("new", 1, 3, 3) && !have_new("new", 2, 4, 3));
        assert!(have_new("new", 2, 3, 3) && have_new("new", 2, 2, 2));
    }

    #[test]
    fn a_rollout_past_its_deadline_is_stuck() {
        let conditions = json!([{"type": "Progressing", "status": "False"}]);
        assert_eq!(reason(json!({"updatedReplicas": 1, "conditions": conditions})), Some(Reason::RolloutStuck));
    }
}
