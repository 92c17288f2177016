// Signing in through oidc-provider-mock, which must be on PATH. `teams::sign_on` has the answers that it cannot give.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { BINARY, test as base, expect, expectAccessible } from "./harness";

const PEOPLE = [
  { sub: "operator", email: "operator@example.org", groups: ["platform"] },
  { sub: "stranger", email: "stranger@example.org", groups: ["sales"] },
];
// Its page links to a stylesheet there, for which the test answers.
const STYLES = "https://cdn.jsdelivr.net";

class Provider {
  url = "";
  process;

  /** It makes a new key each time. */
  async start() {
    const people = PEOPLE.flatMap((claims) => ["--user-claims", JSON.stringify(claims)]);
    this.process = spawn("oidc-provider-mock", ["--port", new URL(this.url).port, ...people], { stdio: "ignore" });
    await expect.poll(() => this.keys().catch(() => null)).not.toBeNull();
  }

  async keys() {
    return (await fetch(`${this.url}/jwks`)).json();
  }

  async stop() {
    this.process.kill();
    await once(this.process, "exit");
  }
}

/** Below the range from which the system hands ports out, since it is given up and taken again. */
async function freePort() {
  const port = 8000 + Math.floor(Math.random() * 2000);
  const listener = createServer().listen(port, "127.0.0.1");
  return once(listener, "listening").then(() => once(listener.close(), "close").then(() => port), freePort);
}

const test = base.extend<{ provider: Provider }>({
  // eslint-disable-next-line no-empty-pattern
  provider: async ({}, use) => {
    const provider = new Provider();
    provider.url = `http://127.0.0.1:${await freePort()}`;
    await provider.start();
    await use(provider);
    await provider.stop();
  },
  flags: ({ provider }, use) => use(["--oidc-issuer", provider.url, "--oidc-client-id", "slackwater", "--oidc-grant", "admin if groups=platform"]),
  otherOrigins: ({ provider }, use) => use([provider.url, STYLES]),
});

async function signOn(page, path, who) {
  await page.goto(path);
  await page.getByRole("link", { name: "Continue with single sign-on" }).click();
  await page.getByRole("button", { name: who }).first().click();
}

test("a person signs on, also after the provider has changed its key, and logs in a command line", async ({ page, server, provider, refusals }) => {
  refusals.push(/status of 40[134]/);
  await page.route(`${STYLES}/**`, (route) => route.fulfill({ contentType: "text/css", body: "" }));
  await signOn(page, "/jobs", "stranger");
  await expect(page.locator("main")).toContainText("You are stranger@example.org, but no --oidc-grant gives you a role");
  await expectAccessible(page);

  await server.call("PUT", "/groups/etl", { launcher: { kind: "external" } });
  await signOn(page, "/groups/etl/pause", "operator");
  await page.getByRole("button", { name: "Pause" }).click();
  await page.goto("/events?kind=group_changed");
  await expect(page.locator("main")).toContainText("operator@example.org");
  await page.getByRole("button", { name: "Sign out" }).click();

  const oldKeys = await provider.keys();
  await provider.stop();
  await provider.start();
  expect(await provider.keys()).not.toEqual(oldKeys);
  const env = { SLACKWATER_URL: server.url, HOME: server.dir };
  const login = spawn(BINARY, ["login", "--no-browser"], { env, stdio: ["ignore", "ignore", "pipe"] });
  let said = "";
  login.stderr.on("data", (text) => (said += text));
  try {
    await expect.poll(() => said).toMatch(/\/login\/\w+\n/);
    await signOn(page, said.match(/http\S+/)[0], "operator");
    await expect(page.getByRole("heading")).toContainText(said.match(/shows (\S+):/)[1]);
    await page.getByRole("button", { name: "Log in" }).click();
    await expect(page.getByRole("heading")).toHaveText("The command line is logged in");
    await expect.poll(() => login.exitCode).toBe(0);
  } finally {
    login.kill();
  }
  expect(JSON.parse(execFileSync(BINARY, ["whoami", "--json"], { env }).toString())).toMatchObject({ name: "operator@example.org", role: "admin" });
});
