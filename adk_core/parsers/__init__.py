"""Finds the tool calls that a server left in a model's text."""
