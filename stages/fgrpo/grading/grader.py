"""Verdicts for responses, the same in preparing, training and evaluation."""

import hashlib
import json
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Self

from fgrpo.config.grading import GraderSettings, Shaping
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, JobError
from fgrpo.grading.pool import GradeRequest, Pool, Reply
from fgrpo.grading.verdict import Attempt, Verdict
from fgrpo.tasks.registry import TASKS
from fgrpo.tasks.thinking import Thinking, reply_of

REMEMBERED = 100_000
_TRIES = 2
_ENOUGH_FAILURES = 10
_MAX_TIMEOUT_RATE = 0.5


class Grader:
    """A context manager, because it owns worker processes."""

    def __init__(
        self,
        settings: GraderSettings | None,
        runtime: Runtime,
        root: Path,
        grade_cut_off: bool = False,
        shaping: Mapping[str, Shaping] | None = None,
    ) -> None:
        self.shaping = shaping or {}
        self.settings = settings or GraderSettings()
        self._pool = Pool(self.settings, root, runtime.grading_workers)
        self._grade_cut_off, self._max_error_rate = grade_cut_off, runtime.max_error_rate
        self._known: dict[Hashable, Reply] = {}
        self._statuses: Counter[str] = Counter()
        self.first_error: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def load(self, tasks: Iterable[str]) -> None:
        """Finds a broken reward function or a missing extra before any costly work."""
        for task in sorted(set(tasks)):
            if TASKS[task].make_checker:
                self._pool.load(task)
        for entry in self.shaping.values():
            self._pool.load(entry.reward)

    def grade(self, attempts: Sequence[Attempt]) -> list[Verdict]:
        """Equal attempts pass through Python once."""
        copies = Counter(attempts)
        verdicts: dict[Attempt, Verdict] = {}
        due: dict[Attempt, GradeRequest] = {}
        wrong, right = self.settings.reward_range
        for a in copies:
            task = TASKS[a.task]
            if not a.stopped and not self._grade_cut_off:
                verdicts[a] = Verdict(wrong, False)
                continue
            said = a.response
            if not task.reads_all(self.settings):
                said = task.narrow(reply_of(said, a.thinking), a.question)
            if task.make_checker:
                due[a] = (a.task, a.answer, a.metadata, said, _context(a.question, a.thinking))
            else:
                verdicts[a] = Verdict(right if said == a.answer else wrong, said == a.answer, said)
        verdicts |= {a: self._verdict(reply) for a, reply in self._ask(due).items()}
        if self.shaping:
            self._shape(verdicts)
        for a in verdicts if self.shaping else due:
            self._statuses[verdicts[a].status] += copies[a]
        return list(map(verdicts.__getitem__, attempts))

    def _shape(self, verdicts: dict[Attempt, Verdict]) -> None:
        """Also of cut-off responses, which would otherwise escape a penalty. A failure gives 0."""
        known = {a: _known_to_shaping(a) for a in verdicts}
        for entry in self.shaping.values():
            requests = {
                a: (entry.reward, a.answer, known[a], a.response, _context("", a.thinking))
                for a in verdicts
            }
            for a, reply in self._ask(requests).items():
                so_far = verdicts[a]
                verdicts[a] = so_far._replace(
                    shaping=(*so_far.shaping, float(reply.get("score", 0))),
                    status=so_far.status if "score" in reply else self._verdict(reply).status,
                )

    def _ask(self, requests: dict[Attempt, GradeRequest]) -> dict[Attempt, Reply]:
        """A score is remembered. A timeout or an error is tried again, now and when it recurs."""
        keys = {a: _key(request) for a, request in requests.items()}
        replies = {key: self._known[key] for key in keys.values() if key in self._known}
        due = {key: a for a, key in keys.items() if key not in replies}
        for _ in range(_TRIES):
            answered = self._pool.judge([requests[a] for a in due.values()])
            for key, reply in zip(list(due), answered, strict=False):
                if "refusal" in reply:
                    raise InputError(f"Problem {due[key].problem_id}: {reply['refusal']}")
                replies[key] = reply
                if "score" in reply:
                    self._known[key] = reply
                    del due[key]
        for key, a in due.items():
            if "error" in replies[key] and not self.first_error:
                self.first_error = f"problem {a.problem_id}: {replies[key]['error']}"
        if (excess := len(self._known) - REMEMBERED) > 0:
            self._known = dict(islice(self._known.items(), excess + REMEMBERED // 2, None))
        return {a: replies[key] for a, key in keys.items()}

    def require_health(self, finished: bool) -> None:
        """Fails the job if so many responses got no real verdict that its results would mislead."""
        total = self._statuses.total()
        errors, timeouts = self._statuses["error"], self._statuses["timeout"]
        # Early on, one repeated answer can be a large share.
        if not finished and total < 20 * _ENOUGH_FAILURES and errors < total:
            return
        enough = min(total, _ENOUGH_FAILURES) if finished else _ENOUGH_FAILURES
        if errors >= enough and errors > self._max_error_rate * total:
            raise JobError(
                f"The grader failed on {errors:,} of {total:,} responses, first on "
                f"{self.first_error}. Mend that, or raise runtime.max_error_rate."
            )
        if timeouts >= _ENOUGH_FAILURES and timeouts > _MAX_TIMEOUT_RATE * total:
            raise JobError(
                f"The grader timed out on {timeouts:,} of {total:,} responses. "
                "Raise grading.timeout."
            )

    def _verdict(self, reply: Reply) -> Verdict:
        wrong, right = self.settings.reward_range
        if "score" not in reply:
            return Verdict(
                wrong, False, reply.get("error"), "error" if "error" in reply else "timeout"
            )
        score = reply["score"]
        reward = (right if score else wrong) if isinstance(score, bool) else score
        needed = right if self.settings.threshold is None else self.settings.threshold
        correct = reward >= needed if reply["correct"] is None else reply["correct"]
        return Verdict(reward, correct, reply["extracted"])


@lru_cache(maxsize=1024)
def _context(question: str, thinking: Thinking) -> str:
    return json.dumps([question, thinking])


def _known_to_shaping(a: Attempt) -> str:
    """A custom task keeps its whole row; the others, what their checker needs."""
    metadata = json.loads(a.metadata)
    row = metadata.get("row", metadata)
    return json.dumps({"prompt": json.loads(a.prompt), "row": row, "token_ids": a.token_ids})


def _key(request: GradeRequest) -> Hashable:
    """Long texts are remembered by their hash, which bounds the memory."""
    if sum(map(len, request)) <= 256:
        return request
    return hashlib.blake2b(json.dumps(request).encode(), digest_size=16).digest()
