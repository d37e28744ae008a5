"""Everything that a user's program can name, as lines of text."""

import argparse
import enum
import importlib
import inspect
import typing

import attrs

import fl_client
from fl_client.cli import console, parser
from fl_client.flower import config

MODULES = ("fl_client", "fl_client.profiling", "fl_client.testing", "fl_client.flower")
NOT_CONSTRUCTED = (fl_client.Plan, fl_client.PendingCheckIn, fl_client.PendingRun, fl_client.ExampleIteratorFactory)


def lines():
    seen = set()
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from _described(f"{module.__name__}.{name}", getattr(module, name), seen)
    for name, command in parser.build(parser.COMMANDS)[1].items():
        for action in command._actions:
            if action.dest != "help":
                choices = f" {{{','.join(action.choices)}}}" if action.choices else ""
                flags = action.option_strings or [action.metavar]  # a line for each, so that an alias changes none
                spellings = [" ".join(flags)] if isinstance(action, argparse.BooleanOptionalAction) else flags
                yield from (f"fl-client {name} {spelling}{choices}" for spelling in spellings)
    yield from (f"exit {console.EXIT_CODES[outcome]} for {outcome.name}" for outcome in fl_client.Outcome)
    for kind in (config.NodeConfig, config.RunConfig):
        yield from (f"Flower's {kind.__name__} {x.name.replace('_', '-')}={x.default!r}" for x in attrs.fields(kind))


def _described(name, value, seen, *, is_returned=False):
    if inspect.isfunction(value):
        yield from _calls(name, value)
        yield from _returned(typing.get_type_hints(value).get("return"), seen)
    elif not inspect.isclass(value) or value is fl_client.ExampleSelector:
        yield name
    elif issubclass(value, Exception):
        yield f"{name} extends {value.__base__.__name__}"
    elif issubclass(value, enum.Enum):
        yield from (f"{name}.{member.name}" for member in value)
    else:
        if not is_returned:
            is_constructed = value not in NOT_CONSTRUCTED and not name.endswith(("Result", "BuiltPlan", "BuiltQuery"))
            yield from _calls(name, value) if is_constructed else [name]
        if value not in seen:
            seen.add(value)
            yield from _members(value, seen)


def _members(kind, seen):
    fields = {field.name: field.type for field in attrs.fields(kind)} if attrs.has(kind) else {}
    only = {fl_client.Plan: ["kind"], fl_client.Limits: list(fields)}
    for name in only.get(kind) or sorted({*fields, *dir(kind)}):
        if inspect.isfunction(member := getattr(kind, name, None)):
            if not name.startswith("_") or name in ("__await__", "__enter__"):
                yield from _described(f"{kind.__name__}.{name}", member, seen)
        elif not name.startswith("_"):
            yield f"{kind.__name__}.{name}"
            yield from _returned(fields.get(name), seen)


def _returned(annotation, seen):
    """What is handed to the user has public attributes, even if its class has no public name."""
    if attrs.has(annotation) and inspect.isclass(annotation):
        yield from _described(annotation.__name__, annotation, seen, is_returned=True)
    for argument in typing.get_args(annotation):
        yield from _returned(argument, seen)


def _calls(name, function):
    """Each keyword has a line of its own, so that adding one changes no other line."""
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    yield f"{name}({', '.join(str(each) for each in bare if each.kind != each.KEYWORD_ONLY and each.name != 'self')})"
    yield from (f"{name}(*, {each})" for each in bare if each.kind == each.KEYWORD_ONLY)
