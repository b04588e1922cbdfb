"""Hand the dependency lists in settings.ini to setuptools. Everything else is in pyproject.toml."""

from configparser import ConfigParser

from setuptools import setup

settings = ConfigParser()
settings.read("settings.ini", encoding="utf-8")

setup(
    install_requires=settings["requirements"]["install"].strip().splitlines(),
    extras_require={name: listed.strip().splitlines() for name, listed in settings["extras"].items()},
)
