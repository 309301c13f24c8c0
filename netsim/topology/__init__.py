"""Networks as networkx multigraphs, and their settings."""
