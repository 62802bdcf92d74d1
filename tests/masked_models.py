"""Tiny masked language models of each family, saved by `transformers` as a hub would hold them."""

import string

import torch

LINES = [
    "the cat walked to the park.",
    "a dog is walking, and the cat is not!",
    "the dog's walker talked to a cat.",
    "cats and dogs walk to the park",
] * 2 + [
    f"{word} is {other}"
    for word in ("cat", "dog", "park")
    for other in ("not", "a cat", "the park", "walking")
]
PROTEINS = ["MKTAYIAK", "GAVLIMFW", "STCYNQDE", "KRHPMKTA", "MKTAYIAQ", "AAAAGG"]
WORDS = ["the", "cat", "dog", "walk", "talk", "to", "park", "is", "and", "not", "##ed", "##ing", "##er"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
FAMILIES = "bert", "distilbert", "roberta", "xlm-roberta", "esm"


def tokenizer_of(family, folder):
    import transformers

    if family == "esm":
        tokens = ["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWC", "<null_1>", "<mask>"]
        (folder / "vocab.txt").write_text("\n".join(tokens))
        return transformers.EsmTokenizer(folder / "vocab.txt")
    if family in ("bert", "distilbert"):
        letters = [*string.ascii_lowercase, *(f"##{each}" for each in string.ascii_lowercase), *".,!'[]"]
        tokens = ["[PAD]", "[unused0]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *WORDS]
        return transformers.BertTokenizer({token: index for index, token in enumerate(tokens)})
    empty = transformers.RobertaTokenizer() if family == "roberta" else transformers.XLMRobertaTokenizer()
    return empty.train_new_from_iterator([LINES], 300 if family == "roberta" else 60, show_progress=False)


def save_masked_model(family, folder, **settings):
    """With weights large enough for every part to matter."""
    import transformers

    folder.mkdir()
    tokenizer = tokenizer_of(family, folder)
    sizes = {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24} if family == "distilbert" else SIZES
    if family == "esm":
        rotary = {"position_embedding_type": "rotary", "token_dropout": True}
        settings = {**rotary, "mask_token_id": tokenizer.mask_token_id, **settings}
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=64,
        **sizes,
        **settings,
    )
    model, generator = transformers.AutoModelForMaskedLM.from_config(config), torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn(weight.shape, generator=generator)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval(), tokenizer
