"""What early releases of Gymnasium lack."""

import gymnasium
import pytest

HAS_STARTS = hasattr(gymnasium.spaces.MultiDiscrete([2]), "start")
HAS_MODES = hasattr(gymnasium.vector, "AutoresetMode")
needs_modes = pytest.mark.skipif(not HAS_MODES, reason="needs Gymnasium 1.1")
