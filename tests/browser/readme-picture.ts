// Remakes docs/group.png: runs real jobs for the quarter of an hour that the chart shows.

import { setTimeout as sleep } from "node:timers/promises";
import { signIn, test } from "./harness";

/** When it is submitted (in seconds), its tasks, the seconds of each, and how long until its result is read. */
const JOBS = [
  [20, 10, 45, 30], [130, 60, 25, 70], [175, 12, 30, 20], [380, 6, 70, 15], [420, 14, 35, 90],
  [590, 40, 30, 25], [735, 9, 40, 200], [810, 16, 30, 200], [850, 26, 90, 200],
];
const PICTURE_AT_SECONDS = 900;

test("the group page", async ({ page, server }) => {
  test.setTimeout(2 * PICTURE_AT_SECONDS * 1000);
  const allocation = { enabled: true, max_parallelism: 32, executor_parallelism: 4 };
  await server.call("PUT", "/groups/etl", { launcher: { kind: "local" }, dynamic_allocation: allocation });
  const { token } = await server.call("POST", "/tokens", { name: "scheduler", role: "client", groups: ["etl"] });
  const run = async ([at, count, seconds, unread]) => {
    await sleep(at * 1000);
    const command = ["sh", "-c", `sleep $((${seconds} - {index} % 5 * 3)); head -c 4000000 /dev/zero`];
    const { id } = await server.call("POST", "/jobs", { group: "etl", stages: [{ name: "convert", count, command }] }, token);
    if (at + seconds + unread > PICTURE_AT_SECONDS) return;
    while ((await server.call("GET", `/jobs/${id}?wait=1min`)).state === "running");
    await sleep(unread * 1000);
    await server.call("DELETE", `/jobs/${id}/data`, undefined, token);
  };
  await Promise.all([...JOBS.map(run), sleep(PICTURE_AT_SECONDS * 1000)]);

  await signIn(page);
  await page.goto("/groups/etl");
  const { y } = await page.locator("#events").boundingBox();
  await page.screenshot({ path: "docs/group.png", fullPage: true, clip: { x: 0, y: 0, width: 1280, height: y - 1 } });
});
