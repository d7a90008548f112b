"""A collective's groups of devices, as lists or as axes of a mesh."""

import re
from typing import Any

import numpy as np

from eqsat.errors import EqsatError
from eqsat.formats.mlir.context import ir
from eqsat.formats.mlir.writer import matrix, quoted
from eqsat.formats.stablehlo.shardy import references
from eqsat.ir import Array, Axes, Mesh

_MOST_LISTED = 256  # devices


def replica_groups(attribute: Any, symbols: Any) -> Array:
    """A row of device ids for each group."""
    if isinstance(attribute, ir.DenseElementsAttr):
        return np.array(attribute)
    # jaxlib has no accessors for groups that are given as axes of a mesh.
    described, _, named = str(attribute).rpartition("axes = [")
    if symbol := re.search(r"mesh = @([\w.$-]+)", described):
        if symbol[1] not in symbols or "mesh" not in symbols[symbol[1]].attributes:
            raise EqsatError(f"a collective names @{symbol[1]}, which is no mesh")
        described = str(symbols[symbol[1]].attributes["mesh"])
    found = re.findall(r'"([^"]*)"(?:=|, size = )(\d+)', described)
    mesh, axes = Mesh(tuple((name, int(size)) for name, size in found)), Axes()
    for name, before, size in re.findall(r'name = "([^"]*)"(?:[^(>]*\((\d+)\)(\d+))?', named):
        part = mesh.sub_axis(name, int(before), int(size)) if size else mesh[name]
        if part is None:
            return np.full((1, 1), -1)
        axes += part
    ids = np.arange(mesh.size)
    if order := re.search(r"device_ids ?= ?(?:dense<)?(\[.*?\]|\"0x\w*\")", described):
        text = f"dense<{order[1]}> : tensor<{mesh.size}xi64>"
        ids = np.array(ir.Attribute.parse(text, attribute.context))
    return np.asarray(ids[axes.groups(mesh.size)])


def spell_groups(axes: Axes, mesh: Mesh) -> str:
    """A list of devices, which every version of StableHLO reads, unless that would be long."""
    if mesh.size <= _MOST_LISTED or not axes:
        return matrix(axes.groups(mesh.size), axes.size)
    sizes = (f"#stablehlo.mesh_axis<name = {quoted(name)}, size = {n}>" for name, n in mesh.shape)
    named = (
        f"#stablehlo.axis_ref<name = {name}{part and f', sub_axis_info = {part}'}>"
        for name, part in references(axes, mesh)
    )
    return (
        f"#stablehlo.replica_group_mesh_axes<mesh = #stablehlo.mesh<axes = [{', '.join(sizes)}]>,"
        f" axes = [{', '.join(named)}]>"
    )
