"""Asking a person for the regions that would settle most."""
