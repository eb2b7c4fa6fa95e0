"""Receives spans, stores calls, answers questions about them and raises alerts."""
