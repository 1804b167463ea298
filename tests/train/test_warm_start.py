import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, get_scheduler

from commands import edit
from fgrpo import layout
from fgrpo.config.models import WarmStart
from fgrpo.errors import InputError
from fgrpo.formats.demonstrations import read_demonstrations
from fgrpo.jobs.workspace import Workspace
from fgrpo.model.codec import load_codec
from fgrpo.model.turns import TurnFormat
from fgrpo.train.new_model import text_tokenizer, write_new_llama
from fgrpo.train.schedule import batch_indices
from graders import write_rows
from job_runs import At, do, flat_weights, interrupt, is_done, outputs, planned, run

START, WEIGHTS = "start@m", "artifacts/weights/base-m"
WARM = {"data": "shown", "steps": 4, "batch": 3, "lr": 1e-3, "lr_schedule": "cosine"}
CHATS = [
    ["1+1?", "It is 2."],
    ["1+1?", "Two, café"],
    ["Guess", "7", "Lower", "3", "Higher", "4"],
    ["Name a colour.", "Red"],
]


def conversation(texts):
    roles = ("user", "assistant")
    return [{"role": roles[i % 2], "content": text} for i, text in enumerate(texts)]


@pytest.fixture
def taught(lab):
    """Gives workspaces with a model in a folder, and demonstrations that have no golds."""

    def make(rows=None, data=None, **start):
        folder = lab()
        sizes = WarmStart(data="d", layers=1, width=32, mlp=32, heads=1)
        write_new_llama(sizes, text_tokenizer(["é"]), folder / "own")
        write_rows(folder / "shown.jsonl", rows or [{"messages": conversation(c)} for c in CHATS])
        settings = {"data.shown": {"file": "shown.jsonl"} | (data or {})}
        settings["models.m"] = {"source": "own", "warm_start": WARM | start}
        do(folder, "prepare@shown", settings | {"runtime.micro_batch_tokens": 24})
        return folder

    return make


def test_the_losses_and_weights_are_those_of_a_plain_transformers_loop(taught):
    do(folder := taught(), START)
    model = AutoModelForCausalLM.from_pretrained(folder / "own")
    tokenizer, losses = AutoTokenizer.from_pretrained(folder / "own"), []
    adam = torch.optim.AdamW(model.parameters(), 1e-3)
    schedule = get_scheduler("cosine", adam, 0, 4)
    for step in range(1, 5):
        chats = [CHATS[i] for i in batch_indices(len(CHATS), 3, 0, step)]
        texts = tokenizer.apply_chat_template(list(map(conversation, chats)), tokenize=False)
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        labels = torch.full_like(batch.input_ids, -100)
        for row, chat in enumerate(chats):  # a token a character, and one that ends the turn
            own = [i % 2 == 1 for i, text in enumerate(chat) for _ in range(len(text) + 1)]
            places = torch.tensor(own).nonzero()
            labels[row, places] = batch.input_ids[row, places]
        (loss := model(**batch, labels=labels).loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        adam.step(), schedule.step(), adam.zero_grad()
        losses.append(loss.item())
    logged = pl.read_csv(folder / WEIGHTS / "warm_start.csv")["loss"]
    assert logged.to_list() == pytest.approx(losses, rel=1e-5)
    ours = load_file(folder / WEIGHTS / "model.safetensors")
    torch.testing.assert_close(ours, dict(model.state_dict()), atol=2e-5, rtol=0)
    assert (flat_weights(folder / WEIGHTS) - flat_weights(folder / "own")).abs().max() > 1e-3


def test_an_interrupted_warm_start_resumes_to_the_same_bytes(taught):
    whole, killed = taught(), taught()
    do(whole, START)
    spec = planned(killed, START, {"runtime.checkpoint_seconds": 0})
    with pytest.raises(KeyboardInterrupt):
        run(killed, spec, At(2, interrupt))
    assert "Resuming after step 2." in run(killed, spec)
    assert outputs(killed, spec) == outputs(whole, spec)


def test_only_its_demonstrations_and_settings_train_it_again(taught):
    rows = [{"problem": f"{n}+1?", "answer": n + 1, "worked": f"So {n + 1}"} for n in range(3)]
    do(folder := taught(rows, column="worked"), START)
    other = {"source": "own", "warm_start": WARM | {"column": "answer"}}
    edit(folder, {"benchmarks": ["shown"], "models.n": other, "models.m.warm_start.lora_alpha": 1})
    do(folder, "prepare@shown")
    assert is_done(folder, START)
    write_rows(folder / "shown.jsonl", [row | {"worked": "No idea"} for row in rows])
    do(folder, "prepare@shown")
    assert not is_done(folder, START)


ASKED, SAID = conversation(["Hi", "Ho"])


@pytest.mark.parametrize(
    ("row", "data", "column", "roles", "reply"),
    [
        ({"prompt": "Hi", "completion": "Ho"}, {}, None, ["user"], "Ho"),
        ({"prompt": [ASKED], "completion": [SAID]}, {}, None, ["user"], "Ho"),
        ({"prompt": [ASKED, SAID, ASKED], "completion": "Ha"}, {}, None, None, "Ha"),
        ({"prompt": "1+1=", "completion": " 2\n"}, {"chat": False}, None, ["user"], " 2\n"),
        ({"chosen": [ASKED, SAID, ASKED], "rejected": []}, {}, "chosen", ["user"], "Ho"),
        ({"messages": [ASKED, SAID]}, {"task": "math"}, None, ["system", "user"], "Ho"),
        ({"problem": "Hi", "Solution": "[1]"}, {}, "solution", ["system", "user"], "[1]"),
    ],
)
def test_layouts_of_demonstrations(taught, row, data, column, roles, reply):
    folder = taught([row], data, column=column)
    ((prompt, turns),) = read_demonstrations(folder / layout.demonstrations("shown", column or ""))
    assert [m["role"] for m in prompt.prompt] == (roles or ["user", "assistant", "user"])
    assert turns == [{"role": "assistant", "content": reply}]


THINKER = (
    "{% for m in messages %}{% if m.role == 'assistant' %}"
    "<think>\n{{ m.reasoning_content }}\n</think>\n\n{{ m.content }}<stop>"
    "{% else %}{{ m.content }}<go>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<think>\\n' }}{% endif %}"
)


def test_a_reply_closes_the_thinking_that_its_template_opens(taught):
    inline = {"content": "<think>\nHm\n</think>\n\nHo"}
    folder = taught([{"messages": [ASKED, SAID | own]} for own in ({}, {"thinking": "Hm"}, inline)])
    (folder / "own/chat_template.jinja").write_text(THINKER)
    codec = load_codec(folder / "own")
    shown = read_demonstrations(folder / layout.demonstrations("shown", ""))
    episodes = TurnFormat(codec).demonstrations(*zip(*shown, strict=True))
    found = [codec.tokenizer.decode([*e.prompt, *e.response]) for e in episodes]
    chats = [[ASKED, SAID | {"reasoning_content": thought}] for thought in ("", "Hm", "Hm")]
    assert found == codec.tokenizer.apply_chat_template(chats, tokenize=False)


@pytest.mark.parametrize(
    ("row", "column", "message"),
    [
        ({"problem": "1+1?", "answer": 2}, None, "no column called messages or completion"),
        ({"problem": "1+1?", "answer": 2}, "solution", "It has: problem, answer"),
        ({"messages": [ASKED]}, None, "data.shown holds no demonstrations: 1 of 1 rows lack"),
        ({"prompt": "Hi", "completion": None}, None, "holds no demonstrations"),
    ],
)
def test_data_with_no_demonstrations_is_refused(taught, row, column, message):
    with pytest.raises(InputError, match=message) as raised:
        taught([row], column=column)
    assert "warm_start.column" in str(raised.value)


def test_a_new_model_learns_any_text_and_leaves_out_what_overflows(taught):
    rows = [{"prompt": "a b", "completion": reply} for reply in ("ü\n!", "x" * 5000)]
    notes = do(folder := taught(rows), START, {"models.m.source": None})
    assert any("1 of 2 demonstrations exceed the context" in note for note in notes)
    tokenizer = AutoTokenizer.from_pretrained(folder / WEIGHTS)
    assert tokenizer.decode(tokenizer("a ü\n!").input_ids) == "a ü\n!"
    assert Workspace(folder).plan().job("overlap", "overlap").training == ["maze_train", "shown"]


@pytest.mark.full
@pytest.mark.parametrize("rank", [None, 2], ids=["all weights", "lora"])
def test_two_ranks_give_the_weights_of_one(taught, rank):
    one, two = taught(lora_rank=rank), taught(lora_rank=rank)
    do(one, START)
    do(two, START, {"runtime.processes": 2})
    ours, theirs = (flat_weights(folder / WEIGHTS) for folder in (one, two))
    assert (
        (ours - theirs).abs().max() < 5e-5 < 1e-3 < (ours - flat_weights(one / "own")).abs().max()
    )
    losses = (pl.read_csv(f / WEIGHTS / "warm_start.csv")["loss"].to_torch() for f in (one, two))
    torch.testing.assert_close(*losses, rtol=1e-5, atol=0)
