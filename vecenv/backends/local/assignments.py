"""Reads from source who assigns a name, to tell a script's setting from a process's own state."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import sys
from collections.abc import Container, Iterable, Iterator

from vecenv.backends.local.game_code import Place, is_users

_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_OF_THIS_PROCESS = {
    *("getpid", "getppid", "get_ident", "current_process", "id", "hash", "getsockname"),
    *("time", "time_ns", "monotonic", "perf_counter", "now", "utcnow"),
    *("uuid1", "uuid4", "urandom", "token_hex", "token_bytes", "mkdtemp", "mkstemp", "mktemp"),
    *("TemporaryDirectory", "NamedTemporaryFile", "gethostname", "getcwd", "cpu_count"),
}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def set_by_callers() -> set[str]:
    """The attributes and containers that the user's code on the call stack assigns or edits."""
    found: set[str] = set()
    frame = inspect.currentframe()
    while frame is not None:
        if is_users(frame.f_globals.get("__name__")):
            code = frame.f_code
            found |= _set_in_file("".join(linecache.getlines(code.co_filename)), code.co_name)
        frame = frame.f_back
    return found


@functools.lru_cache(64)
def _set_in_file(source: str, function: str) -> set[str]:
    """At its top level and in one function. The others may be those of a game."""
    tree = _parsed(source)
    called = [n for n in ast.walk(tree) if isinstance(n, _FUNCTIONS) and n.name == function]
    return {name for scope in (tree, *called) for name in _edited(_own_nodes(scope))}


def kept_per_process(places: Iterable[Place], called: set[str]) -> tuple[set[str], set[str]]:
    """What a game assigns as it runs, or gets a pid or the like at import.

    Gives the names in modules and classes, and then the attributes of objects that those hold.
    """
    files = {getattr(sys.modules.get(place.module), "__file__", "") for place in places}
    trees = [_parsed("".join(linecache.getlines(file))) for file in files if file]
    running = list(_run_by_games(trees, called))
    names = {name for tree in trees for name in _from_this_process(_own_nodes(tree))}
    for function in running:
        nodes = list(ast.walk(function))
        declared = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
        stored = {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
        local = (stored | {n.arg for n in nodes if isinstance(n, ast.arg)}) - declared
        names |= _edited(nodes, local - {"cls"}) | (stored & declared)
    used, attributes = called.union(*map(_mentioned, running)), set()
    for kind in [n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ClassDef)]:
        methods = {each.name: each for each in kind.body if isinstance(each, _FUNCTIONS)}
        if "step" not in methods:  # a game's own attributes say nothing of other objects'
            attributes |= _from_this_process(ast.walk(kind))
            for name in used & methods.keys() - {"__init__"}:
                attributes |= _edited(ast.walk(methods[name]), ())
    return names, attributes


def _run_by_games(trees: list[ast.Module], called: set[str]) -> Iterator[ast.AST]:
    """Factories, methods, and what they call. Any other may be there for the script to call."""
    functions = [node for tree in trees for node in ast.walk(tree) if isinstance(node, _FUNCTIONS)]
    waiting: dict[str, list[ast.AST]] = {}
    todo: list[ast.AST] = []
    for function in functions:
        runs = function.name in called or [each.arg for each in function.args.args[:1]] == ["self"]
        (todo if runs else waiting.setdefault(function.name, [])).append(function)
    while todo:
        yield (running := todo.pop())
        for name in _mentioned(running):
            todo += waiting.pop(name, [])


def _from_this_process(nodes: Iterable[ast.AST]) -> set[str]:
    found: set[str] = set()
    for node in nodes:
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
            if isinstance(node.value, ast.Dict):  # its other entries may be settings
                continue
            calls = [each.func for each in ast.walk(node.value) if isinstance(each, ast.Call)]
            called = {name for call in calls for name in _mentioned(call)}
            if called & _OF_THIS_PROCESS or _mentioned(node.value) & {"__file__", *found}:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                found = found.union(*map(_mentioned, targets)) - {"self"}
    return found


def _edited(nodes: Iterable[ast.AST], ignored: Container[str] = ("self",)) -> set[str]:
    """`LEVEL` for `game.LEVEL = 4`, and `CONFIG` for `CONFIG["a"] = 1` or `CONFIG.update()`."""
    found = set()
    for node in nodes:
        target: ast.AST
        if isinstance(node, (ast.Attribute, ast.Subscript)) and type(node.ctx) is not ast.Load:
            target = node
        elif isinstance(node, ast.Attribute) and node.attr in _MUTATORS:
            target = node.value
        elif isinstance(node, ast.Call) and "setattr" in _mentioned(node.func) and node.args[1:]:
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


def _mentioned(node: ast.AST) -> set[str]:
    return {getattr(each, "id", None) or getattr(each, "attr", "") for each in ast.walk(node)} - {
        ""
    }


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """In the order of the source, without those in the functions that it defines."""
    for node in ast.iter_child_nodes(scope):
        if not isinstance(node, _FUNCTIONS):
            yield node
            yield from _own_nodes(node)


def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # it has been edited since, or is not Python
        return ast.Module([], [])
