"""Whole jobs, which both the command line and Python call."""
