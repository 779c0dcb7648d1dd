"""Finds plugins, checks them, and calls their hooks."""
