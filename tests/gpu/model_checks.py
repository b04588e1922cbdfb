"""Each kind of network learns the toy corpus on the device, on a toy backbone, and predicts the same once saved."""

import tempfile
from functools import cache
from unittest.mock import patch

import torch
from measuring import with_peak_memory
from model_cases import TEST, TRAIN, VAL, having, small_settings

import dpmask_nb as dp
from dpmask_nb.training.checkpoints import Checkpoint
from dpmask_nb.training.toys import toy_backbone, toy_turns

MIN_ACCURACY = 0.8  # the toy's lures alone give 0.5
TOLERANCE = 0.02  # in a probability. On a GPU, cuDNN rounds the inputs of convolutions and RNNs to TF32


def new_folder():
    return tempfile.mkdtemp(dir=".")


@cache
def backbones(kind):
    return toy_backbone(toy_turns(200)["text"], new_folder(), kind)


def toy_model(case, device, changes):
    quick = {"backbone": backbones("encoder"), "device": device, "learning_rate": 0.01, "progress": False}
    settings = small_settings(case, quick, backbones)
    enough = {"context": 0, "previous_turn": False, "order": 1, "epochs": max(settings.get("epochs", 1), 2)}
    return dp.make_model(case.split()[0], **settings | having(case, enough) | changes)


def check_on_device(model, device):
    networks = [part for part in vars(model).values() if isinstance(part, torch.nn.Module)]
    devices = {weight.device.type for network in networks for weight in network.parameters()}
    assert devices == {device}, f"its weights are on {devices}"


def check_qlora(model, bits):
    """Every linear layer of the backbone has so many bits, and training has moved every adapter from its zeros."""
    from bitsandbytes.nn import Linear4bit, Linear8bitLt

    transformer = model.classifier_.encoder.transformer
    kind = Linear4bit if bits == 4 else Linear8bitLt
    layers = [part for part in transformer.modules() if isinstance(part, kind)]
    assert len(layers) == 7 * transformer.config.num_hidden_layers, f"{len(layers)} layers have {bits} bits"
    for layer in layers:
        assert 8 * layer.weight.nbytes == bits * layer.in_features * layer.out_features, "a weight is not quantised"
    adapters = [weight for name, weight in transformer.named_parameters() if "lora_B" in name]
    assert adapters and all(weight.any() for weight in adapters), "an adapter has not been trained"


def checked_accuracy(model):
    accuracy = float((model.predict(TEST) == TEST["label"]).mean())
    assert accuracy > MIN_ACCURACY, f"its accuracy on the toy corpus is {accuracy:.2f}"
    return accuracy


@with_peak_memory
def learns(device, size, case, settings):
    model = toy_model(case, device, settings).fit(TRAIN, VAL)
    check_on_device(model, device)
    accuracy = checked_accuracy(model)
    if model.learns_masks:
        assert len(model.explain(TEST[:10]).table), "it explains nothing"
    if "bits" in settings:
        check_qlora(model, settings["bits"])

    loaded_on = device if "bits" in settings else "cpu"  # bitsandbytes rounds differently on a CPU
    model.save(folder := new_folder())
    loaded = dp.load_model(folder, device=loaded_on, progress=False)
    difference = float(abs(loaded.predict_proba(TEST) - model.predict_proba(TEST)).to_numpy().max())
    assert difference < TOLERANCE, f"loaded on {loaded_on}, a probability differs by {difference:.3f}"
    return {"accuracy": accuracy, "loaded_on": loaded_on, "largest_difference": difference}


class Interruption(Exception):
    pass


@with_peak_memory
def resumes(device, size, case):
    """A fit that is stopped after its first round takes its optimiser back to the device, and goes on."""
    write = Checkpoint.write
    stored = []

    def write_and_stop(checkpoint, bundle):
        write(checkpoint, bundle)
        stored.extend(bundle.state["history"])
        raise Interruption

    folder = new_folder()
    try:
        with patch.object(Checkpoint, "write", write_and_stop):
            toy_model(case, device, {}).fit(TRAIN, VAL, checkpoint=folder)
    except Interruption:
        model = toy_model(case, device, {}).fit(TRAIN, VAL, checkpoint=folder)
    else:
        raise AssertionError("it wrote no checkpoint")
    assert model.history_["train_loss"][0] == stored[0]["train_loss"], "it trained its first round again"
    check_on_device(model, device)
    return {"accuracy": checked_accuracy(model)}
