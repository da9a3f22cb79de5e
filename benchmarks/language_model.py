"""examples/smollm.py in bfloat16, beside the same model in PyTorch in float32.

Both generate with a key-value cache, in turns, and must give the same tokens. The exit status is 1
if a token takes more than a third of PyTorch's time.
"""

import argparse
import sys
import time
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import torch
import transformers
from measuring import wait_until_idle

import tensorplay as tp

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import smollm

TURNS, TO_REACH, LONG = 3, 3, 2048


@torch.no_grad()
def in_torch(model, prompt):
    tokens, cache = torch.tensor([prompt]), None
    while True:
        output = model(tokens, past_key_values=cache)
        tokens, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
        yield int(tokens)


def timed(tokens, count):
    """The tokens, and the median seconds from one to the next."""
    wait_until_idle()
    found, times = zip(*((t, time.perf_counter()) for t in islice(tokens, count)), strict=True)
    return found, np.median([after - before for before, after in pairwise(times)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=48)
    count = parser.parse_args().tokens
    folder = smollm.download("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(smollm.CHAT.format("Why is the sky blue?"))
    theirs = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    with tp.Graph(), tp.Session() as session:
        generate, turns = smollm.greedy(smollm.load(folder, session), session, 128 + count), []
        for _ in range(TURNS):
            found, own = timed(generate(prompt), count)
            expected, peer = timed(in_torch(theirs, prompt), count)
            assert found == expected, (found, expected)
            turns.append((own, peer))
    own, peer = np.median(turns, axis=0)
    print(f"a token: {own * 1e3:.1f} ms, PyTorch {peer * 1e3:.1f} ms, {peer / own:.2f}x")
    with tp.Graph(), tp.Session() as session:
        tokens, *fetches = smollm.adapter_step(smollm.load(folder, session, smollm.RANK))
        plan = session.plan(fetches, {tokens: np.zeros(LONG + 1, "int64")})
    print(f"an adapter step at {LONG} tokens plans {plan.peak_bytes / 2**30:.2f} GiB")
    return int(peer / own < TO_REACH)


if __name__ == "__main__":
    sys.exit(main())
