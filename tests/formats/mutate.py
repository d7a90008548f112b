"""Damages programs at random. Each mutant must give a result, or an error that names its file.

python tests/formats/mutate.py COUNT FILE...
"""

import faulthandler
import random
import re
import sys
import traceback
from collections import Counter
from pathlib import Path

import eqsat
from eqsat.formats.detect import read

TOKEN = re.compile(r"\d+|[A-Za-z_][\w.-]*|\S")
NUMBERS = ("0", "1", "2", "3", "7", "8", "16", "-1", "4096", "99999999999", str(1 << 64), "?")


def mutant(text, seed):
    """Most edits swap a token for another of its kind, so that many mutants get past the parser."""
    rng = random.Random(seed)
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        tokens, lines = list(TOKEN.finditer(text)), text.split("\n")
        if not tokens:
            break
        token, line = rng.choice(tokens), rng.randrange(len(lines))
        kind = rng.choices(("swap", "number", "drop", "lines", "cut"), (8, 6, 2, 3, 1))[0]
        if kind == "lines":
            lines[line : line + 1] = rng.choices(lines, k=rng.randrange(2)) + [lines[line]] * (
                rng.randrange(2)
            )
            text = "\n".join(lines)
        elif kind == "cut":
            text = text[: token.start()]
        else:
            if kind == "number":
                token = rng.choice([t for t in tokens if t[0].isdigit()] or tokens)
            before = text[token.start() - 1]
            alike = [
                t[0] for t in tokens if text[t.start() - 1] == before and _kind(t) == _kind(token)
            ]
            new = {"swap": rng.choice(alike), "number": rng.choice(NUMBERS), "drop": ""}[kind]
            text = text[: token.start()] + new + text[token.end() :]
    return text


def _kind(token):
    return token[0].isdigit(), token[0][0].isalpha(), token[0].rpartition(".")[0]


def outcome(text):
    """What became of a text. Raises whatever a user should never see."""
    try:
        program = read(text, "mutant", {})
    except eqsat.EqsatError as problem:
        assert str(problem).startswith("mutant:"), problem
        assert len(str(problem)) < 1000, problem
        return "error at a line" if re.match(r"mutant:\d", str(problem)) else "error in the file"
    result = eqsat.optimize(program, effort=0.1)
    read(str(result.program), "output", {})
    return "result"


def main(count, *files):
    texts, outcomes = [Path(file).read_text() for file in files], Counter()
    first, _, last = count.rpartition(":")
    for seed in range(int(first or 0), int(last)):
        faulthandler.dump_traceback_later(120, exit=True)
        print(f"seed {seed}: {files[seed % len(files)]}", file=sys.stderr)
        try:
            outcomes[outcome(mutant(texts[seed % len(texts)], seed))] += 1
        except Exception:
            outcomes["FAULT"] += 1
            print(
                f"seed {seed}: {files[seed % len(files)]}\n{traceback.format_exc(-3)}", flush=True
            )
    print(dict(outcomes))
    return bool(outcomes["FAULT"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
