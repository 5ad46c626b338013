"""Logs in to the page at the first argument, reads two jobs, and leaves screenshots in the second."""

import os
import shutil
import sys

from playwright.sync_api import expect, sync_playwright

address, pictures = sys.argv[1:]
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1100, "height": 600})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    body = page.locator("body")

    page.goto(address)
    for token in ("wrong", os.environ["TENON_TOKEN"]):
        expect(body).not_to_contain_text("orders.csv")
        page.fill("[name=token]", token)
        page.click("button")
    expect(body).to_contain_text("orders.csv")
    page.screenshot(path=f"{pictures}/overview.png", full_page=True)

    page.locator("a[href='/jobs/1']").first.click()
    expect(body).to_contain_text("--numeric")
    expect(body).to_contain_text("60,000")
    assert page.locator("svg rect").count() > 24
    page.screenshot(path=f"{pictures}/job.png", full_page=True)

    page.goto(f"{address}/jobs/2")
    expect(body).to_contain_text("<b>bad.csv, line 3")
    page.screenshot(path=f"{pictures}/failure.png", full_page=True)
    assert all(url.startswith(address) for url in requests), requests
