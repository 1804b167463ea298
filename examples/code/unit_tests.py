"""A reward for code: 1 if the row's unit tests pass.

WARNING: THIS IS NOT A SANDBOX. The model's code runs as you, with your files and your network, and
training rewards any trick that passes. Run it only in a container or a machine that you can lose.
"""

import re
import secrets
import subprocess
import sys
import tempfile

SECONDS = 3  # below grading.timeout, so that an endless loop is a wrong answer and not a timeout


def passes(reply, metadata):
    blocks = re.findall(r"```(?:python|py)?\n(.*?)```", reply, re.DOTALL)
    if not blocks:
        return False
    # The exit status would not do: code that calls exit(0) skips the tests.
    done = secrets.token_hex()
    program = f"{blocks[-1]}\n\n{metadata['tests']}\n\nprint('{done}')\n"
    with tempfile.TemporaryDirectory() as folder:
        try:
            result = subprocess.run(
                [sys.executable, "-I", "-"],
                input=program.encode(errors="replace"),
                capture_output=True,
                cwd=folder,
                timeout=SECONDS,
            )
        except subprocess.TimeoutExpired:
            return False
    return done.encode() in result.stdout
