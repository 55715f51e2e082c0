"""Draws learning curves with matplotlib, which needs no display for this."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vecenv.episode_log.curves import Panel
from vecenv.errors import ConfigError, pip_install, require
from vecenv.store.draft import Draft

_REMEDY = f"run: {pip_install('matplotlib')}"
_COLOURS, _DASHES = 10, ("-", "--", ":", "-.")
_PANEL_INCHES, _LEGEND_INCHES = (5.2, 3.3), 1.8
_STYLE = {
    "text.parse_math": False,  # a tag may have dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": "small",
}


def check_format(path: Path) -> None:
    formats = require("matplotlib.backend_bases", _REMEDY).FigureCanvasBase.filetypes
    if path.suffix[1:].lower() not in formats:
        raise ConfigError(
            f"cannot draw into {path}; end its name with .png, .svg, .pdf, .csv or .md"
        )


def draw(panels: Sequence[Panel], path: Path) -> None:
    """With a column for each game and a row for each figure, or one row for a single game."""
    games = list(dict.fromkeys(panel.game for panel in panels))
    figures = list(dict.fromkeys(panel.figure for panel in panels))
    labels = list(dict.fromkeys(curve.label for panel in panels for curve in panel.curves))
    columns = len(games) if len(games) > 1 else min(len(figures), 2)
    rows = -(-len(games) * len(figures) // columns)
    is_crowded = len(labels) > 4
    width, height = _PANEL_INCHES[0] + _LEGEND_INCHES * is_crowded, _PANEL_INCHES[1]
    with require("matplotlib", _REMEDY).rc_context(_STYLE):
        picture = require("matplotlib.figure", _REMEDY).Figure(
            figsize=(width * columns, height * rows), layout="constrained"
        )
        for panel in panels:
            cell = figures.index(panel.figure) * len(games) + games.index(panel.game)
            _draw_panel(picture.add_subplot(rows, columns, cell + 1), panel, labels, is_crowded)
        with Draft(path) as draft:
            picture.savefig(draft, dpi=120)


def _text(words: str) -> str:
    """JSON can spell half of a surrogate pair, which no font can draw."""
    return words.encode(errors="replace").decode()


def _draw_panel(axes: Any, panel: Panel, labels: Sequence[str], is_crowded: bool) -> None:
    for curve in panel.curves:
        dashes, colour = divmod(labels.index(curve.label), _COLOURS)
        runs = f"{curve.runs} run{'s' * (curve.runs > 1)}"
        style = {
            "color": f"C{colour}",
            "linestyle": _DASHES[dashes % len(_DASHES)],
            "marker": "." if len(curve.steps) <= 20 else "",
        }
        # The space keeps a label that begins with an underscore from being hidden.
        label = f" {curve.label} ({runs})" if curve.label else runs
        axes.plot(
            curve.steps, np.where(curve.has_all, curve.mean, np.nan), label=_text(label), **style
        )
        # Where runs are missing, the band narrows although less is known.
        axes.plot(curve.steps, curve.mean, alpha=0.35, **style)
        low, high = curve.low, curve.high
        if panel.figure.endswith("win_rate") and 0 <= curve.mean.min() <= curve.mean.max() <= 1:
            low, high = low.clip(0, 1), high.clip(0, 1)
        axes.fill_between(curve.steps, low, high, color=f"C{colour}", alpha=0.2, linewidth=0)
    axes.set(title=_text(panel.game), xlabel="env steps", ylabel=_text(panel.figure))
    axes.xaxis.set_major_formatter(require("matplotlib.ticker", _REMEDY).EngFormatter(sep=""))
    if is_crowded:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), labelspacing=0.2)
    else:
        axes.legend()
