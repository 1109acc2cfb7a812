"""An extension for mkdocstrings, which would read a docstring's bare `>>>` example as prose."""

from __future__ import annotations

import re

import griffe


class FencedExamples(griffe.Extension):
    """An example is always the end of its docstring."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            fenced = "```pycon\n\\g<0>\n```"
            obj.docstring.value = re.sub(r"(?ms)^>>> .*", fenced, obj.docstring.value)
