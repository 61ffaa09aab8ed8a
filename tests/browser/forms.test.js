// A form acts once, on what is there now, and speaks the words of the pages.

import assert from "node:assert/strict";
import { test } from "node:test";

import { ADMIN_TOKEN, Project, startBroker } from "./broker.js";
import { audit, fill, press, row, sees, signIn } from "./browser.js";

const broker = await startBroker();

/** What sends the page's form as it stands, each time that it is called, and answers with the page that follows. */
async function sender(page) {
  const form = page.locator("main form[method=post]");
  const [action, fields] = await form.evaluate((form) => [form.action, Object.fromEntries(new FormData(form))]);
  return async () => (await page.request.post(action, { form: fields })).text();
}

const keyIn = (html) => html.match(/vk_\w+:vs_\w+/)?.[0];
const keyNames = async (shop) => (await shop.call("GET", "/api-keys")).items.map(({ name }) => name);

test("a double click, a reload or a second sending makes no second key, and revives no revoked one", async (t) => {
  const shop = await broker.project();
  const page = await signIn(t, shop, "/access/new-key");
  await fill(page, { Name: "checkout", Read: "*" });
  const send = await sender(page);
  const [first, second] = (await Promise.all([send(), send()])).map(keyIn);
  await page.getByRole("button", { name: "Create key" }).dblclick();
  await sees(page, first);
  await page.reload();
  await sees(page, second);
  assert.deepEqual(await keyNames(shop), ["first key", "checkout"]);
  await new Project(shop.url, shop.name, first).call("GET", "/streams");

  const colleague = await signIn(t, shop);
  await colleague.goto(page.url());
  await sees(colleague, "no longer shown");
  await shop.call("DELETE", `/api-keys/${first.split(":")[0]}`);
  assert.match(await send(), /no longer shown/);
  assert.deepEqual(await keyNames(shop), ["first key"]);
});

test("a key comes with AWS credentials if they are asked for, and only its maker sees them", async (t) => {
  const shop = await broker.project();
  const page = await signIn(t, shop, "/access/new-key");
  await fill(page, { Name: "checkout", Consume: "*" });
  assert.doesNotMatch(await (await sender(page))(), /AWS_/);
  await page.reload();
  await fill(page, { Name: "worker", Consume: "*" });
  await page.getByLabel("SQS credentials").check();
  await audit(page, "sqs-key-form");
  await press(page, "Create key");
  await sees(page, `export AWS_ENDPOINT_URL_SQS=${shop.url} `);
  await audit(page, "sqs-key");

  const colleague = await signIn(t, shop);
  await colleague.goto(page.url());
  await sees(colleague, "no longer shown");
  assert.doesNotMatch(await colleague.content(), /AWS_/);
});

test("a new project's key outlasts a second sending and a reload", async (t) => {
  const page = await signIn(t, await broker.project(), "", ADMIN_TOKEN);
  await page.goto(`${broker.url}/projects`);
  await fill(page, { Name: "twice" });
  const send = await sender(page);
  const [first, second] = (await Promise.all([send(), send()])).map(keyIn);
  assert.equal(first, second);
  await press(page, "Create project");
  await sees(page, first);
  await page.reload();
  await sees(page, first);
  assert.deepEqual(await keyNames(new Project(broker.url, "twice", first)), ["first key"]);
});

test("a deletion that is sent again spares what has since been made under that name", async (t) => {
  const shop = await broker.billing();
  const send = await sender(await signIn(t, shop, "/subscriptions/billing/delete"));
  assert.match(await send(), /Deleted subscription billing/);
  await shop.subscribe("billing");
  assert.match(await send(), /sent already/);
  await shop.stats("billing");
});

test("an old Settings page keeps a colleague's change, and asks where both changed one field", async (t) => {
  const shop = await broker.billing();
  const stored = async () => {
    const { lease, max_in_flight, retry } = await shop.call("GET", "/subscriptions/billing");
    return [lease, max_in_flight, retry.jitter];
  };
  const page = await signIn(t, shop, "/subscriptions/billing/settings");
  await shop.subscribe("billing", { max_in_flight: 7, retry: { jitter: false } });
  await fill(page, { Lease: "2 min" });
  await press(page, "Save");
  await sees(page, "was kept: Most in flight, Jitter.");
  assert.deepEqual(await stored(), ["2m", 7, false]);

  await shop.subscribe("billing", { lease: "3m", max_in_flight: 8 });
  await fill(page, { Lease: "4m" });
  await press(page, "Save");
  await sees(page.getByRole("alert"), 'Lease: someone else has changed it to "3m"');
  assert.deepEqual(await stored(), ["3m", 8, true]);
  await press(page, "Save");
  await sees(page, "Saved.");
  assert.deepEqual(await stored(), ["4m", 8, true]);
});

test("a renamed grant leaves nothing behind, and an old page does not bring back a revoked one", async (t) => {
  const shop = await broker.project();
  const grants = async () => (await shop.call("GET", "/group-grants")).items.map(({ name, manage }) => [name, manage]);
  await shop.call("PUT", "/group-grants/staff", { groups: ["staff"], manage: true });
  const page = await signIn(t, shop, "/access/grant?name=staff");
  await fill(page, { Name: "readers", Read: "*" });
  await page.getByLabel("Manage").uncheck();
  await press(page, "Save grant");
  await press(page, "Edit");
  await page.getByLabel("Groups").waitFor();
  assert.deepEqual(await grants(), [["readers", false]]);
  await shop.call("DELETE", "/group-grants/readers");
  await press(page, "Save grant");
  await sees(page.getByRole("alert"), "revoked or renamed");
  assert.deepEqual(await grants(), []);
});

test("going back after a publish brings back every field, and headers are read as a filter's are", async (t) => {
  const headers = { "a:b": " paid " };
  const shop = await broker.billing({ filter: { headers } });
  const page = await signIn(t, shop, "/subscriptions/billing/settings");
  const typed = { Key: "ada", Delay: "15 min", Payload: "[1]", Headers: await page.getByLabel("Filter by headers").inputValue() };
  await page.goto(shop.page("/streams/orders/publish"));
  await fill(page, typed);
  await page.getByRole("button", { name: "Publish" }).click();
  await sees(page, "scheduled");
  await page.goBack();
  await page.waitForFunction(() => document.querySelector("#field-payload")?.value === "[1]");
  for (const [label, value] of Object.entries(typed)) assert.equal(await page.getByLabel(label, { exact: true }).inputValue(), value);

  await fill(page, { Delay: "" });
  await page.getByRole("button", { name: "Publish" }).click();
  await sees(page, "waits for a consumer");
  assert.deepEqual((await shop.receive("billing")).map((message) => [message.key, message.headers]), [["ada", headers]]);
});

test("a new subscription starts from the stream that was just made, and never from a guess", async (t) => {
  const shop = await broker.project();
  await shop.call("PUT", "/streams/audit", {});
  const page = await signIn(t, shop, "/new-stream");
  const offered = async () => {
    await press(page, "New subscription");
    return page.getByLabel("Stream", { exact: true }).inputValue();
  };
  await fill(page, { Name: "orders" });
  await press(page, "Create stream");
  assert.equal(await offered(), "orders");
  await page.goto(shop.page());
  assert.equal(await offered(), "");
  await page.goto(shop.page("/streams/audit"));
  assert.equal(await offered(), "audit");
});

test("what a table shows can be typed into a search, and no match is not called empty", async (t) => {
  const shop = await broker.billing();
  const odd = ' "ada" ';
  await shop.publish(odd, "wanted");
  await shop.publish("bo", 0, { delay: "1d" });
  const page = await signIn(t, shop, "/streams/orders");
  const [, key, time] = await row(page, "wanted").getByRole("cell").allInnerTexts();
  await fill(page, { Key: key, "From time": time });
  await press(page, "Find");
  await sees(page, "Oldest first");
  await sees(page, "wanted");
  assert.equal(new URL(page.url()).searchParams.get("key"), odd);

  await fill(page, { "From offset": "first" });
  await press(page, "Find");
  await sees(page.getByRole("alert"), "From offset: must be a whole number.");
  await page.goto(shop.page("/streams/orders/scheduled?key=ada"));
  await sees(page, "No scheduled message matches");
});

test("a filter that matches no recent message is saved with a warning", async (t) => {
  const shop = await broker.billing();
  await shop.publish("eu/1", 0);
  const page = await signIn(t, shop, "/subscriptions/billing/settings");
  await fill(page, { "Filter by key prefix": "eu/*" });
  await press(page, "Save");
  await sees(page, "would have left out all of the last 1 message");
  await fill(page, { "Filter by key prefix": "eu/" });
  await press(page, "Save");
  await sees(page, /^Saved\.$/);
});

test("a refusal names the field by its label, and marks it", async (t) => {
  const shop = await broker.billing();
  const page = await signIn(t, shop, "/subscriptions/billing/settings");
  await fill(page, { "Total rate": "1,000" });
  await press(page, "Save");
  await sees(page.getByRole("alert"), "Total period: fill it in too");
  assert.deepEqual(await page.locator("[aria-invalid]").evaluateAll((all) => all.map(({ name }) => name)), ["rate_limit.total.per"]);
  await fill(page, { "Total period": "90 s" });
  await press(page, "Save");
  await sees(page, "Saved.");
  assert.deepEqual((await shop.call("GET", "/subscriptions/billing")).rate_limit, { total: { messages: 1000, per: "1m30s" } });
});
