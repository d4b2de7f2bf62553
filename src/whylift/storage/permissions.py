"""Giving a new file the permissions of the file that it replaces."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

_ACL_ATTRIBUTE = "system.posix_acl_access"


def copy_permissions(source: Path, target: Path) -> None:
    """Copy the mode, and the group, owner and Linux ACL where allowed. Does nothing if `source` does not exist."""
    try:
        status = source.stat()
    except OSError:
        return
    mode = stat.S_IMODE(status.st_mode)
    if sys.platform != "win32":
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(target, owner, group)
        if target.stat().st_gid != status.st_gid:  # another group gets no more access than other users had
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if sys.platform == "linux":  # with an ACL, the mode's group bits are its mask, and alone would grant too much
        with suppress(OSError):
            os.removexattr(target, _ACL_ATTRIBUTE)
        with suppress(OSError):
            os.setxattr(target, _ACL_ATTRIBUTE, os.getxattr(source, _ACL_ATTRIBUTE))
    with suppress(OSError):  # some file systems have no modes
        target.chmod(mode)
