"""Learns ratings that were made from rank-4 factors, beside the same model in PyTorch, and with ten times the users."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from common import describe_machine, mpirun, print_table, train

USERS, ITEMS, FACTORS, NOISE = 100_000, 20_000, 4, 0.3
ROWS, HELD_OUT = 4_000_000, 200_000
WIDTH, BATCH, EPOCHS, RATE = 8, 4096, 15, 0.01
MODEL = [f"--embed=user:{WIDTH},item:{WIDTH}", "--model=interact,1", f"--batch-size={BATCH}", "--threads=1"]
DECAYS = (0.01, 0.1)  # The default of both, and one that makes up for decaying a vector only when it is used.
REPEATS = 5


def make_ratings(users: int) -> torch.Tensor:
    """Rows of a user, an item and a rating, whose deviation is about 1."""
    torch.manual_seed(0)
    user, item = torch.randint(users, (ROWS + HELD_OUT,)), torch.randint(ITEMS, (ROWS + HELD_OUT,))
    products = (torch.randn(users, FACTORS)[user] * torch.randn(ITEMS, FACTORS)[item]).sum(1)
    return torch.stack([user, item, 3 + products / FACTORS**0.5 + NOISE * torch.randn(len(user))], 1)


def save(rows: torch.Tensor, path: Path) -> str:
    np.savetxt(path, rows.numpy(), "%d,%d,%.4f", header="user,item,rating", comments="")
    return str(path)


def in_pytorch(ratings: torch.Tensor, decay: float) -> list[str]:
    """With dense AdamW, and vectors that start as lockstep's do."""
    users, items = torch.nn.Embedding(USERS, WIDTH), torch.nn.Embedding(ITEMS, WIDTH)
    head = torch.nn.Linear(2 * WIDTH + 1, 1)
    for table in (users, items):
        torch.nn.init.normal_(table.weight, std=0.01)
    torch.nn.init.constant_(head.bias, 3)

    def squared_error(rows: torch.Tensor) -> torch.Tensor:
        user, item = users(rows[:, 0].long()), items(rows[:, 1].long())
        outputs = head(torch.cat([user, item, (user * item).sum(1, keepdim=True)], 1))
        return torch.nn.functional.mse_loss(outputs[:, 0], rows[:, 2])

    optimizer = torch.optim.AdamW(
        [users.weight, items.weight, *head.parameters()], RATE, weight_decay=decay, fused=True
    )
    steps = EPOCHS * -(-ROWS // BATCH)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    start = time.perf_counter()
    for _ in range(EPOCHS):
        for rows in ratings[torch.randperm(ROWS)].split(BATCH):
            optimizer.zero_grad()
            torch.autograd.backward(squared_error(rows))
            optimizer.step()
            schedule.step()
    step_ms = 1000 * (time.perf_counter() - start) / steps
    return [f"{squared_error(ratings[ROWS:]).item() ** 0.5:.4f}", f"{step_ms:.2f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ratings = make_ratings(USERS)
        data = {USERS: save(ratings[:ROWS], Path(folder, "ratings.csv"))}
        job = [f"--data={data[USERS]}", f"--eval-data={save(ratings[ROWS:], Path(folder, 'held-out.csv'))}", *MODEL]
        job += [f"--epochs={EPOCHS}", f"--lr={RATE}", "--schedule=cosine"]
        rows = []
        for decay in DECAYS:
            rows.append(["PyTorch", str(decay), *in_pytorch(ratings, decay)])
            for ranks in (1, 3):
                result = train(*job, f"--weight-decay={decay}", launcher=mpirun(ranks))
                rmse = f"{result['eval']['rmse']:.4f}"
                rows.append([f"lockstep, -n {ranks}", str(decay), rmse, f"{result['step_ms']:.2f}"])
        print_table(["", "Weight decay", "RMSE", "Step, ms"], rows)

        data[10 * USERS] = save(make_ratings(10 * USERS)[:ROWS], Path(folder, "more.csv"))
        rows = []
        for ranks in (1, 2):
            runs = [
                [
                    train(f"--data={path}", *MODEL, "--epochs=1", launcher=mpirun(ranks))["step_ms"]
                    for path in data.values()
                ]
                for _ in range(REPEATS)
            ]
            few, many = (statistics.median(times) for times in zip(*runs, strict=True))
            rows.append([str(ranks), f"{few:.3f}", f"{many:.3f}", f"{many / few - 1:.0%}"])
    print()
    print_table(["Ranks", *(f"{users:,} users, ms" for users in data), "Slower by"], rows)
    print(f"\n{describe_machine()}.")


if __name__ == "__main__":
    main()
