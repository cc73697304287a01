"""Print Transformers' greedy tokens for each model: reference_tokens.py PROMPT COUNT DIR..."""

import json
import sys

import torch
from transformers import LlamaForCausalLM

prompt, count, *folders = sys.argv[1:]
answers = []
for folder in folders:
    model, tokens = LlamaForCausalLM.from_pretrained(folder), json.loads(prompt)
    for _ in range(int(count)):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    answers.append(tokens[-int(count) :])
print(json.dumps(answers))
