"""python -m rigflow, which is how the add-on and torchrun start it."""

from rigflow.cli.app import main

main()
