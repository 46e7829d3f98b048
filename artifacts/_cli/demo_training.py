"""Tells ripe fruit from unripe by the words of a tasting note."""

from dataclasses import dataclass

import torch
from torch import nn

RIPE = ["fragrant", "golden", "juicy", "soft", "sweet"]
UNRIPE = ["bitter", "green", "hard", "sour", "tart"]
PADDING = 0


@dataclass
class Config:
    vocab_size: int
    width: int = 16
    batch_size: int = 16
    note_length: int = 6
    learning_rate: float = 0.03


class NoteClassifier(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.vocab_size, config.width, padding_idx=PADDING)
        self.head = nn.Sequential(
            nn.Linear(config.width, config.width), nn.ReLU(), nn.Linear(config.width, 2)
        )

    def forward(self, word_ids: torch.Tensor) -> torch.Tensor:
        vectors = self.embedding(word_ids)
        scores: torch.Tensor = self.head(vectors.mean(dim=1))
        return scores


def read_notes() -> list[tuple[list[str], int]]:
    notes = []
    for ripe in torch.randint(2, (256,)).tolist():
        words = RIPE if ripe else UNRIPE
        notes.append(([words[i] for i in torch.randint(len(words), (4,)).tolist()], ripe))
    notes[203][0].append("zesty")
    return notes


def main() -> None:
    torch.manual_seed(0)
    notes = read_notes()
    words = sorted({word for note, _ in notes for word in note})
    ids = {word: number for number, word in enumerate(words, start=PADDING + 1)}
    config = Config(vocab_size=len(ids))
    model = NoteClassifier(config)
    optimizer = torch.optim.Adam(model.parameters(), lr=config.learning_rate)

    for step, start in enumerate(range(0, len(notes), config.batch_size)):
        batch = notes[start : start + config.batch_size]
        word_ids = torch.full((len(batch), config.note_length), PADDING)
        for row, (note, _) in enumerate(batch):
            word_ids[row, : len(note)] = torch.tensor([ids[word] for word in note])
        labels = torch.tensor([ripe for _, ripe in batch])

        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(word_ids), labels)
        loss.backward()
        optimizer.step()
        if step % 3 == 0:
            print(f"step {step:2}  loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
