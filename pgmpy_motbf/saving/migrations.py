"""Bringing the document of an older file to the present format."""

from typing import Any


def _from_format_1(document: dict[str, Any]) -> None:
    """Drop what can be worked out again: the tables of linear Gaussians, and the second copy of converted ones."""
    model = document["model"]
    del model["projections"]
    for cpd in model["cpds"]:
        cpd.get("MoTBFCPD", {}).pop("shadow", None)


_MIGRATIONS = {1: _from_format_1}


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """Return a document, changed in place, as the present release would have written it."""
    for version, migration in _MIGRATIONS.items():
        if document["version"] <= version:
            migration(document)
    return document
