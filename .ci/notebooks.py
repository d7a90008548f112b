"""Execute notebooks, each in an empty folder. With --save, store their new outputs."""

import argparse
import tempfile

import nbformat
from nbclient import NotebookClient

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("notebooks", nargs="+")
parser.add_argument("--save", action="store_true")
options = parser.parse_args()

for path in options.notebooks:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, record_timing=False, coalesce_streams=True)
        client.execute(cwd=folder)
    if options.save:
        nbformat.write(notebook, path)
    print(path, "ok", flush=True)
