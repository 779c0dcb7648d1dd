"""The values that hooks exchange."""
