import { readFileSync } from "node:fs";
import { expect, expectAccessible, signIn, test } from "./harness";

test("a group is created, grows for a job, has a busy executor drained, and is emptied", async ({ page, server, refusals }) => {
  const follow = async (name) => {
    await page.getByRole("link", { name, exact: true }).first().click();
    await expectAccessible(page);
  };
  const press = async (name) => {
    await page.getByRole("button", { name, exact: true }).click();
    await expectAccessible(page);
  };
  await signIn(page);

  await follow("New group");
  await page.getByLabel("Name", { exact: true }).fill("etl");
  await page.getByLabel("Maximum slots").fill("2");
  await page.getByText("Timing").click();
  await page.getByLabel("Idle timeout", { exact: true }).fill("5s");
  refusals.push(/422/);
  await press("Create");
  await expect(page.getByLabel("Idle timeout", { exact: true })).toHaveAccessibleDescription(/must be at least 30s/);
  await expect(page.getByLabel("Name", { exact: true })).toHaveValue("etl");
  await page.getByLabel("Idle timeout", { exact: true }).fill("10min");
  await press("Create");
  await expect(page.locator("#why")).toContainText("0 slots for 0 tasks");

  // The job is submitted in a second tab, so that this one shows the growth without being reloaded.
  const second = await page.context().newPage();
  await second.goto("/new/job?group=etl");
  await second.getByLabel("Command").fill(`sh -c '${server.waitAt("go")}; echo "$SLACKWATER_ITEM"'`);
  await second.getByLabel("Items").fill("one\ntwo");
  await second.getByRole("button", { name: "Submit" }).click();
  await expect(second.locator("#heading .state")).toHaveText("running");
  const job = second.url();
  await second.close();
  await expect(page.locator(".blocks .slots .busy")).toHaveCount(2);
  await expect(page.locator("#why")).toContainText("2 slots for 2 tasks");
  await expect(page.locator(".chart .launch").first()).toBeAttached();

  await page.locator(".blocks a").first().click();
  await follow("Drain");
  await expect(page.locator("#consequences")).toContainText("waits for 1 running task");
  await press("Drain");
  await expect(page.locator("#why")).toContainText("it waits for 1 task to finish");
  await expect(page.locator("#countdown")).toContainText(/The deadline is in 1\d min/);
  server.open("go");
  await expect(page.locator("#heading .state")).toHaveText("gone");

  await page.goto(job);
  await expect(page.locator("#tasks .attempts")).toHaveText(["succeeded", "succeeded"]);
  const [download] = await Promise.all([page.waitForEvent("download"), page.locator("#download").click()]);
  expect(readFileSync(await download.path(), "utf8")).toBe("one\ntwo\n");

  await follow("Datasets");
  await follow("main");
  await follow("Release");
  await expect(page.locator("#consequences")).toContainText("This deletes 2 partitions (8 B)");
  await press("Release");
  await expect(page.locator("#why")).toHaveText("Released as requested: it was asked for.");
  expect(await server.list("/datasets")).toEqual([]);
});

test.describe("without JavaScript", () => {
  test.use({ javaScriptEnabled: false });

  test("forms and confirmations still work", async ({ page, server }) => {
    await signIn(page);
    await page.getByRole("link", { name: "New group" }).click();
    await page.getByLabel("Name", { exact: true }).fill("plain");
    await page.getByRole("button", { name: "Create" }).click();
    await page.getByRole("link", { name: "Pause" }).click();
    await page.getByRole("button", { name: "Pause" }).click();
    await expect(page.locator("#heading .state")).toHaveText("paused");
    expect((await server.call("GET", "/groups/plain")).spec.paused).toBe(true);
  });
});
