"""Greedy generation with Hugging Face's GPT-2, whose cache gives each token new shapes."""

import torch
import transformers
from timing import measure

torch.set_num_threads(1)
generate = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2").generate
prompt = torch.arange(100, 116)[None]

measure(lambda: generate(prompt, max_new_tokens=4, pad_token_id=0), steps_per_turn=1)
