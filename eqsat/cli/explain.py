"""Say what was wasteful and by which rewrites it goes, or find the rewrites from IN to OTHER."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import eqsat
from eqsat.cli import files, outputs, pricing, searching
from eqsat.errors import EqsatError
from eqsat.garbage import without_cycle_collection

if TYPE_CHECKING:
    from eqsat.api.result import Result

EXAMPLE = "eqsat explain step.mlir --html report.html"
_NONE = "no sequence of rewrites was found. The programs may still be equal: try eqsat check."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="a program; - for standard input")
    parser.add_argument("other", metavar="OTHER", nargs="?", help="exits 1 if it is not reached")
    parser.add_argument("--json", action="store_true", help="report as one JSON object")
    outputs.add_option(parser, "--html", help="also write a report with pictures")
    parser.add_argument("--top", type=int, metavar="K", help="list the K best programs that differ")
    parser.add_argument("--ablation", action="store_true", help="what each family of rules earns")
    exports = parser.add_argument_group("exports")
    outputs.add_option(exports, "--dot", help="the result, for Graphviz")
    outputs.add_option(exports, "--egraph-dot", help="the e-graph, for Graphviz")
    outputs.add_option(exports, "--egglog", help="a program that builds the e-graph")
    files.add_reading_options(parser)
    pricing.add_model_options(parser)
    searching.add_result_options(parser)
    searching.add_search_options(parser)


def run(options: argparse.Namespace) -> int:
    arguments = searching.search_arguments(options)
    paths = [path for path in (options.input, options.other) if path]
    programs = [files.read_for_search(path, options) for path in paths]
    if not options.other:
        arguments |= searching.result_arguments(options)
    elif options.top or options.ablation or options.memory_limit or options.search == "greedy":
        raise EqsatError("--top, --ablation, --memory-limit and --search need a single program")
    with searching.progress() as progress, without_cycle_collection():
        result = eqsat.explain(*programs, **arguments, progress=progress)
        if result is None:
            exports = {}
            report = (
                json.dumps({"found": False, "findings": [], "steps": []}) if options.json else _NONE
            )
        else:
            report = _report(result, options)
            exports = _exports(result, options)
    outputs.deliver(options, exports, report)
    return 1 if result is None else 0


def _report(result: "Result", options: argparse.Namespace) -> str:
    from eqsat.report import explanation

    best = None if options.top is None else result.top(options.top)
    costs = result.ablation() if options.ablation else None
    if not options.json:
        more = [best and explanation.ranking(best), costs and explanation.earnings(result, costs)]
        return "\n\n".join([result.explanation(), *(x for x in more if isinstance(x, str))])
    figures = explanation.as_dict(result.derivation) | ({"found": True} if options.other else {})
    if best:
        figures["top"] = [
            cost.as_dict() | {"communication": explanation.sent(x), "program": str(x)}
            for x, cost in best
        ]
    if costs:
        figures["ablation"] = {family: cost and cost.as_dict() for family, cost in costs.items()}
    return json.dumps(figures, indent=2)


def _exports(result: "Result", options: argparse.Namespace) -> dict[str, str]:
    exports: list[tuple[str | None, Callable[[], str]]] = [
        (options.html, lambda: result.html(Path(options.input).name)),
        (options.dot, lambda: eqsat.dot(eqsat.graph(result.program))),
        (options.egraph_dot, lambda: eqsat.dot(result.egraph())),
        (options.egglog, result.egglog),
    ]
    return {path: make() for path, make in exports if path}
