"""Modules for the tests: torch's own, and those of `transformers`, built from configs."""

import torch
from conftest import normal_inputs
from torch import nn

TOKENS = torch.tensor([[1, 5, 5, 0], [1, 7, 2, 9]])
MASKED = {"input_ids": TOKENS, "attention_mask": torch.tensor([[1, 1, 1, 0], [1, 1, 1, 1]])}
SEQUENCES, IMAGES = normal_inputs(2, 12).view(2, 4, 3), normal_inputs(2, 192).view(2, 3, 8, 8)


def gaussian(module, gain=1.5):
    for parameter in module.parameters():
        nn.init.normal_(
            parameter, std=(gain / parameter[0].numel()) ** 0.5 if parameter.ndim > 1 else 0.5
        )
    return module


class Encoder(nn.Module):
    """Sequence first inside, with a padding mask."""

    def __init__(self, width):
        super().__init__()
        self.embed = nn.Linear(3, width)
        self.block = nn.TransformerEncoderLayer(width, width // 2, 2 * width)

    def forward(self, x, padding):
        return self.block(self.embed(x).transpose(0, 1), src_key_padding_mask=padding)


def gpt2(width, head_dim=4, vocabulary=11, head=False, **options):
    from transformers import GPT2Config, GPT2LMHeadModel, GPT2Model

    sizes = {"n_embd": width, "n_head": width // head_dim, "n_layer": 2, "vocab_size": vocabulary}
    config = GPT2Config(**sizes, n_positions=32, bos_token_id=0, eos_token_id=0, **options)
    return (GPT2LMHeadModel if head else GPT2Model)(config)


def sizes(width):
    return {
        "hidden_size": width,
        "num_attention_heads": width // 4,
        "intermediate_size": 2 * width,
        "num_hidden_layers": 1,
        "initializer_range": 0.1,
    }


def bert(width):
    from transformers import BertConfig, BertModel

    return BertModel(BertConfig(**sizes(width), vocab_size=11, max_position_embeddings=8))


def llama(width):
    from transformers import LlamaConfig, LlamaForCausalLM

    return LlamaForCausalLM(LlamaConfig(**sizes(width), vocab_size=11))


def vit(width):
    from transformers import ViTConfig, ViTModel

    return ViTModel(ViTConfig(**sizes(width), image_size=8, patch_size=4))


def resnet(width):
    from transformers import ResNetConfig, ResNetModel

    stages = {"hidden_sizes": [width, 2 * width], "depths": [1, 1], "layer_type": "basic"}
    return ResNetModel(ResNetConfig(embedding_size=width, **stages))


PADDING = MASKED["attention_mask"] == 0
MODELS = {
    "encoder": (lambda width: gaussian(Encoder(width)), (SEQUENCES, PADDING)),
    "lstm": (
        lambda width: gaussian(nn.LSTM(3, width, 2, batch_first=True, dropout=0.2)),
        SEQUENCES,
    ),
    "gru": (
        lambda width: gaussian(nn.GRU(3, width, batch_first=True, bidirectional=True)),
        SEQUENCES,
    ),
    "gpt2": (lambda width: gpt2(width, head=True, initializer_range=0.3), MASKED),
    "bert": (bert, MASKED),
    "llama": (llama, TOKENS),
    "vit": (vit, IMAGES),
    "resnet": (resnet, IMAGES),
}
