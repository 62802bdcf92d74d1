"""Reading a masked language model from a folder or the Hugging Face hub, with the extra `pretrained`.

Only JSON, vocabularies and safetensors are fetched, and only the library's own classes are built from them.
"""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

FAMILIES = "bert", "distilbert", "roberta", "xlm-roberta", "esm"
FILES = [
    "*.json",
    "vocab.txt",
    "merges.txt",
    "sentencepiece.bpe.model",
    "model.safetensors",
    "model-*.safetensors",
]

# Besides its sizes, a configuration can name kernels to fetch, other weights to read and libraries to call.
SETTINGS = re.compile(
    "vocab_size|hidden_size|num_hidden_layers|num_attention_heads|intermediate_size|dim|n_layers|n_heads"
    "|hidden_dim|max_position_embeddings|type_vocab_size|layer_norm_eps|pad_token_id|mask_token_id"
    "|tie_word_embeddings|position_embedding_type|rope_theta|token_dropout"
)


def read_pretrained(name: str) -> tuple[Any, Any]:
    """The library's model and tokenizer. A ValueError or an OSError says why there are none."""
    if not find_spec("transformers"):
        raise ValueError(
            "a model that is not jumpflow's own needs transformers; install jumpflow[pretrained]"
        )
    # A model that will be refused costs only its configuration.
    settings = json.loads((fetch(name, ["config.json"]) / "config.json").read_bytes())
    check_settings(settings)
    folder = fetch(name, FILES)
    if not any(folder.glob("model*.safetensors")):
        raise ValueError("it has no model.safetensors, and weights in other formats can run code")

    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    safely: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
    config = transformers.AutoConfig.for_model(
        settings["model_type"], **{key: value for key, value in settings.items() if SETTINGS.fullmatch(key)}
    )
    model, found = transformers.AutoModelForMaskedLM.from_pretrained(
        folder,
        config=config,
        use_safetensors=True,
        dtype=torch.float32,
        attn_implementation="sdpa",
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # they are named below
        **safely,
    )
    if missing := sorted(found["missing_keys"]):
        raise ValueError(f"it is not a whole masked language model: it lacks {missing[0]}")
    if mismatched := sorted(found["mismatched_keys"]):
        raise ValueError(f"its config.json does not describe its weights: see {mismatched[0][0]}")
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder, config=config, **safely)


def fetch(name: str, files: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return Path(name)
    try:
        return Path(snapshot_download(name, allow_patterns=files, ignore_patterns=["*/*", "adapter*"]))
    except Exception as error:  # the hub's errors have no common base, and take in its HTTP client's
        cause = str(error).strip().partition("\n")[0]
        message = f"it is no file, folder or embedded model, and the hub did not give it ({cause})"
        raise ValueError(message) from error


def check_settings(settings: Any) -> None:
    family = settings.get("model_type") if isinstance(settings, dict) else None
    if family not in FAMILIES:
        raise ValueError(f"its model_type is {family!r}, and only these can be had: {', '.join(FAMILIES)}")
    if "auto_map" in settings:
        raise ValueError("it brings code of its own (auto_map), which jumpflow never runs")
    needed = {
        "hidden_act": "gelu",
        "activation": "gelu",
        "position_embedding_type": "rotary" if family == "esm" else "absolute",
        "is_decoder": False,
        "emb_layer_norm_before": False,
        "quantization_config": None,
    }
    for key, value in needed.items():
        if (found := settings.get(key) or value) != value:
            raise ValueError(f"its {key} is {found!r}, and must be {value!r}")
    if family == "esm" and "position_embedding_type" not in settings:
        raise ValueError("it has learnt positions, unlike ESM-2")
