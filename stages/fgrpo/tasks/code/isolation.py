"""What a program may reach. Landlock or bubblewrap guards the files, and seccomp all the rest."""

import errno
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib import import_module, metadata
from pathlib import Path
from tempfile import TemporaryFile

from packaging.requirements import Requirement

from fgrpo.errors import InputError

PYTHON = str(Path(sys.executable).resolve())
LIBRARIES = Path(sys.base_prefix, "lib")
_STANDARD = Path(sysconfig.get_path("stdlib"))
_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/dev/urandom")
_CONFINE = """import os, sys, sandlock
(scratch, *readable), command = sys.argv[1 : (end := sys.argv.index("--"))], sys.argv[end + 1 :]
sandlock.confine(sandlock.Sandbox(fs_readable=readable, fs_writable=[scratch, os.devnull]))
os.execv(command[0], command)"""
# Nothing here makes a process, a socket or a folder, sends a signal, or changes who may use a file.
_SYSTEM_CALLS = """
    read readv pread64 write writev pwrite64 lseek open openat close dup dup2 dup3 ftruncate fsync
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64
    getcwd unlink unlinkat rename renameat renameat2 poll ppoll select pselect6
    brk mmap munmap mremap mprotect madvise futex set_robust_list rseq sched_yield sched_getaffinity
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall alarm setitimer pause
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage getrlimit
    getpid gettid getuid geteuid getgid getegid getrandom uname sysinfo exit exit_group
"""
_CLONE_THREAD, _F_SETFL, _F_DUPFD_CLOEXEC = 0x10000, 4, 1030


def importable(packages: Iterable[str]) -> dict[str, Path]:
    """By name, the top-level files of the standard library, the packages and what those need."""
    found = {path.name: path for path in _STANDARD.iterdir() if not path.match("*-packages")}
    due, seen = list(packages), set()
    while due:
        try:
            package = metadata.distribution(name := due.pop())
        except metadata.PackageNotFoundError:
            raise InputError(f"Programs are to have {name}. Run: pip install {name}") from None
        if package.name not in seen:
            seen.add(package.name)
            tops = {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}
            found |= {top: Path(str(package.locate_file(top))) for top in tops}
            needs = map(Requirement, package.requires or ())
            due += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return found | {"_sandbox": Path(__file__).with_name("inside")}


def confining(kind: str, scratch: Path, own: Iterable[Path]) -> list[str]:
    """What goes before a command, so that it reads only Python and `own`, and writes `scratch`."""
    if kind == "none":
        return []
    roots = [Path(p) for p in (*_SYSTEM, LIBRARIES, _STANDARD, PYTHON) if Path(p).exists()]
    hidden = [found for root in roots for found in root.glob("python*/*-packages")]
    hidden += _STANDARD.glob("*-packages")
    own = [path for path in own if path.parent != _STANDARD]
    if kind == "landlock":
        real = {path.resolve() for path in hidden}
        readable = {str(p) for root in roots for p in _without(root.resolve(), real)}
        paths = [str(scratch), *readable, *map(str, own)]
        return [sys.executable, "-I", "-c", _CONFINE, *paths, "--"]
    if not (program := shutil.which("bwrap")):
        raise OSError("bwrap is not installed")
    command = [program, "--unshare-user", "--unshare-net", "--unshare-ipc", "--cap-drop", "ALL"]
    command += [word for root in roots for word in ("--ro-bind", str(root), str(root))]
    command += [word for path in hidden for word in ("--tmpfs", str(path))]
    command += [word for path in own for word in ("--ro-bind", str(path), str(path))]
    command += ["--bind", str(scratch), str(scratch), "--chdir", str(scratch)]
    command += [w for path in ("/dev/null", "/dev/urandom") for w in ("--dev-bind", path, path)]
    return command + [word for path in (*hidden, "/") for word in ("--remount-ro", str(path))]


def _without(path: Path, hidden: set[Path]) -> Iterator[Path]:
    """Landlock can only allow, so a folder that holds a hidden one is allowed piece by piece."""
    if not any(path in one.parents for one in hidden):
        yield from {path} - hidden
        return
    for part in path.iterdir():
        if not part.is_symlink():
            yield from _without(part, hidden)


def system_call_filter() -> bytes:
    """The allowed system calls, compiled by libseccomp."""
    try:
        seccomp = import_module("pyseccomp")
    except (ImportError, RuntimeError):
        raise OSError("libseccomp was not found") from None
    rules, allow, argument = (
        seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM)),
        seccomp.ALLOW,
        seccomp.Arg,
    )
    for name in _SYSTEM_CALLS.split():
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) != -1:
            rules.add_rule(allow, name)
    rules.add_rule(allow, "clone", argument(0, seccomp.MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD))
    rules.add_rule(allow, "fcntl", argument(1, seccomp.LE, _F_SETFL))
    rules.add_rule(allow, "fcntl", argument(1, seccomp.EQ, _F_DUPFD_CLOEXEC))
    # Contest programs raise their limits as a habit. That succeeds, and changes nothing.
    rules.add_rule(allow, "prlimit64", argument(2, seccomp.EQ, 0))
    rules.add_rule(seccomp.ERRNO(0), "prlimit64", argument(2, seccomp.NE, 0))
    # On these errors, the C library and Python take a way that is allowed.
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    rules.add_rule(seccomp.ERRNO(errno.ENOTTY), "ioctl")
    with TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
