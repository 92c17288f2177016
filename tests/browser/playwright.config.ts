import { execSync } from "node:child_process";
import { defineConfig } from "@playwright/test";

const chromium = process.env.CHROMIUM ?? execSync("command -v chromium || command -v chromium-browser").toString().trim();
const firefox = process.env.FIREFOX ?? execSync("command -v firefox-esr || command -v firefox").toString().trim();

export default defineConfig({
  outputDir: "../../target/browser",
  reporter: "list",
  workers: 1,
  // Only a failing test waits this long, so these can allow for a very busy machine.
  timeout: 600_000,
  expect: { timeout: 60_000 },
  use: {
    actionTimeout: 60_000,
    viewport: { width: 1280, height: 800 },
    screenshot: "only-on-failure",
    launchOptions: {
      executablePath: chromium,
      args: ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
    },
  },
  projects: [
    { name: "tests", testMatch: "*.spec.ts" },
    // The installed Firefox, through WebDriver BiDi. From 1.65 on Playwright needs a command that Firefox 157 lacks.
    // Its proxy is a closed port, so that it reaches nothing but loopback.
    {
      name: "firefox",
      testMatch: "forms.spec.ts",
      use: {
        browserName: "firefox",
        channel: "moz-firefox",
        launchOptions: { executablePath: firefox, proxy: { server: "127.0.0.1:9", bypass: "127.0.0.1" } },
      },
    },
    { name: "readme", testMatch: "readme-picture.ts", use: { deviceScaleFactor: 1.5 } },
  ],
});
