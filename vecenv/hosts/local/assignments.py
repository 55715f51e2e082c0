"""Reads from source who assigns a name, to tell a script's setting from a process's own state."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import linecache
import operator
import sys
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from vecenv.hosts.local.game_code import Place, is_users

_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_MUTATORS |= {"discard", "fill", "popitem", "reverse", "sort"}
# Like a class, these give the same value in every process that gives them the same arguments.
_CONSTRUCTORS = {"dict", "set", "frozenset", "int", "float", "range", "array", "zeros", "ones"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Script(NamedTuple):
    """What the user's code on the call stack does.

    Attributes:
        chosen: The attributes and containers that it assigns or edits itself.
        helped: Those that it does through other functions of its files, and the objects it edits.
        uses: As from `_uses`.
    """

    chosen: set[str]
    helped: set[str]
    uses: set[tuple[str, str]]


def read_script() -> Script:
    script = Script(set(), set(), set())
    frame = inspect.currentframe()
    while frame is not None:
        if is_users(frame.f_globals.get("__name__")):
            code = frame.f_code
            source = "".join(linecache.getlines(code.co_filename))
            if code.co_filename == "<string>" and "-c" in sys.orig_argv[:-1]:
                source = sys.orig_argv[sys.orig_argv.index("-c") + 1]
            elif not source:  # as from standard input
                steps = dis.get_instructions(code)
                script.chosen.update(step.argval for step in steps if step.opname == "STORE_ATTR")
            cells = frame.f_globals.get("In", ()) if "get_ipython" in frame.f_globals else ()
            for text in (source, *cells):
                script = Script(*map(operator.or_, script, _read_file(text, code.co_name)))
        frame = frame.f_back
    return script


@functools.lru_cache(64)
def _read_file(source: str, function: str) -> Script:
    """From its top level and one function. The others may be those of a game."""
    tree = _parsed(source)
    functions = [node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS)]
    scopes = [tree, *[each for each in functions if each.name == function]]
    own = [node for scope in scopes for node in _own_nodes(scope)]
    helpers = _reached([f for f in functions if not _is_method(f)], _mentioned(own))
    theirs = [node for helper in helpers for node in _own_nodes(helper)]
    return Script(_edited(own), _edited(theirs) | _objects(own + theirs), _uses(own + theirs))


def kept_per_process(
    places: Iterable[Place], called: set[str], script: Script
) -> tuple[set[str], set[str]]:
    """What a game assigns as it runs, or computes at import and the script is not seen to set.

    Gives the names in modules and classes, and then the attributes of objects that those hold.
    """
    modules = [vars(sys.modules[name]) for name in {p.module for p in places} & sys.modules.keys()]
    trees = [_parsed("".join(linecache.getlines(each.get("__file__") or ""))) for each in modules]
    functions = [node for tree in trees for node in ast.walk(tree) if isinstance(node, _FUNCTIONS)]
    methods = {each.name for each in functions if _is_method(each)}

    # `image.resize()` in a game is not the `Game.resize()` that the script calls.
    owners = {"", "self", "cls", "type", "super", "__class__"}.union(*modules)
    owners |= {place.module.rpartition(".")[2] for place in places}
    running = _reached(functions, called | methods)
    by_games = {name for f in running for owner, name in _uses(ast.walk(f)) if owner in owners}
    by_script = {name for owner, name in script.uses if owner in owners} - by_games - called
    running = _reached([f for f in functions if f.name not in by_script], called | methods)

    names = _assigned(running)
    in_games = [node for function in running for node in ast.walk(function)]
    used, attributes = called | _mentioned(in_games), set()
    stateful = _objects(in_games) - {"self", "cls"}  # a dataclass travels whole, counters and all
    for kind in [n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ClassDef)]:
        own = {each.name: each for each in kind.body if isinstance(each, _FUNCTIONS)}
        if "step" not in own:  # a game's own attributes say nothing of other objects'
            for name in used & own.keys() - {"__init__"} - by_script:
                attributes |= (edited := _edited(ast.walk(own[name]), ()))
                stateful |= {kind.name} if edited else set()

    at_import = [node for tree in trees for node in _own_nodes(tree)]
    importing = _reached(functions, {name for _, name in _uses(at_import)} - methods)
    computed = _computed(at_import, functions, stateful | _assigned(importing))
    idle = [each for each in functions if each not in running]
    setters = _reached(idle, {name for _, name in script.uses})
    seen = script.helped | _assigned(setters)
    seen |= {owner for owner, name in script.uses if name in by_script & methods}
    return names | (computed - seen), attributes


def _is_method(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return [each.arg for each in function.args.args[:1]] == ["self"]


def _reached(
    functions: Iterable[ast.FunctionDef | ast.AsyncFunctionDef], names: Iterable[str]
) -> list[ast.AST]:
    """Those with these names, and those that they mention in turn."""
    waiting: dict[str, list[ast.AST]] = {}
    for function in functions:
        waiting.setdefault(function.name, []).append(function)
    found = [each for name in names for each in waiting.pop(name, [])]
    for caller in found:  # which grows
        found += [each for name in _mentioned(ast.walk(caller)) for each in waiting.pop(name, [])]
    return found


def _assigned(functions: Iterable[ast.AST]) -> set[str]:
    """The names in modules and classes that they assign or edit, under another name too."""
    found: set[str] = set()
    aliases = []
    for function in functions:
        nodes = list(ast.walk(function))
        declared = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
        stored = {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
        local = (stored | {n.arg for n in nodes if isinstance(n, ast.arg)}) - declared
        # `self.seats = []` is the object's own, but `self.seats.append(1)` may edit its class's.
        edits = [
            n for n in nodes if not isinstance(n, ast.Attribute) or _last_name(n.value) != "self"
        ]
        found |= _edited(edits, local - {"cls", "self"}) | (stored & declared)
        edited = _edited(edits, ())
        for node in nodes:
            if isinstance(node, ast.Assign) and isinstance(node.value, (ast.Name, ast.Attribute)):
                alias, name = _last_name(node.targets[0]), _last_name(node.value)
                if getattr(node.value, "id", "") not in local:
                    aliases.append((alias, name, edited if alias in local else found))
    return found | {name for alias, name, edited in aliases if alias in edited}


def _computed(at_import: list[ast.AST], functions: Iterable[ast.AST], known: set[str]) -> set[str]:
    """The names whose values come from `known`, or from a call, as a pid or a port does."""
    sources: list[tuple[set[str], list[ast.AST]]] = []
    for node in (*at_import, *functions):
        if isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign)) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = {_last_name(each) for t in targets for each in getattr(t, "elts", [t])}
            sources.append((names, [*ast.walk(node.value)]))
        elif isinstance(node, ast.ClassDef):  # and so what is built from it
            inits = [each for each in node.body if "init__" in getattr(each, "name", "init__")]
            sources.append(({node.name}, [n for each in inits for n in ast.walk(each)]))
        elif isinstance(node, _FUNCTIONS):  # its defaults
            sources.append(({node.name}, [*ast.walk(node.args)]))
        elif isinstance(node, ast.alias) and node.asname:
            sources.append(({node.asname}, [ast.Name(node.name, ast.Load())]))
    found = known | {"__file__"}
    found.update(*[names for names, nodes in sources if any(map(_varies, nodes))])
    reads = [(names, _mentioned(nodes)) for names, nodes in sources]
    while more := {name for names, read in reads if read & found for name in names} - found:
        found |= more
    return found


def _varies(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return isinstance(node, ast.comprehension)  # which may follow the order of a set
    name = _last_name(node.func)
    return not name[:1].isupper() and name not in _CONSTRUCTORS


def _edited(nodes: Iterable[ast.AST], ignored: Container[str] = ("self",)) -> set[str]:
    """`LEVEL` for `game.LEVEL = 4`, and `CONFIG` for `CONFIG["a"] = 1` or `CONFIG.update()`."""
    found = set()
    for node in nodes:
        target: ast.AST
        if isinstance(node, (ast.Attribute, ast.Subscript)) and type(node.ctx) is not ast.Load:
            target = node
        elif isinstance(node, ast.Attribute) and node.attr in _MUTATORS:
            target = node.value
        elif isinstance(node, ast.Call) and _last_name(node.func) == "setattr" and node.args[1:]:
            found.add(str(getattr(node.args[1], "value", "")))
            continue
        else:
            continue
        names = []
        while isinstance(target, (ast.Attribute, ast.Subscript)):
            names += [target.attr] if isinstance(target, ast.Attribute) else []
            target = target.value
        root = getattr(target, "id", "")
        if root not in ignored or "__class__" in names:
            found.update(names or [root])
    return found


def _objects(nodes: list[ast.AST]) -> set[str]:
    """`CONFIG` for `CONFIG.level = 4`, `setattr(CONFIG, k, v)`, or either through another name."""
    targets = [n.value for n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store]
    for node in nodes:
        if isinstance(node, ast.Call) and _last_name(node.func) in ("setattr", "vars"):
            targets += node.args[:1]
    found = _mentioned(node for target in targets for node in ast.walk(target))
    edited = found | _edited(nodes)
    aliases = [n for n in nodes if isinstance(n, ast.Assign) and not isinstance(n.value, ast.Call)]
    return found | {
        _last_name(n.value) for n in aliases if getattr(n.targets[0], "id", "") in edited
    }


def _uses(nodes: Iterable[ast.AST]) -> set[tuple[str, str]]:
    """`("Maze", "resize")` for `game.Maze.resize`, and `("", "build")` for `build`."""
    named = [node for node in nodes if isinstance(node, (ast.Name, ast.Attribute))]
    return {(_last_name(getattr(node, "value", None)), _last_name(node)) for node in named}


def _last_name(node: ast.AST | None) -> str:
    while isinstance(node, (ast.Call, ast.Subscript)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "") or getattr(node, "attr", "")


def _mentioned(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for _, name in _uses(nodes)}


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """Without those in the functions that it defines."""
    for node in ast.iter_child_nodes(scope):
        if not isinstance(node, _FUNCTIONS):
            yield node
            yield from _own_nodes(node)


def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # it has been edited since, or is not Python
        return ast.Module([], [])
