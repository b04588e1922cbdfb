"""The experiment notebook, which the installed package carries for sweeps."""
