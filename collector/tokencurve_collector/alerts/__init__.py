"""Decides when to tell someone, and sees that they are told."""
