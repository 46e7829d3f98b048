"""The public API as plain data, and what breaks between two such descriptions.

At a release, `python tests/compatibility/public_api.py` rewrites fixtures/public-api.json.
"""

import argparse
import ast
import dataclasses
import inspect
import json
import pkgutil
import textwrap
from importlib import import_module
from pathlib import Path

PROJECT = Path(__file__).parents[2]
SNAPSHOT = PROJECT / "fixtures" / "public-api.json"
SCHEMA = PROJECT / "docs" / "bundle.schema.json"
# Public calls return these, though no public module exports them. Their homes may change.
RETURNED = {
    "artifacts._compare.changes": ("Diff",),
    "artifacts._lock.verification": ("Mismatch", "Verification"),
}
PROTOCOLS = ("__bool__", "__call__", "__enter__", "__exit__", "__fspath__", "__iter__", "__len__")
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
BY_KEYWORD = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")


def describe():
    return {"python": describe_python(), "cli": describe_cli(), "json": describe_json()}


def describe_python():
    found = {}
    for module in public_modules("artifacts"):
        found[module.__name__] = {"kind": "module"}
        for name in getattr(module, "__all__", ()):
            found |= describe_object(f"{module.__name__}.{name}", getattr(module, name))
    for home, names in RETURNED.items():
        for name in names:
            members = describe_object(f"returned {name}", getattr(import_module(home), name))
            found |= {**members, f"returned {name}": {"kind": "class"}}
    return found


def public_modules(name):
    module = import_module(name)
    yield module
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not child.name.startswith("_"):
            yield from public_modules(f"{name}.{child.name}")


def describe_object(name, value):
    if inspect.ismodule(value):
        return {name: {"kind": "module"}}
    if not inspect.isclass(value):
        return {name: describe_function(value) if callable(value) else {"kind": "attribute"}}
    own = [each for each in value.__mro__ if top_package(each) == top_package(value)]
    bases = [each.__name__ for each in value.__mro__[1:] if each.__module__ == "builtins"]
    found = {name: {"kind": "class", "bases": bases}}
    if any("__init__" in vars(each) for each in own):
        found[name]["parameters"] = describe_function(value.__init__, skip=1)["parameters"]
    for member in {member for each in own for member in (*vars(each), *instance_attributes(each))}:
        if not member.startswith("_") or member in PROTOCOLS:
            found[f"{name}.{member}"] = describe_member(value, member)
    return found


def top_package(cls):
    return cls.__module__.partition(".")[0]


def instance_attributes(cls):
    fields = (
        [each.name for each in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls))))
    stores = (n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
    return [*fields, *(node.attr for node in stores if getattr(node.value, "id", "") == "self")]


def describe_member(cls, name):
    member = inspect.getattr_static(cls, name, None)
    if isinstance(member, classmethod | staticmethod):
        return describe_function(getattr(cls, name))
    return (
        describe_function(member, skip=1) if inspect.isfunction(member) else {"kind": "attribute"}
    )


def describe_function(function, skip=0):
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return {"kind": "function", "parameters": [describe_parameter(each) for each in parameters]}


def describe_parameter(parameter):
    described = {"name": parameter.name, "kind": parameter.kind.name}
    if parameter.default is not parameter.empty:
        is_plain = isinstance(parameter.default, bool | int | float | str | tuple | None)
        described["default"] = repr(parameter.default) if is_plain else "..."
    return described


def describe_cli():
    from artifacts._cli.main import VERBS

    found = {}
    for verb in VERBS:
        parser = argparse.ArgumentParser(add_help=False)
        import_module(f"artifacts._cli.{verb}").configure(parser)
        found |= describe_parser(verb, parser)
    return found


def describe_parser(verb, parser):
    found = {verb: {}}
    positions = iter(range(1, 100))
    for action in parser._actions:
        is_optional = action.nargs in ("?", "*", argparse.REMAINDER)
        entry = {
            "values": 1 if action.nargs is None else action.nargs,
            "required": action.required and not is_optional,
            "default": repr(action.default),
            "choices": action.choices and sorted(action.choices),
        }
        for name in action.option_strings or [f"argument {next(positions)}"]:
            found[f"{verb} {name}"] = entry
    return found


def describe_json():
    """From the schema, against which other tests check real bundles."""
    definitions = json.loads(SCHEMA.read_text())["$defs"]
    found = {}

    def walk(path, schema, required):
        if "$ref" in schema:
            schema = definitions[schema["$ref"].rpartition("/")[2]]
        types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        found[path] = {"types": sorted(types), "required": required}
        for name, part in schema.get("properties", {}).items():
            walk(f"{path}.{name}", part, name in schema.get("required", ()))
        for key, mark in (("items", "[]"), ("additionalProperties", ".*")):
            if key in schema:
                walk(path + mark, schema[key], False)

    for name in ("manifest", "show"):
        walk(name, definitions[name], True)
    return found


def breaks(released, today):
    """One line for each change that could stop a program written against `released`."""
    checks = {"python": python_breaks, "cli": cli_breaks, "json": json_breaks}
    found = []
    for part, check in checks.items():
        for name, old in released[part].items():
            new = today[part].get(name)
            found += [f"{name}: {why}" for why in (["is gone"] if new is None else check(old, new))]
    for name, new in today["cli"].items():
        is_new_to_an_old_verb = name not in released["cli"] and name.split()[0] in released["cli"]
        if is_new_to_an_old_verb and new["required"]:
            found.append(f"{name}: is new and required")
    return found


def python_breaks(old, new):
    if old["kind"] != new["kind"]:
        yield f"was a {old['kind']} and is a {new['kind']}"
        return
    for base in set(old.get("bases", ())) - set(new.get("bases", ())):
        yield f"no longer inherits from {base}"
    if "parameters" in old:
        yield from signature_breaks(old["parameters"], new.get("parameters", []))


def signature_breaks(old, new):
    by_position = [each for each in new if each["kind"] in BY_POSITION]
    by_keyword = {each["name"]: each for each in new if each["kind"] in BY_KEYWORD}
    matched = []
    for position, was in enumerate(old):
        name = was["name"]
        if was["kind"].startswith("VAR_"):
            if not any(each["kind"] == was["kind"] for each in new):
                yield f"no longer takes any number of {name}"
            continue
        ways = []
        if was["kind"] in BY_POSITION:
            ways.append(by_position[position] if position < len(by_position) else None)
        if was["kind"] in BY_KEYWORD:
            ways.append(by_keyword.get(name))
        matched += ways
        if ways[0] is None or ways[0] is not ways[-1]:
            yield f"the parameter {name} was removed, renamed or moved"
        elif "default" in was and was["default"] != ways[0].get("default"):
            yield f"the default of {name} is no longer {was['default']}"
    for each in new:
        if each not in matched and "default" not in each and not each["kind"].startswith("VAR_"):
            yield f"the parameter {each['name']} is new and required"


def cli_breaks(old, new):
    if not old:
        return
    if old["values"] != new["values"] and (old["values"], new["values"]) != (1, "?"):
        yield "takes another number of values"
    if new["required"] and not old["required"]:
        yield "is now required"
    if not old["required"] and old["default"] != new["default"]:
        yield f"the default is no longer {old['default']}"
    if new["choices"] and not (old["choices"] and set(old["choices"]) <= set(new["choices"])):
        yield "accepts fewer values"


def json_breaks(old, new):
    if added := set(new["types"]) - set(old["types"]):
        yield f"may now be {' or '.join(sorted(added))}"
    if old["required"] and not new["required"]:
        yield "may now be absent"


def write_snapshot():
    """One entry a line, so that a diff of the file reads as a list of changes."""
    parts = []
    for part, entries in describe().items():
        lines = [f"  {json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries)]
        parts.append(f' "{part}": {{\n' + ",\n".join(lines) + "\n }")
    SNAPSHOT.write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    write_snapshot()
    print(f"wrote {SNAPSHOT.relative_to(PROJECT)}")
