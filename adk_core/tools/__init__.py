"""Tools: making them from functions, checking their arguments and running them."""
