import pytest
from playwright.sync_api import expect

from tests.support.pages import lead
from tests.support.servers import eventually
from tests.support.spans import body, span


def costing(usd, **tags):
    raw = {f"tokencurve.tag.{name}": value for name, value in tags.items()}
    return span(provider_cost_usd=usd, raw=raw)


@pytest.mark.slow
def test_a_budget_added_while_running_alerts_with_a_link_to_its_calls(product, page, server):
    product.start("up")
    product.configure(
        f'[alerts]\nnotify = ["{server.url}"]\n[[alerts.budgets]]\nusd = 5\nperiod = "month"\n'
        'service = "app"\ntags = { env = "prod" }\neach_tag = "customer"'
    )
    name = "<b>a&b</b>"
    spans = [costing(7.0, env="prod", customer=name), costing(20.0, env="test", customer=name)]
    product.post(body([*spans, costing(1.0, env="prod", customer="other")]))
    eventually(lambda: server.bodies)
    page.goto(server.events()[0]["link"])
    expect(lead(page)).to_contain_text("$7.00")
    expect(page.locator("td.budget")).to_have_text([f"app · env=prod · customer={name}"])
    expect(page.locator("td.state")).to_have_text(["passed"])
