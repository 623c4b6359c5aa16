"""Concept labels from phrases, by a model that matches images with text."""
