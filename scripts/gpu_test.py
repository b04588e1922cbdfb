"""Train and predict on a GPU, with no network, and write down what worked, how fast, and in how much memory.

The checks are in tests/gpu. They run one after another in a worker process, which is replaced after a failure, since
a CUDA error spoils the process that it happens in. This file needs only the standard library, so it can say what
else is missing.

The exit status is 0 if every check passed, 1 if any failed, and 3 if none failed but some were skipped.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RESULT_VERSION = 1
SECONDS = 450  # for all the checks. That leaves half a minute of the eight for clearing up
SECONDS_TO_END = 3  # for a worker
EXIT_STATUS = {"passed": 0, "failed": 1, "incomplete": 3}
STAND_INS = (
    "No pretrained backbone is used. The speed checks use stand-ins with random weights, which have the real "
    "backbones' shapes if size is full, and are cut down if it is small. Their tokenizer gives one token to a word, "
    "where a real one gives more. So these figures show speed and memory, and say nothing of accuracy on real talk."
)

Record = dict[str, Any]


@dataclass(frozen=True)
class Check:
    """A function that takes the device, the size and the `keywords`, and returns its figures or raises an error."""

    name: str
    function: str  # as module.function
    keywords: dict[str, Any] = field(default_factory=dict)
    needs: tuple[str, ...] = ()  # packages that the function imports late, or in another process
    seconds: float = 150  # after which it is taken to hang


WORDS = ("spacy",)
TAGS = ("spacy", "en_core_web_sm")
QLORA = ("bitsandbytes", "peft", "accelerate")
NOTEBOOK = ("papermill", "ipykernel", "spacy")  # a result records spaCy's version


def learns(case: str, needs: tuple[str, ...] = (), **settings: Any) -> Check:
    name = " ".join(["learns", case, *(f"{key}={value}" for key, value in settings.items())])
    return Check(name, "model_checks.learns", {"case": case, "settings": settings}, needs)


def speed(model: str, needs: tuple[str, ...] = (), seconds: float = Check.seconds, **settings: Any) -> Check:
    name = " ".join(["speed", model, *(f"{key}={value}" for key, value in settings.items())])
    return Check(name, "speed_checks.speed", {"name": model, "settings": settings}, needs, seconds)


# The first describes the machine, and the rest depend on it. What matters most comes early, in case time runs out.
CHECKS = [
    Check("machine", "measuring.describe_machine"),
    Check("crf shared transitions", "crf_checks.agrees_with_cpu", {"pair_scores": False}),
    Check("crf pair scores", "crf_checks.agrees_with_cpu", {"pair_scores": True}),
    learns("joint"),
    learns("instant"),
    learns("dp-ft5"),
    learns("crf-asn", TAGS),
    learns("svm"),
    learns("llama", QLORA, bits=4),
    learns("dp-llama", QLORA, bits=8),
    Check("notebook", "notebook_checks.runs_experiment", needs=NOTEBOOK),
    speed("default"),
    speed("instant"),
    speed("dp-ft5"),
    speed("crf-asn", TAGS),
    # Each of these has layers that no model above has.
    learns("dp-ft5 text-to-text", rounds=4, epochs=3),
    learns("bert-bilstm"),
    learns("casa"),
    learns("bilstm-crf", WORDS, precision="bf16"),
    learns("drlm", WORDS),
    learns("rcnn", WORDS),
    learns("cnn", WORDS),
    learns("sgnn"),
    learns("crf"),
    learns("hmm"),
    Check("resumes joint", "model_checks.resumes", {"case": "joint"}),
    speed("ft5", form="text-to-text"),
    speed("bert"),
    speed("roberta-large"),
    speed("llama", QLORA, seconds=240, bits=4),
    speed("llama", QLORA, seconds=240, bits=8),
]


# In the worker


def offline_environment(folder: Path, device: str) -> dict[str, str]:
    """Variables that switch the hub off, and keep the checks away from the user's own caches."""
    return {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(folder / "hub"),
        "HF_HUB_CACHE": str(folder / "hub" / "cache"),
        "DPMASK_VECTORS": "off",
        "DPMASK_DEVICE": device,
        "PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]),  # for the kernel
    }


def is_missing(module: str) -> bool:
    """Whether the whole package is absent. One that is there but cannot be imported is a failure."""
    package = module.partition(".")[0]
    return package not in sys.modules and find_spec(package) is None


def skipped_without(packages: Sequence[str]) -> Record:
    return {"status": "skipped", "reason": f"Not installed: {', '.join(packages)}"}


def attempt(check: Check, device: str, size: str) -> Record:
    if missing := [package for package in check.needs if is_missing(package)]:
        return skipped_without(missing)
    module_name, function_name = check.function.split(".")
    module = None
    try:
        module = importlib.import_module(module_name)
        figures = getattr(module, function_name)(device, size, **check.keywords)
        json.dumps(figures, allow_nan=False)  # a figure that cannot be written is this check's failure
    except Exception as error:
        absent = error.name if isinstance(error, ModuleNotFoundError) else None
        if module is None and absent and absent != module_name and is_missing(absent):
            return skipped_without([absent])
        reason = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
        return {"status": "failed", "reason": reason, "traceback": traceback.format_exc()}
    if "no_room" in figures:  # the machine is too small for it
        return {"status": "skipped", "reason": figures["no_room"]}
    return {"status": "passed", "figures": figures}


def serve(connection: Connection, folder: Path, device: str, size: str) -> None:
    """Attempt each check that arrives, in `folder`, and send back its record."""
    os.environ.update(offline_environment(folder, device))
    os.chdir(folder)
    sys.path[:0] = [str(ROOT), str(ROOT / "tests"), str(ROOT / "tests" / "gpu")]
    while check := connection.recv():
        connection.send(attempt(check, device, size))


# In the main process


class Worker:
    """A process that starts with its first check, and again after one has failed."""

    def __init__(self, folder: Path, device: str, size: str) -> None:
        self.arguments = (folder, device, size)
        self.process: Any = None

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, *self.arguments))
        self.process.start()
        theirs.close()  # so that the pipe ends if the worker dies

    def stop(self) -> int | None:
        """Ask the process to end, if there is one, and kill it if it does not. Return its exit status."""
        if self.process is None:
            return None
        process, self.process = self.process, None
        with suppress(OSError):  # it has died
            self.connection.send(None)
        process.join(SECONDS_TO_END)
        process.kill()
        process.join(SECONDS_TO_END)
        self.connection.close()
        status: int | None = process.exitcode
        return status

    def attempt(self, check: Check, seconds: float) -> Record:
        if self.process is None:
            self.start()
        record: Record = {"status": "failed", "reason": f"It was stopped after {seconds:.0f} s"}
        try:
            self.connection.send(check)
            if self.connection.poll(seconds):
                record = self.connection.recv()
        except (EOFError, OSError):
            record = {"status": "failed", "reason": f"Its process died, with exit status {self.stop()}"}
        if record["status"] == "failed":
            self.stop()
        return record


def names_with(status: str, records: Sequence[Record]) -> list[str]:
    return [record["name"] for record in records if record["status"] == status]


def summary(records: Sequence[Record]) -> Record:
    failed = names_with("failed", records)
    skipped = names_with("skipped", records)
    if names_with("pending", records):
        outcome = "unfinished"
    elif failed:
        outcome = "failed"
    else:
        outcome = "incomplete" if skipped else "passed"
    return {"outcome": outcome, "failed": failed, "skipped": skipped}


def write(result: Record, out: Path) -> None:
    """Replace the file in one step, so that it is whole whenever the run is killed."""
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f"{out.name}.partial")
    partial.write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
    partial.replace(out)


def show(record: Record) -> None:
    figures = record.get("figures", {})
    numbers = [f"{name}={value:.4g}" for name, value in figures.items() if isinstance(value, float)]
    detail = record.get("reason") or " ".join(numbers)
    print(f"{record['status']:8}{record['seconds']:5.0f} s  {record['name']}: {detail}", flush=True)


def run_checks(checks: Sequence[Check], device: str, size: str, out: Path, seconds: float = SECONDS) -> Record:
    """Run the `checks` within `seconds`, and write the result to `out` after each. The rest depend on the first."""
    started = time.monotonic()
    records: list[Record] = [{"name": check.name, "status": "pending"} for check in checks]
    header = {
        "format": "dpmask-gpu-test",
        "version": RESULT_VERSION,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": device,
        "size": size,
        "note": STAND_INS,
    }

    def result() -> Record:
        return header | summary(records) | {"seconds": round(time.monotonic() - started, 1), "checks": records}

    write(result(), out)
    with TemporaryDirectory(prefix="dpmask-gpu-test-", ignore_cleanup_errors=True) as folder:
        worker = Worker(Path(folder), device, size)
        try:
            for check, record in zip(checks, records, strict=True):
                begun = time.monotonic()
                seconds_left = started + seconds - begun
                if records[0]["status"] in ("failed", "skipped"):
                    record |= {"status": "skipped", "reason": f"The check {checks[0].name!r} did not pass"}
                elif seconds_left <= 0:
                    record |= {"status": "failed", "reason": f"It was not begun within {seconds:.0f} s"}
                else:
                    record |= worker.attempt(check, min(check.seconds, seconds_left))
                record["seconds"] = round(time.monotonic() - begun, 1)
                write(result(), out)
                show(record)
        finally:
            worker.stop()
    return result()


def check_replaceable(out: Path) -> None:
    """Stop unless `out` is new, or is an earlier result."""
    try:
        is_ours = not out.exists() or json.loads(out.read_bytes())["format"] == "dpmask-gpu-test"
    except (OSError, ValueError, LookupError, TypeError):
        is_ours = False
    if not is_ours:
        sys.exit(f"{out} is not a result of this test, so it is left alone. Give --out another name.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="dev.py gpu-test", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a rehearsal")
    parser.add_argument("--size", choices=["full", "small"], help="of the speed checks (default: small on a CPU)")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "gpu_test.json", help="the result file")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="the checks to run, as 'speed *'")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the time for all the checks (default: 450)")
    options = parser.parse_args()

    for pattern in options.only:
        if not any(fnmatchcase(check.name, pattern) for check in CHECKS):
            parser.error(f"No check matches {pattern!r}. They are: {', '.join(check.name for check in CHECKS)}")
    machine, *others = CHECKS
    chosen = [check for check in others if any(fnmatchcase(check.name, pattern) for pattern in options.only)]
    size = options.size or ("small" if options.device == "cpu" else "full")
    check_replaceable(options.out)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that the stand-ins are removed

    result = run_checks([machine, *chosen], options.device, size, options.out, options.seconds)
    passed = len(names_with("passed", result["checks"]))
    print(f"{passed} passed, {len(result['failed'])} failed and {len(result['skipped'])} skipped: see {options.out}")
    sys.exit(EXIT_STATUS[result["outcome"]])


if __name__ == "__main__":
    main()
