# The public files that `make test-full` reads from $FGRPO_REFERENCE_DATA, by origin.
openai/grade-school-math:
  - problems/gsm8k_test.jsonl
  - problems/gsm8k_train_2000.jsonl
  - responses/gsm8k_gpt3_500x4.jsonl
openai/human-eval:
  - problems/humaneval.jsonl.gz
Google's MBPP, from deepseek-ai/DeepSeek-Coder:
  - problems/mbpp.jsonl
agentica-project/rllm:
  - problems/codeforces.json
QwenLM/Qwen2.5-Math:
  - problems/aime24.jsonl
  - problems/amc23.jsonl
  - problems/minerva.jsonl
  - problems/olympiadbench.jsonl
  - responses/qwen_math_100x8.jsonl
ypwang61/One-Shot-RLVR:
  - problems/math500.jsonl
  - problems/aime25.jsonl
  - problems/math500.verl.parquet
TianHongZXY/RLVR-Decomposed:
  - problems/aime25_struct_gold.verl.parquet
Goodman-liyu/A-Data-Centric-Study:
  - problems/deepscaler_10k.verl.parquet
Google's IFEval prompts and GPT-4 responses, with verdicts from lm-eval 0.4.13:
  - problems/ifeval.jsonl
  - responses/ifeval_gpt4.jsonl
94 puzzles from SynLogic's generators, with its verifiers' verdicts:
  - problems/synlogic_generated.jsonl
Real outputs of lm-eval and lighteval:
  - responses/lm_eval_samples.jsonl
  - responses/lighteval_aime24.parquet
NLTK's English Punkt tables:
  - nltk_data
Counts and published pass@k from cc1107yss/limit-of-rlvr-qwen7b-math500-reproduction:
  - counts
