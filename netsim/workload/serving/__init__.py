"""Serving a language model: requests, replicas that batch them, and their traffic."""
