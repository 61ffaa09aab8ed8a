// A support engineer's day: finding a customer's messages, repairing them and erasing them.

import assert from "node:assert/strict";
import { test } from "node:test";

import { ADMIN_TOKEN, eventually, startBroker } from "./broker.js";
import { audit, fill, press, row, sees, signIn } from "./browser.js";

const broker = await startBroker();

const HOSTILE = `"'></textarea><img src=x onerror=alert(1)>`;
const KEY = `acme/${HOSTILE}&a=1\r\n\u202e`;
const HOLD = { retry: { max_attempts: 1, on_exhausted: "hold" } };

async function search(page, text) {
  await page.getByRole("searchbox").fill(text);
  await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
}

async function inspect(page, name) {
  assert.equal(await page.locator("main img").count(), 0, name);
  await audit(page, name);
}

test("an order number leads to its key's story, from which the key is erased", async (t) => {
  const shop = await broker.billing(HOLD);
  await shop.call("PUT", "/streams/orders", { indexed_headers: ["order"] });
  await shop.step("billing", KEY, { state: { address: HOSTILE } });
  await shop.call("POST", "/subscriptions/billing/pause", { key: KEY });
  await shop.call("POST", "/subscriptions/billing/resume", { key: KEY });
  const { id } = await shop.fail("billing", KEY);
  await shop.publish(KEY, HOSTILE, { headers: { order: HOSTILE } });
  await shop.publish(KEY, "remind", { timer: "reminder", delay: "1d", ttl: "1h" });
  await shop.publish("acme/other", 1, { headers: { order: KEY } });

  const page = await signIn(t, shop);
  await search(page, `"${id}",`);
  assert.equal(page.url(), shop.page(`/messages/${id}`));
  await search(page, JSON.stringify(KEY));
  assert.equal(await row(page, "orders").count(), 5);
  await inspect(page, "search");
  await search(page, HOSTILE);
  await row(page, "header order").getByRole("link", { name: "acme/" }).click();
  for (const text of ["The lane is held", '"address"', "Time to live: 1h", "Attempt 1", "acked"]) await sees(page, text);
  assert.deepEqual(await page.locator("h3").allInnerTexts(), ["billing held", "Scheduled", "Offset 2", "Offset 1", "Offset 0"]);
  await inspect(page, "story");
  const reader = await signIn(t, shop, page.url().replace(shop.page(), ""), await shop.newKey({ read: ["*"] }));
  await sees(reader, "Attempt 1");
  assert.doesNotMatch(await reader.getByRole("main").innerText(), /address|Erase|Repair/);

  await press(page, "Erase…");
  await sees(page, "This erases 4 messages");
  await inspect(page, "erase");
  await shop.publish(KEY, "late");
  await press(page, "Erase this key");
  await sees(page.getByRole("alert"), "Nothing was done");
  await press(page, "Erase this key");
  await sees(page, "Erased 5 messages.");
  assert.deepEqual([page.url(), await page.evaluate(() => document.referrer)], [shop.page("/streams/orders/erasures"), ""]);
  await sees(row(page, "first key"), "done");
  assert.doesNotMatch(await page.content(), /acme/);
  await audit(page, "erasures");

  const hash = await page.getByText(/^kh_/).innerText();
  for (const [fields, said] of [
    [{ "Or a hash": hash }, "0 messages of the key with the hash"],
    [{ Key: "acme/" }, "0 messages of key acme/"],
  ]) {
    await page.goto(shop.page("/streams/orders/erase"));
    await fill(page, fields);
    await press(page, "Count");
    await sees(page, said);
  }
  await page.getByLabel("As a prefix").check();
  await press(page, "Count");
  await press(page, "Erase this prefix");
  await sees(page, "Erased 1 message.");
  await search(page, HOSTILE);
  await sees(page, "No message matches");
  await audit(page, "search-empty");
  await press(page, "Operations");
  await sees(row(page, "resumed"), "has been erased");
});

test("outside a project the search covers each, and a long story comes in pages", async (t) => {
  const [shop, other] = [await broker.billing(), await broker.billing()];
  const messages = Array.from({ length: 21 }, (_, payload) => ({ key: "everywhere", payload }));
  await shop.call("POST", "/streams/orders/messages/batch", { messages });
  await other.publish("everywhere", 0);
  const page = await signIn(t, shop, "", ADMIN_TOKEN);
  await page.goto(`${broker.url}/projects`);
  await search(page, "everywhere");
  await sees(page, `In project ${other.name}`);
  await press(page, `See all in ${shop.name}`);
  await page.getByRole("link", { name: "everywhere" }).first().click();
  await press(page, "Next page");
  await sees(page, "First page");
  assert.deepEqual(await page.locator("h3").allInnerTexts(), ["Offset 0"]);
});

test("a dead letter and a held head are repaired, byte for byte and only if they are still there", async (t) => {
  const shop = await broker.billing(HOLD);
  const written = `{"total":  12345678901234567890.10,\r\n\t"to": ${JSON.stringify(`${HOSTILE}&amp;\u0085é`)}, "zip": "?"}`;
  const body = `{"key": "ada", "payload": ${written}}`;
  const headers = { authorization: `Bearer ${shop.key}` };
  const { id } = await (await fetch(`${shop.url}/v1/streams/orders/messages`, { method: "POST", headers, body })).json();
  await shop.settle("billing", "nack", await shop.receive("billing"), { error: HOSTILE, action: "dead_letter" });

  const page = await signIn(t, shop, "/subscriptions/billing/dead-letters/list");
  await press(page, "Repair…");
  const fixed = (await page.getByLabel("Payload").inputValue()).replace("?", "0150");
  await fill(page, { Payload: `${fixed},` });
  await press(page, "Repair and redrive");
  await sees(page.getByRole("alert"), "Payload: this is not JSON");
  await inspect(page, "repair");
  await fill(page, { Payload: fixed });
  await press(page, "Repair and redrive");
  await sees(page, "Done: redrove 1 dead letter, with the new payload.");
  const trace = await (await fetch(`${shop.url}/v1/messages/${id}`, { headers })).text();
  assert(trace.includes(written) && trace.includes(written.replace("?", "0150")), trace);

  await shop.settle("billing", "nack", await shop.receive("billing"));
  await page.goto(shop.page(`/messages/${id}`));
  for (const text of ["Original payload", '"zip": "?"', '"zip": "0150"', /, by .*first key/]) await sees(page, text);
  await inspect(page, "trace-repaired");
  const file = await page.getByRole("link", { name: "Download the replacement" }).evaluate((link) => link.href);
  assert.equal(await (await page.request.get(file)).text(), written.replace("?", "0150"));
  await press(page, "Repair…");
  assert.equal(await page.getByLabel("Payload").inputValue(), fixed);
  await shop.call("POST", "/subscriptions/billing/skip", { message_id: id });
  await shop.fail("billing", "ada");
  await press(page, "Repair and unblock");
  await sees(page.getByRole("alert"), "The head of this lane is");

  await page.goto(shop.page("/subscriptions/billing"));
  await press(page, "Repair…");
  await fill(page, { Payload: '"mended"' });
  await press(page, "Repair and unblock");
  await sees(page, "with the new payload.");
  assert.deepEqual(await shop.drain("billing"), ["mended"]);
  await press(page, "Operations");
  await sees(row(page, "redrove"), `message ${id}, repaired`);
});

test("bytes are published, described wherever they show, downloaded and repaired", async (t) => {
  const shop = await broker.billing();
  const page = await signIn(t, shop, "/streams/orders/publish");
  await page.getByLabel("Bytes in base64").check();
  await page.getByRole("button", { name: "Publish" }).click();
  await sees(page.getByRole("alert"), "Payload: it is not base64");
  await fill(page, { Payload: "AP8Q\nIA==", "Content type": "text/html; a=<img>", "Time to live": "2 h" });
  await page.getByRole("button", { name: "Publish" }).click();
  const described = "Bytes in base64 · 4 B · text/html; a=<img>";
  for (const text of [described, /^2h$/]) await sees(page, text);
  await inspect(page, "trace-bytes");
  const file = await page.request.get(`${page.url()}/payload`);
  assert.deepEqual([file.headers()["content-type"], [...(await file.body())]], ["application/octet-stream", [0, 255, 16, 32]]);

  for (const rest of ["/streams/orders", "/streams/orders/key?key=tenant_42", "/subscriptions/billing/lane?key=tenant_42"]) {
    await page.goto(shop.page(rest));
    await sees(page, described);
  }
  await shop.settle("billing", "nack", await shop.receive("billing"), { action: "dead_letter" });
  await page.goto(shop.page("/subscriptions/billing/dead-letters/list"));
  await sees(page, described);
  await press(page, "Repair…");
  await fill(page, { Payload: (await page.getByLabel("Payload").inputValue()).replace("IA==", "") });
  await press(page, "Repair and redrive");
  await sees(page, "Done:");
  const [{ payload, encoding, content_type }] = await shop.receive("billing");
  assert.deepEqual([payload, encoding, content_type], ["AP8Q", "base64", "text/html; a=<img>"]);
});

test("a message from SQS is found by its UUID and reads as it was sent", async (t) => {
  const shop = await broker.billing();
  const typed = { total: "12.50", "sqs:type:total": "Number", scan: "AP8Q", "sqs:type:scan": `Binary.${HOSTILE}` };
  const body = `Dear "Ann",\n${HOSTILE}`;
  const { id } = await shop.publish("ann", body, { headers: { "sqs:body": "text", source: "web", ...typed } });
  const page = await signIn(t, shop, "/subscriptions/billing");
  await sees(page, "SQS queue billing.fifo");
  await audit(page, "sqs-queue");

  await search(page, id.replace(/^msg_(.{8})(.{4})(.{3})(.{3})/, "$1-$2-4$3-8$4-"));
  assert.equal(await page.locator(".payload").innerText(), body);
  await sees(page, /^total: 12.50 Number$/);
  await sees(page, `scan: AP8Q Binary.${HOSTILE} · 3 B in base64`);
  assert.equal(await page.getByText("sqs:type:").count(), 0);
  await inspect(page, "sqs-message");
});

test("saving keeps every setting as it was, and stale messages are counted and traced", async (t) => {
  const shop = await broker.billing({ on_expired: "drop", sqs: { delay: "5s", tags: { "a.b": "" } } });
  const { sqs } = await shop.call("GET", "/subscriptions/billing");
  const indexed = ["order, line", " padded\n"];
  await shop.call("PUT", "/streams/orders", { indexed_headers: indexed });
  const page = await signIn(t, shop, "/streams/orders/settings");
  const save = async () => {
    await Promise.all([page.waitForEvent("load"), press(page, "Save")]);
    await sees(page, /^Saved\./);
  };
  await fill(page, { Retention: "9d" });
  await save();
  assert.deepEqual((await shop.call("GET", "/streams/orders")).indexed_headers, indexed);
  await fill(page, { "Indexed headers": "order\ncustomer" });
  await save();
  assert.deepEqual((await shop.call("GET", "/streams/orders")).indexed_headers, ["order", "customer"]);

  const modes = () => shop.call("GET", "/subscriptions/billing").then((found) => [found.delivery, found.on_expired]);
  await page.goto(shop.page("/subscriptions/billing/settings"));
  await fill(page, { "Dead-letter stream": "failed" });
  await press(page, "Save");
  await sees(page, "create it first");
  await shop.call("PUT", "/streams/failed", {});
  await save();
  assert.deepEqual(await modes(), [null, "drop"]);
  const older = await shop.publish("ada", 1);
  await shop.publish("ada", 2);
  const brief = await shop.publish("bob", 1, { ttl: "1ms" });
  await eventually("it has lapsed", async () => (await shop.stats("billing")).lapsed === 1);
  await page.getByLabel("Delivery").selectOption("latest");
  await page.getByLabel("When a message expires").selectOption("dead letter");
  await press(page, "Save");
  await sees(page.getByRole("alert"), "drops about 1 message");
  await page.getByLabel("Drop them").check();
  await save();
  assert.deepEqual(await modes(), ["latest", "dead_letter"]);
  const saved = await shop.call("GET", "/subscriptions/billing");
  assert.deepEqual([saved.dead_letter_stream, saved.sqs], ["failed", sqs]);
  await press(page, "Dead letters (0)");
  await sees(page, "Dead letters are published to stream failed,");
  await audit(page, "dead-letter-stream");

  await press(page, "Lanes");
  await sees(page, /^Superseded\s*1$/);
  await sees(page, /^Lapsed\s*1$/);
  await audit(page, "stale-counts");
  for (const [{ id }, said] of [[older, "A newer message of its key replaced it"], [brief, "Its time to live passed"]]) {
    await page.goto(shop.page(`/messages/${id}`));
    await sees(page, said);
  }
});
