"""What the oldest supported Gymnasium lacks."""

import gymnasium
import pytest

HAS_MODES = hasattr(gymnasium.vector, "AutoresetMode")
needs_modes = pytest.mark.skipif(not HAS_MODES, reason="needs Gymnasium 1.1")
