"""Says where in a user's own code something happened."""

import sysconfig
import traceback
from pathlib import Path
from types import FrameType

import netsim

_NOT_THE_USERS = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), *netsim.__path__, "<")


def is_users(file: str) -> bool:
    """Tell whether a file is neither Python's, nor an installed library's, nor netsim's."""
    return not file.startswith(_NOT_THE_USERS)


def line_in(frames: traceback.StackSummary) -> str:
    """Describe the innermost of the user's lines, or failing that the innermost outside PyTorch and netsim."""
    outside = [
        each for each in frames if "/torch/" not in each.filename and not each.filename.startswith(_NOT_THE_USERS[-2:])
    ]
    frame = next((each for each in reversed(frames) if is_users(each.filename)), outside[-1] if outside else None)
    if frame is None:
        return "its start"
    return f"{Path(frame.filename).name}, line {frame.lineno} (`{frame.line or ''!s:.100}`)"


def line_at(frame: FrameType | None) -> str:
    """Describe the line that a frame is running, or that called it."""
    return line_in(traceback.extract_stack(frame))
