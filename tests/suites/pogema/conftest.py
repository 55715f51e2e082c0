import sys
from pathlib import Path

# The tests of config values run here too.
sys.path.append(str(Path(__file__).parents[2] / "runner"))
