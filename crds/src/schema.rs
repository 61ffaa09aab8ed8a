//! Schemas and CEL rules for the model's values, so that `kubectl apply` refuses what the API would.

use std::fmt::Display;

use keylane_model::{Duration, Size, limits};
use schemars::Schema;
use serde_json::{Value, json};

/// The shortest retention or dedup window.
pub const WINDOW_MIN: Duration = Duration::from_secs(1);
/// The largest backlog limit.
pub const COUNT_MAX: u64 = (1 << 53) - 1;

/// With enough digits for [`Duration::MAX`] in each unit. More would overflow, and a rule that fails to evaluate
/// gives an obscure message and blocks every later update of a stored object.
const DURATION: &str = "^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,10}s)?([0-9]{1,13}ms)?$";
const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";

fn merge(schema: &mut Schema, keywords: Value) {
    let Value::Object(keywords) = keywords else { unreachable!("callers pass an object") };
    schema.ensure_object().extend(keywords);
}

pub fn rule(rule: impl Into<String>, message: impl Into<String>) -> impl Fn(&mut Schema) {
    let rule = json!({"rule": rule.into(), "message": message.into()});
    move |schema| {
        let rules = schema.ensure_object().entry("x-kubernetes-validations").or_insert(json!([]));
        rules.as_array_mut().expect("rules are a list").push(rule.clone());
    }
}

/// States a default in the description. In the schema it would be stored, and outlive a change of the default.
pub fn defaults_to(value: impl Display) -> impl Fn(&mut Schema) {
    move |schema| {
        let description = schema.get("description").and_then(Value::as_str).unwrap_or_default();
        let description = format!("{description} The default is {value}.");
        merge(schema, json!({"description": description}));
    }
}

fn is_duration(text: &str) -> String {
    format!("{text} != '' && {text}.matches('{DURATION}')")
}

/// CEL's durations have no days, so a day is read as an hour and the other 23 are added as seconds. Joining strings
/// would be plainer, but the API server cannot bound the cost of that and refuses the rule.
fn as_duration(text: &str) -> String {
    let days = format!("({text}.contains('d') ? int({text}.split('d')[0]) : 0)");
    format!("(duration({text}.replace('d', 'h')) + (timestamp({days} * 23 * 3600) - timestamp(0)))")
}

fn literal(duration: Duration) -> String {
    format!("duration('{}ms')", duration.as_millis())
}

pub fn duration(min: Duration, max: Duration, default: Duration) -> impl Fn(&mut Schema) {
    move |schema| {
        duration_within(min, max)(schema);
        defaults_to(default)(schema);
    }
}

pub fn duration_within(min: Duration, max: Duration) -> impl Fn(&mut Schema) {
    move |schema| {
        let (spelled, value) = (is_duration("self"), as_duration("self"));
        merge(schema, json!({"maxLength": 32}));
        rule(
            format!("{spelled} && {value} >= {} && {value} <= {}", literal(min), literal(max)),
            format!("must be a duration from {min} to {max}, written like 250ms, 30s, 1h30m or 7d"),
        )(schema);
    }
}

/// The model counts bytes, and `maxLength` characters. That is still needed, to bound the rule's cost.
pub fn text(most_bytes: usize) -> impl Fn(&mut Schema) {
    move |schema| {
        merge(schema, json!({"minLength": 1, "maxLength": most_bytes}));
        rule(format!("size(bytes(self)) <= {most_bytes}"), format!("must have at most {most_bytes} bytes"))(schema);
    }
}

/// Kubernetes 1.29 does not know how long the result of `map` is, and so refuses `sum` on it for its cost. The sum is
/// written out instead, with a term for each header that there may be. `all` only gives the list a name.
pub fn headers(schema: &mut Schema) {
    let (count, bytes) = (limits::HEADER_COUNT, limits::HEADER_BYTES);
    merge(schema, json!({"maxProperties": count, "additionalProperties": {"type": "string", "maxLength": bytes}}));
    let sizes = "self.map(name, size(bytes(name)) + size(bytes(self[name])))";
    let terms: Vec<_> = (0..count).map(|index| format!("n[?{index}].orValue(0)")).collect();
    rule(
        format!("[{sizes}].all(n, [{}].sum() <= {bytes})", terms.join(", ")),
        format!("names and values must have at most {bytes} bytes in all"),
    )(schema);
}

/// Either backoff may be left out, and is then compared by its default.
pub fn backoffs_in_order(schema: &mut Schema) {
    let defaults = keylane_model::Retry::default();
    let value = |field: &str, default| format!("(has({field}) ? {} : {})", as_duration(field), literal(default));
    let misspelled = |field: &str| format!("(has({field}) && !({}))", is_duration(field));
    let (initial, max) = ("self.initialBackoff", "self.maxBackoff");
    rule(
        format!(
            "{} || {} || {} >= {}",
            misspelled(initial),
            misspelled(max),
            value(max, defaults.max_backoff),
            value(initial, defaults.initial_backoff)
        ),
        format!(
            "maxBackoff (by default {}) must not be below initialBackoff (by default {})",
            defaults.max_backoff, defaults.initial_backoff
        ),
    )(schema);
}

fn int_or_string(schema: &mut Schema) {
    schema.remove("type");
    merge(schema, json!({"x-kubernetes-int-or-string": true, "maxLength": 32}));
}

pub fn message_size(schema: &mut Schema) {
    size_within(Size(1), Size(limits::PAYLOAD_BYTES as u64))(schema);
}

pub fn size_within(min: Size, max: Size) -> impl Fn(&mut Schema) {
    let scales = ["", "k", "K", "M", "G", "Ki", "Mi", "Gi"].map(|unit| {
        let Size(bytes) = format!("1{unit}").parse().expect("the model knows these units");
        format!("'{unit}': {bytes}")
    });
    let bytes = format!("int(self.find('^[0-9]+')) * {{{}}}[self.find('[kKMG]i?')]", scales.join(", "));
    let within = |bytes: &str| format!("{bytes} >= {} && {bytes} <= {}", min.0, max.0);
    let least = if min == Size(1) { "1 byte".into() } else { min.to_string() };
    let bounds = rule(
        format!("type(self) == int ? {} : self.matches('{}') && {}", within("self"), Size::PATTERN, within(&bytes)),
        format!("must be a size from {least} to {max}, written like 4096, 512Ki, 1Mi or 1MB"),
    );
    move |schema| {
        int_or_string(schema);
        bounds(schema);
    }
}

pub fn max_attempts(schema: &mut Schema) {
    let most = keylane_model::MaxAttempts::MAX;
    int_or_string(schema);
    rule(
        format!("type(self) == int ? self >= 1 && self <= {most} : self == 'unlimited'"),
        format!("must be a number from 1 to {most}, or unlimited"),
    )(schema);
}

pub fn start(schema: &mut Schema) {
    merge(schema, json!({"maxLength": 40}));
    rule(
        "self in ['earliest', 'latest'] || timestamp(self.replace(' ', 'T')) >= timestamp('0001-01-01T00:00:00Z')",
        "must be earliest, latest, or a time with a zone such as 2030-01-31T09:00:00Z",
    )(schema);
}

pub fn quantity(schema: &mut Schema) {
    int_or_string(schema);
    merge(schema, json!({"pattern": r"^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$", "minimum": 0}));
}

pub fn quantities(schema: &mut Schema) {
    let mut value = Schema::default();
    quantity(&mut value);
    merge(schema, json!({"additionalProperties": value}));
}

/// An object, or a list of them, whose fields Kubernetes defines. Their schemas would make the definition too large
/// for a client-side apply.
pub fn verbatim(schema: &mut Schema) {
    let object = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let is_list = schema.get("items").is_some();
    schema.ensure_object().retain(|keyword, _| ["description", "minItems"].contains(&keyword.as_str()));
    merge(schema, if is_list { json!({"type": "array", "items": object}) } else { object });
}

pub fn brief_scheduling(schema: &mut Schema) {
    for field in ["affinity", "tolerations", "topologySpreadConstraints"] {
        let field = schema.pointer_mut(&format!("/properties/{field}")).expect("scheduling has it");
        verbatim(field.try_into().expect("it is a schema"));
    }
}

pub fn stored_size(schema: &mut Schema) {
    int_or_string(schema);
    merge(schema, json!({"pattern": Size::FULL_PATTERN, "minimum": 1}));
}

pub fn path_prefix(schema: &mut Schema) {
    merge(schema, json!({"maxLength": 200, "pattern": "^(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)+/?$"}));
    let taken = limits::ROOT_PATHS;
    rule(
        format!("!self.matches('^/({})(/|$)')", taken.join("|").replace('.', "[.]")),
        format!("cannot start with a path that the broker serves itself: {}", taken.join(", ")),
    )(schema);
}

pub fn namespace(schema: &mut Schema) {
    merge(schema, json!({"maxLength": 63, "pattern": format!("^{DNS_LABEL}$")}));
}

pub fn object_name(schema: &mut Schema) {
    merge(schema, json!({"maxLength": 253, "pattern": format!(r"^{DNS_LABEL}(\.{DNS_LABEL})*$")}));
}

pub fn namespaces(schema: &mut Schema) {
    let mut item = schemars::json_schema!({"type": "string"});
    namespace(&mut item);
    merge(schema, json!({"items": item, "maxItems": limits::REQUEST_ITEMS}));
}

/// As a set, it refuses a repeated name with no rule to pay for.
pub fn indexed_headers(schema: &mut Schema) {
    let item = json!({"type": "string", "minLength": 1, "maxLength": limits::LABEL_BYTES});
    merge(schema, json!({"items": item, "maxItems": limits::INDEXED_HEADERS, "x-kubernetes-list-type": "set"}));
}

/// One of an Access's five lists, which share the API's limit for a key.
pub fn scope(schema: &mut Schema) {
    let item = json!({"type": "string", "pattern": r"^(\*|[a-z0-9][a-z0-9._-]{0,252}\*?)$"});
    merge(schema, json!({"items": item, "maxItems": limits::REQUEST_ITEMS / 5}));
}

pub fn label_selector(schema: &mut Schema) {
    let operator = schema.pointer_mut("/properties/matchExpressions/items/properties/operator");
    operator.expect("a selector has operators")["enum"] = json!(["In", "NotIn", "Exists", "DoesNotExist"]);
}

#[cfg(test)]
mod tests {
    use keylane_model::{StreamLimits, StreamSettings};

    use super::*;

    #[test]
    fn the_bounds_that_the_model_keeps_private_are_the_models() {
        let accepts = |retention, count| {
            let limits = StreamLimits { max_backlog: Some(count), ..StreamLimits::default() };
            StreamSettings { retention, limits, ..StreamSettings::default() }.validate().is_ok()
        };
        assert!(accepts(WINDOW_MIN, COUNT_MAX));
        assert!(!accepts(Duration::from_millis(WINDOW_MIN.as_millis() - 1), COUNT_MAX));
        assert!(!accepts(WINDOW_MIN, COUNT_MAX + 1));
    }
}
