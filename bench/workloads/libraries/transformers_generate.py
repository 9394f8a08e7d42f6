"""Transformers 4: distilgpt2 continues prompts greedily. Each prompt counts as an epoch."""

import harness
import huggingface_hub
import tensorflow as tf
from transformers import AutoTokenizer, TFGPT2LMHeadModel

PROMPTS = "The ferry left the", "Every morning she would", "The price of bread", "In the old town"
NEW_TOKENS = 12
FILES = ["config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"]
folder = huggingface_hub.snapshot_download("distilbert/distilgpt2", allow_patterns=FILES)
watch = harness.Stopwatch()
tokenizer, model = AutoTokenizer.from_pretrained(folder), TFGPT2LMHeadModel.from_pretrained(folder)
options = {"max_new_tokens": NEW_TOKENS, "pad_token_id": tokenizer.eos_token_id}

values = []
for prompt in PROMPTS:
    watch.begin_epoch()
    tokens = model.generate(**tokenizer(prompt, return_tensors="tf"), **options)
    # Remainders, since two large ids can be within the tolerance of each other.
    values += (tokens[0, -NEW_TOKENS:].numpy() % 97).tolist()
    watch.end_epoch()
watch.report([*values, tf.reduce_mean(model(tokens).logits)])
