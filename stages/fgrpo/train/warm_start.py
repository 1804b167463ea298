"""A small Llama that has learned, by imitation, to solve some mazes."""

import time

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from fgrpo.config.models import WarmStart
from fgrpo.files import remove
from fgrpo.formats.problems import read_problems
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.codec import make_codec
from fgrpo.model.devices import choose_device
from fgrpo.model.loading import prepare_model
from fgrpo.model.scoring import response_logprobs
from fgrpo.model.sequences import PASS_TOKENS, Episode, micro_batches
from fgrpo.seeds import derive_seed
from fgrpo.tasks.maze import MOVES, OPEN, WALL
from fgrpo.train.checkpoint import Checkpointer
from fgrpo.train.optimizer import Optimizer
from fgrpo.train.schedule import batch_indices

_GO, _STOP = "<go>", "<stop>"
_VOCABULARY = [_STOP, _GO, WALL, OPEN, *MOVES]
_TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}" + _GO
_CONTEXT = 4096


def warm_start(settings: WarmStart, job: Job) -> Details:
    torch.manual_seed(derive_seed("weights", settings.seed))
    module = _new_llama(settings)
    lm = prepare_model(module.to(choose_device(job.runtime)), job.runtime)
    codec = make_codec(_new_tokenizer(), module.config)
    problems = read_problems(job.input("prompts"), job.input("golds"))
    prompts = codec.encode_prompts(problems)
    solutions = codec.encode([problem.answer + _STOP for problem in problems])
    optimizer = Optimizer(lm.module)
    with Checkpointer(job, optimizer) as checkpointer:
        done = checkpointer.restore()
        job.report.progress(done, settings.steps, {})
        for step in range(done + 1, settings.steps + 1):
            began = time.perf_counter()
            chosen = batch_indices(len(problems), settings.batch, settings.seed, step)
            episodes = [Episode(prompts[i], solutions[i]) for i in chosen]
            tokens = sum(len(episode.response) for episode in episodes)
            total, budget = 0.0, job.runtime.micro_batch_tokens or PASS_TOKENS
            for part in micro_batches(episodes, budget, lm.shares_prompt):
                loss = -response_logprobs(lm, episodes[part], temperature=1.0).sum() / tokens
                loss.backward()
                total += loss.item()
            optimizer.step(settings.lr)
            figures = {"loss": total, "tokens/s": tokens / (time.perf_counter() - began)}
            if checkpointer.due():
                checkpointer.save(step)
            job.report.progress(step, settings.steps, figures)

    remove(job.output("weights"))
    module.save_pretrained(job.output("weights"))
    codec.tokenizer.save_pretrained(job.output("weights"))
    return lm.describe()


def _new_llama(settings: WarmStart) -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=len(_VOCABULARY),
        hidden_size=settings.width,
        intermediate_size=settings.mlp,
        num_hidden_layers=settings.layers,
        num_attention_heads=settings.heads,
        max_position_embeddings=_CONTEXT,
        bos_token_id=None,
        eos_token_id=_VOCABULARY.index(_STOP),
    )
    return LlamaForCausalLM(config)


def _new_tokenizer() -> PreTrainedTokenizerFast:
    """One token a character. Line breaks are dropped, since every row has the same length."""
    tokenizer = Tokenizer(models.WordLevel({t: i for i, t in enumerate(_VOCABULARY)}, _GO))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Split(Regex("."), "isolated")]
    )
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens([_STOP, _GO])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token=_STOP,
        pad_token=_STOP,
        chat_template=_TEMPLATE,
        model_max_length=_CONTEXT,
        model_input_names=["input_ids", "attention_mask"],
    )
