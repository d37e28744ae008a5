"""The script with which the isolated process starts, and gives up its rights on Linux.

Landlock binds only the thread that asks and the threads that it starts, and importing NumPy starts some. So this file
runs before the package is imported, and imports nothing of it at the top.
"""

import contextlib
import errno
import fcntl
import functools
import importlib.util
import json
import os
import signal
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

MARKER = "--fl-client-isolated"
"""The first argument, by which a frozen app knows that it was started to be the child."""

_SYSTEM_FILES = """
    /lib /lib64 /usr/lib /usr/lib64 /usr/local/lib /nix/store /etc/ld.so.cache
    /sys/devices/system/cpu /proc/cpuinfo /dev/urandom
"""
_OWN_STATUS = [Path("/proc/self", name) for name in ("cmdline", "maps", "statm")]
_HARMLESS_CALLS = """
    read readv pread64 write writev lseek close dup dup2 dup3 pipe2 poll ppoll select pselect6
    recvfrom recvmsg sendto sendmsg
    stat lstat fstat newfstatat statx fstatfs access faccessat faccessat2 readlink readlinkat getdents64 getcwd
    brk mmap munmap mremap mprotect madvise mbind membarrier
    futex set_robust_list rseq sched_yield sched_getaffinity sched_getparam sched_getscheduler getcpu exit exit_group
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall
    nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    getpid gettid getuid geteuid getgid getegid getrlimit getrusage getrandom sysinfo uname
"""
_CLONE_THREAD = 0x10000
_FLAGS_THAT_CHANGE_A_FILE = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC


def main() -> None:
    settings = json.loads(sys.argv[2])
    sys.path[:] = settings["path"]
    # Found beforehand, since the folder around the package may be closed to us afterwards.
    package = importlib.util.find_spec("fl_client")
    assert package is not None
    assert package.loader is not None
    seccomp, has_closed_files = None, False
    if sys.platform == "linux":
        _die_with_the_host()
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # if the device runs out, we go before the host
        with contextlib.suppress(ImportError, RuntimeError):  # the system has no libseccomp
            seccomp = importlib.import_module("pyseccomp")
        has_closed_files = _close_files(Path(package.origin or "").parent, settings["inputs"])
    sys.modules["fl_client"] = importlib.util.module_from_spec(package)
    package.loader.exec_module(sys.modules["fl_client"])
    from fl_client.engines.isolation import child

    child.main(settings["channel"], functools.partial(_seal, seccomp, has_closed_files))


def _die_with_the_host() -> None:
    """The host never writes to our stdin, so the only event there is its end. This signal reaches a paused process."""
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)


def _close_files(package: Path, inputs: Sequence[str]) -> bool:
    """Leaves only the libraries and the inputs open to reading, and nothing to writing. Returns whether that worked."""
    try:
        from py_landlock import AccessFs, Landlock, LandlockError
    except ImportError:
        return False
    try:
        rules = Landlock(strict=False)
        for path in filter(Path.exists, [*map(Path, inputs), *_OWN_STATUS, *_libraries(package)]):
            rules.add_path_rule(path, access=AccessFs.READ_FILE)
            if path.is_dir():
                rules.add_path_rule(path, access=AccessFs.READ_DIR)
        for folder in map(Path, sys.path):
            if str(folder) not in _site_folders() and any(folder.glob("*.dist-info")):
                rules.add_path_rule(folder, access=AccessFs.READ_DIR)
                rules.add_path_rule(*filter(Path.exists, _installed_in(folder)), access=AccessFs.READ_FILE)
        for path in _OWN_STATUS:
            os.open(path, os.O_PATH)  # a rule holds for an inode, which /proc would forget if nothing held it
        is_only_thread = len(list(Path("/proc/self/task").iterdir())) == 1
        rules.apply()
    except (LandlockError, OSError):  # the kernel has no Landlock
        return False
    return is_only_thread


def _libraries(package: Path) -> Iterator[Path]:
    yield from map(Path, _SYSTEM_FILES.split())
    if bundle := getattr(sys, "_MEIPASS", None):  # PyInstaller keeps the modules there and in the executable
        yield from (Path(bundle), Path(sys.executable))
        return
    yield package
    yield from map(Path, _site_folders())
    # A rule does not follow links, of which Bazel and uv can make a whole installation.
    yield from filter(Path.is_symlink, package.rglob("*"))
    for folder in map(Path, sys.path):
        yield from (x.resolve().parents[1] for x in folder.glob("*.dist-info/METADATA") if x.is_symlink())
    yield from (Path(sysconfig.get_path("stdlib")), Path(sys.base_exec_prefix, sys.platlibdir))
    for entry in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        yield from Path(entry).glob("*.so*")


def _site_folders() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages()]


def _installed_in(folder: Path) -> Iterator[Path]:
    """What pip has put into a folder that may hold the app and its data too, as with `--target`."""
    for record in folder.glob("*.dist-info/RECORD"):
        names = {line.partition(",")[0].partition("/")[0] for line in record.read_text().splitlines()}
        yield from (folder / name for name in names - {"", ".", ".."})


def _seal(seccomp: Any, has_closed_files: bool) -> list[str]:
    """Leaves all threads only the system calls that computing takes. Returns the protections that are then in force."""
    if seccomp is None:
        return []
    allow, argument = seccomp.ALLOW, seccomp.Arg
    commands = (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_DUPFD_CLOEXEC)
    rules = [
        *((allow, name) for name in _HARMLESS_CALLS.split()),
        (allow, "open", argument(1, seccomp.MASKED_EQ, _FLAGS_THAT_CHANGE_A_FILE, 0)),
        (allow, "openat", argument(2, seccomp.MASKED_EQ, _FLAGS_THAT_CHANGE_A_FILE, 0)),
        *((allow, "fcntl", argument(1, seccomp.EQ, command)) for command in commands),
        (allow, "clone", argument(0, seccomp.MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD)),
        (allow, "tgkill", argument(0, seccomp.EQ, os.getpid())),
        (allow, "prlimit64", argument(0, seccomp.EQ, 0), argument(2, seccomp.EQ, 0)),  # only to read our own
        # A filter cannot see clone3's flags. On these two errors, libraries turn to calls that are allowed.
        (seccomp.ERRNO(errno.ENOSYS), "clone3"),
        (seccomp.ERRNO(errno.ENOTTY), "ioctl"),
    ]
    try:
        calls = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
        calls.set_attr(seccomp.Attr.CTL_TSYNC, 1)
        for action, name, *arguments in rules:
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:  # else this architecture has no such call
                calls.add_rule(action, name, *arguments)
        calls.load()
    except OSError:  # the kernel has no seccomp filters
        return []
    # Landlock alone would leave a file's mode, owner and times open to change.
    return ["files", "network", "processes"] if has_closed_files else ["network", "processes"]


if __name__ == "__main__":
    main()
