"""Check the public interface against that of the last release. `make lint` runs this.

`--write` takes the snapshot, of the package that Python imports. Do that only at a release,
and empty `DELIBERATE` then.
The objects are imported, not parsed, since tables generate many of our operators and methods.
"""

import inspect
import pkgutil
import re
import sys
import tomllib
from pathlib import Path

import typer

import metaschedule as ms
from metaschedule import cli, testing

SNAPSHOT = Path(__file__).resolve().parents[1] / "api" / "released.txt"
MODULES = {"ms": ms, "te": ms.te, "ops": ms.ops, "types": ms.types, "testing": testing}
MODULES |= {"rules": ms.rules, "topi.nn": ms.topi.nn, "topi.utils": ms.topi.utils}
DOCUMENTED = ["cost_model.sklearn_model:SklearnModel"]  # besides those that entry points name
NOT_CONSTRUCTED = {"ms.Kernel", "ms.Plan", "te.Tensor", "te.Expr"}
PLUGIN_METHODS = "start ask tell choose update predict uncertainty save load extract names"
OPERATORS = re.compile(
    "__(call|iter|getitem|len|enter|exit|neg|abs|invert|eq|ne|lt|le|gt|ge"
    "|r?(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor|lshift|rshift))__"
)
# What was broken on purpose since the release. The changelog has each one's upgrade step.
DELIBERATE = set()
Parameter = inspect.Parameter


def surface():
    """Each public name, with its signature or a few words on what it is."""
    found = {}
    for prefix, module in MODULES.items():
        for name in module.__all__:
            if hasattr(module, name):
                found |= describe(f"{prefix}.{name}", getattr(module, name))
    project = tomllib.loads((Path(ms.__file__).parents[1] / "pyproject.toml").read_text())[
        "project"
    ]
    found |= {f"script {name}": "" for name in project["scripts"]}
    paths = list(DOCUMENTED)
    for group, entries in project["entry-points"].items():
        if not group.startswith("metaschedule."):  # another package's, which it alone calls
            found |= {f"{group} {name}": "" for name in entries}
            continue
        for name, path in entries.items():
            found[f"{group} {name}"] = signature(pkgutil.resolve_name(path))
            paths += [] if path.startswith("metaschedule") else [path]
    for path in paths:
        plugin = pkgutil.resolve_name(path)
        found[path] = signature(plugin)
        for name in PLUGIN_METHODS.split():
            if hasattr(plugin, name):
                found[f"{path}.{name}"] = member(plugin, name)
    return found | flags("$ metaschedule", typer.main.get_command(cli.app))


def describe(path, value):
    if not inspect.isclass(value):
        return {path: signature(value) if callable(value) else ""}
    ours = [each for each in value.__mro__ if each.__module__.startswith("metaschedule")]
    made = not (
        path in NOT_CONSTRUCTED or path.startswith("types.") or issubclass(value, Exception)
    )
    found = {path: signature(value) if made else ""}
    for base in value.__mro__[1:]:
        if base.__name__ in ms.__all__ or base in (Exception, tuple):
            found[f"{path} is a {base.__name__}"] = ""
    if inspect.isabstract(value):
        found[f"{path} subclasses"] = " ".join(sorted(f"+{n}" for n in value.__abstractmethods__))
    for each in ours:
        # A constructor's attributes show only in its source.
        assigned = re.findall(r"\bself\.(\w+)(?=[\w., ]*(?::[^=\n]+)? = )", inspect.getsource(each))
        for name in {*vars(each), *inspect.get_annotations(each), *assigned}:
            if OPERATORS.fullmatch(name) and name != "__call__":
                found[f"{path}.{name}"] = ""
            elif name == "__call__" or not name.startswith("_"):
                found[f"{path}.{name}"] = member(value, name)
    return found


def member(owner, name):
    value = getattr(owner, name, None)
    if not (inspect.isfunction(value) or inspect.ismethod(value)):
        return ""
    return signature(value, bound=inspect.isfunction(inspect.getattr_static(owner, name)))


def signature(function, bound=False):
    """Its text without annotations. A default that is no literal is `Ellipsis`."""

    def plain(default):
        literal = default is Parameter.empty or type(default) in (type(None), bool, int, float, str)
        return default if (literal and default != float("inf")) or default == () else ...

    listed = list(inspect.signature(function).parameters.values())[bound:]
    kept = [p.replace(annotation=p.empty, default=plain(p.default)) for p in listed]
    return str(inspect.Signature([p for p in kept if not p.name.startswith("_")]))


def flags(path, command):
    """A word that starts with + is a demand on the caller. The others are abilities."""
    found = {path: ""}
    places = 0
    for each in command.params:
        words = ["switch" if getattr(each, "is_flag", False) else "value"]
        words += ["many"] if each.multiple or each.nargs == -1 else []
        if each.required:
            words.append("+required")
        elif each.default is not None and each.default is not False:
            words.append(f"default={each.default}")
        names = each.opts + each.secondary_opts
        if each.param_type_name == "argument":
            places += 1
            names = [f"#{places}"]
        found |= {f"{path} {name}": " ".join(words) for name in names}
    found[path] = " ".join(f"+{n.split()[-1]}" for n, text in found.items() if "+required" in text)
    for name, each in getattr(command, "commands", {}).items():
        found |= flags(f"{path} {name}", each)
    return found


def breaks(released, present):
    """What a program written against `released` could trip over."""
    for name, old in released.items():
        new = present.get(name)
        if new is None:
            if not name.endswith(" subclasses"):
                yield f"{name}: is gone"
        elif old.startswith("("):
            causes = call_breaks(old, new) if new.startswith("(") else ["cannot be called"]
            yield from (f"{name}: {cause}" for cause in causes)
        elif new.startswith("("):
            yield f"{name}: must be called"
        else:
            before, after = set(old.split()), set(new.split())
            yield from (f"{name}: lost {w}" for w in sorted(before - after) if w[0] != "+")
            yield from (f"{name}: demands {w[1:]}" for w in sorted(after - before) if w[0] == "+")


def unintended_breaks():
    return [each for each in breaks(released(), surface()) if each not in DELIBERATE]


def call_breaks(old, new):
    before, after = parameters(old), parameters(new)
    by_name = {each.name: each for each in after}
    kept = set()
    for place, each in enumerate(before):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            twin = next((other for other in after if other.kind == each.kind), None)
        elif each.kind == each.POSITIONAL_ONLY:
            twin = after[place] if place < len(after) else None
        else:
            twin = by_name.get(each.name)
        if twin is None and each.kind == each.KEYWORD_ONLY and "**" in new:
            continue
        if twin is None:
            yield f"the parameter {each.name} is gone"
            continue
        kept.add(twin.name)
        if twin.kind not in (each.kind, each.POSITIONAL_OR_KEYWORD):
            yield f"{each.name} has become {twin.kind.description}"
        elif each.kind <= each.VAR_POSITIONAL and after.index(twin) != place:
            yield f"{each.name} has moved"
        if each.default is not each.empty and twin.default is each.empty:
            yield f"{each.name} has lost its default"
        elif each.default not in (each.empty, ..., twin.default):
            yield f"the default of {each.name} was {each.default!r}, and is {twin.default!r}"
    for each in after:
        gathers = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.name not in kept and each.default is each.empty and not gathers:
            yield f"demands {each.name}"


def parameters(text):
    function = eval(f"lambda {text[1:-1]}: 0")
    return list(inspect.signature(function).parameters.values())


def released():
    return dict(line.partition("\t")[::2] for line in SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    if sys.argv[1:] == ["--write"]:
        lines = [f"{name}\t{text}".rstrip() for name, text in sorted(surface().items())]
        SNAPSHOT.write_text("\n".join(lines) + "\n")
    elif found := unintended_breaks():
        sys.exit("Programs written for the last release would break:\n  " + "\n  ".join(found))
