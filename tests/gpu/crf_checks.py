"""The CRF's parallel scan on the device, against its loops on the CPU."""

import copy
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import torch
from measuring import seconds_of, with_peak_memory

from dpmask_nb.crf import layer, scan
from dpmask_nb.crf.layer import LinearChainCRF

SHAPES = {"full": (8, 500, 43), "small": (4, 60, 7)}  # (batch, steps, labels). SwDA has 43 labels
TOLERANCE = 1e-3  # absolute and relative


@contextmanager
def by_scan():
    """Make the CPU take a GPU's route, so that a rehearsal still compares two routes."""
    with patch.object(scan, "in_parallel", return_value=True), patch.object(layer, "can_scale", return_value=False):
        yield


def random_case(batch, steps, labels, pair_scores):
    """A CRF and its inputs, with padding, a sequence of one step, unknown labels and a forbidden label."""
    torch.manual_seed(0)
    crf = LinearChainCRF(labels)
    for weight in crf.parameters():
        torch.nn.init.normal_(weight)
    emissions = 3 * torch.randn(batch, steps, labels)
    emissions[:, ::5, 0] = -torch.inf
    true = torch.randint(1, labels, (batch, steps))
    true[:, 1::3] = -1
    inputs = {"emissions": emissions, "labels": true, "lengths": torch.linspace(1, steps, batch).long()}
    return crf, inputs | ({"pair_scores": torch.randn(batch, steps - 1, labels, labels)} if pair_scores else {})


def outputs(crf, inputs, device):
    """All that the CRF computes on `device`, and the gradients through its likelihood and marginals."""
    crf = copy.deepcopy(crf).to(device)
    inputs = {name: tensor.to(device, copy=True) for name, tensor in inputs.items()}
    true = inputs.pop("labels")
    scores = {name: tensor.requires_grad_() for name, tensor in inputs.items() if tensor.is_floating_point()}
    found = {
        "log_likelihood": crf.log_likelihood(labels=true, **inputs),
        "likelihood_of_whole_path": crf.log_likelihood(labels=true.clamp(min=1), **inputs),
        "marginals": crf.marginals(**inputs),
        "filtered_marginals": crf.filtered_marginals(**inputs),
        "edge_marginals": crf.edge_marginals(**inputs),
        "viterbi": crf.viterbi(**inputs),
    }
    (found["log_likelihood"].sum() + found["marginals"].square().sum()).backward()
    found |= {f"gradient_of_{name}": tensor.grad for name, tensor in [*scores.items(), *crf.named_parameters()]}
    assert {tensor.device.type for tensor in found.values()} == {device}
    return {name: tensor.detach().cpu() for name, tensor in found.items()}


def steps_per_second(crf, inputs, device):
    """Of the likelihood and its gradient, at the best of three tries."""
    crf = copy.deepcopy(crf).to(device)
    inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
    seconds = min(seconds_of(lambda: crf.log_likelihood(**inputs).sum().backward(), device) for _ in range(3))
    return int(inputs["lengths"].sum()) / seconds


@with_peak_memory
def agrees_with_cpu(device, size, pair_scores):
    crf, inputs = random_case(*SHAPES[size], pair_scores)
    expected = outputs(crf, inputs, "cpu")
    with by_scan() if device == "cpu" else nullcontext():
        found = outputs(crf, inputs, device)
        rate = steps_per_second(crf, inputs, device)
    torch.testing.assert_close(found, expected, atol=TOLERANCE, rtol=TOLERANCE)
    return {
        "shape": SHAPES[size],
        "largest_difference": max(float((found[name] - expected[name]).abs().max()) for name in expected),
        "steps_per_second": rate,
        "cpu_steps_per_second": steps_per_second(crf, inputs, "cpu"),
    }
