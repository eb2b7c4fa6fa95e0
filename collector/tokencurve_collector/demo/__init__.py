"""Scripted apps that call the real SDKs, against a simulated provider."""
