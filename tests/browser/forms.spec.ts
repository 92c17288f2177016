// What a browser does to forms: Back, Reload, a second tab and a double click. Each runs in Chromium and in Firefox,
// through a proxy that delays every request.
import { once } from "node:events";
import { createServer, request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

import { TOKEN, test as base, expect, signIn } from "./harness";

const DELAY_MS = 200;
const EXTERNAL = { launcher: { kind: "external" } };
const LOCAL = { launcher: { kind: "local" } };

const test = base.extend<{ posts: string[] }>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  posts: ({}, use) => use([]),
  baseURL: async ({ server, posts }, use) => {
    // A request that has left the browser arrives, even if the browser then hangs up.
    const proxy = createServer(async (asked, answer) => {
      const body = Buffer.concat(await asked.toArray().catch(() => []));
      if (asked.method === "POST") posts.push(asked.url);
      await sleep(DELAY_MS);
      const passed = request(server.url + asked.url, { method: asked.method, headers: asked.headers }, (reply) => {
        reply.pipe(answer.writeHead(reply.statusCode, reply.headers));
      });
      passed.on("error", () => answer.destroy()).end(body);
    }).listen(0, "127.0.0.1");
    await once(proxy, "listening");
    await use(`http://127.0.0.1:${proxy.address().port}`);
    proxy.close().closeAllConnections();
  },
});

const field = (page, label) => page.getByLabel(label, { exact: true });
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

/** The tests wait for what a page shows, since a history that is walked has no event that both browsers agree on. */
const goBack = (page) => page.evaluate(() => void setTimeout(() => history.back()));
const reload = (page) => page.evaluate(() => void setTimeout(() => location.reload()));

/** The second click comes while the first one's request is on its way. */
function doubleClick(page) {
  return page.locator("main footer button").first().evaluate((button, delay) => {
    button.click();
    setTimeout(() => button.click(), delay / 2);
  }, DELAY_MS);
}

/** Firefox takes the end of a page that is still loading for that of the next, and then reports two navigations. */
async function visit(page, path) {
  await page.waitForFunction(() => document.readyState === "complete");
  await page.goto(path);
}

async function open(page, path) {
  await visit(page, path);
  await page.waitForFunction(() => history.state?.draft);
}

async function signOutElsewhere(page) {
  const second = await page.context().newPage();
  await second.goto("/");
  await press(second, "Sign out");
  await expect(second.getByRole("heading", { name: "Sign in" })).toBeVisible();
  return second;
}

test.beforeEach(async ({ page, server, refusals }) => {
  refusals.push(/status of 4\d\d/);
  await server.call("PUT", "/groups/g", EXTERNAL);
  await signIn(page);
});

test("Back warns of a colleague's change, and saving keeps it", async ({ page, server }) => {
  await open(page, "/groups/g/edit");
  await field(page, "Minimum slots").fill("1");
  await page.getByRole("link", { name: "Jobs" }).click();
  await expect(page.getByRole("heading", { name: "Jobs" })).toBeVisible();
  const { token } = await server.call("POST", "/tokens", { name: "colleague", role: "admin" });
  await server.call("PATCH", "/groups/g", { paused: true, data: { on_idle: "hold" } }, token);

  await goBack(page);
  await expect(page.locator("#warning")).toContainText("colleague has changed this group");
  await expect(field(page, "Minimum slots")).toHaveValue("1");
  await field(page, "Maximum slots").fill("7");
  await press(page, "Save");
  await expect(page.locator("#warning")).toContainText("Paused is now on; that is kept.");
  await press(page, "Save");
  await expect(page.locator("#heading .state")).toHaveText("paused");
  expect((await server.call("GET", "/groups/g")).spec).toMatchObject({
    paused: true, data: { on_idle: "hold" }, dynamic_allocation: { min_parallelism: 1, max_parallelism: 7 },
  });
});

test("Reload keeps what was typed, and opening the form anew does not", async ({ page }) => {
  await open(page, "/new/job");
  await field(page, "Items").fill("one\ntwo");
  await page.getByText("More settings").click();
  await field(page, "On failure").selectOption("continue");
  await page.evaluate(() => (document.body.dataset.old = ""));
  await reload(page);
  await expect(page.locator("body:not([data-old])")).toBeVisible();
  await expect(field(page, "Items")).toHaveValue("one\ntwo");
  await expect(field(page, "On failure")).toBeVisible();
  await expect(field(page, "On failure")).toHaveValue("continue");

  await visit(page, "/jobs");
  await open(page, "/new/job");
  await expect(field(page, "Items")).toHaveValue("");
});

test("a form that is gone back to acts again", async ({ page, server }) => {
  await open(page, "/groups/g/pause");
  await press(page, "Pause");
  await expect(page.locator("#heading .state")).toHaveText("paused");
  await server.call("PATCH", "/groups/g", { paused: false });
  await goBack(page);
  await press(page, "Pause");
  await expect(page.locator("#heading .state")).toHaveText("paused");
});

test("two admins each add a variable, and both are saved", async ({ page, server }) => {
  await server.call("PUT", "/groups/g", LOCAL);
  await open(page, "/groups/g/edit");
  await field(page, "Environment").fill("MINE=1");
  await server.call("PATCH", "/groups/g", { launcher: { env: { THEIRS: "2" } } });
  await press(page, "Save");
  await expect(field(page, "Environment")).toHaveValue("MINE=1\nTHEIRS=2");
  await press(page, "Save");
  await expect(page.locator("#why")).toBeVisible();
  expect((await server.call("GET", "/groups/g")).spec.launcher.env).toEqual({ MINE: "1", THEIRS: "2" });
});

test("a double click is one action, and gets its answer", async ({ page, server, posts }) => {
  await server.call("PUT", "/groups/local", LOCAL);
  const executor = await server.call("POST", "/executors", { group: "g", slots: 1 });
  const token = await server.call("POST", "/tokens", { name: "old", role: "viewer" });
  const job = await server.call("POST", "/jobs", { group: "g", stages: [{ name: "s", command: ["true"] }] });
  await server.call("POST", `/jobs/${job.id}/cancel`);
  const actions = [
    ["/groups/local/launch", {}, "scaled_up", "#why"],
    ["/new/group", { Name: "new" }, "group_created", "#why"],
    ["/groups/new/edit", { "Maximum slots": "9" }, "group_changed", "#why"],
    ["/groups/new/delete", {}, "group_deleted", "#groups"],
    ["/new/token", { Name: "new" }, "token_created", "#secret"],
    [`/tokens/${token.id}/revoke`, {}, "token_revoked", "#tokens"],
    [`/executors/${executor.id}/stop`, {}, "executor_stopping", "#why"],
    [`/jobs/${job.id}/retry`, {}, "job_retried", "#stages"],
    ["/new/job", { Command: "true" }, "job_submitted", "#stages"],
  ];
  for (const [path, entries, kind, answer] of actions) {
    const count = async () => (await server.list(`/events?kind=${kind}`)).length;
    const before = await count();
    await open(page, path);
    for (const [label, value] of Object.entries(entries)) await field(page, label).fill(value);
    await doubleClick(page);
    await expect(page.locator(answer), path).toBeVisible();
    expect(await count(), path).toBe(before + 1);
    if (answer === "#secret") await server.call("GET", "/groups", undefined, await page.locator(answer).textContent());
  }
  expect(posts.length, "some second click reached the server").toBeGreaterThan(actions.length + 1);
});

test("Write JSON instead takes along what was typed", async ({ page }) => {
  await open(page, "/new/job");
  await field(page, "Command").fill("wc -l");
  await field(page, "Items").fill("a.txt");
  await page.getByRole("button", { name: "Write JSON instead" }).click();
  await expect(field(page, "Job")).toHaveValue(/"-l",\s+"{item}"[^]*"a.txt"/);
});

test("a form comes back after signing out in a second tab", async ({ page, server }) => {
  await open(page, "/new/job");
  await field(page, "Command").fill("echo");
  await field(page, "Items").fill("one\ntwo");
  await (await signOutElsewhere(page)).close();

  await press(page, "Submit");
  await field(page, "Token").fill(TOKEN);
  await press(page, "Sign in");
  await expect(field(page, "Items")).toHaveValue("one\ntwo");
  expect(await server.list("/jobs")).toEqual([]);
  await press(page, "Submit");
  await expect(page.locator("#tasks tbody code")).toHaveText(["one", "two"]);
});

test("a form that is too large to take through the sign-in comes back with Back", async ({ page }) => {
  const items = "a line of a long list\n".repeat(2000);
  await open(page, "/new/job");
  await field(page, "Items").fill(items);
  const second = await signOutElsewhere(page);
  await press(page, "Submit");
  await expect(page.getByRole("alert")).toContainText("too large to take along");
  await signIn(second);
  await second.close();
  await goBack(page);
  await expect(field(page, "Items")).toHaveValue(items);
});

test("signing in again in a second tab is not mistaken for cookies being off", async ({ page, server }) => {
  await open(page, "/new/group");
  await field(page, "Name").fill("kept");
  const second = await signOutElsewhere(page);
  const third = await page.context().newPage();
  await signIn(third);
  await third.close();
  await field(second, "Token").fill(TOKEN);
  await press(second, "Sign in");
  await expect(second.getByRole("heading", { name: "Overview" })).toBeVisible();
  await second.close();

  await press(page, "Create");
  await expect(page.locator("#warning")).toContainText("You have signed in again");
  await press(page, "Create");
  await expect(page.locator("#why")).toBeVisible();
  await server.call("GET", "/groups/kept");
});

test("a filter's choice stays when a new group appears before it", async ({ page, server }) => {
  await server.call("PUT", "/groups/h", EXTERNAL);
  await visit(page, "/events");
  await field(page, "Group").selectOption("g");
  await page.getByRole("button", { name: "Filter" }).focus();
  await server.call("PUT", "/groups/a", EXTERNAL);
  await expect(page.locator("option")).toHaveCount(4);
  await expect(field(page, "Group")).toHaveValue("g");
});
