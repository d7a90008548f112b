"""Hardware profiles: TOML whose keys are the fields of ``Hardware``."""

import dataclasses
import difflib
import json
import os
import re
import tomllib
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias

from eqsat.cost.hardware import Hardware
from eqsat.errors import EqsatError

HardwareSource: TypeAlias = str | os.PathLike[str] | Hardware | None

DEFAULT = "h100"
VERSION = 1
MAX_BYTES = 16 << 20
_FOLDER = Path(__file__).parent / "hardware"
_SETTING = re.compile(r":(?=[\w.]+=)")
_SMALLEST, _LARGEST = 1e-9, 1e15  # no time computed from numbers in this range overflows


def built_in() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load(source: HardwareSource = None) -> Hardware:
    """A built-in profile or a file. Each ``:key=number`` after its name overrides that key."""
    if isinstance(source, Hardware):
        return source
    path, *settings = _SETTING.split(DEFAULT if source is None else str(source))
    try:
        table = _table(path)
        for setting in settings:
            table = _merged(table, _setting(setting))
        hardware: Hardware = _read(Hardware, {**table, "name": _name(table, path, settings)}, "")
        for key in ("node", "network"):
            for i, sweep in enumerate(getattr(hardware, key).sweeps):
                if sweep.ranks < max(2, sweep.nodes) or (sweep.nodes > 1) != (key == "network"):
                    raise ValueError(f"{key}.sweeps[{i}]: its ranks and nodes do not fit the link")
    except (ValueError, RecursionError) as problem:
        raise EqsatError(f"{source}: {problem}") from None
    return hardware


def profile_file(source: str) -> str | None:
    """The file that ``load`` would read, unless the profile is built in."""
    path = _SETTING.split(source)[0]
    return None if path in built_in() else path


def dumps(hardware: Hardware) -> str:
    return "\n".join([f"version = {VERSION}", *_lines(dataclasses.asdict(hardware), "")]) + "\n"


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except UnicodeError:
        raise EqsatError(f"{path}: not UTF-8 text") from None
    except OSError as problem:
        raise EqsatError(f"{path}: {problem.strerror}") from None
    if len(text) > MAX_BYTES:
        raise EqsatError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    return text


def nearest(word: object, valid: Iterable[str]) -> str:
    return difflib.get_close_matches(str(word)[:80].lower(), list(valid), n=1, cutoff=0)[0]


def _setting(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:  # a bare word, for ``_read`` to say what the key takes
        key, _, value = text.partition("=")
        return tomllib.loads(f"{key} = {json.dumps(value)}")


def _name(table: dict[str, Any], path: str, settings: list[str]) -> object:
    name = table.get("name", Path(path).stem)
    return ":".join([name, *settings]) if isinstance(name, str) else name


def _table(path: str) -> dict[str, Any]:
    names = built_in()
    if path not in names and not os.path.exists(path) and not Path(path).suffix:  # noqa: PTH110
        known = ", ".join(names)
        raise ValueError(f"no such hardware; did you mean {nearest(path, names)}? ({known})")
    table = tomllib.loads(read_text(_FOLDER / f"{path}.toml" if path in names else path))
    _check_keys(table, ["version", "extends", *typing.get_type_hints(Hardware)], "")
    if table.pop("version", None) != VERSION:
        raise ValueError(f"this eqsat reads profiles that begin with `version = {VERSION}`")
    if "extends" not in table:
        return table
    base = _table(_read(Literal[tuple(names)], table.pop("extends"), "extends"))
    return _merged(base, {"name": Path(path).stem} | table)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    table = dict(base)
    for key, new in changes.items():
        if isinstance(new, dict) and isinstance(old := base.get(key), dict):
            # A link's sweeps would hide the constants that are given for it.
            new = {k: v for k, v in old.items() if k != "sweeps"} | new
        table[key] = new
    return table


def _check_keys(table: dict[str, Any], valid: list[str], prefix: str) -> None:
    for key in table:
        if key not in valid:
            raise ValueError(
                f"unknown key {prefix + key!r:.80}; did you mean {prefix + nearest(key, valid)!r}?"
            )


def _read(kind: Any, value: Any, key: str) -> Any:
    """``value`` as an instance of the type ``kind``."""

    def expect(condition: object, what: str) -> None:
        if not condition:
            raise ValueError(f"{key} must be {what}, not {value!r:.40}")

    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        expect(value in parts, f"one of {', '.join(parts)}")
    elif origin is tuple:
        expect(isinstance(value, list) and value, "a list that is not empty")
        parts = parts[:1] * len(value) if parts[1] is ... else parts
        expect(len(value) == len(parts), f"a list of {len(parts)}")
        return tuple(_read(parts[i], item, f"{key}[{i}]") for i, item in enumerate(value))
    elif kind is str:
        expect(isinstance(value, str) and value.isprintable(), "one line of text")
    elif kind in (int, float):
        number = type(value) in (int, kind) and _SMALLEST <= value <= _LARGEST
        unit = " of gigabytes a second (200 Gb/s is 25)" * key.endswith("_gb_s")
        expect(number, f"a positive {'whole ' * (kind is int)}number{unit} up to {_LARGEST:g}")
    else:
        expect(isinstance(value, dict), "a table")
        prefix, fields = f"{key}." * bool(key), {f.name: f for f in dataclasses.fields(kind)}
        _check_keys(value, list(fields), prefix)
        for name, field in fields.items():
            if name not in value and field.default is dataclasses.MISSING:
                hint = "; `extends` takes it from a built-in profile" * ("[" not in prefix)
                raise ValueError(f"{prefix}{name} is missing{hint}")
        return kind(**{k: _read(fields[k].type, v, prefix + k) for k, v in value.items()})
    return value


def _lines(table: dict[str, Any], prefix: str) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield f"\n[{key}]"
            yield from _lines(value, key)
        elif key == "sweeps":
            for sweep in value:
                yield f"\n[[{prefix}.{key}]]"
                yield from _lines(sweep, "")
        elif key == "protocols":
            rows = (", ".join(_lines(protocol, "")) for protocol in value)
            yield "\n".join([f"{key} = [", *(f"  {{ {row} }}," for row in rows), "]"])
        elif value:
            yield f"{key} = {json.dumps(value, ensure_ascii=False)}"
