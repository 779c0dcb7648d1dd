"""Large results: spooling them, and the tools that query them."""
