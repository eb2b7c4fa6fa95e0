"""The Streamlit dashboard. Pages arrange and charts draw; the collector package computes."""
