"""Turns results into ratios, tables and a chart."""

from rows import ASIDE, BEST_PEER, OURS, PEER, REFERENCE

from vecenv.bench.machine import machine_in_words

BUSY_PERCENT = 20
_COLOURS = {OURS: "#0b6fb8", PEER: "#8d949b", ASIDE: "#cfd3d7", REFERENCE: "#e2a33b"}
_LACKS = {"state": "no state", "masks": "masks ride in the observation"}


def ratios_of(wanted, contenders):
    """Each ratio of medians, where both sides have been measured."""
    peers = [name for name, entry in contenders.items() if entry["kind"] == PEER]
    best = max(peers, key=lambda name: contenders[name]["median"], default=None)
    found = []
    for ours, against in wanted:
        against = best if against == BEST_PEER else against
        if ours in contenders and against in contenders:
            ratio = contenders[ours]["median"] / contenders[against]["median"]
            found.append({"ours": ours, "against": against, "ratio": ratio})
    return found


def figure(rate):
    """Three significant digits; the noise is larger than that."""
    return f"{float(f'{rate:.3g}'):,.0f}"


def _settings(settings):
    words = [v if isinstance(v, str) else f"{k}={v}" for k, v in settings.items()]
    return ", ".join(words)


def _tried(entry):
    """The settings that lost the sweep, by what sets each apart."""
    best = entry["settings"].items()
    shared = [item for item in best if all(item in e["settings"].items() for e in entry["sweep"])]
    return "; ".join(
        f"{_settings({k: v for k, v in other['settings'].items() if (k, v) not in shared})}: "
        f"{figure(other['rate'])}"
        for other in entry["sweep"]
        if other["settings"] != entry["settings"]
    )


def _ranked(row):
    return sorted(row["contenders"].items(), key=lambda item: -item[1]["median"])


def _caveats(row):
    entries, found = row["contenders"].values(), []
    if len({entry["measured"] for entry in entries}) > 1:
        found.append("These figures come from more than one run.")
    if (busy := max(entry["background_cpu_percent"] for entry in entries)) > BUSY_PERCENT:
        found.append(f"Other programs used {busy:.0f}% of the CPU, so these figures are unsound.")
    return found


def as_text(row):
    lines = [row["title"]]
    for name, entry in _ranked(row):
        spread = f"{figure(entry['low'])} to {figure(entry['high'])}"
        tried = f"  [{_tried(entry)}]" if entry["sweep"] else ""
        figures = f"{figure(entry['median']):>10}  {spread:<23}"
        lines.append(f"  {name:<32}{figures}{_settings(entry['settings'])}{tried}")
    lines += [f"  {e['ours']} / {e['against']} = {e['ratio']:.2f}" for e in row["ratios"]]
    return "\n".join(lines + _caveats(row))


def table(header, lines):
    cells = [header, ["---"] * len(header), *lines]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in cells)


def _ratios_table(rows):
    lines = [
        ["" if index else row["title"], each["ours"], each["against"], f"{each['ratio']:.2f}"]
        for row in rows
        for index, each in enumerate(row["ratios"])
    ]
    return table(["Workload", "Ours", "Against", "Ratio"], lines)


def _row_table(row):
    lines = [
        [
            f"**{name}**" if entry["kind"] == OURS else name,
            figure(entry["median"]),
            f"{figure(entry['low'])} to {figure(entry['high'])} ({len(entry['rates'])})",
            _settings(entry["settings"]),
            _tried(entry),
            "; ".join(_LACKS[field] for field in entry["lacks"]),
        ]
        for name, entry in _ranked(row)
    ]
    return table(["Runner", "Median", "Range (rounds)", "Setting", "Also tried", "Note"], lines)


def _versions(rows):
    found = {}
    for row in rows:
        for entry in row["contenders"].values():
            for package, version in entry["versions"].items():
                found.setdefault(package, set()).add(version)
    return ", ".join(f"{name} {' and '.join(sorted(found[name]))}" for name in sorted(found))


def as_markdown(results):
    rows = list(results["rows"].values())
    machines = sorted({machine_in_words(row["machine"]) for row in rows})
    parts = [
        _ratios_table(rows),
        *sorted({caveat for row in rows for caveat in _caveats(row)})[:1],
        "![Env-steps per second of each runner on each workload](performance.png)",
        f"Measured by `make bench` on {' and on '.join(machines)}. Versions: {_versions(rows)}; "
        "`benchmarks/results.json` says which runner had which.",
    ]
    for row in rows:
        details = [f"<details><summary>{row['title']}</summary>", _row_table(row), *_caveats(row)]
        parts += [*details, "</details>"]
    return "\n\n".join(parts)


def write_between(page, name, text):
    """Replace what stands between `<!-- name -->` and `<!-- /name -->`, adding them if need be."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    old = page.read_text() if page.exists() else ""
    if opening not in old and closing not in old:
        old += f"\n{opening}\n{closing}\n"
    before, found, rest = old.partition(opening)
    _, closed, after = rest.partition(closing)
    if not (found and closed):
        raise SystemExit(f"{page} must have {opening} and then {closing}")
    page.write_text(f"{before}{opening}\n{text}\n{closing}{after}")


def draw(results, path):
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    rows = sorted(results["rows"].values(), key=lambda row: -len(row["contenders"]))
    heights = [len(row["contenders"]) + 1.5 for row in rows[::2]]
    chart = Figure(figsize=(13, 0.25 * sum(heights) + 0.9), layout="constrained")
    panels = chart.subplots(len(heights), 2, squeeze=False, height_ratios=heights).ravel()
    for panel in panels[len(rows) :]:
        panel.set_visible(False)
    for panel, row in zip(panels, rows, strict=False):
        names, entries = zip(*reversed(_ranked(row)), strict=True)
        medians = [entry["median"] for entry in entries]
        spread = [[abs(e[end] - e["median"]) for e in entries] for end in ("low", "high")]
        colours = [_COLOURS[entry["kind"]] for entry in entries]
        panel.barh(names, medians, xerr=spread, color=colours, error_kw={"linewidth": 0.8})
        widest = max(entry["high"] for entry in entries)
        for place, entry in enumerate(entries):
            label = figure(entry["median"]) + (" (no state)" if "state" in entry["lacks"] else "")
            panel.text(entry["high"] + 0.015 * widest, place, label, va="center", fontsize=9)
        panel.set(xlim=(0, 1.4 * widest), xticks=[])
        title = row["title"].replace(": ", ":\n") if len(row["title"]) > 55 else row["title"]
        panel.set_title(title, loc="left", fontsize=9, fontweight="bold")
        panel.tick_params(length=0, labelsize=9)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    labels = {OURS: "vecenv", PEER: "peer", ASIDE: "peer, other form", REFERENCE: "no runner"}
    keys = [Patch(color=_COLOURS[kind], label=label) for kind, label in labels.items()]
    chart.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    chart.suptitle("Env-steps per second: the median and the range of the rounds")
    chart.savefig(path, dpi=100)
