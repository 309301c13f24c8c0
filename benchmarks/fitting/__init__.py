"""Scripts that derive the catalogue's constants from measurements."""
