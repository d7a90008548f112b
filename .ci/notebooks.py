"""Execute notebooks, each in an empty folder. With --save, store their new outputs."""

import argparse
import tempfile

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("notebooks", nargs="+")
parser.add_argument("--save", action="store_true")
options = parser.parse_args()

for path in options.notebooks:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        local = Config(KernelManager={"transport": "ipc", "ip": f"{folder}/kernel"})  # no port
        client = NotebookClient(notebook, record_timing=False, coalesce_streams=True, config=local)
        client.execute(cwd=folder)
    if options.save:
        for output in (x for cell in notebook.cells for x in cell.get("outputs", ())):
            if len(output.get("data", ())) > 1:  # the fallback repr has addresses in it
                output.data.pop("text/plain", None)
        nbformat.write(notebook, path)
    print(path, "ok", flush=True)
