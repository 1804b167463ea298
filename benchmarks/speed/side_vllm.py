"""vLLM with its defaults, or its CPU build in this process. It takes and gives token ids."""

import os
import sys
import time
from ctypes.util import find_library
from pathlib import Path

from work import Side, Work

_ON_CPU = {
    "VLLM_CPU_KVCACHE_SPACE": "2",  # GiB; room for every sequence
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "TORCH_COMPILE_DISABLE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
}


def preload() -> None:
    """The CPU build asks for Intel's OpenMP and TCMalloc. Whichever is installed, is used."""
    found = [*Path(sys.prefix, "lib").glob("libiomp5.so"), find_library("tcmalloc_minimal")]
    if any(found) and "LD_PRELOAD" not in os.environ:
        os.environ["LD_PRELOAD"] = ":".join(map(str, filter(None, found)))
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def main() -> None:
    if not Work.load(Path(sys.argv[1])).gpu:
        preload()
        os.environ |= _ON_CPU
    os.environ |= {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
    side, began = Side(), time.perf_counter()
    work = side.work
    from vllm import LLM, SamplingParams  # it reads the variables above

    longest = max(len(problem["ids"]) for problems in work.problems for problem in problems)
    engine = LLM(
        work.model,
        generation_config="vllm",
        max_model_len=longest + work.max_new_tokens + 1,
        **{}
        if work.gpu
        else {"dtype": "float32", "enforce_eager": True, "enable_prefix_caching": True},
    )
    started = time.perf_counter() - began
    # No seed: with one, vLLM draws for each sequence apart, which is slower.
    sampling = SamplingParams(n=work.n, max_tokens=work.max_new_tokens, top_k=0, detokenize=False)
    prompt_tokens, tokens = [], []
    for problems in work.problems:
        prompts = [{"prompt_token_ids": problem["ids"]} for problem in problems]
        side.start()
        results = engine.generate(prompts, sampling, use_tqdm=False)
        side.stop()
        prompt_tokens.append(sum(len(r.prompt_token_ids) * len(r.outputs) for r in results))
        tokens.append(sum(len(sample.token_ids) for r in results for sample in r.outputs))
    side.report(prompt_tokens=prompt_tokens, tokens=tokens, start_seconds=[started])


if __name__ == "__main__":  # vLLM's own process imports this file
    main()
