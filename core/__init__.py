"""Networks, methods, and the engine and loop that train them."""
