import { expect, signIn, test } from "./harness";

const EXTERNAL = { launcher: { kind: "external" } };
const submit = (server, name) => server.call("POST", "/jobs", { group: "g", name, stages: [{ name: "s", command: ["true"], count: 30 }] });

test.beforeEach(async ({ page, server }) => {
  await server.call("PUT", "/groups/g", EXTERNAL);
  await signIn(page);
});

test("focus stays with its row, and a choice with its list, as rows come and go", async ({ page, server }) => {
  await server.call("PUT", "/groups/other", EXTERNAL);
  await submit(server, "kept");
  const dropped = await submit(server, "dropped");
  await page.goto("/jobs?state=running");
  await page.getByLabel("Group").selectOption("other");
  await page.getByRole("link", { name: "kept" }).focus();
  await submit(server, "new");
  await submit(server, "newer");
  await server.call("POST", `/jobs/${dropped.id}/cancel`);
  await expect(page.locator("tbody th > a")).toHaveText(["newer", "new", "kept"]);
  await expect(page.getByRole("link", { name: "kept" })).toBeFocused();
  await expect(page.getByLabel("Group")).toHaveValue("other");
});

test("open sections and scrolling survive a refresh", async ({ page, server }) => {
  const job = await server.call("POST", "/jobs", {
    group: "g", on_failure: "continue", stages: [{ name: "s", command: ["false"], count: 30, max_attempts: 1 }],
  });
  const executor = await server.call("POST", "/executors", { group: "g", slots: 3 });
  const sync = (body) => server.call("POST", `/executors/${executor.id}/sync`, body, executor.token);
  const { start } = await sync({ seq: 1 });
  const failed = start.map(({ attempt }) => ({ attempt, outcome: "failed", log: "a line\n".repeat(200) }));
  await sync({ seq: 2, finished: failed.slice(0, 2), running: [start[2].attempt] });

  await page.goto(`/jobs/${job.id}`);
  await page.locator("#failure-s-0 summary").click();
  await page.locator("#failure-s-1 summary").click();
  const log = page.locator("#failure-s-1 .log");
  // It opens at its end, from where scrolling counts backwards.
  const end = (element) => element.getBoundingClientRect().bottom;
  expect(await log.locator("pre").evaluate(end)).toBeCloseTo(await log.evaluate(end), 0);
  await log.evaluate((element) => element.scrollTo(0, -500));
  await page.evaluate(() => scrollTo(0, 300));
  await sync({ seq: 3, finished: failed.slice(2) });
  await expect(page.locator(".failure")).toHaveCount(3);
  expect(await page.locator(".failure").evaluateAll((all) => all.map((one) => one.hasAttribute("open")))).toEqual([false, true, false]);
  expect([await log.evaluate((element) => element.scrollTop), await page.evaluate(() => scrollY)]).toEqual([-500, 300]);
});

test("a hidden tab asks for nothing, and catches up when it is shown", async ({ page, server }) => {
  await page.clock.install();
  await page.goto("/jobs");
  const setHidden = (hidden) => page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, hidden);
  await setHidden(true);
  await page.evaluate(() => {
    const realFetch = fetch;
    document.body.dataset.fetches = "";
    window.fetch = (...request) => ((document.body.dataset.fetches += "x"), realFetch(...request));
  });
  await submit(server, "meanwhile");
  await page.clock.runFor(60_000);
  await expect(page.locator("body")).toHaveAttribute("data-fetches", "");
  await setHidden(false);
  await expect(page.getByRole("link", { name: "meanwhile" })).toBeVisible();
  await expect(page.locator("body")).toHaveAttribute("data-fetches", /x/);
});

test("a page says when it is out of date, and why", async ({ page, context, refusals }) => {
  refusals.push(/ERR_INTERNET_DISCONNECTED/);
  await context.setOffline(true);
  await expect(page.locator("#stale")).toHaveText(/^Out of date since \d\d:\d\d:\d\d UTC. The server does not answer.$/);
  await context.setOffline(false);
  await expect(page.locator("#stale")).toBeEmpty();

  await page.getByRole("button", { name: "Live" }).click();
  await expect(page.locator("#stale")).toContainText("Live refresh is off.");
  await page.getByRole("button", { name: "Live" }).click();
  await expect(page.locator("#stale")).toBeEmpty();

  await context.clearCookies();
  await expect(page.locator("#stale")).toContainText("You are signed out");
});

test("a form warns as soon as someone else has changed the group, and keeps what was typed", async ({ page, server }) => {
  await page.goto("/groups/g/edit");
  await page.getByLabel("Maximum slots").fill("7");
  const { token } = await server.call("POST", "/tokens", { name: "deploy-bot", role: "admin" });
  await server.call("PATCH", "/groups/g", { paused: true }, token);
  await expect(page.locator("#warning")).toHaveText("deploy-bot has changed this group since you opened the form.");
  await expect(page.getByLabel("Maximum slots")).toHaveValue("7");
  await expect(page.getByLabel("Maximum slots")).toBeFocused();
});
