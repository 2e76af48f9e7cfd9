// Uses the dashboard as a reader and then as an admin. Its arguments: the URL, their tokens, and a lock's name.

const assert = require("node:assert");
const { execSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const [url, reader, admin, name] = process.argv.slice(2);

(async () => {
  const browser = await chromium.launch({
    executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });
  const [dialogs, faults] = [[], []];
  const signIn = async (token) => {
    const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
    page.on("dialog", (dialog) => dialogs.push(dialog.type()) && dialog.accept());
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
    await page.goto(url);
    await page.getByLabel("needs a token").fill(token);
    await page.getByRole("button", { name: "Sign in" }).click();
    return page;
  };
  try {
    await (await signIn("not-one-of-the-tokens")).getByRole("alert").getByText("not one of").waitFor();

    const page = await signIn(reader);
    await page.getByText("ready: 3 of 3 voters").waitFor();
    await page.locator("#stores").getByText("primary").waitFor();
    await page.locator("#contended").getByText(name).waitFor();
    const row = page.locator("#locks tr", { hasText: "1: <script>next</script>" });
    await row.waitFor();
    assert.deepEqual((await row.locator("td").allTextContents()).slice(0, 3), [name, "<b>bold</b>", "exclusive"]);
    await page.locator("#hits").getByText("hits 100").waitFor();
    await page.locator("#latency").getByText(/^p99 \d/).waitFor();
    assert.equal(await page.locator("main :is(img, b, script, button)").count(), 0);

    const own = (await signIn(admin)).locator("#locks tr", { hasText: name });
    await own.getByRole("button").click();
    await own.getByText("revoked").waitFor();
    assert.deepEqual([dialogs, faults], [["confirm"], []]);
  } finally {
    await browser.close();
  }
})();
