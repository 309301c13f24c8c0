"""An all-to-all on `flow`: its pairs are gathered into a few bundles, each of which moves as one flow."""
