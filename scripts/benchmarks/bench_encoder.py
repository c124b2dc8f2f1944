"""Times a training step of DistilBERT with one numeric side input, with and without the penalty.

    pip install transformers
    python scripts/benchmarks/bench_encoder.py [--frozen]

The penalty takes 1,024 mixup points and its automatic weight, and every point violates, which is
its worst case. Batches differ in length. Times are CPU times on one thread, taken in turns.
"""

import argparse
import statistics
import time

import torch
from torch import Tensor, nn
from transformers import AutoModel

from monoreg import Constraints, Domain, GradientPenalty, MixupSampler, Regularized

LENGTHS = (32, 48, 40)


class Demand(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.text = AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
        self.head = nn.Sequential(nn.Linear(769, 64), nn.GELU(), nn.Linear(64, 1))

    def forward(self, x: dict[str, Tensor]) -> Tensor:
        encoded = self.text(input_ids=x["input_ids"], attention_mask=x["attention_mask"])
        return self.head(torch.cat([encoded.last_hidden_state[:, 0], x["price"]], 1))


def draw_batch(rows: int, length: int) -> dict[str, Tensor]:
    mask = (torch.arange(length) < torch.randint(length // 2, length + 1, (rows, 1))).long()
    tokens = torch.randint(1000, 30_000, (rows, length)) * mask
    return {"input_ids": tokens, "attention_mask": mask, "price": torch.rand(rows, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=6)
    parser.add_argument("--frozen", action="store_true", help="train the head alone")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    net, prices = Demand(), Domain({"price": [0.0]}, {"price": [1.0]})
    net.text.requires_grad_(not options.frozen)
    falls = Constraints(decreasing=["price"])
    penalty = GradientPenalty(falls, MixupSampler(prices), margin=10, encoders=["text"])
    model = Regularized(net, penalty).train()
    optimizer = torch.optim.AdamW(net.parameters(), 2e-5, fused=True)

    def seconds(x: dict[str, Tensor], penalised: bool) -> float:
        started = time.process_time()
        optimizer.zero_grad()
        loss = ((model if penalised else net)(x) - x["price"]).square().mean()
        (loss + model.regularization(x) if penalised else loss).backward()
        optimizer.step()
        return time.process_time() - started

    times = []
    for turn in range(options.repeats + 1):
        x = draw_batch(options.rows, LENGTHS[turn % len(LENGTHS)])
        times.append((seconds(x, penalised=False), seconds(x, penalised=True)))
    plain, penalised = (statistics.mean(each) for each in zip(*times[1:], strict=True))
    print(f"Plain: {plain:.2f} s. Penalised: {penalised:.2f} s. Ratio: {penalised / plain:.2f}.")
    print(f"Points that violate: {penalty.violating_share:.0%}.")


if __name__ == "__main__":
    main()
