"""The rigflow program. Commands import PyTorch only when they run, so that --help is fast."""

import gc
import logging
import sys

from typer import Typer

from rigflow.cli.addon import addon
from rigflow.cli.clean import clean
from rigflow.cli.console import MessageHandler, print_message
from rigflow.cli.convert import convert, reduce
from rigflow.cli.demo import demo
from rigflow.cli.doctor import doctor
from rigflow.cli.edit import edit
from rigflow.cli.editing import footsteps, loop, resample
from rigflow.cli.fill import fill
from rigflow.cli.ground import ground
from rigflow.cli.inspect import inspect
from rigflow.cli.join import join, split
from rigflow.cli.points import fit, lift
from rigflow.cli.pose import pose
from rigflow.cli.retarget import retarget
from rigflow.cli.root import root
from rigflow.cli.sample import sample
from rigflow.cli.serve import serve
from rigflow.cli.train import train
from rigflow.errors import RigFlowError
from rigflow_protocol.messages import ProtocolError

app = Typer(
    help="Clean motion capture with a learned model of human movement.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    *(demo, clean, fill, pose, edit, ground, retarget, lift, fit),
    *(loop, join, root, resample, split, footsteps, convert, reduce),
    *(inspect, sample, train, addon, serve, doctor),
):
    app.command()(command)


@app.callback()
def _configure_logging() -> None:
    logger = logging.getLogger("rigflow")
    logger.setLevel(logging.INFO)
    logger.handlers = [MessageHandler()]


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # bone names may be in any script
    gc.set_threshold(200_000)  # PyTorch creates that many long-lived objects; scanning them takes 0.1 s
    try:
        app()
    except (RigFlowError, ProtocolError, OSError) as error:
        print_message(f"rigflow: {error}.")
        sys.exit(1)
    finally:
        if "triton" not in sys.modules:  # training imports it, and it reports frozen objects as leaks at exit
            gc.freeze()  # skip the scan at interpreter exit, which takes as long again
