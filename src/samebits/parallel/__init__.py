"""One model on several processes. Each runs a Program of its own, and only copies pass between them."""
