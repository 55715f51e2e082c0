"""Turns results into ratios, tables and a chart."""

from rows import BEST_PEER, OURS, PEER

from vecenv.bench.machine import machine_in_words
from vecenv.store.draft import Draft

BUSY_PERCENT = 20
_COLOURS = {OURS: "#0b6fb8", PEER: "#8d949b"}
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


def _named(name, entry):
    notes = [_settings(entry["settings"]), *[_LACKS[field] for field in entry["lacks"]]]
    return f"{name} ({'; '.join(filter(None, notes))})" if any(notes) else name


def _ratios_table(rows):
    lines = []
    for row in rows:
        for index, each in enumerate(row["ratios"]):
            ours, theirs = row["contenders"][each["ours"]], row["contenders"][each["against"]]
            repeated = index and each["ours"] == row["ratios"][index - 1]["ours"]
            sides = ["", ""] if repeated else [_named(each["ours"], ours), figure(ours["median"])]
            against = _named(each["against"], theirs)
            lines.append(["" if index else row["title"], *sides, against, f"{each['ratio']:.2f}"])
    return table(["Workload", "Library", "Env-steps/s", "Against", "Ratio"], lines)


def _versions(rows):
    found = {}
    for row in rows:
        for entry in row["contenders"].values():
            for package, version in entry["versions"].items():
                found.setdefault(package, set()).add(version)
    found.pop("vecenv", None)  # the page is that of the code beside it
    return ", ".join(f"{name} {' and '.join(sorted(found[name]))}" for name in sorted(found))


def as_markdown(results):
    rows = list(results["rows"].values())
    machines = sorted({machine_in_words(row["machine"]) for row in rows})
    parts = [
        _ratios_table(rows),
        *sorted({caveat for row in rows for caveat in _caveats(row)})[:1],
        f"Measured by `make bench` on {' and on '.join(machines)}, with {_versions(rows)}. "
        "`benchmarks/results.json` has every library's rounds, settings and versions.",
    ]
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
    with Draft(page) as draft:
        draft.write_text(f"{before}{opening}\n{text}\n{closing}{after}")


def draw(row, path):
    """A bar for each runner in one row. The references, which are no runners, are left out."""
    from matplotlib.figure import Figure

    shown = [(name, entry) for name, entry in reversed(_ranked(row)) if entry["kind"] in _COLOURS]
    names, entries = zip(*shown, strict=True)
    medians = [entry["median"] for entry in entries]
    chart = Figure(figsize=(7, 0.28 * len(shown) + 0.7), layout="constrained")
    panel = chart.subplots()
    bars = panel.barh(names, medians, color=[_COLOURS[entry["kind"]] for entry in entries])
    panel.bar_label(bars, map(figure, medians), padding=4)
    panel.set(xlim=(0, 1.12 * max(medians)), xticks=[])
    panel.set_title(f"Env-steps a second: {row['title']}", loc="left", fontweight="bold", size=11)
    panel.tick_params(length=0)
    panel.spines[["top", "right", "bottom"]].set_visible(False)
    with Draft(path) as draft:
        chart.savefig(draft, dpi=110)
