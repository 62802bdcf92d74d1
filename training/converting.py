"""From a `transformers` masked language model to our own encoder and tokenizer."""

import json
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.denoiser import Denoiser
from jumpflow.models.encoder import FRAME, EncoderSize
from jumpflow.models.subwords import Scheme, Subwords
from jumpflow.models.tokenizer import Tokenizer

# Our name for each part, and how its name ends in the families.
IN_A_BLOCK = {
    "query": "self.query|q_lin",
    "key": "self.key|k_lin",
    "value": "self.value|v_lin",
    "mix": "attention.output.dense|out_lin",
    "attention_norm": "attention(.output)?.LayerNorm|sa_layer_norm",
    "expand": "intermediate.dense|lin1",
    "contract": r"(?<=\d.)(output.dense|ffn.lin2)",
    "mlp_norm": r"(?<=\d.)(output.LayerNorm|LayerNorm|output_layer_norm)",
}
OUTSIDE = {
    "outer_norm": "embeddings.LayerNorm|emb_layer_norm_after",
    "transform": "transform.dense|lm_head.dense|vocab_transform",
    "head_norm": "transform.LayerNorm|lm_head.layer_norm|vocab_layer_norm",
}
HEAD = r"(predictions.decoder|lm_head.decoder|vocab_projector)"

# Placeholders in a vocabulary, and tokens that would break a line of output.
NEVER_DRAWN = re.compile(r"^ ?(\[unused\d+\]|<null_\d+>|madeupword\d+)$|[\n\r\0]")


def convert(original: Any, its_tokenizer: Any) -> tuple[Denoiser, Tokenizer]:
    tokenizer, ids = convert_tokenizer(its_tokenizer)
    closing = its_tokenizer.eos_token_id if its_tokenizer.sep_token_id is None else its_tokenizer.sep_token_id
    ids += [its_tokenizer.mask_token_id, its_tokenizer.cls_token_id, closing]
    if not tokenizer.vocabulary or None in ids or max(ids) >= original.config.vocab_size:
        raise ValueError("its tokenizer is missing, or does not fit its weights")
    weights = convert_weights(original, torch.tensor(ids))
    size = size_of(original.config, weights)
    denoiser = Denoiser(size, len(tokenizer), size.positions - FRAME, "mask").eval()
    denoiser.transformer.load_state_dict(weights)
    check_alike(denoiser, original, ids)
    return denoiser, tokenizer


def convert_tokenizer(its_tokenizer: Any) -> tuple[Tokenizer, list[int]]:
    """With the original's number for each of our tokens."""
    special = set(its_tokenizer.all_special_ids)
    if hasattr(its_tokenizer, "backend_tokenizer"):
        # Without its added tokens, the library takes "[MASK]" in a user's text as six characters.
        plain: dict[str, Any] = {
            "added_tokens": [],
            **dict.fromkeys(["post_processor", "decoder", "truncation", "padding"]),
        }
        definition = json.dumps(
            json.loads(its_tokenizer.backend_tokenizer.to_str()) | plain, ensure_ascii=False
        )
        texts = Scheme(definition).texts
    elif type(its_tokenizer).__name__ == "EsmTokenizer":
        definition, texts = (
            "",
            {index: text for text, index in its_tokenizer.get_vocab().items() if len(text) == 1},
        )
    else:
        raise ValueError(f"its tokenizer, {type(its_tokenizer).__name__}, is not of the tokenizers library")
    ids = [index for index in sorted(texts) if index not in special and not NEVER_DRAWN.search(texts[index])]
    vocabulary = tuple(texts[index] for index in ids)
    return Subwords.checked(vocabulary, definition) if definition else Tokenizer(vocabulary), ids


def convert_weights(original: Any, ids: Tensor) -> dict[str, Tensor]:
    config = original.config
    theirs: dict[str, Tensor] = original.state_dict()

    def find(ending: str, within: str = "") -> Tensor:
        return next(each for name, each in theirs.items() if within in name and re.search(f"{ending}$", name))

    parts = [(ours, ending, "") for ours, ending in OUTSIDE.items()] + [
        (f"blocks.{index}.{ours}", ending, f".layer.{index}.")
        for index in range(config.num_hidden_layers)
        for ours, ending in IN_A_BLOCK.items()
    ]
    weights = {
        f"{ours}.{kind}": find(f"({ending}).{kind}", within)
        for ours, ending, within in parts
        for kind in ("weight", "bias")
    }
    embedding, head, drawn = find("word_embeddings.weight"), find(f"{HEAD}.weight"), ids[: -1 - FRAME]
    weights["embedding"] = embedding[ids]
    weights["head_bias"] = find("lm_head.bias" if config.model_type == "esm" else f"{HEAD}.bias")[drawn]
    if not torch.equal(head, embedding):
        weights["untied_head"] = head[drawn]
    # The RoBERTa family and ESM count positions from one past the padding token's number.
    first = 0 if config.model_type in ("bert", "distilbert") else config.pad_token_id + 1
    if config.model_type == "esm":
        angles = torch.arange(config.max_position_embeddings - first)[:, None] * find("inv_freq")
        return with_pairs_adjacent(weights, config.num_attention_heads) | {
            "turns": torch.stack([angles.cos(), angles.sin()], -1)
        }
    segment = 0 if config.model_type == "distilbert" else find("token_type_embeddings.weight")[0]
    return weights | {"of_position": find("position_embeddings.weight")[first:] + segment}


def with_pairs_adjacent(weights: dict[str, Tensor], heads: int) -> dict[str, Tensor]:
    """ESM rotates each feature with the one half a head away, and we rotate neighbours."""
    return {
        name: each.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)
        if re.search(r"\.(query|key)\.", name)
        else each
        for name, each in weights.items()
    }


def size_of(config: Any, weights: dict[str, Tensor]) -> EncoderSize:
    esm = config.model_type == "esm"
    return EncoderSize(
        "esm" if esm else "bert",
        config.hidden_size,
        config.num_hidden_layers,
        config.num_attention_heads,
        hidden=len(weights["blocks.0.expand.bias"]),
        positions=len(weights["turns" if esm else "of_position"]),
        epsilon=getattr(config, "layer_norm_eps", 1e-12),
        tied="untied_head" not in weights,
        token_dropout=esm and config.token_dropout,
    )


@torch.no_grad()
def check_alike(denoiser: Denoiser, original: Any, ids: list[int]) -> None:
    """Guards against a variant of a family, or a later `transformers`, that computes something else."""
    vocab, table = denoiser.vocab, torch.tensor(ids)
    row = torch.tensor([vocab + 1, vocab // 2, vocab, vocab // 3, vocab + 2])
    theirs = original(input_ids=table[row][None]).logits[0, 1:-1][:, table[:vocab]]
    ours = denoiser.packed(row[1:-1], np.array([3]), np.zeros(1), np.arange(3))
    if not torch.allclose(ours, theirs, atol=0.01):
        raise ValueError("it computes something other than the usual models of its family")
