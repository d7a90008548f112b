"""Shardy's meshes and shardings, and the manual computation that holds a per-device function."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eqsat.errors import Unsupported
from eqsat.formats.mlir.context import ir, sdy
from eqsat.formats.mlir.frame import hole
from eqsat.formats.mlir.writer import quoted, spell_type
from eqsat.ir import Axes, Digit, Function, Mesh, Sharding, global_type

MESH = "eqsat_mesh"


def meshes(module: Any) -> dict[str, Mesh]:
    """A module's meshes that have axes, by their symbols."""
    found = {}
    for op in module.body.operations:
        if op.operation.name == "sdy.mesh" and len(
            (mesh := sdy.MeshAttr(op.attributes["mesh"])).axes
        ):
            if len(mesh.device_ids):
                raise Unsupported("its mesh has a device order of its own")
            shape = tuple((axis.name, axis.size) for axis in map(sdy.MeshAxisAttr, mesh.axes))
            found[op.attributes["sym_name"].value] = Mesh(shape)
    return found


def manual_mesh(op: Any, meshes: Mapping[str, Mesh]) -> Mesh | None:
    """The mesh of a manual computation, if it is manual on all of it."""
    if op.name != "sdy.manual_computation":
        return None
    symbol = re.search(
        r"<@([\w.$]+)", f"{op.attributes['in_shardings']}{op.attributes['out_shardings']}"
    )
    if symbol is None or (mesh := meshes.get(symbol[1])) is None:
        return None
    manual = sdy.ManualAxesAttr(op.attributes["manual_axes"])
    return mesh if mesh[[manual[i] for i in range(len(manual))]].size == mesh.size else None


def sharding(attribute: Any, mesh: Mesh) -> Sharding:
    tensor = sdy.TensorShardingAttr(attribute)
    if len(tensor.unreduced_axes):
        raise Unsupported("a tensor is unreduced")

    def axes(reference: Any) -> Axes:
        if reference.sub_axis_info is None:
            return mesh[reference.name]
        info = sdy.SubAxisInfoAttr(reference.sub_axis_info)
        if (part := mesh.sub_axis(reference.name, info.pre_size, info.size)) is None:
            raise Unsupported(f"axis {reference.name} is split in an order that eqsat lacks")
        return part

    dims = map(sdy.DimensionShardingAttr, tensor.dimension_shardings)
    return tuple(sum(map(axes, map(sdy.AxisRefAttr, dim.axes)), Axes()) for dim in dims)


def shardings(region: Any, side: str, mesh: Mesh) -> tuple[Sharding, ...]:
    """The ``in`` or ``out`` shardings of a manual computation."""
    listed = sdy.TensorShardingPerValueAttr(region.attributes[f"{side}_shardings"]).shardings
    each = {attribute: sharding(attribute, mesh) for attribute in dict.fromkeys(listed)}
    return tuple(each[attribute] for attribute in listed)


def attributes_of(function: Any, side: str) -> list[Any]:
    """The dictionary of each of a function's arguments (``arg``) or results (``res``)."""
    kind = function.attributes["function_type"].value
    if f"{side}_attrs" in function.attributes:
        return list(function.attributes[f"{side}_attrs"])
    return [ir.DictAttr.get({}, function.context)] * len(
        kind.inputs if side == "arg" else kind.results
    )


def declared(function: Any, side: str, mesh: Mesh) -> list[Sharding | None]:
    """The shardings that a function's signature states."""
    found = attributes_of(function, side)
    return [sharding(a["sdy.sharding"], mesh) if "sdy.sharding" in a else None for a in found]


@dataclass(frozen=True)
class Signature:
    """What a caller sees of a module, as text."""

    header: str
    arguments: Sequence[str]  # the attributes of each
    results: Sequence[str]

    @classmethod
    def of(cls, module: Any, main: Any) -> "Signature":
        named = {name: module.operation.attributes[name] for name in module.operation.attributes}
        symbol = named.pop("sym_name", None)
        name = f"@{symbol} " if symbol is not None else ""
        header = f"module {name}attributes {ir.DictAttr.get(named, module.context)}"
        return cls(header, *([str(a) for a in attributes_of(main, s)] for s in ("arg", "res")))


def enclose(function: Function, signature: Signature, symbols: Iterable[str]) -> str:
    """A module whose ``main`` is one manual computation, with a hole for ``function``."""
    mesh, body = function.mesh, function.body
    assert function.in_shardings is not None and function.out_shardings is not None

    def joined(items: Iterable[object], pattern: str = "{0}") -> str:
        return ", ".join(pattern.format(item, i) for i, item in enumerate(items))

    ins, outs = (
        [spell_type(global_type(x.type, s)) for x, s in zip(values, layout, strict=True)]
        for values, layout in (
            (body.params, function.in_shardings),
            (body.results, function.out_shardings),
        )
    )
    arguments = map(" ".join, zip(ins, signature.arguments, strict=True))
    results = map(" ".join, zip(outs, signature.results, strict=True))
    return f"""{signature.header} {{
    {" ".join(symbols)}
    sdy.mesh @{MESH} = <[{joined(f"{quoted(name)}={size}" for name, size in mesh.shape)}]>
    func.func public @main({joined(arguments, "%a{1}: {0}")}) -> ({joined(results)}) {{
      {f"%r:{len(outs)} =" if outs else ""} sdy.manual_computation({joined(ins, "%a{1}")})
        in_shardings=[{joined(spell_sharding(s, mesh) for s in function.in_shardings)}]
        out_shardings=[{joined(spell_sharding(s, mesh) for s in function.out_shardings)}]
        manual_axes={{{joined(map(quoted, mesh.axes))}}}
        ({joined((spell_type(x.type) for x in body.params), "%b{1}: {0}")}) {{
        {hole(0, [f"%b{i}" for i in range(len(ins))], "sdy.return")}
      }} : ({joined(ins)}) -> ({joined(outs)})
      "func.return"({joined(outs, "%r#{1}")}) : ({joined(outs)}) -> ()
    }} }}"""


def references(axes: Axes, mesh: Mesh) -> Iterable[tuple[str, str]]:
    """The quoted name of each axis and, if only a part of it is meant, which."""
    runs: list[tuple[str, list[Digit]]] = []
    for digit in axes.digits:
        name = next(name for name, whole in mesh.axes.items() if digit in whole.digits)
        if runs and runs[-1][0] == name and runs[-1][1][-1].stride == digit.stride * digit.size:
            runs[-1][1].append(digit)
        else:
            runs.append((name, [digit]))
    for name, digits in runs:
        whole, size = mesh[name], Axes(tuple(digits)).size
        before = Axes(whole.digits[: whole.digits.index(digits[0])]).size
        yield quoted(name), f"({before}){size}" if size < whole.size else ""


@functools.lru_cache(1024)
def spell_sharding(layout: Sharding, mesh: Mesh) -> str:
    dims = (", ".join(n + (part and f":{part}") for n, part in references(a, mesh)) for a in layout)
    return f"<@{MESH}, [{', '.join(f'{{{dim}}}' for dim in dims)}]>"
