"""The operators that install, repair and remove the backend."""

import bpy

from ..backend import installer
from ..backend.process import BACKEND
from ..steps import JobError, Steps, run_steps
from .feedback import report_error, tag_redraw
from .job import Job


class _Installation:
    """Installing takes minutes, so it runs on a timer and does not block the interface."""

    job: Job | None = None
    error = ""

    def cancel(self) -> None:
        if self.job:
            self.job.cancel()
        self.job = None


INSTALLATION = _Installation()


def _advance_installation() -> float | None:
    try:
        if INSTALLATION.job:
            INSTALLATION.job.advance(0)
            return 0.1
    except StopIteration:
        INSTALLATION.cancel()
    except JobError as error:
        INSTALLATION.cancel()
        INSTALLATION.error = str(error)
    finally:
        tag_redraw()
    return None


def _replace_backend(video: bool) -> Steps[None]:
    INSTALLATION.error = ""
    BACKEND.stop()
    yield from installer.install_backend(video)
    BACKEND.stop()  # a process that started during the installation runs the old version


class _InstallerOperator(bpy.types.Operator):
    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return INSTALLATION.job is None


class InstallBackend(_InstallerOperator):
    """Download PyTorch, and install the backend in the add-on's own directory. Nothing else is changed"""

    bl_idname = "rigflow.install_backend"
    bl_label = "Install Backend"

    video: bpy.props.BoolProperty(
        name="Also for Video", description="Add MediaPipe, which detects people in videos and images"
    )

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if bpy.app.background:
            return self.execute(context)
        self.video, self._torch_build = installer.has_video_extra(), installer.detect_torch_build()
        return context.window_manager.invoke_props_dialog(self, width=420, confirm_text="Download and Install")

    def draw(self, context: bpy.types.Context) -> None:
        size = "3 GB, for your NVIDIA GPU," if self._torch_build == "cuda" else "300 MB"
        self.layout.label(text=f"This downloads about {size} from PyPI and pytorch.org.")
        self.layout.label(text="It goes into the add-on's own directory, and Remove deletes it.")
        self.layout.prop(self, "video")

    def execute(self, context: bpy.types.Context) -> set[str]:
        steps = _replace_backend(self.video)
        if self.options.is_invoke and not bpy.app.background:
            INSTALLATION.job = Job(steps)
            bpy.app.timers.register(_advance_installation, persistent=True)
            return {"FINISHED"}
        try:
            run_steps(steps)
        except JobError as error:
            return report_error(self, error)
        return {"FINISHED"}


class CancelInstall(bpy.types.Operator):
    """Stop installing, and keep any previous installation"""

    bl_idname = "rigflow.cancel_install"
    bl_label = "Cancel"

    def execute(self, context: bpy.types.Context) -> set[str]:
        INSTALLATION.cancel()
        return {"FINISHED"}


class RemoveBackend(_InstallerOperator):
    """Delete the backend that the add-on installed"""

    bl_idname = "rigflow.remove_backend"
    bl_label = "Remove"

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        return context.window_manager.invoke_confirm(self, event)

    def execute(self, context: bpy.types.Context) -> set[str]:
        BACKEND.stop()
        try:
            installer.remove_backend()
        except OSError as error:
            return report_error(self, f"the backend cannot be removed ({error.strerror}); close other Blenders")
        return {"FINISHED"}
