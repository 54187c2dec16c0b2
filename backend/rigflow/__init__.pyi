from .editing.footsteps import Footstep
from .editing.root_path import RootPath
from .errors import RigFlowError
from .formats.amass import vertices
from .formats.clips import load, load_clips, save, save_clips
from .jobs.clean import clean
from .jobs.edit import edit_motion
from .jobs.fill import fill
from .jobs.fit import fit, fit_people
from .jobs.fix import fix_poses
from .jobs.footsteps import find_footsteps, save_footsteps
from .jobs.ground import align_to_ground
from .jobs.inspect import inspect
from .jobs.join import join_clips
from .jobs.lift import lift, lift_people
from .jobs.lock import lock_feet
from .jobs.loop import make_loop
from .jobs.pose import pose
from .jobs.reduce import reduce_keys
from .jobs.report import report
from .jobs.resample import resample_clip
from .jobs.retarget import retarget_motion
from .jobs.root_motion import convert_root_motion, measure_root_path, move_to_origin
from .jobs.sample import sample
from .jobs.trim import split_at_cuts, trim_calibration
from .motion.clip import Clip, Skeleton
from .motion.contacts import Contact
from .retargeting.files import prepare_target

__all__ = [
    "Clip",
    "Contact",
    "Footstep",
    "RigFlowError",
    "RootPath",
    "Skeleton",
    "align_to_ground",
    "clean",
    "convert_root_motion",
    "edit_motion",
    "fill",
    "find_footsteps",
    "fit",
    "fit_people",
    "fix_poses",
    "inspect",
    "join_clips",
    "lift",
    "lift_people",
    "load",
    "load_clips",
    "lock_feet",
    "make_loop",
    "measure_root_path",
    "move_to_origin",
    "pose",
    "prepare_target",
    "reduce_keys",
    "report",
    "resample_clip",
    "retarget_motion",
    "sample",
    "save",
    "save_clips",
    "save_footsteps",
    "split_at_cuts",
    "trim_calibration",
    "vertices",
]
