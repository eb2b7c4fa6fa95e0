"""Prices a call, in the collector or in the app, from the price list and the user's config."""
