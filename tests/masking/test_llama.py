"""QLoRA for real, on SmolLM2-135M, and what goes wrong with a large backbone."""

import json
import logging
import shutil
import sys
import threading
import warnings
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import close_session, constants, hf_hub_url
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer

import dpmask_nb as dp
from dpmask_nb.masking import llama
from dpmask_nb.training.backbones import REVISIONS
from dpmask_nb.training.checkpoints import Checkpoint
from dpmask_nb.training.toys import toy_turns

TRAIN, VAL = toy_turns(48), toy_turns(20, seed=1)
LAYERS = 6  # of SmolLM2's 30


@pytest.fixture
def toy(quick, backbones):
    return quick | {"backbone": backbones("llama"), "masker_backbone": quick["backbone"], "batch_size": 16, "epochs": 1}


def test_the_defaults_are_the_papers():
    settings = dp.make_model("dp-llama").settings
    assert (settings.bits, settings.rank, settings.alpha, settings.dropout, settings.patience) == (8, 8, 32, 0.1, 1)
    assert "Llama-3-8B" in settings.backbone and dp.make_model("llama", bits="4").settings.bits == 4


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    """The first layers of SmolLM2. The rest are of the same kind, and take long to quantise."""
    name, folder = "HuggingFaceTB/SmolLM2-135M", tmp_path_factory.mktemp("smollm")
    AutoModel.from_pretrained(name, revision=REVISIONS[name], num_hidden_layers=LAYERS).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name, revision=REVISIONS[name]).save_pretrained(folder)
    return folder


@pytest.mark.slow
@pytest.mark.training
@pytest.mark.parametrize(("bits", "layer"), [(8, "Linear8bitLt"), (4, "Linear4bit")])
def test_smollm_trains_quantised_and_saves_only_its_adapter(smollm, bits, layer, device, tmp_path):
    settings = {
        "backbone": smollm,
        "bits": bits,
        "context": 0,
        "max_tokens": 16,
        "device": device,
    }
    model = dp.make_model("r-llama", **settings, rounds=2, batch_size=8, progress=False).fit(TRAIN[:8], VAL[:3])
    kinds = [type(part) for part in model.classifier_.modules()]
    assert kinds.count(getattr(sys.modules["bitsandbytes"].nn, layer)) == LAYERS * 7
    assert model.history_["train_loss"].is_monotonic_decreasing and len(model.history_) == 2

    model.save(tmp_path)
    weights = load_file(next(tmp_path.glob("weights-*")))
    adapter = [tensor for name, tensor in weights.items() if "lora_" in name]
    assert sum(map(torch.numel, adapter)) == LAYERS * 8 * (576 + 576 + 576 + 192) and all(t.any() for t in adapter)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 2_000_000 * LAYERS / 30
    assert dp.load_model(tmp_path, device=device).predict_proba(VAL[:3]).equals(model.predict_proba(VAL[:3]))


def test_four_bit_weights_pass_gradients_after_a_validation(toy):
    model = dp.make_model("llama", **toy | {"bits": 4, "rounds": 1}).fit(TRAIN, VAL)
    model.predict(VAL)
    windows = model._windows(VAL)
    with warnings.catch_warnings(action="error", category=UserWarning):
        model.classifier_.train()(windows, [frozenset()] * len(windows)).sum().backward()
    assert model.classifier_.encoder.marks.grad.any()


def test_an_adapter_finds_a_backbone_that_moved_and_refuses_another(toy, tmp_path):
    first = shutil.copytree(toy["backbone"], tmp_path / "first")
    model = dp.make_model("llama", **toy | {"backbone": first, "rounds": 1}).fit(TRAIN, VAL)
    model.save(tmp_path / "model")
    moved = first.rename(tmp_path / "moved")
    with pytest.raises(dp.InputError, match=r"^Cannot load the backbone"):
        dp.load_model(tmp_path / "model")
    assert (
        dp.load_model(tmp_path / "model", backbone=moved, device=toy["device"]).predict(VAL).equals(model.predict(VAL))
    )
    save_file({name: -w for name, w in load_file(moved / "model.safetensors").items()}, moved / "model.safetensors")
    with pytest.raises(dp.InputError, match="not the backbone that this adapter"):
        dp.load_model(tmp_path / "model", backbone=moved)


def test_dp_llama_is_masked_by_the_flan_masker_and_resumes_within_that_stage(toy, tmp_path, monkeypatch, capsys):
    whole = dp.make_model("dp-llama", **toy).fit(TRAIN, VAL)
    assert whole.masker_.encoder.transformer.config.model_type == "t5" and whole.history_["mask_rate"].min() > 0.05
    assert np.ptp(np.concatenate(whole.mask_probabilities(VAL)[1])) > 0  # it has been trained

    write = Checkpoint.write
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoint, "write", lambda self, bundle: write(self, bundle) or 1 / 0)
        dp.make_model("dp-llama", **toy).fit(TRAIN, VAL, checkpoint=tmp_path / "checkpoint")
    resumed = dp.make_model("dp-llama", **toy | {"progress": True}).fit(TRAIN, VAL, checkpoint=tmp_path / "checkpoint")
    assert "Resuming after round 1" in capsys.readouterr().err and not list(tmp_path.iterdir())
    pd.testing.assert_frame_equal(
        resumed.predict_proba(VAL), whole.predict_proba(VAL), atol=0.05 * (toy["device"] != "cpu")
    )


def test_a_gated_model_gets_the_steps_to_take(tmp_path, monkeypatch):
    class GatedHub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        assert hf_hub_url("a/b", "config.json").startswith(endpoint)
        close_session()  # so that the next one reads no_proxy
        try:
            with pytest.raises(dp.InputError) as error:
                dp.make_model("llama").fit(TRAIN, VAL)
        finally:
            close_session()
            hub.shutdown()
    assert "is gated. Accept its licence at https://huggingface.co/meta-llama/Meta-Llama-3-8B" in str(error.value)


def test_bitsandbytes_can_neither_import_kernels_nor_ask_for_it(monkeypatch):
    installed = ModuleType("kernels")
    monkeypatch.setitem(sys.modules, "kernels", installed)
    with llama._without_kernels(), pytest.raises(ImportError):
        import_module("kernels")
    assert import_module("kernels") is installed

    llama._libraries()
    assert not import_module("bitsandbytes.backends.cpu.ops").logger.isEnabledFor(logging.WARNING)


def test_memory_that_pytorch_has_kept_from_an_earlier_model_counts_as_free(toy, monkeypatch):
    """On a simulated GPU. As torch.cuda.empty_cache says, the driver counts that memory as taken until it is called."""
    free_bytes = [0]
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes[-1], 16 * 10**9))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: None)
    settings = dp.make_model("llama", **toy).settings
    with pytest.raises(dp.InputError, match="too little memory"):
        llama.check_memory(settings, torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: free_bytes.append(10**9))
    llama.check_memory(settings, torch.device("cuda"))


def test_too_large_a_backbone_is_refused_before_its_weights_are_read(toy, tmp_path):
    config = json.loads((shutil.copytree(toy["backbone"], tmp_path / "huge") / "config.json").read_text())
    (tmp_path / "huge" / "config.json").write_text(json.dumps(config | {"intermediate_size": 10**10}))
    with pytest.raises(dp.InputError, match=r"too little memory .* 3,840.0 GB.* Set bits=4"):
        dp.make_model("llama", **toy | {"backbone": tmp_path / "huge"}).fit(TRAIN, VAL)
