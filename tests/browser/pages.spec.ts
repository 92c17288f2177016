// Every page, empty and filled, light and dark, wide and narrow. With SCREENSHOTS=DIR it also saves pictures.

import { expect, expectAccessible, signIn, test } from "./harness";
import { fill } from "./scene";

const LOOKS = [
  { colorScheme: "light", width: 1280 },
  { colorScheme: "dark", width: 1280 },
  { colorScheme: "light", width: 360 },
  { colorScheme: "dark", width: 360 },
];

async function inspect(page, name) {
  for (const { colorScheme, width } of LOOKS) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 640 });
    expect.soft(await page.evaluate(() => document.documentElement.scrollWidth), `${name} fits`).toBeLessThanOrEqual(width);
    // Colours do not depend on the width, so two looks cover both.
    if ((colorScheme === "light") === (width === 1280)) await expectAccessible(page);
    const path = `${process.env.SCREENSHOTS}/${name}-${colorScheme}-${width}.png`;
    if (process.env.SCREENSHOTS) await page.screenshot({ path, fullPage: true });
  }
}

async function inspectAll(page, pages) {
  for (const [name, path] of Object.entries(pages)) {
    expect((await page.goto(path)).status(), name).toBe(200);
    await inspect(page, name);
  }
}

const LISTS = {
  overview: "/", executors: "/executors", jobs: "/jobs", datasets: "/datasets", events: "/events", tokens: "/tokens",
  usage: "/usage", webhooks: "/webhooks",
};

test("empty pages are accessible and fit", async ({ page, server, refusals }) => {
  await inspectAll(page, { "empty-sign-in": "/sign-in" });
  await signIn(page);
  await inspectAll(page, Object.fromEntries(Object.entries(LISTS).map(([name, path]) => [`empty-${name}`, path])));
  await server.call("PUT", "/groups/new", { launcher: { kind: "external" } });
  await inspectAll(page, { "empty-group": "/groups/new", "empty-filtered": "/events?kind=none" });
  const executor = await server.call("POST", "/executors", { group: "new", slots: 2 });
  const job = await server.call("POST", "/jobs", { group: "new", stages: [{ name: "wait", command: ["true"] }] });
  await inspectAll(page, {
    "empty-executor": `/executors/${executor.id}`,
    "empty-job": `/jobs/${job.id}`,
    "empty-dataset": `/datasets/${job.stages[0].dataset}`,
  });
  refusals.push(/404/);
  await page.goto("/groups/nowhere");
  await inspect(page, "empty-error");
});

test("filled pages are accessible and fit", async ({ page, server, refusals }) => {
  const { draining, finished, failed, running, hostile, attempt, token, hold, pending } = await fill(server);
  const result = `/datasets/${finished.stages[0].dataset}`;
  await signIn(page);
  await inspectAll(page, {
    ...LISTS,
    group: "/groups/etl",
    "group-broken": "/groups/gpu?range=7d",
    executor: `/executors/${draining.id}`,
    "executor-hostile": `/executors/${hostile.id}`,
    "job-running": `/jobs/${running.id}`,
    "job-failed": `/jobs/${failed.id}`,
    "job-succeeded": `/jobs/${finished.id}`,
    attempt: `/attempts/${attempt.id}`,
    dataset: result,
    partition: `${result}/partitions/0/parts`,
    "dataset-reported": "/datasets/shuffle-42",
    "dataset-corrupted": "/datasets/shuffle-41",
    "form-new-group": "/new/group",
    "form-job": "/new/job",
    "form-job-json": "/new/job?as=json",
    "form-token": "/new/token",
    "form-webhook": "/new/webhook",
    webhook: "/webhooks/chat",
    "usage-by-label": "/usage?by=label",
    "ask-pause": "/groups/etl/pause",
    "ask-resume": "/groups/etl/resume",
    "ask-launch": "/groups/etl/launch",
    "ask-delete": "/groups/etl/delete",
    "ask-drain": `/executors/${hostile.id}/drain`,
    "ask-call-off": `/executors/${draining.id}/call-off`,
    "ask-stop": `/executors/${draining.id}/stop`,
    "ask-cancel": `/jobs/${running.id}/cancel`,
    "ask-retry": `/jobs/${failed.id}/retry`,
    "ask-release-job": `/jobs/${finished.id}/release`,
    "ask-release": `${result}/release`,
    "ask-extend": `${result}/extend`,
    "ask-hold": `${result}/hold`,
    "ask-end-hold": `${result}/holds/${hold.id}/end`,
    "ask-extend-job": `/jobs/${finished.id}/extend`,
    "ask-call-off-release": `/jobs/${pending.id}/call-off`,
    "job-waiting": `/jobs/${pending.id}`,
    "dataset-pending": `/datasets/${pending.stages[0].dataset}`,
    definition: `/jobs/${failed.id}/definition`,
    "form-copy": `/new/job?copy=${finished.id}`,
    "group-deleted": "/groups/old",
    "ask-revoke": `/tokens/${token.id}/revoke`,
  });

  refusals.push(/422/);
  await page.goto("/groups/etl/edit");
  await page.getByLabel("Minimum slots").fill("99");
  await page.getByLabel("Idle timeout", { exact: true }).fill("30");
  await page.getByRole("button", { name: "Save" }).click();
  await inspect(page, "form-edit-group");

  await page.goto("/new/token");
  await page.getByLabel("Name", { exact: true }).fill("wallboard");
  await page.getByRole("button", { name: "Create" }).click();
  await inspect(page, "token-created");

  refusals.push(/409/, /401/);
  await page.goto(`/executors/${hostile.id}/stop`);
  await server.call("POST", "/datasets/shuffle-42/holds", { ttl: "1h" });
  await page.getByRole("button", { name: "Stop now" }).click();
  await inspect(page, "ask-again");
  await page.context().clearCookies();
  await page.getByRole("button", { name: "Stop now" }).click();
  await inspect(page, "session-ended");
});

test("a group's form shows and sends only the fields of the chosen launcher", async ({ page, server, refusals }) => {
  refusals.push(/status of 422/);
  const field = (label) => page.getByLabel(label, { exact: true });
  const shown = () => page.locator("[data-launcher]:visible > label").allTextContents();
  await signIn(page);
  await page.goto("/new/group");
  await field("Name").fill("fleet");
  await page.getByRole("radio", { name: /^Slurm/ }).check();
  expect(await shown()).toEqual([
    "Time of an allocation", "Partition", "Account", "Options for sbatch", "Setup", "Most in the queue", "Executor command",
  ]);
  await field("Time of an allocation").fill("4h");
  await field("Options for sbatch").fill("--qos=long\n-C gpu");
  await field("Setup").fill("module load a\nexport B=1");
  await page.getByRole("button", { name: "Create" }).click();
  await expect(page.locator('[id="launcher.options-error"]')).toContainText("Entry 2 must be one long option");
  await expect(field("Setup")).toHaveValue("module load a\nexport B=1");

  await page.getByRole("radio", { name: /^Script/ }).check();
  expect(await shown()).toEqual(["Start command", "Stop command", "List command", "Command timeout", "Environment"]);
  await field("Start command").fill("true");
  await field("Stop command").fill("true");
  await field("List command").fill("echo '[]'");
  await page.getByRole("button", { name: "Create" }).click();
  await expect(page.locator("#why")).toBeVisible();
  const { spec } = await server.call("GET", "/groups/fleet");
  expect(spec.launcher).toEqual({ kind: "script", start: ["true"], stop: ["true"], list: ["echo", "[]"] });
});
