"""Small modules of the kinds that people fine-tune: LoRA on BERT, and convolutions in groups."""

import torch

import eranos

WIDTH = 12


def lora(dtype=torch.float32, **options):
    from peft import LoraConfig, get_peft_model
    from transformers import BertConfig, BertForSequenceClassification

    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=200, hidden_size=32, num_hidden_layers=2, num_attention_heads=2,
        intermediate_size=64, max_position_embeddings=32, num_labels=3, initializer_range=0.2,
    )  # fmt: skip
    adapter = LoraConfig(
        **{"task_type": "SEQ_CLS", "r": 2, "target_modules": "all-linear"} | options
    )
    return get_peft_model(BertForSequenceClassification(config).to(dtype), adapter)


def sentences(count, seed=0, width=WIDTH):
    """Tokens that are padded on the right, and a class that the first of them tells."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(4, 200, (count, width), generator=generator)
    ids[:, 0] = 1 + (y := torch.randint(3, (count,), generator=generator))
    mask = torch.arange(width) < torch.randint(3, width + 1, (count, 1), generator=generator)
    return {"input_ids": ids * mask, "attention_mask": mask.long()}, y


def grouped():
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Conv2d(1, 4, 3, padding=1), torch.nn.GroupNorm(2, 4), torch.nn.ReLU(inplace=True),
        torch.nn.Conv2d(4, 4, 3, stride=2), torch.nn.GroupNorm(2, 4), torch.nn.ReLU(),
        torch.nn.Flatten(), torch.nn.Linear(36, 3),
    )  # fmt: skip


def pictures(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(3, (count,), generator=generator)
    x = torch.randn(count, 1, 8, 8, generator=generator)
    x[torch.arange(count), 0, 2 * y + 1] += 2
    return x, y


def study_of(network, privacy=None, **training):
    return eranos.Study.from_dict(
        {
            "name": "adapters",
            "target": {"column": "y", "type": "class", "levels": [0, 1, 2]},
            "model": {"module": True, "public": network.fingerprint, "training": training},
            "privacy": privacy or {},
        }
    )


class Residual(torch.nn.Module):
    """A block as torchvision writes it, with its sum and its activations in place."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.head = torch.nn.Conv2d(1, 4, 3), torch.nn.Linear(4, 3)
        self.conv, self.norm = torch.nn.Conv2d(4, 4, 3, padding=1), torch.nn.GroupNorm(2, 4)

    def forward(self, x):
        identity = torch.relu_(self.stem(x))
        out = self.norm(self.conv(identity))
        out += identity
        return self.head(torch.relu_(out).mean(dim=(2, 3)))
