import { execSync } from "node:child_process";
import { defineConfig } from "@playwright/test";

const chromium = process.env.CHROMIUM ?? execSync("command -v chromium || command -v chromium-browser").toString().trim();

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
    launchOptions: { executablePath: chromium, args: ["--disable-background-networking", "--disable-component-update"] },
  },
  projects: [
    { name: "tests", testMatch: "*.spec.ts" },
    { name: "readme", testMatch: "readme-picture.ts", use: { deviceScaleFactor: 1.5 } },
  ],
});
