import pytest
from playwright.sync_api import expect

from tests.support.pages import lead
from tests.support.spans import body, span


@pytest.mark.slow
def test_uncounted_traffic_is_shown_before_and_after_the_first_call(product, page):
    product.start("up")
    product.post(body([span(operation="paint")], "<b>studio</b>", "acme"))
    page.goto(product.dashboard_url)
    expect(lead(page)).to_have_text("Waiting for your app's first call.")
    cards = page.locator(".tc-findings")
    expect(cards).to_contain_text("could not be read: acme in <b>studio</b>")
    product.post(body([span(input_tokens=None)]))
    expect(cards).to_contain_text("1 call to gpt-4o-mini in app")
    expect(cards).to_contain_text("acme in <b>studio</b>")
