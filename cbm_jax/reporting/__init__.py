"""Figures, tables and pages. They show what they are given, and decide nothing."""
