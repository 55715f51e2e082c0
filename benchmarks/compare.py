"""Measures vecenv beside its peers, and writes results.json and the table and chart in docs/.

A short sweep finds each contender's best setting. The contenders then take turns for several
rounds, one at a time, each in new processes. All get the same game, the same actions drawn ahead of
time, and a caller that reads every array. rows.py has the contenders and the ratios.
"""

import argparse
import datetime
import json
import statistics
import sys
import time
from pathlib import Path

import environments
import psutil
import report
from rows import ASIDE, OURS, PEER, ROWS
from workloads import WORKLOADS

import vecenv
from vecenv.bench.machine import describe_machine
from vecenv.store.draft import Draft

VERSION = 1
CHARTED = "spread"  # the row that the README shows
SWEEP_SHARE = 0.5
# A peer below this share of the best cannot decide a ratio, so it plays fewer rounds.
FAR_BEHIND, FEW_ROUNDS = 0.5, 2


def say(text):
    print(text, file=sys.stderr, flush=True)


def now():
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


def summarise(contender, rates, **more):
    spread = {"median": statistics.median(rates), "low": min(rates), "high": max(rates)}
    return {
        "kind": contender.kind,
        **{key: round(value, 1) for key, value in spread.items()},
        "rates": [round(rate, 1) for rate in rates],
        **more,
    }


def sweep(trial, contender, seconds):
    """The best of a contender's settings, and the figure for each."""
    if len(contender.settings) == 1:
        return contender.settings[0], []
    rates = [trial(contender, each, seconds)["rate"] for each in contender.settings]
    order = sorted(range(len(rates)), key=rates.__getitem__, reverse=True)
    if rates[order[1]] > 0.8 * rates[order[0]]:  # too close for one short trial to settle
        for index in order[:2]:
            again = trial(contender, contender.settings[index], seconds)["rate"]
            rates[index] = max(rates[index], again)
    tried = [
        {"settings": each, "rate": round(rate, 1)}
        for each, rate in zip(contender.settings, rates, strict=True)
    ]
    return max(tried, key=lambda entry: entry["rate"])["settings"], tried


def measure_row(hosts, row, contenders, rounds, seconds):
    background, began = [], now()

    def trial(contender, settings, seconds, seed=0):
        background.append(psutil.cpu_percent(0.02))
        return hosts.trial(contender.driver, row.workload, seconds, settings, seed)

    versions = {each.name: hosts.versions(each.driver, row.workload) for each in contenders}
    swept = {each.name: sweep(trial, each, SWEEP_SHARE * seconds) for each in contenders}
    rates, fields = {each.name: [] for each in contenders}, {}
    named = {ratio.against for ratio in row.ratios}
    for turn in range(rounds):
        if turn == FEW_ROUNDS:
            best = max((max(rates[c.name]) for c in contenders if c.kind == PEER), default=0)
            behind = {name for name in rates.keys() - named if max(rates[name]) < FAR_BEHIND * best}
            playing = [each for each in contenders if each.kind != PEER or each.name not in behind]
        elif turn == 0:
            playing = contenders
        for each in playing[:: -1 if turn % 2 else 1]:  # so that a drift favours nobody
            # Other actions each round, so that the range shows the luck of the episodes too.
            reply = trial(each, swept[each.name][0], seconds, seed=turn + 1)
            rates[each.name].append(reply["rate"])
            fields[each.name] = reply["fields"]
    workload = WORKLOADS[row.workload]
    offered = ["state"] * bool(workload.state_size) + ["masks"] * workload.masked
    return {
        each.name: summarise(
            each,
            rates[each.name],
            settings=swept[each.name][0],
            sweep=swept[each.name][1],
            lacks=[name for name in offered if fields[each.name] and name not in fields[each.name]],
            versions=versions[each.name],
            seconds=seconds,
            measured=began,
            background_cpu_percent=round(statistics.mean(background), 1),
        )
        for each in contenders
    }


def measure_mappo(row, quick):
    began, background = now(), psutil.cpu_percent(0.5)
    output, versions = environments.run_mappo(*["--rounds", "1", "--steps", "25"] * quick)
    return {
        each.name: summarise(
            each,
            output[each.driver]["rounds"],
            settings={},
            sweep=[],
            lacks=[],
            versions=versions,
            steps=output["steps"],
            measured=began,
            background_cpu_percent=background,
        )
        for each in row.contenders
    }


def measure(hosts, name, arguments):
    row = ROWS[name]
    if row.workload is None:
        return measure_mappo(row, arguments.quick)
    contenders = [c for c in row.contenders if not (arguments.ours and c.kind in (PEER, ASIDE))]
    # Football's trials are long, to take in enough of its episodes.
    rounds = arguments.rounds or (1 if arguments.quick else 5 if name == "football" else 11)
    return measure_row(hosts, row, contenders, rounds, row.seconds / (2 if arguments.quick else 1))


def load(path):
    if not path.exists():
        return {"version": VERSION, "unit": "env-steps per second", "rows": {}}
    results = json.loads(path.read_text())
    if results.get("version") != VERSION:
        sys.exit(f"{path} is not of version {VERSION}; move it away to start afresh")
    return results


def merge(results, name, measured):
    """Replace what was measured in one row, and keep the rest."""
    row, machine = ROWS[name], describe_machine()
    old = results["rows"].get(name, {})
    known = {**(old["contenders"] if old.get("machine") == machine else {}), **measured}
    for entry in measured.values():
        if entry["kind"] == OURS:
            entry["versions"] = {**entry["versions"], "vecenv": vecenv.__version__}
    contenders = {each.name: known[each.name] for each in row.contenders if each.name in known}
    rows = results["rows"]
    rows[name] = {"title": row.title, "machine": machine, "contenders": contenders}
    rows[name]["ratios"] = report.ratios_of(row.ratios, contenders)
    results["rows"] = {key: rows[key] for key in ROWS if key in rows}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--only", action="append", choices=ROWS, metavar="ROW", help=f"of {', '.join(ROWS)}")
    add("--quick", action="store_true", help="one short round; not saved")
    add("--ours", action="store_true", help="take the peers' figures from the file; not saved")
    add("--save", action="store_true", help="save even with --quick or --ours")
    add("--rounds", type=int, choices=range(1, 100), metavar="N")
    add("--redraw", action="store_true", help="only write the table and chart from the file")
    add("--into", type=Path, metavar="FOLDER", help="keep all three files here instead")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    docs = arguments.into or environments.ROOT / "docs"
    path = (arguments.into or environments.HERE) / "results.json"
    results = load(path)
    names = [] if arguments.redraw else list(dict.fromkeys(arguments.only or ROWS))
    if arguments.ours and not arguments.only:
        names = [name for name in names if ROWS[name].workload]
    saving = arguments.save or not (arguments.quick or arguments.ours)
    environments.install(names)
    failed = []
    with environments.Hosts() as hosts:
        for name in names:
            say(f"measuring {name}")
            began = time.monotonic()
            try:
                merge(results, name, measure(hosts, name, arguments))
            except environments.TrialError as error:
                say(f"{name} failed, and keeps its old figures: {error}")
                failed.append(name)
                continue
            print(report.as_text(results["rows"][name]), flush=True)
            say(f"({time.monotonic() - began:.0f} s)\n")
            if saving:
                path.parent.mkdir(parents=True, exist_ok=True)
                with Draft(path) as draft:
                    draft.write_text(json.dumps(results, indent=1) + "\n")
    if saving and results["rows"]:
        report.write_between(docs / "performance.md", "results", report.as_markdown(results))
        if CHARTED in results["rows"]:
            report.draw(results["rows"][CHARTED], docs / "images/speed.png")
    return f"failed rows: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
