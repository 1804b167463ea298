"""Verdicts for responses, the same in preparing, training and evaluation."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, lru_cache
from itertools import count, islice
from pathlib import Path
from time import sleep
from typing import Any, Self

from fgrpo.config.grading import GraderSettings, Shaping
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, JobError
from fgrpo.formats.problems import ENVIRONMENT, Problem
from fgrpo.formats.transcripts import Transcript
from fgrpo.grading.pool import GradingPool, Item, Reply, Request, Traits
from fgrpo.grading.verdict import Attempt, Verdict
from fgrpo.tasks.registry import TASKS
from fgrpo.tasks.thinking import Thinking, reply_of

BLOCK = 8
"""In evaluation, a reward that takes groups gets a problem's samples 0 to 7, 8 to 15, and so on."""
_REMEMBERED = 100_000
_ASYNC_CALLS, _JUDGE_RETRIES = 64, 4
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60
_ENOUGH_FAILURES = 10
_TRIAL_ROWS = 3
_TRIAL_RESPONSES = ("{}", r"So it is \boxed{{{}}}.", "<think>Hm.</think><answer>{}</answer>", "1")


def blocks(problems: Iterable[Hashable]) -> list[Hashable]:
    """Given each sample's problem, the block of `BLOCK` samples that it falls in."""
    numbers: dict[Hashable, count[int]] = defaultdict(count)
    return [(problem, next(numbers[problem]) // BLOCK) for problem in problems]


class Grader:
    """Grades attempts in worker processes, which end with its `with` block."""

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
        self._pool = GradingPool(self.settings, root, runtime.grading_workers)
        self._grade_cut_off, self._max_error_rate = grade_cut_off, runtime.max_error_rate
        self._concurrency, self._retries = runtime.grading_concurrency, runtime.grading_retries
        self._known: dict[Hashable, Reply] = {}
        self._answering: set[str] = set()
        self._statuses: Counter[str] = Counter()
        self.first_error: str | None = None
        self.runtime, self.root, self.closing = runtime, root, ExitStack()
        """An environment's processes are entered in `closing`, and so end with the grader's."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()
        self.closing.close()

    @property
    def takes_groups(self) -> bool:
        """Whether a user's function compares responses, so that a group must be graded whole."""
        return bool(self._group_takers)

    @cached_property
    def _group_takers(self) -> set[str]:
        return {name for name, traits in self._traits.items() if traits.takes_groups}

    @cached_property
    def _traits(self) -> dict[str, Traits]:
        return {name: self._pool.load(name) for name in self._user_functions()}

    def _user_functions(self) -> dict[str, str]:
        """Each one's `file.py:name`, by the name that the pool knows it under."""
        shaping = {entry.reward: entry.reward for entry in self.shaping.values()}
        return {"custom": self.settings.reward} | shaping if self.settings.reward else shaping

    def load(self, tasks: Iterable[str]) -> None:
        """Finds a reward that does not load, or a missing extra, before any costly work."""
        checked = sorted(task for task in set(tasks) if TASKS[task].make_checker)
        for name in (*checked, *self._user_functions()):
            self._pool.load(name)

    def try_out(self, problems: Sequence[Problem]) -> None:
        """Calls the user's functions on a few rows, and refuses one that fails every time.

        The responses are made up, so a function may well fail on some of them. They have one
        turn, so problems with more are left out.
        """
        for name, reference in self._user_functions().items():
            rows = (p for p in problems if not p.setup and (name != "custom" or p.task == name))
            requests: list[Request] = []
            for problem in islice(rows, _TRIAL_ROWS):
                a = Attempt.of(problem)._replace(prompt=json.dumps(problem.prompt), token_ids=(0,))
                made_up = (a.answered(form.format(a.answer)) for form in _TRIAL_RESPONSES)
                items = tuple(_item(name, one, one.response) for one in made_up)
                requests += [items] if name in self._group_takers else [(one,) for one in items]
            causes = []
            for request in requests:
                reply = self._pool.judge([request])[0]
                if not (cause := reply.get("error") or reply.get("refusal")):
                    break
                causes.append(cause)
            if causes and len(causes) == len(requests) and self._max_error_rate < 1:
                raise InputError(
                    f"{reference} fails on the first rows of its data: {causes[0]}\nIt was tried "
                    "with made-up responses. To skip this trial, set runtime.max_error_rate to 1."
                )

    def grade(
        self, attempts: Sequence[Attempt], groups: Sequence[Hashable] | None = None
    ) -> list[Verdict]:
        """A verdict for each attempt. `groups` gives each one's group, by default its block."""
        if self.takes_groups:
            groups = groups or blocks(a.problem_id for a in attempts)
            return self.grade_counted(attempts, [1] * len(attempts), groups)
        copies = Counter(attempts)
        verdicts = self.grade_counted(list(copies), list(copies.values()))
        return list(map(dict(zip(copies, verdicts, strict=True)).__getitem__, attempts))

    def grade_counted(
        self, attempts: Sequence[Attempt], copies: Sequence[int], groups: Sequence[Hashable] = ()
    ) -> list[Verdict]:
        """As `grade`, for attempts that each stand for several equal responses."""
        wrong, right = self.settings.reward_range
        verdicts, due = [Verdict(wrong, False)] * len(attempts), {}
        counted = [a.stopped or self._grade_cut_off for a in attempts]
        told: dict[int, Reply] = {}
        for i, a in enumerate(attempts):
            if a.task == ENVIRONMENT or (a.transcript and a.transcript.failure):
                reply = self._told(a.problem_id, a.transcript)
                told |= {i: reply} if counted[i] or "score" not in reply else {}
                continue
            if not counted[i] and a.task not in self._group_takers:
                continue
            task, said = TASKS[a.task], a.response
            if not task.reads_all(self.settings):
                said = reply_of(said, a.thinking)
                said = task.narrow(said, a.question) if task.narrows(a.answer) else said
            if task.make_checker:
                due[i] = _item(a.task, a, said)
            else:
                verdicts[i] = Verdict(right if said == a.answer else wrong, said == a.answer, said)
        asked = {i: reply for i, reply in self._ask(due, attempts, groups).items() if counted[i]}
        for i, reply in (asked := asked | told).items():
            verdicts[i] = self._verdict(reply)
        # Cut-off responses are shaped too, or they would escape a penalty. A failure gives 0.
        for name, entry in self.shaping.items():
            due = {i: _item(entry.reward, a, a.response) for i, a in enumerate(attempts)}
            for i, reply in self._ask(due, attempts, groups).items():
                verdicts[i] = verdicts[i]._replace(
                    shaping=(*verdicts[i].shaping, float(reply.get("score", 0))),
                    status=verdicts[i].status if "score" in reply else self._verdict(reply).status,
                    details=_with_details(verdicts[i].details, reply, f"{name}_"),
                )
        for i, a in enumerate(attempts):
            if self.shaping or a.transcript or i in asked:  # those that could have failed
                self._statuses[verdicts[i].status] += copies[i]
        return verdicts

    def _told(self, problem: str, transcript: Transcript | None) -> Reply:
        """What an episode's environment gave it, as a checker's reply."""
        if transcript and transcript.failure:
            self.first_error = self.first_error or f"problem {problem}: {transcript.failure}"
            return {transcript.status: transcript.failure}
        if not transcript or transcript.reward is None:
            raise InputError(f"Problem {problem} is scored by an environment, and none was given.")
        low, high = self.settings.reward_range
        reward = round(transcript.reward, 12)  # ten steps of 0.1 make 1
        if not low <= reward <= high:
            raise InputError(
                f"Problem {problem}: an episode's reward is {reward:g}, outside reward_range, "
                f"{low:g} to {high:g}. Set the data's reward_range, and its threshold for success "
                "(with no workspace, as in --set 'data.reward_range=[-1,1]')."
            )
        return {"score": reward, "correct": None, "extracted": None}

    def count_episodes(
        self, problems: Iterable[str], told: Iterable[Transcript], earlier: int = 0
    ) -> None:
        """Has `require_health` cover episodes that this grader does not grade.

        So many `earlier` ones ended well.
        """
        self._statuses["graded"] += earlier
        for problem, transcript in zip(problems, told, strict=True):
            self._statuses[transcript.status] += 1
            if transcript.failure:
                self._told(problem, transcript)

    def _ask(
        self, items: dict[int, Item], attempts: Sequence[Attempt], groups: Sequence[Hashable]
    ) -> dict[int, Reply]:
        """A reply for each item. Scores are remembered; a timeout or an error is tried again."""
        together: dict[Hashable, list[int]] = defaultdict(list)
        for i, item in items.items():
            together[(groups[i],) if item[0] in self._group_takers else i].append(i)
        requests = [(tuple(items[i] for i in members), members) for members in together.values()]
        keys = [_key(request) for request, _ in requests]
        replies = {key: self._known[key] for key in keys if key in self._known}
        due: dict[str, dict[Hashable, tuple[Request, str]]] = defaultdict(dict)
        for key, (request, members) in zip(keys, requests, strict=True):
            if key not in replies:
                due[request[0][0]][key] = request, attempts[members[0]].problem_id
        for checker, own in due.items():
            replies |= self._with_retries(checker, own)
        if (excess := len(self._known) - _REMEMBERED) > 0:
            self._known = dict(islice(self._known.items(), excess + _REMEMBERED // 2, None))
        return {
            i: replies[key]["each"][place] if "each" in replies[key] else replies[key]
            for key, (_, members) in zip(keys, requests, strict=True)
            for place, i in enumerate(members)
        }

    def _with_retries(
        self, checker: str, due: dict[Hashable, tuple[Request, str]]
    ) -> dict[Hashable, Reply]:
        """The last reply to each request, which comes with its problem's id."""
        replies: dict[Hashable, Reply] = {}
        for pause, at_once in self._tries(checker):
            sleep(pause)
            keys = list(due)
            for number, reply in self._pool.judge([due[key][0] for key in keys], at_once).items():
                replies[key := keys[number]] = reply
                if "refusal" in reply:
                    raise InputError(f"Problem {due[key][1]}: {reply['refusal']}")
                if "each" in reply:
                    self._known[key] = reply
                    self._answering.add(checker)
                    del due[key]
            # A judge that has never met the deadline would be paid again for nothing.
            late = sum("timeout" in replies[key] for key in due)
            if not due or (checker not in self._answering and late == len(due) >= _ENOUGH_FAILURES):
                break
        for key, (_, problem) in due.items():
            if "error" in replies[key] and not self.first_error:
                self.first_error = f"problem {problem}: {replies[key]['error']}"
        return replies

    def _tries(self, checker: str) -> Iterator[tuple[float, int | None]]:
        """For each try, the pause before it, which doubles, and the calls at once, which halve.

        The last gives each call a process to itself, so that one that hangs fails no other.
        """
        traits = self._traits.get(checker)
        at_once = traits and (self._concurrency or (_ASYNC_CALLS if traits.is_async else None))
        retries = (_JUDGE_RETRIES if at_once else 1) if self._retries is None else self._retries
        pause = 0.0
        yield pause, at_once
        for left in reversed(range(retries)):
            at_once = at_once and max(1, min(at_once // 2, at_once if left else self._pool.size))
            yield pause, at_once
            pause = min(2 * pause or _FIRST_PAUSE, _LONGEST_PAUSE)

    def require_health(self, finished: bool) -> None:
        """Fails the job if so many responses got no real verdict that its results would mislead."""
        total = self._statuses.total()
        errors, timeouts = self._statuses["error"], self._statuses["timeout"]
        # Early on, one repeated answer can be a large share.
        only_errors = errors == total >= _ENOUGH_FAILURES
        if not (finished or only_errors or total >= 20 * _ENOUGH_FAILURES):
            return
        mostly_missing = 2 * (errors + timeouts) > total
        if mostly_missing and timeouts > errors:
            raise JobError(
                f"The grader timed out on {timeouts:,} of {total:,} responses. "
                "Raise grading.timeout."
            )
        if mostly_missing or (errors >= _ENOUGH_FAILURES and errors > self._max_error_rate * total):
            raise JobError(
                f"The grader failed on {errors:,} of {total:,} responses, first on "
                f"{self.first_error}. Mend that"
                f"{'' if mostly_missing else ', or raise runtime.max_error_rate'}."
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
        return Verdict(reward, correct, reply["extracted"], details=_with_details(None, reply))


def _with_details(known: str | None, reply: Reply, prefix: str = "") -> str | None:
    if not reply.get("details"):
        return known
    more: dict[str, Any] = {prefix + key: value for key, value in reply["details"].items()}
    return json.dumps(json.loads(known or "{}") | more, ensure_ascii=False)


def _item(checker: str, a: Attempt, said: str) -> Item:
    """`checker` is the attempt's task, or a shaping function, which also gets prompt and tokens."""
    metadata = a.metadata
    if checker != a.task:
        own = json.loads(metadata)  # a custom task's has the whole row
        known = own if "row" in own else {"row": own}
        metadata = json.dumps(known | {"prompt": json.loads(a.prompt), "token_ids": a.token_ids})
    if a.transcript and (checker != a.task or a.task == "custom"):
        metadata = json.dumps(
            json.loads(metadata) | {"messages": json.loads(a.transcript.messages)}
        )
    return checker, a.answer, metadata, said, _context(a.question, a.thinking)


@lru_cache(maxsize=1024)
def _context(question: str, thinking: Thinking) -> str:
    return json.dumps([question, thinking])


def _key(request: Request) -> Hashable:
    """Long texts are remembered by their hash, which bounds the memory."""
    if len(request) == 1 and sum(map(len, request[0][:-1])) <= 256:  # its context is shared
        return request
    return hashlib.blake2b(json.dumps(request).encode(), digest_size=16).digest()
