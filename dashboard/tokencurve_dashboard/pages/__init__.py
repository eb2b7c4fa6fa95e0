"""One module a page. Each leads with its answer, then the chart, then the table."""
