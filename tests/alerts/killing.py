"""A program that runs `cds watch`, and kills itself just before or after one of its steps."""

KILLED_AT = """
import importlib, os, signal, sys
module, name, when = sys.argv.pop(1).split(":")
owner = importlib.import_module(module)
*path, name = name.split(".")
for part in path:
    owner = getattr(owner, part)
step = getattr(owner, name)
def killing(*arguments, **options):
    if when == "after":
        step(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, killing)
from cds.cli import main
main()
"""
