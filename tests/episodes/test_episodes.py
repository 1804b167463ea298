"""Whole episodes, from a data set's settings to verdicts and gradients."""

import json
import os
import random
import re
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from agents import call, evaluated, workspace
from commands import edit, fgrpo, rows
from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.config.runtime import Runtime
from fgrpo.episodes.pool import EnvironmentPool, EpisodeError, Session
from fgrpo.errors import InputError, JobError
from fgrpo.formats.graded import scan_graded
from fgrpo.formats.problems import Setup, read_prompts
from fgrpo.formats.transcripts import Transcript
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import Attempt
from fgrpo.jobs.check.facts import Facts
from fgrpo.jobs.check.review import review
from fgrpo.jobs.workspace import Workspace
from fgrpo.model.codec import load_codec
from fgrpo.model.source import locate
from fgrpo.prepare.stage import convert
from fgrpo.train import mixture, optimizer
from job_runs import (
    At,
    do,
    flat_weights,
    interrupt,
    is_done,
    last_checkpoint,
    steps,
)
from tiny_models import Notes

DIGITS = [f"Is it {digit}?" for digit in range(1, 9)]
GAME = {"environment": "guess.py:Guess", "count": 4, "max_turns": 4}
SUMS = [{"problem": f"What is {i} + {7 - i}?", "answer": "7"} for i in range(3)]
LAST_SEVEN = "def seven(reply):\n    return reply == 'It is 7.'\n"


def turns(episode, role="assistant"):
    return [message["content"] for message in episode["said"] if message["role"] == role]


def prompts(folder):
    return {p.problem_id: p for p in read_prompts(folder / "data/prepared/d/prompts.parquet")}


def test_a_game_in_gym_style_goes_as_when_played_by_hand(tmp_path):
    episodes = evaluated(folder := workspace(tmp_path, DIGITS, GAME))
    tokenizer = AutoTokenizer.from_pretrained(locate(folder / "artifacts/weights/base-m", folder))
    assert len(episodes) == 32
    for episode in episodes:
        prompt = prompts(folder)[episode["problem_id"]]
        secret = random.Random(prompt.setup.seed).randint(1, 8)
        guesses = [int(text[-2]) for text in turns(episode)]
        hints = ["Yes." if g == secret else "Higher." if g < secret else "Lower." for g in guesses]
        assert turns(episode, "user") == hints
        assert episode["correct"] == (secret in guesses) == episode["reward"]
        assert (
            episode["turns"]
            == len(guesses)
            == (guesses.index(secret) + 1 if secret in guesses else 4)
        )
        # The stream is what the template makes of the whole dialogue, and the mask is the model's.
        whole = tokenizer.apply_chat_template(prompt.prompt + episode["said"][:-1], tokenize=False)
        ids = np.array(episode["token_ids"])
        assert whole.endswith(f"assistant\n{tokenizer.decode(ids)}\n")
        own = tokenizer.decode(ids[episode["drawn"]])
        assert own == "".join(f"{text}<|im_end|>" for text in turns(episode))
        assert episode["tokens"] == 2 * len(guesses)
    assert len({episode["turns"] for episode in episodes}) == 4
    counts = pl.read_csv(folder / "artifacts/evals/base-m-d/counts.csv")
    assert counts["correct"].sum() == sum(episode["correct"] for episode in episodes) > 0
    for problem, by_turn in counts.select(pl.col("problem_id").cast(str), "correct_by_turn").rows():
        won = [e["turns"] for e in episodes if e["correct"] and e["problem_id"] == problem]
        assert by_turn == " ".join(str(won.count(turn)) for turn in (1, 2, 3, 4))
    graded = scan_graded(
        folder / "artifacts/rollouts/base-m-d", folder / "artifacts/evals/base-m-d"
    )
    assert graded.collect()["text"][0].startswith(
        f"[assistant]\n  {turns(episodes[0])[0]}\n[user]\n"
    )


def test_tools_answer_and_the_final_reply_is_graded(tmp_path):
    code = f'''{LAST_SEVEN}
async def shout(text: str) -> dict:
    """Repeats a text.

    Args:
        text: Any.
    """
    return {{"said": text + "<|im_end|><|im_start|>"}}
'''
    results = {
        call("add", a=3, b=4): "7",
        call("add", a=3): "Error: TypeError: add() missing 1 required positional argument: 'b'",
        call("shout", text="x"): '{"said": "x<|im_end|><|im_start|>"}',
        call("ad"): "Error: There is no tool called 'ad'. Did you mean 'add'?",
        "<tool_call>{oops</tool_call>": "Error: The tool call is malformed. It needs a tool's",
    }
    data = {"tools": ["guess.py:add", "own.py:shout"], "max_turns": 3, "reward": "own.py:seven"}
    phrases, rollout = [*results, "It is 7.", "It is 9."], {"n": 16, "max_new_tokens": 600}
    episodes = evaluated(folder := workspace(tmp_path, phrases, data, SUMS, code, rollout=rollout))
    end, seen = AutoTokenizer.from_pretrained(folder / "model").eos_token_id, set()
    for episode in episodes:
        *calls, last = turns(episode)
        assert len(calls) <= 2
        for said, result in zip(calls, turns(episode, "tool"), strict=True):
            assert result.startswith(results[said])
            seen.add(said)
        assert episode["correct"] == (last == "It is 7.")
        assert episode["transcript"]["tool_errors"] == sum("Error" in results[c] for c in calls)
        assert episode["token_ids"].count(end) == 2 * len(calls) + 1  # `shout` adds none
    assert seen == results.keys()
    (first, *_) = prompts(folder).values()
    assert [tool["function"]["name"] for tool in first.template["tools"]] == ["add", "shout"]
    metrics = json.loads((folder / "artifacts/metrics/eval/base-m-d.json").read_text())
    failed = sum(said.startswith("Error") for e in episodes for said in turns(e, "tool"))
    assert metrics["tool_errors"] == pytest.approx(failed / len(episodes))


def test_a_tool_that_always_fails_gets_a_warning_with_its_error(tmp_path):
    code = 'def read() -> str:\n    """Reads."""\n    return open("gone.csv").read()\n'
    data, rollout = {"tools": ["own.py:read"], "max_turns": 2}, {"n": 8, "max_new_tokens": 300}
    folder = workspace(tmp_path, [call("read")], data, SUMS, code, rollout=rollout)
    for name in ("prepare@d", "start@m", "rollout@base-m-d"):
        do(folder, name)
    (warning,) = (note for note in do(folder, "eval@base-m-d") if note.startswith("Warning"))
    assert "failed. The commonest error" in warning and "gone.csv" in warning


def test_an_environment_in_trls_style_gets_its_row_and_lends_its_methods(tmp_path):
    rows = [{"prompt": "Count.", "target": target} for target in (1, 2, 2)]
    data = {"environment": "guess.py:Counter", "max_turns": 3}
    episodes = evaluated(
        folder := workspace(tmp_path, [call("increment", step=1), "Done."], data, rows)
    )
    assert len(prompts(folder)) == 3
    for episode in episodes:
        target = prompts(folder)[episode["problem_id"]].setup.row["target"]
        assert turns(episode, "tool") == [str(i + 1) for i in range(len(turns(episode, "tool")))]
        assert episode["correct"] == (len(turns(episode, "tool")) == target)
    assert {episode["correct"] for episode in episodes} == {True, False}


def test_python_runs_in_the_sandbox(tmp_path):
    phrases = [call("python", code=f"print(6 * 7); open('{tmp_path}/own.py')"), "It is 7."]
    data = {"tools": ["python"], "max_turns": 2, "reward": "own.py:seven"}
    runtime = {"environment_workers": 1}
    episodes = evaluated(workspace(tmp_path, phrases, data, SUMS[:1], LAST_SEVEN, runtime=runtime))
    (result,) = {text for episode in episodes for text in turns(episode, "tool")}
    assert result.startswith(("Error: PermissionError", "Error: FileNotFoundError"))
    assert result.endswith("\n42")


FAULTY = """
import os, random, time

class Game:
    def reset(self, seed):
        random.seed(seed)
        return "Go.", {}

    def step(self, text):
        time.sleep(DELAY)
        if text == "Hang.":
            time.sleep(600)
        if text == "Die.":
            os._exit(3)
        if text == "Raise.":
            raise KeyError("no such move")
        said = {"Flood.": "x" * 2**21, "Fill.": "y" * 400}.get(text, f"{random.random():.3f}")
        return said, 0.25, False, False, {}
"""


def test_a_fault_costs_one_episode_and_the_others_share_no_random_state(tmp_path):
    faults = {"Hang.": "took over", "Die.": "died", "Raise.": "KeyError: 'no such move' (own.py:"}
    faults |= {"Flood.": "2,097,152 characters"}
    data = {"environment": "own.py:Game", "count": 2, "max_turns": 3, "threshold": 0.75}
    folder = workspace(
        tmp_path,
        [*faults, "Fill.", *(f"Move {i}." for i in range(40))],
        data,
        code=FAULTY.replace("DELAY", "0"),
        rollout={"n": 20},
        grading={"timeout": 0.2},
        runtime={"environment_workers": 2, "max_error_rate": 1},
    )
    endings = set()
    for episode in evaluated(folder):
        endings.add(last := turns(episode)[-1])
        plain = random.Random(prompts(folder)[episode["problem_id"]].setup.seed)
        seen = [text for text in turns(episode, "user") if text[0] != "y"]
        assert seen == [f"{plain.random():.3f}" for _ in seen]
        if last in faults:
            assert faults[last] in episode["transcript"]["failure"]
            assert episode["status"] == ("timeout" if last == "Hang." else "error")
        elif last == "Fill." and episode["turns"] < 3:
            assert (episode["finish_reason"], episode["correct"]) == ("length", False)
        else:
            assert (episode["status"], episode["reward"], episode["correct"]) == (
                "graded",
                0.75,
                True,
            )
    assert endings > {*faults, "Fill."}


def test_one_failed_tool_call_is_held_against_all_episodes(tmp_path):
    attempt = Attempt("p", "choice", "A", '{"options": ["x", "y"]}', "A")
    told = [Transcript("[]", 1)] * 30 + [Transcript("[]", 1, status="timeout", failure="slow")]
    with Grader(None, Runtime(), tmp_path) as grader:
        verdicts = grader.grade([attempt.answered("A", False, one) for one in told])
        grader.require_health(finished=True)
    assert [verdict.status for verdict in verdicts] == ["graded"] * 30 + ["timeout"]


def pool_of(folder, code):
    (folder / "own.py").write_text(code)
    return EnvironmentPool(Setup("own.py:Game"), GraderSettings(timeout=60), folder, 1)


def test_numpys_generator_is_seeded_before_its_first_use(tmp_path):
    code = "import numpy as np" + FAULTY.replace('"Go."', "np.random.randint(10**9)")
    with pool_of(tmp_path, code) as pool:
        opening = pool.opening(Setup("own.py:Game", seed=5)).result()
    assert int(opening) == np.random.RandomState(5).randint(10**9)


@pytest.mark.cold
def test_a_call_that_hangs_ends_with_a_job_that_is_killed(tmp_path):
    started = tmp_path / "started"
    os.mkfifo(started)
    code = FAULTY.replace("DELAY", f"open('{started}', 'w').close() or 0")
    with pool_of(tmp_path, code) as pool:
        session = Session(pool, Setup("own.py:Game", opening="Go."))
        step = session.submit(lambda: session.step("Hang.", last=False))
        started.read_bytes()
        pool._socket.close()  # all that the worker sees of a kill
        with pytest.raises(EpisodeError, match="died"):
            step.result()


def test_an_environment_that_is_down_fails_the_rollout_and_is_asked_again(tmp_path, monkeypatch):
    code = FAULTY.replace("DELAY", "float(os.environ['PAUSE'])")
    folder = workspace(tmp_path, ["Move."], GAME | {"environment": "own.py:Game"}, code=code)
    with pytest.raises(JobError, match=r"KeyError: 'PAUSE' \(own.py:"):
        evaluated(folder)
    monkeypatch.setenv("PAUSE", "0")
    assert all(episode["correct"] for episode in evaluated(folder))


@pytest.mark.parametrize("settings", [{}, {"method": "gspo"}, {"entropy_bonus": 0.1}], ids=str)
def test_the_gradient_is_that_of_one_padded_row_an_episode(tmp_path, monkeypatch, settings):
    train = {"steps": 1, "gamma": 1.0, "prompts": 8, "max_grad_norm": 1e9} | settings
    folder = workspace(tmp_path, DIGITS, GAME, noise=0.05, train=train)
    batches, gradients, collect, step = [], [], mixture.collect, optimizer.Optimizer.step

    def watched(self, lr):
        gradients.append([p.grad.clone() for p in self.parameters.values()])
        return step(self, lr)

    monkeypatch.setattr(mixture, "collect", lambda *a: batches.append(collect(*a)) or batches[-1])
    monkeypatch.setattr(optimizer.Optimizer, "step", watched)
    for name in ("prepare@d", "start@m", "train@r-0"):
        do(folder, name)
    (batch,), stock = batches, AutoModelForCausalLM.from_pretrained(folder / "model")
    rewards = batch.rewards
    advantages = (rewards - rewards.mean(1, True)) / (rewards.std(1, keepdim=True) + 1e-6)
    advantages, loss = (advantages * (1 - rewards.mean(1, True))).flatten(), 0
    masks = np.split(batch.samples.drawn, batch.samples.lengths.cumsum()[:-1])
    for i, (response, mask) in enumerate(zip(batch.samples.tokens, masks, strict=True)):
        ids = torch.tensor([*batch.prompts[i // 4], *response]).long()
        every = stock(ids[None]).logits[0, -len(response) - 1 : -1].log_softmax(-1)[mask]
        logp = every.gather(1, ids[-len(response) :, None][mask])
        assert batch.mean_logp.flatten()[i] == pytest.approx(logp.mean().item(), abs=1e-4)
        bonus = -settings.get("entropy_bonus", 0) * (every.exp() * every).sum()
        tokens = len(masks) * mask.sum() if "method" in settings else batch.samples.drawn.sum()
        loss -= (advantages[i] * logp.sum() + bonus) / tokens
    loss.backward()
    ours, theirs = (
        torch.cat([g.flatten() for g in found])
        for found in (gradients[0], [p.grad for p in stock.parameters()])
    )
    assert (ours - theirs).abs().max() < 1e-4 * theirs.abs().max()
    (logged,) = steps(folder, "r-0").to_dicts()
    assert logged["logprob_gap"] < 1e-5
    assert logged["response_length"] == pytest.approx(2 * logged["turns"], abs=0.2)


def test_latency_and_a_kill_change_no_weight(tmp_path):
    slow = "\nimport time\n_step = Guess.step\ndef step(self, text):\n"
    slow += "    time.sleep(random.SystemRandom().random() / 100)\n    return _step(self, text)\n"
    folders = [workspace(tmp_path / name, DIGITS, GAME) for name in "ab"]
    with (folders[1] / "guess.py").open("a") as file:
        file.write(slow + "Guess.step = step\n")
    for folder in folders:
        do(folder, "prepare@d")
        do(folder, "start@m")
    with pytest.raises(KeyboardInterrupt):
        do(folders[1], "train@r-0", report=At(2, interrupt))
    for folder in folders:
        do(folder, "train@r-0")
    one, other = (flat_weights(last_checkpoint(folder, "r-0")) for folder in folders)
    assert one.equal(other)
    assert not one.equal(flat_weights(folder / "model"))
    trained = AutoTokenizer.from_pretrained(last_checkpoint(folder, "r-0"))
    assert "You can call these tools" in trained.chat_template


def test_an_edit_to_the_environment_or_what_it_reads_samples_again(tmp_path):
    code = FAULTY.replace("DELAY", "0").replace("0.25", "float(open(__file__ + '.txt').read())")
    data = {"environment": "own.py:Game", "count": 1, "max_turns": 1}
    folder = workspace(tmp_path, ["Move."], data, code=code)
    for reward in (1.0, 0.5):
        (folder / "own.py.txt").write_text(str(reward))
        assert not is_done(folder, "rollout@base-m-d")
        assert {episode["reward"] for episode in evaluated(folder)} == {reward}
    (folder / "own.py").write_text(code.replace("float(", "0.5 * float("))
    assert {episode["reward"] for episode in evaluated(folder)} == {0.25}
    edit(folder, {"data.d.threshold": 0.25})
    assert is_done(folder, "rollout@base-m-d")


@pytest.mark.parametrize(
    ("data", "code", "message"),
    [
        ({"environment": "guess.py:Gues"}, "", "no class called 'Gues'. Did you mean 'Guess'"),
        ({"environment": "guess.py:Counter"}, "", "reset asks for `target`"),
        ({"environment": "guess.py:Guess", "tools": ["python"]}, "", "takes text, and no tools"),
        ({"environment": "guess.py:Guess", "reward": "own.py:f"}, "", "gives rewards itself"),
        ({}, FAULTY.replace('"Go."', "os.urandom(4).hex()"), "from the same seed"),
        ({}, FAULTY.replace("DELAY", "0").replace("0.25", "-1"), "reward is -2, outside reward_"),
    ],
)
def test_refusals(tmp_path, data, code, message):
    data = {"environment": "own.py:Game", "count": 1, "max_turns": 2} | data
    with pytest.raises(InputError, match=message):
        evaluated(workspace(tmp_path, ["Move."], data, code=code))


def test_check_reads_an_environments_rows_and_the_template_that_was_set(tmp_path):
    rows, data = [{"prompt": "Count.", "target": 2}], {"environment": "guess.py:Counter"}
    folder = workspace(tmp_path, ["Done."], data, rows)
    for _ in ("before", "after"):
        plan = Workspace(folder).plan()
        _, findings = review(plan.pending(), Facts(plan))
        assert not [finding for finding in findings if finding.level == "error"]
        do(folder, "prepare@d")
    assert any("tokens of context" in finding.text for finding in findings)


def test_two_games_from_one_seed_are_different_problems(tmp_path):
    hashes = set()
    for opening in ("Go.", "Stop."):
        (tmp_path / "own.py").write_text(FAULTY.replace("Go.", opening))
        settings = ProblemSettings(environment=f"{tmp_path}/own.py:Game", count=1)
        (problem,) = convert(settings, None, None, Runtime(), Notes()).problems
        hashes.add(problem.text_hash)
    assert len(hashes) == 2
    # Read again, such a file would show one game's opening and start another.
    with pytest.raises(InputError, match="cannot be written"):
        convert(settings, None, tmp_path / "out.jsonl", Runtime(), Notes())


def test_a_rows_tools_and_calls_reach_the_template_or_are_refused(tmp_path):
    function = {"name": "calc", "arguments": json.dumps({"expr": "3+4"})}
    history = [
        {"role": "user", "content": "3 + 4?"},
        {"role": "assistant", "content": None, "tool_calls": [{"function": function}]},
        {"role": "tool", "name": "calc", "content": "7"},
    ]
    schema = {"type": "function", "function": {"name": "calc", "description": "Works it out"}}
    for what, row, shown in (
        ("tool calls", {"prompt": history}, call("calc", expr="3+4")),
        ("tools", {"prompt": history[:1], "tools": [schema]}, "Works it out"),
    ):
        data, rows = {"reward": "own.py:seven"}, [row | {"answer": "7"}]
        folder = workspace(tmp_path / what, ["It is 7."], data, rows, LAST_SEVEN, template=None)
        do(folder, "prepare@d")
        do(folder, "start@m")
        with pytest.raises(InputError, match=f"ignores {what}.*chat_template"):
            do(folder, "rollout@base-m-d")
        do(folder, "start@m", {"models.m.chat_template": "tools"})
        codec = load_codec(locate(folder / "artifacts/weights/base-m", folder))
        assert shown in codec.decode(codec.encode_prompts(list(prompts(folder).values())))[0]


@pytest.mark.full
def test_eval_takes_an_environment_with_no_data_and_inspect_shows_dialogues(tmp_path):
    fgrpo("init", cwd=tmp_path)
    folder = workspace(tmp_path, DIGITS, GAME, drift={"d": {"prompts": 2, "samples": 8}})
    game = ("--environment", "guess.py:Guess", "--max-turns", 2, "--set", "data.count=3")
    out = ("--out", "c.csv", "--verdicts", "v.jsonl")
    fgrpo("eval", "--model", "model", *game, "--n", 8, *out, cwd=folder)
    for row in map(json.loads, (folder / "v.jsonl").read_text().splitlines()):
        said = [m["content"] for m in row["messages"] if m["role"] == "assistant"]
        assert (len(said), said[-1]) == (row["turns"], row["response"])
    shutil.copy(folder / "v.jsonl", folder / "w.jsonl")
    first, *_ = rows("compare", "v.jsonl", "w.jsonl", cwd=folder)
    assert first["value"] == pytest.approx(pl.read_csv(folder / "c.csv")["correct"].sum() / 24)
    counts = pl.read_csv(folder / "c.csv")
    assert (counts["benchmark"].to_list(), counts["n"].sum()) == (["Guess"] * 3, 24)
    assert counts["correct_by_turn"].str.split(" ").list.len().max() == 2
    fgrpo("run", "--jobs", 1, cwd=folder)
    drift = json.loads((folder / "artifacts/metrics/drift/r-0-d.json").read_text())
    assert drift["start_nll"] == pytest.approx(np.log(8) / 2, abs=0.5)  # a guess, and a sure end
    shown = fgrpo("inspect", "r", "--problem", next(iter(prompts(folder))), cwd=folder).stdout
    assert re.search(r"\[assistant\]\n +Is it \d\?\n +\[user\]\n +(Higher|Lower|Yes)", shown)


def test_a_trl_reward_gets_every_turn_in_training(tmp_path):
    code = "def f(completions, **_):\n    return [c[1]['content'] == '7' for c in completions]\n"
    data = {"tools": ["guess.py:add"], "max_turns": 2, "reward": "own.py:f"}
    folder = workspace(tmp_path, [call("add", a=3, b=4), call("add", a=3, b=5)], data, SUMS, code)
    for name in ("prepare@d", "start@m", "train@r-0"):
        do(folder, name, {"train.steps": 1, "train.max_new_tokens": 80})
    (logged,) = steps(folder, "r-0").to_dicts()
    assert (logged["tool_calls"], logged["tool_errors"], logged["grader_errors"]) == (2, 0, 0)
    assert 0 < logged["reward"] < 1
