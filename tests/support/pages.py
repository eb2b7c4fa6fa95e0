"""Finding things on the dashboard's pages."""

from playwright.sync_api import expect

_DRAWN = "c => ({traces: c.data, shapes: c.layout.shapes, range: c.layout.xaxis.range})"


def lead(page):
    return page.locator(".tc-lead").first


def visit(page, title):
    page.get_by_test_id("stTopNavLink").filter(has_text=title).last.click()


def drawn(page):
    """The page's first chart, as Plotly holds it."""
    chart = page.locator(".tc-chart").first
    expect(chart.locator(".main-svg").first).to_be_visible()
    return chart.evaluate(_DRAWN)
