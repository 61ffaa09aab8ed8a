//! Putting a user's pod settings into a pod.

use keylane_crds::PodSettings;
use serde_json::{Value, json};

use crate::outcome::{NotReady, Reason};

/// Replacing one of these would take a pod out of its Broker, or onto a database that nobody approved, or have it
/// refuse the credentials of Accesses.
const RESERVED: [&str; 9] = [
    "MONGODB_URI",
    "POD_IP",
    "KEYLANE_ADMIN_TOKEN",
    "KEYLANE_ADVERTISE",
    "KEYLANE_LISTEN",
    "KEYLANE_METRICS_LISTEN",
    "KEYLANE_MONGODB_TLS_DIR",
    "KEYLANE_SQS_KEY",
    "KEYLANE_TLS_DIR",
];

/// `field` is where the settings stand in the spec.
pub fn check(field: &str, settings: Option<&PodSettings>) -> Result<(), NotReady> {
    let mut names = settings.iter().flat_map(|it| it.env.iter().flatten()).flat_map(|it| it.get("name")?.as_str());
    match names.find(|name| RESERVED.contains(name)) {
        Some(name) => {
            Err(Reason::InvalidSpec.because(format!("spec.{field}.env: the operator sets {name}. Remove it.")))
        }
        None => Ok(()),
    }
}

/// Lists are added to, with a later item replacing one of its name. In other settings each field replaces its like.
pub fn apply(settings: &PodSettings, pod: &mut Value) {
    let settings = json!(settings);
    overlay(pod, &settings["scheduling"]);
    overlay(&mut pod["securityContext"], &settings["securityContext"]);
    set(pod, "serviceAccountName", &settings);
    add(&mut pod["volumes"], &settings["volumes"], None);
    add(&mut pod["imagePullSecrets"], &settings["imagePullSecrets"], Some("name"));
    for list in ["initContainers", "containers"] {
        for container in pod[list].as_array_mut().into_iter().flatten() {
            set(container, "resources", &settings);
            set(container, "imagePullPolicy", &settings);
            overlay(&mut container["securityContext"], &settings["containerSecurityContext"]);
            add(&mut container["env"], &settings["env"], Some("name"));
            add(&mut container["envFrom"], &settings["envFrom"], None);
            add(&mut container["volumeMounts"], &settings["volumeMounts"], None);
        }
    }
}

fn set(target: &mut Value, field: &str, settings: &Value) {
    if !settings[field].is_null() {
        target[field] = settings[field].clone();
    }
}

pub fn overlay(target: &mut Value, fields: &Value) {
    fields.as_object().into_iter().flatten().for_each(|(field, _)| set(target, field, fields));
}

/// An item takes the place of the one that it replaces, since a variable can refer only to those before it.
fn add(list: &mut Value, items: &Value, named_by: Option<&str>) {
    for item in items.as_array().into_iter().flatten() {
        let same = |field| list.as_array()?.iter().position(|known| known[field] == item[field]);
        match named_by.and_then(same) {
            Some(place) => list[place] = item.clone(),
            None => push(list, item.clone()),
        }
    }
}

pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(json: Value) -> PodSettings {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn later_settings_add_to_lists_and_replace_what_has_the_same_name() {
        let variable = |name, value| json!({"name": name, "value": value});
        let container =
            json!({"env": [variable("A", "own"), variable("B", "own")], "resources": {"requests": {"cpu": 1}}});
        let mut pod = json!({"containers": [container], "securityContext": {"runAsNonRoot": true, "runAsUser": 1}});
        let all =
            json!({"env": [variable("C", "all")], "securityContext": {"runAsUser": 2}, "serviceAccountName": "all"});
        let one = json!({"env": [variable("A", "one")], "resources": {"limits": {"memory": "1Gi"}}});
        [all, one].into_iter().for_each(|layer| apply(&settings(layer), &mut pod));
        assert_eq!(
            pod["containers"][0]["env"],
            json!([variable("A", "one"), variable("B", "own"), variable("C", "all")])
        );
        assert_eq!(pod["containers"][0]["resources"], json!({"requests": null, "limits": {"memory": "1Gi"}}));
        assert_eq!(pod["securityContext"], json!({"runAsNonRoot": true, "runAsUser": 2}));
        assert_eq!(pod["serviceAccountName"], "all");
    }

    #[test]
    fn a_variable_that_would_move_the_pods_is_refused_by_name() {
        let refusal = check("brokerPod", Some(&settings(json!({"env": [{"name": "MONGODB_URI"}]})))).unwrap_err();
        assert!(refusal.message.starts_with("spec.brokerPod.env: the operator sets MONGODB_URI"));
    }
}
