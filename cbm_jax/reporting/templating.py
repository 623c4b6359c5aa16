"""The pages' templates, which escape all text."""

from __future__ import annotations

import math

import jinja2

from cbm_jax.reporting.text import shown_margin


def _number(value: float, digits: int = 3) -> str:
    return "\N{EN DASH}" if math.isnan(value) else f"{value:z.{digits}f}"


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cbm_jax.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _number
    environment.filters["margin"] = shown_margin
    return environment.get_template(name)
