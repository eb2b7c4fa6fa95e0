"""Pure functions over calls."""
