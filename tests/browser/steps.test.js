// State, named timers and follow-ups.

import assert from "node:assert/strict";
import { test } from "node:test";

import { ADMIN_TOKEN, eventually, startBroker } from "./broker.js";
import { audit, fill, press, row, sees, signIn } from "./browser.js";

const broker = await startBroker();

const ADA = "/subscriptions/billing/lane?key=ada";

test("a key shows its state and its timers to those who may see them, and a timer is set and cancelled", async (t) => {
  const shop = await broker.billing({ state_retention: "30d" });
  const name = "pay/<b>late</b>?";
  const timeout = { stream: "orders", key: "ada", payload: "expired", timer: name, delay: "2h" };
  await shop.step("billing", "ada", { state: { seats: "<i>14C</i>" }, publish: [timeout] });
  const timers = async () => (await shop.call("GET", "/streams/orders/scheduled")).items;

  const page = await signIn(t, shop, "/streams/orders/publish");
  const publish = async (fields) => {
    await fill(page, fields);
    await page.getByRole("button", { name: "Publish" }).click();
  };
  await publish({ Key: "ada", Timer: "digest", "Repeat by cron": "0 9 1 1 *", "Time zone of the cron": "Oslo" });
  await sees(page.getByRole("alert"), "Time zone of the cron:");
  await audit(page, "timer-form");
  await publish({ "Time zone of the cron": "Europe/Oslo" });
  await press(page, "Cancel…");
  await sees(page, "The timer digest of key ada will not fire again");
  await page.goto(shop.page("/streams/orders/scheduled"));
  await sees(row(page, "digest"), "0 9 1 1 * in Europe/Oslo");
  await audit(page, "scheduled-timers");

  await page.goto(shop.page("/subscriptions/billing"));
  await fill(page, { "Key starts with": "ada" });
  await press(page, "Find");
  await press(page, "Open this key");
  await sees(page, '"seats": "<i>14C</i>"');
  await sees(page, "Expires");
  await sees(row(page, "digest"), "0 9 1 1 * in Europe/Oslo");
  await audit(page, "key-state");

  const watcher = await signIn(t, shop, ADA, await shop.newKey({ observe: ["billing"] }));
  await sees(watcher, "Seeing it needs the scope consume or operate.");
  assert.doesNotMatch(await watcher.content(), /14C|digest/);
  const reader = await signIn(t, shop, ADA, await shop.newKey({ consume: ["billing"], read: ["orders"] }));
  await sees(reader, "14C");
  await sees(reader, "digest");
  assert.equal(await reader.getByText("Cancel…").count(), 0);

  await press(row(page, name), "Cancel…");
  await audit(page, "cancel-timer");
  await shop.publish("ada", "later", { timer: name, delay: "3h" });
  await press(page, "Cancel the timer");
  await sees(page, "Done: that timer is no longer pending.");
  assert.deepEqual((await timers()).map(({ timer }) => timer), ["digest"]);
});

test("a trace leads to the follow-ups of its step, and back", async (t) => {
  const shop = await broker.billing();
  await shop.call("PUT", "/streams/emails", {});
  const { id } = await shop.step("billing", "ada", { publish: [{ stream: "emails", key: "ada", payload: "thanks" }] });
  const page = await signIn(t, shop, `/messages/${id}`);
  const link = row(page, "emails").getByRole("link");
  const followUp = await link.innerText();
  await audit(page, "trace-follow-ups");
  await link.click();
  await sees(page, '"thanks"');
  await sees(page, "a step of billing on");
  await audit(page, "trace-cause");
  await press(page, id);
  await page.waitForURL(shop.page(`/messages/${id}`));

  const mailer = await signIn(t, shop, `/messages/${followUp}`, await shop.newKey({ read: ["emails"] }));
  await sees(mailer, id);
  assert.equal(await mailer.getByRole("link", { name: id }).count(), 0);
});

test("state outlasts other settings, and goes only by a retention or a replay that says so", async (t) => {
  const shop = await broker.billing({ state_retention: "30d" });
  for (const key of ["ada", "bob"]) await shop.step("billing", key, { state: 1 });
  const retention = async () => (await shop.call("GET", "/subscriptions/billing")).state_retention;
  const state = (key) => shop.call("GET", `/subscriptions/billing/state?key=${key}`);

  const page = await signIn(t, shop, "/subscriptions/billing/settings");
  await fill(page, { Lease: "2h" });
  await press(page, "Save");
  await sees(page, /^Saved\./);
  await fill(page, { "State retention": "2d" });
  await press(page, "Save");
  await sees(page.getByRole("alert"), "Each key that no step has written for 2d loses its state");
  assert.equal(await retention(), "30d");
  await page.getByLabel("Drop that state").check();
  await press(page, "Save");
  await sees(page, /^Saved\./);
  assert.equal(await retention(), "2d");

  await page.goto(shop.page("/subscriptions/billing/replay?from=earliest&key=ada"));
  await page.getByLabel("Clear state").check();
  await press(page, "Replay 1 message");
  await sees(page, "It clears the state of key ada, for good.");
  assert.equal((await state("ada")).state, 1);
  await audit(page, "replay-clear-state");
  await press(page, "Replay 1 message and clear state");
  await page.waitForURL((url) => !url.pathname.endsWith("/replay"));
  await eventually("its state has gone", () => state("ada").then(() => false, ({ message }) => /not_found/.test(message)));
  assert.equal((await state("bob")).state, 1);
  await page.goto(shop.page("/operations"));
  await sees(page, "key ada, from the earliest message, clearing state");
});

/** Its 11 steps publish more to `emails` than the broker has memory for there, so the last follow-ups wait. */
async function congested() {
  const small = await startBroker({ KEYLANE_ADMIN_TOKEN: ADMIN_TOKEN, KEYLANE_LANE_MEMORY: "2Mi" });
  const shop = await small.billing();
  await shop.call("PUT", "/streams/emails", {});
  for (let n = 0; n < 6; n++) await shop.call("PUT", `/subscriptions/mailer-${n}`, { stream: "emails" });
  for (let n = 0; n < 11; n++) await shop.publish(n, 0);
  const followUps = (key) =>
    Array.from({ length: 100 }, (_, n) => ({ stream: "emails", key: `${key}/${n}`.padEnd(500, "."), payload: 0 }));
  const steps = (await shop.receive("billing")).map(({ receipt, key }) => ({ receipt, state: 1, publish: followUps(key) }));
  await shop.call("POST", "/subscriptions/billing/steps", { steps });
  await eventually("they are stuck", async () => {
    const [route] = (await shop.call("GET", "/subscriptions/billing/forwarding")).items;
    return route.cause;
  });
  return shop;
}

test("follow-ups that are stuck are counted by each deletion that affects them, explained and discarded", async (t) => {
  const shop = await congested();
  const page = await signIn(t, shop, "/subscriptions/billing/delete");
  await sees(page, /Its keys lose their state, about [1-9].* It has \d+ follow-ups waiting. Those are still forwarded/);
  await audit(page, "delete-sender");
  await page.goto(shop.page("/streams/orders/delete"));
  await sees(page, /With them go [1-9].* of state and \d+ follow-ups/);
  await audit(page, "delete-source");
  await page.goto(shop.page("/streams/emails/delete"));
  await sees(page, /\d+ follow-ups waiting for this stream, from billing. Those are kept until/);
  await audit(page, "delete-target");
  await press(page, "Delete stream");
  await sees(page, "Deleted stream emails.");

  const watcher = await signIn(t, shop, "/subscriptions/billing", await shop.newKey({ observe: ["billing"] }));
  await sees(row(watcher, "emails"), "That stream was deleted, or never made.");
  assert.equal(await watcher.getByText("Discard…").count(), 0);

  const { forwarding } = await shop.stats("billing");
  await page.goto(shop.page("/subscriptions/billing"));
  await press(page, "See the follow-ups");
  await sees(page.locator(":target"), "State and follow-ups");
  await audit(page, "follow-ups");
  await press(row(page, "emails"), "Discard…");
  await audit(page, "discard-follow-ups");
  await press(page, `Discard ${forwarding} follow-ups`);
  await sees(page, `Done: discarded ${forwarding} follow-ups.`);
  assert.equal((await shop.stats("billing")).forwarding, 0);
  await page.goto(shop.page("/operations"));
  await sees(row(page, `discarded ${forwarding} follow-ups`), "those that waited for stream emails");
  await audit(page, "operations-follow-ups");
});
