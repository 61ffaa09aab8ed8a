//! Sign-ins, cookies and forms. What the pages show is tested in a browser, unless it takes MongoDB or a signature.

use keylane_tests::{
    ADMIN_TOKEN, Client, Deployment, Node, Project, Sqs, Store, eventually, eventually_some, query, text,
};
use mongodb::bson::doc;
use serde_json::json;

use crate::orders_in;

/// A browser that has signed in with this token.
#[track_caller]
pub fn sign_in(stranger: &Client, token: &str) -> Client {
    let reply = stranger.call("POST", "/sign-in", query(&[("token", token)]));
    assert_eq!(reply.status, 303, "{reply}");
    stranger.with_header("cookie", reply.header("set-cookie").split(';').next().unwrap())
}

fn is_signed_in(browser: &Client) -> bool {
    let reply = browser.get("/projects");
    assert!(reply.status == 200 || reply.header("location") == "/sign-in?next=%2Fprojects", "{reply}");
    reply.status == 200
}

pub fn csrf_field(browser: &Client) -> String {
    let page = browser.get("/projects");
    format!("csrf={}", &page.text().split_once(r#"name="csrf" value=""#).unwrap().1[..64])
}

#[test]
fn cookies_and_pages_are_confined() {
    let project = Project::shared();
    let (stranger, form) = (Client::new(project.url()), query(&[("token", &project.api_key)]));
    let reply = stranger.call("POST", "/sign-in?next=//other.test", form.clone());
    assert_eq!(reply.header("location"), "/");
    assert!(reply.header("set-cookie").contains("; HttpOnly; SameSite=Lax; Path=/;"), "{}", reply.header("set-cookie"));
    let behind_tls = stranger.with_header("x-forwarded-proto", "https").call("POST", "/sign-in", form);
    assert!(behind_tls.header("set-cookie").contains("; Secure;"));

    let browser = sign_in(&stranger, &project.api_key);
    for page in [stranger.get("/sign-in"), browser.get("/projects"), browser.get("/p/other/streams")] {
        let policy = page.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert_eq!(page.header("cache-control"), "no-store");
    }
    browser.get("/v1/streams").refused(401, "unauthenticated");
    let refusal = stranger.call("POST", "/sign-in", "token=hunter2");
    assert!(refusal.status == 401 && !refusal.text().contains("hunter2"));
}

#[test]
fn a_form_works_only_from_this_site_and_this_sign_in() {
    let project = Project::shared();
    let (_, billing) = orders_in(&project, json!({}));
    let [browser, other] = [(); 2].map(|()| sign_in(&Client::new(project.url()), &project.api_key));
    let (path, genuine) = (format!("/p/{}/subscriptions/billing/pause", project.name), csrf_field(&browser));
    for (sender, form) in [
        (browser.clone(), String::new()),
        (browser.clone(), csrf_field(&other)),
        (browser.with_header("sec-fetch-site", "same-site"), genuine.clone()),
        (browser.with_header("origin", "http://other.test"), genuine.clone()),
    ] {
        assert_eq!(sender.call("POST", &path, form).status, 403);
    }
    assert_eq!(browser.get(&path).status, 405);
    assert_eq!(billing.stats()["paused"], false);
    assert_eq!(browser.with_header("origin", project.url()).call("POST", &path, genuine).status, 303);
    assert_eq!(billing.stats()["paused"], true);
}

#[test]
fn a_sign_in_ends_with_its_key_or_when_it_is_given_up_and_a_late_form_keeps_its_text() {
    let project = Project::shared();
    let created = project.post("/v1/api-keys", json!({"name": "second", "manage": true})).expect(201);
    let tokens = [&*project.api_key, created["api_key"].as_str().unwrap()];
    let [first, second] = tokens.map(|token| sign_in(&Client::new(project.url()), token));
    project.delete(&format!("/v1/api-keys/{}", created["id"].as_str().unwrap())).expect(204);
    assert!(is_signed_in(&first) && !is_signed_in(&second));

    assert_eq!(first.call("POST", "/sign-out", csrf_field(&first)).status, 303);
    assert!(!is_signed_in(&first));
    let late = first.call("POST", &format!("/p/{}/streams/orders/publish", project.name), "payload=long+work");
    assert!(late.status == 401 && late.text().contains("long work"), "{late}");
}

#[test]
fn a_new_keys_aws_credentials_send_a_message_whose_trace_reads_as_it_was_sent() {
    let project = Project::shared();
    orders_in(&project, json!({}));
    let (browser, root) = (sign_in(&Client::new(project.url()), &project.api_key), format!("/p/{}", project.name));
    let form = format!("{}&name=checkout&manage=on&sqs=on", csrf_field(&browser));
    let page = browser.get(browser.call("POST", &format!("{root}/access/new-key"), form).header("location"));
    let variable = |name| page.text().split_once(name).unwrap().1.split([' ', '<']).next().unwrap();
    let sqs = Sqs::new(project.url(), variable("AWS_ACCESS_KEY_ID="), variable("AWS_SECRET_ACCESS_KEY="));

    let url = sqs.ok("GetQueueUrl", json!({"QueueName": "billing.fifo"}))["QueueUrl"].take();
    let message = json!({
        "QueueUrl": url, "MessageBody": "Dear\nAnn", "MessageGroupId": "ann", "MessageDeduplicationId": "1",
        "MessageAttributes": {"scan": {"DataType": "Binary.png", "BinaryValue": "AP8Q"}},
    });
    let id = sqs.ok("SendMessage", message)["MessageId"].take();
    let trace = browser.get(browser.get(&format!("{root}/search?q={}", text(&id))).header("location"));
    for shown in ["<bdi>Dear\nAnn</bdi>", "scan: AP8Q", "Binary.png</bdi> · 3 B in base64"] {
        assert!(trace.text().contains(shown), "no {shown} in {trace}");
    }
}

#[test]
#[ignore = "needs MongoDB"]
fn a_sign_in_works_on_every_broker_until_it_expires_or_the_admin_token_changes() {
    Store::require_mongodb();
    let deployment = Deployment::start();
    let browser = sign_in(&deployment.broker.client(), ADMIN_TOKEN);
    assert!(is_signed_in(&browser.at(&deployment.another("broker").client())));

    let mut command = deployment.store.broker_command();
    command.env("KEYLANE_ADMIN_TOKEN", "another token");
    let mut changed = Node::start(command);
    changed.wait_until_ready();
    assert!(!is_signed_in(&browser.at(&changed.client())));

    let expire = doc! {"q": {}, "u": {"$set": {"expires_at": "2020-01-01T00:00:00Z"}}};
    deployment.database().run(doc! {"update": "sign_ins", "updates": [expire]});
    assert!(!is_signed_in(&browser));
}

#[test]
fn a_generated_admin_token_is_kept_and_its_link_is_printed_and_works_once() {
    let (store, directory) = (Store::under_test(), tempfile::tempdir().unwrap());
    let (mut command, file) = (store.broker_command(), directory.path().join("admin-token"));
    command.env("KEYLANE_ADMIN_TOKEN_FILE", &file);
    let mut broker = Node::start(command);
    let link = eventually_some("a link is printed", || {
        Some(broker.process.stdout().split_once("/sign-in/link")?.1.split_once('\n')?.0.to_owned())
    });
    let statuses = [(); 2].map(|()| broker.client().get(&format!("/sign-in/link{link}")).status);
    assert_eq!(statuses, [303, 401]);

    let token = std::fs::read_to_string(&file).unwrap();
    assert!(!(broker.process.stdout() + &broker.process.stderr()).contains(token.trim()));
    broker.restart();
    eventually("the token works", || broker.client().with_token(token.trim()).get("/v1/projects").status == 200);
}

#[test]
fn a_grant_needs_groups_and_scopes_and_goes_with_its_project() {
    let deployment = Deployment::shared();
    let project = deployment.project();
    let put = |body| project.put("/v1/group-grants/staff", body);
    put(json!({"groups": [], "manage": true})).invalid(&["groups"]);
    put(json!({"groups": ["staff"]})).invalid(&["could do nothing"]);
    put(json!({"groups": ["/staff"], "read": ["*"]})).expect(201);
    let replaced = put(json!({"groups": ["/staff"], "manage": true})).ok();
    assert_eq!(project.list("/v1/group-grants"), [replaced]);

    deployment.admin().delete(&format!("/v1/projects/{}", project.name)).expect(204);
    deployment.admin().post("/v1/projects", json!({"name": project.name})).expect(201);
    assert!(deployment.admin().with_header("keylane-project", &project.name).list("/v1/group-grants").is_empty());
}

#[test]
#[ignore = "needs MongoDB"]
fn whatever_cannot_be_read_is_listed_and_is_deleted_after_a_confirmation() {
    Store::require_mongodb();
    let deployment = Deployment::start();
    let (project, browser) = (deployment.project(), sign_in(&deployment.broker.client(), ADMIN_TOKEN));
    orders_in(&project, json!({}));
    project.put("/v1/group-grants/staff", json!({"groups": ["staff"], "manage": true})).expect(201);
    let key = project.post("/v1/api-keys", json!({"name": "second", "manage": true})).expect(201);
    let at = |rest: &str| format!("/p/{}{rest}", project.name);
    let revoke = format!("/access/keys/{}/revoke", key["id"].as_str().unwrap());
    for (collection, name, field, list, delete) in [
        ("subscriptions", "billing", "settings", at(""), at("/subscriptions/billing/delete")),
        ("streams", "orders", "settings", at("/streams"), at("/streams/orders/delete")),
        ("api_keys", "second", "scopes", at("/access"), at(&revoke)),
        ("group_grants", "staff", "groups", at("/access"), at("/access/grants/staff/revoke")),
        ("projects", &project.name, "kubernetes", "/projects".into(), at("/delete")),
    ] {
        let damage = doc! {"q": {"name": name}, "u": {"$set": {field: 7}}};
        deployment.database().run(doc! {"update": collection, "updates": [damage]});
        let confirmation = browser.get(&delete);
        assert!(confirmation.status == 200 && confirmation.text().contains("Go back"), "{confirmation}");
        let page = browser.get(&list);
        assert!(page.text().contains("badge unreadable") && page.text().contains(&delete), "{page}");

        if collection == "streams" {
            let found = browser.get(&at("/search?q=ada"));
            assert!(found.text().contains("their messages are missing here: <bdi>orders"), "{found}");
        }

        // Until this broker has heard of the damage, it still counts what would go.
        let agreed =
            confirmation.text().split_once(r#"name="agreed" value=""#).and_then(|(_, rest)| rest.split_once('"'));
        let form = format!("{}&{}", csrf_field(&browser), query(&[("agreed", agreed.unwrap_or_default().0)]));
        assert_eq!(browser.call("POST", &delete, form).status, 303, "{collection}");
        let page = browser.get(&list);
        assert!(page.status == 200 && !page.text().contains("badge unreadable"), "{page}");
    }
}

#[test]
#[ignore = "needs MongoDB"]
fn a_deadline_that_an_older_worker_holds_up_is_refused_with_the_reason_and_offers_to_drop_nothing() {
    Store::require_mongodb();
    let deployment = Deployment::start();
    let (project, browser) = (deployment.project(), sign_in(&deployment.broker.client(), ADMIN_TOKEN));
    orders_in(&project, json!({}));
    let older = doc! {"_id": "workers/7", "revision": 1_i64, "expires_at": "2099-01-01T00:00:00Z", "reads": 2};
    deployment.database().run(doc! {"insert": "cluster", "documents": [older]});
    let (path, csrf) = (format!("/p/{}/subscriptions/billing/settings", project.name), csrf_field(&browser));
    let page = browser.call("POST", &path, format!("{csrf}&max_lease=5m"));
    assert!(page.status == 409 && page.text().contains("worker 7") && !page.text().contains("Drop them"), "{page}");
}
