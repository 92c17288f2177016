// A real server for each test, and a page that fails the test on a console error or a foreign request.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import AxeBuilder from "@axe-core/playwright";
import { test as base, expect } from "@playwright/test";

export { expect };
export const TOKEN = "admin-token-of-the-browser-tests";
export const BINARY = resolve(process.env.CARGO_TARGET_DIR ?? "target", "debug/slackwater");

export class Server {
  dir = mkdtempSync(join(tmpdir(), "slackwater-browser-"));
  process;
  url = "";

  async start(flags = []) {
    this.process = spawn(BINARY, ["serve", "--listen", "127.0.0.1:0", "--data-dir", this.dir, "--heartbeat-timeout", "20min", ...flags], {
      env: { PATH: process.env.PATH, HOME: process.env.HOME, SLACKWATER_ADMIN_TOKEN: TOKEN, SLACKWATER_LOG: "warn", SLACKWATER_OIDC_CLIENT_SECRET: "any" },
      stdio: ["ignore", "pipe", "inherit"],
    });
    const [greeting] = await once(createInterface(this.process.stdout), "line");
    this.url = greeting.split(" ").at(-1);
    await this.call("DELETE", "/groups/default");
  }

  async call(method, path, body = undefined, token = TOKEN) {
    const headers = { authorization: `Bearer ${token}` };
    const response = await fetch(`${this.url}/api/v1${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    expect(response.ok, text).toBe(true);
    return text ? JSON.parse(text) : null;
  }

  async list(path) {
    return (await this.call("GET", path)).items;
  }

  /** A shell script that waits until the gate of that name is open. */
  waitAt(gate) {
    return `while [ ! -e ${join(this.dir, gate)} ]; do sleep 0.2; done`;
  }

  open(gate) {
    writeFileSync(join(this.dir, gate), "");
  }

  /** Launched executors would outlive the server, so they go first. */
  async stop() {
    try {
      for (const group of await this.list("/groups")) await this.call("DELETE", `/groups/${group.name}?force=true`);
      const isLeft = (executor) => executor.origin === "launched" && executor.state !== "gone";
      await expect.poll(async () => (await this.list("/executors?limit=1000")).filter(isLeft)).toEqual([]);
    } finally {
      this.process.kill();
      await once(this.process, "exit");
      rmSync(this.dir, { recursive: true, force: true });
    }
  }
}

export const test = base.extend<{ server: Server; flags: string[]; refusals: RegExp[]; otherOrigins: string[] }>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  flags: ({}, use) => use([]),
  // eslint-disable-next-line no-empty-pattern
  otherOrigins: ({}, use) => use([]),
  server: async ({ flags }, use) => {
    const server = new Server();
    await server.start(flags);
    await use(server);
    await server.stop();
  },
  baseURL: ({ server }, use) => use(server.url),
  // Chromium logs every answer of 4xx as an error. A test that asks for one says so here.
  // eslint-disable-next-line no-empty-pattern
  refusals: ({}, use) => use([]),
  page: async ({ page, baseURL, refusals, otherOrigins }, use) => {
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => {
      const isAskedFor = message.text().startsWith("Failed to load resource") && refusals.some((it) => it.test(message.text()));
      if (["error", "warning"].includes(message.type()) && !isAskedFor) faults.push(`${page.url()}: ${message.text()}`);
    });
    page.on("request", (request) => {
      if (!request.url().startsWith("data:") && ![baseURL, ...otherOrigins].includes(new URL(request.url()).origin)) faults.push(request.url());
    });
    await use(page);
    await page.close();
    expect(faults).toEqual([]);
  },
});

export async function signIn(page, token = TOKEN) {
  await page.goto("/");
  await page.getByLabel("Token").fill(token);
  await page.getByRole("button", { name: "Sign in" }).click();
  await expect(page.getByRole("heading", { name: "Overview" })).toBeVisible();
}

export async function expectAccessible(page) {
  // The legacy mode checks the page in place, and does not open another for each run.
  const { violations } = await new AxeBuilder({ page }).setLegacyMode().options({ resultTypes: ["violations"] }).analyze();
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  expect.soft(serious.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`)), page.url()).toEqual([]);
}
