"""Backbones with the real ones' shapes and random weights.

Each is saved in a folder of the real one's name, under the working directory. A folder comes before the hub, so the
models find them with their default settings, and the default model adds its dialogue weights as usual.
"""

import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

import dpmask_nb as dp
from dpmask_nb.training.backbones import quietly
from dpmask_nb.training.toys import toy_backbone

FLAN = "google/flan-t5-small"
LLAMA = "meta-llama/Meta-Llama-3-8B"


def shape(model_type, vocabulary, layers, width, heads, feed_forward, **others):
    sizes = {"vocab_size": vocabulary, "num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": heads}
    return {"model_type": model_type, **sizes, "intermediate_size": feed_forward, **others}


SHAPES = {
    FLAN: {
        "model_type": "t5",
        "vocab_size": 32128,
        "num_layers": 8,
        "num_decoder_layers": 8,
        "d_model": 512,
        "num_heads": 6,
        "d_kv": 64,
        "d_ff": 1024,
        "feed_forward_proj": "gated-gelu",
        "tie_word_embeddings": False,
        "decoder_start_token_id": 0,
        "eos_token_id": 2,  # the toy tokenizer's
    },
    "sentence-transformers/all-MiniLM-L6-v2": shape("bert", 30522, 6, 384, 12, 1536),
    "google-bert/bert-base-uncased": shape("bert", 30522, 12, 768, 12, 3072),
    "FacebookAI/roberta-large": shape(
        "roberta", 50265, 24, 1024, 16, 4096, max_position_embeddings=514, type_vocab_size=1
    ),
    LLAMA: shape("llama", 128256, 32, 4096, 32, 14336, num_key_value_heads=8, max_position_embeddings=8192),
}
SMALL_FLAN = {"vocab_size": 2000, "num_layers": 2, "num_decoder_layers": 1}  # its width must fit the dialogue weights
SMALL = {"vocab_size": 2000, "num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 64}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1}
LLAMA_STD = 0.01  # which gives few of the outliers that 8-bit products treat apart


def config_of(name, size):
    smaller = SMALL_FLAN if name == FLAN else SMALL
    return transformers.AutoConfig.for_model(**SHAPES[name] | (smaller if size == "small" else {}))


def build(config):
    if not config.is_encoder_decoder:
        return transformers.AutoModel.from_config(config)
    flan = transformers.AutoModelForSeq2SeqLM.from_config(config)
    flan.lm_head = torch.nn.Linear(config.d_model, config.vocab_size, bias=False)  # FLAN's is not tied, as T5's is
    return flan


def random_like(weight):
    if weight.ndim == 1:  # the scale of a normalisation
        return torch.ones(weight.shape, dtype=torch.bfloat16)
    return torch.empty(weight.shape).normal_(std=LLAMA_STD).bfloat16()


def save_llama(config, folder):
    """Write 15 GB without holding them: every layer has the same weights, in a file of its own."""
    with torch.device("meta"):
        skeleton = build(config)
    layer = {name: random_like(weight) for name, weight in skeleton.layers[0].state_dict().items()}
    shards = [{name: random_like(w) for name, w in skeleton.state_dict().items() if not name.startswith("layers.")}]
    for number in range(config.num_hidden_layers):
        shards.append({f"layers.{number}.{name}": weight for name, weight in layer.items()})

    file_of = {}
    for number, shard in enumerate(shards):
        file = f"model-{number}.safetensors"
        save_file(shard, folder / file, metadata={"format": "pt"})
        file_of |= dict.fromkeys(shard, file)
    index = {"metadata": {}, "weight_map": file_of}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index), encoding="utf-8")
    config.save_pretrained(folder)


def has_stand_in(name):
    return Path(name, "finished").exists()


def make_stand_in(name, size):
    """Save the stand-in for the backbone `name`, unless an earlier check has. It knows the words of the sample."""
    if has_stand_in(name):
        return
    folder = Path(name)
    sample = dp.load_corpus("sample")
    toy_backbone([*sample.train["text"], *sample.train["label"].dropna()], folder)  # for its tokenizer
    (folder / "model.safetensors").unlink()
    torch.manual_seed(0)
    with quietly():
        if name == LLAMA:
            save_llama(config_of(name, size), folder)
        else:
            build(config_of(name, size)).save_pretrained(folder)
    (folder / "finished").touch()
