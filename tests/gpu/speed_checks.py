"""Rows a second in training and in prediction, with a model's default settings, on a stand-in for its backbone."""

import shutil

import numpy as np
import pandas as pd
import torch
from measuring import GB, seconds_of, with_peak_memory
from model_cases import having
from model_checks import check_on_device, check_qlora
from stand_ins import LLAMA, has_stand_in, make_stand_in

import dpmask_nb as dp

ROWS = {"full": (512, 4096), "small": (20, 20)}  # to train on, and to predict
LLAMA_ROWS = {"full": (32, 128), "small": (20, 20)}
VAL_ROWS = 8  # few, since a round's time includes them
DIALOGUE_ROWS = 64
LLAMA_DISK_GB = 17
LLAMA_GPU_GB = 20


def talk(rows, seed):
    """Rows that each mix the words of two of the sample's short ones, so that few are alike."""
    rng = np.random.default_rng(seed)
    drawn = dp.load_corpus("sample").train.sample(rows, replace=True, random_state=seed).reset_index(drop=True)
    pairs = zip(drawn["text"], rng.permutation(drawn["text"].tolist()), strict=True)
    texts = [" ".join(rng.permutation(f"{first} {second}".split())) for first, second in pairs]
    dialogues = [f"{seed}-{row // DIALOGUE_ROWS}" for row in range(rows)]
    return pd.DataFrame({"dialogue": dialogues, "speaker": drawn["speaker"], "text": texts, "label": drawn["label"]})


def why_no_room_for_llama(device):
    if not has_stand_in(LLAMA) and shutil.disk_usage(".").free < LLAMA_DISK_GB * GB:
        return f"Its stand-in needs {LLAMA_DISK_GB} GB in the temporary folder"
    if device == "cuda" and torch.cuda.get_device_properties(device).total_memory < LLAMA_GPU_GB * GB:
        return f"It is tried only on a GPU of {LLAMA_GPU_GB} GB or more"
    return None


@with_peak_memory
def speed(device, size, name, settings):
    schedule = having("joint" if name == "default" else name, {"rounds": 3, "patience": 3, "epochs": 1})
    model = dp.make_model(name, device=device, progress=False, **schedule, **settings)
    backbone = model.settings.backbone
    if backbone == LLAMA and size == "full" and (why := why_no_room_for_llama(device)):
        return {"no_room": why}
    make_stand_in(backbone, size)
    train_rows, predicted_rows = (LLAMA_ROWS if backbone == LLAMA else ROWS)[size]
    train = talk(train_rows, seed=0)
    val = talk(VAL_ROWS, seed=1)
    test = talk(predicted_rows, seed=2)

    fit_seconds = seconds_of(lambda: model.fit(train, val), device)
    check_on_device(model, device)
    if "bits" in settings:
        check_qlora(model, settings["bits"])
    # The first round warms up, and the last may fit a masker. A model with no rounds has only its whole fit.
    round_seconds = float(model.history_["seconds"][1]) if model.trains_in_rounds else fit_seconds

    probabilities = model.predict_proba(talk(predicted_rows // 4, seed=3))  # which also warms up
    assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-3), "its probabilities do not sum to 1"
    predict_seconds = seconds_of(lambda: model.predict(test), device)
    return {
        "random_stand_in_for": backbone,
        "training_precision": "bf16" if model.runtime.bf16 and model.trains_in_rounds else "fp32",
        "train_rows": train_rows,
        "predicted_rows": predicted_rows,
        "words_per_row": float(test["text"].str.split().str.len().mean()),
        "fit_seconds": fit_seconds,
        "train_rows_per_second": train_rows / round_seconds,
        "predicted_rows_per_second": predicted_rows / predict_seconds,
    }
