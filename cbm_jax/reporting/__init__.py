"""Figures, the HTML report, and the closing table."""
