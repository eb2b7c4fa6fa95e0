"""Functions from query results to Plotly figures."""
