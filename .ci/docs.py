"""Run the ``console`` and ``python`` blocks of Markdown pages: ``docs.py PAGE...``.

Each page runs from top to bottom in a fresh copy of the repository, and its Python blocks share a
namespace. In a console block, ``$ `` starts a command. One that fails must print the first line
that the page shows under it.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
HERE_DOCUMENT = r".*<<\s*'?(?P<end>\w+)'?.*\n(?:.*\n)*?(?P=end)"
COMMAND = re.compile(rf"^\$ ({HERE_DOCUMENT}|(?:.*\\\n)*.*)\n((?!\$ ).*)?", re.MULTILINE)


def run_commands(block, place):
    for command, _, shown in COMMAND.findall(block):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        output = done.stdout + done.stderr
        if done.returncode and not (shown.strip() and shown.strip() in output):
            sys.exit(f"{place}: `{command}` exited with {done.returncode}:\n{output}")


def run_page(page):
    text, namespace = page.read_text(), {"__name__": "__main__"}
    sys.path.insert(0, str(Path.cwd()))
    for fence in FENCE.finditer(text):
        line, block = text.count("\n", 0, fence.start(3)), textwrap.dedent(fence[3])
        if fence[2] == "console":
            run_commands(block, f"{page}:{line}")
        elif fence[2] == "python":  # padded, so that a traceback has the page's line numbers
            exec(compile("\n" * line + block, page, "exec"), namespace)


def passes(page):
    with tempfile.TemporaryDirectory() as folder:
        ignored = shutil.ignore_patterns(".*", "__pycache__")
        copy = shutil.copytree(ROOT, Path(folder, "eqsat"), symlinks=True, ignore=ignored)
        command = [sys.executable, "-P", __file__, "--here", Path(page).resolve()]
        environment = os.environ | {"MPLBACKEND": "agg"}
        done = subprocess.run(command, cwd=copy, env=environment, stdout=subprocess.DEVNULL)
    print(page, "FAILED" if done.returncode else "ok", flush=True)
    return not done.returncode


if __name__ == "__main__":
    if sys.argv[1] == "--here":
        run_page(Path(sys.argv[2]))
    else:
        sys.exit(False in [passes(page) for page in sys.argv[1:]])
