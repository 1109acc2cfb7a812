"""A plot's legend, whose names come from a file and may be in any script."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure

from unisample.cli.terminal import plain

_LONGEST_NAME = 32


def add_legend(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Show the names as text. A letter that no installed font has is spelled out as its code."""
    names = [plain(name) for name in names]
    families, missing = _fonts_for(set("".join(names)))
    codes = {ord(letter): ascii(letter)[1:-1] for letter in missing}
    labels = [_label(name.translate(codes)) for name in names]
    legend = figure.legend(
        handles, labels, loc="outside right upper", frameon=False, prop={"family": families}
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _label(name: str) -> str:
    name = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
    # Some versions of Matplotlib hide a label that begins with an underscore.
    return "\u200b" * name.startswith("_") + name


def _fonts_for(letters: set[str]) -> tuple[list[str], set[str]]:
    """Font families that together have these letters, and the letters that none has."""
    upright = {
        font.name
        for font in font_manager.fontManager.ttflist
        # The Last Resort font has a box for every letter.
        if (font.style, font.weight) == ("normal", 400) and "Resort" not in font.name
    }
    families = ["sans-serif"]
    missing = _lacking(families[0], letters)
    for family in sorted(upright):
        if missing and (left := _lacking(family, missing)) != missing:
            families.append(family)
            missing = left
    return families, missing


def _lacking(family: str, letters: set[str]) -> set[str]:
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    font = font_manager.get_font(path)
    return {letter for letter in letters if not font.get_char_index(ord(letter))}
