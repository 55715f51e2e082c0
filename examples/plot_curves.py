"""Draw the output of mappo.py, with a panel per game and a curve per seed.

    python examples/plot_curves.py curves.png run0.jsonl run1.jsonl ...

Needs matplotlib.
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure


def draw(panel, lines):
    key = "win_rate" if "win_rate" in lines[0] else "mean_return"
    for seed in sorted({line["seed"] for line in lines}):
        curve = [line for line in lines if line["seed"] == seed and line["phase"] == "training"]
        steps = [line["steps"] / 1000 for line in curve]
        panel.plot(steps, [line[key] for line in curve], linewidth=1.2, label=f"seed {seed}")
    chance = [line[key] for line in lines if line["phase"] == "random"]
    panel.axhline(sum(chance) / len(chance), color="grey", linestyle="--", label="random play")
    panel.set_title(lines[0]["game"])
    panel.set_xlabel("env steps (thousands)")
    panel.set_ylabel(f"{key.replace('_', ' ')}, last 100 episodes")
    panel.spines[["top", "right"]].set_visible(False)


def main():
    parser = argparse.ArgumentParser(description="Draw the output of mappo.py.")
    parser.add_argument("picture", type=Path)
    parser.add_argument("logs", type=Path, nargs="+")
    args = parser.parse_args()
    by_game = {}
    for log in args.logs:
        for line in map(json.loads, log.read_text().splitlines()):
            # A run that went on from a checkpoint has printed some lines twice.
            point = log, line["seed"], line["phase"], line["steps"]
            by_game.setdefault(line["game"], {})[point] = line
    figure = Figure(figsize=(4.6 * len(by_game), 3.3), layout="constrained")
    panels = figure.subplots(1, len(by_game), squeeze=False)[0]
    for panel, lines in zip(panels, by_game.values(), strict=True):
        draw(panel, list(lines.values()))
    panels[0].legend(frameon=False, loc="center right")
    figure.savefig(args.picture, dpi=90)


if __name__ == "__main__":
    main()
