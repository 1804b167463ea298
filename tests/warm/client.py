"""Stands in for `python ARGUMENTS`: a server forks that process, and this one ends as it ends."""

import json
import os
import signal
import socket
import sys
from pathlib import Path

SERVER_OF = {
    "fgrpo_cli": "command",
    "fgrpo.grading.worker": "grader",
    "fgrpo.episodes.worker": "grader",
    "fgrpo.jobs.run.rank": "model",
    "fgrpo.jobs.scheduler.worker": "model",
}


def main(folder, *arguments):
    at = next(i for i, word in enumerate(arguments) if word in SERVER_OF)
    flags, (module, *rest) = "".join(arguments[:at]), arguments[at:]
    loads_torch = "--model" in rest or ("--spec" in rest and rest[0] in ("train", "rollout"))
    # The listing's own descriptor is closed by the time of the check.
    files = [int(path.name) for path in list(Path("/dev/fd").iterdir()) if path.exists()]
    request = {"flags": flags, "argv": [module, *rest], "files": files, "env": dict(os.environ)}
    request |= {"cwd": str(Path.cwd()), "pid": os.getpid(), "leader": os.getsid(0) == os.getpid()}
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(f"{folder}/{'model' if loads_torch else SERVER_OF[module]}")
        socket.send_fds(server, [b" "], files)
        server.sendall(f"{json.dumps(request)}\n".encode())
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: server.send(bytes([number])))
        status = json.loads(server.recv(16))
    if status is None:
        os.execv(sys.executable, [sys.executable, *arguments])
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
