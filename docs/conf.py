"""Sphinx settings for the manual. `make docs` builds it."""

import os
from importlib import import_module

os.environ["VECENV_NO_C"] = "1"  # compiled functions have no signatures to show

project = "vecenv"
release = import_module("vecenv").__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxcontrib.mermaid"]
html_theme = "furo"
html_show_copyright = False

myst_heading_anchors = 4
myst_fence_as_directive = ["mermaid"]

default_role = "code"
autodoc_member_order = "bysource"
autodoc_mock_imports = ["benchmarl", "ray", "stable_baselines3", "tensordict", "torch", "torchrl"]
napoleon_use_ivar = True
maximum_signature_line_length = 100
