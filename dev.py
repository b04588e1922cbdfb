# /// script
# requires-python = ">=3.11"
# ///
"""Set up .venv and run a task in it, on Linux, macOS or Windows. For example: python dev.py demo"""

from __future__ import annotations  # so that an old Python gets as far as being told that it is too old

import argparse
import difflib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent
VENV = ROOT / os.environ.get("VENV", ".venv")
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
SETUP_FILES = ["settings.ini", "pyproject.toml", "setup.py", "constraints.txt"]
TORCH_FOR_CPUS = "https://download.pytorch.org/whl/cpu"
TAGGER = "en_core_web_sm"
OLDEST_MACOS, OLDEST_GLIBC = (14,), (2, 28)  # those of the PyTorch that constraints.txt names

# One thread each, because tests run side by side. The tests' own files are UTF-8, whatever Windows would assume.
# Many compare numbers exactly, which holds only on a CPU.
FOR_CHECKS = {"OMP_NUM_THREADS": "1", "PYTHONUTF8": "1", "DPMASK_DEVICE": "cpu"}


class Failure(Exception):
    """A task cannot go on. The message says why."""


def run(program: str, *arguments: str | Path, cwd: Path = ROOT, quiet: bool = False, **variables: str) -> str:
    """Run one of the environment's programs. If `quiet`, its output is returned, or is part of its failure."""
    environment = os.environ | variables | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ.get('PATH', '')}"}
    captured = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} if quiet else {}
    command = [shutil.which(program, path=SCRIPTS) or SCRIPTS / program, *arguments]  # which adds Windows' .exe
    done = subprocess.run(command, cwd=cwd, env=environment, encoding="utf-8", errors="replace", **captured)
    if done.returncode:
        raise Failure(f"{done.stdout or ''}This failed: {program} {' '.join(map(str, arguments))}")
    return done.stdout or ""


# Installing


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdigit())


def check_system() -> None:
    """Stop at once where pip would fail later, and say what is needed."""
    library, version = platform.libc_ver()
    if sys.version_info < (3, 11):  # noqa: UP036
        needed = f"Python 3.11 or later, and this is {platform.python_version()}"
    elif platform.system() == "Darwin" and platform.machine() != "arm64":
        needed = "a Mac with Apple silicon and a Python built for it, since PyTorch has no release for Intel Macs"
    elif platform.system() == "Darwin" and numbers(platform.mac_ver()[0]) < OLDEST_MACOS:
        needed = f"macOS {OLDEST_MACOS[0]} or later, and this is {platform.mac_ver()[0]}"
    elif sysconfig.get_platform() in ("win32", "win-arm64"):
        needed = "a Python for 64-bit Intel or AMD processors"
    elif library == "glibc" and numbers(version) < OLDEST_GLIBC:
        needed = f"a Linux with glibc {'.'.join(map(str, OLDEST_GLIBC))} or later, and this has {version}"
    else:
        return
    raise Failure(f"dpmask-nb needs {needed}. See nbs/install.qmd.")


def pip_install(*arguments: str, quiet: bool = False) -> None:
    flags = ["--quiet", *shlex.split(os.environ.get("PIP_FLAGS", "")), "--constraint", "constraints.txt"]
    run("python", "-m", "pip", "install", *flags, *arguments, quiet=quiet)


def would_waste_cuda() -> bool:
    """PyPI's PyTorch brings gigabytes of CUDA on Linux, and none on macOS or Windows."""
    return platform.system() == "Linux" and not shutil.which("nvidia-smi") and os.environ.get("DPMASK_CUDA") != "1"


def install_torch_for_cpus() -> None:
    """Only PyTorch itself comes from its own index, and only if it is neither installed nor among pip's local files."""
    try:
        pip_install("--no-deps", "--no-index", "torch", quiet=True)
    except Failure:
        try:
            pip_install("--no-deps", "--index-url", TORCH_FOR_CPUS, "torch")
        except Failure as failure:
            raise Failure(f"{failure}\nTo take PyPI's PyTorch, with gigabytes of CUDA, set DPMASK_CUDA=1.") from None


def tagger() -> None:
    """Install spaCy's English pipeline."""
    # It is not on PyPI. This takes conda-forge's copy if there is a micromamba, and else asks spaCy.
    packages = next(VENV.glob("lib/python*/site-packages"), VENV / "Lib" / "site-packages")  # the second is Windows'
    if (packages / TAGGER).is_dir():
        return
    if not (micromamba := shutil.which("micromamba")):
        run("python", "-m", "spacy", "download", TAGGER)
        return
    with TemporaryDirectory(dir=VENV) as folder:
        prefix = Path(folder, "tagger")
        options = ["--yes", "--quiet", "--no-deps", "--channel", "conda-forge"]
        run(micromamba, "create", *options, "--prefix", prefix, f"spacy-model-{TAGGER}=3.8")
        record = next(prefix.rglob(f"{TAGGER}-*.dist-info"))
        for part in record, record.with_name(TAGGER):
            shutil.move(part, packages)


def install(dev: bool = False) -> None:
    """Install the package, unless it has been installed since the lists of dependencies last changed."""
    stamps = [VENV / ".installed", VENV / ".installed-dev"][: 1 + dev]
    changed = max((ROOT / name).stat().st_mtime for name in SETUP_FILES)
    if stamps[-1].exists() and stamps[-1].stat().st_mtime >= changed:
        return
    check_system()
    print(f"Installing into {VENV}. The first time, this takes a few minutes.", flush=True)
    if not shutil.which("pip", path=SCRIPTS):
        run(sys.executable, "-m", "venv", VENV)
    if would_waste_cuda():
        install_torch_for_cpus()
    pip_install("--editable", ".[dev]" if dev else ".")
    tagger()
    for stamp in stamps:
        stamp.touch()


# Checking


def lint() -> None:
    """Run ruff and mypy."""
    run("ruff", "check", quiet=True)
    run("ruff", "format", "--check", quiet=True)
    run("ruff", "check", "--isolated", "--select", "F,B", "dpmask_nb", quiet=True)
    run("mypy", quiet=True)


def modules_in(root: Path) -> dict[str, str]:
    return {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in root.glob("dpmask_nb/**/*.py")}


def check_export() -> None:
    """Check that the package agrees with its notebooks."""
    # A copy is exported from nothing, so that an edited or orphaned module shows, and no work is overwritten.
    ours = modules_in(ROOT)
    with TemporaryDirectory() as folder:
        copy = Path(folder).resolve()
        for name in "nbs", "dpmask_nb":
            shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        for name, source in ours.items():
            if "\n# AUTOGENERATED" in f"\n{source}":
                (copy / name).unlink()
        run("nbdev-export", cwd=copy, quiet=True, **FOR_CHECKS)
        exported = modules_in(copy)
    differences: list[str] = []
    for name in sorted(ours.keys() | exported.keys()):
        before, after = (modules.get(name, "").splitlines(keepends=True) for modules in (ours, exported))
        differences += difflib.unified_diff(before, after, name, f"{name}, as exported")
    if differences:
        advice = "The package differs from its notebooks. Edit the notebooks, then run: python dev.py export"
        raise Failure("".join(differences) + advice)


def notebooks() -> None:
    """Run the notebooks."""
    with TemporaryDirectory() as vectors:  # the user's own cache is left alone. For pytest, conftest.py sees to that
        run("nbdev-test", "--do-print", DPMASK_VECTORS=vectors, **FOR_CHECKS)


def run_pytest(marks: str, *arguments: str) -> None:
    workers = ["--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadgroup", "--no-loadscope-reorder"]
    run("python", "-m", "pytest", "-m", marks, *arguments, *workers, **FOR_CHECKS)


def pytest() -> None:
    """Run the tests in tests/, but for the slow ones."""
    run_pytest("not slow")


def test_slow() -> None:
    """Run the tests that need other programs, a whole corpus or long fits, but not those of the site."""
    run_pytest("slow", "--ignore", "tests/project/test_site.py")


def test() -> None:
    """Run every check but the slow ones."""
    started = time.monotonic()
    with ThreadPoolExecutor(1) as quiet_ones, ThreadPoolExecutor(1) as long_ones:
        checks = {check: quiet_ones.submit(check) for check in (lint, check_export)}
        checks |= {check: long_ones.submit(check) for check in (notebooks, pytest)}
        try:
            failures = {check.__name__: running.exception() for check, running in checks.items()}
        finally:  # after Ctrl+C, nothing more is begun
            for running in checks.values():
                running.cancel()
    for name, failure in failures.items():
        print(f"{name}: FAILED\n{failure}" if failure else f"{name}: passed")
    print(f"The checks took {time.monotonic() - started:.0f} s.")
    if any(failures.values()):
        raise Failure("Some checks failed.")


# The other tasks


def demo() -> None:
    """Train on the sample, code a held-out group, and show scores and masks."""
    run("dpmask", "demo")


def setup() -> None:
    """Only install, with the development tools."""


def lab() -> None:
    """Open the notebooks."""
    run("jupyter", "lab", "nbs")


def export() -> None:
    """Write the package from the notebooks, and the reference from the package."""
    run("nbdev-clean", **FOR_CHECKS)
    run("nbdev-export", **FOR_CHECKS)
    run("python", "scripts/reference.py", **FOR_CHECKS)


def gpu_test(*arguments: str) -> None:
    """Train and predict on a GPU, with no network, in under eight minutes. It installs nothing."""
    # A GPU's machine may be offline, and have its own PyTorch. If there is no .venv, this Python is used as it is.
    python = shutil.which("python", path=SCRIPTS) or sys.executable
    sys.exit(subprocess.run([python, ROOT / "scripts" / "gpu_test.py", *arguments]).returncode)


FOR_USERS = [demo, install, tagger]
FOR_DEVELOPERS = [test, test_slow, setup, lint, check_export, notebooks, pytest, lab, export]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="task")
    for task in FOR_USERS + FOR_DEVELOPERS:
        commands.add_parser(task.__name__.replace("_", "-"), help=task.__doc__).set_defaults(task=task)
    commands.add_parser("gpu-test", help=gpu_test.__doc__, add_help=False)  # its script reads its arguments
    try:
        if sys.argv[1:2] == ["gpu-test"]:
            gpu_test(*sys.argv[2:])
        task = parser.parse_args().task
        install(dev=task in FOR_DEVELOPERS)
        task()
    except Failure as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
