"""Turns what arrives on the wire or in the spool into calls."""
